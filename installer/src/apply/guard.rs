//! The one place that deletes an object, or applies a bundle's object over one that exists. It looks at the live object
//! first, and writes only if that is still the one that it has judged.

use std::collections::BTreeSet;
use std::time::Duration;

use kube::api::{DeleteParams, ObjectMeta, Preconditions};
use serde_json::{Value, json};

use crate::api::{
    API_VERSION, DERIVED_LABEL, DESCRIBES_LABEL, MANAGER, OWNER_LABEL, ObjectId, PACKAGE_ANNOTATION, REHEARSAL_LABEL,
    Removal, label, owner_of,
};
use crate::cluster::{Cluster, Error};
use crate::decide::objects::edits;
use crate::decide::olm::apis::CSV;
use crate::observe::resources;

/// How often a write is judged anew when someone else's comes in between.
const ATTEMPTS: usize = 5;
/// How long an object that makes way for its replacement gets to go, in tenths of a second.
const PATIENCE: usize = 100;

/// Why an object should go.
#[derive(Clone, Copy)]
pub enum Cause<'a> {
    /// Its Extension is removed, or has gone to a version that lacks it.
    Unwanted { extension: &'a str, package: &'a str, removal: Removal },
    /// A field changes that cannot be edited.
    Replaced(&'a Replacement),
    /// It is a resource of an operator that is removed with `DeleteAll`.
    DeleteAll,
    /// It is OLM's or Helm's record of an operator that is adopted. What it owns stays.
    Adopted,
    /// It is a dependency that nothing needs, as of this look at it.
    Unneeded(&'a ObjectMeta),
    /// The installer made it for its own ends.
    Own,
    /// It is a Subscription of an operator that is removed.
    Unanswered,
    /// `ferry-installer uninstall` has found the object of this UID to be part of ferry.
    Uninstall(&'a str),
    /// `ferry-installer rehearse` has made it.
    Rehearsal,
}

/// Proof that the API server would take an object in place of the live one.
pub struct Replacement {
    uid: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// It is not there, or it is not ferry's.
    Leave,
    /// It holds users' data or edits.
    Keep,
    Delete,
}

impl Cause<'_> {
    fn covers(self, id: &ObjectId, live: &ObjectMeta) -> bool {
        match self {
            Self::Unwanted { extension, .. } => owner_of(live) == Some(extension),
            Self::Replaced(replacement) => replacement.uid == live.uid,
            Self::DeleteAll | Self::Unanswered => true,
            Self::Adopted => owner_of(live).is_none(),
            Self::Unneeded(seen) => seen.uid == live.uid && seen.resource_version == live.resource_version,
            Self::Own => is_own(id, live),
            Self::Uninstall(uid) => live.uid.as_deref() == Some(uid),
            Self::Rehearsal => label(live, REHEARSAL_LABEL).is_some(),
        }
    }
}

/// Whether the installer made an object for itself, rather than for an operator.
fn is_own(id: &ObjectId, live: &ObjectMeta) -> bool {
    let wrote_it = live.managed_fields.iter().flatten().any(|entry| entry.manager.as_deref() == Some(MANAGER));
    let is_marked = [DERIVED_LABEL, DESCRIBES_LABEL].iter().any(|key| label(live, key).is_some());
    owner_of(live).is_none() && (id.api_version == API_VERSION || wrote_it || is_marked)
}

/// Whether an object of this kind outlives its operator, whatever is in it.
pub fn keeps(id: &ObjectId, removal: Removal) -> bool {
    id.is_core("Namespace") || removal == Removal::KeepData && id.holds_data()
}

async fn judge(cluster: &Cluster, id: &ObjectId, live: &ObjectMeta, reason: Cause<'_>) -> Result<Verdict, Error> {
    let is_precious = match reason {
        _ if !reason.covers(id, live) => return Ok(Verdict::Leave),
        Cause::Unwanted { removal: removal @ Removal::DeleteAll, .. } => keeps(id, removal),
        Cause::Replaced(_) if id.is_crd() => resources::any_of(cluster, id, |_| true).await?.is_some(),
        Cause::Unwanted { .. } | Cause::Replaced(_) => {
            keeps(id, Removal::KeepData)
                || id.is_editable() && cluster.get::<Value>(id).await?.is_some_and(|it| edits::is_filled_in(&it))
        }
        Cause::DeleteAll
        | Cause::Adopted
        | Cause::Unneeded(_)
        | Cause::Own
        | Cause::Unanswered
        | Cause::Uninstall(_)
        | Cause::Rehearsal => false,
    };
    Ok(if is_precious { Verdict::Keep } else { Verdict::Delete })
}

/// Asks for the deletion of an object if `reason` is enough for it. An unwanted one that is kept loses its owner.
#[allow(clippy::disallowed_methods, reason = "this is the guard")]
pub async fn delete(writer: &Cluster, id: &ObjectId, reason: Cause<'_>) -> Result<Verdict, Error> {
    again_on_conflict(|| async move {
        let Some(live) = writer.metadata(id).await? else { return Ok(Verdict::Leave) };
        let verdict = judge(writer, id, &live, reason).await?;
        match (&verdict, reason) {
            (Verdict::Delete, _) => {
                // A workload's status changes all the time, and has no bearing on the verdict.
                let content_counts = id.is_editable() && !matches!(reason, Cause::DeleteAll | Cause::Adopted);
                let resource_version =
                    live.resource_version.filter(|_| content_counts || matches!(reason, Cause::Unneeded(_)));
                let how = if let Cause::Adopted = reason { DeleteParams::orphan() } else { DeleteParams::background() };
                writer.delete(id, &how.preconditions(Preconditions { uid: live.uid, resource_version })).await?;
            }
            (Verdict::Keep, Cause::Unwanted { package, .. }) => {
                let marks = json!({"labels": {OWNER_LABEL: null}, "annotations": {PACKAGE_ANNOTATION: package}});
                writer.merge(id, &json!({"metadata": marks})).await?;
            }
            _ => {}
        }
        Ok(verdict)
    })
    .await
}

/// Has the API server try `object` as if the `live` one were not there. `None` if that one holds data or edits.
///
/// An update that is refused for an immutable field may have other faults too, which only this shows.
pub async fn try_replacing(cluster: &Cluster, object: &Value, live: &ObjectMeta) -> Result<Option<Replacement>, Error> {
    let replacement = Replacement { uid: live.uid.clone() };
    if judge(cluster, &ObjectId::of(object), live, Cause::Replaced(&replacement)).await? != Verdict::Delete {
        return Ok(None);
    }
    cluster.dry_run_create(object).await.map(|()| Some(replacement))
}

/// Makes way for an object that has passed [`try_replacing`].
pub async fn make_way(writer: &Cluster, id: &ObjectId, replacement: &Replacement) -> Result<(), Error> {
    if delete(writer, id, Cause::Replaced(replacement)).await? == Verdict::Keep {
        return Err(Error::Failed("it got data of its own just before it was to be replaced".to_owned()));
    }
    for _ in 0..PATIENCE {
        if writer.metadata(id).await?.is_none_or(|live| live.uid != replacement.uid) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

/// How an object of a bundle is applied.
#[derive(Clone, Copy)]
pub struct Overwrite {
    pub is_dry_run: bool,
    /// Whether the publisher's changes win over edits of the same fields.
    pub is_update: bool,
}

impl Overwrite {
    async fn send(self, writer: &Cluster, object: &Value) -> Result<ObjectMeta, Error> {
        if self.is_dry_run { writer.dry_run(object).await } else { writer.apply(object).await }
    }
}

/// Applies an object that has passed the preflight's check of ownership, with users' edits in it. Also returns the
/// edits that gave way.
pub async fn overwrite(
    writer: &Cluster,
    object: &Value,
    how: Overwrite,
) -> Result<(ObjectMeta, Option<String>), Error> {
    if !edits::may_have_edits(object) {
        return Ok((how.send(writer, object).await?, None));
    }
    again_on_conflict(|| async move {
        let (mut object, mut replaced) = (object.clone(), None);
        if let Some(live) = writer.get::<Value>(&ObjectId::of(&object)).await? {
            replaced = edits::carry_over(&mut object, &live, how.is_update);
            object["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        }
        Ok((how.send(writer, &object).await?, replaced))
    })
    .await
}

pub async fn again_on_conflict<T, F: Future<Output = Result<T, Error>>>(attempt: impl Fn() -> F) -> Result<T, Error> {
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(error) if error.code() == Some(409) => {}
            outcome => return outcome,
        }
    }
    attempt().await
}

/// Keeps the garbage collector from data whose owner is among `doomed`: volume claims, Secrets, ConfigMaps, and the
/// resources of `crds`.
///
/// Operators name their own Deployment or CSV as an owner, and a StatefulSet can own its claims.
pub async fn detach_data(writer: &Cluster, doomed: &[&ObjectId], crds: &[&ObjectId]) -> Result<(), Error> {
    let workloads = doomed.iter().filter(|id| id.is_workload() || CSV.is_kind_of(id));
    let namespaces = BTreeSet::from_iter(workloads.map(|id| id.namespace.as_deref()));
    if namespaces.is_empty() {
        return Ok(());
    }
    let doomed = &Vec::from_iter(doomed.iter().copied().filter(|id| !keeps(id, Removal::KeepData)));
    for id in doomed.iter().filter(|id| id.group() == "apps" && id.kind == "StatefulSet") {
        let policy = "persistentVolumeClaimRetentionPolicy";
        if writer.get::<Value>(id).await?.is_some_and(|it| it["spec"][policy]["whenDeleted"] == "Delete") {
            writer.merge(id, &json!({"spec": {policy: {"whenDeleted": "Retain"}}})).await?;
        }
    }
    let cluster = writer.as_installer();
    let owners = Vec::from_iter(cluster.look_up(doomed).await?.into_iter().filter_map(|live| live?.uid));
    let in_each = |kind| namespaces.iter().map(move |namespace| ObjectId::new("v1", kind, *namespace, ""));
    let mut kinds = Vec::from_iter(["PersistentVolumeClaim", "Secret", "ConfigMap"].into_iter().flat_map(in_each));
    for crd in crds {
        kinds.extend(cluster.get::<Value>(crd).await?.as_ref().and_then(resources::kind));
    }
    for kind in &kinds {
        let mut pages = cluster.pages(kind);
        while let Some(page) = pages.next_metadata().await? {
            for (id, live) in page {
                let (lost, kept): (Vec<_>, Vec<_>) =
                    live.owner_references.into_iter().flatten().partition(|it| owners.contains(&it.uid));
                if !lost.is_empty() {
                    let metadata = json!({"ownerReferences": kept, "resourceVersion": live.resource_version});
                    cluster.merge(&id, &json!({"metadata": metadata})).await?;
                }
            }
        }
    }
    Ok(())
}
