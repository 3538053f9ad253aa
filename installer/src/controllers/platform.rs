//! Follows the cluster's version and proxy settings, and holds its updates back while an operator asks for that.
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::runner::Queue;
use crate::api::Problem;
use crate::apply::record::store::Records;
use crate::apply::{objects, update_guard};
use crate::cluster::{Cluster, Error};
use crate::decide::olm::apis::CONDITION;
use crate::decide::platform::Platform;
use crate::observe;
use crate::sync::locked;

/// The API server's version cannot be watched, and neither can an API that it does not serve yet.
const POLL: Duration = Duration::from_secs(5);

pub struct PlatformController {
    cluster: Cluster,
    namespace: String,
    records: Arc<Records>,
    extension_queue: Queue,
    latest: Mutex<Arc<Platform>>,
    guarding: tokio::sync::Mutex<()>,
}

impl PlatformController {
    /// Returns once the platform is known, and follows it from then on.
    pub async fn start(
        cluster: Cluster,
        namespace: String,
        records: Arc<Records>,
        extension_queue: Queue,
    ) -> Result<Arc<Self>, Error> {
        let (latest, guarding) = Default::default();
        let controller = Arc::new(Self { cluster, namespace, records, extension_queue, latest, guarding });
        controller.look().await?;
        let polling = controller.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(POLL).await;
                if let Err(error) = polling.look().await {
                    tracing::warn!(%error, "cannot read the cluster's version and proxy settings");
                }
            }
        });
        Ok(controller)
    }

    pub fn latest(&self) -> Arc<Platform> {
        locked(&self.latest).clone()
    }

    pub async fn guard_updates(&self) -> Result<(), Problem> {
        let _turn = self.guarding.lock().await;
        let Some(openshift) = self.latest().openshift else { return Ok(()) };
        update_guard::sync(&self.cluster, openshift, &self.records.all()).await
    }

    async fn look(&self) -> Result<(), Error> {
        let warn = |problem| tracing::warn!("{problem}");
        objects::provide(&self.cluster, &CONDITION.crd()).await.unwrap_or_else(warn);
        let now = Arc::new(observe::platform::read(&self.cluster, &self.namespace).await?);
        if std::mem::replace(&mut *locked(&self.latest), now.clone()) != now {
            self.extension_queue.wake_all();
        }
        self.guard_updates().await.unwrap_or_else(warn);
        Ok(())
    }
}
