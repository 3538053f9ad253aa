//! Takes an Extension's objects away again, in the reverse of the order in which they came.

use kube::api::ListParams;
use serde_json::Value;

use super::crds::options::CrdOptions;
use super::crds::transition;
use super::guard::{self, Cause, Verdict};
use crate::api::{ObjectId, Problem, Reason, Removal, owner_of};
use crate::cluster::{self, Cluster};
use crate::decide::objects::phase::Phase;
use crate::observe::resources;
use crate::sync::each;

/// Whose objects go, and how.
#[derive(Clone, Copy)]
pub struct RemovalOptions<'a> {
    pub extension: &'a str,
    pub package: &'a str,
    pub removal: Removal,
    /// All of the Extension's CRDs, whether they go or not.
    pub crds: &'a [&'a ObjectId],
    pub is_forced: bool,
}

#[derive(Default)]
pub struct Outcome {
    /// What has not gone yet. Call again until that is nothing.
    pub left: Vec<Problem>,
    /// What stays because it holds data or edits, but for CRDs and namespaces.
    pub kept: Vec<ObjectId>,
}

/// Removes `ids`, or gives them up where they hold data that is to be kept.
pub async fn remove(writer: &Cluster, what: RemovalOptions<'_>, ids: &[&ObjectId]) -> Result<Outcome, Vec<Problem>> {
    let RemovalOptions { extension, package, removal, .. } = what;
    let live = writer.look_up(ids).await.map_err(Problem::from)?;
    let ours = ids.iter().zip(&live).filter(|(_, live)| live.as_ref().and_then(owner_of) == Some(extension));
    let mut ours: Vec<&ObjectId> = ours.map(|(id, _)| *id).collect();
    ours.sort_by_key(|id| std::cmp::Reverse(Phase::of(id)));
    let crds: Vec<_> = ours.iter().copied().filter(|id| id.is_crd()).collect();

    if removal == Removal::DeleteAll {
        // The operator still runs, so it can finalize them.
        let left = all(each(crds.iter().map(|crd| delete_resources(writer, crd)).collect()).await)?.concat();
        if !left.is_empty() {
            return Ok(Outcome { left, kept: Vec::new() });
        }
    } else {
        keep_readable(writer, &crds, what.is_forced).await?;
        match guard::detach_data(writer, &ours, what.crds).await {
            Err(error) if !what.is_forced => return Err(Problem::from(error).into()),
            _ => {}
        }
    }

    let (reason, mut deleted, mut kept) = (Cause::Unwanted { extension, package, removal }, Vec::new(), Vec::new());
    for phase in ours.chunk_by(|a, b| Phase::of(a) == Phase::of(b)) {
        let verdicts = each(phase.iter().map(|id| guard::delete(writer, id, reason)).collect()).await;
        for (id, verdict) in phase.iter().copied().zip(verdicts) {
            match verdict.map_err(|error| error.on(id))? {
                Verdict::Delete => deleted.push(id),
                Verdict::Keep if Phase::of(id) > Phase::Crds => kept.push(id.clone()),
                Verdict::Keep | Verdict::Leave => {}
            }
        }
    }
    let left = deleted.iter().zip(writer.look_up(&deleted).await.map_err(Problem::from)?);
    Ok(Outcome { left: left.filter_map(|(id, live)| Some(blocked(id, live?.finalizers))).collect(), kept })
}

/// Makes the resources of `crds` do without their converter. None is changed unless all can be.
async fn keep_readable(writer: &Cluster, crds: &[&ObjectId], is_forced: bool) -> Result<(), Vec<Problem>> {
    let (options, mut transitions) =
        (CrdOptions { version: None, goes_back: false, accepts_harm: is_forced }, Vec::new());
    for crd in crds {
        transitions.extend(transition::plan_keeping(writer, crd, options).await?);
    }
    let mut migrated = Vec::new();
    for (transition, outcome) in
        transitions.iter().zip(each(transitions.iter().map(|it| it.migrate(writer, options)).collect()).await)
    {
        match outcome {
            Ok(_) => migrated.push(transition),
            Err(problems) if !is_forced => return Err(problems),
            Err(_) => {}
        }
    }
    all(each(migrated.iter().map(|it| it.switch(writer)).collect()).await)?;
    Ok(())
}

fn all<T>(outcomes: Vec<Result<T, Problem>>) -> Result<Vec<T>, Problem> {
    outcomes.into_iter().collect()
}

/// Asks for the deletion of a CRD's resources, and returns those that it found.
async fn delete_resources(cluster: &Cluster, crd: &ObjectId) -> Result<Vec<Problem>, Problem> {
    let definition = cluster.get::<Value>(crd).await.map_err(|error| error.on(crd))?;
    let Some(kind) = definition.as_ref().and_then(resources::kind) else { return Ok(Vec::new()) };
    let found = cluster::present(cluster.list_metadata(&kind, &ListParams::default().limit(500)).await);
    let mut left = Vec::new();
    for resource in found.map_err(|error| error.on(crd))?.unwrap_or_default() {
        let id = kind.named(&resource);
        if resource.deletion_timestamp.is_none() {
            guard::delete(cluster, &id, Cause::DeleteAll).await.map_err(|error| error.on(&id))?;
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
    Problem::new(Reason::RemovalBlocked, message).on(id)
}
