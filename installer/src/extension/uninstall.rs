//! Removes a deleted Extension's operator, once nothing needs it.

use ferry_report::some_of;
use kube::ResourceExt;

use super::{Pass, dependencies, solution};
use crate::api::{FINALIZER, Force, ObjectId, Problem, Removal};
use crate::objects::kept::{self, Finalized};
use crate::objects::removal;
use crate::objects::rights::account::Account;
use crate::objects::rights::needs;

impl Pass<'_> {
    /// Ends with `Ok` once the Extension is free to go.
    pub(super) async fn uninstall(&mut self) -> Result<(), Vec<Problem>> {
        if !self.extension.finalizers().iter().any(|finalizer| finalizer == FINALIZER) {
            return Ok(());
        }
        if self.extension.spec.paused {
            return Err(vec![Problem::new("Paused", "it is not removed while spec.paused is set.")]);
        }
        let requires_account = self.context.require_service_account && !self.record.inventory.is_empty();
        solution::refusal(&self.extension.spec, requires_account).map_or(Ok(()), Err)?;
        if let Some(needed) = self.still_needed().await {
            // That can last, and its dependants count on repairs and on new certificates.
            self.observe().await?;
            let failures = Box::pin(self.maintain()).await.err().unwrap_or_default();
            return Err([vec![needed], failures].concat());
        }
        self.found.is_removing = true;
        let left = self.remove_objects().await?;
        if !left.is_empty() {
            return Err(left);
        }
        self.context.cluster.delete(&ObjectId::ferry("Installation", self.name)).await.map_err(Problem::from)?;
        self.context.records.forget(self.name);
        tracing::info!(extension = self.name, "removed");
        Ok(self.set_finalizer(false).await?)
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
    async fn remove_objects(&self) -> Result<Vec<Problem>, Problem> {
        let (cluster, spec) = (&self.context.cluster, &self.extension.spec);
        let (account, ids) =
            (Account::of(cluster, spec), Vec::from_iter(self.record.inventory.iter().map(|it| &it.id)));
        if account.is_limited() {
            let lacking =
                account.lacks(self.name, &needs::to_remove(cluster, self.name, &ids, spec.removal).await?).await?;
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
            left = removal::remove(&account.writer, self.name, &ids, spec.removal).await?;
        }
        for resources in kept.iter().filter(|_| left.is_empty()) {
            self.event("Warning", "FinalizersLeft", &resources.warning()).await;
        }
        Ok(left)
    }
}
