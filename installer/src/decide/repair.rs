//! Keeping the installed version as it was applied.
use ferry_report::some_of;
use jiff::Timestamp;

use super::catalogs::Catalogs;
use super::health::Health;
use crate::api::{EntryState, ExtensionSpec, ObjectId, Problem, Reason, Record, Revision};

/// The installed version as it is to be applied again, from the registry of today.
pub fn revision(record: &Record, catalogs: &Catalogs, spec: &ExtensionSpec) -> Option<Revision> {
    let mut revision = record.installed.clone()?;
    revision.follow_catalog(catalogs, spec);
    // An update that was given up half-way may have changed the CRDs, and resources may rely on that.
    if record.target.is_some() && !revision.keeps_crds {
        (revision.keeps_crds, revision.is_update) = (true, true);
    }
    Some(revision)
}

/// Names those of the `drifted` objects that are to be applied again, if there are any.
pub fn damage(mut drifted: Vec<&ObjectId>, blockers: &[Problem]) -> Option<String> {
    // A migration that has got stuck goes on from where it is, with the CRDs that it has done already.
    drifted.retain(|id| !id.is_crd() || !blockers.iter().any(|it| it.reason == Reason::StorageNotMigrated));
    (!drifted.is_empty()).then(|| some_of(drifted, 5))
}

/// Whether a certificate has to be renewed, or objects no longer have to wait for the operator.
pub fn is_due(record: &Record, health: &Health, now: Timestamp) -> bool {
    record.renew_at.as_ref().is_some_and(|due| due.0 <= now)
        || health.is_ready() && !record.objects(EntryState::Waiting).is_empty()
}
