//! From members to their next state.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use ferry_report::{Code, Finding};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::problem::{Fact, Node, Problem, Seat};
use super::solver::BUDGET;
use super::{Change, Choice, Member, Movement, Resolution, Resolver};
use crate::catalog::Bundle;

impl Resolver<'_> {
    /// The next state of `members`, solved together: each is new, stays, or moves as its [`Movement`] allows.
    ///
    /// What is installed comes first. Then the new members are admitted in the order of their packages' names, each
    /// unless it cannot stand beside those before it. Of two members for one package, an installed one counts.
    pub fn resolve(&self, members: &[Member]) -> Resolution {
        self.resolve_with_budget(members, |_| true)
    }

    /// Only a group with a member that `may_search`, by its position, gets the budget for a hard search.
    pub fn resolve_with_budget(&self, members: &[Member], may_search: impl Fn(usize) -> bool) -> Resolution {
        let (mut conflicts, mut given_up) = (Vec::new(), Vec::new());
        let mut seated: Vec<_> = members.iter().enumerate().collect();
        seated.sort_by_key(|(_, member)| (&member.package, member.installed.is_none()));
        seated.dedup_by(|(position, second), (_, first)| {
            if second.package == first.package {
                let message = format!("`{}` is asked for twice, and a cluster can hold it once", first.package);
                conflicts
                    .push((*position, Finding::error(Code::DuplicatePackage, message).hint("remove one of the two")));
            }
            second.package == first.package
        });
        let problem = Problem::new(self, &seated, None);
        let mut choices = Vec::new();
        for group in problem.groups() {
            let positions = Vec::from_iter(problem.seats(&group).map(|seat| seat.position));
            problem.budget.set(if positions.iter().any(|at| may_search(*at)) { BUDGET } else { 0 });
            let (facts, refused, solution) = problem.admit(group);
            conflicts.extend(refused.into_iter().filter_map(|fact| self.refusal(&problem, fact, &facts)));
            choices.extend(self.choices(&problem, &facts, &solution));
            if problem.given_up.take() > 0 {
                given_up.extend(positions);
            }
        }
        choices.sort_by(|a, b| a.package().cmp(b.package()));
        let is_stranded = |seat: &&Seat| {
            let is_outside = seat.stay.is_some_and(|stay| !seat.member.admits(problem.nodes[stay].bundle));
            is_outside && seat.nodes.len() == 1 && seat.member.movement != Movement::Stay
        };
        conflicts
            .extend(problem.members.iter().filter(is_stranded).map(|seat| (seat.position, self.dead_end(seat.member))));
        conflicts.sort_by_key(|(position, _)| &members[*position].package);
        Resolution { choices, conflicts, given_up }
    }

    fn refusal(&self, problem: &Problem, fact: Fact, admitted: &[Fact]) -> Option<(usize, Finding)> {
        let (seat, message) = match fact {
            Fact::Wanted(at) if problem.members[at].nodes.is_empty() => {
                return Some((problem.members[at].position, self.dead_end(problem.members[at].member)));
            }
            Fact::Wanted(at) => {
                let seat = &problem.members[at];
                (seat, format!("`{}` cannot be installed", seat.member.request()))
            }
            Fact::Need(need) => {
                let installed = problem.nodes[problem.needs[need].holders[0]].bundle;
                (problem.seat(&installed.package)?, format!("`{installed}` is installed, but lacks a dependency"))
            }
            Fact::OneProvider(_) | Fact::Pinned(_) => return None,
        };
        let mut finding = self.explain(problem, message, fact, admitted);
        if let Some(other) = self.outside_range(problem, seat) {
            let advice = format!("ask for `{other}`, which fits");
            finding.hint = Some(finding.hint.map_or(advice.clone(), |hint| format!("{hint}, or {advice}")));
        }
        Some((seat.position, finding))
    }

    /// A version that a new member could have if it had no range.
    fn outside_range(&self, problem: &Problem, seat: &Seat) -> Option<Arc<Bundle>> {
        seat.member.version.as_ref().filter(|_| seat.stay.is_none())?;
        let open = Member { version: None, ..seat.member.clone() };
        let at = problem.members.iter().position(|other| other.position == seat.position)?;
        let mut members: Vec<_> = problem.members.iter().map(|other| (other.position, other.member)).collect();
        members[at].1 = &open;
        let problem = Problem::new(self, &members, None);
        let group = problem.groups().into_iter().find(|group| group.contains(&Fact::Wanted(at)))?;
        let node = problem.admit(group).2.into_iter().find(|node| problem.package(*node) == open.package)?;
        Some(problem.nodes[node].bundle.clone()).filter(|bundle| !seat.member.admits(bundle))
    }

    pub(super) fn choices(&self, problem: &Problem, facts: &[Fact], solution: &[Node]) -> Vec<Choice> {
        let uses = problem.uses(solution);
        let mut choices: BTreeMap<&str, Choice> = BTreeMap::new();
        for (&node, used) in &uses {
            let seat = problem.seat(problem.package(node));
            let change = match seat.and_then(|seat| seat.stay) {
                None => Change::New,
                Some(stay) if stay == node => Change::Stay,
                Some(_) => Change::Move,
            };
            let need = |&(need, provider): &(usize, Node)| {
                (problem.needs[need].dependency.clone(), problem.package(provider).to_owned())
            };
            let choice = Choice {
                candidate: problem.nodes[node].candidate(),
                member: seat.map(|seat| seat.position),
                change,
                needs: used.iter().map(need).collect(),
                after: if change == Change::Stay { Vec::new() } else { problem.after(node, used, &uses) },
                held: seat.filter(|seat| seat.stay.is_some()).and_then(|seat| self.held(problem, seat, facts, &uses)),
            };
            choices.insert(problem.package(node), choice);
        }
        choices.into_values().collect()
    }

    fn held(&self, problem: &Problem, seat: &Seat, facts: &[Fact], chosen: &Uses) -> Option<Finding> {
        let best = *seat.nodes.first().filter(|best| !chosen.contains_key(best))?;
        let is_other = |node: &&Node| problem.package(**node) != seat.member.package;
        let others = chosen.keys().filter(is_other).filter(|node| problem.seat(problem.package(**node)).is_some());
        let facts: Vec<Fact> = facts.iter().copied().chain(others.map(|node| Fact::Pinned(*node))).collect();
        let message = format!("`{}` cannot move to {}", seat.member.package, problem.nodes[best].bundle.version);
        let finding = self.explain(problem, message, Fact::Pinned(best), &facts);
        Some(Finding { code: Code::Held, ..finding.into_warning() })
    }
}

