//! Why there is no solution: the fewest facts that clash, as a chain of sentences that ends in what to change.

use std::collections::{BTreeSet, HashMap, VecDeque};

use ferry_report::{Code, Finding, nearest, some_of};

use super::offers::Offer;
use super::problem::{Fact, Need, Node, Problem, Seat};
use super::{Dependencies, Movement, Obstacle, Resolver, Standing};
use crate::catalog::Dependency;

const MAX_LINES: usize = 8;

impl Resolver<'_> {
    /// Explains why `goal` cannot hold together with `facts`.
    pub(super) fn explain(&self, problem: &Problem, message: String, goal: Fact, facts: &[Fact]) -> Finding {
        let others: Vec<Fact> = facts.iter().copied().filter(|fact| *fact != goal).collect();
        let given_up = problem.given_up.get();
        let core = problem.long_chain(goal, &others).or_else(|| {
            problem.solve(&[&others[..], &[goal]].concat());
            (problem.given_up.get() == given_up).then(|| problem.core(&[goal], &others, true))
        });
        let Some(mut core) = core.filter(|_| problem.given_up.get() == given_up) else {
            let finding =
                Finding::error(Code::Unresolvable, message).cause("the search for versions that fit was given up");
            return finding.hint("narrow the version ranges, or name the providers of the APIs involved");
        };
        let subject = match goal {
            Fact::Wanted(member) => problem.members[member].member.package.as_str(),
            Fact::Pinned(node) => problem.package(node),
            Fact::Need(need) => {
                core.insert(0, goal);
                problem.package(problem.needs[need].holders[0])
            }
            Fact::OneProvider(_) => "",
        };
        let mut finding = Finding::error(Code::Unresolvable, message);
        let mut involved = BTreeSet::new();
        for fact in problem.in_reading_order(core, subject) {
            let line = match fact {
                Fact::Need(need) => {
                    let need = &problem.needs[need];
                    involved.insert(problem.package(need.holders[0]));
                    let line = format!("{} requires {}", problem.versions(&need.holders), need.dependency);
                    match need.providers.is_empty().then(|| self.obstacle(problem, need)) {
                        Some(Obstacle { reason, hint }) => {
                            finding.hint.get_or_insert(hint);
                            format!("{line}, but {reason}")
                        }
                        None => line,
                    }
                }
                Fact::OneProvider(api) => {
                    let (gvk, nodes) = &problem.contested[api];
                    let packages: BTreeSet<_> = nodes.iter().map(|node| problem.package(*node)).collect();
                    involved.extend(&packages);
                    format!("only one of {} can be installed, as each provides the API {gvk}", quoted(packages))
                }
                Fact::Wanted(member) if problem.members[member].member.package == subject => continue,
                Fact::Wanted(member) => problem.presence(&problem.members[member]),
                Fact::Pinned(node) if problem.stays(node) => format!("`{}` is installed", problem.nodes[node].bundle),
                Fact::Pinned(node) => format!("`{}` is being installed", problem.nodes[node].bundle),
            };
            finding.causes.push(line);
        }
        if finding.causes.len() > MAX_LINES {
            let more = finding.causes.drain(MAX_LINES - 2..finding.causes.len() - 1).count();
            finding.causes.insert(MAX_LINES - 2, format!("({more} more reasons)"));
        }
        finding.hint.get_or_insert_with(|| format!("choose other versions of {}, or do without one", quoted(involved)));
        finding
    }

    /// Why a need has no provider.
    fn obstacle(&self, problem: &Problem, need: &Need) -> Obstacle {
        let holder = problem.package(need.holders[0]);
        let matching = self.matching(need.dependency);
        let Some(offer) = matching.iter().find(|offer| offer.bundle.package != holder) else {
            return self.absence(problem, need.dependency, holder);
        };
        let (bundle, catalog) = (offer.bundle, offer.source.map_or("", |source| self.sources[source].name));
        if let Some(seat) = problem.seat(&bundle.package) {
            return limit(problem, seat, offer);
        }
        if let Standing::Barred(obstacle) = self.standing(offer) {
            return obstacle;
        }
        if problem.seat(holder).is_some_and(|seat| seat.member.dependencies == Dependencies::Require) {
            let reason = "nothing that is installed or asked for provides it".into();
            return Obstacle {
                reason,
                hint: format!("install `{bundle}`, or let `{holder}` install its dependencies"),
            };
        }
        let reason = format!("the catalogs that `{holder}` may use do not have it");
        Obstacle { reason, hint: format!("allow the catalog `{catalog}`, which has `{bundle}`") }
    }

    /// No catalog has a bundle that passes.
    fn absence(&self, problem: &Problem, dependency: &Dependency, holder: &str) -> Obstacle {
        let mut hint = format!("add a catalog that has it, or choose a version of `{holder}` that does not need it");
        let reason = match dependency {
            Dependency::Explained { test, .. } => return self.absence(problem, test, holder),
            Dependency::Invalid(_) => {
                hint = format!("choose another version of `{holder}`, and tell its publisher");
                "nothing can meet that".into()
            }
            Dependency::Package { name, .. } => {
                let stay = problem.seat(name).and_then(|seat| seat.stay);
                let installed = stay.map(|stay| format!("`{}` is installed and ", problem.nodes[stay].bundle));
                let offers = self.offers(name);
                let known = self.sources.iter().flat_map(|source| source.catalog.packages.keys()).map(String::as_str);
                let offered = match nearest(name, known) {
                    _ if !offers.is_empty() => {
                        format!("the catalogs have only {}", some_of(offers.iter().map(|o| &o.bundle.version), 6))
                    }
                    Some(near) if near != name && near != holder => {
                        format!("no catalog has that package (there is `{near}`)")
                    }
                    _ => "no catalog has that package".into(),
                };
                installed.unwrap_or_default() + &offered
            }
            _ => "no bundle in the catalogs provides that".into(),
        };
        Obstacle { reason, hint }
    }
}

