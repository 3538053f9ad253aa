//! The Extensions that the updates ahead of an Extension can need.
//!
//! The solution looks one step ahead. A dependency that a later step needs must not be removed meanwhile: whether it
//! kept its version or came back with another would depend on who was faster.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferry_olm::catalog::Bundle;
use ferry_olm::resolve::Resolver;

use super::approval;
use super::snapshot::Snapshot;
use super::solution::Solution;
use super::view::View;
use crate::api::Revision;

/// Pairs of an Extension and another that an update which its spec allows can need, however indirectly.
pub fn of<'a>(snapshot: &'a Snapshot, solution: &Solution) -> BTreeSet<(&'a str, &'a str)> {
    let views = snapshot.extensions.iter().map(|(name, it)| View::new(snapshot, name, it));
    let all = Vec::from_iter(views.filter(|view| !view.is_deleted()).map(|view| Provider {
        installed: view.state.standing().and_then(Revision::catalog_entry),
        reachable: approval::reachable(&view),
        view,
    }));
    let needs_of = |user: &Provider<'a>| {
        let allowed = approval::allowed(&user.view, solution.carried.get(user.view.name), &user.reachable);
        let name = user.view.name;
        needed(snapshot, &all, allowed).into_iter().map(move |provider| (name, provider))
    };
    all.iter().flat_map(needs_of).collect()
}

struct Provider<'a> {
    view: View<'a>,
    installed: Option<Bundle>,
    /// Oldest first.
    reachable: Vec<&'a Arc<Bundle>>,
}

fn needed<'a>(snapshot: &'a Snapshot, all: &[Provider<'a>], mut pending: Vec<&'a Arc<Bundle>>) -> BTreeSet<&'a str> {
    let (resolver, mut found, mut seen) = (Resolver::new([]), BTreeSet::new(), Vec::new());
    while let Some(bundle) = pending.pop() {
        for need in &bundle.requires {
            if seen.contains(&need) {
                continue;
            }
            seen.push(need);
            let mut is_met = false;
            for Provider { view, installed, reachable } in all {
                let enough = reachable.iter().position(|it| resolver.passes(it, need));
                match (installed.as_ref().is_some_and(|it| resolver.passes(it, need)), enough) {
                    (true, _) => {}
                    (false, Some(at)) => pending.extend(&reachable[..=at]),
                    (false, None) => continue,
                }
                found.insert(view.name);
                is_met = true;
            }
            // A package that has yet to be installed brings needs of its own.
            let catalogs = snapshot.catalogs.values().filter(|_| !is_met).filter_map(|known| known.content.as_ref());
            let offered = catalogs.flat_map(|it| it.catalog.packages.values()).flat_map(|it| it.bundles.values());
            pending.extend(offered.filter(|it| resolver.passes(it, need)));
        }
    }
    found
}
