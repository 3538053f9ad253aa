//! Which bundles of a package a cluster would get, and the steps by which it gets them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use ferry_oci::{Digest, Store};
use ferry_olm::catalog::{Bundle, Channel, Package};
use ferry_olm::crd_safety::Packed;
use ferry_olm::resolve::{Installed, Member, Resolver};
use ferry_report::{Code, Finding, count, some_of};

use crate::asked::Asked;
use crate::bundle::Judged;

const CHANGES_SHOWN: usize = 3;

/// Bundles are given by their names.
#[derive(Default)]
pub(crate) struct Paths<'a> {
    /// What an install would choose, and each step that an update would take.
    pub chosen: BTreeSet<&'a str>,
    /// The best step from each bundle, and whether a cluster would take it.
    pub steps: BTreeMap<(&'a str, &'a str), bool>,
    /// For each channel, the bundles from where a cluster may stand to where its updates end.
    walks: Vec<Vec<&'a Arc<Bundle>>>,
}

impl<'a> Paths<'a> {
    /// An Extension follows the default channel unless it names another, and then the config would name that too.
    pub fn of(
        resolver: &Resolver,
        catalog: &str,
        package: &'a Package,
        asked: &Asked,
        is_earlier: impl Fn(&Bundle) -> bool,
    ) -> Self {
        let mut paths = Self::default();
        let is_named = |it: &&Arc<Bundle>| asked.bundles.iter().any(|name| it.is_called(name));
        paths.chosen.extend(package.bundles.values().filter(is_named).map(|it| &*it.name));
        for channel in package.channels.values() {
            let is_followed = channel.name == package.default_channel || asked.channels.contains(&*channel.name);
            let next = |from: Option<&Arc<Bundle>>| best(resolver, catalog, package, channel, from);
            paths.chosen.extend(is_followed.then(|| next(None)).flatten().map(|it| &*it.name));
            let bundles = package.bundles_in(channel);
            let lowest = bundles.first().filter(|_| asked.has_range || !asked.bundles.is_empty());
            let (mut walk, mut seen) = (Vec::new(), HashSet::new());
            let mut at = bundles.iter().rfind(|bundle| is_earlier(bundle)).or(lowest).copied();
            while let Some(from) = at.filter(|from| seen.insert(&from.name)) {
                walk.push(from);
                at = next(Some(from));
            }
            // A cluster that is further behind may jump straight to something new.
            let behind = bundles.iter().filter(|it| is_earlier(it) && !seen.contains(&it.name));
            let jumps =
                Vec::from_iter(behind.filter_map(|from| Some([*from, next(Some(from)).filter(|to| !is_earlier(to))?])));
            for pair in walk.windows(2).chain(jumps.iter().map(|pair| &pair[..])) {
                *paths.steps.entry((&pair[0].name, &pair[1].name)).or_default() |= is_followed;
                paths.chosen.extend(is_followed.then_some(&*pair[1].name));
            }
            // Only dependencies can hold a step of history, and few packages have any.
            let has_dependencies = bundles.iter().any(|it| !it.requires.is_empty());
            for from in bundles.iter().filter(|_| has_dependencies) {
                if let Some(to) = package.upgrades(channel, from).first() {
                    paths.steps.entry((&from.name, &to.name)).or_default();
                }
            }
            paths.walks.push(walk);
        }
        paths
    }

    /// Warnings, by the name of the newer bundle, for each step that changes CRDs unsafely after the steps before it.
    pub fn crd_changes(&self, image: impl Fn(&Bundle) -> Option<Digest>, store: &dyn Store) -> Vec<(&'a str, Finding)> {
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        for walk in self.walks.iter().filter(|walk| seen.insert(Vec::from_iter(walk.iter().map(|it| &it.name)))) {
            let mut stored = BTreeMap::new();
            for (from, to) in walk.iter().zip(walk.iter().skip(1)) {
                let changes = image(from).zip(image(to)).and_then(|(old, new)| {
                    Some(Packed::read(store, &old)?.changes_to(&Packed::read(store, &new)?, &mut stored))
                });
                found.extend(
                    changes.filter(|it| !it.is_empty()).map(|changes| (&*to.name, crd_change(from, to, &changes))),
                );
            }
        }
        found
    }
}

