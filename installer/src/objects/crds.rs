//! Guards the resources that a CRD holds when the CRD changes.

use ferry_olm::crd_safety;
use ferry_report::some_of;
use kube::api::ListParams;
use serde_json::Value;

use super::preflight::Write;
use super::{items, slot, text};
use crate::api::{ObjectId, Problem};
use crate::cluster::{Cluster, Error};

const MOST_NAMED: usize = 3;

/// The resources that a CRD defines, in the version in which they are stored if that is served.
pub fn resources_of(crd: &Value) -> Option<ObjectId> {
    let spec = &crd["spec"];
    let version = items(&spec["versions"]).filter(|it| it["served"] == true).max_by_key(|it| it["storage"] == true)?;
    let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
    Some(ObjectId::new(&api_version, text(&spec["names"]["kind"]), None, ""))
}

/// A few of a CRD's resources. `None` if that cannot be told, as when its conversion webhook is down.
pub async fn some_resources(cluster: &Cluster, crd: &Value) -> Option<Vec<ObjectId>> {
    let kind = resources_of(crd)?;
    let found = cluster.list_metadata(&kind, &ListParams::default().limit(MOST_NAMED as u32)).await.ok()?;
    let id = |found: kube::api::ObjectMeta| ObjectId {
        namespace: found.namespace,
        name: found.name.unwrap_or_default(),
        ..kind.clone()
    };
    Some(found.into_iter().map(id).collect())
}

/// Gives each CRD that exists the versions that it has now: an older operator must not take stored fields away.
pub async fn keep_versions(cluster: &Cluster, writes: &mut [Write]) -> Result<(), Error> {
    for write in writes.iter_mut().filter(|write| write.id.is_crd()) {
        if let Some(mut live) = cluster.get::<Value>(&write.id).await? {
            for key in ["versions", "names", "scope"] {
                *slot(&mut write.object, &["spec", key]) = slot(&mut live, &["spec", key]).take();
            }
        }
    }
    Ok(())
}

/// Refuses changes to CRDs that can break the resources that exist. `force` lets a change of schema pass, but none
/// that the API server would refuse.
pub async fn check_changes(cluster: &Cluster, writes: &[Write], force: bool) -> Result<(), Vec<Problem>> {
    let mut problems = Vec::new();
    for write in writes.iter().filter(|write| write.id.is_crd() && write.live.is_some()) {
        let Some(live) = cluster.get::<Value>(&write.id).await.map_err(|error| error.on(&write.id))? else { continue };
        for change in crd_safety::check(&live, &write.object) {
            let problem = match &*change.code {
                "crd-stored-version" => Problem::new("StoredVersionRemoved", change.one_line()),
                "crd-scope" => Problem::new("UnsafeCRDChange", change.one_line()),
                _ if force => continue,
                _ => {
                    let at_risk = match some_resources(cluster, &live).await {
                        Some(resources) if resources.is_empty() => continue,
                        Some(resources) => format!("resources such as {}", some_of(resources, MOST_NAMED)),
                        None => "its resources".to_owned(),
                    };
                    let advice = format!("Check {at_risk} against it, then add CRDSafety to spec.force.");
                    Problem::new("UnsafeCRDChange", format!("{}. {advice}", change.one_line()))
                }
            };
            problems.push(problem.on(&write.id));
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}
