//! Asks the resolver, or the registry for `spec.bundle`, what an Extension should be next.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::bundles::{self, Bundles};
use super::joint::Companion;
use super::offer::{self, View};
use super::solution::{Solution, World};
use super::step::{self, Offer, Step};
use super::{Pass, dependencies, desired};
use crate::api::{Access, Extension, ObjectId, Problem, Revision, UpdatePolicy};
use crate::cluster::Cluster;
use crate::mirrors;
use crate::objects::crds::resources;
use crate::objects::guard::{self, Reason};
use crate::objects::olm::Olm;
use crate::objects::owner_of;
use crate::settings::Settings;

/// What all Extensions' passes remember together.
#[derive(Default)]
pub struct Solver {
    /// The last solution, which serves every Extension until something changes.
    last: tokio::sync::Mutex<Option<(u64, Arc<Solution>)>>,
    pub(super) olm: Olm,
    pub(super) bundles: Bundles,
}

impl Solver {
    pub(super) async fn solve(&self, world: &World) -> Arc<Solution> {
        let (fingerprint, mut last) = (world.fingerprint(), self.last.lock().await);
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
    /// Decides the next step and who else takes it, and sees to the Extensions that it needs.
    pub(super) async fn next_step(&mut self, timeout: Duration) -> Result<(Step, Vec<Companion>), Vec<Problem>> {
        let (spec, world) = (&self.extension.spec, self.world());
        let solution = self.context.solver.solve(&world).await;
        let view = View::new(&world, self.name, &self.extension);
        self.found.available_updates = view.available_updates();
        self.found.deprecations = view.deprecations();
        self.found.about_updates = view.warnings(&solution);
        self.found.dependencies = solution.dependencies(self.name).into_iter().map(str::to_owned).collect();
        self.context.set_peers(self.name, view.peers(&solution));

        if !spec.paused && dependencies::is_orphan(&world, &solution, self.name) {
            let notice = self.leave_unless_used(&world, &solution).await?;
            self.found.warnings.extend(Some(notice).filter(|it| !self.found.warnings.contains(it)));
        }
        let missing = if spec.paused { Vec::new() } else { dependencies::missing(&world, &solution, self.name) };
        let is_early = !spec.paused && world.expects_more(&self.extension);
        self.awaits_manifests = is_early && (missing.iter().any(Result::is_ok) || view.may_disappoint(&solution));
        let obstacles =
            if spec.paused { Vec::new() } else { self.tend_dependencies(&world, &solution, missing).await? };
        let offer = match &spec.bundle {
            Some(_) if view.facts.standing().is_some_and(|it| it.chosen_by == step::choice(spec)) => Offer::Stay,
            Some(image) => revision_of_image(&self.context.cluster, &self.context.namespace, self.name, image)
                .await
                .map_or_else(Offer::Refused, |revision| view.offer_bundle(&solution, revision)),
            None if self.awaits_manifests => {
                let message = "it waits a moment, for its dependencies and its dependants to be written too.";
                Offer::Refused(vec![Problem::new("DependencyPending", message)])
            }
            None => view.offer(&solution),
        };
        let offer = match offer {
            _ if obstacles.is_empty() => offer,
            Offer::Refused(problems) => Offer::Refused([obstacles, problems].concat()),
            _ => Offer::Refused(obstacles),
        };
        // One whose record has yet to be read or recovered may run already, and need this version.
        let is_anyone_unknown = world.extensions.keys().any(|other| !world.records.contains_key(other));
        let offer = match offer {
            Offer::Move(_) if is_anyone_unknown && self.record.installed.is_some() => {
                self.awaits_manifests = true;
                Offer::Refused(vec![Problem::new("DependencyPending", "it waits until each Extension has been read.")])
            }
            offer => offer,
        };
        let step = view.facts.next(offer, timeout, Timestamp::now());
        Ok(match world.companions(&solution, self.name, &step) {
            Ok(companions) => (step, companions),
            Err(problems) => (Step::Blocked(problems), Vec::new()),
        })
    }

    /// Deletes this dependency, which no Extension needs. Returns why it stays instead.
    async fn leave_unless_used(&self, world: &World, solution: &Solution) -> Result<Problem, Problem> {
        let (cluster, users) = (&self.context.cluster, dependencies::with_users(solution, self.name));
        // The Extension that takes its place will serve its resources.
        for user in users.into_iter().filter(|_| !solution.superseded.contains(self.name)) {
            for crd in world.records.get(user).iter().flat_map(|record| record.crds()) {
                let why = match resources::any_of(cluster, crd, |live| owner_of(live) != Some(user)).await {
                    Ok(None) => continue,
                    Ok(Some(resource)) => format!("there are resources such as {resource}"),
                    Err(error) => format!("the resources of {crd} cannot be read ({error})"),
                };
                let message = format!("no Extension needs it any more, but it stays while {why}.");
                return Ok(Problem::new("HasResources", message));
            }
        }
        // Someone may have taken it over since it was read.
        guard::delete(cluster, &self.id(), Reason::Unneeded(&self.extension.metadata)).await?;
        Err(Problem::new("Terminating", "no Extension needs it any more, so it is being removed."))
    }

    /// Looks after this Extension if it is a dependency, and creates those that it needs. Returns why one cannot be.
    async fn tend_dependencies(
        &self,
        world: &World,
        solution: &Solution,
        missing: Vec<Result<Extension, Problem>>,
    ) -> Result<Vec<Problem>, Problem> {
        let (cluster, metadata) = (&self.context.cluster, &self.extension.metadata);
        if let Some(account) = dependencies::new_account(world, solution, &self.extension)? {
            let version = json!({"resourceVersion": metadata.resource_version});
            cluster.merge(&self.id(), &json!({"metadata": version, "spec": {"serviceAccount": account}})).await?;
            return Err(Problem::new("DependencyPending", format!("it changes to its dependants' account {account}.")));
        }
        if self.record.inherited_manual && self.extension.spec.updates.policy != UpdatePolicy::Manual {
            let version = json!({"resourceVersion": metadata.resource_version});
            cluster.merge(&self.id(), &json!({"metadata": version, "spec": {"updates": {"policy": "Manual"}}})).await?;
            return Err(Problem::new("DependencyPending", "it gets back the Manual policy that it had before."));
        }
        let mut obstacles = Vec::new();
        for dependency in missing {
            let dependency = match dependency {
                Ok(_) if self.awaits_manifests => continue,
                Ok(dependency) => json!(dependency),
                Err(obstacle) => {
                    obstacles.push(obstacle);
                    continue;
                }
            };
            let id = ObjectId::of(&dependency);
            match cluster.create(&dependency).await {
                Ok(_) => self.event("Normal", "DependencyCreated", &format!("Created {id}")).await,
                Err(error) if error.code() == Some(409) => {}
                Err(error) => return Err(error.on(&id)),
            }
        }
        Ok(obstacles)
    }
}

/// How the images of `spec.bundle` are reached.
pub fn default_access(settings: &Settings) -> Access {
    Access { mirrors: Vec::from_iter(settings.default_mirror()), ..Access::default() }
}

/// The version that `spec.bundle` stands for. `namespace` is the installer's own.
pub async fn revision_of_image(
    cluster: &Cluster,
    namespace: &str,
    extension: &str,
    image: &str,
) -> Result<Revision, Vec<Problem>> {
    let settings = Settings::read(cluster, namespace, &Access::default()).await?;
    let access = default_access(&settings);
    let image = mirrors::parse(image)?;
    let fetched = bundles::fetch(&settings.registries()?, &mirrors::require(&access.mirrors, &image)?).await?;
    let revision = offer::of_bundle(extension, &fetched.bundle, &image.with_digest(fetched.digest).to_string());
    Ok(Revision { access, ..revision.map_err(|faults| desired::problems("BundleInvalid", &faults))? })
}
