//! Steps that several Extensions can only take together.
//!
//! Each member still applies its own objects. None begins before all have passed their preflight, none goes on before
//! all are ready, and when one is rolled back the others follow. All of that is read from the records, so it outlives
//! a restart.
use std::collections::BTreeMap;

use ferry_olm::range::parse_lenient_version;

use super::snapshot::Snapshot;
use super::step::Joint;

/// The versions that the members of a step go to, by Extension.
type Members = BTreeMap<String, String>;

/// The last step that `name` has begun.
pub fn step_of<'a>(snapshot: &'a Snapshot, name: &str) -> Option<&'a Members> {
    Some(&snapshot.records.get(name)?.newest()?.together)
}

/// What the other members of its last step mean for `name`.
pub fn of<'a>(snapshot: &'a Snapshot, name: &str) -> Option<Joint<'a>> {
    if let Some(culprit) = must_follow(snapshot, name) {
        return Some(Joint::Follows(culprit));
    }
    let (other, step) = snapshot.extensions.iter().find_map(|(other, extension)| {
        let step = step_of(snapshot, other).filter(|step| other != name && step.contains_key(name))?;
        let state = snapshot.state(other, extension);
        let is_busy = state.record.target.is_some() || state.is_on_trial() || must_follow(snapshot, other).is_some();
        is_busy.then_some((other, step))
    })?;
    // One that has not begun yet is what the others wait for.
    let is_behind = step_of(snapshot, name) != Some(step) && culprit(snapshot, step).is_none();
    (!is_behind).then_some(Joint::Awaits(other))
}

/// The member that `name` has to go back with.
fn must_follow<'a>(snapshot: &'a Snapshot, name: &str) -> Option<&'a str> {
    let culprit = culprit(snapshot, step_of(snapshot, name)?).filter(|culprit| *culprit != name)?;
    snapshot.state(name, snapshot.extensions.get(name)?).way_back().map(|_| culprit)
}

/// The member that failed in this step and went back.
fn culprit<'a>(snapshot: &Snapshot, step: &'a Members) -> Option<&'a str> {
    let went_back = |(name, version): &(&String, &String)| {
        let state = snapshot.state(name, snapshot.extensions.get(*name)?);
        let is_older = parse_lenient_version(&state.record.newest()?.version).ok()? < version.parse().ok()?;
        Some(is_older && state.failed()?.covers(version))
    };
    step.iter().find(|member| went_back(member) == Some(true)).map(|(name, _)| name.as_str())
}

/// A step that others have begun, and that takes `name` to `version`.
pub fn begun_step(snapshot: &Snapshot, name: &str, version: &str) -> Option<Members> {
    let mut steps = snapshot.records.keys().filter(|other| *other != name).filter_map(|it| step_of(snapshot, it));
    steps.find(|step| step.get(name).is_some_and(|it| it == version)).cloned()
}
