//! Objects that only restate a Catalog or an Extension, kept equal to it from their metadata alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use futures::StreamExt;
use futures::stream::{BoxStream, FuturesUnordered};
use kube::api::ObjectMeta;
use kube::runtime::watcher::Event;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::guard::{self, Cause};
use crate::api::{API_VERSION, DERIVED_LABEL, MANAGER, ObjectId, annotation, short_hash};
use crate::cluster::watch::Metadata;
use crate::cluster::{Cluster, Error};
use crate::sync::locked;

/// `HASH/FIELDS`: a hash of the object as it was written, and how many fields its [`PARTS`] had.
const STAMP: &str = "ferry.airgap/stamp";
const PARTS: [&str; 3] = ["spec", "status", "webhooks"];
/// For all objects of one kind together. There may be thousands, and operators' objects are more urgent.
const PARALLEL_WRITES: usize = 4;

/// The Catalog or Extension that objects restate.
pub struct Parent<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    pub uid: &'a str,
}

/// An object that should exist.
pub struct Template {
    pub object: Value,
    /// Where a copy goes. An empty name stands for the cluster.
    pub namespaces: Vec<String>,
}

impl Template {
    pub fn in_cluster(object: Value) -> Self {
        Self { object, namespaces: vec![String::new()] }
    }
}

#[derive(PartialEq)]
struct Seen {
    source: Box<str>,
    /// `None` if someone has altered it.
    hash: Option<u64>,
}

/// By `NAMESPACE/NAME`.
type Index = BTreeMap<Box<str>, Seen>;

/// The derived objects of one kind.
pub struct Derived {
    like: ObjectId,
    /// `None` until the first listing has ended.
    index: Mutex<Option<Index>>,
    /// The listing that is under way.
    listing: Mutex<Index>,
    writes: Semaphore,
}

impl Derived {
    /// If `like` has a name, each object has that followed by its source's, and no owner: it outlives its source.
    pub fn new(like: ObjectId) -> Self {
        Self { like, index: Mutex::default(), listing: Mutex::default(), writes: Semaphore::new(PARALLEL_WRITES) }
    }

