//! The writes for one Extension: to itself, its record, its status and its Events.

use jiff::Timestamp;
use kube::runtime::events::{Event, EventType};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::account::Account;
use super::change::Planner;
use super::crds::options::CrdOptions;
use super::guard::{self, Cause};
use super::record::copies::Copies;
use super::record::store::Stored;
use super::removal::{self, RemovalOptions};
use super::tenant_policies::TenantPolicies;
use crate::api::{Extension, FINALIZER, Force, ObjectId, Problem, Reason, Record, Removal, cut};
use crate::decide::status::{self, Findings};
use crate::observe::resources;

const MAX_EVENT_MESSAGE: usize = 1024;

/// Carries out the actions of one pass, and collects what comes of them.
pub struct Executor<'a> {
    pub planner: Planner<'a>,
    pub policies: &'a TenantPolicies,
    /// Bounds how many Extensions are rendered and applied at once.
    pub rollouts: &'a Semaphore,
    /// Called when the record has changed.
    pub on_save: &'a (dyn Fn() + Sync),
    pub name: &'a str,
    pub extension: Extension,
    pub record: Record,
    pub stored: Stored,
    pub copies: Copies,
    pub found: Findings,
    pub has_applied: bool,
}

impl Executor<'_> {
    fn id(&self) -> ObjectId {
        ObjectId::ferry("Extension", self.name)
    }

    /// Fails if the Extension has changed since it was read.
    pub async fn patch(&self, mut patch: Value) -> Result<(), Problem> {
        patch["metadata"]["resourceVersion"] = json!(self.extension.metadata.resource_version);
        Ok(self.planner.cluster.merge(&self.id(), &patch).await?)
    }

    /// kube's helper would add it at first sight. But it says that the Extension has taken charge of its operator.
    pub async fn set_finalizer(&self, wanted: bool) -> Result<(), Problem> {
        if self.extension.has_finalizer() == wanted {
            return Ok(());
        }
        let others = self.extension.finalizers().iter().map(String::as_str).filter(|it| *it != FINALIZER);
        let finalizers = Vec::from_iter(others.chain(wanted.then_some(FINALIZER)));
        self.patch(json!({"metadata": {"finalizers": finalizers}})).await
    }

    pub async fn create_dependency(&self, dependency: &Extension) -> Result<(), Problem> {
        let id = ObjectId::ferry("Extension", &dependency.name_any());
        match self.planner.cluster.create(&json!(dependency)).await {
            Ok(_) => self.event(EventType::Normal, Reason::DependencyCreated, &format!("Created {id}")).await,
            Err(error) if error.code() == Some(409) => {}
            Err(error) => return Err(error.on(&id)),
        }
        Ok(())
    }

    /// Succeeds if the Extension stays.
    pub async fn delete_if_unused(&mut self, crds: &[(String, ObjectId)]) -> Result<(), Problem> {
        let cluster = self.planner.cluster;
        for (user, crd) in crds {
            if let Some(why) = resources::in_use(cluster, user, crd).await {
                self.found.warnings.push(why);
                return Ok(());
            }
        }
        // Someone may have taken it over since it was read.
        guard::delete(cluster, &self.id(), Cause::Unneeded(&self.extension.metadata)).await?;
        Err(Problem::new(Reason::Terminating, "no Extension needs it any more, so it is being removed."))
    }

    /// Returns what has not gone yet.
    pub async fn remove(&self, ids: &[&ObjectId], removal: Removal) -> Result<Vec<Problem>, Vec<Problem>> {
        let (spec, package) = (&self.extension.spec, self.record.newest().map_or("", |it| &it.package));
        // What an update drops was judged with that update.
        let update = self.record.installed.as_ref().filter(|_| self.extension.metadata.deletion_timestamp.is_none());
        let is_forced =
            spec.force.contains(&Force::CrdSafety) || update.is_some_and(|it| CrdOptions::of(spec, it).accepts_harm);
        let crds = &self.record.crds();
        let what = RemovalOptions { extension: self.name, package, removal, crds, is_forced };
        let outcome = Box::pin(removal::remove(&Account::of(self.planner.cluster, spec).writer, what, ids)).await?;
        if !outcome.kept.is_empty() {
            let kept = ferry_report::some_of(&outcome.kept, 10);
            self.event(
                EventType::Normal,
                Reason::DataKept,
                &format!("Kept, for the data or edits that they hold: {kept}"),
            )
            .await;
        }
        Ok(outcome.left)
    }

    pub async fn save(&mut self) -> Result<(), Vec<Problem>> {
        let (cluster, spec) = (self.planner.cluster, &self.extension.spec);
        if self.planner.records.save(cluster, &mut self.stored, &self.record).await? {
            (self.on_save)();
        }
        if !spec.paused
            && let Err(error) = self.copies.write(cluster, self.name, &spec.namespace, &self.record).await
        {
            let message = format!("its record cannot be copied to its objects: {error}");
            self.found.warnings.push(Problem::new(Reason::APIError, message));
        }
        Ok(())
    }

    /// What was not saved did not happen.
    pub fn discard_unsaved(&mut self) {
        self.record = self.stored.record().clone();
    }

    /// The one writer of the status. It writes only a change, and makes each new verdict an Event.
    pub async fn write_status(&mut self) -> Result<(), Problem> {
        let status = status::status(&self.extension, &self.record, &self.found, Timestamp::now());
        if json!(status) == json!(self.extension.status) {
            return Ok(());
        }
        self.planner.cluster.apply_status(&self.id(), json!(status)).await?;
        if let Some((is_warning, ready)) = status::news(self.extension.status.as_ref(), &status) {
            let kind = if is_warning { EventType::Warning } else { EventType::Normal };
            self.event(kind, &ready.reason, &ready.message).await;
        }
        self.extension.status = Some(status);
        Ok(())
    }

    /// Logs a step, and records it as an Event if the cluster lets it.
    pub async fn event(&self, kind: EventType, reason: impl std::fmt::Display, message: &str) {
        tracing::info!(extension = self.name, %reason, "{}", ferry_report::printable(message));
        let (reason, note) = (reason.to_string(), Some(cut(message, MAX_EVENT_MESSAGE)));
        let event = Event { type_: kind, reason, note, action: "Reconcile".to_owned(), secondary: None };
        if let Err(error) = self.planner.cluster.publish(&event, &self.extension.object_ref(&())).await {
            tracing::warn!(extension = self.name, %error, "cannot record an Event");
        }
    }
}
