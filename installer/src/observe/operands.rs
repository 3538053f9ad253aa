//! Notices the pods that cannot pull an image, in all namespaces. It keeps nothing of any other pod.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ferry_olm::json::{list, text};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ObjectMeta;
use kube::runtime::watcher::Event;
use serde::Deserialize;
use serde_json::Value;

use crate::api::{ObjectId, Problem, Record};
use crate::cluster::Cluster;
use crate::decide::causes::cannot_pull;
use crate::decide::operands::StuckPod;
use crate::sync::locked;

/// An outage of the registry can stop every new pod of a cluster.
const MOST_PODS: usize = 2000;
const MOST_SHOWN: usize = 5;
const MOST_OWNERS: usize = 8;

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
struct Pending {
    metadata: ObjectMeta,
    spec: Account,
    #[serde(default)]
    status: Value,
}

#[derive(Clone, Debug, Deserialize)]
struct Account {
    #[serde(default, rename = "serviceAccountName")]
    name: String,
}

#[derive(Default)]
pub struct StuckPods(Mutex<BTreeMap<ObjectId, StuckPod>>);

impl StuckPods {
    /// `on_change` hears of each pod that gets stuck, or no longer is.
    pub fn watch(cluster: Cluster, on_change: impl Fn(&StuckPod) + Send + Sync + 'static) -> Arc<Self> {
        let (pods, mut events) = (Arc::new(Self::default()), cluster.watch_fields::<Pending>("status.phase=Pending"));
        let known = pods.clone();
        tokio::spawn(async move {
            while let Some(event) = events.next().await {
                known.note(&cluster, event).await.iter().for_each(&on_change);
            }
        });
        pods
    }

    pub fn of(&self, record: &Record) -> Vec<Problem> {
        locked(&self.0)
            .values()
            .filter(|pod| pod.is_operand_of(record))
            .take(MOST_SHOWN)
            .map(StuckPod::problem)
            .collect()
    }

    /// Returns what has changed.
    async fn note(&self, cluster: &Cluster, event: Event<Pending>) -> Vec<StuckPod> {
        let (pod, is_pending) = match event {
            Event::Init => return std::mem::take(&mut *locked(&self.0)).into_values().collect(),
            Event::InitDone => return Vec::new(),
            Event::Apply(pod) | Event::InitApply(pod) => (pod, true),
            Event::Delete(pod) => (pod, false),
        };
        let id = ObjectId::new("v1", "Pod", None, "").named(&pod.metadata);
        let mut containers =
            ["initContainerStatuses", "containerStatuses"].iter().flat_map(|key| list(&pod.status[key]));
        let Some(image) = containers.find(|it| is_pending && cannot_pull(it)).map(|it| text(&it["image"])) else {
            return Vec::from_iter(locked(&self.0).remove(&id));
        };
        let is_news =
            |known: &BTreeMap<_, StuckPod>| known.get(&id).map_or(known.len() < MOST_PODS, |it| it.image != image);
        if !is_news(&locked(&self.0)) {
            return Vec::new();
        }
        let (image, owners) = (image.to_owned(), owners(cluster, pod.metadata).await);
        let stuck = StuckPod { id: id.clone(), account: pod.spec.name, image, owners };
        let before = locked(&self.0).insert(id, stuck.clone());
        before.into_iter().chain([stuck]).collect()
    }
}

/// As far as they can be read.
async fn owners(cluster: &Cluster, mut metadata: ObjectMeta) -> Vec<(ObjectId, String)> {
    let mut owners = Vec::new();
    while let Some(owner) =
        metadata.owner_references.iter().flatten().max_by_key(|it| it.controller).filter(|_| owners.len() < MOST_OWNERS)
    {
        let mut id = ObjectId::new(&owner.api_version, &owner.kind, metadata.namespace.as_deref(), &owner.name);
        let Ok(Some(served)) = cluster.served(&id).await else { break };
        id.namespace = id.namespace.filter(|_| served.namespaced);
        metadata = cluster.metadata(&id).await.ok().flatten().unwrap_or_default();
        let crd = format!("{}.{}", served.plural, id.group());
        owners.push((id, crd));
    }
    owners
}
