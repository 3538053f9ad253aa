//! The Extension controller. A pass observes, decides in [`step`], acts, and reports through one status writer.

mod arrivals;
mod bundles;
mod consult;
mod copies;
mod dependencies;
mod desired;
mod following;
mod forecast;
mod images;
mod joint;
mod offer;
mod orphaning;
mod outlook;
mod prepare;
mod rebuild;
pub mod record;
mod recovery;
mod report;
mod rollout;
mod solution;
mod status;
mod step;
mod ties;
mod too_new;
mod uninstall;
mod upgradeable;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::api::{self, EntryState, Extension, FINALIZER, ObjectId, Problem, Record, UpdatePolicy};
use crate::catalog::{Known, succession};
use crate::controller::Context;
use crate::objects::olm::Operator;
use crate::objects::{certificates, crds, each, edits, health};
use crate::platform::operator_condition;
use crate::queue::Again;
pub use bundles::Bundles;
pub use consult::{Solver, revision_of_image};
pub use forecast::{forecast, with_bundle};
use joint::Companion;
use offer::View;
pub use prepare::{Planner, Purpose, Subject};
use record::{Records, Stored};
pub use solution::World;
use status::Findings;
use step::{Facts, Step};

const TIMEOUT: Duration = Duration::from_secs(600);
/// Watches tell of every change but the passing of time and the arrival of an optional API.
const RESYNC: Duration = Duration::from_secs(120);
const MOMENT: Duration = Duration::from_secs(1);
/// How old the list of OLM's operators may be: for a first install, and otherwise.
const OLM_AGES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

/// One look at one Extension.
struct Pass<'a> {
    context: &'a Context,
    name: &'a str,
    extension: Extension,
    record: Record,
    stored: Stored,
    copies: copies::Copies,
    catalogs: BTreeMap<String, Known>,
    olm: Arc<[Operator]>,
    found: Findings,
    has_applied: bool,
    /// Whether it has put off a choice that a further manifest could change.
    awaits_manifests: bool,
}

pub async fn reconcile(context: &Context, name: &str) -> Again {
    try_reconcile(context, name).await.unwrap_or_else(|problem| {
        tracing::warn!(extension = name, "{problem}");
        Again::Retry
    })
}

async fn try_reconcile(context: &Context, name: &str) -> Result<Again, Problem> {
    let Some(extension) = context.cluster.get::<Extension>(&ObjectId::ferry("Extension", name)).await? else {
        context.forget(name);
        context.solver.bundles.forget(name);
        return Ok(Again::Never);
    };
    if let Some(patch) = dependencies::hand_over(&extension) {
        context.cluster.merge(&ObjectId::ferry("Extension", name), &patch).await?;
        return Ok(Again::After(Duration::ZERO));
    }
    let (stored, unreadable) = match Records::load(&context.cluster, name).await {
        Ok(stored) => (stored, None),
        Err(problem) if problem.reason.starts_with("Record") => (Stored::missing(name), Some(problem)),
        Err(problem) => return Err(problem),
    };
    let (record, catalogs) = (stored.record().clone(), succession::in_force(context.catalogs.all()));
    let max_age = if record.installed.is_none() { OLM_AGES.0 } else { OLM_AGES.1 };
    let (olm, found) = (context.solver.olm.operators(&context.cluster, max_age).await?, Findings::default());
    let mut pass = Pass {
        context,
        name,
        extension,
        record,
        stored,
        copies: copies::Copies::default(),
        catalogs,
        olm,
        found,
        has_applied: false,
        awaits_manifests: false,
    };
    let is_deleted = pass.extension.metadata.deletion_timestamp.is_some();
    if is_deleted && (!pass.has_finalizer() || orphaning::spares_operator(&context.cluster, &pass.extension).await?) {
        context.records.publish(&pass.stored);
        if pass.has_finalizer() {
            pass.release().await?;
        }
        return Ok(Again::Retry);
    }
    let is_too_early = |pass: &Pass| View::new(&pass.world(), name, &pass.extension).is_too_early();
    if !is_deleted && pass.record.newest().is_none() && is_too_early(&pass) {
        return Ok(Again::Retry);
    }
    let recovered = match unreadable {
        Some(problem) => Err(problem),
        None => Box::pin(pass.recover()).await,
    };
    let known = match recovered {
        // Those that come with it may need the version that runs, and are not known yet.
        Ok(true) if !is_deleted && pass.world().expects_more(&pass.extension) => return Ok(Again::After(MOMENT)),
        Ok(true) => pass.save().await,
        Ok(false) => Ok(()),
        Err(problem) if problem.reason == "APIError" => return Err(problem),
        Err(problem) if is_deleted && matches!(&*problem.reason, "RecordLost" | "Clash") => {
            return pass.release().await.map(|()| Again::Retry);
        }
        Err(problem) => Err(vec![problem]),
    };
    context.records.publish(&pass.stored);
    let outcome = match known {
        Err(problems) => Err(problems),
        Ok(()) if is_deleted => match Box::pin(pass.uninstall()).await {
            Ok(()) => return Ok(Again::Retry),
            blocked => blocked,
        },
        Ok(()) if is_too_early(&pass) => return Ok(Again::Retry),
        Ok(()) => Box::pin(pass.converge()).await,
    };
    pass.found.blockers.extend(outcome.err().into_iter().flatten());
    // What was not saved did not happen.
    pass.record = pass.stored.record().clone();
    pass.take_notice().await;
    pass.judge_upgradeable().await;
    pass.write_status().await?;

    Ok(pass.again())
}

