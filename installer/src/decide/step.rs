//! Decides what happens next to one Extension.

use std::collections::BTreeMap;
use std::time::Duration;

use ferry_oci::Digest;
use ferry_olm::catalog::Package;
use ferry_olm::range::{UserRange, Version, names, parse_lenient_version};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::spec::{self, exact_version};
use crate::api::{ExtensionSpec, FailedUpdate, OnFailure, Problem, Reason, Record, Revision};

/// What the other members of its last joint step mean for an Extension. Each variant names one of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Joint<'a> {
    /// That one has yet to become ready, or to go back.
    Awaits(&'a str),
    /// That one failed and has gone back.
    Follows(&'a str),
}

/// What one Extension asks for and has.
pub struct ExtensionState<'a> {
    pub spec: &'a ExtensionSpec,
    pub record: &'a Record,
    /// The digest of what the Catalog of [`Record::newest`] holds now, if it is loaded.
    pub catalog_digest: Option<Digest>,
    /// The package in that Catalog.
    pub offered: Option<&'a Package>,
    pub joint: Option<Joint<'a>>,
}

/// What the catalogs, or `spec.bundle`, have for the Extension.
#[derive(Clone, Debug, PartialEq)]
pub enum Offer {
    Stay,
    Move(Box<Revision>),
    /// It cannot be told just now. What is installed is not affected.
    Unknown(Problem),
    /// The spec cannot be met, or not yet.
    Refused(Vec<Problem>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Keep the installed version in repair, and show these warnings.
    Keep(Vec<Problem>),
    /// As `Keep`, but the spec asks for something else.
    Blocked(Vec<Problem>),
    Apply(Box<Revision>),
    /// Apply an earlier version, because the newest has failed. With no failure, it is another's of the same step.
    RollBack(Box<Revision>, Option<FailedUpdate>),
}

fn version_of(revision: &Revision) -> Option<Version> {
    parse_lenient_version(&revision.version).ok()
}

impl<'a> ExtensionState<'a> {
    /// Whether neither spec nor catalog has changed since they chose `revision`.
    fn still_choose(&self, revision: &Revision) -> bool {
        revision.chosen_by == spec::choice(self.spec)
            && self.catalog_digest.is_none_or(|digest| revision.catalog_digest == Some(digest.to_string()))
    }

    /// The version whose applying was begun and is to be finished.
    fn unfinished(&self) -> Option<&'a Revision> {
        self.record.target.as_ref().filter(|target| self.still_choose(target))
    }

