//! Takes objects away again. Only what still carries the Extension's label is touched.

use kube::api::ListParams;
use serde_json::{Value, json};

use super::crds::{resources_of, stop_converting};
use super::phase::Phase;
use super::{each, look_up, owner_of};
use crate::api::{OWNER_LABEL, ObjectId, Problem, Removal};
use crate::cluster::{Cluster, Error};

/// Removes `ids`, or gives them up where they hold data that is to be kept.
///
/// Returns what has not gone yet. Call it again until that is nothing.
pub async fn remove(
    cluster: &Cluster,
    extension: &str,
    ids: &[&ObjectId],
    removal: Removal,
) -> Result<Vec<Problem>, Problem> {
    let live = look_up(cluster, ids).await?;
    let ours = ids.iter().zip(&live).filter(|(_, live)| live.as_ref().and_then(owner_of) == Some(extension));
    let mut ours: Vec<&ObjectId> = ours.map(|(id, _)| *id).collect();
    ours.sort_by_key(|id| std::cmp::Reverse(Phase::of(id)));
    let crds: Vec<_> = ours.iter().copied().filter(|id| id.is_crd()).collect();

    if removal == Removal::DeleteAll {
        // The operator still runs, so it can finalize them.
        let left = all(each(crds.iter().map(|crd| delete_resources(cluster, crd)).collect()).await)?.concat();
        if !left.is_empty() {
            return Ok(left);
        }
    }
    all(each(crds.iter().map(|crd| stop_converting(cluster, crd)).collect()).await)?;

    let keeps = |id: &ObjectId| id.kind == "Namespace" || removal == Removal::KeepData && id.holds_data();
    for phase in ours.chunk_by(|a, b| Phase::of(a) == Phase::of(b)) {
        all(each(phase.iter().map(|id| remove_one(cluster, id, keeps(id))).collect()).await)?;
    }
    ours.retain(|id| !keeps(id));
    let left = ours.iter().zip(look_up(cluster, &ours).await?);
    Ok(left.filter_map(|(id, live)| Some(blocked(id, live?.finalizers))).collect())
}

fn all<T>(outcomes: Vec<Result<T, Problem>>) -> Result<Vec<T>, Problem> {
    outcomes.into_iter().collect()
}

async fn remove_one(cluster: &Cluster, id: &ObjectId, keep: bool) -> Result<(), Problem> {
    let give_up = json!({"metadata": {"labels": {OWNER_LABEL: null}}});
    if keep { cluster.merge(id, &give_up).await } else { cluster.delete(id).await }.map_err(|error| error.on(id))
}

/// Asks for the deletion of a CRD's resources, and returns those that it found.
async fn delete_resources(cluster: &Cluster, crd: &ObjectId) -> Result<Vec<Problem>, Problem> {
    let definition = cluster.get::<Value>(crd).await.map_err(|error| error.on(crd))?;
    let Some(kind) = definition.as_ref().and_then(resources_of) else { return Ok(Vec::new()) };
    let found = match cluster.list_metadata(&kind, &ListParams::default().limit(500)).await {
        Err(Error::NoSuchApi { .. } | Error::Refused { code: 404, .. }) => Vec::new(),
        found => found.map_err(|error| error.on(crd))?,
    };
    let mut left = Vec::new();
    for resource in found {
        let id = ObjectId { namespace: resource.namespace, name: resource.name.unwrap_or_default(), ..kind.clone() };
        if resource.deletion_timestamp.is_none() {
            cluster.delete(&id).await.map_err(|error| error.on(&id))?;
        }
        left.push(blocked(&id, resource.finalizers));
    }
    Ok(left)
}

fn blocked(id: &ObjectId, finalizers: Option<Vec<String>>) -> Problem {
    let mut finalizers = finalizers.unwrap_or_default();
    // The API server puts this on each CRD that it deletes. Taking it off would strand the resources in etcd.
    finalizers.retain(|finalizer| finalizer != "customresourcecleanup.apiextensions.k8s.io");
    let message = match finalizers.join(", ") {
        finalizers if finalizers.is_empty() => "it is being deleted.".to_owned(),
        finalizers => format!(
            "its deletion waits for the finalizers {finalizers}. If their controller cannot finish, empty its \
             metadata.finalizers, and clean up after it by hand."
        ),
    };
    Problem::new("RemovalBlocked", message).on(id)
}
