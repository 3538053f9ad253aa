//! What single bundles take to install into an empty cluster.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ferry_report::Finding;

use super::problem::{Fact, Problem};
use super::resolution::cycles;
use super::solver::BUDGET;
use super::{Choice, Member, Resolver};
use crate::catalog::{Bundle, BundleId};

/// A bundle, with the position of its source.
pub type Listed = (usize, BundleId);

impl Resolver<'_> {
    /// All that an install of `bundle` into an empty cluster takes, by package, or why it cannot be installed.
    /// `source` is the position of its own catalog. The bundle itself is the choice that has a `member`.
    pub fn closure(&self, bundle: &Arc<Bundle>, source: usize) -> Result<Vec<Choice>, Finding> {
        let members = [Member::fixed(bundle.clone())];
        let problem = Problem::new(self, &[(0, &members[0])], Some(source));
        problem.budget.set(BUDGET);
        let facts = problem.groups().concat();
        match problem.solve(&facts) {
            Some(solution) => Ok(self.choices(&problem, &facts, &solution)),
            None => Err(self.explain(&problem, format!("`{bundle}` cannot be installed"), Fact::Wanted(0), &facts)),
        }
    }

    /// The same for a bundle that is in no catalog, less what the `peers` of other packages give it.
    pub fn closure_beside(&self, bundle: &Bundle, peers: &[Arc<Bundle>]) -> Result<Vec<Choice>, Finding> {
        let mut needy = bundle.clone();
        needy
            .requires
            .retain(|need| !peers.iter().any(|peer| peer.package != bundle.package && self.passes(peer, need)));
        self.closure(&Arc::new(needy), usize::MAX)
    }

    /// For each bundle of the sources that needs others: those that it needs directly, or why it cannot be installed.
    pub fn needs_of_each(&self) -> BTreeMap<Listed, Result<Vec<Listed>, Finding>> {
        let mut packages = BTreeMap::<&str, Vec<_>>::new();
        for (at, source) in self.sources.iter().enumerate() {
            let needy = source.catalog.bundles().filter(|bundle| !bundle.requires.is_empty());
            needy.for_each(|bundle| packages.entry(&bundle.package).or_default().push((at, bundle)));
        }
        let (names, packages): (Vec<_>, Vec<_>) = packages.into_iter().unzip();
        let needed = |at: usize| {
            let needs = packages[at].iter().flat_map(|(_, bundle)| &bundle.requires);
            needs.flat_map(|need| self.scope(need)).filter_map(|name| names.binary_search(&name).ok()).collect()
        };
        // One solution proves all of its bundles, so dependants go first.
        let mut answers = BTreeMap::new();
        for (source, bundle) in cycles(names.len(), needed).into_iter().rev().flatten().flat_map(|at| &packages[at]) {
            let own = (*source, BundleId::of(bundle));
            if answers.contains_key(&own) {
                continue;
            }
            match self.closure(bundle, *source) {
                Ok(choices) => {
                    let listed =
                        |it: &Choice| (it.candidate.source.unwrap_or(*source), BundleId::of(&it.candidate.bundle));
                    let by_package: HashMap<_, _> = choices.iter().map(|it| (it.package(), listed(it))).collect();
                    for choice in &choices {
                        let direct = choice.needs.iter().filter_map(|(_, package)| by_package.get(&**package).cloned());
                        answers.entry(listed(choice)).or_insert_with(|| Ok(direct.collect()));
                    }
                }
                Err(finding) => _ = answers.insert(own, Err(finding)),
            }
        }
        answers
    }
}
