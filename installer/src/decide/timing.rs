//! Finds the operators whose way depends on which of them is faster.
//!
//! An Extension does not wait for one that it does not need. So where versions compete, as when a longer step becomes
//! possible only once a dependency has moved, the first to choose decides.

use std::collections::{BTreeMap, BTreeSet};

use super::simulation::{self, Given, Outcome, Stage};
use super::snapshot::Snapshot;

/// The Extensions that go another way than `planned` if one of them is much faster or slower than the others.
pub fn sensitive(snapshot: &Snapshot, given: &Given, planned: &Outcome) -> BTreeSet<String> {
    let mut start = snapshot.clone();
    start.extensions.retain(|name, _| planned.tied.contains(name));
    start.records.retain(|name, _| planned.tied.contains(name));
    let ways_after = |goes_first: &dyn Fn(&str) -> bool| {
        let mut end = start.clone();
        let mut stages = simulation::run_only(&mut end, given, goes_first).stages;
        stages.extend(simulation::run(&mut end, given).stages);
        ways(&end, &stages)
    };
    let moving = planned.stages.iter().map(|stage| &stage.extension).filter(|name| planned.tied.contains(*name));
    let (usual, mut found) = (ways_after(&|_| false), BTreeSet::new());
    for name in BTreeSet::from_iter(moving) {
        for other in [ways_after(&|it| it == name), ways_after(&|it| it != name)] {
            found.extend(usual.keys().chain(other.keys()).filter(|it| usual.get(*it) != other.get(*it)).cloned());
        }
    }
    found
}

/// The versions that each Extension which is left in the end has taken.
fn ways(end: &Snapshot, stages: &[Stage]) -> BTreeMap<String, Vec<String>> {
    let way =
        |name: &str| stages.iter().filter(|it| it.extension == name).map(|it| it.revision.version.clone()).collect();
    end.extensions.keys().map(|name| (name.clone(), way(name))).collect()
}
