//! The Extension controller. A pass observes, decides, carries the actions out, and writes the status.

use std::collections::{BTreeMap, HashMap};
use std::mem::take;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferry_olm::catalog::Bundle;
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::catalog::CatalogStore;
use super::peers::Peers;
use super::platform::PlatformController;
use super::runner::{Controller, Requeue};
use super::subscriptions;
use super::tenant::TenantController;
use crate::api::{EntryState, Extension, ObjectId, Problem, Reason, Revision};
use crate::apply::change::Planner;
use crate::apply::executor::Executor;
use crate::apply::record::copies::Copies;
use crate::apply::record::store::{Records, Stored};
use crate::apply::{self, certificates, orphaning, rollout, uninstall};
use crate::cluster::Cluster;
use crate::decide::catalogs::{self, Catalogs};
use crate::decide::decision::{self, Action, Decision, Rollout};
use crate::decide::objects::edits;
use crate::decide::snapshot::{Operator, Snapshot};
use crate::decide::solution::{self, Solution};
use crate::decide::status::Findings;
use crate::decide::view::View;
use crate::decide::{self, arrivals, takeover};
use crate::observe::drift::Drift;
use crate::observe::olm::OlmCache;
use crate::observe::operands::StuckPods;
use crate::observe::subscriptions::OlmWatch;
use crate::observe::{self, workloads};
use crate::registry::bundles::{self, Bundles};
use crate::sync::{blocking, each, locked};

/// Watches tell of every change but the passing of time and the arrival of an optional API.
const RESYNC: Duration = Duration::from_secs(120);
const MOMENT: Duration = Duration::from_secs(1);
/// How old the list of OLM's operators may be: for a first install, and otherwise.
const OLM_AGES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

pub struct ExtensionController {
    pub cluster: Cluster,
    /// The installer's own, which holds its settings.
    pub namespace: String,
    pub requires_account: bool,
    pub catalogs: Arc<CatalogStore>,
    pub platform: Arc<PlatformController>,
    pub tenants: Arc<TenantController>,
    pub peers: Arc<Peers>,
    pub records: Arc<Records>,
    pub drift: Drift,
    pub stuck_pods: Arc<StuckPods>,
    pub olm_watch: OlmWatch,
    pub rollouts: Arc<Semaphore>,
    pub caches: Caches,
}

#[derive(Default)]
pub struct Caches {
    /// The last solution with its fingerprint. It serves every Extension until something changes.
    solution: tokio::sync::Mutex<Option<(u64, Arc<Solution>)>>,
    /// The same for each Extension that has needed a hard search.
    searches: Mutex<HashMap<String, (u64, Arc<Solution>)>>,
    next_bundles: Mutex<BTreeMap<String, Arc<Bundle>>>,
    olm: OlmCache,
    bundles: Bundles,
}

impl Controller for ExtensionController {
    const NAME: &str = "extension";

    async fn reconcile(&self, name: &str) -> Requeue {
        Box::pin(self.try_reconcile(name)).await.unwrap_or_else(|problem| {
            tracing::warn!(extension = name, "{problem}");
            Requeue::Retry
        })
    }

    async fn forget(&self, name: &str) -> Requeue {
        self.records.forget(name);
        self.caches.bundles.forget(name);
        locked(&self.caches.searches).remove(name);
        locked(&self.caches.next_bundles).remove(name);
        self.peers.forget(name);
        Requeue::Never
    }
}

impl ExtensionController {
    async fn try_reconcile(&self, name: &str) -> Result<Requeue, Problem> {
        let (cluster, id) = (&self.cluster, ObjectId::ferry("Extension", name));
        // The store may lag behind the last pass's own writes.
        let Some(extension) = cluster.get::<Extension>(&id).await? else { return Ok(self.forget(name).await) };
        if let Some(patch) = takeover::hand_over(&extension) {
            cluster.merge(&id, &patch).await?;
            return Ok(Requeue::After(Duration::ZERO));
        }
        let (stored, unreadable) = match Records::load(cluster, name).await {
            Ok(stored) => (stored, None),
            Err(problem) if matches!(problem.reason, Reason::RecordTooNew | Reason::RecordUnreadable) => {
                (Stored::missing(name), Some(problem))
            }
            Err(problem) => return Err(problem),
        };
        let max_age = if stored.record().installed.is_none() { OLM_AGES.0 } else { OLM_AGES.1 };
        let (olm, platform) = (self.caches.olm.operators(cluster, max_age).await?, self.platform.latest());
        let (namespace, records, bundles) = (&self.namespace, &self.records, &self.caches.bundles);
        let executor = Executor {
            planner: Planner {
                cluster,
                namespace,
                platform: &platform,
                records,
                bundles,
                olm: &olm,
                new_namespaces: &[],
            },
            policies: &self.tenants.policies,
            rollouts: &self.rollouts,
            on_save: &|| self.peers.wake(name),
            name,
            extension,
            record: stored.record().clone(),
            stored,
            copies: Copies::default(),
            found: Findings::default(),
            has_applied: false,
        };
        let catalogs = catalogs::in_force(self.catalogs.all());
        Pass { controller: self, executor, catalogs, olm: olm.clone(), awaits_manifests: false }.run(unreadable).await
    }