    /// The version that the next step starts from.
    pub fn standing(&self) -> Option<&'a Revision> {
        self.unfinished().or(self.record.installed.as_ref())
    }

    /// The update that was rolled back, unless the spec has asked anew.
    pub fn failed(&self) -> Option<&'a FailedUpdate> {
        self.record.failed.as_ref().filter(|failed| failed.chosen_by == spec::choice(self.spec))
    }

    /// Whether the installed version has to become ready before the next step is taken.
    ///
    /// It need not if no version ever ran, or if spec or catalog have changed since: the next may be the repair.
    pub fn is_on_trial(&self) -> bool {
        self.record.installed.as_ref().is_some_and(|installed| {
            installed.ready_at.is_none() && self.last_ready().is_some() && self.still_choose(installed)
        })
    }

    pub fn may_move(&self) -> bool {
        let is_busy = self.unfinished().is_some() || self.is_on_trial() || self.joint.is_some();
        !self.spec.paused && !is_busy && self.record.hold.is_none()
    }

    pub fn last_ready(&self) -> Option<&'a Revision> {
        self.record.last_ready()
    }

    /// The version that takes back the newest, whether that is applied in full or in part.
    pub fn way_back(&self) -> Option<Box<Revision>> {
        let interrupted = self.record.installed.as_ref().filter(|_| self.record.target.is_some());
        let earlier = interrupted.filter(|installed| installed.ready_at.is_some()).or(self.last_ready())?;
        Some(self.again(earlier))
    }

    /// The version in the history that `spec.version` names. A newer one counts only once its catalog has dropped it.
    pub fn wanted_from_history(&self) -> Option<&'a Revision> {
        let wanted = exact_version(self.spec)?;
        let installed = version_of(self.record.installed.as_ref()?)?;
        let mut history = self.record.history.iter().filter_map(|earlier| Some((earlier, version_of(earlier)?)));
        let (earlier, wanted) = history.find(|(_, version)| names(&wanted, version) && !names(&wanted, &installed))?;
        let is_withdrawn = self.offered.is_none_or(|package| !package.bundles.contains_key(&earlier.bundle));
        let has_failed = self.failed().is_some_and(|failed| failed.covers(&earlier.version));
        (!has_failed && (wanted < installed || wanted > installed && is_withdrawn)).then_some(earlier)
    }

    /// The rollback of `revision`, if the spec asks for one. A rollback is never rolled back.
    fn taking_back(&self, revision: &Revision) -> Option<Step> {
        if self.spec.updates.on_failure != OnFailure::RollBack || revision.keeps_crds && !revision.is_update {
            return None;
        }
        let earlier = self.failed().into_iter().flat_map(|failed| failed.earlier.iter().chain([&failed.version]));
        let (version, earlier) = (revision.version.clone(), earlier.cloned().collect());
        Some(Step::RollBack(
            self.way_back()?,
            Some(FailedUpdate { version, earlier, chosen_by: spec::choice(self.spec) }),
        ))
    }

    /// What follows an attempt that has failed half-way: a rollback, once the version has had its time.
    pub fn after_failure(&self, timeout: Duration, now: Timestamp) -> Option<Step> {
        self.taking_back(self.unfinished().filter(|target| has_passed(target.begun_at.as_ref(), timeout, now))?)
    }

    /// The next step. `timeout` is `spec.updates.timeout`.
    pub fn next(&self, offer: Offer, timeout: Duration, now: Timestamp) -> Step {
        if let (Some(Joint::Follows(_)), Some(earlier)) = (self.joint, self.way_back()) {
            return Step::RollBack(earlier, None);
        }
        if let Some(target) = self.unfinished() {
            return Step::Apply(Box::new(target.clone()));
        }
        if let Some(earlier) = self.wanted_from_history() {
            return match offer {
                Offer::Refused(problems) => Step::Blocked(problems),
                _ => Step::Apply(self.again(earlier)),
            };
        }
        let installed = self.record.installed.as_ref();
        let failing = installed.filter(|installed| self.is_on_trial() && is_overdue(installed, timeout, now));
        if let Some(step) = failing.and_then(|failing| self.taking_back(failing)) {
            return step;
        }
        // A failure is old news once a newer version runs.
        let is_past = |failed: &FailedUpdate| {
            self.is_satisfied() && installed.and_then(version_of) > parse_lenient_version(&failed.version).ok()
        };
        match (offer, self.failed().filter(|failed| !is_past(failed))) {
            (Offer::Move(next), failed) if self.may_move() && failed.is_none_or(|it| !it.covers(&next.version)) => {
                let next = self.prepared(*next);
                Step::Apply(Box::new(Revision { is_update: next.keeps_crds, ..next }))
            }
            (Offer::Unknown(problem), _) if !self.is_satisfied() => Step::Blocked(vec![problem]),
            (Offer::Unknown(problem), _) => Step::Keep(vec![problem]),
            (Offer::Stay | Offer::Move(_), Some(failed)) if self.is_satisfied() => {
                Step::Keep(vec![rolled_back(failed)])
            }
            (Offer::Stay | Offer::Move(_), Some(failed)) => Step::Blocked(vec![rolled_back(failed)]),
            (Offer::Refused(problems), failed) => {
                Step::Blocked(failed.map(rolled_back).into_iter().chain(problems).collect())
            }
            (Offer::Stay | Offer::Move(_), None) => match self.record.hold.clone() {
                Some(hold) if !self.is_satisfied() => Step::Blocked(vec![hold]),
                hold => Step::Keep(Vec::from_iter(hold)),
            },
        }
    }

    /// Whether the installed version is one that the spec allows.
    pub fn is_satisfied(&self) -> bool {
        let Some(installed) = &self.record.installed else { return false };
        match &self.spec.version {
            Some(range) => range
                .parse::<UserRange>()
                .is_ok_and(|range| version_of(installed).is_some_and(|version| range.contains(&version))),
            None => self.spec.bundle.is_none() || installed.chosen_by == spec::choice(self.spec),
        }
    }

    fn prepared(&self, revision: Revision) -> Revision {
        let applied = self.record.installed.iter().chain(&self.record.target).chain(&self.record.history);
        let keeps_crds = applied.filter_map(version_of).max() > version_of(&revision);
        let chosen_by = spec::choice(self.spec);
        Revision { chosen_by, keeps_crds, begun_at: None, applied_at: None, ready_at: None, ..revision }
    }

    /// A version that was applied before, as a step of its own.
    fn again(&self, earlier: &Revision) -> Box<Revision> {
        Box::new(self.prepared(Revision { is_update: false, together: BTreeMap::new(), ..earlier.clone() }))
    }
}

