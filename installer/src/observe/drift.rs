//! Notices when an applied object is changed or deleted by someone else.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::api::ObjectMeta;
use kube::runtime::watcher::Event;

use crate::api::{Entry, EntryState, OWNER_LABEL, ObjectId, owner_of};
use crate::cluster::watch::Metadata;
use crate::cluster::{Cluster, Error};
use crate::decide::objects::edits;
use crate::decide::objects::managed::owned_fields;
use crate::sync::locked;

/// More repairs than this are a fight with another controller, which is slowed down and reported.
const MOST_REPAIRS: usize = 6;
const REPAIR_WINDOW: Duration = Duration::from_secs(60);

/// The owner and the [`owned_fields`] of the labelled objects of one kind, by namespace and name.
type Seen = Arc<Mutex<BTreeMap<(Option<String>, String), (String, Option<String>)>>>;

/// Watches each kind that some Extension has applied, for the metadata of labelled objects only.
pub struct Drift {
    cluster: Cluster,
    wake: Arc<dyn Fn(&str) + Send + Sync>,
    /// By API version and kind.
    kinds: tokio::sync::Mutex<HashMap<(String, String), Seen>>,
    /// The recent repairs, each with its Extension.
    repairs: Mutex<Vec<(Instant, String)>>,
}

impl Drift {
    /// Each change to an object calls `wake` with its owner.
    pub fn new(cluster: Cluster, wake: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { cluster, wake: Arc::new(wake), kinds: tokio::sync::Mutex::default(), repairs: Mutex::default() }
    }

    pub fn may_repair(&self, extension: &str) -> bool {
        let mut repairs = locked(&self.repairs);
        repairs.retain(|(at, _)| at.elapsed() < REPAIR_WINDOW);
        repairs.iter().filter(|(_, repaired)| repaired == extension).count() < MOST_REPAIRS
    }

    pub fn count_repair(&self, extension: &str) {
        locked(&self.repairs).push((Instant::now(), extension.to_owned()));
    }

    /// The objects of `inventory` that need repair: changed, gone, or skipped though their API is there now.
    pub async fn find<'a>(&self, inventory: &'a [Entry]) -> Result<Vec<&'a ObjectId>, Error> {
        let (mut doubtful, mut drifted) = (Vec::new(), Vec::new());
        for entry in inventory {
            match entry.state {
                EntryState::Applied if !self.is_seen_unchanged(entry).await? => doubtful.push(entry),
                EntryState::Skipped if self.cluster.served(&entry.id).await?.is_some() => drifted.push(&entry.id),
                _ => {}
            }
        }
        // A watch may lag, so only the API server's own answer counts against an object.
        let live = self.cluster.look_up(&Vec::from_iter(doubtful.iter().map(|entry| &entry.id))).await?;
        let is_edit = |live: &ObjectMeta| edits::is_marked(live) && owner_of(live).is_some();
        let differs = |entry: &Entry, live: Option<ObjectMeta>| {
            live.is_none_or(|live| owned_fields(&live) != entry.fields && !is_edit(&live))
        };
        drifted.extend(
            doubtful.into_iter().zip(live).filter_map(|(entry, live)| differs(entry, live).then_some(&entry.id)),
        );
        Ok(drifted)
    }

    async fn is_seen_unchanged(&self, entry: &Entry) -> Result<bool, Error> {
        let id = &entry.id;
        let (mut kinds, kind) = (self.kinds.lock().await, (id.api_version.clone(), id.kind.clone()));
        if let Some(seen) = kinds.get(&kind) {
            let seen = locked(seen);
            return Ok(seen
                .get(&(id.namespace.clone(), id.name.clone()))
                .is_some_and(|(_, fields)| *fields == entry.fields));
        }
        let everywhere = ObjectId { namespace: None, ..id.clone() };
        let events = match self.cluster.watch_metadata(&everywhere, Some(OWNER_LABEL)).await {
            Err(Error::NoSuchApi { .. }) => return Ok(false),
            events => events?,
        };
        let (seen, wake) = (kinds.entry(kind).or_default().clone(), self.wake.clone());
        tokio::spawn(events.for_each(move |event| {
            note(&seen, event).iter().for_each(|owner| wake(owner));
            std::future::ready(())
        }));
        Ok(false)
    }
}

/// Returns the owners that should look again.
fn note(seen: &Seen, event: Event<Metadata>) -> BTreeSet<String> {
    let mut seen = locked(seen);
    let (metadata, exists) = match event {
        // A new listing does not tell what was deleted meanwhile.
        Event::Init => return std::mem::take(&mut *seen).into_values().map(|(owner, _)| owner).collect(),
        Event::InitDone => return BTreeSet::new(),
        Event::Apply(object) | Event::InitApply(object) => (object.metadata, true),
        Event::Delete(object) => (object.metadata, false),
    };
    let key = (metadata.namespace.clone(), metadata.name.clone().unwrap_or_default());
    let owner = owner_of(&metadata).filter(|owner| !owner.is_empty()).map(str::to_owned);
    let before = match owner.clone().filter(|_| exists) {
        Some(owner) => seen.insert(key, (owner, owned_fields(&metadata))),
        None => seen.remove(&key),
    };
    owner.into_iter().chain(before.map(|(owner, _)| owner)).collect()
}
