//! Brings an Extension's objects to one version, and keeps them there.
//!
//! The record is saved before the first change and after the last, so a pass can be killed at any point.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::joint::{self, Companion};
use super::prepare::{Change, Planner, Purpose, Subject, terms};
use super::{Pass, consult, desired};
use crate::api::{Entry, EntryState, ExtensionSpec, Force, ObjectId, Problem, Removal, Revision};
use crate::objects::preflight::Write;
use crate::objects::rights::account::Account;
use crate::objects::{apply, crds, edits, removal};
use crate::settings::Settings;

impl Pass<'_> {
    /// Applies the installed version again if anything calls for it, and prunes what it has dropped.
    ///
    /// `blockers` keep it from another version.
    pub(super) async fn maintain(&mut self, blockers: &[Problem]) -> Result<(), Vec<Problem>> {
        let Some(mut revision) = self.record.installed.clone() else { return Ok(()) };
        self.locate(&mut revision, &self.extension.spec).await?;
        // An update that was given up half-way may have changed the CRDs, and resources may rely on that.
        if self.record.target.is_some() && !revision.keeps_crds {
            (revision.keeps_crds, revision.is_update) = (true, true);
        }
        let settings = self.settings(&revision).await?;
        if self.record.inputs
            != Some(desired::inputs(&self.extension.spec, &revision, &settings, &self.context.platform.now()))
        {
            return self.roll_out(revision, Purpose::Reconfigure, Vec::new()).await;
        }
        let mut drifted = self.context.drift.find(&self.record.inventory).await.map_err(Problem::from)?;
        // A migration that has got stuck goes on from where it is, with the CRDs that it has done already.
        drifted.retain(|id| !id.is_crd() || !blockers.iter().any(|it| it.reason == crds::NOT_MIGRATED));
        let drifted = (!drifted.is_empty()).then(|| ferry_report::some_of(drifted, 5));
        let is_due = self.record.renew_at.as_ref().is_some_and(|due| due.0 <= Timestamp::now());
        let is_awaited = self.found.health.is_ready() && !self.record.objects(EntryState::Waiting).is_empty();
        if drifted.is_none() && !is_due && !is_awaited {
            self.context.solver.bundles.restore(self.name, settings, revision.mirrored_bundle()?);
            return self.prune().await;
        }
        if let Some(drifted) = drifted.as_ref().filter(|_| !self.context.drift.may_repair(self.name)) {
            let message = format!("something keeps changing {drifted}. Set spec.paused to keep such changes.");
            self.found.warnings.push(Problem::new("Contested", message));
            return Ok(());
        }
        self.roll_out(revision, Purpose::Repair { is_ready: self.found.health.is_ready() }, Vec::new()).await?;
        if let Some(drifted) = drifted {
            self.context.drift.count_repair(self.name);
            self.event("Normal", "Repaired", &format!("Applied again: {drifted}")).await;
        }
        Ok(())
    }

    /// Has `revision` use the registry and the login of today.
    pub(super) async fn locate(&self, revision: &mut Revision, spec: &ExtensionSpec) -> Result<(), Problem> {
        revision.follow_catalog(&self.catalogs, spec);
        if revision.catalog.is_none() && !revision.access.mirrors.is_empty() {
            let access = consult::default_access(&self.settings(revision).await?);
            if !access.mirrors.is_empty() {
                revision.move_to(access);
            }
        }
        Ok(())
    }

    async fn settings(&self, revision: &Revision) -> Result<Settings, Problem> {
        Settings::read(&self.context.cluster, &self.context.namespace, &revision.access).await
    }

    /// Makes the change if it passes its preflight, and so does that of each of `companions`.
    pub(super) async fn roll_out(
        &mut self,
        revision: Revision,
        purpose: Purpose,
        companions: Vec<Companion>,
    ) -> Result<(), Vec<Problem>> {
        let context = self.context;
        let _turn = context.rollouts.acquire().await;
        let planner = Planner {
            cluster: &context.cluster,
            namespace: &context.namespace,
            platform: &context.platform.now(),
            records: &context.records,
            bundles: &context.solver.bundles,
            olm: &self.olm,
        };
        let mut problems = Vec::new();
        for companion in companions {
            problems.extend(Box::pin(self.try_companion(&planner, companion)).await);
        }
        let subject = Subject { name: self.name, spec: &self.extension.spec, record: &self.record };
        match Box::pin(planner.prepare(subject, revision, &purpose)).await {
            Ok(change) if problems.is_empty() => self.commit(change, purpose).await,
            own => Err(own.err().into_iter().flatten().chain(problems).collect()),
        }
    }

    async fn try_companion(&self, planner: &Planner<'_>, Companion { name, mut revision }: Companion) -> Vec<Problem> {
        let Some(extension) = self.context.extensions().remove(&name) else { return Vec::new() };
        let record = self.context.records.all().remove(&name).unwrap_or_default();
        if let Err(problem) = self.locate(&mut revision, &extension.spec).await {
            return vec![problem];
        }
        revision.follow_policy(&self.catalogs);
        let subject = Subject { name: &name, spec: &extension.spec, record: &record };
        let outcome = planner.prepare(subject, revision, &Purpose::Move(None)).await;
        joint::held_by(&name, outcome.err().unwrap_or_default()).collect()
    }

    async fn commit(&mut self, mut change: Change, purpose: Purpose) -> Result<(), Vec<Problem>> {
        let writer = Account::of(&self.context.cluster, &self.extension.spec).writer;
        // Before the change is on record, so that the version whose converter this needs is still looked after.
        for transition in &change.transitions {
            if let Some(done) = transition.migrate(&writer, terms(&self.extension.spec, &change.revision)).await? {
                self.event("Normal", "StorageMigrated", &done).await;
            }
        }
        self.record.watched.clone_from(&change.desired.watched);
        if !purpose.is_repair() {
            self.announce(&mut change, &purpose).await?;
            if change.new_crds(&self.record).next().is_some() {
                crate::tenants::close_gate(self.context, &self.extension, &self.record).await?;
            }
        }
        let Change { revision, writes, adoption, desired, inputs, bundle: (digest, copy), transitions, is_update } =
            change;
        for transition in &transitions {
            transition.check_again(&writer, terms(&self.extension.spec, &revision)).await?;
        }
        adoption.carry_out(&writer, self.name).await?;
        if let Some(summary) = adoption.summary() {
            self.event("Normal", "Adopted", &summary).await;
        }
        for transition in &transitions {
            transition.switch(&writer).await?;
        }
        let applied = apply::apply(&writer, &writes, is_update).await?;
        for news in transitions.iter().filter_map(|transition| transition.news.as_ref()) {
            self.event("Normal", "CRDChanged", news).await;
        }
        for (id, fields) in applied.iter().filter_map(|it| Some((&it.entry.id, it.replaced_edits.as_ref()?))) {
            let (version, saved) = (&revision.version, edits::REPLACED);
            let message = format!(
                "{id}: {version} changes {fields}, which had been edited. The annotation {saved} has the edit."
            );
            self.event("Warning", "EditReplaced", &message).await;
        }
        for write in writes.iter().filter(|write| write.recreate.is_some()) {
            self.event("Normal", "Recreated", &format!("{} changed in a field that cannot be edited", write.id)).await;
        }

        self.context.solver.bundles.keep(self.name, digest, copy);
        self.record.finish(applied.into_iter().map(|it| it.entry).collect());
        self.record.inputs = Some(inputs);
        self.record.about = desired.about;
        self.record.renew_at = desired.renew_at.map(Time);
        if !purpose.is_repair() {
            self.record.warnings = desired.warnings;
        }
        match purpose {
            Purpose::Move(_) => self.record.install(revision, Timestamp::now()),
            Purpose::Reconfigure | Purpose::Repair { .. } => self.record.installed = Some(revision),
        }
        self.has_applied = true;
        self.save().await?;
        self.prune().await
    }

    /// Puts the change on record before it is made.
    async fn announce(&mut self, change: &mut Change, purpose: &Purpose) -> Result<(), Vec<Problem>> {
        let replaced = change.adoption.replaced.iter();
        let replaced = replaced.map(|(id, _)| Entry { id: id.clone(), state: EntryState::Claimed, fields: None });
        self.record.begin(change.writes.iter().map(Write::claim).chain(replaced).collect());
        let Purpose::Move(failed) = purpose else { return self.save().await };
        let revision = &mut change.revision;
        revision.begun_at.get_or_insert(Time(Timestamp::now()));
        let is_new = self.record.target.replace(revision.clone()).is_none_or(|target| target.image != revision.image);
        // A failure stands until the spec asks anew, so that two bad versions do not take turns.
        let standing = self.record.failed.take().filter(|failed| failed.chosen_by == revision.chosen_by);
        self.record.failed = failed.clone().or(standing);
        self.save().await?;
        if is_new {
            self.write_status().await?;
        }
        Ok(())
    }

    async fn prune(&mut self) -> Result<(), Vec<Problem>> {
        let left = self.remove(&self.record.objects(EntryState::Dropped), Removal::KeepData).await?;
        if left.is_empty() {
            self.record.inventory.retain(|entry| entry.state != EntryState::Dropped);
        }
        self.found.warnings.extend(left);
        self.save().await
    }

    /// Returns what has not gone yet.
    pub(super) async fn remove(&self, ids: &[&ObjectId], removal: Removal) -> Result<Vec<Problem>, Vec<Problem>> {
        let (spec, package) = (&self.extension.spec, self.record.newest().map_or("", |it| &it.package));
        // What an update drops was judged with that update.
        let update = self.record.installed.as_ref().filter(|_| self.extension.metadata.deletion_timestamp.is_none());
        let is_forced = spec.force.contains(&Force::CrdSafety) || update.is_some_and(|it| terms(spec, it).accepts_harm);
        let crds = &self.record.crds();
        let order = removal::Order { extension: self.name, package, removal, crds, is_forced };
        let outcome = Box::pin(removal::remove(&Account::of(&self.context.cluster, spec).writer, order, ids)).await?;
        if !outcome.kept.is_empty() {
            let kept = ferry_report::some_of(&outcome.kept, 10);
            self.event("Normal", "DataKept", &format!("Kept, for the data or edits that they hold: {kept}")).await;
        }
        Ok(outcome.left)
    }
}
