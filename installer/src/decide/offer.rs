//! What the solution, or `spec.bundle`, has for one Extension.

use ferry_olm::catalog::Dependency;
use ferry_olm::range::parse_lenient_version;
use ferry_olm::resolve::{Change, Choice, Resolver};
use ferry_report::{Code, Finding, some_of};

use super::joint;
use super::record::revision_of;
use super::solution::Solution;
use super::spec::{self, limits};
use super::step::{Joint, Offer};
use super::view::{View, catalog_problem};
use crate::api::{Dependencies, Force, ObjectId, Problem, Reason, Revision, UpdatePolicy};

pub fn offer(view: &View, solution: &Solution) -> Offer {
    let spec = view.state.spec;
    if let Err(invalid) = limits(spec) {
        return Offer::Refused(vec![invalid]);
    }
    if view.state.wanted_from_history().is_some() {
        let obstacles = going_back(view, solution);
        return if obstacles.is_empty() { Offer::Stay } else { Offer::Refused(obstacles) };
    }
    let choice = solution.choice(view.name);
    let rival = view.rival();
    if let Some(rival) = rival.filter(|rival| !spec.adopt || rival.namespace != spec.namespace) {
        let message = format!(
            "OLM runs {} in namespace {}. Remove that first, or take it over with spec.adopt and that namespace.",
            rival.bundle, rival.namespace
        );
        return Offer::Refused(vec![Problem::new(Reason::Clash, message).on(&rival.id)]);
    }
    let outage = view.catalogs().into_iter().find(|(_, known)| known.content.is_none()).map(catalog_problem);
    match outage {
        Some(outage) if choice.is_none_or(|choice| choice.change == Change::Stay) => return Offer::Unknown(outage),
        _ => {}
    }
    let conflicts: Vec<_> = solution.conflicts(view.name).map(|it| conflict(view, it)).collect();
    let Some(choice) = choice.filter(|_| conflicts.is_empty()) else {
        return Offer::Refused(conflicts.into_iter().chain(catalog_faults(view)).collect());
    };
    match (choice.change, held(view, solution)) {
        (Change::New | Change::Move, _) => offer_move(view, solution, choice),
        (Change::Stay, _) if view.state.is_satisfied() => offer_rebuild(view, solution),
        (Change::Stay, Some(held)) => Offer::Refused(vec![held]),
        (Change::Stay, None) if rival.is_some() => {
            let message = format!(
                "OLM runs {}, and the catalogs offer neither that nor an update of it that the spec allows. Mirror \
                 one, name its channel, or add UpgradeGraph to spec.force.",
                choice.candidate.bundle
            );
            Offer::Refused(vec![Problem::new(Reason::Unresolvable, message)])
        }
        (Change::Stay, None) if spec.updates.policy == UpdatePolicy::Manual && view.state.may_move() => {
            let message = "spec.version asks for an update. Set spec.updates.approved to the version to go to.";
            Offer::Refused(vec![Problem::new(Reason::ApprovalNeeded, message)])
        }
        (Change::Stay, None) => Offer::Stay,
    }
}

/// The move to `next`, which `spec.bundle` names, once what it needs is there.
pub fn offer_bundle(view: &View, solution: &Solution, next: Revision) -> Offer {
    let conflicts = solution.conflicts(view.name).filter(|it| it.code == Code::Unresolvable);
    let lacking = conflicts.map(|it| {
        let message = format!("`{} {}` needs what the cluster cannot get", next.package, next.version);
        conflict(view, &Finding { message, ..it.clone() })
    });
    // Of those that need each other, this one goes first.
    let awaited = solution.providers(view.name).filter(|it| {
        let name = solution.extension_of(it);
        (it.change != Change::Stay || name.is_some_and(|name| view.snapshot.is_arriving(name)))
            && !solution.leads_to(it, view.name)
    });
    let problems = Vec::from_iter(lacking.chain(awaited.map(|it| pending(solution, it))));
    if problems.is_empty() { offer_if_harmless(view, solution, next) } else { Offer::Refused(problems) }
}

fn pending(solution: &Solution, other: &Choice) -> Problem {
    let problem =
        Problem::new(Reason::DependencyPending, format!("{} has to be applied first.", other.candidate.bundle));
    solution.extension_of(other).map_or(problem.clone(), |name| problem.on(ObjectId::ferry("Extension", name)))
}

