//! Brings an Extension's objects to one version, and keeps them there.
//!
//! The record is saved before the first change and after the last, so a pass can be killed at any point.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::runtime::events::EventType::{Normal, Warning};

use super::account::Account;
use super::change::{Change, Planner, Purpose, Target};
use super::crds::options::CrdOptions;
use super::executor::Executor;
use super::write::Write;
use super::{desired, namespace, objects, olm, preflight, sharing};
use crate::api::{Entry, EntryState, Problem, Reason, Removal, Revision};
use crate::decide::catalogs::Catalogs;
use crate::decide::decision::{self, Companion, Rollout};
use crate::decide::objects::edits;
use crate::decide::repair;
use crate::observe::drift::Drift;
use crate::registry::settings::Settings;

/// Moves to another version if that passes its preflight, and so does that of each companion.
pub async fn move_to(executor: &mut Executor<'_>, rollout: Rollout) -> Result<(), Vec<Problem>> {
    let Rollout { mut revision, is_rollback, failed, companions } = rollout;
    follow_default_mirror(&executor.planner, &mut revision).await?;
    let why = match &failed {
        Some(failed) => format!("{} did not become ready in time", failed.version),
        None => "An Extension that it could only move together with has failed".to_owned(),
    };
    let report = format!("{why}, so it is back at {}", revision.version);
    let outcome = roll_out(executor, revision, Purpose::Move(failed), companions).await;
    if is_rollback && executor.has_applied {
        executor.event(Warning, Reason::RolledBack, &report).await;
    }
    outcome
}

/// Applies the installed version again if anything calls for it, and prunes what it has dropped.
///
/// `blockers` keep it from another version.
pub async fn maintain(
    executor: &mut Executor<'_>,
    drift: &Drift,
    catalogs: &Catalogs,
    blockers: &[Problem],
) -> Result<(), Vec<Problem>> {
    let (planner, record, spec) = (&executor.planner, &executor.record, &executor.extension.spec);
    let Some(mut revision) = repair::revision(record, catalogs, spec) else { return Ok(()) };
    follow_default_mirror(planner, &mut revision).await?;
    let settings = Settings::read(planner.cluster, planner.namespace, &revision.access).await?;
    let is_looked_for = planner.is_looked_for(spec, &revision.package);
    if record.inputs != Some(desired::inputs(spec, &revision, &settings, planner.platform, is_looked_for)) {
        return roll_out(executor, revision, Purpose::Reconfigure, Vec::new()).await;
    }
    let csv = olm::csv::drifted(planner.cluster, &spec.namespace, record).await.map_err(Problem::from)?;
    let mut drifted = drift.find(&record.inventory).await.map_err(Problem::from)?;
    drifted.extend(&csv);
    let damage = repair::damage(drifted, blockers);
    if damage.is_none() && !repair::is_due(record, &executor.found.health, Timestamp::now()) {
        planner.bundles.restore(executor.name, settings, revision.mirrored_bundle()?);
        return prune(executor).await;
    }
    if let Some(damage) = damage.as_ref().filter(|_| !drift.may_repair(executor.name)) {
        let message = format!("something keeps changing {damage}. Set spec.paused to keep such changes.");
        executor.found.warnings.push(Problem::new(Reason::Contested, message));
        return Ok(());
    }
    let is_ready = executor.found.health.is_ready();
    roll_out(executor, revision, Purpose::Repair { is_ready }, Vec::new()).await?;
    if let Some(damage) = damage {
        drift.count_repair(executor.name);
        executor.event(Normal, Reason::Repaired, &format!("Applied again: {damage}")).await;
    }
    Ok(())
}

/// A version that has no Catalog uses the registry that `bootstrap` was last given.
pub async fn follow_default_mirror(planner: &Planner<'_>, revision: &mut Revision) -> Result<(), Problem> {
    if revision.catalog.is_none() && !revision.access.mirrors.is_empty() {
        let access = Settings::read(planner.cluster, planner.namespace, &revision.access).await?.default_access();
        if !access.mirrors.is_empty() {
            revision.move_to(access);
        }
    }
    Ok(())
}

async fn roll_out(
    executor: &mut Executor<'_>,
    revision: Revision,
    purpose: Purpose,
    companions: Vec<Companion>,
) -> Result<(), Vec<Problem>> {
    let (_turn, planner) = (executor.rollouts.acquire().await, &executor.planner);
    let mut problems = Vec::new();
    for Companion { extension, record, mut revision } in companions {
        let target = Target { name: &extension.name_any(), spec: &extension.spec, record: &record };
        follow_default_mirror(planner, &mut revision).await?;
        let outcome = Box::pin(try_out(planner, target, revision, &Purpose::Move(None))).await;
        problems.extend(decision::held_by(target.name, outcome.err().unwrap_or_default()));
    }
    let target = Target { name: executor.name, spec: &executor.extension.spec, record: &executor.record };
    let own = Box::pin(try_out(planner, target, revision, &purpose)).await;
    match own {
        Ok(change) if problems.is_empty() => Box::pin(commit(executor, change, purpose)).await,
        own => Err(own.err().into_iter().flatten().chain(problems).collect()),
    }
}

/// The whole preflight. Its dry run needs the namespace, which is created only once all else has passed.
async fn try_out(
    planner: &Planner<'_>,
    target: Target<'_>,
    revision: Revision,
    purpose: &Purpose,
) -> Result<Change, Vec<Problem>> {
    let mut change = planner.check(target, revision, purpose).await?;
    let writer = Account::of(planner.cluster, target.spec).writer;
    let asked = Some(&change.desired.about.namespace)
        .filter(|_| target.record.installed.is_none() && target.spec.service_account.is_none());
    namespace::ensure(&writer, &target.spec.namespace, asked).await?;
    preflight::dry_run(planner.cluster, &writer, &mut change.writes, change.is_update, &[]).await?;
    Ok(change)
}

