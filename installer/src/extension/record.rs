//! The installer's record of an Extension, and the changes to it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::api::{API_VERSION, Entry, EntryState, ExtensionSpec, ObjectId, Problem, RECORD_FORMAT, Record, Revision};
use crate::cluster::{self, Cluster};
use crate::locked;
use crate::objects::{preflight, text};

const HISTORY: usize = 5;

impl Record {
    pub fn empty() -> Self {
        Self { format: RECORD_FORMAT, ..Self::default() }
    }

    /// The version that is being applied, else the installed one.
    pub fn newest(&self) -> Option<&Revision> {
        self.target.as_ref().or(self.installed.as_ref())
    }

    pub fn objects(&self, state: EntryState) -> Vec<&ObjectId> {
        self.inventory.iter().filter(|entry| entry.state == state).map(|entry| &entry.id).collect()
    }

    fn lists(&self, id: &ObjectId) -> bool {
        self.inventory.iter().any(|entry| entry.state != EntryState::Skipped && entry.id.key() == id.key())
    }

    /// Whether it is of an operator that `spec` does not name, and that only had an Extension of the same name.
    pub fn is_of_another(&self, spec: &ExtensionSpec) -> bool {
        self.newest().zip(spec.package.as_ref()).is_some_and(|(newest, own)| newest.package != *own)
    }

    pub fn crds(&self) -> Vec<&ObjectId> {
        self.inventory.iter().map(|entry| &entry.id).filter(|id| id.is_crd()).collect()
    }

    /// Notes that `claims` are about to be applied. What was there before stays listed, whatever happens next.
    pub fn begin(&mut self, claims: Vec<Entry>) {
        self.inventory.retain(|entry| entry.state != EntryState::Skipped);
        let new: Vec<_> = claims.into_iter().filter(|claim| !self.lists(&claim.id)).collect();
        self.inventory.extend(new);
        self.inputs = None;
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
        return Err(Problem::new("RecordTooNew", message).on(id));
    }
    let unreadable = |error| {
        Problem::new("RecordUnreadable", format!("{error}. Delete it, and it is read from the operator's objects."))
            .on(id)
    };
    serde_json::from_value(spec.clone()).map_err(unreadable)
}

/// The records of all Extensions, as the API server has last confirmed them.
#[derive(Default)]
pub struct Records(Mutex<Cache>);

#[derive(Default)]
struct Cache {
    saved: BTreeMap<String, Arc<Record>>,
    /// Those that were sent with no confirmation yet. All that they do is keep others from their objects.
    sent: BTreeMap<String, Arc<Record>>,
}

impl Cache {
    fn confirm(&mut self, name: &str, record: &Record) {
        self.sent.remove(name);
        self.saved.insert(name.to_owned(), Arc::new(record.clone()));
    }

    /// The Extension other than `name` that lists `id`.
    fn other_owner(&self, name: &str, id: &ObjectId) -> Option<&String> {
        self.saved.iter().chain(&self.sent).find(|(other, theirs)| *other != name && theirs.lists(id)).map(|it| it.0)
    }
}

/// One record as it is stored. Saving fails if someone else has written it since.
pub struct Stored {
    id: ObjectId,
    resource_version: Option<String>,
    saved: Record,
}

impl Stored {
    pub fn missing(name: &str) -> Self {
        Self { id: ObjectId::ferry("Installation", name), resource_version: None, saved: Record::empty() }
    }

    pub fn record(&self) -> &Record {
        &self.saved
    }
}

impl Records {
    pub async fn load_all(&self, cluster: &Cluster) -> Result<(), cluster::Error> {
        for found in cluster.list::<Value>(&ObjectId::ferry("Installation", ""), &ListParams::default()).await? {
            // One that cannot be read is reported by its own Extension.
            if let Ok(record) = open(&found) {
                locked(&self.0).confirm(text(&found["metadata"]["name"]), &record);
            }
        }
        Ok(())
    }

    pub fn all(&self) -> BTreeMap<String, Arc<Record>> {
        locked(&self.0).saved.clone()
    }

    pub fn is_listed_by_another(&self, name: &str, id: &ObjectId) -> bool {
        locked(&self.0).other_owner(name, id).is_some()
    }

    pub fn forget(&self, name: &str) {
        let mut cache = locked(&self.0);
        cache.saved.remove(name);
        cache.sent.remove(name);
    }