impl FailedUpdate {
    pub fn covers(&self, version: &str) -> bool {
        self.version == version || self.earlier.iter().any(|earlier| earlier == version)
    }
}

/// Whether `revision` has had its time to become ready for the first time.
pub fn is_overdue(revision: &Revision, timeout: Duration, now: Timestamp) -> bool {
    revision.ready_at.is_none() && has_passed(revision.applied_at.as_ref(), timeout, now)
}

fn has_passed(since: Option<&Time>, timeout: Duration, now: Timestamp) -> bool {
    since.and_then(|at| Duration::try_from(now.duration_since(at.0)).ok()).is_some_and(|waited| waited >= timeout)
}

fn rolled_back(failed: &FailedUpdate) -> Problem {
    let message =
        format!("{} did not become ready and was rolled back. To try it again, change spec.version.", failed.version);
    Problem::new(Reason::RolledBack, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(600);

    fn revision(version: &str, ready: bool) -> Revision {
        Revision {
            version: version.into(),
            image: format!("bundle:{version}"),
            catalog_digest: Some(Digest::of(b"first").to_string()),
            chosen_by: spec::choice(&ExtensionSpec::default()),
            applied_at: Some(Time(Timestamp::UNIX_EPOCH)),
            ready_at: ready.then_some(Time(Timestamp::UNIX_EPOCH)),
            ..Revision::default()
        }
    }

    /// The installed version comes first.
    fn record(versions: &[(&str, bool)]) -> Record {
        let mut revisions = versions.iter().map(|(version, ready)| revision(version, *ready));
        Record { installed: revisions.next(), history: revisions.collect(), ..Record::default() }
    }

    fn offer(version: &str) -> Offer {
        Offer::Move(Box::new(revision(version, false)))
    }

    fn next(spec: &ExtensionSpec, record: &Record, catalog: &str, offer: Offer, seconds: i64) -> String {
        let state = ExtensionState {
            spec,
            record,
            catalog_digest: Some(Digest::of(catalog.as_bytes())),
            offered: None,
            joint: None,
        };
        let reasons = |problems: Vec<Problem>| String::from_iter(problems.iter().map(|it| format!(" {}", it.reason)));
        match state.next(offer, TIMEOUT, Timestamp::from_second(seconds).unwrap()) {
            Step::Keep(warnings) => format!("keep{}", reasons(warnings)),
            Step::Blocked(problems) => format!("blocked{}", reasons(problems)),
            Step::Apply(to) if to.keeps_crds => format!("apply {} but not its CRDs", to.version),
            Step::Apply(to) => format!("apply {}", to.version),
            Step::RollBack(to, failed) => format!("roll back from {} to {}", failed.unwrap().version, to.version),
        }
    }

    fn asking_for(version: &str) -> ExtensionSpec {
        ExtensionSpec { version: Some(version.into()), ..ExtensionSpec::default() }
    }

    #[test]
    fn each_step_is_ready_before_the_next() {
        let spec = ExtensionSpec::default();
        assert_eq!(next(&spec, &record(&[("2.0.0", false), ("1.0.0", true)]), "first", offer("3.0.0"), 9999), "keep");
        assert_eq!(
            next(&spec, &record(&[("2.0.0", true), ("1.0.0", true)]), "first", offer("3.0.0"), 0),
            "apply 3.0.0"
        );
    }

    #[test]
    fn a_version_that_never_ran_can_be_replaced() {
        let (spec, failing) = (ExtensionSpec::default(), record(&[("2.0.0", false), ("1.0.0", true)]));
        assert_eq!(next(&spec, &failing, "second", offer("3.0.0"), 0), "apply 3.0.0");
        assert_eq!(next(&asking_for("3.0.0"), &failing, "first", offer("3.0.0"), 0), "apply 3.0.0");
        let none_ran = record(&[("2.0.0", false), ("1.0.0", false)]);
        assert_eq!(next(&spec, &none_ran, "first", offer("3.0.0"), 0), "apply 3.0.0");
    }

    #[test]
    fn an_interrupted_change_is_finished_unless_the_question_has_changed() {
        let spec = ExtensionSpec::default();
        let begun = Record { target: Some(revision("2.0.0", false)), ..record(&[("1.0.0", true)]) };
        assert_eq!(next(&spec, &begun, "first", Offer::Stay, 0), "apply 2.0.0");
        assert_eq!(next(&spec, &begun, "second", offer("2.0.1"), 0), "apply 2.0.1");
        assert_eq!(next(&asking_for("1.0.0"), &begun, "first", Offer::Stay, 0), "keep");
    }

    #[test]
    fn a_failed_update_is_rolled_back_once() {
        let mut spec = ExtensionSpec::default();
        spec.updates.on_failure = OnFailure::RollBack;
        let failing = record(&[("3.0.0", false), ("2.0.0", false), ("1.0.0", true)]);
        assert_eq!(next(&spec, &failing, "first", Offer::Stay, 599), "keep");
        assert_eq!(next(&spec, &failing, "first", Offer::Stay, 600), "roll back from 3.0.0 to 1.0.0");

        let failed = FailedUpdate { version: "2.0.0".into(), earlier: Vec::new(), chosen_by: spec::choice(&spec) };
        let back = Record { failed: Some(failed), ..record(&[("1.0.0", true), ("2.0.0", false)]) };
        assert_eq!(next(&spec, &back, "second", offer("2.0.0"), 0), "keep RolledBack");
        assert_eq!(next(&spec, &back, "second", offer("2.0.1"), 0), "apply 2.0.1");
        assert_eq!(next(&asking_for("2.0.0"), &back, "first", offer("2.0.0"), 0), "apply 2.0.0");
    }

    #[test]
    fn a_version_in_the_history_needs_no_catalog() {
        let (record, refused) = (record(&[("2.0.0", true), ("1.0.0", true)]), Offer::Refused(Vec::new()));
        assert_eq!(next(&asking_for("1.0.0"), &record, "first", Offer::Stay, 0), "apply 1.0.0 but not its CRDs");
        assert_eq!(next(&asking_for("0.9.0"), &record, "first", Offer::Stay, 0), "keep");
        assert_eq!(next(&asking_for("1.0.0"), &record, "first", refused, 0), "blocked");
    }

    #[test]
    fn a_catalog_outage_blocks_only_what_still_needs_the_catalog() {
        let outage = || Offer::Unknown(Problem::new(Reason::CatalogNotReady, ""));
        let (spec, running) = (ExtensionSpec::default(), record(&[("1.0.0", true)]));
        assert_eq!(next(&spec, &running, "first", outage(), 0), "keep CatalogNotReady");
        assert_eq!(next(&spec, &Record::default(), "first", outage(), 0), "blocked CatalogNotReady");
        assert_eq!(next(&asking_for("2.0.0"), &running, "first", outage(), 0), "blocked CatalogNotReady");
    }

    #[test]
    fn two_failed_versions_do_not_take_turns() {
        let mut spec = ExtensionSpec::default();
        spec.updates.on_failure = OnFailure::RollBack;
        let failed = FailedUpdate { version: "3.0.0".into(), earlier: Vec::new(), chosen_by: spec::choice(&spec) };
        let mut record = Record { failed: Some(failed), ..record(&[("1.0.0", true), ("3.0.0", false)]) };
        let step = |record: &Record, offer| {
            let state = ExtensionState { spec: &spec, record, catalog_digest: None, offered: None, joint: None };
            state.next(offer, TIMEOUT, Timestamp::MAX)
        };
        let Step::Apply(second) = step(&record, offer("2.0.0")) else { panic!("2.0.0 has not failed") };
        record.install(*second, Timestamp::UNIX_EPOCH);
        let Step::RollBack(first, failed) = step(&record, Offer::Stay) else { panic!("2.0.0 is overdue") };
        record.install(*first, Timestamp::UNIX_EPOCH);
        record.failed = failed;
        for version in ["2.0.0", "3.0.0"] {
            assert_eq!(next(&spec, &record, "second", offer(version), 9999), "keep RolledBack");
        }
    }

    #[test]
    fn an_update_that_cannot_be_applied_in_full_is_rolled_back_too() {
        let mut spec = ExtensionSpec::default();
        spec.updates.on_failure = OnFailure::RollBack;
        let target = Revision { begun_at: Some(Time(Timestamp::UNIX_EPOCH)), ..revision("3.0.0", false) };
        let record = Record { target: Some(target), ..record(&[("2.0.0", true), ("1.0.0", true)]) };
        let state = ExtensionState { spec: &spec, record: &record, catalog_digest: None, offered: None, joint: None };
        assert_eq!(state.after_failure(TIMEOUT, Timestamp::UNIX_EPOCH), None);
        let step = state.after_failure(TIMEOUT, Timestamp::MAX);
        assert!(matches!(step, Some(Step::RollBack(to, Some(_))) if to.version == "2.0.0" && to.keeps_crds));
    }
}
