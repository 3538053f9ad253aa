//! What to do next for one Extension.
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ferry_report::some_of;

use super::solution::Solution;
use super::step::{ExtensionState, Offer, Step};
use super::tenants::audience::Audience;
use super::updates::UpdateStatus;
use super::view::View;
use super::{arrivals, dependencies, joint, offer, spec};
use crate::api::{Extension, FailedUpdate, Force, ObjectId, Problem, Reason, Record, Revision, UpdatePolicy};

/// One thing to do. If it fails, those after it are left out.
#[derive(Debug)]
pub enum Action {
    /// Delete this dependency, unless one of these CRDs has a resource that the Extension beside it did not ship.
    DeleteIfUnused(Vec<(String, ObjectId)>),
    /// Give this dependency its dependants' account.
    SetAccount(String),
    /// Give this dependency its dependants' update policy.
    SetPolicy(UpdatePolicy),
    CreateDependency(Box<Extension>),
    AddFinalizer,
    RollOut(Box<Rollout>),
    /// Keep the installed version in repair. The problems say why the spec is not met.
    Maintain(Vec<Problem>),
    Uninstall,
    /// Change nothing more, for this reason.
    Stop(Problem),
}

/// A move to another version.
#[derive(Debug)]
pub struct Rollout {
    pub revision: Revision,
    pub is_rollback: bool,
    /// The update that it takes back, if that is this Extension's own.
    pub failed: Option<FailedUpdate>,
    /// The others that have to pass their preflight first.
    pub companions: Vec<Companion>,
}

/// Another member of a joint step, with the version that it goes to.
#[derive(Debug)]
pub struct Companion {
    pub extension: Arc<Extension>,
    pub record: Record,
    pub revision: Revision,
}

#[derive(Default)]
pub struct Decision {
    /// In order.
    pub actions: Vec<Action>,
    pub updates: UpdateStatus,
    /// The Extensions that provide what this one needs.
    pub dependencies: Vec<String>,
    /// The Extensions whose changes can change the next decision.
    pub peers: BTreeSet<String>,
    /// Whether it has put off a choice that a further manifest could change.
    pub awaits_manifests: bool,
}

/// `bundle` is what [`View::bundle_to_read`] stands for.
pub fn decide(view: &View, solution: &Solution, bundle: Option<Result<Revision, Vec<Problem>>>) -> Decision {
    let mut decision = Decision { peers: peers(view, solution), ..Decision::default() };
    let outcome =
        if view.is_deleted() { decision.remove(view, solution) } else { decision.advance(view, solution, bundle) };
    decision.actions.extend(outcome.err().map(Action::Stop));
    decision
}

impl Decision {
    /// Why the spec is not met, even if each action succeeds.
    pub fn blockers(&self) -> &[Problem] {
        match self.actions.last() {
            Some(Action::Maintain(problems)) => problems,
            Some(Action::Stop(problem)) => std::slice::from_ref(problem),
            _ => &[],
        }
    }

    pub fn rollout(&self) -> Option<&Rollout> {
        self.actions.iter().find_map(|action| if let Action::RollOut(it) = action { Some(&**it) } else { None })
    }

    fn remove(&mut self, view: &View, solution: &Solution) -> Result<(), Problem> {
        let (snapshot, spec) = (view.snapshot, view.state.spec);
        if spec.paused {
            return Err(Problem::new(Reason::Paused, "it is not removed while spec.paused is set."));
        }
        spec::refusal(spec, snapshot.requires_account && !view.state.record.inventory.is_empty())
            .map_or(Ok(()), Err)?;
        let dependants = dependencies::dependants(snapshot, solution, view.name);
        self.actions.push(if dependants.is_empty() || spec.force.contains(&Force::Dependencies) {
            Action::Uninstall
        } else {
            let advice = "Remove that first, or add Dependencies to spec.force.";
            let message = format!("it keeps running for {}. {advice}", some_of(dependants, 5));
            Action::Maintain(Problem::new(Reason::StillNeeded, message).into())
        });
        Ok(())
    }

