//! Finds the resources of a CRD.

use ferry_olm::crd_safety::storage;
use ferry_olm::json::text;
use kube::api::ObjectMeta;
use serde_json::Value;

use crate::api::ObjectId;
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
