//! Starts the watches and the two controllers, and holds what they share.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use kube::ResourceExt;
use kube::runtime::watcher::Event;
use tokio::sync::Semaphore;

use crate::api::{Extension, ObjectId};
use crate::catalog::{self, Catalogs};
use crate::cluster::{self, Cluster, watch};
use crate::extension::{self, Solver, record::Records};
use crate::locked;
use crate::objects::drift::Drift;
use crate::queue::{Queue, queue};

/// How many Extensions are rendered and applied at once. It bounds memory, since bundles can be large.
const PARALLEL_ROLLOUTS: usize = 6;

pub struct Context {
    pub cluster: Cluster,
    /// The installer's own, which holds its settings.
    pub namespace: String,
    pub catalogs: Catalogs,
    pub records: Records,
    pub drift: Drift,
    pub solver: Solver,
    pub rollouts: Semaphore,
    extensions: Mutex<BTreeMap<String, Arc<Extension>>>,
    /// For each Extension, those whose changes it wants to hear of.
    peers: Mutex<HashMap<String, BTreeSet<String>>>,
    extension_queue: Queue,
    catalog_queue: Queue,
}

/// Returns once every Catalog and Extension has been seen. The controllers then run until the process ends.
pub async fn start(cluster: Cluster, namespace: String) -> Result<(), cluster::Error> {
    let ((extension_queue, extension_runner), (catalog_queue, catalog_runner)) = (queue(), queue());
    let context = Arc::new(Context {
        drift: Drift::new(cluster.clone(), extension_queue.clone()),
        cluster,
        namespace,
        catalogs: Catalogs::default(),
        records: Records::default(),
        solver: Solver::default(),
        rollouts: Semaphore::new(PARALLEL_ROLLOUTS),
        extensions: Mutex::default(),
        peers: Mutex::default(),
        extension_queue,
        catalog_queue,
    });
    let cluster = &context.cluster;
    context.records.load_all(cluster).await?;
    for kind in ["Secret", "ConfigMap"] {
        let settings = cluster.watch_metadata(&ObjectId::new("v1", kind, Some(&context.namespace), ""), None).await?;
        follow(&context, settings, Context::on_setting).await;
    }
    let catalogs = cluster.watch_metadata(&ObjectId::ferry("Catalog", ""), None).await?;
    let mut generations = HashMap::new();
    follow(&context, catalogs, move |context, event| context.on_catalog(&mut generations, &event)).await;
    follow(&context, cluster.watch_extensions(), Context::on_extension).await;

    // A record may have outlived its Extension, and must not then keep others from its objects.
    context.records.all().keys().for_each(|name| context.extension_queue.wake(name));

    let shared = context.clone();
    tokio::spawn(catalog_runner.run(Arc::new(move |name| {
        let context = shared.clone();
        async move { catalog::reconcile(&context, &name).await }.boxed()
    })));
    tokio::spawn(extension_runner.run(Arc::new(move |name| {
        let context = context.clone();
        async move { extension::reconcile(&context, &name).await }.boxed()
    })));
    Ok(())
}

/// Hands `events` to `handle` for good, and returns once the first listing has passed.
async fn follow<T: Send + 'static>(
    context: &Arc<Context>,
    mut events: BoxStream<'static, Event<T>>,
    mut handle: impl FnMut(&Context, Event<T>) + Send + 'static,
) {
    while let Some(event) = events.next().await.filter(|event| !matches!(event, Event::InitDone)) {
        handle(context, event);
    }
    let context = context.clone();
    tokio::spawn(events.for_each(move |event| {
        handle(&context, event);
        std::future::ready(())
    }));
}

impl Context {
    pub fn extensions(&self) -> BTreeMap<String, Arc<Extension>> {
        locked(&self.extensions).clone()
    }

    pub fn wake_extensions(&self) {
        locked(&self.extensions).keys().for_each(|name| self.extension_queue.wake(name));
    }

    fn wake_catalogs(&self) {
        self.catalogs.all().keys().for_each(|name| self.catalog_queue.wake(name));
    }

    pub fn set_peers(&self, name: &str, peers: BTreeSet<String>) {
        locked(&self.peers).insert(name.to_owned(), peers);
    }

    /// Wakes the Extensions that dependencies tie to `name`.
    pub fn wake_peers(&self, name: &str) {
        let peers = locked(&self.peers);
        let interested = peers.iter().filter(|(_, theirs)| theirs.contains(name)).map(|(other, _)| other);
        interested.chain(peers.get(name).into_iter().flatten()).for_each(|other| self.extension_queue.wake(other));
    }

    /// Drops all that is known of an Extension that no longer exists.
    pub fn forget(&self, name: &str) {
        locked(&self.extensions).remove(name);
        self.records.forget(name);
        self.wake_peers(name);
        locked(&self.peers).remove(name);
    }

    fn on_setting(&self, event: Event<watch::Metadata>) {
        if !matches!(event, Event::Init | Event::InitApply(_)) {
            self.wake_catalogs();
            self.wake_extensions();
        }
    }

    fn on_catalog(&self, generations: &mut HashMap<String, Option<i64>>, event: &Event<watch::Metadata>) {
        match event {
            // The generation stays when only the status is written.
            Event::Apply(catalog) | Event::InitApply(catalog) => {
                let (name, generation) = (catalog.name_any(), catalog.metadata.generation);
                if generations.insert(name.clone(), generation) != Some(generation) {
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
                let identity = |it: &Extension| (it.metadata.uid.clone(), it.metadata.generation);
                let (name, now, lacks_status) =
                    (extension.name_any(), identity(&extension), extension.status.is_none());
                let before = locked(&self.extensions).insert(name.clone(), Arc::new(extension));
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
