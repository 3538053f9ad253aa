//! Tells a deletion that is meant for the operator from one that is meant only for its Extension.
//!
//! `kubectl delete --cascade=orphan` leaves a finalizer that the garbage collector takes off at once, often before the
//! installer looks. But it also takes the Extension out of the owners of its dependents. So each Extension owns one
//! object that is never written again, an empty ClusterRole, which shows that for good.

use kube::{CustomResourceExt, ResourceExt};
use serde_json::json;

use super::guard::{self, Cause};
use crate::api::{API_VERSION, Extension, ObjectId, WITNESS_LABEL};
use crate::cluster::{Cluster, Error};

fn witness(extension: &Extension) -> ObjectId {
    let name = format!("ferry:deletion:{}", extension.uid().unwrap_or_default());
    ObjectId::new("rbac.authorization.k8s.io/v1", "ClusterRole", None, &name)
}

pub async fn post_witness(cluster: &Cluster, extension: &Extension) -> Result<(), Error> {
    let (id, name) = (witness(extension), extension.name_any());
    if cluster.metadata(&id).await?.is_none() {
        let owner = json!({"apiVersion": API_VERSION, "kind": "Extension", "name": name, "uid": extension.uid()});
        let metadata = json!({"name": id.name, "labels": {WITNESS_LABEL: name}, "ownerReferences": [owner]});
        cluster.create(&json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": metadata})).await?;
    }
    Ok(())
}

pub async fn dismiss_witness(cluster: &Cluster, extension: &Extension) -> Result<(), Error> {
    guard::delete(cluster, &witness(extension), Cause::Own).await.map(drop)
}

/// Whether a deleted Extension was orphaned, or goes only because its whole API does.
pub async fn spares_operator(cluster: &Cluster, extension: &Extension) -> Result<bool, Error> {
    if extension.finalizers().iter().any(|finalizer| finalizer == "orphan") {
        return Ok(true);
    }
    let is_orphaned = |live: kube::api::ObjectMeta| live.owner_references.unwrap_or_default().is_empty();
    Ok(cluster.metadata(&witness(extension)).await?.is_some_and(is_orphaned)
        || cluster
            .metadata(&ObjectId::crd(Extension::crd_name()))
            .await?
            .is_none_or(|it| it.deletion_timestamp.is_some()))
}
