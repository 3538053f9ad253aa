//! The Extensions that the installer creates because others need them.

use std::collections::{BTreeMap, BTreeSet};

use ferry_olm::resolve::Choice;
use ferry_report::some_of;
use kube::ResourceExt;
use serde_json::json;

use super::snapshot::Snapshot;
use super::solution::Solution;
use super::takeover::is_automatic;
use super::view::View;
use super::{olm, prospects};
use crate::api::UpdatePolicy::{self, Automatic, Manual};
use crate::api::{DEPENDENCY_LABEL, Extension, ExtensionSpec, Problem, Reason, Updates, short_hash};

/// The Extensions to create for what `name` needs, or why one cannot be. Each will create its own in turn.
pub fn missing(snapshot: &Snapshot, solution: &Solution, name: &str) -> Vec<Result<Extension, Problem>> {
    let create = |provider: &Choice| {
        let package = provider.package();
        let mut dependants = written_dependants(snapshot, solution, package);
        // A dependency that stays only for its resources takes its updates like any other.
        if dependants.is_empty() {
            dependants.insert(name, &snapshot.extensions.get(name)?.spec);
        }
        let (first, dependant) = dependants.first_key_value()?;
        if dependants.values().any(|other| account(other) != account(dependant)) {
            return Some(Err(disagreement(package, &dependants)));
        }
        let catalog = solution.catalog_of(provider).and_then(|name| snapshot.catalogs.get(name)?.content.as_ref());
        let default_channel = catalog.and_then(|content| Some(&content.catalog.packages.get(package)?.default_channel));
        let mut spec = inherited(package, first, dependant);
        spec.channels = Vec::from_iter(provider.candidate.channel.clone().filter(|it| Some(it) != default_channel));
        // An operator looks for the dependencies of what it has subscribed to in the Subscription's namespace.
        let own = snapshot.extensions.get(name).filter(|it| is_automatic(it) && spec.service_account.is_none());
        if let Some(own) = own.filter(|it| olm::is_looked_for(&snapshot.records, &it.spec.namespace, "")) {
            spec.namespace.clone_from(&own.spec.namespace);
        }
        Some(Ok(named(snapshot, package, spec)))
    };
    solution.providers(name).filter(|provider| provider.member.is_none()).filter_map(create).collect()
}

/// The spec of a dependency of the Extension `name`.
pub fn inherited(package: &str, name: &str, dependant: &ExtensionSpec) -> ExtensionSpec {
    ExtensionSpec {
        package: Some(package.to_owned()),
        namespace: dependant.namespace.clone(),
        catalogs: dependant.catalogs.clone(),
        service_account: dependant.service_account.clone(),
        visible_in: dependant.visible_in.clone(),
        updates: Updates { approved: None, accept_crd_changes: Vec::new(), ..dependant.updates.clone() },
        created_for: Some(name.to_owned()),
        ..ExtensionSpec::default()
    }
}

pub fn named(snapshot: &Snapshot, package: &str, spec: ExtensionSpec) -> Extension {
    let mut extension = Extension::new(&free_name(snapshot, package), spec);
    extension.metadata.labels = Some([(DEPENDENCY_LABEL.to_owned(), "true".to_owned())].into());
    extension
}

/// The written Extensions that need `package`, themselves or through dependencies that the installer creates.
pub fn written_dependants<'a>(
    snapshot: &'a Snapshot,
    solution: &'a Solution,
    package: &'a str,
) -> BTreeMap<&'a str, &'a ExtensionSpec> {
    let (mut written, mut seen, mut pending) = (BTreeMap::new(), BTreeSet::from([package]), vec![package]);
    while let Some(package) = pending.pop() {
        let provider = solution.resolution.choice(package).and_then(|it| solution.extension_of(it));
        for user in &solution.resolution.choices {
            let name = solution.extension_of(user);
            let uses = name.and_then(|name| solution.relations.uses.get(name)).zip(provider);
            let needs_it =
                user.needs.iter().any(|(_, it)| it == package) || uses.is_some_and(|(used, it)| used.contains(it));
            if !needs_it || !seen.insert(user.package()) {
                continue;
            }
            match name.and_then(|name| snapshot.extensions.get_key_value(name)) {
                Some((name, it)) if !is_automatic(it) => _ = written.insert(name.as_str(), &it.spec),
                _ => pending.push(user.package()),
            }
        }
    }
    written
}

/// By namespace and name. `None` is the installer's own.
pub fn account(spec: &ExtensionSpec) -> Option<(&str, &str)> {
    Some((&spec.namespace, spec.service_account.as_deref()?))
}

fn disagreement(package: &str, dependants: &BTreeMap<&str, &ExtensionSpec>) -> Problem {
    let accounts = dependants.iter().map(|(name, spec)| match account(spec) {
        Some((namespace, account)) => format!("{name} (account {namespace}/{account})"),
        None => format!("{name} (no account)"),
    });
    let message = format!(
        "{package} is needed by {}, and gets no rights that a dependant lacks. Write an Extension for {package}, with \
         the serviceAccount that it is to have.",
        some_of(accounts, 5)
    );
    Problem::new(Reason::DependencyNeedsAccount, message)
}

/// The account that a dependency has to change to, because none of its dependants has its rights any more.
pub fn new_account(snapshot: &Snapshot, solution: &Solution, extension: &Extension) -> Result<Option<String>, Problem> {
    let Some(package) = extension.spec.package.as_deref().filter(|_| is_automatic(extension)) else { return Ok(None) };
    let (dependants, own) = (written_dependants(snapshot, solution, package), account(&extension.spec));
    let accounts = Vec::from_iter(BTreeSet::from_iter(dependants.values().map(|spec| account(spec))));
    match accounts[..] {
        _ if accounts.is_empty() || accounts.contains(&own) || accounts.contains(&None) => Ok(None),
        [Some((namespace, name))] if namespace == extension.spec.namespace => Ok(Some(name.to_owned())),
        _ => Err(disagreement(package, &dependants)),
    }
}