    fn advance(
        &mut self,
        view: &View,
        solution: &Solution,
        bundle: Option<Result<Revision, Vec<Problem>>>,
    ) -> Result<(), Problem> {
        let (snapshot, spec) = (view.snapshot, view.state.spec);
        spec.visible_in.iter().try_for_each(|selector| Audience::selected(selector).map(drop))?;
        let timeout = spec::timeout(spec)?;
        spec::refusal(spec, snapshot.requires_account).map_or(Ok(()), Err)?;
        self.updates = UpdateStatus::of(view, solution);
        self.dependencies = solution.dependencies(view.name).into_iter().map(str::to_owned).collect();
        if spec.paused {
            return Ok(());
        }
        self.tend_dependency(view, solution)?;
        let obstacles = self.create_dependencies(view, solution);
        let pending = |why| Offer::Refused(Problem::new(Reason::DependencyPending, why).into());
        let offer = match bundle {
            Some(read) => read.map_or_else(Offer::Refused, |revision| offer::offer_bundle(view, solution, revision)),
            None if spec.bundle.is_some() => Offer::Stay,
            None if self.awaits_manifests => {
                pending("it waits a moment, for its dependencies and its dependants to be written too.")
            }
            None => offer::offer(view, solution),
        };
        // One whose record has yet to be read or recovered may run already, and need this version.
        let is_anyone_unknown = snapshot.extensions.keys().any(|other| !snapshot.records.contains_key(other));
        let offer = match offer {
            Offer::Refused(problems) => Offer::Refused([obstacles, problems].concat()),
            _ if !obstacles.is_empty() => Offer::Refused(obstacles),
            Offer::Move(_) if is_anyone_unknown && view.state.record.installed.is_some() => {
                self.awaits_manifests = true;
                pending("it waits until each Extension has been read.")
            }
            offer => offer,
        };
        let step = view.state.next(offer, timeout, snapshot.now);
        let action = match (companions(view, solution, &step), step) {
            (Err(problems), _) | (_, Step::Blocked(problems)) => Action::Maintain(problems),
            (_, Step::Keep(warnings)) => {
                self.updates.warnings.extend(warnings);
                Action::Maintain(Vec::new())
            }
            (Ok(others), Step::Apply(to)) => Action::RollOut(rollout(view, *to, others).into()),
            (Ok(others), Step::RollBack(to, failed)) => {
                Action::RollOut(Rollout { is_rollback: true, failed, ..rollout(view, *to, others) }.into())
            }
        };
        self.actions.extend([Action::AddFinalizer, action]);
        Ok(())
    }

    /// Looks after this Extension if it is a dependency.
    fn tend_dependency(&mut self, view: &View, solution: &Solution) -> Result<(), Problem> {
        let View { snapshot, name, extension, .. } = view;
        let users = dependencies::last_users(snapshot, solution, name);
        let others = users.iter().copied().chain(extension.spec.created_for.as_deref()).filter(|it| it != name);
        self.peers.extend(others.map(str::to_owned));
        if dependencies::is_orphan(snapshot, solution, name, &users) {
            // The Extension that takes its place will serve its resources.
            let users = users.into_iter().filter(|_| !solution.superseded.contains(*name));
            let records = users.filter_map(|user| snapshot.records.get_key_value(user));
            let crds = records.flat_map(|(user, it)| it.crds().into_iter().map(|crd| (user.clone(), crd.clone())));
            self.actions.push(Action::DeleteIfUnused(crds.collect()));
        }
        let account = dependencies::new_account(snapshot, solution, extension)?;
        let (why, action) = match (account, dependencies::new_policy(view, solution)) {
            (Some(it), _) => (format!("it changes to its dependants' account {it}."), Action::SetAccount(it)),
            (_, Some(it)) => (format!("it changes to its dependants' policy {it:?}."), Action::SetPolicy(it)),
            (None, None) => return Ok(()),
        };
        self.actions.push(action);
        Err(Problem::new(Reason::DependencyPending, why))
    }

    /// Returns why some cannot be created.
    fn create_dependencies(&mut self, view: &View, solution: &Solution) -> Vec<Problem> {
        let (mut missing, mut obstacles) = (Vec::new(), Vec::new());
        for dependency in dependencies::missing(view.snapshot, solution, view.name) {
            dependency.map_or_else(|problem| obstacles.push(problem), |it| missing.push(it));
        }
        self.awaits_manifests = arrivals::expects_more(view.snapshot, view.extension)
            && (!missing.is_empty() || arrivals::may_disappoint(view, solution));
        if !self.awaits_manifests {
            self.actions.extend(missing.into_iter().map(|it| Action::CreateDependency(it.into())));
        }
        obstacles
    }
}

