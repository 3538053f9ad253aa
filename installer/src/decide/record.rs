//! How the installer's record of an Extension is read, and how it changes.

use ferry_olm::range::Version;
use ferry_olm::{author, bundle, catalog};
use ferry_report::Finding;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::takeover::is_automatic;
use crate::api::{
    Entry, EntryState, Extension, FailedUpdate, ObjectId, Problem, RECORD_FORMAT, Reason, Record, Revision,
    UpdatePolicy,
};

const HISTORY: usize = 5;

impl Record {
    /// Notes that `claims` are about to be applied. What was there before stays listed, whatever happens next.
    pub fn begin(&mut self, claims: Vec<Entry>) {
        self.inventory.retain(|entry| entry.state != EntryState::Skipped);
        for claim in claims {
            match self.inventory.iter_mut().find(|entry| entry.id.key() == claim.id.key()) {
                Some(entry) => entry.sharing = claim.sharing,
                None => self.inventory.push(claim),
            }
        }
        self.inputs = None;
    }

    /// Notes that `revision` is about to be applied, in place of the update that has `failed`. Says whether that is news.
    pub fn begin_move(&mut self, revision: &mut Revision, failed: Option<FailedUpdate>, now: Timestamp) -> bool {
        revision.begun_at.get_or_insert(Time(now));
        // A failure stands until the spec asks anew, so that two bad versions do not take turns.
        self.failed = failed.or(self.failed.take().filter(|failed| failed.chosen_by == revision.chosen_by));
        self.target.replace(revision.clone()).is_none_or(|target| target.image != revision.image)
    }

    /// Notes the first time that the installed version is ready, once all of its objects are applied.
    pub fn note_ready(&mut self, now: Timestamp) {
        let is_complete = self.inputs.is_some() && self.objects(EntryState::Waiting).is_empty();
        if let Some(installed) = self.installed.as_mut().filter(|_| is_complete) {
            installed.ready_at.get_or_insert(Time(now));
        }
    }

    pub fn note_policy(&mut self, extension: &Extension) {
        let is_manual = self.inherited_manual || extension.spec.updates.policy == UpdatePolicy::Manual;
        self.inherited_manual = is_manual && self.installed.is_some() && is_automatic(extension);
    }

    /// Notes that the installer has given `policy` to a dependency.
    pub fn note_new_policy(&mut self, policy: UpdatePolicy) {
        self.inherited_manual &= policy == UpdatePolicy::Manual;
    }

    /// Notes that `applied` are now all of the operator's objects.
    pub fn finish(&mut self, applied: Vec<Entry>) {
        let before = std::mem::replace(&mut self.inventory, applied);
        let kept = |entry: &Entry| self.inventory.iter().any(|applied| applied.id.key() == entry.id.key());
        let dropped = before.into_iter().filter(|entry| entry.state != EntryState::Skipped && !kept(entry));
        let dropped: Vec<_> =
            dropped.map(|entry| Entry { state: EntryState::Dropped, fields: None, ..entry }).collect();
        self.inventory.extend(dropped);
        self.target = None;
    }

    /// The newest earlier version that was ready.
    pub fn last_ready(&self) -> Option<&Revision> {
        self.history.iter().find(|earlier| earlier.ready_at.is_some())
    }

    /// Makes `revision` the installed version.
    pub fn install(&mut self, mut revision: Revision, now: Timestamp) {
        revision.applied_at.get_or_insert(Time(now));
        self.history.splice(..0, self.installed.take());
        self.history.retain(|earlier| earlier.image != revision.image);
        // The last version that was ready is what a rollback needs, however many have failed since.
        let last_ready = self.history.iter().position(|earlier| earlier.ready_at.is_some());
        let earlier = std::mem::take(&mut self.history).into_iter().enumerate();
        self.history = earlier.filter(|(at, _)| *at < HISTORY || Some(*at) == last_ready).map(|(_, it)| it).collect();
        self.installed = Some(revision);
    }
}

/// Reads the `spec` of an Installation.
pub fn open(installation: &Value) -> Result<Record, Problem> {
    open_spec(&ObjectId::of(installation), &installation["spec"])
}

