//! All Extensions, resolved together. Nothing here does I/O, and the order in which they came plays no part.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use ferry_olm::catalog::{Bundle, Catalog, Dependency};
use ferry_olm::resolve::{self, Choice, Installed, Member, Movement, Resolution, Resolver, Source};
use ferry_report::Finding;

use super::relations::{Relations, Versions};
use super::snapshot::{Operator, Snapshot};
use super::spec::{self, followed_channels, limits};
use super::takeover::is_automatic;
use super::view::View;
use super::{approval, catalogs};
use crate::api::{Dependencies, Force, Revision, UpdatePolicy};
use ferry_olm::range::Version;

/// The next state of every Extension.
pub struct Solution {
    /// The Extension of each member that was resolved. The members after these are OLM's.
    names: Vec<String>,
    /// The Catalog of each source.
    catalogs: Vec<String>,
    pub resolution: Resolution,
    pub relations: Relations,
    /// The dependencies whose place a written Extension of another name can take.
    pub superseded: BTreeSet<String>,
    /// How far the approvals of their dependants let Manual dependencies go.
    pub carried: BTreeMap<String, Version>,
}

/// Equal for two snapshots that have the same solution.
pub fn fingerprint(snapshot: &Snapshot) -> u64 {
    let mut hasher = DefaultHasher::new();
    snapshot.kube.map(|kube| (kube.major, kube.minor, kube.patch)).hash(&mut hasher);
    for (name, known) in &snapshot.catalogs {
        (name, known.spec.priority, &known.spec.replaces, known.content.as_ref().map(|it| it.digest)).hash(&mut hasher);
    }
    for (name, extension) in &snapshot.extensions {
        let (state, metadata) = (View::new(snapshot, name, extension).state, &extension.metadata);
        let (installed, failed) = (state.standing().map(|it| &it.image), state.failed().map(|it| &it.version));
        // Not its generation, which a restored etcd gives to another spec.
        let spec = (serde_json::to_vec(&extension.spec).ok(), metadata.deletion_timestamp.is_some());
        (name, &metadata.uid, spec, is_automatic(extension), installed, failed).hash(&mut hasher);
        (
            state.record.newest().map(|it| &it.together),
            state.may_move(),
            state.is_on_trial(),
            state.record.target.is_some(),
            &state.record.subscriptions,
        )
            .hash(&mut hasher);
    }
    snapshot.next_bundles.iter().for_each(|(name, bundle)| (name, &bundle.image).hash(&mut hasher));
    for Operator { namespace, bundle, .. } in snapshot.olm.iter() {
        (namespace, &bundle.name, &bundle.version, bundle.provides.len()).hash(&mut hasher);
    }
    hasher.finish()
}

/// Only the Extensions that `may_search`, and those that are tied to them, get the resolver's budget for a hard search.
pub fn solve(snapshot: &Snapshot, may_search: impl Fn(&str) -> bool) -> Solution {
    // A catalog that cannot be loaded is an empty one, so that an outage never makes anyone switch to another.
    let empty = Catalog::default();
    let resolver = Resolver::new(snapshot.catalogs.iter().map(|(name, known)| Source {
        name,
        catalog: known.content.as_ref().map_or(&empty, |content| &content.catalog),
        priority: known.spec.priority,
    }));
    let views = Vec::from_iter(snapshot.extensions.iter().map(|(name, it)| View::new(snapshot, name, it)));
    let carried = approval::carried(&resolver, &views);
    let mut solution = resolve(&resolver, snapshot, views.iter(), &carried, &may_search);
    let (automatic, written): (Vec<_>, Vec<_>) = views.iter().partition(|it| is_automatic(it.extension));
    for view in automatic.into_iter().filter(|it| it.state.spec.package.is_some()) {
        let is_heir = |it: &&&View| !it.is_deleted() && it.state.spec.package == view.state.spec.package;
        let Some(heir) = written.iter().rfind(is_heir) else { continue };
        let without =
            resolve(&resolver, snapshot, views.iter().filter(|it| it.name != view.name), &carried, &may_search);
        let suits_users = solution.relations.users(view.name).all(|user| without.conflicts(user).next().is_none());
        if without.choice(heir.name).is_some() && suits_users {
            solution.superseded.insert(view.name.to_owned());
        }
    }
    solution
}