/// Why a member cannot be `wanted`, a bundle of its package.
fn limit(problem: &Problem, seat: &Seat, wanted: &Offer) -> Obstacle {
    let (member, bundle) = (seat.member, wanted.bundle);
    let (name, channel) = (&member.package, wanted.channel.unwrap_or_default());
    let (reason, hint) = match (&member.version, seat.stay.map(|stay| problem.nodes[stay].bundle)) {
        (_, Some(installed)) if bundle.cmp_version(installed).is_lt() => (
            format!("`{installed}` is installed, and is never downgraded"),
            format!("wait for a version that accepts `{installed}`, or ask for `{bundle}` and force the upgrade graph"),
        ),
        (Some(range), _) if !member.admits(bundle) => {
            (format!("`{name}` is limited to `{range}`"), format!("allow `{bundle}`"))
        }
        (_, Some(installed)) if member.movement == Movement::Stay => {
            (format!("`{installed}` is installed, and may not move now"), format!("update it to {}", bundle.version))
        }
        (_, Some(installed)) => (
            format!("`{installed}` is installed, and its next step does not lead there"),
            format!("let `{name}` reach {} first, in the channel `{channel}`", bundle.version),
        ),
        (_, None) => (
            format!("the channels and catalogs chosen for `{name}` do not have it"),
            format!("allow `{bundle}`, from the channel `{channel}`"),
        ),
    };
    Obstacle { reason, hint }
}

