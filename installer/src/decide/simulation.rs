//! Runs the controller's decisions ahead, on a copy of the cluster in which each version becomes ready.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::decision::{self, Action, Rollout};
use super::snapshot::Snapshot;
use super::solution::{self, Solution};
use super::view::View;
use crate::api::{ExtensionSpec, Problem, Revision, UpdatePolicy};

/// Far more steps than any upgrade graph has.
const MOST_ROUNDS: usize = 1000;

/// One version that is applied.
#[derive(Clone)]
pub struct Stage {
    pub extension: String,
    pub spec: ExtensionSpec,
    pub revision: Revision,
}

/// What only a look outside the snapshot can tell.
#[derive(Default)]
pub struct Given {
    /// What the `spec.bundle` of an Extension holds.
    pub bundles: BTreeMap<String, Result<Revision, Vec<Problem>>>,
    /// Why a version fails its preflight, by its Extension and its bundle's image.
    pub holds: BTreeMap<(String, String), Vec<Problem>>,
}

#[derive(Default)]
pub struct Outcome {
    /// In order.
    pub stages: Vec<Stage>,
    /// By Extension: what keeps it from its spec in the end.
    pub blockers: BTreeMap<String, Vec<Problem>>,
    /// The same for what keeps updates away.
    pub warnings: BTreeMap<String, Vec<Problem>>,
    /// The dependencies that nothing needs in the end.
    pub unneeded: BTreeSet<String>,
}

/// Goes to when all manifests have arrived, and what is being applied is ready.
pub fn settle(snapshot: &mut Snapshot) {
    snapshot.now = Timestamp::MAX;
    for record in snapshot.records.values_mut().map(Arc::make_mut) {
        record.installed = record.target.take().or(record.installed.take()).map(ready);
    }
}

/// Takes every Extension's steps until none is left.
pub fn run(snapshot: &mut Snapshot, given: &Given) -> Outcome {
    let mut stages = Vec::new();
    for _ in 0..MOST_ROUNDS {
        snapshot.extensions.keys().for_each(|it| _ = snapshot.records.entry(it.clone()).or_default());
        let bundle_of = |snapshot: &Snapshot, name: &String| {
            View::new(snapshot, name, snapshot.extensions.get(name)?)
                .bundle_to_read()
                .and(given.bundles.get(name).cloned())
        };
        let next = given
            .bundles
            .keys()
            .filter_map(|name| Some((name.clone(), bundle_of(snapshot, name)?.ok()?.catalog_entry()?.into())));
        snapshot.next_bundles = next.collect();
        let (before, solution) = (snapshot.clone(), solve(snapshot));
        let (mut outcome, mut has_changed) = (Outcome::default(), false);
        for (name, extension) in before.extensions.iter().filter(|(_, it)| it.metadata.deletion_timestamp.is_none()) {
            let decision = decision::decide(&View::new(&before, name, extension), &solution, bundle_of(&before, name));
            outcome.blockers.insert(name.clone(), decision.blockers().to_vec());
            outcome.warnings.insert(name.clone(), decision.updates.warnings);
            for action in decision.actions {
                match action {
                    Action::CreateDependency(it) => _ = snapshot.extensions.insert(it.name_any(), it.into()),
                    Action::SetAccount(account) => edit(snapshot, name, |it| it.service_account = Some(account)),
                    Action::SetManual => edit(snapshot, name, |it| it.updates.policy = UpdatePolicy::Manual),
                    Action::RollOut(rollout) => {
                        let holds = given.holds_of(name, &rollout);
                        if !holds.is_empty() {
                            outcome.blockers.insert(name.clone(), holds);
                            continue;
                        }
                        stages.push(Stage {
                            extension: name.clone(),
                            spec: extension.spec.clone(),
                            revision: rollout.revision.clone(),
                        });
                        let record = Arc::make_mut(snapshot.records.entry(name.clone()).or_default());
                        record.install(ready(rollout.revision), before.now);
                    }
                    // It does nothing else while it is removed.
                    Action::DeleteIfUnused(_) => {
                        outcome.unneeded.insert(name.clone());
                        break;
                    }
                    Action::AddFinalizer | Action::Maintain(_) | Action::Uninstall | Action::Stop(_) => continue,
                }
                has_changed = true;
            }
        }
        if !has_changed {
            return Outcome { stages, ..outcome };
        }
    }
    Outcome { stages, ..Outcome::default() }
}

impl Given {
    /// As in the controller, a joint step begins only if each member passes.
    fn holds_of(&self, name: &str, rollout: &Rollout) -> Vec<Problem> {
        let of = |name: &str, revision: &Revision| {
            self.holds.get(&(name.to_owned(), revision.image.clone())).cloned().unwrap_or_default()
        };
        let others = rollout.companions.iter().flat_map(|other| {
            let name = other.extension.name_any();
            Vec::from_iter(decision::held_by(&name, of(&name, &other.revision)))
        });
        of(name, &rollout.revision).into_iter().chain(others).collect()
    }
}

pub fn solve(snapshot: &Snapshot) -> Solution {
    solution::solve(snapshot, |_| true)
}

fn ready(revision: Revision) -> Revision {
    Revision { ready_at: Some(Time(Timestamp::MAX)), ..revision }
}

pub fn edit(snapshot: &mut Snapshot, name: &str, change: impl FnOnce(&mut ExtensionSpec)) {
    if let Some(extension) = snapshot.extensions.get_mut(name) {
        change(&mut Arc::make_mut(extension).spec);
    }
}
