//! Runs the controller's decisions ahead, and puts each step through the controller's preflight.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferry_olm::powers::Powers;

use super::report::{Operator, Plan, Step};
use crate::api::{Force, ObjectId, Problem, Reason, Record, Revision};
use crate::apply::change::{Planner, Purpose, Target};
use crate::apply::rollout;
use crate::commands::survey::Survey;
use crate::decide::simulation::{self, Given, Stage};
use crate::decide::snapshot::Snapshot;
use crate::decide::spec::settings;
use crate::decide::takeover::is_automatic;
use crate::decide::view::View;
use crate::decide::{approval, repair, timing};
use crate::observe::resources;
use crate::registry::bundles;

/// What the preflight has found of one stage.
#[derive(Default)]
struct Checked {
    powers: Option<Powers>,
    holds: Vec<Problem>,
    /// What the steps before it may cure.
    doubts: Vec<Problem>,
}

struct Checker<'a> {
    planner: Planner<'a>,
    records: &'a BTreeMap<String, Arc<Record>>,
    /// By Extension and bundle image.
    checked: BTreeMap<(String, String), Checked>,
    /// The kinds that the stages so far have brought.
    brought: BTreeSet<String>,
    /// The harm that earlier steps have named, by Extension.
    named: BTreeSet<(String, Option<String>, String)>,
}

fn key(stage: &Stage) -> (String, String) {
    (stage.extension.clone(), stage.revision.image.clone())
}

