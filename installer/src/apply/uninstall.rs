//! Lets a deleted Extension go, with its operator or without.

use kube::runtime::events::EventType::Warning;
use serde_json::json;

use super::account::Account;
use super::executor::Executor;
use super::guard::{self, Cause};
use super::{needs, orphaning, sharing};
use crate::api::{DEPENDENCY_LABEL, ObjectId, Problem, Reason, Removal};
use crate::observe::finalizers::{self, Finalized};

/// Removes the operator. Ends with `Ok` once the Extension is free to go, and until then says what is in the way.
pub async fn uninstall(executor: &mut Executor<'_>) -> Result<(), Vec<Problem>> {
    sharing::let_go(executor, |_| true).await?;
    let (cluster, name, spec) = (executor.planner.cluster, executor.name, &executor.extension.spec);
    let (account, ids) =
        (Account::of(cluster, spec), Vec::from_iter(executor.record.inventory.iter().map(|it| &it.id)));
    let none = |left: Vec<Problem>| if left.is_empty() { Ok(()) } else { Err(left) };
    if account.is_limited() {
        let needs = needs::to_remove(cluster, name, &ids, spec.removal).await.map_err(Problem::from)?;
        none(account.lacks(name, &needs).await.map_err(Problem::from)?)?;
    }
    let kept = match spec.removal {
        Removal::KeepData => finalizers::with_finalizers(cluster, &ids).await,
        Removal::DeleteAll => Vec::new(),
    };
    // Resources and their operator are often deleted in one go.
    none(kept.iter().filter_map(Finalized::awaited).collect())?;
    none(executor.remove(&ids, spec.removal).await?)?;
    super::olm::withdraw(cluster, &spec.namespace, name, &executor.record).await.map_err(Problem::from)?;
    for resources in &kept {
        executor.event(Warning, Reason::FinalizersLeft, &resources.warning()).await;
    }
    guard::delete(cluster, &ObjectId::ferry("Installation", name), Cause::Own).await.map_err(Problem::from)?;
    executor.planner.records.forget(name);
    executor.policies.remove(name).await.map_err(Problem::from)?;
    orphaning::dismiss_witness(cluster, &executor.extension).await.map_err(Problem::from)?;
    tracing::info!(extension = name, "removed");
    Ok(executor.set_finalizer(false).await?)
}

/// Leaves the operator running with all that it needs.
pub async fn release(executor: &Executor<'_>) -> Result<(), Problem> {
    let cluster = executor.planner.cluster;
    for dependency in executor.extension.status.iter().flat_map(|status| &status.dependencies) {
        let written = json!({"metadata": {"labels": {DEPENDENCY_LABEL: null}}, "spec": {"createdFor": null}});
        cluster.merge(&ObjectId::ferry("Extension", dependency), &written).await?;
    }
    tracing::info!(extension = executor.name, "its operator is left running");
    executor.set_finalizer(false).await?;
    Ok(orphaning::dismiss_witness(cluster, &executor.extension).await?)
}
