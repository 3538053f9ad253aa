//! One Extension's part of the [`Solution`]. Nothing here does I/O.

use std::collections::BTreeSet;

use ferry_olm::author::Entry;
use ferry_olm::bundle::Bundle;
use ferry_olm::catalog::{self, Dependency};
use ferry_olm::range::Version;
use ferry_olm::resolve::{Change, Choice, Resolver};
use ferry_report::{Finding, some_of};

use super::joint::Joint;
use super::solution::{Solution, World, limits};
use super::step::{Facts, Offer, exact_version};
use crate::api::{Dependencies, Extension, Force, ObjectId, Problem, Revision, UpdatePolicy};
use crate::catalog::{Known, succession};

pub struct View<'a> {
    pub world: &'a World,
    pub name: &'a str,
    pub facts: Facts<'a>,
}

impl<'a> View<'a> {
    pub fn new(world: &'a World, name: &'a str, extension: &'a Extension) -> Self {
        Self { world, name, facts: world.facts(name, extension) }
    }

    /// The Catalog that it came from, while that exists and is allowed.
    pub(super) fn home(&self) -> Option<(&'a String, &'a Known)> {
        let (home, _) = succession::find(&self.world.catalogs, self.facts.standing()?.catalog.as_ref()?)?;
        self.allowed().into_iter().find(|(name, _)| *name == home)
    }

    pub(super) fn allowed(&self) -> Vec<(&'a String, &'a Known)> {
        succession::allowed(&self.world.catalogs, &self.facts.spec.catalogs)
    }

    /// The Catalogs that its next version may come from.
    pub(super) fn catalogs(&self) -> Vec<(&'a String, &'a Known)> {
        match self.home() {
            _ if self.facts.spec.package.is_none() => Vec::new(),
            Some(home) => vec![home],
            None => self.allowed(),
        }
    }

    /// Whether a Catalog that has a say has yet to be loaded for the first time.
    pub fn is_too_early(&self) -> bool {
        self.catalogs().iter().any(|(_, known)| known.is_loading())
    }

    pub fn offer(&self, solution: &Solution) -> Offer {
        let spec = self.facts.spec;
        if let Err(invalid) = limits(spec) {
            return Offer::Refused(vec![invalid]);
        }
        if self.facts.wanted_from_history().is_some() {
            let obstacles = self.going_back(solution);
            return if obstacles.is_empty() { Offer::Stay } else { Offer::Refused(obstacles) };
        }
        let choice = solution.choice(self.name);
        let rival = self.world.rival(&self.facts);
        if let Some(rival) = rival.filter(|rival| !spec.adopt || rival.namespace != spec.namespace) {
            let message = format!(
                "OLM runs {} in namespace {}. Remove that first, or take it over with spec.adopt and that namespace.",
                rival.bundle, rival.namespace
            );
            return Offer::Refused(vec![Problem::new("Clash", message).on(&rival.id)]);
        }
        let outage = self.catalogs().into_iter().find(|(_, known)| known.content.is_none()).map(catalog_problem);
        match outage {
            Some(outage) if choice.is_none_or(|choice| choice.change == Change::Stay) => return Offer::Unknown(outage),
            _ => {}
        }
        let conflicts: Vec<_> = solution.conflicts(self.name).map(|conflict| self.conflict(conflict)).collect();
        let Some(choice) = choice.filter(|_| conflicts.is_empty()) else {
            return Offer::Refused(conflicts.into_iter().chain(self.catalog_faults()).collect());
        };
        match (choice.change, self.held(solution)) {
            (Change::New | Change::Move, _) => self.step(solution, choice),
            (Change::Stay, _) if self.facts.is_satisfied() => self.offer_rebuild(solution),
            (Change::Stay, Some(held)) => Offer::Refused(vec![held]),
            (Change::Stay, None) if rival.is_some() => {
                let message = format!(
                    "OLM runs {}, and the catalogs offer neither that nor an update of it that the spec allows. Mirror \
                     one, name its channel, or add UpgradeGraph to spec.force.",
                    choice.candidate.bundle
                );
                Offer::Refused(vec![Problem::new("Unresolvable", message)])
            }
            (Change::Stay, None) if spec.updates.policy == UpdatePolicy::Manual && self.facts.may_move() => {
                let message = "spec.version asks for an update. Set spec.updates.approved to the version to go to.";
                Offer::Refused(vec![Problem::new("ApprovalNeeded", message)])
            }
            (Change::Stay, None) => Offer::Stay,
        }
    }

