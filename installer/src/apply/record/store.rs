//! Keeps each record in an Installation, and lets two list one object only if they ship the same.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ferry_olm::json::text;
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::api::{API_VERSION, Entry, EntryState, ObjectId, Problem, Record};
use crate::apply::sharing;
use crate::cluster::{Cluster, Error};
use crate::decide::record;
use crate::sync::locked;

/// The records of all Extensions, as the API server has last confirmed them.
#[derive(Default)]
pub struct Records(
    Mutex<Cache>,
    /// Held while an Extension lets go of what it shares, so that two do not each leave an object to the other.
    pub tokio::sync::Mutex<()>,
);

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

    fn others(&self, name: &str, id: &ObjectId) -> Vec<(String, Entry)> {
        let others = self.saved.iter().chain(&self.sent).filter(|(other, _)| *other != name);
        others.filter_map(|(other, theirs)| Some((other.clone(), theirs.entry(id)?.clone()))).collect()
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
    pub async fn load_all(&self, cluster: &Cluster) -> Result<(), Error> {
        for found in cluster.list::<Value>(&ObjectId::ferry("Installation", ""), &ListParams::default()).await? {
            // One that cannot be read is reported by its own Extension.
            if let Ok(record) = record::open(&found) {
                locked(&self.0).confirm(text(&found["metadata"]["name"]), &record);
            }
        }
        Ok(())
    }

    pub fn all(&self) -> BTreeMap<String, Arc<Record>> {
        locked(&self.0).saved.clone()
    }

    /// The Extensions other than `name` that list `id`, each with its entry.
    pub fn others(&self, name: &str, id: &ObjectId) -> Vec<(String, Entry)> {
        locked(&self.0).others(name, id)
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
            stored.saved = record::open(&found)?;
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
        let is_new = |it: &&Entry| {
            it.state != EntryState::Skipped
                && before.entry(&it.id).is_none_or(|old| old.sharing.content != it.sharing.content)
        };
        let new = record.inventory.iter().filter(is_new);
        let clashes = Vec::from_iter(new.filter_map(|entry| sharing::refusal(entry, &cache.others(name, &entry.id))));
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

    #[test]
    fn two_records_do_not_list_an_object_that_cannot_be_shared() {
        let (records, empty) = (Records::default(), Record::default());
        let shared = Entry::new(ObjectId::new("v1", "Secret", None, "a"), EntryState::Claimed);
        let record = Record { inventory: vec![shared], ..Record::default() };
        records.reserve("first", &empty, &record).unwrap();
        assert!(records.reserve("second", &empty, &record).unwrap_err()[0].message.contains("Extension first"));
        assert!(records.all().is_empty(), "the API server has confirmed neither");
    }
}
