//! Asks the resolver, or the registry for `spec.bundle`, what an Extension should be next.

use std::sync::Arc;
use std::time::Duration;

use ferry_report::some_of;
use jiff::Timestamp;

use super::offer::{self, View};
use super::solution::{Solution, World};
use super::step::{self, Offer, Step};
use super::{Pass, dependencies, desired};
use crate::api::{Access, Force, ObjectId, Problem, Revision};
use crate::mirrors;
use crate::settings::Settings;

/// Remembers the last solution, which serves every Extension until something changes.
#[derive(Default)]
pub struct Solver(tokio::sync::Mutex<Option<(String, Arc<Solution>)>>);

impl Solver {
    async fn solve(&self, world: &World) -> Arc<Solution> {
        let (fingerprint, mut last) = (world.fingerprint(), self.0.lock().await);
        if let Some((_, solution)) = last.as_ref().filter(|(known, _)| *known == fingerprint) {
            return solution.clone();
        }
        let world = world.clone();
        let solution = Arc::new(crate::blocking(move || world.solve()).await);
        *last = Some((fingerprint, solution.clone()));
        solution
    }
}

impl Pass<'_> {
    /// Decides the next step, and sees to the Extensions that it needs.
    pub(super) async fn next_step(&mut self, timeout: Duration) -> Result<Step, Vec<Problem>> {
        let (cluster, spec, world) = (&self.context.cluster, &self.extension.spec, self.world());
        let solution = self.context.solver.solve(&world).await;
        let view = View::new(&world, self.name, &self.extension);
        self.found.available_updates = view.available_updates();
        self.found.deprecations = view.deprecations();
        self.found.about_updates = view.warnings(&solution);
        self.found.dependencies = solution.dependencies(self.name).into_iter().map(str::to_owned).collect();
        self.context.set_peers(self.name, self.found.dependencies.iter().cloned().collect());

        if !spec.paused && dependencies::is_orphan(&world, &solution, self.name) {
            cluster.delete(&self.id()).await.map_err(Problem::from)?;
            return Err(vec![Problem::new("Terminating", "no Extension needs it any more, so it is being removed.")]);
        }
        for dependency in dependencies::missing(&world, &solution, self.name, spec).iter().filter(|_| !spec.paused) {
            let id = ObjectId::of(dependency);
            match cluster.create(dependency).await {
                Ok(_) => self.event("Normal", "DependencyCreated", &format!("Created {id}")).await,
                Err(error) if error.code() == Some(409) => {}
                Err(error) => return Err(error.on(&id).into()),
            }
        }

        let offer = match &spec.bundle {
            Some(_) if view.facts.standing().is_some_and(|it| it.chosen_by == step::choice(spec)) => Offer::Stay,
            Some(image) => self.offer_of_bundle(image).await.unwrap_or_else(Offer::Refused),
            None => view.offer(&solution),
        };
        Ok(view.facts.next(offer, timeout, Timestamp::now()))
    }

    async fn offer_of_bundle(&self, image: &str) -> Result<Offer, Vec<Problem>> {
        let settings = Settings::read(&self.context.cluster, &self.context.namespace, &Access::default()).await?;
        let access = Access { mirrors: Vec::from_iter(settings.default_mirror()), ..Access::default() };
        let image = mirrors::parse(image)?;
        let (digest, bundle) =
            desired::read_bundle(&settings.registries()?, &mirrors::require(&access.mirrors, &image)?).await?;
        let revision = offer::of_bundle(self.name, &bundle, &image.with_digest(digest).to_string());
        let revision = revision.map_err(|faults| desired::problems("BundleInvalid", &faults))?;
        Ok(Offer::Move(Box::new(Revision { access, ..revision })))
    }

    pub(super) async fn check_no_dependants(&self) -> Result<(), Problem> {
        let world = self.world();
        let solution = self.context.solver.solve(&world).await;
        let dependants = dependencies::dependants(&world, &solution, self.name);
        if dependants.is_empty() || self.extension.spec.force.contains(&Force::Dependencies) {
            return Ok(());
        }
        let message = format!(
            "it keeps running for {}. Remove that first, or add Dependencies to spec.force.",
            some_of(dependants, 5)
        );
        Err(Problem::new("StillNeeded", message))
    }
}