    /// The shared solution spends no time on a hard search. Only the Extensions that have one wait for it.
    pub(super) async fn solve(&self, snapshot: &Arc<Snapshot>, name: &str) -> Arc<Solution> {
        let solve = |only: Option<String>| {
            let snapshot = snapshot.clone();
            blocking(move || Arc::new(solution::solve(&snapshot, |name| only.as_deref() == Some(name))))
        };
        let (fingerprint, mut last) = (solution::fingerprint(snapshot), self.caches.solution.lock().await);
        let shared = match last.take().filter(|(known, _)| *known == fingerprint) {
            Some((_, solution)) => solution,
            None => solve(None).await,
        };
        *last = Some((fingerprint, shared.clone()));
        drop(last);
        let searched = locked(&self.caches.searches).remove(name).filter(|(known, _)| *known == fingerprint);
        if !shared.gave_up(name) {
            return shared;
        }
        let own = match searched {
            Some((_, solution)) => solution,
            None => solve(Some(name.to_owned())).await,
        };
        locked(&self.caches.searches).insert(name.to_owned(), (fingerprint, own.clone()));
        own
    }
}

/// One look at one Extension.
struct Pass<'a> {
    controller: &'a ExtensionController,
    executor: Executor<'a>,
    catalogs: Catalogs,
    olm: Arc<[Operator]>,
    awaits_manifests: bool,
}

