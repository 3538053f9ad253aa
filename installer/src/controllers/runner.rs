//! Runs a controller on kube's scheduler, and follows watches into kube's stores.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use kube::ResourceExt;
use kube::runtime::controller::{self, Action, Config};
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::Event;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::metrics::Metrics;
use crate::cluster::Cluster;
use crate::cluster::watch::Watched;
use crate::sync::locked;

/// The least time between two passes for one name. It bounds a fight with another controller over an object.
const PAUSE: Duration = Duration::from_millis(200);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(20);

/// When to look at an object again, unless it is woken earlier.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Requeue {
    After(Duration),
    /// Soon, and later with each further time in a row.
    Retry,
    /// Only when it is woken.
    Never,
}

impl Requeue {
    /// For a controller that watches tell of everything: again only after a failure.
    pub fn unless<E>(outcome: Result<(), E>) -> Self {
        outcome.map_or(Self::Retry, |()| Self::Never)
    }
}

pub trait Controller: Send + Sync + 'static {
    const NAME: &str;

    /// Never runs twice at once for one name, and no name waits for another.
    fn reconcile(&self, name: &str) -> impl Future<Output = Requeue> + Send;

    /// Runs in its place for a name that the store lacks.
    fn forget(&self, name: &str) -> impl Future<Output = Requeue> + Send {
        self.reconcile(name)
    }
}

/// Wakes a controller. `None` stands for all of its objects.
#[derive(Clone)]
pub struct Queue(UnboundedSender<Option<String>>);

/// The other end of a [`Queue`].
pub struct Runner(Queue, UnboundedReceiver<Option<String>>);

impl Queue {
    pub fn wake(&self, name: &str) {
        _ = self.0.unbounded_send(Some(name.to_owned()));
    }

    pub fn wake_all(&self) {
        _ = self.0.unbounded_send(None);
    }

    /// Starts no more passes. The runner ends once those under way have.
    pub fn close(&self) {
        self.0.close_channel();
    }
}

impl Runner {
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::unbounded();
        Self(Queue(sender), receiver)
    }

    pub fn queue(&self) -> Queue {
        self.0.clone()
    }

    /// `applier` is the loop of kube's `Controller`, whose builder takes a watch of our own only as an unstable feature.
    pub fn run<C: Controller, K: Watched<DynamicType = ()>>(
        self,
        controller: Arc<C>,
        store: Store<K>,
        metrics: Arc<Metrics>,
    ) -> JoinHandle<()> {
        let (Self(queue, wakes), all) = (self, store.clone());
        // A listing of many namespaces asks for all objects once for each.
        let requests = wakes.ready_chunks(1024).flat_map(move |names| {
            let all = if names.contains(&None) { all.state() } else { Vec::new() };
            let named = names.into_iter().flatten().map(|name| ObjectRef::<K>::new(&name));
            stream::iter(named.chain(all.into_iter().map(|it| ObjectRef::from_obj(&*it))))
        });
        let passes = Arc::new(Passes { controller, metrics, retries: Mutex::default() });
        let (gone, names) = mpsc::unbounded();
        tokio::spawn(passes.clone().forget_each(names, store.clone(), queue));
        let outcomes = controller::applier(
            |object: Arc<K>, passes: Arc<Passes<C>>| passes.run(object.name_any()).map(Ok::<_, Infallible>).boxed(),
            |_, _, _| Action::await_change(),
            passes,
            store,
            requests.map(Ok::<_, Infallible>),
            Config::default(),
        );
        tokio::spawn(outcomes.for_each(move |outcome| {
            if let Err(controller::Error::ObjectNotFound(object)) = outcome {
                _ = gone.unbounded_send(object.name);
            }
            std::future::ready(())
        }))
    }
}

struct Passes<C> {
    controller: Arc<C>,
    metrics: Arc<Metrics>,
    /// When each name that has failed is due, and after how long a wait.
    retries: Mutex<HashMap<String, (Instant, Duration)>>,
}