    /// Shows the other Extensions what [`Self::load`] has found, once it is known not to be lost or out of date.
    pub fn publish(&self, stored: &Stored) {
        locked(&self.0).confirm(&stored.id.name, &stored.saved);
    }

    pub async fn load(cluster: &Cluster, name: &str) -> Result<Stored, Problem> {
        let mut stored = Stored::missing(name);
        if let Some(found) = cluster.get::<Value>(&stored.id).await.map_err(|error| error.on(&stored.id))? {
            stored.saved = open(&found)?;
            stored.resource_version = Some(text(&found["metadata"]["resourceVersion"]).to_owned());
        }
        Ok(stored)
    }

    /// Writes `record` if it has changed, and says whether it had.
    ///
    /// It is refused if it newly lists an object of another record. That decides between two Extensions that both found
    /// the object missing.
    pub async fn save(&self, cluster: &Cluster, stored: &mut Stored, record: &Record) -> Result<bool, Vec<Problem>> {
        if *record == stored.saved {
            return Ok(false);
        }
        let name = &stored.id.name;
        self.reserve(name, &stored.saved, record)?;
        let metadata = json!({"name": name, "resourceVersion": stored.resource_version});
        let object = json!({"apiVersion": API_VERSION, "kind": "Installation", "metadata": metadata, "spec": record});
        let written = match stored.resource_version {
            Some(_) => cluster.replace(&object).await,
            None => cluster.create(&object).await,
        };
        // A write that fails in any other way may have arrived, which the next load tells.
        if written.as_ref().is_err_and(|error| error.code().is_some_and(|code| code < 500)) {
            locked(&self.0).sent.remove(name);
        }
        stored.resource_version = written.map_err(|error| vec![error.on(&stored.id)])?.resource_version;
        stored.saved = record.clone();
        self.publish(stored);
        Ok(true)
    }

    fn reserve(&self, name: &str, before: &Record, record: &Record) -> Result<(), Vec<Problem>> {
        let mut cache = locked(&self.0);
        let new =
            record.inventory.iter().filter(|entry| entry.state != EntryState::Skipped && !before.lists(&entry.id));
        let owner = |id| cache.other_owner(name, id);
        let clashes: Vec<_> = new.filter_map(|entry| Some(preflight::taken(&entry.id, owner(&entry.id)?))).collect();
        if !clashes.is_empty() {
            return Err(clashes);
        }
        cache.sent.insert(name.to_owned(), Arc::new(record.clone()));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(state: EntryState, names: &[&str]) -> Vec<Entry> {
        names.iter().map(|name| Entry { id: ObjectId::new("v1", "Secret", None, name), state, fields: None }).collect()
    }

    #[test]
    fn what_an_abandoned_change_may_have_made_is_still_pruned() {
        let mut record = Record::default();
        record.finish(entries(EntryState::Applied, &["kept", "old"]));
        record.begin(entries(EntryState::Claimed, &["kept", "abandoned"]));
        record.begin(entries(EntryState::Claimed, &["kept", "new"]));
        record.finish(entries(EntryState::Applied, &["kept", "new"]));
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
    fn two_records_never_list_one_object() {
        let (records, empty) = (Records::default(), Record::default());
        let record = Record { inventory: entries(EntryState::Claimed, &["shared"]), ..Record::default() };
        records.reserve("first", &empty, &record).unwrap();
        assert!(records.reserve("second", &empty, &record).unwrap_err()[0].message.contains("Extension first"));
        assert!(records.all().is_empty(), "the API server has confirmed neither");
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
        let spec = crate::api::ExtensionSpec::default();
        assert_eq!(earlier.chosen_by, crate::extension::step::choice(&spec), "a failed update would be tried again");
    }

    #[test]
    fn a_stored_choice_is_still_the_same_choice() {
        let spec = serde_json::from_value(crate::formats::sample("extension-notes")["spec"].take()).unwrap();
        assert_eq!(crate::extension::step::choice(&spec), "c3f1fd2bdcf3b60b", "a failed update would be tried again");
    }

    #[test]
    fn a_newer_format_is_left_alone() {
        assert_eq!(open(&json!({"spec": {"format": 2, "inventory": "moved"}})).unwrap_err().reason, "RecordTooNew");
    }
}
