//! Versions that have crossed, and from which no upgrade leads to what the config selects now.

use std::collections::{BTreeMap, HashSet};

use ferry_archive::lock;
use ferry_olm::catalog::{Bundle, Catalog};
use ferry_olm::range::{Version, parse_version};
use ferry_report::{Code, Finding, count, some_of};

/// By package.
pub(crate) fn versions(entry: &lock::Catalog, catalog: &Catalog) -> BTreeMap<String, Vec<Version>> {
    let stuck: HashSet<_> = entry.stranded.iter().map(|bundle| (&bundle.package, &bundle.name)).collect();
    let is_stuck = |bundle: &Bundle| stuck.contains(&(&bundle.package, &bundle.name));
    let mut versions = BTreeMap::<_, Vec<_>>::new();
    for bundle in catalog.bundles().filter(|bundle| is_stuck(bundle)) {
        versions.entry(bundle.package.clone()).or_default().push(bundle.version.clone());
    }
    for lock::Retired { package: name, name: bundle, version, .. } in &entry.retired {
        let Some((package, version)) = catalog.packages.get(name).zip(parse_version(version).ok()) else { continue };
        let running = Bundle::new(name, bundle, version);
        let mut upgrades = package.channels.values().flat_map(|channel| package.upgrades(channel, &running));
        if upgrades.all(|next| is_stuck(next)) {
            versions.entry(name.clone()).or_default().push(running.version.clone());
        }
    }
    versions
}

pub(crate) fn check(entry: &lock::Catalog, catalog: &Catalog) -> Option<Finding> {
    let versions = versions(entry, catalog);
    let number = versions.values().map(Vec::len).sum();
    let message =
        format!("in {}, no upgrade path leads on from {} that crossed", entry.reference, count(number, "version"));
    let line = |(package, mut versions): (String, Vec<Version>)| {
        versions.sort_by(|a, b| b.cmp(a));
        format!("{package} {}", some_of(versions, 20))
    };
    let finding =
        Finding { causes: versions.into_iter().map(line).collect(), ..Finding::warning(Code::Stranded, message) };
    (number > 0).then(|| finding.hint("a cluster that runs one gets no update: move it on first, or force the update"))
}
