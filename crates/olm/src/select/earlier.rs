//! Puts what earlier transfers carried back into the publisher's catalog.

use std::collections::BTreeMap;

use super::Request;
use crate::catalog::{Catalog, Channel, Entry, Package};

/// The publisher's catalog with the earlier bundles, which replace those of the same name. Its channels are unchanged,
/// so a bundle that the publisher has withdrawn is in none of them.
pub(super) fn merged(request: &Request) -> Catalog {
    let mut catalog = request.catalog.clone();
    for earlier in request.earlier.iter().rev().flat_map(|catalog| catalog.packages.values()) {
        let withdrawn = || Package { channels: BTreeMap::new(), ..earlier.clone() };
        let package = catalog.packages.entry(earlier.name.clone()).or_insert_with(withdrawn);
        package.bundles.extend(earlier.bundles.clone());
    }
    catalog
}

/// Adds to `channel` the entries of `earlier` that the publisher has taken out of it.
///
/// They bring the edges that led to and from them, which the publisher allowed at the time. Between bundles that it
/// still has, only the edges of today count.
pub(super) fn restore(channel: &mut Channel, earlier: &Channel, package: &Package) {
    let withdrawn = earlier
        .entries
        .iter()
        .filter(|entry| package.bundles.contains_key(&entry.name) && channel.entry(&entry.name).is_none());
    let withdrawn: Vec<&Entry> = withdrawn.collect();
    for entry in &mut channel.entries {
        let Some(before) = earlier.entry(&entry.name) else { continue };
        for bundle in withdrawn.iter().filter_map(|gone| package.bundles.get(&gone.name)) {
            let follows = |entry: &Entry| {
                let is_newer = package.bundles.get(&entry.name).is_some_and(|own| own.cmp_version(bundle).is_gt());
                entry.names(&bundle.name) || (is_newer && entry.spans(&bundle.version))
            };
            if follows(before) && !follows(entry) {
                match entry.replaces {
                    None if before.replaces.as_ref() == Some(&bundle.name) => entry.replaces = before.replaces.clone(),
                    _ => entry.skips.push(bundle.name.clone()),
                }
            }
        }
    }
    channel.entries.extend(withdrawn.into_iter().cloned());
    channel.entries.sort_by(|a, b| a.name.cmp(&b.name));
}