    /// The move to `next`, which `spec.bundle` names, unless it would take away what an installed operator needs.
    pub fn offer_bundle(&self, solution: &Solution, next: Revision) -> Offer {
        let (resolver, entry) = (Resolver::new([]), next.catalog_entry());
        let is_lost = |need: &Dependency| entry.as_ref().is_some_and(|entry| !resolver.passes(entry, need));
        let own = solution.choice(self.name).filter(|_| !self.facts.spec.force.contains(&Force::Dependencies));
        let held = |user: &Choice| {
            let (need, _) =
                user.needs.iter().find(|(need, by)| Some(&**by) == own.map(Choice::package) && is_lost(need))?;
            let holder = solution.extension_of(user).map_or("OLM".to_owned(), |name| format!("Extension {name}"));
            let (bundle, version) = (&user.candidate.bundle, &next.version);
            let advice = "Update or remove that first, or add Dependencies to spec.force.";
            Some(Problem::new(
                "UpdateHeld",
                format!("held by {holder}: `{bundle}` requires {need}, which {version} does not meet. {advice}"),
            ))
        };
        let problems =
            Vec::from_iter(solution.resolution.choices.iter().filter(|it| it.change != Change::New).filter_map(held));
        if problems.is_empty() { Offer::Move(Box::new(next)) } else { Offer::Refused(problems) }
    }

    /// Why it cannot return to the version in its history that the spec names.
    fn going_back(&self, solution: &Solution) -> Vec<Problem> {
        let breaks = solution
            .ties
            .rollback_breaks
            .get(self.name)
            .map(|users| ("StillNeeded", format!("going back would take away what {} needs", some_of(users, 5))));
        let lacks = solution.ties.rollback_lacks.get(self.name).map(|providers| {
            ("Unresolvable", format!("going back needs an earlier version of {}", some_of(providers, 5)))
        });
        let advice = "Set spec.version there too, or add Dependencies to spec.force.";
        let all = breaks.into_iter().chain(lacks).filter(|_| !self.facts.spec.force.contains(&Force::Dependencies));
        all.map(|(reason, why)| Problem::new(reason, format!("{why}. {advice}"))).collect()
    }

    /// What is wrong with its package in the catalogs that it may use.
    fn catalog_faults(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (name, known) in self.catalogs() {
            let faults = known.content.iter().flat_map(|content| &content.catalog.faults);
            let own = faults.filter(|fault| fault.package == self.facts.spec.package);
            problems.extend(
                own.map(|it| Problem::new("CatalogFault", it.to_string()).on(ObjectId::ferry("Catalog", name))),
            );
        }
        problems
    }

    /// Who keeps it from its best update.
    pub(super) fn held(&self, solution: &Solution) -> Option<Problem> {
        if let Some(Joint::Awaits(other)) = self.facts.joint {
            let message = "the two could only move together, and it has not completed that step.";
            return Some(Problem::new("DependencyPending", message).on(ObjectId::ferry("Extension", other)));
        }
        let why = solution.choice(self.name).filter(|choice| choice.change == Change::Stay)?.held.as_ref()?.one_line();
        Some(match solution.ties.held_by.get(self.name) {
            Some(holders) => Problem::new("UpdateHeld", format!("held by Extension {}: {why}", some_of(holders, 5))),
            None => Problem::new("UpdateHeld", why),
        })
    }

    /// Whether it is about to install a version that some operator in the catalogs could not use, as it could another.
    pub fn may_disappoint(&self, solution: &Solution) -> bool {
        let is_open = self.facts.standing().is_none() && exact_version(self.facts.spec).is_none();
        let Some(choice) = solution.choice(self.name).filter(|_| is_open) else { return false };
        let (chosen, resolver) = (&choice.candidate.bundle, Resolver::new([]));
        let catalogs = || self.world.catalogs.values().filter_map(|known| Some(&known.content.as_ref()?.catalog));
        let own = catalogs().filter_map(|catalog| catalog.packages.get(&chosen.package));
        let own = Vec::from_iter(own.flat_map(|package| package.bundles.values()));
        let apis = BTreeSet::from_iter(own.iter().flat_map(|bundle| &bundle.provides).map(|api| &**api));
        let is_disappointed = |need: &Dependency| {
            let concerns_it = match need {
                Dependency::Package { name, .. } => *name == chosen.package,
                Dependency::Api(api) => apis.contains(api),
                _ => false,
            };
            concerns_it && !resolver.passes(chosen, need) && own.iter().any(|other| resolver.passes(other, need))
        };
        let others = catalogs().flat_map(|catalog| catalog.packages.values()).filter(|it| it.name != chosen.package);
        others.flat_map(|package| package.bundles.values()).flat_map(|bundle| &bundle.requires).any(is_disappointed)
    }

    /// The Extensions whose changes can change its next step.
    pub fn peers(&self, solution: &Solution) -> BTreeSet<String> {
        let earlier = solution.choice(self.name).into_iter().flat_map(|choice| &choice.after);
        let earlier = earlier.filter_map(|package| solution.extension_of(solution.resolution.choice(package)?));
        let together = self.facts.record.newest().into_iter().flat_map(|newest| newest.together.keys());
        let package = &self.facts.spec.package;
        let twins = self.world.extensions.iter().filter(|(_, it)| package.is_some() && it.spec.package == *package);
        let tied = solution.ties.peers(self.name).chain(together).chain(twins.map(|(name, _)| name));
        let all = solution.dependencies(self.name).into_iter().chain(earlier).chain(tied.map(String::as_str));
        all.filter(|other| *other != self.name).map(str::to_owned).collect()
    }