/// The rollback of an update whose objects the API server has not all taken within its time.
pub fn after_failure(view: &View) -> Option<Rollout> {
    let state = ExtensionState { catalog_digest: None, ..view.state };
    match state.after_failure(spec::timeout(state.spec).ok()?, view.snapshot.now)? {
        Step::RollBack(to, failed) => Some(Rollout { is_rollback: true, failed, ..rollout(view, *to, Vec::new()) }),
        _ => None,
    }
}

/// The move to `revision`, with the registry and the signature policy of today.
fn rollout(view: &View, mut revision: Revision, companions: Vec<Companion>) -> Rollout {
    revision.follow_catalog(&view.snapshot.catalogs, view.state.spec);
    revision.follow_policy(&view.snapshot.catalogs);
    Rollout { revision, is_rollback: false, failed: None, companions }
}

/// The others that take `step` too, or why one of them cannot move.
fn companions(view: &View, solution: &Solution, step: &Step) -> Result<Vec<Companion>, Vec<Problem>> {
    let snapshot = view.snapshot;
    let step_of = |name: &str| joint::step_of(snapshot, name);
    let others: Vec<&String> = match step {
        Step::Apply(next) if view.state.record.target.as_ref() == Some(next) => Vec::new(),
        Step::Apply(_) if view.state.wanted_from_history().is_some() => {
            solution.relations.go_back_with.get(view.name).into_iter().flatten().collect()
        }
        Step::Apply(next) => next.together.keys().filter(|it| step_of(it) != Some(&next.together)).collect(),
        Step::RollBack(_, Some(_)) => {
            let current = step_of(view.name);
            current.into_iter().flat_map(BTreeMap::keys).filter(|it| step_of(it) == current).collect()
        }
        _ => Vec::new(),
    };
    let (mut companions, mut problems) = (Vec::new(), Vec::new());
    for (name, extension) in others.into_iter().filter_map(|it| snapshot.extensions.get_key_value(it)) {
        let other = View::new(snapshot, name, extension);
        let theirs = match (step, spec::refusal(&extension.spec, snapshot.requires_account)) {
            _ if name == view.name || other.is_deleted() => continue,
            _ if extension.spec.paused => Step::Blocked(Problem::new(Reason::Paused, "spec.paused is set.").into()),
            (Step::RollBack(..), _) => other.state.way_back().map_or(Step::Keep(Vec::new()), Step::Apply),
            (_, Some(refusal)) => Step::Blocked(refusal.into()),
            (_, None) => other.state.next(offer::offer(&other, solution), Duration::MAX, snapshot.now),
        };
        match theirs {
            Step::Apply(to) | Step::RollBack(to, _) => {
                let (record, revision) = (other.state.record.clone(), rollout(&other, *to, Vec::new()).revision);
                companions.push(Companion { extension: extension.clone(), record, revision });
            }
            Step::Blocked(theirs) => problems.extend(held_by(name, theirs)),
            Step::Keep(_) => {}
        }
    }
    if problems.is_empty() { Ok(companions) } else { Err(problems) }
}

/// A companion's problems, as those of an Extension that they hold up.
pub fn held_by(companion: &str, problems: Vec<Problem>) -> impl Iterator<Item = Problem> {
    let id = ObjectId::ferry("Extension", companion);
    problems.into_iter().map(move |problem| {
        Problem::new(problem.reason.clone(), format!("the two can only move together, and it cannot. {problem}"))
            .on(&id)
    })
}

fn peers(view: &View, solution: &Solution) -> BTreeSet<String> {
    let earlier = solution.choice(view.name).into_iter().flat_map(|choice| &choice.after);
    let earlier = earlier.filter_map(|package| solution.extension_of(solution.resolution.choice(package)?));
    let together = view.state.record.newest().into_iter().flat_map(|newest| newest.together.keys());
    let package = &view.state.spec.package;
    let twins = view.snapshot.extensions.iter().filter(|(_, it)| package.is_some() && it.spec.package == *package);
    let tied = solution.relations.peers(view.name).chain(together).chain(twins.map(|(name, _)| name));
    let all = solution.dependencies(view.name).into_iter().chain(earlier).chain(tied.map(String::as_str));
    all.filter(|other| *other != view.name).map(str::to_owned).collect()
}