impl<C: Controller> Passes<C> {
    async fn run(self: Arc<Self>, name: String) -> Action {
        let (started, controller, own) = (Instant::now(), self.controller.clone(), name.clone());
        // As a task of its own, a pass that panics is retried like any other failure.
        let requeue = tokio::spawn(async move { controller.reconcile(&own).await }).await.unwrap_or(Requeue::Retry);
        self.metrics.count_pass(C::NAME, requeue == Requeue::Retry, started.elapsed());
        // Being woken early is news, after which the waits start short again.
        let last = locked(&self.retries).remove(&name).filter(|(due, _)| *due <= started);
        let wait = match requeue {
            Requeue::After(wait) => Some(wait),
            Requeue::Retry => {
                let wait = last.map_or(FIRST_RETRY, |(_, wait)| LAST_RETRY.min(wait * 2));
                locked(&self.retries).insert(name, (Instant::now() + wait, wait));
                Some(wait)
            }
            Requeue::Never => None,
        };
        tokio::time::sleep(PAUSE).await;
        wait.map_or(Action::await_change(), |wait| Action::requeue(wait.saturating_sub(PAUSE)))
    }

    async fn forget_each<K: Watched<DynamicType = ()>>(
        self: Arc<Self>,
        mut names: UnboundedReceiver<String>,
        store: Store<K>,
        queue: Queue,
    ) {
        while let Some(name) = names.next().await {
            locked(&self.retries).remove(&name);
            let is_back = || store.get(&ObjectRef::new(&name)).is_some();
            // A pass over a new object of that name may have run meanwhile.
            if !is_back() && self.controller.forget(&name).await == Requeue::Retry || is_back() {
                let queue = queue.clone();
                tokio::spawn(tokio::time::sleep(4 * FIRST_RETRY).map(move |()| queue.wake(&name)));
            }
        }
    }
}

/// Hands `events` to `handle` for good, and returns once the first listing has passed.
pub async fn follow<K: Watched>(
    mut events: BoxStream<'static, Event<K>>,
    mut handle: impl FnMut(Event<K>) + Send + 'static,
) {
    while let Some(event) = events.next().await {
        let is_listed = matches!(event, Event::InitDone);
        handle(event);
        if is_listed {
            break;
        }
    }
    tokio::spawn(events.map(handle).collect::<()>());
}

/// Keeps a store of objects as `trim` leaves them, and returns once it is filled. `on_change` gets the name of each
/// that changes, with what it was and is. After a listing, each counts as new or gone.
pub async fn reflect<K: Watched<DynamicType = ()>>(
    cluster: &Cluster,
    mut writer: Writer<K>,
    trim: fn(&mut K),
    on_change: impl Fn(&str, Option<&K>, Option<&K>) + Send + 'static,
) {
    let store = writer.as_reader();
    let handle = move |mut event: Event<K>| {
        let before = match &mut event {
            Event::Apply(it) | Event::InitApply(it) | Event::Delete(it) => {
                trim(it);
                Vec::from_iter(store.get(&ObjectRef::from_obj(it)))
            }
            Event::Init | Event::InitDone => store.state(),
        };
        writer.apply_watcher_event(&event);
        match &event {
            Event::Apply(it) => on_change(&it.name_any(), before.first().map(Arc::as_ref), Some(it)),
            Event::Delete(it) => on_change(&it.name_any(), Some(it), None),
            Event::InitDone => {
                let gone = before.iter().filter(|it| store.get(&ObjectRef::from_obj(it)).is_none());
                gone.for_each(|it| on_change(&it.name_any(), Some(it), None));
                store.state().iter().for_each(|it| on_change(&it.name_any(), None, Some(it)));
            }
            Event::Init | Event::InitApply(_) => {}
        }
    };
    follow(cluster.watch(), handle).await;
}
