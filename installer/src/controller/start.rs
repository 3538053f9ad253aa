//! Starts the watches and the controllers.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use kube::runtime::watcher::Event;
use tokio::sync::{RwLock, Semaphore};

use super::{Context, PARALLEL_ROLLOUTS};
use crate::api::ObjectId;
use crate::catalog::{self, Catalogs};
use crate::cluster::{self, Cluster};
use crate::derived::Derived;
use crate::extension::{self, Solver, record::Records};
use crate::metrics::Metrics;
use crate::objects::drift::Drift;
use crate::packages;
use crate::queue::{Again, Queue, Runner, queue};
use crate::tenants::{self, Tenants};

pub struct Options {
    pub namespace: String,
    pub require_service_account: bool,
    pub catalog_url: Option<String>,
    /// Whether it has to win an election before it may write.
    pub stands_by: bool,
}

/// The controllers that wait until this replica leads.
pub struct Standby {
    pub context: Arc<Context>,
    extensions: Runner,
    packages: Runner,
    tenants: Runner,
}

/// Starts what every replica does, which is to load the catalogs. Returns once each Catalog has been seen.
pub async fn start(cluster: Cluster, options: Options) -> Result<Standby, cluster::Error> {
    let [(catalog_queue, catalogs), (extension_queue, extensions), (package_queue, packages), (tenant_queue, tenants)] =
        std::array::from_fn(|_| queue());
    let context = Arc::new(Context {
        drift: Drift::new(cluster.clone(), extension_queue.clone()),
        cluster,
        namespace: options.namespace,
        require_service_account: options.require_service_account,
        catalog_url: options.catalog_url,
        platform: crate::platform::Observer::default(),
        catalogs: Catalogs::default(),
        packages: Derived::new(ObjectId::ferry("Package", "")),
        tenants: Tenants::default(),
        records: Records::default(),
        solver: Solver::default(),
        metrics: Metrics::default(),
        rollouts: Semaphore::new(PARALLEL_ROLLOUTS),
        is_leader: AtomicBool::new(!options.stands_by),
        is_stopping: AtomicBool::new(false),
        passes: RwLock::default(),
        extensions: Mutex::default(),
        peers: Mutex::default(),
        extension_queue,
        catalog_queue,
        package_queue,
        tenant_queue,
    });
    let cluster = &context.cluster;
    for kind in ["Secret", "ConfigMap"] {
        let settings = cluster.watch_metadata(&ObjectId::new("v1", kind, Some(&context.namespace), ""), None).await?;
        follow(&context, settings, Context::on_setting).await;
    }
    let (events, mut generations) =
        (cluster.watch_metadata(&ObjectId::ferry("Catalog", ""), None).await?, HashMap::new());
    follow(&context, events, move |context, event| context.on_catalog(&mut generations, &event)).await;
    run(&context, "catalog", catalogs, |context, name| catalog::reconcile(context, name).boxed());
    Ok(Standby { context, extensions, packages, tenants })
}

impl Standby {
    /// Returns once every Extension has been seen. The controllers then run until the process ends.
    pub async fn lead(self) -> Result<(), cluster::Error> {
        let (context, cluster) = (&self.context, &self.context.cluster);
        if !context.is_leader.swap(true, Ordering::Relaxed) {
            context.catalogs.announce_anew();
            context.wake_catalogs();
        }
        context.records.load_all(cluster).await?;
        crate::platform::start(context).await?;
        if let Err(error) = tenants::provide_view_role(cluster).await {
            tracing::warn!(%error, "cannot let tenants read AvailableExtensions");
        }
        let namespaces = cluster.watch_metadata(&ObjectId::new("v1", "Namespace", None, ""), None).await?;
        follow(context, namespaces, Context::on_namespace).await;
        follow(context, cluster.watch_extensions(), Context::on_extension).await;
        follow_derived(
            context,
            |it| &it.packages,
            &context.package_queue,
            |it| it.catalogs.all().into_keys().collect(),
        );
        for kind in Tenants::KINDS {
            follow_derived(context, kind, &context.tenant_queue, |it| it.extensions().into_keys().collect());
        }
        // A record may have outlived its Extension, and must not then keep others from its objects.
        context.records.all().keys().for_each(|name| context.extension_queue.wake(name));

        run(context, "package", self.packages, |context, name| packages::reconcile(context, name).boxed());
        run(context, "tenant", self.tenants, |context, name| tenants::reconcile(context, name).boxed());
        run(context, "extension", self.extensions, |context, name| {
            Box::pin(async move {
                let _running = context.passes.read().await;
                extension::reconcile(context, name).await
            })
        });
        Ok(())
    }
}

type Reconcile = for<'a> fn(&'a Context, &'a str) -> BoxFuture<'a, Again>;

fn run(context: &Arc<Context>, controller: &'static str, runner: Runner, reconcile: Reconcile) {
    let context = context.clone();
    tokio::spawn(runner.run(Arc::new(move |name| {
        let (context, started) = (context.clone(), Instant::now());
        Box::pin(async move {
            let again = reconcile(&context, &name).await;
            context.metrics.count_pass(controller, again, started.elapsed());
            again
        })
    })));
}

/// Wakes in `queue` the source of each derived object that changes, and `all` sources after a listing.
fn follow_derived(
    context: &Arc<Context>,
    kind: fn(&Context) -> &Derived,
    queue: &Queue,
    all: fn(&Context) -> Vec<String>,
) {
    let (events, context, queue) = (kind(context).watch(&context.cluster), context.clone(), queue.clone());
    tokio::spawn(events.for_each(move |event| {
        let is_listed = matches!(event, Event::InitDone);
        let mut sources = kind(&context).note(event);
        if is_listed {
            sources.extend(all(&context));
        }
        sources.iter().for_each(|source| queue.wake(source));
        std::future::ready(())
    }));
}

/// Hands `events` to `handle` for good, and returns once the first listing has passed.
async fn follow<T: Send + 'static>(
    context: &Arc<Context>,
    mut events: BoxStream<'static, Event<T>>,
    mut handle: impl FnMut(&Context, Event<T>) + Send + 'static,
) {
    while let Some(event) = events.next().await {
        let is_listed = matches!(event, Event::InitDone);
        handle(context, event);
        if is_listed {
            break;
        }
    }
    let context = context.clone();
    tokio::spawn(events.for_each(move |event| {
        handle(&context, event);
        std::future::ready(())
    }));
}