impl Pass<'_> {
    async fn run(mut self, unreadable: Option<Problem>) -> Result<Requeue, Problem> {
        let (controller, extension, is_deleted) = (self.controller, &self.executor.extension, self.is_deleted());
        if is_deleted
            && (!extension.has_finalizer() || orphaning::spares_operator(&controller.cluster, extension).await?)
        {
            controller.records.publish(&self.executor.stored);
            if extension.has_finalizer() {
                uninstall::release(&self.executor).await?;
            }
            return Ok(Requeue::Retry);
        }
        if self.executor.record.newest().is_none() && self.is_too_early() {
            return Ok(Requeue::Retry);
        }
        let known = match Box::pin(self.recover(unreadable)).await {
            // Those that come with it may need the version that runs, and are not known yet.
            Ok(true) if !is_deleted && arrivals::expects_more(&self.snapshot(), &self.executor.extension) => {
                return Ok(Requeue::After(MOMENT));
            }
            Ok(true) => self.executor.save().await,
            Ok(false) => Ok(()),
            Err(problem) if problem.reason == Reason::APIError => return Err(problem),
            Err(problem) if is_deleted && matches!(problem.reason, Reason::RecordLost | Reason::Clash) => {
                return uninstall::release(&self.executor).await.map(|()| Requeue::Retry);
            }
            Err(problem) => Err(vec![problem]),
        };
        controller.records.publish(&self.executor.stored);
        let outcome = match known {
            Ok(()) if self.is_too_early() => return Ok(Requeue::Retry),
            Ok(()) => Box::pin(self.converge()).await,
            unknown => unknown,
        };
        self.executor.found.blockers.extend(outcome.err().into_iter().flatten());
        if is_deleted && self.executor.found.blockers.is_empty() {
            return Ok(Requeue::Retry);
        }
        if let Err(problem) = Box::pin(self.answer_subscriptions()).await {
            self.executor.found.warnings.push(problem);
        }
        self.report().await?;
        let Findings { blockers, warnings, health, .. } = &self.executor.found;
        Ok(if self.executor.has_applied && blockers.is_empty() {
            Requeue::After(Duration::ZERO)
        } else if self.awaits_manifests || health.settling && health.problems.is_empty() {
            Requeue::After(MOMENT)
        } else if blockers.is_empty() && warnings.is_empty() && health.is_ready() {
            Requeue::After(RESYNC)
        } else {
            Requeue::Retry
        })
    }

    fn is_deleted(&self) -> bool {
        self.executor.extension.metadata.deletion_timestamp.is_some()
    }

    fn is_too_early(&self) -> bool {
        let Executor { name, extension, .. } = &self.executor;
        !self.is_deleted() && View::new(&self.snapshot(), name, extension).is_too_early()
    }

    fn snapshot(&self) -> Snapshot {
        let all = self.controller.peers.extensions.state().into_iter().chain([self.executor.extension.clone().into()]);
        Snapshot {
            extensions: all.map(|it| (it.name_any(), it)).collect(),
            records: self.controller.records.all(),
            catalogs: self.catalogs.clone(),
            next_bundles: locked(&self.controller.caches.next_bundles).clone(),
            olm: self.olm.clone(),
            kube: self.executor.planner.platform.kube,
            requires_account: self.controller.requires_account,
            now: Timestamp::now(),
        }
    }

    /// Makes the record say what runs, if it does not. Returns whether it had to.
    async fn recover(&mut self, unreadable: Option<Problem>) -> Result<bool, Problem> {
        unreadable.map_or(Ok(()), Err)?;
        let Executor { planner, extension, record, copies, .. } = &mut self.executor;
        let found = apply::record::recovery::recover(
            planner.cluster,
            planner.namespace,
            &self.catalogs,
            extension,
            record,
            copies,
        );
        let is_recovered = found.await?.map(|found| *record = found).is_some();
        decide::recovery::check_namespace(extension, record).map(|()| is_recovered)
    }

    async fn converge(&mut self) -> Result<(), Vec<Problem>> {
        if !self.is_deleted() {
            let Executor { planner, name, extension, record, found, .. } = &mut self.executor;
            record.follow_catalogs(&self.catalogs, &extension.spec);
            record.note_policy(extension);
            found.warnings.extend(self.controller.tenants.problem(name));
            orphaning::post_witness(planner.cluster, extension).await.map_err(Problem::from)?;
            self.record_health().await?;
        }
        for action in self.decide().await.actions {
            Box::pin(self.carry_out(action)).await?;
        }
        if self.executor.has_applied && !self.is_deleted() {
            self.record_health().await?;
            // The status must not say Ready between two steps of an update.
            let next = self.decide().await;
            self.executor.found.next_version = next.rollout().map(|it| it.revision.version.clone());
        }
        Ok(())
    }

    async fn record_health(&mut self) -> Result<(), Vec<Problem>> {
        let (cluster, Executor { record, found, .. }) = (&self.controller.cluster, &mut self.executor);
        found.health = workloads::check(cluster, &record.objects(EntryState::Applied)).await.map_err(Problem::from)?;
        found.is_observed = true;
        record.hold = observe::platform::hold(cluster, record).await?;
        if found.health.is_ready() {
            record.note_ready(Timestamp::now());
        }
        self.executor.save().await
    }

    async fn decide(&mut self) -> Decision {
        let (controller, name, bundle) = (self.controller, self.executor.name, self.read_bundle().await);
        let snapshot = Arc::new(self.snapshot());
        let solution = controller.solve(&snapshot, name).await;
        let view = View::new(&snapshot, name, &self.executor.extension);
        let mut decision = decision::decide(&view, &solution, bundle);
        controller.peers.set(name, take(&mut decision.peers));
        self.awaits_manifests = decision.awaits_manifests;
        self.executor.found.updates = take(&mut decision.updates);
        self.executor.found.dependencies = take(&mut decision.dependencies);
        decision
    }

    /// What `spec.bundle` holds, if the next step depends on it. The other Extensions' passes get to know that too.
    async fn read_bundle(&self) -> Option<Result<Revision, Vec<Problem>>> {
        let (ExtensionController { cluster, namespace, caches, .. }, name) = (self.controller, self.executor.name);
        let read = match View::new(&self.snapshot(), name, &self.executor.extension).bundle_to_read() {
            Some(image) => Some(bundles::revision_of_image(cluster, namespace, name, image).await),
            None => None,
        };
        match &read {
            Some(Ok(next)) => {
                locked(&caches.next_bundles).extend(next.catalog_entry().map(|it| (name.to_owned(), it.into())))
            }
            // What it needs stays through an outage of the registry.
            Some(Err(_)) => {}
            None => _ = locked(&caches.next_bundles).remove(name),
        }
        read
    }

    async fn carry_out(&mut self, action: Action) -> Result<(), Vec<Problem>> {
        let executor = &mut self.executor;
        match action {
            Action::DeleteIfUnused(crds) => executor.delete_if_unused(&crds).await?,
            Action::SetAccount(account) => executor.patch(json!({"spec": {"serviceAccount": account}})).await?,
            Action::SetPolicy(policy) => {
                executor.patch(json!({"spec": {"updates": {"policy": policy}}})).await?;
                executor.record.note_new_policy(policy);
                executor.save().await?;
            }
            Action::CreateDependency(dependency) => executor.create_dependency(&dependency).await?,
            Action::AddFinalizer => executor.set_finalizer(true).await?,
            Action::RollOut(rollout) => {
                self.roll_out(*rollout).await?;
                self.give_up_if_overdue().await?;
            }
            Action::Maintain(blockers) => {
                self.maintain(blockers).await?;
                self.give_up_if_overdue().await?;
            }
            Action::Uninstall => match uninstall::uninstall(executor).await {
                // A hold can last. Meanwhile the operator's users, and its converter, count on repairs.
                Err(holds) if holds.iter().all(Problem::is_crd_hold) => self.maintain(holds).await?,
                outcome => outcome.inspect_err(|_| executor.found.is_removing = true)?,
            },
            Action::Stop(problem) => return Err(problem.into()),
        }
        Ok(())
    }

    async fn roll_out(&mut self, rollout: Rollout) -> Result<(), Vec<Problem>> {
        let executor = &mut self.executor;
        let Err(problems) = Box::pin(rollout::move_to(executor, rollout)).await else { return Ok(()) };
        executor.discard_unsaved();
        // Until the new version gets past its CRDs, the installed one runs and is still looked after.
        if (executor.record.target.is_none() || problems.iter().all(Problem::is_crd_hold)) && !executor.has_applied {
            return self.maintain(problems).await;
        }
        executor.found.blockers.extend(problems);
        Ok(())
    }

    async fn give_up_if_overdue(&mut self) -> Result<(), Vec<Problem>> {
        let Executor { name, extension, found, .. } = &self.executor;
        if found.blockers.is_empty() || self.is_deleted() {
            return Ok(());
        }
        let rollback = decision::after_failure(&View::new(&self.snapshot(), name, extension));
        match rollback {
            Some(rollback) => self.roll_out(rollback).await,
            None => Ok(()),
        }
    }

    async fn maintain(&mut self, blockers: Vec<Problem>) -> Result<(), Vec<Problem>> {
        if !self.executor.found.is_observed {
            self.record_health().await?;
        }
        let outcome =
            Box::pin(rollout::maintain(&mut self.executor, &self.controller.drift, &self.catalogs, &blockers)).await;
        self.executor.found.blockers.extend(blockers.into_iter().chain(outcome.err().into_iter().flatten()));
        Ok(())
    }

    /// Answers the operator's Subscriptions, and tends the one for its own package.
    async fn answer_subscriptions(&mut self) -> Result<(), Problem> {
        self.executor.discard_unsaved();
        let (controller, snapshot) = (self.controller, Arc::new(self.snapshot()));
        subscriptions::answer(controller, &snapshot, &mut self.executor).await
    }

    /// Adds users' edits, overdue certificates, stuck operands and what holds the cluster's update, and writes the status.
    async fn report(&mut self) -> Result<(), Problem> {
        self.executor.discard_unsaved();
        let Executor { planner, record, found, extension, .. } = &mut self.executor;
        let (cluster, home) = (planner.cluster, extension.spec.namespace.clone());
        found.notices.extend(apply::olm::csv::notices(cluster, &home, record).await.unwrap_or_default());
        if record.installed.is_some() {
            found
                .notices
                .extend(apply::namespace::notices(cluster, &home, &record.about.namespace).await.unwrap_or_default());
        }
        let editable = record.objects(EntryState::Applied).into_iter().filter(|id| id.is_editable());
        // A custom resource cannot be read while its converter is down, which the operator's health tells.
        let live = each(editable.map(|id| planner.cluster.get::<Value>(id)).collect()).await;
        for live in live.into_iter().flatten().flatten() {
            found.notices.extend(edits::notice(&live));
            found.notices.extend(certificates::overdue(
                &live,
                record.renew_at.as_ref().map(|it| it.0),
                Timestamp::now(),
            ));
        }
        found.notices.extend(self.controller.stuck_pods.of(record));
        if record.installed.is_some() {
            // The cluster is held back before the status says so, and let go as soon as it does not.
            found.warnings.extend(self.controller.platform.guard_updates().await.err());
            found.upgradeable = Some(decide::platform::against(planner.platform, record));
        }
        self.executor.write_status().await?;
        let Executor { extension, record, .. } = &self.executor;
        match extension.status.as_ref().filter(|_| !extension.spec.paused) {
            Some(status) => Ok(apply::olm::csv::report(cluster, &home, record, status).await?),
            None => Ok(()),
        }
    }
}