/// What the installer would install, or move to `from` a bundle. Where it finds nothing, it is what the graph offers.
fn best<'a>(
    resolver: &Resolver,
    catalog: &str,
    package: &'a Package,
    channel: &Channel,
    from: Option<&Arc<Bundle>>,
) -> Option<&'a Arc<Bundle>> {
    let member = Member {
        channels: vec![channel.name.clone()],
        catalogs: vec![catalog.to_owned()],
        installed: from.map(|bundle| Installed { bundle: bundle.clone(), catalog: None }),
        ..Member::new(&package.name)
    };
    let offered =
        || from.map_or_else(|| package.head(channel), |from| package.upgrades(channel, from).first().copied());
    resolver.candidates(&member).first().and_then(|it| package.bundles.get(&it.bundle.name)).or_else(offered)
}

/// An Extension keeps its `watchNamespaces` through an update.
pub(crate) fn lost_modes(from: &Judged, to: &Judged) -> Option<Finding> {
    let (before, after) = (&from.facts.as_ref()?.usable_modes, &to.facts.as_ref()?.usable_modes);
    let lost = Vec::from_iter(before.iter().filter(|mode| !after.contains(mode)));
    (!lost.is_empty()).then(|| {
        Finding::warning(
            Code::InstallMode,
            format!("the update from {} to {} loses an install mode", from.label(), to.label()),
        )
        .cause(format!("it no longer supports {}", some_of(lost, 4)))
        .hint(format!("where that mode is in use, set the Extension's `watchNamespaces` for {}", some_of(after, 4)))
    })
}

/// Those of the chosen bundles from which no channel leads to its head.
pub(crate) fn without_upgrade_path(package: &Package, is_chosen: impl Fn(&Bundle) -> bool) -> HashSet<&str> {
    let mut stuck: HashSet<_> = package.bundles.values().filter(|b| is_chosen(b)).map(|b| b.name.as_str()).collect();
    for channel in package.channels.values() {
        if stuck.is_empty() {
            break;
        }
        let graph = package.graph(channel);
        let Some(head) = package.head(channel).and_then(|head| graph.position(&head.name)) else { continue };
        for (bundle, _) in graph.bundles().iter().zip(graph.reaches(head)).filter(|(_, reaches)| *reaches) {
            stuck.remove(bundle.name.as_str());
        }
    }
    stuck
}

pub(crate) fn no_upgrade_path(bundle: &Bundle) -> Finding {
    Finding::error(
        Code::NoUpgradePath,
        format!("`{bundle}` crossed earlier, and no upgrade leads from it to a channel's head"),
    )
    .hint("select the channel that it was installed from, and plan again with --since")
}

fn crd_change(from: &Bundle, to: &Bundle, changes: &[Finding]) -> Finding {
    let message = format!("the upgrade from `{from}` to `{to}` changes CRDs in ways that can harm resources");
    let hint = format!(
        "the installer holds it only if an existing resource would be harmed, which `updates.acceptCRDChanges: [{}]` on \
         the Extension accepts; `ferry bundle check-upgrade --resources FILE` checks yours beforehand",
        to.version
    );
    Finding { causes: changes.iter().map(brief).collect(), ..Finding::warning(Code::CrdChange, message).hint(hint) }
}

pub(crate) fn brief(change: &Finding) -> String {
    let more = change.causes.len().saturating_sub(CHANGES_SHOWN);
    let rest = (more > 0).then(|| format!("and {}", count(more, "more change")));
    let shown = change.causes.iter().take(CHANGES_SHOWN).cloned().chain(rest);
    std::iter::once(change.message.clone()).chain(shown).collect::<Vec<_>>().join("\n")
}