/// `snapshot` is the survey's, with the Extensions that are to be applied.
pub async fn plan(survey: &Survey, mut snapshot: Snapshot) -> Plan {
    let (planner, live) = (survey.planner(), &survey.snapshot);
    let mut given = Given::default();
    simulation::settle(&mut snapshot);
    for (name, extension) in &snapshot.extensions {
        if let Some(image) = View::new(&snapshot, name, extension).bundle_to_read() {
            given.bundles.insert(
                name.clone(),
                bundles::revision_of_image(planner.cluster, planner.namespace, name, image).await,
            );
        }
        let may_go = is_automatic(extension) || extension.metadata.deletion_timestamp.is_some();
        for crd in snapshot.records.get(name).filter(|_| may_go).into_iter().flat_map(|record| record.crds()) {
            let why = resources::in_use(planner.cluster, name, crd).await;
            given.in_use.extend(why.map(|why| ((name.clone(), crd.clone()), why)));
        }
    }
    let (checked, brought, named) = Default::default();
    let mut checker = Checker { planner, records: &live.records, checked, brought, named };
    // The whole way first, so that a hold does not hide those behind it.
    let whole = simulation::run(&mut snapshot.clone(), &given).stages;
    let mut stages = whole.clone();
    let (end, outcome) = loop {
        for (at, stage) in stages.iter().enumerate() {
            checker.check(stage, stages[..at].iter().any(|it| it.extension == stage.extension)).await;
        }
        given.holds = checker.checked.iter().map(|(key, it)| (key.clone(), it.holds.clone())).collect();
        let mut end = snapshot.clone();
        let outcome = simulation::run(&mut end, &given);
        if outcome.stages.iter().all(|stage| checker.checked.contains_key(&key(stage))) {
            break (end, outcome);
        }
        stages = outcome.stages;
    };

    let (mut plan, solution) = (Plan::default(), simulation::solve(&end));
    let racing = timing::sensitive(&snapshot, &given, &outcome);
    let unloaded = snapshot
        .catalogs
        .iter()
        .filter_map(|(name, it)| Some(it.problem.clone()?.on(ObjectId::ferry("Catalog", name))));
    plan.problems = unloaded.collect();
    let names = whole.iter().chain(&outcome.stages).map(|stage| &stage.extension);
    for name in BTreeSet::from_iter(names.chain(snapshot.extensions.keys()).chain(end.extensions.keys())) {
        let (taken, all) = (of(&outcome.stages, name), of(&whole, name));
        let is_beyond = |it: &&Stage| taken.iter().all(|other| key(other) != key(it));
        let beyond = all
            .iter()
            .copied()
            .skip_while(|it| !is_beyond(it))
            .filter(|_| taken.iter().zip(&all).all(|(a, b)| key(a) == key(b)));
        let path = Vec::from_iter(taken.iter().copied().chain(beyond));
        let (extension, installed) = (
            end.extensions.get(name).or(snapshot.extensions.get(name)),
            snapshot.records.get(name).and_then(|it| it.installed.as_ref()),
        );
        let Some(spec) = extension.map(|it| &it.spec).or(path.first().map(|it| &it.spec)) else { continue };
        let version = |snapshot: &Snapshot| Some(snapshot.records.get(name)?.installed.as_ref()?.version.clone());
        let mut operator = Operator {
            extension: name.clone(),
            dependency_of: spec.created_for.clone().filter(|_| extension.is_none_or(|it| is_automatic(it))),
            from: version(&snapshot),
            to: version(&end),
            is_removed: !end.extensions.contains_key(name) && (extension.is_some() || !taken.is_empty()),
            depends_on_timing: racing.contains(name),
            needs: solution.dependencies(name).into_iter().map(str::to_owned).collect(),
            update: extension
                .and_then(|it| approval::newest_update(&View::new(&end, name, it), solution.carried.get(name))),
            ..Operator::default()
        };
        let is_changed = live.extensions.get(name).is_some_and(|it| it.spec != *spec);
        let applied = |spec| {
            Some(Stage {
                extension: name.clone(),
                spec,
                revision: repair::revision(
                    live.records.get(name)?,
                    &snapshot.catalogs,
                    &live.extensions.get(name)?.spec,
                )?,
            })
        };
        let (mut before, mut after) = (Powers::default(), None);
        if let Some(now) =
            live.extensions.get(name).and_then(|it| applied(it.spec.clone())).filter(|_| is_changed || !path.is_empty())
        {
            before = checker.powers(&now, &Purpose::Repair { is_ready: true }).await.unwrap_or_default();
        }
        // With no step, other settings apply to the version that runs.
        if let Some(anew) =
            applied(spec.clone()).filter(|_| is_changed && taken.is_empty() && installed.is_some() && !spec.paused)
        {
            let checked = checker.preflight(&anew, &Purpose::Reconfigure).await;
            operator.problems.extend(checked.holds);
            after = checked.powers;
            operator.is_reconfigured = after.as_ref().is_some_and(|_| {
                settings(spec) != live.extensions.get(name).map(|it| settings(&it.spec)).unwrap_or_default()
            });
        }
        let mut on_the_way = Powers::default();
        for (at, stage) in path.iter().enumerate() {
            let Some(Checked { powers, holds, doubts }) = checker.checked.get(&key(stage)) else { continue };
            let (version, holds, doubts) = (stage.revision.version.clone(), holds.clone(), doubts.clone());
            operator.path.push(Step { version, is_taken: at < taken.len(), holds, doubts });
            let powers = powers
                .clone()
                .unwrap_or_else(|| Powers::unknown(&format!("what {} asks for is not known", stage.revision.version)));
            on_the_way.absorb(after.replace(powers).unwrap_or_default());
        }
        if let Some(after) = after {
            operator.lost = if after.is_unknown() { Vec::new() } else { before.beyond(&after) };
            on_the_way.absorb(after);
            operator.gained = on_the_way.beyond(&before);
        }
        let is_shown = |problem: &Problem| operator.path.iter().any(|step| step.holds.contains(problem));
        let blockers =
            Vec::from_iter(outcome.blockers.get(name).into_iter().flatten().filter(|it| !is_shown(it)).cloned());
        operator.problems.extend(blockers);
        operator.warnings = outcome.warnings.get(name).cloned().unwrap_or_default();
        operator.warnings.retain(|it| !operator.problems.contains(it));
        plan.operators.push(operator);
    }
    plan
}

