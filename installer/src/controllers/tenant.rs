//! The tenant controller: shows each Extension in the namespaces that may use it, and keeps it from the others.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use kube::api::PartialObjectMeta;
use kube::runtime::reflector::Store;
use tokio::time::Instant;

use super::runner::{Controller, Queue, Requeue};
use crate::api::{Problem, Reason};
use crate::apply::derived::{Derived, Parent, Template};
use crate::apply::tenant_policies::TenantPolicies;
use crate::cluster::{Cluster, Error};
use crate::decide::tenants::audience::Audience;
use crate::decide::tenants::available;
use crate::sync::locked;

/// A change this small, such as one namespace's new label, does not wait behind the large ones.
const FEW_WRITES: usize = 4;
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const SHARE: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(100);

/// A hundred Extensions in a hundred namespaces are ten thousand writes, which must not slow the installs themselves.
/// So Extensions take turns, and while installs go on they get only a [`SHARE`] after each [`LONGEST_WAIT`].
#[derive(Default)]
struct Throttle(tokio::sync::Mutex<Option<Instant>>);

impl Throttle {
    async fn take(&self, is_busy: impl Fn() -> bool) -> tokio::sync::MutexGuard<'_, Option<Instant>> {
        let mut share_began = self.0.lock().await;
        if share_began.is_none_or(|began| began.elapsed() > SHARE) {
            let asked = Instant::now();
            while is_busy() && asked.elapsed() < LONGEST_WAIT {
                tokio::time::sleep(POLL).await;
            }
            *share_began = Some(Instant::now());
        }
        share_began
    }
}

pub struct TenantController {
    pub cluster: Cluster,
    pub policies: Arc<TenantPolicies>,
    pub available: Arc<Derived>,
    pub namespaces: Store<PartialObjectMeta<Namespace>>,
    pub is_rolling_out: Box<dyn Fn() -> bool + Send + Sync>,
    pub extension_queue: Queue,
    pub state: TenantState,
}

#[derive(Default)]
pub struct TenantState {
    throttle: Throttle,
    /// For changes of a few writes. One at a time bounds memory.
    quick_turns: tokio::sync::Mutex<()>,
    /// By Extension, why its tenants are not as its spec says.
    problems: Mutex<BTreeMap<String, Problem>>,
}

impl Controller for TenantController {
    const NAME: &str = "tenant";

    async fn reconcile(&self, name: &str) -> Requeue {
        let outcome = self.policies.sync(name).await.and(self.show(name).await);
        let problem = outcome.as_ref().err().map(|error| {
            tracing::warn!(extension = name, %error, "cannot set up its tenants");
            let message = format!("who sees it and may use it is not as spec.visibleIn says: {error}");
            Problem::new(Reason::TenantsNotSetUp, message)
        });
        let mut problems = locked(&self.state.problems);
        if problems.remove(name) != problem {
            self.extension_queue.wake(name);
        }
        problems.extend(problem.map(|problem| (name.to_owned(), problem)));
        Requeue::unless(outcome)
    }
}

impl TenantController {
    pub fn problem(&self, extension: &str) -> Option<Problem> {
        locked(&self.state.problems).get(extension).cloned()
    }

    async fn show(&self, name: &str) -> Result<(), Error> {
        if self.policies.find(name).is_none() {
            return self.available.clear(&self.cluster, name).await;
        }
        let quick_turn = self.state.quick_turns.lock().await;
        if self.show_within(name, FEW_WRITES).await? {
            return Ok(());
        }
        drop(quick_turn);
        // Looking again once it is its turn spares the copies the states that pass meanwhile.
        let _turn = self.state.throttle.take(&self.is_rolling_out).await;
        self.show_within(name, usize::MAX).await.map(drop)
    }

    /// Brings the copies up to date unless that takes more than `most_writes`, and says whether it did.
    async fn show_within(&self, name: &str, most_writes: usize) -> Result<bool, Error> {
        let Some((extension, record)) = self.policies.find(name) else { return Ok(true) };
        let parent = Parent { kind: "Extension", name, uid: &extension.uid().unwrap_or_default() };
        let audience = Audience::of(&extension.spec, &record.watched);
        let namespaces = self
            .namespaces
            .state_filter(|it| it.metadata.deletion_timestamp.is_none() && audience.includes(it.labels()));
        let namespaces = namespaces.iter().map(|it| it.name_any()).collect();
        let wanted = available::object(&extension, &record).map(|object| Template { object, namespaces });
        if self.available.backlog(&parent, wanted.as_ref()) > most_writes {
            return Ok(false);
        }
        self.available.sync(&self.cluster, &parent, wanted.into_iter()).await.map(|()| true)
    }
}