    fn conflict(&self, conflict: &Finding) -> Problem {
        let is_dead_end = matches!(&*conflict.code, "version-missing" | "no-upgrade-path");
        if let Some(cause) = self.passed_over().filter(|_| is_dead_end) {
            return cause;
        }
        let reason = match &*conflict.code {
            "package-missing" => "PackageNotFound",
            "duplicate-package" => "Clash",
            "unresolvable" if self.facts.spec.dependencies == Dependencies::Require => "DependencyPending",
            _ => "Unresolvable",
        };
        Problem::new(reason, conflict.one_line())
    }

    /// The move to `choice`, unless others have to move first.
    fn step(&self, solution: &Solution, choice: &Choice) -> Offer {
        let is_ours = |other: &&Choice| other.package() == choice.package();
        let together =
            solution.resolution.batches().into_iter().find(|batch| batch.iter().any(is_ours)).unwrap_or_default();
        let earlier = choice.after.iter().filter_map(|package| solution.resolution.choice(package));
        let earlier = earlier
            .filter(|it| it.change != Change::Stay && !together.iter().any(|peer| peer.package() == it.package()));
        let earlier = earlier.chain(together.iter().copied().filter(|peer| peer.member.is_none()));
        let version = |choice: &Choice| choice.candidate.bundle.version.to_string();
        let members = self.world.begun_step(self.name, &version(choice)).unwrap_or_else(|| {
            let members = together.iter().filter_map(|it| Some((solution.extension_of(it)?.to_owned(), version(it))));
            members.filter(|_| together.len() > 1).collect()
        });
        let is_under_way = |provider: &&Choice| {
            solution
                .extension_of(provider)
                .and_then(|name| self.world.records.get(name))
                .is_some_and(|it| it.target.is_some())
        };
        let pending = |other: &Choice| {
            let problem =
                Problem::new("DependencyPending", format!("{} has to be applied first.", other.candidate.bundle));
            solution.extension_of(other).map_or(problem.clone(), |name| problem.on(ObjectId::ferry("Extension", name)))
        };
        let on_trial =
            solution.ties.awaits.get(self.name).into_iter().flatten().filter(|it| !members.contains_key(*it));
        let on_trial = on_trial.map(|other| {
            let message = "its update has to be ready first, since a rollback of it would not fit this one's.";
            Problem::new("DependencyPending", message).on(ObjectId::ferry("Extension", other))
        });
        let awaited = earlier.chain(solution.providers(self.name).filter(is_under_way)).map(pending);
        let awaited: Vec<_> = awaited.chain(on_trial).collect();
        let source = solution.catalog_of(choice).and_then(|name| self.world.catalogs.get_key_value(name));
        let (Some((catalog, known)), true) = (source, awaited.is_empty()) else { return Offer::Refused(awaited) };

        let followed = self.facts.standing().and_then(|installed| installed.default_channel.clone());
        Offer::Move(Box::new(Revision {
            catalog: Some(catalog.clone()),
            catalog_digest: known.content.as_ref().map(|content| content.digest.to_string()),
            default_channel: followed
                .or(choice.candidate.channel.clone())
                .filter(|_| self.facts.spec.channels.is_empty()),
            access: known.spec.access.clone(),
            together: members,
            ..revision_of(&choice.candidate.bundle)
        }))
    }
}

pub(super) fn catalog_problem((name, known): (&String, &Known)) -> Problem {
    let why = known.problem.as_ref().map_or("it is still being loaded.".to_owned(), Problem::to_string);
    Problem::new("CatalogNotReady", why).on(ObjectId::ferry("Catalog", name))
}

/// The version that a bundle with no catalog stands for. Plain manifests may have no package, and have no version.
pub fn of_bundle(extension: &str, bundle: &Bundle, image: &str) -> Result<Revision, Vec<Finding>> {
    let package = if bundle.package.is_empty() { extension } else { &bundle.package };
    let entry = match bundle.csv {
        Some(_) => Entry::of(bundle, image)?.bundle,
        None => catalog::Bundle::new(package, package, Version::new(0, 0, 0)),
    };
    Ok(Revision { image: image.to_owned(), ..revision_of(&entry) })
}

pub fn revision_of(entry: &catalog::Bundle) -> Revision {
    Revision {
        package: entry.package.clone(),
        version: entry.version.to_string(),
        bundle: entry.name.clone(),
        image: entry.image.clone(),
        properties: entry.all_properties(),
        images: entry.images.iter().flatten().map(|(name, digest)| (name.clone(), digest.to_string())).collect(),
        ..Revision::default()
    }
}
