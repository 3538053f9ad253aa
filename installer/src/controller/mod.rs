//! What the controllers share, and which of them each event wakes.

mod start;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use kube::ResourceExt;
use kube::api::ObjectMeta;
use kube::runtime::watcher::Event;
use tokio::sync::{RwLock, Semaphore};

use crate::api::Extension;
use crate::catalog::Catalogs;
use crate::cluster::{Cluster, watch};
use crate::derived::Derived;
use crate::extension::{Solver, record::Records};
use crate::locked;
use crate::metrics::Metrics;
use crate::objects::drift::Drift;
use crate::queue::Queue;
use crate::tenants::Tenants;
pub use start::{Options, Standby, start};

/// How many Extensions are rendered and applied at once. It bounds memory, since bundles can be large.
const PARALLEL_ROLLOUTS: usize = 6;

pub struct Context {
    pub cluster: Cluster,
    /// The installer's own, which holds its settings.
    pub namespace: String,
    /// Whether an Extension must name a `serviceAccount`.
    pub require_service_account: bool,
    /// Where the catalogs are served, if they are.
    pub catalog_url: Option<String>,
    pub catalogs: Catalogs,
    pub packages: Derived,
    pub tenants: Tenants,
    pub metrics: Metrics,
    pub records: Records,
    pub drift: Drift,
    pub platform: crate::platform::Observer,
    pub solver: Solver,
    pub rollouts: Semaphore,
    is_leader: AtomicBool,
    is_stopping: AtomicBool,
    /// Each pass of the Extension controller holds it for reading.
    passes: RwLock<()>,
    extensions: Mutex<BTreeMap<String, Arc<Extension>>>,
    /// For each Extension, those whose changes it wants to hear of.
    peers: Mutex<HashMap<String, BTreeSet<String>>>,
    extension_queue: Queue,
    catalog_queue: Queue,
    package_queue: Queue,
    tenant_queue: Queue,
}

impl Context {
    pub fn is_leader(&self) -> bool {
        self.is_leader.load(Ordering::Relaxed)
    }

    pub fn is_rolling_out(&self) -> bool {
        self.rollouts.available_permits() < PARALLEL_ROLLOUTS
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// Returns once the passes over Extensions that are under way have ended. No more start.
    pub async fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        std::mem::forget(self.passes.write().await);
    }

    pub fn extension(&self, name: &str) -> Option<Arc<Extension>> {
        locked(&self.extensions).get(name).cloned()
    }

    pub fn catalog_changed(&self, name: &str) {
        self.package_queue.wake(name);
        self.wake_extensions();
    }

    pub fn extensions(&self) -> BTreeMap<String, Arc<Extension>> {
        locked(&self.extensions).clone()
    }

    pub fn wake_extensions(&self) {
        locked(&self.extensions).keys().for_each(|name| self.extension_queue.wake(name));
    }

    pub fn wake_extension(&self, name: &str) {
        self.extension_queue.wake(name);
    }

    fn wake_catalogs(&self) {
        self.catalogs.all().keys().for_each(|name| self.catalog_queue.wake(name));
    }

    /// Wakes each new one, since the tie is news to it too.
    pub fn set_peers(&self, name: &str, peers: BTreeSet<String>) {
        let before = locked(&self.peers).insert(name.to_owned(), peers.clone()).unwrap_or_default();
        peers.difference(&before).for_each(|other| self.extension_queue.wake(other));
    }

    /// Wakes the Extensions that dependencies tie to `name`.
    pub fn wake_peers(&self, name: &str) {
        self.wake_tenants(name);
        let peers = locked(&self.peers);
        let interested = peers.iter().filter(|(_, theirs)| theirs.contains(name)).map(|(other, _)| other);
        interested.chain(peers.get(name).into_iter().flatten()).for_each(|other| self.extension_queue.wake(other));
    }

    /// The admission policy of a dependency names the accounts of its dependants.
    fn wake_tenants(&self, name: &str) {
        self.tenant_queue.wake(name);
        let extension = self.extension(name);
        let dependencies = extension.iter().flat_map(|it| &it.status).flat_map(|status| &status.dependencies);
        dependencies.for_each(|dependency| self.tenant_queue.wake(dependency));
    }

    /// Drops all that is known of an Extension that no longer exists.
    pub fn forget(&self, name: &str) {
        self.records.forget(name);
        self.wake_tenants(name);
        locked(&self.extensions).remove(name);
        self.wake_peers(name);
        locked(&self.peers).remove(name);
    }

    fn on_setting(&self, event: Event<watch::Metadata>) {
        if !matches!(event, Event::Init | Event::InitApply(_)) {
            self.wake_catalogs();
            self.wake_extensions();
        }
    }

    fn on_namespace(&self, event: Event<watch::Metadata>) {
        if self.tenants.note_namespace(event) {
            locked(&self.extensions).keys().for_each(|name| self.tenant_queue.wake(name));
        }
    }

    fn on_catalog(&self, generations: &mut HashMap<String, Option<i64>>, event: &Event<watch::Metadata>) {
        match event {
            // The generation stays when only the status is written, which is news only to a replica that stands by.
            Event::Apply(catalog) | Event::InitApply(catalog) => {
                let (name, generation) = (catalog.name_any(), catalog.metadata.generation);
                if generations.insert(name.clone(), generation) != Some(generation) || !self.is_leader() {
                    self.catalogs.announce(&name);
                    self.catalog_queue.wake(&name);
                }
            }
            Event::Delete(catalog) => {
                generations.remove(&catalog.name_any());
                self.catalog_queue.wake(&catalog.name_any());
            }
            // A new listing does not tell what was deleted meanwhile.
            Event::Init => generations.clear(),
            Event::InitDone => self.wake_catalogs(),
        }
    }

    fn on_extension(&self, event: Event<Extension>) {
        match event {
            Event::Apply(extension) | Event::InitApply(extension) => {
                let identity =
                    |it: &Extension| ObjectMeta { resource_version: None, finalizers: None, ..it.metadata.clone() };
                let (name, now, lacks_status) = (
                    extension.name_any(),
                    identity(&extension),
                    extension.status.as_ref().is_none_or(|it| it.conditions.is_empty()),
                );
                let before = locked(&self.extensions).insert(name.clone(), Arc::new(extension));
                self.wake_tenants(&name);
                if lacks_status || before.is_none_or(|before| identity(&before) != now) {
                    self.extension_queue.wake(&name);
                    self.wake_peers(&name);
                }
            }
            Event::Delete(extension) => self.extension_queue.wake(&extension.name_any()),
            Event::Init => {}
            Event::InitDone => self.wake_extensions(),
        }
    }
}
