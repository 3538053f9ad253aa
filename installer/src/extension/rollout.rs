//! Brings an Extension's objects to one version, and keeps them there.
//!
//! The record is saved before the first change and after the last, so a pass can be killed at any point.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{Pass, desired};
use crate::api::{EntryState, FailedUpdate, Force, Problem, Removal, Revision};
use crate::objects::preflight::{self, Write};
use crate::objects::{Owner, apply, crds, removal};
use crate::settings::Settings;

/// Why objects are applied.
#[derive(PartialEq)]
pub enum Purpose {
    /// Another version, with the update that it takes back.
    Move(Option<FailedUpdate>),
    /// The installed version from other inputs.
    Reconfigure,
    /// The same objects again.
    Repair,
}

impl Pass<'_> {
    /// Applies the installed version again if anything calls for it, and prunes what it has dropped.
    pub(super) async fn maintain(&mut self) -> Result<(), Vec<Problem>> {
        let Some(mut revision) = self.record.installed.clone() else { return Ok(()) };
        self.follow_catalog(&mut revision);
        let settings = self.settings(&revision).await?;
        if self.record.inputs != Some(desired::inputs(&self.extension.spec, &revision, &settings)) {
            return self.roll_out(revision, Purpose::Reconfigure).await;
        }
        let drifted = self.context.drift.find(&self.record.inventory).await.map_err(Problem::from)?;
        let drifted = (!drifted.is_empty()).then(|| ferry_report::some_of(drifted, 5));
        let is_due = self.record.renew_at.as_ref().is_some_and(|due| due.0 <= Timestamp::now());
        let is_awaited = self.found.health.is_ready() && !self.record.objects(EntryState::Waiting).is_empty();
        if drifted.is_none() && !is_due && !is_awaited {
            return self.prune().await;
        }
        if let Some(drifted) = drifted.as_ref().filter(|_| !self.context.drift.may_repair(self.name)) {
            let message = format!("something keeps changing {drifted}. Set spec.paused to keep such changes.");
            self.found.warnings.push(Problem::new("Contested", message));
            return Ok(());
        }
        self.roll_out(revision, Purpose::Repair).await?;
        if let Some(drifted) = drifted {
            self.context.drift.count_repair(self.name);
            self.event("Normal", "Repaired", &format!("Applied again: {drifted}")).await;
        }
        Ok(())
    }

    /// A version keeps its digests, but its Catalog says where they are found today.
    pub(super) fn follow_catalog(&self, revision: &mut Revision) {
        let catalog = revision.catalog.as_ref().and_then(|name| self.catalogs.get(name));
        if let Some(catalog) = catalog.filter(|catalog| catalog.content.is_some() && catalog.problem.is_none()) {
            let moved = Revision { access: catalog.spec.access.clone(), ..revision.clone() };
            // A newer archive may have no rule for a host that only this version uses.
            if moved.mirrored_images().len() >= revision.mirrored_images().len() {
                *revision = moved;
            }
        }
    }

    /// A change obeys the policy that its Catalog names today, even while that Catalog cannot be loaded.
    pub(super) fn follow_policy(&self, revision: &mut Revision) {
        let catalog = revision.catalog.as_ref().and_then(|name| self.catalogs.get(name));
        if let Some(catalog) = catalog.filter(|catalog| catalog.content.is_some() || catalog.problem.is_some()) {
            revision.access.signature_policy.clone_from(&catalog.spec.access.signature_policy);
        }
    }

    async fn settings(&self, revision: &Revision) -> Result<Settings, Problem> {
        Settings::read(&self.context.cluster, &self.context.namespace, &revision.access).await
    }

    pub(super) async fn roll_out(&mut self, mut revision: Revision, purpose: Purpose) -> Result<(), Vec<Problem>> {
        let context = self.context;
        let _turn = context.rollouts.acquire().await;
        let (cluster, spec, settings) = (&context.cluster, &self.extension.spec, self.settings(&revision).await?);
        apply::require_watched(cluster, &spec.watch_namespaces, &spec.namespace).await?;
        let (package, applied) = (revision.package.clone(), self.record.objects(EntryState::Applied));
        let owner = Owner { extension: self.name, package: &package, namespace: &spec.namespace, applied: &applied };
        let is_repair = purpose == Purpose::Repair;
        let mut desired = desired::objects(cluster, owner, spec, &mut revision, &settings, !is_repair).await?;
        let inputs = desired::inputs(spec, &revision, &settings);

        let is_taken = |id: &_| context.records.is_listed_by_another(self.name, id);
        preflight::rename_taken_webhooks(cluster, owner, &mut desired.objects, is_taken)
            .await
            .map_err(Problem::from)?;
        let is_ready = is_repair && self.found.health.is_ready();
        let mut writes = preflight::plan(cluster, owner, desired.objects, is_ready).await?;
        if revision.keeps_crds {
            crds::keep_versions(cluster, &mut writes).await.map_err(Problem::from)?;
        } else if matches!(purpose, Purpose::Move(_)) {
            crds::check_changes(cluster, &writes, spec.force.contains(&Force::CrdSafety)).await?;
        }
        apply::ensure_namespace(cluster, &spec.namespace).await?;
        preflight::dry_run(cluster, &mut writes).await?;

        if !is_repair {
            self.announce(&revision, &purpose, &writes).await?;
        }
        let applied = apply::apply(cluster, &writes).await?;
        for write in writes.iter().filter(|write| write.recreate) {
            self.event("Normal", "Recreated", &format!("{} changed in a field that cannot be edited", write.id)).await;
        }

        self.record.finish(applied);
        self.record.inputs = Some(inputs);
        self.record.renew_at = desired.renew_at.map(Time);
        if !is_repair {
            self.record.warnings = desired.warnings;
        }
        match purpose {
            Purpose::Move(_) => self.record.install(revision, Timestamp::now()),
            Purpose::Reconfigure | Purpose::Repair => self.record.installed = Some(revision),
        }
        self.has_applied = true;
        self.save().await?;
        self.prune().await
    }

    /// Puts the change on record before it is made.
    async fn announce(&mut self, revision: &Revision, purpose: &Purpose, writes: &[Write]) -> Result<(), Vec<Problem>> {
        self.record.begin(writes.iter().map(Write::claim).collect());
        let Purpose::Move(failed) = purpose else { return self.save().await };
        let is_new = self.record.target.replace(revision.clone()).is_none_or(|target| target.image != revision.image);
        if is_new || failed.is_some() {
            self.record.failed.clone_from(failed);
        }
        self.save().await?;
        if is_new {
            self.write_status().await?;
        }
        Ok(())
    }

    async fn prune(&mut self) -> Result<(), Vec<Problem>> {
        let dropped = self.record.objects(EntryState::Dropped);
        let left = removal::remove(&self.context.cluster, self.name, &dropped, Removal::KeepData).await?;
        if left.is_empty() {
            self.record.inventory.retain(|entry| entry.state != EntryState::Dropped);
        }
        self.found.warnings.extend(left);
        self.save().await
    }
}
