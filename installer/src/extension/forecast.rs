//! The versions that an Extension and its dependencies will pass through, if each becomes ready. Nothing here does I/O.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::dependencies;
use super::offer::View;
use super::solution::{Solution, World};
use super::step::Step;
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
pub fn forecast(mut world: World, name: &str, updates: bool) -> Forecast {
    let mut forecast = Forecast::default();
    let solution = world.solve();
    for (extension, spec) in sharing_account(&world, &solution, name) {
        let Some(record) = world.records.get(&extension) else { continue };
        let fallback = record.history.iter().find(|earlier| earlier.ready_at.is_some());
        let is_on_trial = record.installed.as_ref().is_some_and(|installed| installed.ready_at.is_none());
        for revision in record.installed.iter().chain(&record.target).chain(fallback.filter(|_| is_on_trial)) {
            forecast.stages.push(Stage {
                extension: extension.clone(),
                spec: spec.clone(),
                revision: revision.clone(),
            });
        }
    }
    for record in world.records.values_mut().map(Arc::make_mut) {
        record.installed = record.target.take().or(record.installed.take()).map(ready);
        record.hold = None;
    }
    edit(&mut world, name, |spec| spec.paused = false);
    forecast.obstacles = forecast.run(&mut world, name);
    if updates {
        for (extension, _) in sharing_account(&world, &world.solve(), name) {
            edit(&mut world, &extension, |spec| (spec.version, spec.updates.policy) = (None, UpdatePolicy::Automatic));
        }
        forecast.run(&mut world, name);
    }
    forecast
}

impl Forecast {
    /// Takes every Extension's steps until none is left, and returns what then blocks `name`.
    fn run(&mut self, world: &mut World, name: &str) -> Vec<Problem> {
        let mut obstacles = Vec::new();
        for _ in 0..MOST_ROUNDS {
            let solution = world.solve();
            let (mut created, mut moves) = (Vec::new(), Vec::new());
            obstacles.clear();
            for (other, extension) in &world.extensions {
                let (view, mut problems) = (View::new(world, other, extension), Vec::new());
                for dependency in dependencies::missing(world, &solution, other) {
                    dependency.map_or_else(|problem| problems.push(problem), |it| created.push(it));
                }
                match view.facts.next(view.offer(&solution), Duration::MAX, Timestamp::now()) {
                    Step::Apply(revision) => moves.push((other.clone(), *revision)),
                    Step::Blocked(blockers) => problems.extend(blockers),
                    Step::Keep(_) | Step::RollBack(..) => {}
                }
                obstacles.extend(problems.into_iter().filter(|_| other == name));
            }
            if created.is_empty() && moves.is_empty() {
                break;
            }
            let ours = sharing_account(world, &solution, name);
            world.extensions.extend(created.into_iter().map(|it| (it.name_any(), Arc::new(it))));
            for (extension, revision) in moves {
                if let Some((_, spec)) = ours.iter().find(|(it, _)| *it == extension) {
                    self.stages.push(Stage {
                        extension: extension.clone(),
                        spec: spec.clone(),
                        revision: revision.clone(),
                    });
                }
                Arc::make_mut(world.records.entry(extension).or_default()).install(ready(revision), Timestamp::now());
            }
        }
        obstacles
    }
}

fn ready(revision: Revision) -> Revision {
    Revision { ready_at: Some(Time(Timestamp::now())), ..revision }
}

fn edit(world: &mut World, name: &str, change: impl FnOnce(&mut ExtensionSpec)) {
    if let Some(extension) = world.extensions.get_mut(name) {
        change(&mut Arc::make_mut(extension).spec);
    }
}

/// The Extension, and the dependencies that have its account from it.
fn sharing_account(world: &World, solution: &Solution, name: &str) -> Vec<(String, ExtensionSpec)> {
    let namespace = world.extensions.get(name).map(|it| &it.spec.namespace);
    let shared = world.extensions.iter().filter(|(other, it)| {
        let serves_it = |package| dependencies::written_dependants(world, solution, package).contains_key(name);
        *other == name
            || dependencies::is_automatic(it)
                && Some(&it.spec.namespace) == namespace
                && it.spec.package.as_deref().is_some_and(serves_it)
    });
    shared.map(|(name, it)| (name.clone(), it.spec.clone())).collect()
}

/// Takes `revision`, which `spec.bundle` stands for, as the version that the Extension is going to.
pub fn with_bundle(world: &mut World, extension: &Extension, revision: Revision) {
    let revision = Revision { chosen_by: super::step::choice(&extension.spec), ..revision };
    Arc::make_mut(world.records.entry(extension.name_any()).or_default()).target = Some(revision);
}
