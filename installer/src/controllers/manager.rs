//! Starts the watches and the controllers, and hands each what it reads of the others.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::PartialObjectMeta;
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{self, Store};
use kube::runtime::watcher::Event;
use tokio::sync::Semaphore;

use super::catalog::{CatalogController, CatalogStore};
use super::extension::{Caches, ExtensionController};
use super::metrics::Metrics;
use super::package::PackageController;
use super::peers::Peers;
use super::platform::PlatformController;
use super::runner::{self, Queue, Runner};
use super::tenant::{TenantController, TenantState};
use crate::api::{Catalog, DEPENDENCY_LABEL, Extension, ObjectId, label};
use crate::apply::derived::Derived;
use crate::apply::objects;
use crate::apply::record::store::Records;
use crate::apply::tenant_policies::TenantPolicies;
use crate::cluster::{Cluster, Error};
use crate::decide::tenants::available;
use crate::observe::drift::Drift;
use crate::observe::operands::StuckPods;
use crate::observe::subscriptions::OlmWatch;

/// How many Extensions are rendered and applied at once. It bounds memory, since bundles can be large.
const PARALLEL_ROLLOUTS: usize = 6;

pub struct Options {
    /// The installer's own, which holds its settings.
    pub namespace: String,
    pub require_service_account: bool,
    pub catalog_url: Option<String>,
    /// Whether it has to win an election before it may write.
    pub stands_by: bool,
}

/// What probes, metrics and the catalog server read.
#[derive(Clone)]
pub struct Replica {
    pub catalogs: Arc<CatalogStore>,
    pub extensions: Store<Extension>,
    pub metrics: Arc<Metrics>,
    pub is_leader: Arc<AtomicBool>,
    pub is_stopping: Arc<AtomicBool>,
}

/// A replica that loads the catalogs, with the controllers that wait until it leads.
pub struct Standby {
    pub replica: Replica,
    cluster: Cluster,
    options: Options,
    catalog_objects: Store<Catalog>,
    catalog_queue: Queue,
    extension_writer: Writer<Extension>,
    /// For Extensions, Packages and tenants.
    runners: [Runner; 3],
}

/// Returns once each Catalog has been seen.
pub async fn start(cluster: Cluster, options: Options) -> Result<Standby, Error> {
    let [catalog_runner, runners @ ..] = [(); 4].map(|()| Runner::new());
    let (catalog_queue, [extension_queue, package_queue, _]) =
        (catalog_runner.queue(), runners.each_ref().map(Runner::queue));
    let ((catalog_objects, catalog_writer), (extensions, extension_writer)) = (reflector::store(), reflector::store());
    let (catalogs, metrics, is_stopping) = Default::default();
    let replica =
        Replica { catalogs, extensions, metrics, is_leader: Arc::new((!options.stands_by).into()), is_stopping };
    for kind in ["Secret", "ConfigMap"] {
        let settings = cluster.watch_metadata(&ObjectId::new("v1", kind, Some(&options.namespace), ""), None).await?;
        let readers = [catalog_queue.clone(), extension_queue.clone()];
        let on_event = move |event| {
            if !matches!(event, Event::Init | Event::InitApply(_)) {
                readers.iter().for_each(Queue::wake_all);
            }
        };
        runner::follow(settings, on_event).await;
    }
    let (Replica { catalogs, is_leader, .. }, queue) = (replica.clone(), catalog_queue.clone());
    let on_change = move |name: &str, before: Option<&Catalog>, now: Option<&Catalog>| {
        // The generation stays when only the status is written, which is news only to a replica that stands by.
        let generation = |it: Option<&Catalog>| it?.metadata.generation;
        if generation(before) != generation(now) || !is_leader.load(Ordering::Relaxed) {
            now.inspect(|_| catalogs.announce(name));
            queue.wake(name);
        }
    };
    runner::reflect(&cluster, catalog_writer, |it| it.metadata.managed_fields = None, on_change).await;
    let controller = CatalogController {
        cluster: cluster.clone(),
        namespace: options.namespace.clone(),
        url: options.catalog_url.clone(),
        is_leader: replica.is_leader.clone(),
        catalogs: replica.catalogs.clone(),
        package_queue,
        extension_queue,
    };
    catalog_runner.run(Arc::new(controller), catalog_objects.clone(), replica.metrics.clone());
    Ok(Standby { replica, cluster, options, catalog_objects, catalog_queue, extension_writer, runners })
}

