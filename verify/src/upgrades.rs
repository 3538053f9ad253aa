//! Whether what crossed earlier can be upgraded to what crosses now.

use std::collections::{BTreeMap, HashSet};

use ferry_oci::{Digest, Store};
use ferry_olm::catalog::{Bundle, Package};
use ferry_olm::crd_safety;
use ferry_report::{Code, Finding, count};

const CHANGES_SHOWN: usize = 3;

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

/// Warnings, by the name of the newer bundle, for each step with an unsafe CRD change that leads from the newest
/// earlier bundle of a channel towards its head.
pub(crate) fn unsafe_steps<'a>(
    package: &'a Package,
    is_earlier: impl Fn(&Bundle) -> bool,
    image: impl Fn(&Bundle) -> Option<Digest>,
    store: &dyn Store,
) -> Vec<(&'a str, Finding)> {
    let mut steps = BTreeMap::new();
    for channel in package.channels.values() {
        let mut seen = HashSet::new();
        let mut at = package.bundles_in(channel).into_iter().rfind(|bundle| is_earlier(bundle));
        while let Some(from) = at.filter(|from| seen.insert(&from.name)) {
            at = package.upgrades(channel, from).first().copied();
            steps.extend(at.map(|to| ((&from.name, &to.name), (from, to))));
        }
    }
    let check = |from: &Bundle, to: &Bundle| {
        let changes =
            crd_safety::between_images(store, &image(from)?, &image(to)?).filter(|found| !found.is_empty())?;
        let message = format!("the upgrade from `{from}` to `{to}` changes CRDs in ways that can harm resources");
        let hint = format!(
            "the installer holds it only if an existing resource would be harmed, which `updates.acceptCRDChanges: \
             [{}]` on the Extension accepts; `ferry bundle check-upgrade --resources FILE` checks yours beforehand",
            to.version
        );
        let finding = Finding::warning(Code::CrdChange, message);
        Some(Finding { causes: changes.iter().map(brief).collect(), ..finding.hint(hint) })
    };
    steps.into_values().filter_map(|(from, to)| Some((to.name.as_str(), check(from, to)?))).collect()
}

fn brief(change: &Finding) -> String {
    let more = change.causes.len().saturating_sub(CHANGES_SHOWN);
    let rest = (more > 0).then(|| format!("and {}", count(more, "more change")));
    let shown = change.causes.iter().take(CHANGES_SHOWN).cloned().chain(rest);
    std::iter::once(change.message.clone()).chain(shown).collect::<Vec<_>>().join("\n")
}