/// Reads a record that the object `id` holds.
pub fn open_spec(id: &ObjectId, spec: &Value) -> Result<Record, Problem> {
    if spec["format"].as_u64() > Some(RECORD_FORMAT.into()) {
        let message = format!("it has format {}, from a newer installer. Bootstrap that one again.", spec["format"]);
        return Err(Problem::new(Reason::RecordTooNew, message).on(id));
    }
    let unreadable = |error| {
        Problem::new(
            Reason::RecordUnreadable,
            format!("{error}. Delete it, and it is read from the operator's objects."),
        )
        .on(id)
    };
    serde_json::from_value(spec.clone()).map_err(unreadable)
}

impl Revision {
    pub fn catalog_entry(&self) -> Option<catalog::Bundle> {
        let Self { package, bundle, image, properties, .. } = self;
        serde_json::from_value(json!({"package": package, "name": bundle, "image": image, "properties": properties}))
            .ok()
    }
}

/// The version that a bundle with no catalog stands for. Plain manifests may have no package, and have no version.
pub fn of_bundle(extension: &str, bundle: &bundle::Bundle, image: &str) -> Result<Revision, Vec<Finding>> {
    let package = if bundle.package.is_empty() { extension } else { &bundle.package };
    let entry = match bundle.csv {
        Some(_) => author::Entry::of(bundle, image)?.bundle,
        None => catalog::Bundle::new(package, package, Version::new(0, 0, 0)),
    };
    Ok(Revision { image: image.to_owned(), ..revision_of(&entry) })
}

pub fn revision_of(entry: &catalog::Bundle) -> Revision {
    Revision {
        package: entry.package.clone(),
        version: entry.version.to_string(),
        bundle: entry.name.clone(),
        image: entry.image.clone(),
        properties: entry.all_properties(),
        images: entry.images.iter().flatten().map(|(name, digest)| (name.clone(), digest.to_string())).collect(),
        ..Revision::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::ExtensionSpec;
    use crate::decide::spec;

    fn inventory(state: EntryState, names: &[&str]) -> Vec<Entry> {
        names.iter().map(|name| Entry::new(ObjectId::new("v1", "Secret", None, name), state)).collect()
    }

    #[test]
    fn what_an_abandoned_change_may_have_made_is_still_pruned() {
        let mut record = Record::default();
        record.finish(inventory(EntryState::Applied, &["kept", "old"]));
        record.begin(inventory(EntryState::Claimed, &["kept", "abandoned"]));
        record.begin(inventory(EntryState::Claimed, &["kept", "new"]));
        record.finish(inventory(EntryState::Applied, &["kept", "new"]));
        let dropped: Vec<_> = record.objects(EntryState::Dropped).iter().map(|id| id.name.as_str()).collect();
        assert_eq!(dropped, ["old", "abandoned"]);
    }

    #[test]
    fn the_history_is_bounded_but_keeps_the_last_ready_version() {
        let mut record = Record::default();
        for n in 0..10 {
            let ready_at = (n == 1).then_some(Time(Timestamp::UNIX_EPOCH));
            record.install(Revision { image: n.to_string(), ready_at, ..Revision::default() }, Timestamp::UNIX_EPOCH);
        }
        assert_eq!(String::from_iter(record.history.iter().map(|earlier| earlier.image.as_str())), "876541");
    }

    #[test]
    fn the_first_format_opens_with_nothing_lost() {
        let sample: Value =
            serde_json::from_str(include_str!("../../../testdata/formats/installation-v1.json")).unwrap();
        let record = open(&sample).unwrap();
        assert_eq!(json!(record), sample["spec"]);
        let earlier = &record.history[0];
        assert_eq!(earlier.catalog_entry().unwrap().provides[0].kind, "Undo");
        assert!(earlier.mirrored_images()[0].starts_with("registry.inside/mirror/operators/undo@sha256:"));
        let spec = ExtensionSpec::default();
        assert_eq!(earlier.chosen_by, spec::choice(&spec), "a failed update would be tried again");
    }

    #[test]
    fn a_stored_choice_is_still_the_same_choice() {
        let sample = include_str!("../../../testdata/formats/cluster-v1/extension-notes.json");
        let sample: Value = serde_json::from_str(sample).unwrap();
        let spec = serde_json::from_value(sample["spec"].clone()).unwrap();
        assert_eq!(spec::choice(&spec), "c3f1fd2bdcf3b60b", "a failed update would be tried again");
    }

    #[test]
    fn a_newer_format_is_left_alone() {
        assert_eq!(
            open(&json!({"spec": {"format": 2, "inventory": "moved"}})).unwrap_err().reason,
            Reason::RecordTooNew
        );
    }
}
