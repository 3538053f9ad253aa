//! Whether more manifests may be on their way.
//!
//! A set of manifests is applied one after another, and what is installed is never downgraded. So a choice that a later
//! manifest could change waits for the set's end.

use std::collections::BTreeSet;

use ferry_olm::catalog::Dependency;
use ferry_olm::resolve::Resolver;
use jiff::{SignedDuration, Timestamp};

use super::snapshot::Snapshot;
use super::solution::Solution;
use super::spec::exact_version;
use super::takeover::is_automatic;
use super::view::View;
use crate::api::Extension;

/// This long with nothing new ends a set. Creation times are cut to whole seconds.
const QUIET: SignedDuration = SignedDuration::from_secs(3);
/// A cluster that is never quiet must still get its operators.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_secs(30);

/// Whether Extensions or Catalogs are being written, beside or after `extension`.
pub fn expects_more(snapshot: &Snapshot, extension: &Extension) -> bool {
    let written = |it: &Extension| Some(it.metadata.creation_timestamp.as_ref().filter(|_| !is_automatic(it))?.0);
    let Some(own) = written(extension) else { return false };
    let extensions = snapshot.extensions.values().filter_map(|it| written(it));
    let all = extensions.chain(snapshot.catalogs.values().filter_map(|known| known.created));
    is_under_way(all.filter(|created| *created >= own).collect(), snapshot.now)
}

/// Whether it is about to install a version that some operator in the catalogs could not use, as it could another.
pub fn may_disappoint(view: &View, solution: &Solution) -> bool {
    let is_open = view.state.standing().is_none() && exact_version(view.state.spec).is_none();
    let Some(choice) = solution.choice(view.name).filter(|_| is_open) else { return false };
    let (chosen, resolver) = (&choice.candidate.bundle, Resolver::new([]));
    let catalogs = || view.snapshot.catalogs.values().filter_map(|known| Some(&known.content.as_ref()?.catalog));
    let own = catalogs().filter_map(|catalog| catalog.packages.get(&chosen.package));
    let own = Vec::from_iter(own.flat_map(|package| package.bundles.values()));
    let apis = BTreeSet::from_iter(own.iter().flat_map(|bundle| &bundle.provides).map(|api| &**api));
    let is_disappointed = |need: &Dependency| {
        let concerns_it = match need {
            Dependency::Package { name, .. } => *name == chosen.package,
            Dependency::Api(api) => apis.contains(api),
            _ => false,
        };
        concerns_it && !resolver.passes(chosen, need) && own.iter().any(|other| resolver.passes(other, need))
    };
    let others = catalogs().flat_map(|catalog| catalog.packages.values()).filter(|it| it.name != chosen.package);
    others.flat_map(|package| package.bundles.values()).flat_map(|bundle| &bundle.requires).any(is_disappointed)
}

fn is_under_way(mut created: Vec<Timestamp>, now: Timestamp) -> bool {
    created.sort_unstable();
    let last_set = created.chunk_by(|a, b| b.duration_since(*a) <= QUIET).next_back().unwrap_or_default();
    // The API server's clock may be ahead.
    let is_within = |at: Option<&Timestamp>, time| at.is_some_and(|at| now.duration_since(*at).abs() < time);
    is_within(last_set.last(), QUIET) && is_within(last_set.first(), LONGEST_WAIT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_ends_with_a_pause_or_when_it_has_had_its_time() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let every_other_second = |last| Vec::from_iter((0..=last).step_by(2).map(at));
        assert!(is_under_way(every_other_second(20), at(22)));
        assert!(!is_under_way(every_other_second(20), at(23)));
        assert!(!is_under_way(every_other_second(30), at(30)));
        assert!(is_under_way(vec![at(0), at(600)], at(601)), "its Catalog came much later");
        assert!(!is_under_way(vec![at(600)], at(0)), "a clock that is far ahead holds up nothing");
    }
}