/// For each node of a solution, its needs and the nodes that meet them.
type Uses = BTreeMap<Node, Vec<(usize, Node)>>;

impl Problem<'_> {
    fn seats(&self, facts: &[Fact]) -> impl Iterator<Item = &Seat<'_>> {
        facts.iter().filter_map(|fact| if let Fact::Wanted(at) = fact { self.members.get(*at) } else { None })
    }

    /// The facts that can hold together, those that cannot, and the solution.
    fn admit(&self, group: Vec<Fact>) -> (Vec<Fact>, Vec<Fact>, Vec<Node>) {
        // With every installed member staying and nothing else, all but the doubtful facts hold.
        let (doubtful, mut admitted): (Vec<_>, Vec<_>) = group.into_iter().partition(|fact| match *fact {
            Fact::Wanted(member) => self.members[member].stay.is_none(),
            Fact::Need(need) => {
                let need = &self.needs[need];
                self.stays(need.holders[0]) && !need.providers.iter().any(|node| self.stays(*node))
            }
            Fact::OneProvider(_) | Fact::Pinned(_) => false,
        });
        let (mut refused, mut solution) = (Vec::new(), None);
        let mut batches = vec![&doubtful[..]];
        while let Some(batch) = batches.pop() {
            match (self.solve(&[&admitted, batch].concat()), batch) {
                (Some(solved), _) => {
                    admitted.extend(batch);
                    solution = Some(solved);
                }
                (None, [] | [_]) => refused.extend(batch),
                (None, _) => batches.extend([&batch[batch.len() / 2..], &batch[..batch.len() / 2]]),
            }
        }
        let staying = || self.seats(&admitted).filter_map(|seat| seat.stay).collect();
        let solution = solution.or_else(|| self.solve(&admitted)).unwrap_or_else(staying);
        (admitted, refused, solution)
    }

    /// Follows needs from the members. A node that the solver took but that nothing turned out to need is left out.
    fn uses(&self, solution: &[Node]) -> Uses {
        let solution: BTreeSet<Node> = solution.iter().copied().collect();
        let mut needs: HashMap<Node, Vec<usize>> = HashMap::new();
        for (at, need) in self.needs.iter().enumerate() {
            need.holders.iter().for_each(|holder| needs.entry(*holder).or_default().push(at));
        }
        let mut pending: Vec<Node> =
            solution.iter().copied().filter(|n| self.seat(self.package(*n)).is_some()).collect();
        let mut uses: Uses = pending.iter().map(|node| (*node, Vec::new())).collect();
        while let Some(node) = pending.pop() {
            let mut own = needs.remove(&node).unwrap_or_default();
            own.dedup();
            // A need with one possible provider comes first, since that provider may meet the others too.
            let present = |need: usize| self.needs[need].providers.iter().filter(|n| solution.contains(n));
            own.sort_by_key(|need| present(*need).count());
            for need in own {
                let Some(&provider) = present(need).min_by_key(|node| !uses.contains_key(node)) else { continue };
                uses.entry(provider).or_insert_with(|| {
                    pending.push(provider);
                    Vec::new()
                });
                uses.entry(node).or_default().push((need, provider));
            }
        }
        uses
    }

    /// The packages that must change no later than `node` is installed: those whose installed bundle does not yet give
    /// what it needs, needs what it no longer gives, or has an API that it takes over.
    fn after(&self, node: Node, used: &[(usize, Node)], chosen: &Uses) -> Vec<String> {
        let installed = |node: Node| self.seat(self.package(node)).and_then(|seat| seat.stay);
        let meets =
            |need: usize, node: Option<Node>| node.is_some_and(|node| self.needs[need].providers.contains(&node));
        let providers =
            used.iter().filter(|(need, provider)| !meets(*need, installed(*provider))).map(|(_, node)| *node);
        let before = installed(node);
        let broken = before.into_iter().flat_map(|_| 0..self.needs.len());
        let broken = broken.filter(|need| meets(*need, before) && !meets(*need, Some(node)));
        let dependants = broken.map(|need| self.needs[need].holders[0]);
        let rivals =
            self.contested.iter().filter(|(_, nodes)| nodes.contains(&node)).flat_map(|(_, nodes)| nodes.clone());
        let leaving = dependants.chain(rivals).filter(|other| self.stays(*other) && !chosen.contains_key(other));
        let packages: BTreeSet<&str> = providers.chain(leaving).map(|other| self.package(other)).collect();
        packages.into_iter().filter(|package| *package != self.package(node)).map(str::to_owned).collect()
    }
}