/// As much of the preflight as can be done without creating the namespace.
pub async fn try_ahead(
    planner: &Planner<'_>,
    target: Target<'_>,
    mut revision: Revision,
    purpose: &Purpose,
) -> Result<(), Vec<Problem>> {
    follow_default_mirror(planner, &mut revision).await?;
    let (mut change, home) = (planner.check(target, revision, purpose).await?, &target.spec.namespace);
    let live = planner
        .cluster
        .metadata(&crate::api::ObjectId::new("v1", "Namespace", None, home))
        .await
        .map_err(Problem::from)?;
    let writer = Account::of(planner.cluster, target.spec).writer;
    let absent = Vec::from_iter(planner.new_namespaces.iter().chain(live.is_none().then_some(home)).cloned());
    preflight::dry_run(planner.cluster, &writer, &mut change.writes, change.is_update, &absent).await
}

async fn commit(executor: &mut Executor<'_>, mut change: Change, purpose: Purpose) -> Result<(), Vec<Problem>> {
    let writer = Account::of(executor.planner.cluster, &executor.extension.spec).writer;
    // Before the change is on record, so that the version whose converter this needs is still looked after.
    for transition in &change.transitions {
        if let Some(done) =
            transition.migrate(&writer, CrdOptions::of(&executor.extension.spec, &change.revision)).await?
        {
            executor.event(Normal, Reason::StorageMigrated, &done).await;
        }
    }
    executor.record.watched.clone_from(&change.desired.watched);
    if !purpose.is_repair() {
        announce(executor, &mut change, &purpose).await?;
        if change.new_crds(&executor.record).next().is_some() {
            executor.policies.enforce(&executor.extension, &executor.record).await?;
        }
    }
    let Change { revision, mut writes, adoption, desired, inputs, bundle: (digest, copy), transitions, is_update } =
        change;
    for transition in &transitions {
        transition.check_again(&writer, CrdOptions::of(&executor.extension.spec, &revision)).await?;
    }
    adoption.carry_out(&writer, executor.name).await?;
    if let Some(summary) = adoption.summary() {
        executor.event(Normal, Reason::Adopted, &summary).await;
    }
    for transition in &transitions {
        transition.switch(&writer).await?;
    }
    let (cluster, home) = (executor.planner.cluster, &executor.extension.spec.namespace);
    olm::provide_apis(cluster, &desired.about.olm, desired.csv.is_some()).await?;
    let description = match &desired.csv {
        Some(csv) => Some(olm::csv::put(cluster, csv, &executor.record, &mut writes).await?),
        None => None,
    };
    let applied = objects::apply(&writer, &writes, is_update).await?;
    if description.is_some() || executor.record.description.is_some() {
        olm::csv::prune(cluster, home, executor.name, desired.csv.as_ref(), &executor.record)
            .await
            .map_err(Problem::from)?;
    }
    for news in transitions.iter().filter_map(|transition| transition.news.as_ref()) {
        executor.event(Normal, Reason::CRDChanged, news).await;
    }
    for (id, fields) in applied.iter().filter_map(|it| Some((&it.entry.id, it.replaced_edits.as_ref()?))) {
        let (version, saved) = (&revision.version, edits::REPLACED);
        let message =
            format!("{id}: {version} changes {fields}, which had been edited. The annotation {saved} has the edit.");
        executor.event(Warning, Reason::EditReplaced, &message).await;
    }
    for write in writes.iter().filter(|write| write.recreate.is_some()) {
        executor
            .event(Normal, Reason::Recreated, &format!("{} changed in a field that cannot be edited", write.id))
            .await;
    }

    executor.planner.bundles.keep(executor.name, digest, copy);
    executor.record.finish(applied.into_iter().map(|it| it.entry).collect());
    executor.record.inputs = Some(inputs);
    executor.record.description = description;
    executor.record.about = desired.about;
    executor.record.renew_at = desired.renew_at.map(Time);
    if !purpose.is_repair() {
        executor.record.warnings = desired.warnings;
    }
    match purpose {
        Purpose::Move(_) => executor.record.install(revision, Timestamp::now()),
        Purpose::Reconfigure | Purpose::Repair { .. } => executor.record.installed = Some(revision),
    }
    executor.has_applied = true;
    executor.save().await?;
    prune(executor).await
}

/// Puts the change on record before it is made.
async fn announce(executor: &mut Executor<'_>, change: &mut Change, purpose: &Purpose) -> Result<(), Vec<Problem>> {
    let replaced = change.adoption.replaced.iter();
    let replaced = replaced.map(|(id, _)| Entry::new(id.clone(), EntryState::Claimed));
    executor.record.begin(change.writes.iter().map(Write::claim).chain(replaced).collect());
    let Purpose::Move(failed) = purpose else { return executor.save().await };
    let is_new = executor.record.begin_move(&mut change.revision, failed.clone(), Timestamp::now());
    executor.save().await?;
    if is_new {
        executor.write_status().await?;
    }
    Ok(())
}

async fn prune(executor: &mut Executor<'_>) -> Result<(), Vec<Problem>> {
    sharing::let_go(executor, |entry| entry.state == EntryState::Dropped).await?;
    let left = executor.remove(&executor.record.objects(EntryState::Dropped), Removal::KeepData).await?;
    if left.is_empty() {
        executor.record.inventory.retain(|entry| entry.state != EntryState::Dropped);
    }
    executor.found.warnings.extend(left);
    executor.save().await
}