/// The update policy that a dependency has to change to. It follows the Extension that it was created for, but stays
/// Manual while any dependant is.
pub fn new_policy(view: &View, solution: &Solution) -> Option<UpdatePolicy> {
    let (snapshot, spec) = (view.snapshot, view.state.spec);
    let package = spec.package.as_deref().filter(|_| is_automatic(view.extension))?;
    let creator = spec.created_for.as_ref().and_then(|name| snapshot.extensions.get(name));
    // A Subscription can ask for Manual too, and the two would take turns.
    let creator = creator.filter(|_| !olm::is_involved(&snapshot.records, view.state.record, &spec.namespace, package));
    let is_free = || {
        snapshot.extensions.keys().all(|name| snapshot.records.contains_key(name))
            && written_dependants(snapshot, solution, package).values().all(|it| it.updates.policy != Manual)
    };
    let policy = match creator.map(|it| it.spec.updates.policy) {
        Some(Automatic) if is_free() => Automatic,
        Some(Manual) => Manual,
        _ if view.state.record.inherited_manual => Manual,
        _ => return None,
    };
    Some(policy).filter(|it| *it != spec.updates.policy)
}

/// The package's name, or one made from it where that is no valid name or is taken by another package.
fn free_name(snapshot: &Snapshot, package: &str) -> String {
    let plain = &*ferry_olm::render::label_from(package);
    match snapshot.extensions.get(plain).is_some_and(|other| other.spec.package.as_deref() != Some(package))
        || plain.is_empty()
    {
        true => format!("{plain}-{}", &short_hash(&json!(package))[..8]).trim_start_matches('-').to_owned(),
        false => plain.to_owned(),
    }
}

/// The written Extensions that `counts`, and all that they need, however indirectly.
fn wanted<'a>(
    snapshot: &'a Snapshot,
    solution: &'a Solution,
    counts: impl Fn(&Extension) -> bool,
) -> BTreeSet<&'a str> {
    let written = snapshot.extensions.iter().filter(|(_, it)| !is_automatic(it) && counts(it));
    let mut pending: Vec<&str> = written.map(|(name, _)| name.as_str()).collect();
    let mut wanted = BTreeSet::new();
    while let Some(name) = pending.pop() {
        if !wanted.insert(name) {
            continue;
        }
        pending.extend(solution.dependencies(name));
        // While it cannot be resolved, as in a catalog's outage, it may still need what was created for it.
        if solution.choice(name).is_none() {
            let created = snapshot.extensions.iter().filter(|(_, it)| it.spec.created_for.as_deref() == Some(name));
            pending.extend(created.map(|(name, _)| name.as_str()));
        }
    }
    wanted
}

/// Whether `name` is a dependency that no installed or next version needs, or whose place a written Extension takes.
fn is_spare(snapshot: &Snapshot, solution: &Solution, name: &str) -> bool {
    let has_version = |it: &Extension| snapshot.records.get(&it.name_any()).is_some_and(|it| it.newest().is_some());
    // A dependant that has been removed holds no update back, and its dependency must not take one on its way out.
    let counts = |it: &Extension| it.metadata.deletion_timestamp.is_none() || has_version(it);
    snapshot.extensions.get(name).is_some_and(|it| is_automatic(it))
        && (solution.superseded.contains(name) || !wanted(snapshot, solution, counts).contains(name))
}

/// For a spare dependency: itself, and the Extensions that need it now or after an update, however indirectly.
pub fn last_users<'a>(snapshot: &'a Snapshot, solution: &'a Solution, name: &'a str) -> BTreeSet<&'a str> {
    if !is_spare(snapshot, solution, name) {
        return BTreeSet::new();
    }
    let prospects = prospects::of(snapshot, solution);
    let (mut found, mut pending) = (BTreeSet::new(), vec![name]);
    while let Some(name) = pending.pop() {
        if found.insert(name) {
            let needs_it =
                |user: &&str| prospects.contains(&(*user, name)) || solution.dependencies(user).contains(name);
            pending.extend(snapshot.extensions.keys().map(String::as_str).filter(needs_it));
        }
    }
    found
}

/// Whether `name` goes unless one of its [`last_users`] has resources.
pub fn is_orphan(snapshot: &Snapshot, solution: &Solution, name: &str, last_users: &BTreeSet<&str>) -> bool {
    let is_gone = |user: &str| snapshot.extensions.get(user).is_none_or(|it| it.metadata.deletion_timestamp.is_some());
    last_users.contains(name)
        && (solution.superseded.contains(name)
            || last_users.iter().all(|user| is_gone(user) || is_spare(snapshot, solution, user)))
}

/// The Extensions that stay and whose installed version needs `name`.
pub fn dependants<'a>(snapshot: &'a Snapshot, solution: &'a Solution, name: &str) -> Vec<&'a str> {
    let stays = |extension: &Extension| extension.metadata.deletion_timestamp.is_none();
    let needs_it = |user: &&str| {
        snapshot.extensions.get(*user).is_some_and(|it| stays(it))
            && solution.relations.uses.get(*user).is_some_and(|used| used.contains(name))
            && !solution.superseded.contains(name)
    };
    wanted(snapshot, solution, stays).into_iter().filter(needs_it).collect()
}