fn of<'a>(stages: &'a [Stage], name: &str) -> Vec<&'a Stage> {
    stages.iter().filter(|stage| stage.extension == name).collect()
}

impl Checker<'_> {
    fn target<'a>(&'a self, stage: &'a Stage, nothing: &'a Record) -> Target<'a> {
        Target {
            name: &stage.extension,
            spec: &stage.spec,
            record: self.records.get(&stage.extension).map_or(nothing, Arc::as_ref),
        }
    }

    async fn draft(&self, stage: &Stage, purpose: &Purpose) -> Option<(Powers, Vec<String>)> {
        let mut revision: Revision = stage.revision.clone();
        rollout::follow_default_mirror(&self.planner, &mut revision).await.ok()?;
        let change =
            Box::pin(self.planner.draft(self.target(stage, &Record::default()), revision, purpose)).await.ok()?;
        let crds = change.writes.iter().filter(|write| write.id.is_crd());
        let kinds = crds.map(|write| ferry_olm::json::text(&write.object["spec"]["names"]["kind"]).to_owned());
        let objects = Vec::from_iter(change.writes.iter().map(|write| write.object.clone()));
        Some((Powers::of(&objects, &stage.spec.namespace), kinds.collect()))
    }

    async fn powers(&self, stage: &Stage, purpose: &Purpose) -> Option<Powers> {
        Some(self.draft(stage, purpose).await?.0)
    }

    async fn holds(&self, stage: &Stage, purpose: &Purpose) -> Vec<Problem> {
        let tried = Box::pin(rollout::try_ahead(
            &self.planner,
            self.target(stage, &Record::default()),
            stage.revision.clone(),
            purpose,
        ))
        .await;
        tried.err().unwrap_or_default()
    }

    async fn preflight(&mut self, stage: &Stage, purpose: &Purpose) -> Checked {
        let (drafted, mut holds) = (self.draft(stage, purpose).await, self.holds(stage, purpose).await);
        let is_brought = |it: &Problem| {
            self.brought
                .iter()
                .any(|kind| it.object.as_ref().is_some_and(|object| object.starts_with(&format!("{kind}/"))))
        };
        let doubts = Vec::from_iter(holds.extract_if(.., |it| it.reason == Reason::APINotServed && is_brought(it)));
        let (powers, kinds) = drafted.unzip();
        self.brought.extend(kinds.into_iter().flatten());
        Checked { powers, holds, doubts }
    }

    /// Each step is held against the cluster of today, in which the steps before it have not been taken.
    async fn check(&mut self, stage: &Stage, follows_another: bool) {
        if self.checked.contains_key(&key(stage)) {
            return;
        }
        let mut checked = self.preflight(stage, &Purpose::Move(None)).await;
        // Only the converter of the step before can tell.
        checked
            .doubts
            .extend(checked.holds.extract_if(.., |it| follows_another && it.reason == Reason::StorageNotMigrated));
        // A CRD's change is judged at the step that brings it, where it may be accepted.
        let harm = |it: &Problem| {
            let what = it.message.split(". Edit or delete it").next().unwrap_or_default().to_owned();
            (stage.extension.clone(), it.object.clone(), what)
        };
        checked.holds.retain(|it| it.reason != Reason::UnsafeCRDChange || !self.named.contains(&harm(it)));
        let mut strict = stage.clone();
        strict.spec.updates.accept_crd_changes.clear();
        strict.spec.force.retain(|it| *it != Force::CrdSafety);
        let all = if strict.spec == stage.spec {
            checked.holds.clone()
        } else {
            self.holds(&strict, &Purpose::Move(None)).await
        };
        self.named.extend(all.iter().filter(|it| it.reason == Reason::UnsafeCRDChange).map(harm));
        self.checked.insert(key(stage), checked);
    }
}