fn resolve<'a>(
    resolver: &Resolver,
    snapshot: &Snapshot,
    views: impl Iterator<Item = &'a View<'a>>,
    carried: &BTreeMap<String, Version>,
    may_search: impl Fn(&str) -> bool,
) -> Solution {
    let (views, mut members): (Vec<_>, Vec<_>) =
        views.filter_map(|it| Some((it, member(resolver, it, carried.get(it.name))?))).unzip();
    let specs = views.iter().map(|view| view.state.spec);
    let adopted = Vec::from_iter(specs.clone().filter(|it| it.adopt).filter_map(|it| it.package.as_ref()));
    let foreign = snapshot.olm.iter().filter(|it| !adopted.contains(&&it.bundle.package));
    members.extend(
        foreign.map(|it| Member { dependencies: resolve::Dependencies::Require, ..Member::fixed(it.bundle.clone()) }),
    );
    let forced = specs.zip(&members).filter(|(spec, _)| spec.force.contains(&Force::Dependencies));
    let forced = Vec::from_iter(forced.filter_map(|(_, member)| Some(&*member.installed.as_ref()?.bundle)));
    let released = Vec::from_iter(members.iter().map(|it| released(resolver, it, &forced)));
    let resolution = resolver.resolve_with_budget(&released, |at| views.get(at).is_some_and(|it| may_search(it.name)));

    let choices: BTreeMap<_, _> = resolution.choices.iter().filter_map(|it| Some((it.member?, it))).collect();
    let versions = views.iter().enumerate();
    let versions = versions.map(|(at, view)| Versions::of(resolver, view, &members[at], choices.get(&at).copied()));
    let relations = Relations::of(resolver, &Vec::from_iter(versions));
    let names = views.iter().map(|view| view.name.to_owned()).collect();
    let catalogs = snapshot.catalogs.keys().cloned().collect();
    Solution { names, catalogs, resolution, relations, superseded: BTreeSet::new(), carried: carried.clone() }
}

fn member(resolver: &Resolver, view: &View, carried: Option<&Version>) -> Option<Member> {
    let (View { snapshot, state, .. }, spec) = (view, view.state.spec);
    let (standing, is_leaving) = (state.standing(), view.is_deleted());
    let bundle = standing.and_then(Revision::catalog_entry).map(Arc::new);
    let dependencies = match spec.dependencies {
        _ if spec.force.contains(&Force::Dependencies) => resolve::Dependencies::Ignore,
        // It runs until it has gone, which can take long.
        _ if is_leaving => resolve::Dependencies::Require,
        Dependencies::Install => resolve::Dependencies::Install,
        Dependencies::Require => resolve::Dependencies::Require,
    };
    let chooses = !is_leaving
        && state.wanted_from_history().is_none()
        && spec::refusal(spec, snapshot.requires_account).is_none();
    let (Some(package), Ok((version, approved)), true) = (&spec.package, limits(spec), chooses) else {
        // A bundle that is given by its image needs its dependencies before it is applied.
        let bundle = match (bundle, snapshot.next_bundles.get(view.name).filter(|_| !is_leaving)) {
            (Some(running), Some(next)) => Some(Arc::new(needing_both(Arc::unwrap_or_clone(running), next))),
            (running, next) => running.or(next.cloned()),
        };
        return bundle.map(|bundle| Member { dependencies, ..Member::fixed(bundle) });
    };

    let approved = approved.max(carried.cloned());
    let (offered, failed) = (snapshot.catalogs.values().filter_map(|it| it.content.as_ref()), state.failed());
    let offered = offered.filter_map(|content| content.catalog.packages.get(package));
    let is_barred = |bundle: &&Arc<Bundle>| {
        approved.as_ref().is_some_and(|approved| !spec::approves(approved, &bundle.version))
            || failed.is_some_and(|failed| failed.covers(&bundle.version.to_string()))
            || snapshot.too_old_for(bundle).is_some()
    };
    let avoid =
        offered.flat_map(|package| package.bundles.values()).filter(is_barred).map(|it| it.name.clone()).collect();
    let movement = if !state.may_move() || spec.updates.policy == UpdatePolicy::Manual && approved.is_none() {
        Movement::Stay
    } else if spec.force.contains(&Force::UpgradeGraph) {
        Movement::Anywhere
    } else {
        Movement::OneEdge
    };
    let home = standing.and_then(|it| Some(catalogs::current(&snapshot.catalogs, it.catalog.as_ref()?)));
    let member = Member {
        package: package.clone(),
        version,
        channels: followed_channels(spec, standing),
        catalogs: spec.catalogs.iter().map(|name| catalogs::current(&snapshot.catalogs, name)).collect(),
        installed: bundle.map(|bundle| Installed { bundle, catalog: home }),
        movement,
        dependencies,
        avoid,
        is_dependency: is_automatic(view.extension),
    };
    Some(match view.rival().filter(|_| spec.adopt) {
        Some(operator) => adopting(resolver, member, &operator.bundle),
        None => member,
    })
}

