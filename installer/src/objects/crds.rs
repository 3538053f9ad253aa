//! Guards the resources that a CRD holds when the CRD changes.

use ferry_olm::crd_safety::{self, ResourceCheck};
use ferry_report::{Finding, some_of};
use kube::api::ListParams;
use serde_json::{Value, json};

use super::preflight::Write;
use super::{Owner, each, items, owner_of, slot, text};
use crate::api::{Entry, EntryState, ObjectId, Problem};
use crate::cluster::{Cluster, Error};

const MOST_NAMED: usize = 3;
const MOST_MISFITS: usize = 10;
const UNSAFE: &str = "UnsafeCRDChange";

/// The resources that a CRD defines, in the version in which they are stored if that is served.
pub fn resources_of(crd: &Value) -> Option<ObjectId> {
    let spec = &crd["spec"];
    let version = items(&spec["versions"]).filter(|it| it["served"] == true).max_by_key(|it| it["storage"] == true)?;
    Some(resources_in(crd, text(&version["name"])))
}

fn resources_in(crd: &Value, version: &str) -> ObjectId {
    let spec = &crd["spec"];
    ObjectId::new(&format!("{}/{version}", text(&spec["group"])), text(&spec["names"]["kind"]), None, "")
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

/// Refuses changes to CRDs that can break resources or their clients. `force` lets a change of schema pass, but none
/// that the API server would refuse.
pub async fn check_changes(cluster: &Cluster, writes: &[Write], force: bool) -> Result<(), Vec<Problem>> {
    let mut problems = Vec::new();
    for write in writes.iter().filter(|write| write.id.is_crd() && write.live.is_some()) {
        let Some(live) = cluster.get::<Value>(&write.id).await.map_err(|error| error.on(&write.id))? else { continue };
        let (fixed, of_schema): (Vec<_>, Vec<_>) = crd_safety::check(&live, &write.object)
            .into_iter()
            .partition(|change| matches!(&*change.code, "crd-stored-version" | "crd-scope"));
        let reason = |change: &Finding| if change.code == "crd-scope" { UNSAFE } else { "StoredVersionRemoved" };
        problems.extend(fixed.iter().map(|change| Problem::new(reason(change), change.one_line()).on(&write.id)));
        if force {
            continue;
        }
        let resources = some_resources(cluster, &live).await;
        let is_kept = write.live.as_ref().is_some_and(|live| owner_of(live).is_none());
        let advice = match &resources {
            // What an uninstall has left has no operator, so with no resources there is nothing to break.
            Some(resources) if resources.is_empty() && is_kept => continue,
            Some(resources) if resources.is_empty() => "It has no resources now. To go on,".to_owned(),
            Some(resources) => format!("Check resources such as {} against it, then", some_of(resources, MOST_NAMED)),
            None => "Check its resources against it, then".to_owned(),
        };
        problems.extend(of_schema.iter().map(|change| {
            Problem::new(UNSAFE, format!("{}. {advice} add CRDSafety to spec.force.", change.one_line())).on(&write.id)
        }));
        // Where they cannot be read, the conversion webhook is down, and the next version may be its repair.
        if resources.is_some_and(|resources| !resources.is_empty()) {
            problems.extend(misfits(cluster, &live, &write.object).await);
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

/// The first resources that the schemas of `new` would refuse or cut.
async fn misfits(cluster: &Cluster, live: &Value, new: &Value) -> Vec<Problem> {
    let mut problems = Vec::new();
    for check in ResourceCheck::all(live, new) {
        let kind = resources_in(live, check.version);
        let mut pages = cluster.pages(&kind);
        while problems.len() < MOST_MISFITS {
            let resources = match pages.next().await {
                Ok(Some(page)) => page,
                Ok(None) => break,
                Err(error) => {
                    let message = format!(
                        "its resources cannot be read in {} to validate them: {error}. To go on without that, add \
                         CRDSafety to spec.force.",
                        check.version
                    );
                    problems.push(Problem::new("APIError", message).on(ObjectId::of(live)));
                    break;
                }
            };
            problems.extend(resources.iter().filter_map(|resource| misfit(&check, resource)));
        }
    }
    problems.truncate(MOST_MISFITS);
    problems
}

fn misfit(check: &ResourceCheck, resource: &Value) -> Option<Problem> {
    let faults = Some(check.faults(resource)).filter(|faults| !faults.is_empty())?;
    let message = format!(
        "it does not fit the new schema of its CRD: {}. Edit or delete it, or add CRDSafety to spec.force.",
        some_of(faults, MOST_NAMED)
    );
    Some(Problem::new(UNSAFE, message).on(ObjectId::of(resource)))
}

/// Leaves conversion off in the kept CRDs that are being adopted, so that their resources stay readable until the
/// operator answers. Returns those CRDs.
pub async fn defer_conversion(
    cluster: &Cluster,
    writes: &mut [Write],
    owner: Owner<'_>,
    operator_is_ready: bool,
) -> Result<Vec<ObjectId>, Problem> {
    let is_adopted =
        |write: &Write| write.live.is_some() && !owner.applied.iter().any(|applied| applied.key() == write.id.key());
    let mut deferred = Vec::new();
    for write in writes.iter_mut().filter(|it| !operator_is_ready && it.id.is_crd() && converts(&it.object)) {
        if !is_adopted(write) {
            continue;
        }
        let Some(live) = cluster.get::<Value>(&write.id).await.map_err(|error| error.on(&write.id))? else { continue };
        if !converts(&live) && some_resources(cluster, &live).await.is_none_or(|resources| !resources.is_empty()) {
            *slot(&mut write.object, &["spec", "conversion"]) = json!({"strategy": "None"});
            deferred.push(write.id.clone());
        }
    }
    Ok(deferred)
}

/// Has the `deferred` CRDs applied again once the operator is ready.
pub fn mark_waiting(applied: &mut [Entry], deferred: &[ObjectId]) {
    for entry in applied.iter_mut().filter(|entry| deferred.contains(&entry.id)) {
        entry.state = EntryState::Waiting;
    }
}

/// Switches a CRD's conversion webhook off, since one that nobody answers would make the resources unreadable.
pub async fn stop_converting(cluster: &Cluster, id: &ObjectId) -> Result<(), Problem> {
    let crd = cluster.get::<Value>(id).await.map_err(|error| error.on(id))?.unwrap_or_default();
    if !converts(&crd) {
        return Ok(());
    }
    // An operator that is down must not keep itself from being removed.
    if items(&crd["status"]["storedVersions"]).len() > 1
        && let Err(error) = store_anew(cluster, &crd).await
    {
        tracing::warn!(crd = id.name, %error, "some resources stay stored in an older version");
    }
    let patch = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}});
    cluster.merge(id, &patch).await.map_err(|error| error.on(id))
}

/// Brings each resource into the storage version while the webhook still converts. An empty patch does that.
async fn store_anew(cluster: &Cluster, crd: &Value) -> Result<(), Error> {
    let Some(kind) = resources_of(crd) else { return Ok(()) };
    let (mut pages, nothing) = (cluster.pages(&kind), json!({}));
    while let Some(resources) = pages.next().await? {
        let ids = Vec::from_iter(resources.iter().map(ObjectId::of));
        each(ids.iter().map(|id| cluster.merge(id, &nothing)).collect())
            .await
            .into_iter()
            .collect::<Result<(), _>>()?;
    }
    Ok(())
}

fn converts(crd: &Value) -> bool {
    crd["spec"]["conversion"]["strategy"] == "Webhook"
}
