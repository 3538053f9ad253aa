//! Removes a deleted Extension's operator, once nothing needs it.

use ferry_report::some_of;
use serde_json::json;

use super::{Pass, dependencies, orphaning, solution};
use crate::api::{DEPENDENCY_LABEL, Force, ObjectId, Problem, Removal};
use crate::objects::crds;
use crate::objects::guard::{self, Reason};
use crate::objects::kept::{self, Finalized};
use crate::objects::rights::account::Account;
use crate::objects::rights::needs;

impl Pass<'_> {
    /// Ends with `Ok` once the Extension is free to go.
    pub(super) async fn uninstall(&mut self) -> Result<(), Vec<Problem>> {
        if self.extension.spec.paused {
            return Err(vec![Problem::new("Paused", "it is not removed while spec.paused is set.")]);
        }
        let requires_account = self.context.require_service_account && !self.record.inventory.is_empty();
        solution::refusal(&self.extension.spec, requires_account).map_or(Ok(()), Err)?;
        if let Some(needed) = self.still_needed().await {
            return self.stay(vec![needed]).await;
        }
        match self.remove_objects().await {
            Ok(left) if left.is_empty() => {}
            Err(holds) if holds.iter().all(crds::is_hold) => return self.stay(holds).await,
            Ok(left) | Err(left) => {
                self.found.is_removing = true;
                return Err(left);
            }
        }
        let cluster = &self.context.cluster;
        guard::delete(cluster, &ObjectId::ferry("Installation", self.name), Reason::Own)
            .await
            .map_err(Problem::from)?;
        self.context.records.forget(self.name);
        crate::tenants::remove_gate(self.context, self.name).await.map_err(Problem::from)?;
        orphaning::dismiss_witness(cluster, &self.extension).await.map_err(Problem::from)?;
        tracing::info!(extension = self.name, "removed");
        Ok(self.set_finalizer(false).await?)
    }

    /// A hold can last. Meanwhile the operator's users, and its converter, count on repairs and on new certificates.
    async fn stay(&mut self, holds: Vec<Problem>) -> Result<(), Vec<Problem>> {
        self.observe().await?;
        let failures = Box::pin(self.maintain(&holds)).await.err().unwrap_or_default();
        Err([holds, failures].concat())
    }

    /// Lets a deleted Extension go, and leaves its operator running with all that it needs.
    pub(super) async fn release(&mut self) -> Result<(), Problem> {
        let cluster = &self.context.cluster;
        for dependency in self.extension.status.iter().flat_map(|status| &status.dependencies) {
            let written = json!({"metadata": {"labels": {DEPENDENCY_LABEL: null}}, "spec": {"createdFor": null}});
            cluster.merge(&ObjectId::ferry("Extension", dependency), &written).await?;
        }
        tracing::info!(extension = self.name, "its operator is left running");
        self.set_finalizer(false).await?;
        Ok(orphaning::dismiss_witness(cluster, &self.extension).await?)
    }

    async fn still_needed(&self) -> Option<Problem> {
        let world = self.world();
        let solution = self.context.solver.solve(&world).await;
        let dependants = dependencies::dependants(&world, &solution, self.name);
        if dependants.is_empty() || self.extension.spec.force.contains(&Force::Dependencies) {
            return None;
        }
        let advice = "Remove that first, or add Dependencies to spec.force.";
        Some(Problem::new("StillNeeded", format!("it keeps running for {}. {advice}", some_of(dependants, 5))))
    }

    /// Returns what stands in the way.
    async fn remove_objects(&self) -> Result<Vec<Problem>, Vec<Problem>> {
        let (cluster, spec) = (&self.context.cluster, &self.extension.spec);
        let (account, ids) =
            (Account::of(cluster, spec), Vec::from_iter(self.record.inventory.iter().map(|it| &it.id)));
        if account.is_limited() {
            let needs = needs::to_remove(cluster, self.name, &ids, spec.removal).await.map_err(Problem::from)?;
            let lacking = account.lacks(self.name, &needs).await.map_err(Problem::from)?;
            if !lacking.is_empty() {
                return Ok(lacking);
            }
        }
        let kept = match spec.removal {
            Removal::KeepData => kept::with_finalizers(cluster, &ids).await,
            Removal::DeleteAll => Vec::new(),
        };
        // Resources and their operator are often deleted in one go.
        let mut left = Vec::from_iter(kept.iter().filter_map(Finalized::awaited));
        if left.is_empty() {
            left = self.remove(&ids, spec.removal).await?;
        }
        for resources in kept.iter().filter(|_| left.is_empty()) {
            self.event("Warning", "FinalizersLeft", &resources.warning()).await;
        }
        Ok(left)
    }
}
