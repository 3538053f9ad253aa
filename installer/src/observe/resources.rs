//! Finds the resources of a CRD.

use ferry_olm::crd_safety::storage;
use ferry_olm::json::text;
use kube::api::ObjectMeta;
use serde_json::Value;

use crate::api::{ObjectId, Problem, Reason, owner_of};
use crate::cluster::{Cluster, Error};

/// The resources that a CRD defines, in the version in which they are stored if that is served.
pub fn kind(crd: &Value) -> Option<ObjectId> {
    storage::served(crd).first().map(|version| kind_in(crd, version))
}

pub fn kind_in(crd: &Value, version: &str) -> ObjectId {
    let spec = &crd["spec"];
    ObjectId::new(&format!("{}/{version}", text(&spec["group"])), text(&spec["names"]["kind"]), None, "")
}

/// The first resource that `counts`. While the converter is down, only some versions can be read, so each is tried.
pub async fn any(
    cluster: &Cluster,
    crd: &Value,
    counts: impl Fn(&ObjectMeta) -> bool,
) -> Result<Option<ObjectId>, Error> {
    let mut outcome = Err(Error::Failed("it serves no version in which its resources could be read".to_owned()));
    for version in storage::served(crd) {
        outcome = first(cluster, &kind_in(crd, version), &counts).await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// Like [`any`], by the CRD's name. One that has gone has none.
pub async fn any_of(
    cluster: &Cluster,
    crd: &ObjectId,
    counts: impl Fn(&ObjectMeta) -> bool,
) -> Result<Option<ObjectId>, Error> {
    let Some(crd) = cluster.get::<Value>(crd).await? else { return Ok(None) };
    any(cluster, &crd, counts).await
}

/// The first of `kind` that `counts`.
pub async fn first(
    cluster: &Cluster,
    kind: &ObjectId,
    counts: impl Fn(&ObjectMeta) -> bool,
) -> Result<Option<ObjectId>, Error> {
    let mut pages = cluster.pages(kind);
    while let Some(page) = pages.next_metadata().await? {
        if let Some((id, _)) = page.into_iter().find(|(_, live)| counts(live)) {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

/// Why a dependency that nothing needs has to stay, if `crd` has a resource that the Extension `user` did not ship.
pub async fn in_use(cluster: &Cluster, user: &str, crd: &ObjectId) -> Option<Problem> {
    let why = match any_of(cluster, crd, |live| owner_of(live) != Some(user)).await {
        Ok(found) => format!("there are resources such as {}", found?),
        Err(error) => format!("the resources of {crd} cannot be read ({error})"),
    };
    Some(Problem::new(Reason::HasResources, format!("no Extension needs it any more, but it stays while {why}.")))
}
