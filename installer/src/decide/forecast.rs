//! The versions that an Extension and its dependencies will pass through, if each becomes ready.

use super::takeover::is_automatic;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::decision::{self, Action};
use super::snapshot::Snapshot;
use super::solution::{self, Solution};
use super::view::View;
use super::{dependencies, spec};
use crate::api::{Extension, ExtensionSpec, Problem, Revision, UpdatePolicy};

/// Far more steps than any upgrade graph has.
const MOST_ROUNDS: usize = 1000;

/// One version that is applied with the Extension's account.
pub struct Stage {
    pub extension: String,
    pub spec: ExtensionSpec,
    pub revision: Revision,
}

#[derive(Default)]
pub struct Forecast {
    pub stages: Vec<Stage>,
    /// What keeps the Extension from getting where its spec asks.
    pub obstacles: Vec<Problem>,
}

/// With `updates`, it goes on to the versions that only `spec.version` or a missing approval keeps away.
pub fn forecast(mut snapshot: Snapshot, name: &str, updates: bool) -> Forecast {
    let mut forecast = Forecast::default();
    for (extension, spec) in sharing_account(&snapshot, &solve(&snapshot), name) {
        let Some(record) = snapshot.records.get(&extension) else { continue };
        let fallback = record.last_ready();
        let is_on_trial = record.installed.as_ref().is_some_and(|installed| installed.ready_at.is_none());
        for revision in record.installed.iter().chain(&record.target).chain(fallback.filter(|_| is_on_trial)) {
            forecast.stages.push(Stage {
                extension: extension.clone(),
                spec: spec.clone(),
                revision: revision.clone(),
            });
        }
    }
    // By then all manifests have arrived.
    snapshot.now = Timestamp::MAX;
    for record in snapshot.records.values_mut().map(Arc::make_mut) {
        record.installed = record.target.take().or(record.installed.take()).map(ready);
        (record.hold, record.inherited_manual) = (None, false);
    }
    edit(&mut snapshot, name, |spec| spec.paused = false);
    forecast.obstacles = forecast.run(&mut snapshot, name);
    if updates {
        for (extension, _) in sharing_account(&snapshot, &solve(&snapshot), name) {
            edit(&mut snapshot, &extension, |spec| {
                (spec.version, spec.updates.policy) = (None, UpdatePolicy::Automatic)
            });
        }
        forecast.run(&mut snapshot, name);
    }
    forecast
}

impl Forecast {
    /// Takes every Extension's steps until none is left, and returns what then blocks `name`.
    fn run(&mut self, snapshot: &mut Snapshot, name: &str) -> Vec<Problem> {
        let mut obstacles = Vec::new();
        for _ in 0..MOST_ROUNDS {
            snapshot.extensions.keys().for_each(|it| _ = snapshot.records.entry(it.clone()).or_default());
            let (before, solution, mut has_changed) = (snapshot.clone(), solve(snapshot), false);
            let ours = sharing_account(&before, &solution, name);
            for (other, extension) in
                before.extensions.iter().filter(|(_, it)| it.metadata.deletion_timestamp.is_none())
            {
                let decision = decision::decide(&View::new(&before, other, extension), &solution, None);
                if other == name {
                    obstacles = decision.blockers().to_vec();
                }
                for action in decision.actions {
                    match action {
                        Action::CreateDependency(it) => _ = snapshot.extensions.insert(it.name_any(), it.into()),
                        Action::SetAccount(account) => edit(snapshot, other, |it| it.service_account = Some(account)),
                        Action::RollOut(rollout) => {
                            let stage =
                                |(extension, spec)| Stage { extension, spec, revision: rollout.revision.clone() };
                            self.stages.extend(ours.iter().find(|(it, _)| it == other).cloned().map(stage));
                            let record = Arc::make_mut(snapshot.records.entry(other.clone()).or_default());
                            record.install(ready(rollout.revision), before.now);
                        }
                        _ => continue,
                    }
                    has_changed = true;
                }
            }
            if !has_changed {
                break;
            }
        }
        obstacles
    }
}

fn solve(snapshot: &Snapshot) -> Solution {
    solution::solve(snapshot, |_| true)
}

fn ready(revision: Revision) -> Revision {
    Revision { ready_at: Some(Time(Timestamp::MAX)), ..revision }
}

fn edit(snapshot: &mut Snapshot, name: &str, change: impl FnOnce(&mut ExtensionSpec)) {
    if let Some(extension) = snapshot.extensions.get_mut(name) {
        change(&mut Arc::make_mut(extension).spec);
    }
}

/// The Extension, and the dependencies that have its account from it.
fn sharing_account(snapshot: &Snapshot, solution: &Solution, name: &str) -> Vec<(String, ExtensionSpec)> {
    let namespace = snapshot.extensions.get(name).map(|it| &it.spec.namespace);
    let shared = snapshot.extensions.iter().filter(|(other, it)| {
        let serves_it = |package| dependencies::written_dependants(snapshot, solution, package).contains_key(name);
        *other == name
            || is_automatic(it)
                && Some(&it.spec.namespace) == namespace
                && it.spec.package.as_deref().is_some_and(serves_it)
    });
    shared.map(|(name, it)| (name.clone(), it.spec.clone())).collect()
}

/// Takes `revision`, which `spec.bundle` stands for, as the version that the Extension is going to.
pub fn with_bundle(snapshot: &mut Snapshot, extension: &Extension, revision: Revision) {
    let revision = Revision { chosen_by: spec::choice(&extension.spec), ..revision };
    Arc::make_mut(snapshot.records.entry(extension.name_any()).or_default()).target = Some(revision);
}
