//! What single bundles take to install into an empty cluster.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use ferry_report::Finding;

use super::problem::{Fact, Problem};
use super::resolution::cycles;
use super::solver::BUDGET;
use super::{Choice, Member, Resolver};
use crate::catalog::Bundle;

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

    /// Why each bundle of the sources that cannot be installed cannot, by its source, package and name.
    pub fn uninstallable(&self) -> BTreeMap<(usize, &str, &str), Finding> {
        let mut packages = BTreeMap::<&str, Vec<_>>::new();
        for (at, source) in self.sources.iter().enumerate() {
            let needy = source.catalog.bundles().filter(|bundle| !bundle.requires.is_empty());
            needy.for_each(|bundle| packages.entry(&bundle.package).or_default().push((at, bundle)));
        }
        let (names, packages): (Vec<_>, Vec<_>) = packages.into_iter().unzip();
        let providers = |at: usize| {
            let needs = packages[at].iter().flat_map(|(_, bundle)| &bundle.requires);
            needs.flat_map(|need| self.scope(need)).filter_map(|name| names.binary_search(&name).ok()).collect()
        };
        // One solution proves all of its bundles, so dependants go first.
        let (mut proved, mut faults) = (HashSet::new(), BTreeMap::new());
        for (source, bundle) in cycles(names.len(), providers).into_iter().rev().flatten().flat_map(|at| &packages[at])
        {
            if proved.contains(&Arc::as_ptr(bundle)) {
                continue;
            }
            match self.closure(bundle, *source) {
                Ok(choices) => proved.extend(choices.iter().map(|it| Arc::as_ptr(&it.candidate.bundle))),
                Err(finding) => _ = faults.insert((*source, &*bundle.package, &*bundle.name), finding),
            }
        }
        faults
    }
}
