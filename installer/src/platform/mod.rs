//! What the cluster around the operators gives them, and what they ask of its updates.

mod egress;
pub mod operator_condition;
pub mod update_guard;
pub mod upgradeable;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferry_olm::facts::Release;
use serde_json::{Value, json};

use crate::api::{About, ExtensionSpec, ObjectId};
use crate::cluster::{Cluster, Error};
use crate::controller::Context;
use crate::locked;
use crate::objects::{Owner, items, pod_template, short_hash, slot, text};
use egress::Egress;

/// The API server's version cannot be watched, and neither can an API that it does not serve yet.
const POLL: Duration = Duration::from_secs(5);
const OPENSHIFT: &str = "config.openshift.io/v1";

/// The cluster at one moment.
#[derive(Debug, Default, PartialEq)]
pub struct Platform {
    pub kube: Option<Release>,
    /// During an update, the version that it goes to.
    pub openshift: Option<Release>,
    egress: Egress,
    has_operator_conditions: bool,
}

impl Platform {
    /// `namespace` is the installer's.
    pub async fn read(cluster: &Cluster, namespace: &str) -> Result<Self, Error> {
        let version = cluster.get::<Value>(&ObjectId::new(OPENSHIFT, "ClusterVersion", None, "version")).await?;
        let openshift = version.and_then(|version| {
            let status = &version["status"];
            [&status["desired"], &status["history"][0]].into_iter().find_map(|it| text(&it["version"]).parse().ok())
        });
        Ok(Self {
            kube: cluster.version().await?.parse().ok(),
            openshift,
            egress: Egress::read(cluster, namespace).await?,
            has_operator_conditions: operator_condition::is_available(cluster).await?,
        })
    }

    /// Changes whenever [`Self::provide`] would add something else.
    pub fn fingerprint(&self) -> String {
        short_hash(&json!([self.egress, self.has_operator_conditions]))
    }

    /// Gives an operator the proxy settings, the trusted CA and its OperatorCondition.
    pub fn provide(&self, objects: &mut Vec<Value>, owner: Owner<'_>, spec: &ExtensionSpec, about: &About) {
        self.egress.provide(objects, owner, &spec.config.env);
        if let Some(csv) = about.csv.as_ref().filter(|_| self.has_operator_conditions) {
            operator_condition::provide(objects, owner.namespace, csv);
        }
    }
}

/// Holds the latest [`Platform`].
#[derive(Default)]
pub struct Observer {
    latest: Mutex<Arc<Platform>>,
    guarding: tokio::sync::Mutex<()>,
}

impl Observer {
    pub fn now(&self) -> Arc<Platform> {
        locked(&self.latest).clone()
    }
}

/// Returns once the platform is known, and follows it from then on.
pub async fn start(context: &Arc<Context>) -> Result<(), Error> {
    look(context).await?;
    let context = context.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(POLL).await;
            if let Err(error) = look(&context).await {
                tracing::warn!(%error, "cannot read the cluster's version and proxy settings");
            }
        }
    });
    Ok(())
}

async fn look(context: &Context) -> Result<(), Error> {
    if let Err(problem) = operator_condition::ensure_api(&context.cluster).await {
        tracing::warn!("{problem}");
    }
    let now = Arc::new(Platform::read(&context.cluster, &context.namespace).await?);
    let before = std::mem::replace(&mut *locked(&context.platform.latest), now.clone());
    if before != now {
        context.wake_extensions();
    }
    if let Err(problem) = update_guard::sync(context).await {
        tracing::warn!("{problem}");
    }
    Ok(())
}

/// The pod specs of the workloads among `objects`.
fn pods(objects: &mut [Value]) -> impl Iterator<Item = &mut Value> {
    objects.iter_mut().filter_map(pod_template).filter_map(|template| template.get_mut("spec"))
}

fn containers(pod: &mut Value) -> impl Iterator<Item = &mut Value> {
    let lists = pod.as_object_mut().into_iter().flatten();
    let lists = lists.filter(|(key, _)| matches!(key.as_str(), "containers" | "initContainers"));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten()
}

/// Replaces the item of the same name in the list `key`, or appends it.
fn put(parent: &mut Value, key: &str, item: Value) {
    let list = slot(parent, &[key]);
    let mut all = Vec::from_iter(items(list).cloned());
    match all.iter_mut().find(|other| other["name"] == item["name"]) {
        Some(other) => *other = item,
        None => all.push(item),
    }
    *list = all.into();
}
