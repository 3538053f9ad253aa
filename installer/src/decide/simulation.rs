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
use crate::api::{ExtensionSpec, ObjectId, Problem, Revision};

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
    /// Why a dependency that nothing needs is kept, by the Extension and the CRD that has resources.
    pub in_use: BTreeMap<(String, ObjectId), Problem>,
}

#[derive(Default)]
pub struct Outcome {
    /// In order.
    pub stages: Vec<Stage>,
    /// By Extension: what keeps it from its spec in the end.
    pub blockers: BTreeMap<String, Vec<Problem>>,
    /// The same for what keeps updates away.
    pub warnings: BTreeMap<String, Vec<Problem>>,
    /// The Extensions that had to reckon with another on the way.
    pub tied: BTreeSet<String>,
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
    run_only(snapshot, given, &|_| true)
}

/// The same while all others stand still.
pub fn run_only(snapshot: &mut Snapshot, given: &Given, moves: &dyn Fn(&str) -> bool) -> Outcome {
    let (mut stages, mut tied) = (Vec::new(), BTreeSet::new());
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
        for (name, extension) in before.extensions.iter().filter(|(name, _)| moves(name)) {
            let view = View::new(&before, name, extension);
            let decision = decision::decide(&view, &solution, bundle_of(&before, name));
            if !view.is_deleted() {
                outcome.blockers.insert(name.clone(), decision.blockers().to_vec());
            }
            tied.extend(decision.peers.into_iter().flat_map(|peer| [name.clone(), peer]));
            let warnings = outcome.warnings.entry(name.clone()).or_default();
            warnings.extend(decision.updates.warnings);
            for action in decision.actions {
                match action {
                    Action::CreateDependency(it) => _ = snapshot.extensions.insert(it.name_any(), it.into()),
                    Action::SetAccount(account) => edit(snapshot, name, |it| it.service_account = Some(account)),
                    Action::SetPolicy(policy) => {
                        edit(snapshot, name, |it| it.updates.policy = policy);
                        Arc::make_mut(snapshot.records.entry(name.clone()).or_default()).note_new_policy(policy);
                    }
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
                    Action::DeleteIfUnused(crds) => {
                        // One that is kept runs on, and takes its updates.
                        if let Some(why) = given.keeps(&crds) {
                            warnings.push(why.clone());
                            continue;
                        }
                        let mut deleted = extension.clone();
                        Arc::make_mut(&mut deleted).metadata.deletion_timestamp = Some(Time(before.now));
                        snapshot.extensions.insert(name.clone(), deleted);
                        has_changed = true;
                        break;
                    }
                    Action::Uninstall => _ = (snapshot.extensions.remove(name), snapshot.records.remove(name)),
                    Action::AddFinalizer | Action::Maintain(_) | Action::Stop(_) => continue,
                }
                has_changed = true;
            }
        }
        if !has_changed {
            return Outcome { stages, tied, ..outcome };
        }
    }
    Outcome { stages, tied, ..Outcome::default() }
}

impl Given {
    pub fn keeps(&self, crds: &[(String, ObjectId)]) -> Option<&Problem> {
        crds.iter().find_map(|crd| self.in_use.get(crd))
    }

    /// As in the controller, a joint step begins only if each member passes.
    pub fn holds_of(&self, name: &str, rollout: &Rollout) -> Vec<Problem> {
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