impl Pass<'_> {
    fn id(&self) -> ObjectId {
        ObjectId::ferry("Extension", self.name)
    }

    fn again(&self) -> Again {
        let Findings { blockers, warnings, health, .. } = &self.found;
        if self.has_applied && blockers.is_empty() {
            Again::After(Duration::ZERO)
        } else if self.awaits_manifests || health.settling && health.problems.is_empty() {
            Again::After(MOMENT)
        } else if blockers.is_empty() && warnings.is_empty() && health.is_ready() {
            Again::After(RESYNC)
        } else {
            Again::Retry
        }
    }

    fn world(&self) -> World {
        let mut extensions = self.context.extensions();
        extensions.insert(self.name.to_owned(), self.extension.clone().into());
        let (records, catalogs, olm) = (self.context.records.all(), self.catalogs.clone(), self.olm.clone());
        let (kube, requires_account) = (self.context.platform.now().kube, self.context.require_service_account);
        World { extensions, records, catalogs, olm, kube, requires_account, joints: BTreeMap::new() }.with_joints()
    }

    async fn converge(&mut self) -> Result<(), Vec<Problem>> {
        self.record.follow_catalogs(&self.catalogs, &self.extension.spec);
        let is_manual = self.record.inherited_manual || self.extension.spec.updates.policy == UpdatePolicy::Manual;
        self.record.inherited_manual =
            is_manual && self.record.installed.is_some() && dependencies::is_automatic(&self.extension);
        orphaning::post_witness(&self.context.cluster, &self.extension).await.map_err(Problem::from)?;
        self.observe().await?;
        let spec = &self.extension.spec;
        crate::tenants::check(spec)?;
        let timeout = api::duration("spec.updates.timeout", spec.updates.timeout.as_deref(), TIMEOUT)?;
        self.found.warnings.extend(self.context.tenants.problem(self.name));
        solution::refusal(spec, self.context.require_service_account).map_or(Ok(()), Err)?;
        let (step, companions) = self.next_step(timeout).await?;
        if !self.extension.spec.paused {
            self.set_finalizer(true).await?;
            self.act(step, companions).await;
            self.give_up_if_overdue(timeout).await;
        }
        if self.has_applied {
            self.observe().await?;
            // The status must not say Ready between two steps of an update.
            if let (Step::Apply(next), _) = self.next_step(timeout).await? {
                self.found.next_version = Some(next.version);
            }
        }
        self.found.overdue =
            self.record.installed.as_ref().is_some_and(|it| step::is_overdue(it, timeout, Timestamp::now()));
        Ok(())
    }

    async fn act(&mut self, step: Step, companions: Vec<Companion>) {
        let is_rollback = matches!(step, Step::RollBack(..));
        let (mut revision, failed) = match step {
            Step::Apply(revision) => (*revision, None),
            Step::RollBack(revision, failed) => (*revision, failed),
            Step::Keep(warnings) => {
                self.found.about_updates.extend(warnings);
                return self.keep(Vec::new()).await;
            }
            Step::Blocked(problems) => return self.keep(problems).await,
        };
        if let Err(problem) = self.locate(&mut revision, &self.extension.spec).await {
            return self.keep(vec![problem]).await;
        }
        revision.follow_policy(&self.catalogs);
        let why = match &failed {
            Some(failed) => format!("{} did not become ready in time", failed.version),
            None => "An Extension that it could only move together with has failed".to_owned(),
        };
        let report = format!("{why}, so it is back at {}", revision.version);
        let outcome = Box::pin(self.roll_out(revision, Purpose::Move(failed), companions)).await;
        if is_rollback && self.has_applied {
            self.event("Warning", "RolledBack", &report).await;
        }
        if let Err(problems) = outcome {
            self.record = self.stored.record().clone();
            // Until the new version gets past its CRDs, the installed one runs and is still looked after.
            match (self.record.target.is_none() || problems.iter().all(crds::is_hold)) && !self.has_applied {
                true => self.keep(problems).await,
                false => self.found.blockers.extend(problems),
            }
        }
    }

    /// Rolls back an update whose objects the API server has not all taken within its time.
    async fn give_up_if_overdue(&mut self, timeout: Duration) {
        let (spec, record) = (&self.extension.spec, &self.record);
        let facts = Facts { spec, record, catalog_digest: None, offered: None, joint: None };
        if let Some(step) = facts.after_failure(timeout, Timestamp::now()).filter(|_| !self.found.blockers.is_empty()) {
            Box::pin(self.act(step, Vec::new())).await;
        }
    }

    async fn keep(&mut self, blockers: Vec<Problem>) {
        let outcome = Box::pin(self.maintain(&blockers)).await;
        self.found.blockers.extend(blockers.into_iter().chain(outcome.err().into_iter().flatten()));
    }

    /// Looks at the workloads, and notes the first time that the installed version is ready.
    async fn observe(&mut self) -> Result<(), Vec<Problem>> {
        let applied = self.record.objects(EntryState::Applied);
        self.found.health = health::check(&self.context.cluster, &applied).await.map_err(Problem::from)?;
        self.found.is_observed = true;
        self.record.hold = operator_condition::hold(&self.context.cluster, &self.record).await?;
        let is_complete = self.record.inputs.is_some() && self.record.objects(EntryState::Waiting).is_empty();
        if let Some(installed) = self.record.installed.as_mut().filter(|_| is_complete && self.found.health.is_ready())
        {
            installed.ready_at.get_or_insert(Time(Timestamp::now()));
        }
        self.save().await
    }

    /// Finds users' edits, and certificates that were not renewed in time.
    async fn take_notice(&mut self) {
        let mut ids = self.record.objects(EntryState::Applied);
        ids.retain(|id| id.is_editable());
        let due = self.record.renew_at.as_ref().map(|it| it.0);
        // A custom resource cannot be read while its converter is down, which the operator's health tells.
        let live = each(ids.iter().map(|id| self.context.cluster.get::<Value>(id)).collect()).await;
        for live in live.into_iter().flatten().flatten() {
            self.found.notices.extend(edits::notice(&live));
            self.found.notices.extend(certificates::overdue(&live, due, Timestamp::now()));
        }
    }

    fn has_finalizer(&self) -> bool {
        self.extension.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
    }

    async fn set_finalizer(&mut self, wanted: bool) -> Result<(), Problem> {
        if self.has_finalizer() == wanted {
            return Ok(());
        }
        let mut finalizers = self.extension.finalizers().to_vec();
        finalizers.retain(|finalizer| finalizer != FINALIZER);
        finalizers.extend(wanted.then(|| FINALIZER.to_owned()));
        let metadata = json!({"finalizers": finalizers, "resourceVersion": self.extension.metadata.resource_version});
        Ok(self.context.cluster.merge(&self.id(), &json!({"metadata": metadata})).await?)
    }

    async fn save(&mut self) -> Result<(), Vec<Problem>> {
        if self.context.records.save(&self.context.cluster, &mut self.stored, &self.record).await? {
            self.context.wake_peers(self.name);
        }
        let (cluster, spec) = (&self.context.cluster, &self.extension.spec);
        if !spec.paused {
            let written = self.copies.write(cluster, self.name, &spec.namespace, &self.record).await;
            let failed =
                |error| Problem::new("APIError", format!("its record cannot be copied to its objects: {error}"));
            self.found.warnings.extend(written.err().map(failed));
        }
        Ok(())
    }
}
