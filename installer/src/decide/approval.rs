//! How far an Extension can be updated, and how far an approval carries the dependencies that it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferry_olm::catalog::{Bundle, Channel};
use ferry_olm::range::{Version, parse_lenient_version};
use ferry_olm::resolve::Resolver;

use super::spec::{approves, followed_channels, limits};
use super::takeover::is_automatic;
use super::view::View;
use crate::api::{Approval, ExtensionSpec, Force, NewestUpdate, Revision, UpdatePolicy};

/// The versions one step on from `from`, in the channels that the Extension follows.
pub fn steps<'a>(view: &View<'a>, from: &Bundle) -> Vec<&'a Arc<Bundle>> {
    let Some(package) = view.package() else { return Vec::new() };
    let channels = followed_channels(view.state.spec, view.state.standing());
    channels.iter().filter_map(|name| package.channels.get(name)).flat_map(|it| steps_in(view, it, from)).collect()
}

/// The versions one step on from `from` in one channel, that fit the cluster.
pub fn steps_in<'a>(view: &View<'a>, channel: &'a Channel, from: &Bundle) -> Vec<&'a Arc<Bundle>> {
    let Some(package) = view.package() else { return Vec::new() };
    let mut onward: Vec<_> = match view.state.spec.force.contains(&Force::UpgradeGraph) {
        true => package.bundles_in(channel).into_iter().filter(|it| it.cmp_version(from).is_gt()).collect(),
        false => package.upgrades(channel, from).into_iter().collect(),
    };
    onward.retain(|bundle| view.snapshot.too_old_for(bundle).is_none());
    onward
}

/// The versions that the upgrade graph leads to from the installed one, oldest first.
pub fn reachable<'a>(view: &View<'a>) -> Vec<&'a Arc<Bundle>> {
    let Some(installed) = view.state.record.installed.as_ref().and_then(Revision::catalog_entry) else {
        return Vec::new();
    };
    let (mut found, mut seen, mut pending) = (Vec::new(), BTreeSet::new(), steps(view, &installed));
    while let Some(bundle) = pending.pop() {
        if seen.insert(&bundle.name) {
            pending.extend(steps(view, bundle));
            found.push(bundle);
        }
    }
    found.sort_by(|a, b| a.cmp_version(b));
    found
}

/// The newest of `reachable` that `spec.version` allows.
pub fn wanted<'a>(view: &View, reachable: &[&'a Arc<Bundle>]) -> Option<&'a Version> {
    let (range, _) = limits(view.state.spec).ok()?;
    reachable.iter().map(|it| &it.version).rfind(|version| range.as_ref().is_none_or(|range| range.contains(version)))
}

/// Those of `reachable` up to the newest that `spec.version` and the approvals allow.
pub fn allowed<'a>(view: &View, carried: Option<&Version>, reachable: &[&'a Arc<Bundle>]) -> Vec<&'a Arc<Bundle>> {
    let mut allowed = reachable.to_vec();
    allowed.retain(|it| !is_awaited(view.state.spec, carried, &it.version));
    let goal = wanted(view, &allowed);
    allowed.retain(|it| Some(&it.version) <= goal);
    allowed
}

/// Whether `version` still needs an approval. `carried` is what the approvals of its dependants allow.
pub fn is_awaited(spec: &ExtensionSpec, carried: Option<&Version>, version: &Version) -> bool {
    let approved = limits(spec).ok().and_then(|(_, approved)| approved.max(carried.cloned()));
    spec.updates.policy == UpdatePolicy::Manual && approved.is_none_or(|approved| !approves(&approved, version))
}

pub fn newest_update(view: &View, carried: Option<&Version>) -> Option<NewestUpdate> {
    let (reachable, spec) = (reachable(view), view.state.spec);
    let awaits = wanted(view, &reachable).is_some_and(|version| is_awaited(spec, carried, version));
    Some(NewestUpdate { version: reachable.last()?.version.to_string(), approval: awaits.then_some(Approval::Awaited) })
}

/// For each Manual dependency that the installer has created: the lowest version that an approved update needs of it.
pub fn carried(resolver: &Resolver, views: &[View]) -> BTreeMap<String, Version> {
    let is_manual = |view: &&View| view.state.spec.updates.policy == UpdatePolicy::Manual && !view.is_deleted();
    let held = Vec::from_iter(views.iter().filter(is_manual).filter(|view| is_automatic(view.extension)));
    let mut carried = BTreeMap::<String, Version>::new();
    if held.is_empty() {
        return carried;
    }
    // The others of a joint step may have taken it already.
    for (name, version) in
        views.iter().filter_map(|view| view.state.record.newest()).flat_map(|newest| &newest.together)
    {
        let version = parse_lenient_version(version).ok().filter(|_| held.iter().any(|view| view.name == name));
        version.into_iter().for_each(|version| _ = raise(&mut carried, name, version));
    }
    let running = Vec::from_iter(views.iter().filter_map(|view| view.state.standing()?.catalog_entry()));
    let mut pending = Vec::from_iter(views.iter().filter(is_manual));
    while let Some(view) = pending.pop() {
        let Some(installed) = view.state.standing().and_then(Revision::catalog_entry) else { continue };
        let allowed = allowed(view, carried.get(view.name), &reachable(view));
        let Some(goal) = allowed.last().filter(|_| !view.state.spec.paused) else { continue };
        let next = steps(view, &installed)
            .into_iter()
            .filter(|it| it.cmp_version(goal).is_le())
            .max_by(|a, b| a.cmp_version(b));
        let unmet =
            next.iter().flat_map(|it| &it.requires).filter(|need| !running.iter().any(|it| resolver.passes(it, need)));
        for need in unmet {
            let enough = held.iter().find_map(|provider| {
                Some((*provider, reachable(provider).into_iter().find(|it| resolver.passes(it, need))?))
            });
            if let Some((provider, bundle)) = enough
                && raise(&mut carried, provider.name, bundle.version.clone())
            {
                pending.push(provider);
            }
        }
    }
    carried
}

/// Returns whether `version` is higher than the one before.
fn raise(carried: &mut BTreeMap<String, Version>, name: &str, version: Version) -> bool {
    let is_higher = carried.get(name).is_none_or(|before| *before < version);
    is_higher.then(|| carried.insert(name.to_owned(), version)).is_some()
}