/// The move to `next`, which the solution has not chosen, unless it would take away what an installed operator needs.
fn offer_if_harmless(view: &View, solution: &Solution, next: Revision) -> Offer {
    let (resolver, entry) = (Resolver::new([]), next.catalog_entry());
    let is_lost = |need: &Dependency| entry.as_ref().is_some_and(|entry| !resolver.passes(entry, need));
    let own = solution.choice(view.name).filter(|_| !view.state.spec.force.contains(&Force::Dependencies));
    let held = |user: &Choice| {
        let (need, _) =
            user.needs.iter().find(|(need, by)| Some(&**by) == own.map(Choice::package) && is_lost(need))?;
        let holder = solution.extension_of(user).map_or("OLM".to_owned(), |name| format!("Extension {name}"));
        let (bundle, version) = (&user.candidate.bundle, &next.version);
        let advice = "Update or remove that first, or add Dependencies to spec.force.";
        Some(Problem::new(
            Reason::UpdateHeld,
            format!("held by {holder}: `{bundle}` requires {need}, which {version} does not meet. {advice}"),
        ))
    };
    let problems =
        Vec::from_iter(solution.resolution.choices.iter().filter(|it| it.change != Change::New).filter_map(held));
    if problems.is_empty() { Offer::Move(Box::new(next)) } else { Offer::Refused(problems) }
}

/// Why it cannot return to the version in its history that the spec names.
fn going_back(view: &View, solution: &Solution) -> Vec<Problem> {
    let breaks = solution
        .relations
        .rollback_breaks
        .get(view.name)
        .map(|users| (Reason::StillNeeded, format!("going back would take away what {} needs", some_of(users, 5))));
    let lacks = solution.relations.rollback_lacks.get(view.name).map(|providers| {
        (Reason::Unresolvable, format!("going back needs an earlier version of {}", some_of(providers, 5)))
    });
    let advice = "Set spec.version there too, or add Dependencies to spec.force.";
    let all = breaks.into_iter().chain(lacks).filter(|_| !view.state.spec.force.contains(&Force::Dependencies));
    all.map(|(reason, why)| Problem::new(reason, format!("{why}. {advice}"))).collect()
}

/// What is wrong with its package in the catalogs that it may use.
fn catalog_faults(view: &View) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (name, known) in view.catalogs() {
        let faults = known.content.iter().flat_map(|content| &content.catalog.faults);
        let own = faults.filter(|fault| fault.package == view.state.spec.package);
        problems.extend(
            own.map(|it| Problem::new(Reason::CatalogFault, it.to_string()).on(ObjectId::ferry("Catalog", name))),
        );
    }
    problems
}

/// Who keeps it from its best update.
pub fn held(view: &View, solution: &Solution) -> Option<Problem> {
    if let Some(Joint::Awaits(other)) = view.state.joint {
        let message = "the two could only move together, and it has not completed that step.";
        return Some(Problem::new(Reason::DependencyPending, message).on(ObjectId::ferry("Extension", other)));
    }
    let why = solution.choice(view.name).filter(|choice| choice.change == Change::Stay)?.held.as_ref()?.one_line();
    Some(match solution.relations.held_by.get(view.name) {
        Some(holders) => Problem::new(Reason::UpdateHeld, format!("held by Extension {}: {why}", some_of(holders, 5))),
        None => Problem::new(Reason::UpdateHeld, why),
    })
}

fn conflict(view: &View, conflict: &Finding) -> Problem {
    let reason = match (conflict.code, view.passed_over()) {
        (Code::VersionMissing | Code::NoUpgradePath, Some(cause)) => return cause,
        (Code::PackageMissing, _) => Reason::PackageNotFound,
        (Code::DuplicatePackage, _) => Reason::Clash,
        (Code::Unresolvable, _) if view.state.spec.dependencies == Dependencies::Require => Reason::DependencyPending,
        _ => Reason::Unresolvable,
    };
    Problem::new(reason, conflict.one_line())
}