    pub fn watch(&self, cluster: &Cluster) -> BoxStream<'static, Event<Metadata>> {
        cluster.watch_when_served(self.like.clone(), Some(DERIVED_LABEL))
    }

    /// Takes in an event of [`Self::watch`], and returns the sources to look at again. After `InitDone`, so are all.
    pub fn note(&self, event: Event<Metadata>) -> BTreeSet<String> {
        match event {
            Event::Init => locked(&self.listing).clear(),
            Event::InitApply(object) => {
                drop(locked(&self.listing).insert(key(&object.metadata), self.seen(&object.metadata)))
            }
            Event::InitDone => {
                let listed = std::mem::take(&mut *locked(&self.listing));
                return locked(&self.index).insert(listed).values().map(|seen| seen.source.to_string()).collect();
            }
            Event::Apply(object) => return self.set(key(&object.metadata), Some(self.seen(&object.metadata))),
            Event::Delete(object) => return self.set(key(&object.metadata), None),
        }
        BTreeSet::new()
    }

    /// Returns the sources for which this is news.
    fn set(&self, key: Box<str>, now: Option<Seen>) -> BTreeSet<String> {
        let mut index = locked(&self.index);
        let Some(index) = index.as_mut().filter(|index| index.get(&key) != now.as_ref()) else {
            return BTreeSet::new();
        };
        let source = now.as_ref().map(|now| now.source.to_string());
        let before = match now {
            Some(now) => index.insert(key, now),
            None => index.remove(&key),
        };
        source.into_iter().chain(before.map(|before| before.source.into())).collect()
    }

    /// Makes `wanted` the only objects of `source`, writing just what differs. One failure stops no other write.
    pub async fn sync(
        &self,
        cluster: &Cluster,
        source: &Parent<'_>,
        mut wanted: impl Iterator<Item = Template>,
    ) -> Result<(), Error> {
        let Some(mut stale) = self.hashes(source.name) else {
            return if wanted.next().is_some() { cluster.require(&self.like).await.map(drop) } else { Ok(()) };
        };
        let (mut writes, mut outcome) = (FuturesUnordered::new(), Ok(()));
        for Template { mut object, namespaces } in wanted {
            let hash = self.stamp(&mut object, source);
            for namespace in namespaces {
                let key = format!("{namespace}/{}", ObjectId::of(&object).name);
                let before = stale.remove(key.as_str());
                if before == Some(hash) {
                    continue;
                }
                if !namespace.is_empty() {
                    object["metadata"]["namespace"] = json!(namespace);
                }
                writes.push(self.write(cluster, object.clone(), before == Some(None)));
                if writes.len() == PARALLEL_WRITES {
                    outcome = outcome.and(writes.next().await.unwrap_or(Ok(())));
                }
            }
            tokio::task::yield_now().await;
        }
        while let Some(written) = writes.next().await {
            outcome = outcome.and(written);
        }
        for key in stale.into_keys() {
            outcome = outcome.and(self.delete(cluster, key).await);
        }
        outcome
    }

    /// How many requests [`Self::sync`] would take for `wanted` alone.
    pub fn backlog(&self, source: &Parent<'_>, wanted: Option<&Template>) -> usize {
        let Some(mut stale) = self.hashes(source.name) else { return 0 };
        let writes = wanted.map_or(0, |Template { object, namespaces }| {
            let (name, hash) = (ObjectId::of(object).name, self.stamp(&mut object.clone(), source));
            namespaces.iter().filter(|it| stale.remove(format!("{it}/{name}").as_str()) != Some(hash)).count()
        });
        writes + stale.len()
    }

    /// Writes one object of `source` at once, even before the first listing has ended.
    pub async fn put(&self, cluster: &Cluster, source: &Parent<'_>, mut object: Value) -> Result<(), Error> {
        self.stamp(&mut object, source);
        self.write(cluster, object, false).await
    }

    /// Deletes all objects of the source of this name.
    pub async fn clear(&self, cluster: &Cluster, name: &str) -> Result<(), Error> {
        self.sync(cluster, &Parent { kind: "", name, uid: "" }, std::iter::empty()).await
    }

    fn hashes(&self, source: &str) -> Option<BTreeMap<Box<str>, Option<u64>>> {
        let index = locked(&self.index);
        let ours = index.as_ref()?.iter().filter(|(_, seen)| &*seen.source == source);
        Some(ours.map(|(key, seen)| (key.clone(), seen.hash)).collect())
    }

    async fn write(&self, cluster: &Cluster, object: Value, is_altered: bool) -> Result<(), Error> {
        let _turn = self.writes.acquire().await;
        let written = match cluster.apply(&object).await {
            Ok(written) if fields_of(&written, false) == 0 => written,
            Err(error) if !is_altered || error.code() != Some(422) => return Err(error),
            // An apply does not take away what others have added, and may be invalid beside it.
            _ => {
                guard::delete(cluster, &ObjectId::of(&object), Cause::Own).await?;
                cluster.apply(&object).await?
            }
        };
        self.set(key(&written), Some(self.seen(&written)));
        Ok(())
    }

    async fn delete(&self, cluster: &Cluster, key: Box<str>) -> Result<(), Error> {
        let _turn = self.writes.acquire().await;
        let (namespace, name) = key.split_once('/').unwrap_or_default();
        let namespace = Some(namespace).filter(|namespace| !namespace.is_empty());
        guard::delete(cluster, &ObjectId::new(&self.like.api_version, &self.like.kind, namespace, name), Cause::Own)
            .await?;
        self.set(key, None);
        Ok(())
    }

    /// Marks `object` as derived from `source`, and returns its hash.
    fn stamp(&self, object: &mut Value, source: &Parent) -> Option<u64> {
        object["metadata"]["labels"][DERIVED_LABEL] = json!("true");
        if self.like.name.is_empty() {
            object["metadata"]["ownerReferences"] =
                json!([{"apiVersion": API_VERSION, "kind": source.kind, "name": source.name, "uid": source.uid}]);
        }
        let fields: usize = PARTS
            .iter()
            .filter_map(|part| {
                object[part].as_object().map(serde_json::Map::len).or(object[part].as_array().map(Vec::len))
            })
            .sum();
        let hash = short_hash(object);
        object["metadata"]["annotations"][STAMP] = json!(format!("{hash}/{fields}"));
        u64::from_str_radix(&hash, 16).ok()
    }

    /// Whoever changes or removes a field takes it from those that the installer manages.
    fn seen(&self, metadata: &ObjectMeta) -> Seen {
        let source = match self.like.name.as_str() {
            "" => {
                metadata.owner_references.iter().flatten().find(|it| it.api_version == API_VERSION).map(|it| &*it.name)
            }
            prefix => metadata.name.as_deref().and_then(|name| name.strip_prefix(prefix)),
        };
        let stamp = annotation(metadata, STAMP).and_then(|stamp| stamp.split_once('/'));
        let is_intact =
            |fields: &str| fields.parse() == Ok(fields_of(metadata, true)) && fields_of(metadata, false) == 0;
        Seen {
            source: source.unwrap_or_default().into(),
            hash: stamp
                .filter(|(_, fields)| is_intact(fields))
                .and_then(|(hash, _)| u64::from_str_radix(hash, 16).ok()),
        }
    }
}

fn key(metadata: &ObjectMeta) -> Box<str> {
    let [namespace, name] = [&metadata.namespace, &metadata.name].map(|part| part.as_deref().unwrap_or_default());
    format!("{namespace}/{name}").into()
}

/// How many fields of the [`PARTS`] the installer manages, or how many others do.
fn fields_of(metadata: &ObjectMeta, ours: bool) -> usize {
    let entries = metadata.managed_fields.iter().flatten().filter(|entry| entry.subresource.is_none());
    let entries = entries.filter(|entry| (entry.manager.as_deref() == Some(MANAGER)) == ours);
    let sets = entries.filter_map(|entry| entry.fields_v1.as_ref());
    let parts = sets.flat_map(|set| PARTS.iter().filter_map(|part| set.0[format!("f:{part}")].as_object()));
    parts.flat_map(serde_json::Map::keys).filter(|key| *key != ".").count()
}
