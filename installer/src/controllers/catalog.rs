//! The Catalog controller: keeps each catalog's last good content.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use super::runner::{Controller, Queue, Requeue};
use crate::api::{Catalog, ObjectId};
use crate::cluster::{Cluster, Error};
use crate::decide::catalog_status;
use crate::decide::catalogs::{CatalogState, Catalogs};
use crate::registry::catalog;
use crate::sync::locked;

/// How long a first load holds up the choice between catalogs. After that it counts as an outage.
const FIRST_LOAD: Duration = Duration::from_secs(15);

/// Each Catalog, and until its first load has ended, when it was first seen.
#[derive(Default)]
pub struct CatalogStore(Mutex<BTreeMap<String, (CatalogState, Option<Instant>)>>);

impl CatalogStore {
    pub fn announce(&self, name: &str) {
        locked(&self.0).entry(name.to_owned()).or_insert((CatalogState::default(), Some(Instant::now())));
    }

    /// Gives each that has never been loaded the time for a first load again.
    pub fn announce_anew(&self) {
        locked(&self.0).values_mut().filter_map(|(_, seen)| seen.as_mut()).for_each(|seen| *seen = Instant::now());
    }

    pub fn get(&self, name: &str) -> Option<CatalogState> {
        locked(&self.0).get(name).map(|(known, _)| known.clone())
    }

    pub fn all(&self) -> Catalogs {
        let is_loading = |seen: &Option<Instant>| seen.is_some_and(|seen| seen.elapsed() < FIRST_LOAD);
        let all = locked(&self.0);
        all.iter()
            .map(|(name, (it, seen))| (name.clone(), CatalogState { is_loading: is_loading(seen), ..it.clone() }))
            .collect()
    }
}

pub struct CatalogController {
    pub cluster: Cluster,
    /// The installer's own, which holds its settings.
    pub namespace: String,
    /// Where the catalogs are served, if they are.
    pub url: Option<String>,
    pub is_leader: Arc<AtomicBool>,
    pub catalogs: Arc<CatalogStore>,
    pub package_queue: Queue,
    pub extension_queue: Queue,
}

impl Controller for CatalogController {
    const NAME: &str = "catalog";

    async fn reconcile(&self, name: &str) -> Requeue {
        self.refresh(name).await.unwrap_or_else(|error| {
            tracing::warn!(catalog = name, %error, "cannot read it or write its status");
            Requeue::Retry
        })
    }

    async fn forget(&self, name: &str) -> Requeue {
        self.publish(name, None);
        Requeue::Never
    }
}

impl CatalogController {
    async fn refresh(&self, name: &str) -> Result<Requeue, Error> {
        let (id, cluster) = (ObjectId::ferry("Catalog", name), &self.cluster);
        let Some(object) = cluster.get::<Catalog>(&id).await? else { return Ok(self.forget(name).await) };
        let known = self.catalogs.get(name).filter(|known| Some(&known.uid) == object.metadata.uid.as_ref());
        let had = known.and_then(|known| known.content);
        if !self.is_leader.load(Ordering::Relaxed) {
            let Some(known) = catalog::follow_leader(cluster, &self.namespace, &object, had).await else {
                return Ok(Requeue::Never);
            };
            let requeue = if known.problem.is_some() { Requeue::Retry } else { Requeue::Never };
            self.publish(name, Some(known));
            return Ok(requeue);
        }
        let (content, outcome) = catalog::refresh(cluster, &self.namespace, &object, had).await;
        let known = CatalogState::of(&object, content, outcome.clone().err());
        let status = catalog_status::status(&object, &known, self.url.as_deref(), Timestamp::now());
        self.publish(name, Some(known));
        if object.status.as_ref() != Some(&status) {
            tracing::info!(catalog = name, "{}", status.conditions[0].message);
            cluster.apply_status(&id, json!(status)).await?;
        }
        Ok(outcome.map_or(Requeue::Retry, Requeue::After))
    }

    /// Wakes the readers if anything changes that they see.
    fn publish(&self, name: &str, known: Option<CatalogState>) {
        let seen = |(it, announced): &(CatalogState, Option<Instant>)| {
            let content = it.content.as_ref().map(|content| Arc::as_ptr(&content.catalog));
            (it.uid.clone(), it.spec.clone(), content, it.problem.clone(), *announced)
        };
        let (mut all, now) = (locked(&self.catalogs.0), known.map(|known| (known, None)));
        if all.remove(name).as_ref().map(seen) != now.as_ref().map(seen) {
            self.package_queue.wake(name);
            self.extension_queue.wake_all();
        }
        all.extend(now.map(|now| (name.to_owned(), now)));
    }
}