impl Resolution {
    pub fn choice(&self, package: &str) -> Option<&Choice> {
        self.choices.binary_search_by(|choice| choice.package().cmp(package)).ok().map(|at| &self.choices[at])
    }

    /// The changes in an order in which to make them. Those in one batch can only be made together.
    pub fn batches(&self) -> Vec<Vec<&Choice>> {
        let changes = Vec::from_iter(self.choices.iter().filter(|choice| choice.change != Change::Stay));
        let position = |package: &String| changes.binary_search_by(|it| it.package().cmp(package)).ok();
        let batches = cycles(changes.len(), |at| changes[at].after.iter().filter_map(position).collect());
        batches.into_iter().map(|batch| batch.into_iter().map(|at| changes[at]).collect()).collect()
    }
}

/// The strongly connected components of a graph of `0..nodes`, each after those that it `leads_to`.
pub(super) fn cycles(nodes: usize, leads_to: impl Fn(usize) -> Vec<usize>) -> Vec<Vec<usize>> {
    let mut graph = DiGraph::<(), (), usize>::default();
    // The search takes unrelated nodes last to first.
    let index = |node| NodeIndex::new(nodes - 1 - node);
    (0..nodes).for_each(|_| _ = graph.add_node(()));
    graph.extend_with_edges(
        (0..nodes).flat_map(|from| leads_to(from).into_iter().map(move |to| (index(from), index(to)))),
    );
    let sorted = |all: Vec<NodeIndex<usize>>| BTreeSet::from_iter(all.into_iter().map(|it| nodes - 1 - it.index()));
    kosaraju_scc(&graph).into_iter().map(|all| sorted(all).into_iter().collect()).collect()
}