impl Problem<'_> {
    /// A minimal part of `suspects` that cannot hold with `given`, favouring earlier ones (Junker's QuickXplain).
    fn core(&self, given: &[Fact], suspects: &[Fact], given_grew: bool) -> Vec<Fact> {
        if given_grew && self.solve(given).is_none() {
            return Vec::new();
        }
        if suspects.len() <= 1 {
            return suspects.to_vec();
        }
        let (first, second) = suspects.split_at(suspects.len() / 2);
        let of_second = self.core(&[given, first].concat(), second, true);
        let of_first = self.core(&[given, &of_second].concat(), first, !of_second.is_empty());
        [of_first, of_second].concat()
    }

    /// The needs that lead from `goal` to one that nothing meets, if they are too many to be shown. [`Self::core`]
    /// would solve the chain again for each of its links.
    fn long_chain(&self, goal: Fact, facts: &[Fact]) -> Option<Vec<Fact>> {
        let (mut open, mut served) = (HashMap::new(), HashMap::<Node, Vec<usize>>::new());
        for fact in facts {
            let Fact::Need(need) = *fact else { continue };
            open.insert(need, self.needs[need].providers.len());
            self.needs[need].providers.iter().for_each(|node| served.entry(*node).or_default().push(need));
        }
        let mut unmet = BTreeSet::from_iter(open.iter().filter(|(_, left)| **left == 0).map(|(need, _)| *need));
        let mut ruled_out_by = HashMap::new();
        while let Some(need) = unmet.pop_first() {
            for holder in &self.needs[need].holders {
                ruled_out_by.entry(*holder).or_insert(need);
                for need in served.remove(holder).into_iter().flatten() {
                    open.entry(need).and_modify(|left| *left -= 1);
                    unmet.extend((open[&need] == 0).then_some(need));
                }
            }
        }
        let mut pending = match goal {
            Fact::Wanted(member) => self.members[member].nodes.clone(),
            Fact::Pinned(node) => vec![node],
            Fact::Need(need) => self.needs[need].providers.clone(),
            Fact::OneProvider(_) => return None,
        };
        let mut chain = BTreeSet::new();
        while let Some(node) = pending.pop() {
            let need = *ruled_out_by.get(&node)?;
            if chain.insert(Fact::Need(need)) {
                pending.extend(&self.needs[need].providers);
            }
        }
        (chain.len() > 2 * MAX_LINES).then(|| chain.into_iter().collect())
    }

    /// The needs that lead away from `subject`, then the other facts.
    fn in_reading_order(&self, mut facts: Vec<Fact>, subject: &str) -> Vec<Fact> {
        let mut needs = HashMap::<_, Vec<_>>::new();
        for fact in &facts {
            if let Fact::Need(need) = *fact {
                needs.entry(self.package(self.needs[need].holders[0])).or_default().push(need);
            }
        }
        let (mut ordered, mut packages) = (Vec::new(), VecDeque::from([subject]));
        while let Some(package) = packages.pop_front() {
            for need in needs.remove(package).into_iter().flatten() {
                packages.extend(self.needs[need].providers.iter().map(|node| self.package(*node)));
                ordered.push(Fact::Need(need));
            }
        }
        let read = BTreeSet::from_iter(&ordered);
        facts.retain(|fact| !read.contains(fact));
        facts.sort_by_key(|fact| matches!(fact, Fact::Need(_) | Fact::OneProvider(_)));
        [ordered, facts].concat()
    }

    fn presence(&self, seat: &Seat) -> String {
        match seat.stay {
            Some(stay) => format!("`{}` is installed", self.nodes[stay].bundle),
            None => format!("`{}` is asked for too", seat.member.request()),
        }
    }

    /// `` `etcd 0.9.4, 0.9.2` ``, for nodes of one package.
    fn versions(&self, nodes: &[Node]) -> String {
        let mut versions: Vec<_> = nodes.iter().map(|node| &self.nodes[*node].bundle.version).collect();
        versions.dedup();
        format!("`{} {}`", self.package(nodes[0]), some_of(versions, 3))
    }
}

fn quoted(names: BTreeSet<&str>) -> String {
    some_of(names.iter().map(|name| format!("`{name}`")), 5)
}
