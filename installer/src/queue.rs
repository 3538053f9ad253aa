//! Runs a reconciler for each name that is woken: never twice at once for one name, and no name waits for another.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::{Notify, mpsc};

use crate::locked;

/// The least time between two passes for one name. It bounds a fight with another controller over an object.
const PAUSE: Duration = Duration::from_millis(200);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(20);

/// When to look at an object again, unless it is woken earlier.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Again {
    After(Duration),
    /// Soon, and later with each further time in a row.
    Retry,
    /// Only when it is woken.
    Never,
}

impl Again {
    /// For a controller that watches tell of everything: again only after a failure.
    pub fn unless<E>(outcome: Result<(), E>) -> Self {
        outcome.map_or(Self::Retry, |()| Self::Never)
    }
}

pub type Reconciler = Arc<dyn Fn(String) -> BoxFuture<'static, Again> + Send + Sync>;
type Workers = Arc<Mutex<HashMap<String, Arc<Notify>>>>;

#[derive(Clone)]
pub struct Queue(mpsc::UnboundedSender<String>);

pub struct Runner(mpsc::UnboundedReceiver<String>);

pub fn queue() -> (Queue, Runner) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Queue(sender), Runner(receiver))
}

impl Queue {
    pub fn wake(&self, name: &str) {
        // The runner ends only with the process.
        let _ = self.0.send(name.to_owned());
    }
}

impl Runner {
    pub async fn run(mut self, reconcile: Reconciler) {
        let workers = Workers::default();
        while let Some(name) = self.0.recv().await {
            locked(&workers).entry(name.clone()).and_modify(|woken| woken.notify_one()).or_insert_with(|| {
                let woken = Arc::new(Notify::new());
                tokio::spawn(work(name, woken.clone(), workers.clone(), reconcile.clone()));
                woken
            });
        }
    }
}

async fn work(name: String, woken: Arc<Notify>, workers: Workers, reconcile: Reconciler) {
    let mut retry = FIRST_RETRY;
    loop {
        // As a task of its own, a pass that panics is retried like any other failure.
        let wait = match tokio::spawn(reconcile(name.clone())).await.unwrap_or(Again::Retry) {
            Again::After(wait) => {
                retry = FIRST_RETRY;
                wait
            }
            Again::Retry => {
                let longer = LAST_RETRY.min(retry * 2);
                std::mem::replace(&mut retry, longer)
            }
            Again::Never => {
                let mut workers = locked(&workers);
                if futures::FutureExt::now_or_never(woken.notified()).is_none() {
                    workers.remove(&name);
                    return;
                }
                Duration::ZERO
            }
        };
        tokio::time::sleep(PAUSE).await;
        if tokio::time::timeout(wait.saturating_sub(PAUSE), woken.notified()).await.is_ok() {
            retry = FIRST_RETRY;
        }
    }
}