/// The move to `choice`, unless others have to move first.
fn offer_move(view: &View, solution: &Solution, choice: &Choice) -> Offer {
    let is_ours = |other: &&Choice| other.package() == choice.package();
    let together =
        solution.resolution.batches().into_iter().find(|batch| batch.iter().any(is_ours)).unwrap_or_default();
    let earlier = choice.after.iter().filter_map(|package| solution.resolution.choice(package));
    let earlier =
        earlier.filter(|it| it.change != Change::Stay && !together.iter().any(|peer| peer.package() == it.package()));
    let earlier = earlier.chain(together.iter().copied().filter(|peer| peer.member.is_none()));
    let version = |choice: &Choice| choice.candidate.bundle.version.to_string();
    let members = joint::begun_step(view.snapshot, view.name, &version(choice)).unwrap_or_else(|| {
        let members = together.iter().filter_map(|it| Some((solution.extension_of(it)?.to_owned(), version(it))));
        members.filter(|_| together.len() > 1).collect()
    });
    let is_under_way =
        |provider: &&Choice| solution.extension_of(provider).is_some_and(|name| view.snapshot.is_arriving(name));
    let on_trial =
        solution.relations.awaits.get(view.name).into_iter().flatten().filter(|it| !members.contains_key(*it));
    let on_trial = on_trial.map(|other| {
        let message = "its update has to be ready first, since a rollback of it would not fit this one's.";
        Problem::new(Reason::DependencyPending, message).on(ObjectId::ferry("Extension", other))
    });
    // Once one member has begun, the resolver sees an order among the others. They still go together.
    let earlier = earlier.filter(|it| solution.extension_of(it).is_none_or(|name| !members.contains_key(name)));
    let awaited = earlier.chain(solution.providers(view.name).filter(is_under_way)).map(|it| pending(solution, it));
    let awaited: Vec<_> = awaited.chain(on_trial).collect();
    let source = solution.catalog_of(choice).and_then(|name| view.snapshot.catalogs.get_key_value(name));
    let (Some((catalog, known)), true) = (source, awaited.is_empty()) else { return Offer::Refused(awaited) };

    let followed = view.state.standing().and_then(|installed| installed.default_channel.clone());
    Offer::Move(Box::new(Revision {
        catalog: Some(catalog.clone()),
        catalog_digest: known.content.as_ref().map(|content| content.digest.to_string()),
        default_channel: followed.or(choice.candidate.channel.clone()).filter(|_| view.state.spec.channels.is_empty()),
        access: known.spec.access.clone(),
        together: members,
        ..revision_of(&choice.candidate.bundle)
    }))
}

/// The Catalog's build of the installed version, if that is one that has not run here before. Publishers build a
/// bundle again under its name, as for a security fix, and the upgrade graph has no edge for that.
fn rebuild(view: &View) -> Option<Revision> {
    let (installed, (catalog, known)) = (view.state.record.installed.as_ref()?, view.source()?);
    let content = known.content.as_ref()?;
    let bundle = content.catalog.bundle(&installed.package, &installed.bundle)?;
    let mut builds = view.state.record.history.iter().chain([installed]);
    let is_new = builds.all(|build| build.is_build(&bundle.image) == Some(false));
    (is_new && view.snapshot.too_old_for(bundle).is_none()).then(|| Revision {
        catalog: Some(catalog.clone()),
        catalog_digest: Some(content.digest.to_string()),
        default_channel: installed.default_channel.clone(),
        access: known.spec.access.clone(),
        ..revision_of(bundle)
    })
}

/// The approval that installed the first build does not count for the next.
fn may_rebuild(view: &View, rebuild: &Revision) -> bool {
    let (spec, installed) = (view.state.spec, view.state.record.installed.as_ref());
    let approved = limits(spec).ok().and_then(|(_, approved)| approved);
    spec.updates.policy == UpdatePolicy::Automatic
        || approved
            .zip(parse_lenient_version(&rebuild.version).ok())
            .is_some_and(|(approved, it)| spec::approves(&approved, &it))
            && installed.is_some_and(|it| it.chosen_by != spec::choice(spec))
}

fn offer_rebuild(view: &View, solution: &Solution) -> Offer {
    let rebuild = rebuild(view).filter(|it| may_rebuild(view, it));
    rebuild.map_or(Offer::Stay, |rebuild| offer_if_harmless(view, solution, rebuild))
}

pub fn awaited_rebuild(view: &View) -> Option<Problem> {
    let Revision { version, catalog, .. } = rebuild(view).filter(|it| !may_rebuild(view, it))?;
    let field = view.state.spec.field_to_ask_anew(&version);
    let advice = field.map_or("unset spec.version".to_owned(), |field| format!("set spec.{field} to {version}"));
    let message = format!("Catalog {} has a new build of {version}. To take it, {advice}.", catalog?);
    Some(Problem::new(Reason::Rebuilt, message))
}