impl Standby {
    /// Returns once every Extension has been seen. Awaiting the result lets the passes over Extensions that are under
    /// way end, and starts no more.
    pub async fn lead(self) -> Result<impl Future<Output = ()>, Error> {
        let Self {
            replica: Replica { catalogs, extensions, metrics, is_leader, is_stopping }, cluster, options, ..
        } = self;
        let [extension_queue, package_queue, tenant_queue] = self.runners.each_ref().map(Runner::queue);
        let [extension_runner, package_runner, tenant_runner] = self.runners;
        if !is_leader.swap(true, Ordering::Relaxed) {
            catalogs.announce_anew();
            self.catalog_queue.wake_all();
        }
        let (records, namespace) = (Arc::new(Records::default()), options.namespace);
        records.load_all(&cluster).await?;
        // A record may have outlived its Extension, and must not then keep others from its objects.
        records.all().keys().for_each(|name| extension_queue.wake(name));
        let platform =
            PlatformController::start(cluster.clone(), namespace.clone(), records.clone(), extension_queue.clone())
                .await?;
        if let Err(problem) = objects::provide(&cluster, &available::view_role()).await {
            tracing::warn!("cannot let tenants read AvailableExtensions: {problem}");
        }
        let namespaces = watch_namespaces(&cluster, tenant_queue.clone()).await;
        let peers = Arc::new(Peers {
            extensions: extensions.clone(),
            extension_queue: extension_queue.clone(),
            tenant_queue: tenant_queue.clone(),
            wanted: Mutex::default(),
        });
        let told = peers.clone();
        runner::reflect(&cluster, self.extension_writer, trim, move |name, before, now| {
            told.on_change(name, before, now)
        })
        .await;

        let [packages, available] =
            ["Package", "AvailableExtension"].map(|kind| Arc::new(Derived::new(ObjectId::ferry(kind, ""))));
        let policies =
            Arc::new(TenantPolicies::new(cluster.clone(), namespace.clone(), extensions.clone(), records.clone()));
        watch_derived(&cluster, &packages, &package_queue);
        policies.kinds.iter().chain([&available]).for_each(|kind| watch_derived(&cluster, kind, &tenant_queue));

        let rollouts = Arc::new(Semaphore::new(PARALLEL_ROLLOUTS));
        let (permits, owners) = (rollouts.clone(), extension_queue.clone());
        let package_controller = PackageController { cluster: cluster.clone(), catalogs: catalogs.clone(), packages };
        let tenants = Arc::new(TenantController {
            cluster: cluster.clone(),
            policies,
            available,
            namespaces,
            is_rolling_out: Box::new(move || permits.available_permits() < PARALLEL_ROLLOUTS),
            extension_queue: extension_queue.clone(),
            state: TenantState::default(),
        });
        let (known, operators) = (records.clone(), extension_queue.clone());
        let stuck_pods = StuckPods::watch(cluster.clone(), move |pod| {
            known
                .all()
                .iter()
                .filter(|(_, record)| pod.is_operand_of(record))
                .for_each(|(name, _)| operators.wake(name));
        });
        let (known, operators) = (records.clone(), extension_queue.clone());
        let olm_watch = OlmWatch::new(move |described| match described {
            Some(name) => operators.wake(name),
            None => {
                let all = known.all();
                let involved = all.iter().filter(|(_, it)| it.description.is_some() || it.about.olm.may_subscribe);
                involved.for_each(|(name, _)| operators.wake(name));
            }
        });
        let controller = ExtensionController {
            stuck_pods,
            olm_watch,
            drift: Drift::new(cluster.clone(), move |owner| owners.wake(owner)),
            cluster,
            namespace,
            requires_account: options.require_service_account,
            catalogs,
            platform,
            tenants: tenants.clone(),
            peers,
            records,
            rollouts,
            caches: Caches::default(),
        };
        package_runner.run(Arc::new(package_controller), self.catalog_objects, metrics.clone());
        tenant_runner.run(tenants, extensions.clone(), metrics.clone());
        let running = extension_runner.run(Arc::new(controller), extensions, metrics);
        Ok(async move {
            is_stopping.store(true, Ordering::Relaxed);
            extension_queue.close();
            _ = running.await;
        })
    }
}

/// Who wrote which field takes much memory, and matters only for telling whether a dependency was taken over.
fn trim(extension: &mut Extension) {
    let is_dependency = label(&extension.metadata, DEPENDENCY_LABEL).is_some();
    let writers = extension.metadata.managed_fields.take().filter(|_| is_dependency);
    extension.metadata.managed_fields =
        writers.map(|all| all.into_iter().filter(|writer| writer.subresource.is_none()).collect());
}

async fn watch_namespaces(cluster: &Cluster, tenants: Queue) -> Store<PartialObjectMeta<Namespace>> {
    let (store, writer) = reflector::store::<PartialObjectMeta<Namespace>>();
    let trim = |it: &mut PartialObjectMeta<Namespace>| {
        (it.metadata.managed_fields, it.metadata.annotations, it.metadata.resource_version) = (None, None, None);
    };
    runner::reflect(cluster, writer, trim, move |_, before, now| {
        if before.map(|it| &it.metadata) != now.map(|it| &it.metadata) {
            tenants.wake_all();
        }
    })
    .await;
    store
}

/// Wakes the parent of each derived object that changes, and all parents after a listing.
fn watch_derived(cluster: &Cluster, derived: &Arc<Derived>, queue: &Queue) {
    let (events, derived, queue) = (derived.watch(cluster), derived.clone(), queue.clone());
    let handle = move |event| {
        let is_listed = matches!(event, Event::InitDone);
        derived.note(event).iter().for_each(|parent| queue.wake(parent));
        if is_listed {
            queue.wake_all();
        }
    };
    tokio::spawn(events.map(handle).collect::<()>());
}