/// What runs keeps its dependencies until `next` is applied, unless that asks for other versions of one.
fn needing_both(mut running: Bundle, next: &Bundle) -> Bundle {
    let package =
        |need: &Dependency| if let Dependency::Package { name, .. } = need { Some(name.clone()) } else { None };
    let named = Vec::from_iter(next.requires.iter().filter_map(package));
    running
        .requires
        .retain(|need| package(need).is_none_or(|name| !named.contains(&name)) && !next.requires.contains(need));
    running.requires.extend(next.requires.iter().cloned());
    running
}

/// An adoption starts with the version that runs. If the catalogs lack that, it starts with an update of it.
fn adopting(resolver: &Resolver, member: Member, running: &Arc<Bundle>) -> Member {
    let same = Member { version: running.version.to_string().parse().ok(), avoid: Vec::new(), ..member.clone() };
    match resolver.candidates(&same).is_empty() {
        false => same,
        true => Member { installed: Some(Installed { bundle: running.clone(), catalog: None }), ..member },
    }
}

/// `member` without those needs of its installed version that one of `forced` meets, which therefore hold nothing.
fn released(resolver: &Resolver, member: &Member, forced: &[&Bundle]) -> Member {
    let mut member = member.clone();
    let is_forced = |need: &_| forced.iter().any(|provider| resolver.passes(provider, need));
    if let Some(installed) = member.installed.as_mut().filter(|it| it.bundle.requires.iter().any(is_forced)) {
        Arc::make_mut(&mut installed.bundle).requires.retain(|need| !is_forced(need));
    }
    member
}

impl Solution {
    pub fn choice(&self, extension: &str) -> Option<&Choice> {
        self.resolution.choices.iter().find(|choice| self.extension_of(choice) == Some(extension))
    }

    /// `None` for a dependency that has no Extension yet, or that OLM runs.
    pub fn extension_of(&self, choice: &Choice) -> Option<&str> {
        self.names.get(choice.member?).map(String::as_str)
    }

    pub fn catalog_of(&self, choice: &Choice) -> Option<&str> {
        self.catalogs.get(choice.candidate.source?).map(String::as_str)
    }

    pub fn conflicts(&self, extension: &str) -> impl Iterator<Item = &Finding> {
        let own = self
            .resolution
            .conflicts
            .iter()
            .filter(move |(at, _)| self.names.get(*at).is_some_and(|it| it == extension));
        own.map(|(_, finding)| finding)
    }

    /// Whether a search that concerns `extension` was given up.
    pub fn gave_up(&self, extension: &str) -> bool {
        self.resolution.given_up.iter().any(|at| self.names.get(*at).is_some_and(|name| name == extension))
    }

    /// What the next version of `extension` needs.
    pub fn providers(&self, extension: &str) -> impl Iterator<Item = &Choice> {
        let needs = self.choice(extension).into_iter().flat_map(|choice| &choice.needs);
        let packages: BTreeSet<_> = needs.map(|(_, package)| package).collect();
        packages.into_iter().filter_map(|package| self.resolution.choice(package))
    }

    /// Whether `choice` needs `extension`, however indirectly.
    pub fn leads_to(&self, choice: &Choice, extension: &str) -> bool {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![choice]);
        while let Some(choice) = pending.pop() {
            let needed = choice.needs.iter().filter(|(_, package)| seen.insert(package));
            pending.extend(needed.filter_map(|(_, package)| self.resolution.choice(package)));
        }
        self.choice(extension).is_some_and(|own| seen.iter().any(|package| *package == own.package()))
    }

    /// The Extensions that the installed or the next version of `extension` needs.
    pub fn dependencies(&self, extension: &str) -> BTreeSet<&str> {
        let next = self.providers(extension).filter_map(|provider| self.extension_of(provider));
        next.chain(self.relations.uses.get(extension).into_iter().flatten().map(String::as_str)).collect()
    }
}
