//! An operator's objects in the cluster: checking, applying, watching over and removing them.

pub mod adoption;
pub mod apply;
mod causes;
pub mod certificates;
pub mod crds;
pub mod drift;
pub mod edits;
pub mod guard;
pub mod health;
pub mod kept;
mod managed;
pub mod olm;
pub mod phase;
pub mod preflight;
pub mod pull_secret;
pub mod removal;
pub mod rights;

use ferry_oci::Digest;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::api::ObjectMeta;
use serde_json::Value;

use crate::api::{OWNER_LABEL, ObjectId};
use crate::cluster::{self, Cluster};

/// How many requests one Extension has under way.
const PARALLEL: usize = 8;

/// The Extension that objects are applied for.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub extension: &'a str,
    pub package: &'a str,
    pub namespace: &'a str,
    /// What it has applied before.
    pub applied: &'a [&'a ObjectId],
}

pub fn owner_of(metadata: &ObjectMeta) -> Option<&str> {
    cluster::label(metadata, OWNER_LABEL)
}

pub fn short_hash(value: &Value) -> String {
    Digest::of(value.to_string().as_bytes()).hex().chars().take(16).collect()
}

/// Awaits a few futures at a time, and keeps their order.
pub async fn each<F: Future>(futures: Vec<F>) -> Vec<F::Output> {
    stream::iter(futures).buffered(PARALLEL).collect().await
}

/// The metadata of each object that exists.
pub async fn look_up(cluster: &Cluster, ids: &[&ObjectId]) -> Result<Vec<Option<ObjectMeta>>, cluster::Error> {
    each(ids.iter().map(|id| cluster.metadata(id)).collect()).await.into_iter().collect()
}

/// The pod template of a workload.
pub fn pod_template(object: &mut Value) -> Option<&mut Value> {
    let id = ObjectId::of(object);
    match (id.group(), id.kind.as_str()) {
        ("batch", "CronJob") => object.pointer_mut("/spec/jobTemplate/spec/template"),
        _ if health::is_workload(&id) => object.pointer_mut("/spec/template"),
        _ => None,
    }
}

/// The value at `path`. Whatever on the way is no map becomes one, so that odd input cannot cause a panic.
pub fn slot<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |value, key| {
        if !value.is_object() {
            *value = Value::Null;
        }
        &mut value[*key]
    })
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn timestamp(value: &Value) -> Option<Timestamp> {
    text(value).parse().ok()
}

pub fn items(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map(Vec::as_slice).unwrap_or_default().iter()
}
