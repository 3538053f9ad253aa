//! The versions that an Extension's account is used for, if each becomes ready.

use std::sync::Arc;

use kube::ResourceExt;

use super::simulation::{self, Given, Stage, edit, solve};
use super::snapshot::Snapshot;
use super::solution::Solution;
use super::takeover::is_automatic;
use super::{dependencies, spec};
use crate::api::{Extension, ExtensionSpec, Problem, Revision, UpdatePolicy};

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
    simulation::settle(&mut snapshot);
    for record in snapshot.records.values_mut().map(Arc::make_mut) {
        (record.hold, record.inherited_manual) = (None, false);
    }
    edit(&mut snapshot, name, |spec| spec.paused = false);
    forecast.obstacles = forecast.run(&mut snapshot, name);
    if updates {
        for (extension, _) in sharing_account(&snapshot, &solve(&snapshot), name) {
            edit(&mut snapshot, &extension, |spec| {
                (spec.version, spec.updates.policy) = (None, UpdatePolicy::Automatic);
                // Or it would go back to the policy of another dependant.
                spec.created_for = spec.created_for.as_ref().map(|_| name.to_owned());
            });
        }
        forecast.run(&mut snapshot, name);
    }
    forecast
}

impl Forecast {
    /// Takes every Extension's steps until none is left, and returns what then blocks `name`.
    fn run(&mut self, snapshot: &mut Snapshot, name: &str) -> Vec<Problem> {
        let mut ours = sharing_account(snapshot, &solve(snapshot), name);
        let mut outcome = simulation::run(snapshot, &Given::default());
        ours.extend(sharing_account(snapshot, &solve(snapshot), name));
        // A dependency may be needed by no more than a step on the way.
        let is_ours = |stage: &Stage| {
            stage.spec.created_for.as_deref() == Some(name) || ours.iter().any(|(it, _)| *it == stage.extension)
        };
        let namespace = snapshot.extensions.get(name).map(|it| &it.spec.namespace);
        self.stages.extend(
            outcome.stages.into_iter().filter(|stage| is_ours(stage) && Some(&stage.spec.namespace) == namespace),
        );
        outcome.blockers.remove(name).unwrap_or_default()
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
