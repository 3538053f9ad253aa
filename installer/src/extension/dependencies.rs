//! The Extensions that the installer creates because others need them. Nothing here does I/O.

use std::collections::BTreeSet;

use ferry_olm::resolve::Choice;
use serde_json::{Value, json};

use super::solution::{Solution, World};
use crate::api::{API_VERSION, DEPENDENCY_LABEL, Extension, ExtensionSpec, Updates};
use crate::cluster::{self, MANAGER};
use crate::objects::short_hash;

/// The Extension that a dependency was created for.
const CREATED_FOR: &str = "ferry.airgap/created-for";

/// The Extensions to create for what `name` needs. Each will create its own in turn.
pub fn missing(world: &World, solution: &Solution, name: &str, dependant: &ExtensionSpec) -> Vec<Value> {
    let create = |provider: &Choice| {
        let package = provider.package();
        let catalog = solution.catalog_of(provider).and_then(|name| world.catalogs.get(name)?.content.as_ref());
        let default_channel = catalog.and_then(|content| Some(&content.catalog.packages.get(package)?.default_channel));
        let spec = ExtensionSpec {
            package: Some(package.to_owned()),
            namespace: dependant.namespace.clone(),
            channels: Vec::from_iter(provider.candidate.channel.clone().filter(|it| Some(it) != default_channel)),
            catalogs: dependant.catalogs.clone(),
            updates: Updates { approved: None, ..dependant.updates.clone() },
            ..ExtensionSpec::default()
        };
        let metadata = json!({
            "name": free_name(world, package),
            "labels": {DEPENDENCY_LABEL: "true"},
            "annotations": {CREATED_FOR: name},
        });
        json!({"apiVersion": API_VERSION, "kind": "Extension", "metadata": metadata, "spec": spec})
    };
    solution.providers(name).filter(|provider| provider.member.is_none()).map(create).collect()
}

/// The package's name, or one made from it where that is no valid name or is taken by another package.
fn free_name(world: &World, package: &str) -> String {
    let plain = package.chars().map(|it| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '-' });
    let plain: String = plain.take(54).collect();
    let plain = plain.trim_matches('-');
    match world.extensions.get(plain).is_some_and(|other| other.spec.package.as_deref() != Some(package))
        || plain.is_empty()
    {
        true => format!("{plain}-{}", &short_hash(&json!(package))[..8]).trim_start_matches('-').to_owned(),
        false => plain.to_owned(),
    }
}

/// Whether the installer created it and nobody has written it since.
fn is_automatic(extension: &Extension) -> bool {
    let mut writers =
        extension.metadata.managed_fields.iter().flatten().filter(|it| it.manager.as_deref() != Some(MANAGER));
    let wrote_it = |fields: &Value| fields["f:spec"].is_object() || fields["f:metadata"]["f:annotations"].is_object();
    cluster::label(&extension.metadata, DEPENDENCY_LABEL).is_some()
        && !writers.any(|writer| writer.fields_v1.as_ref().is_some_and(|fields| wrote_it(&fields.0)))
}

/// The written Extensions that `counts`, and all that they need, however indirectly.
fn wanted<'a>(world: &'a World, solution: &'a Solution, counts: impl Fn(&Extension) -> bool) -> BTreeSet<&'a str> {
    let written = world.extensions.iter().filter(|(_, it)| !is_automatic(it) && counts(it));
    let mut pending: Vec<&str> = written.map(|(name, _)| name.as_str()).collect();
    let mut wanted = BTreeSet::new();
    while let Some(name) = pending.pop() {
        if !wanted.insert(name) {
            continue;
        }
        pending.extend(solution.dependencies(name));
        // While it cannot be resolved, as in a catalog's outage, it may still need what was created for it.
        if solution.choice(name).is_none() {
            let created =
                world.extensions.iter().filter(|(_, it)| cluster::annotation(&it.metadata, CREATED_FOR) == Some(name));
            pending.extend(created.map(|(name, _)| name.as_str()));
        }
    }
    wanted
}

/// Whether `name` is a dependency whose last dependant has gone.
pub fn is_orphan(world: &World, solution: &Solution, name: &str) -> bool {
    world.extensions.get(name).is_some_and(|it| is_automatic(it)) && !wanted(world, solution, |_| true).contains(name)
}

/// The Extensions that stay and whose installed version needs `name`.
pub fn dependants<'a>(world: &'a World, solution: &'a Solution, name: &str) -> Vec<&'a str> {
    let stays = |extension: &Extension| extension.metadata.deletion_timestamp.is_none();
    let needs_it = |user: &&str| {
        world.extensions.get(*user).is_some_and(|it| stays(it))
            && solution.uses.get(*user).is_some_and(|used| used.contains(name))
    };
    wanted(world, solution, stays).into_iter().filter(needs_it).collect()
}
