//! Whether the bundles that cross outside any catalog have what the installer asks of a `spec.bundle`.

use std::collections::HashMap;
use std::sync::Arc;

use ferry_oci::{Digest, Store};
use ferry_olm::author::Entry;
use ferry_olm::catalog;
use ferry_olm::resolve::Resolver;
use ferry_report::{Code, Finding};

/// The catalog entry that the installer makes of a bundle image, or its reason to refuse it. `None` for plain
/// manifests, which need no entry, and for an image that is no bundle.
pub fn own_entry(store: &dyn Store, digest: &Digest) -> Option<Result<catalog::Bundle, Finding>> {
    let bundle = ferry_olm::bundle::Bundle::read_image(store, digest).ok().filter(|bundle| bundle.csv.is_some())?;
    Some(Entry::of(&bundle, &digest.to_string()).map(|entry| entry.bundle).map_err(|faults| {
        let finding =
            Finding::error(Code::BundleInvalid, format!("`{}` cannot be installed by its image", bundle.name()))
                .hint("choose another version, or ask its publisher for a fix");
        Finding { causes: faults.iter().map(Finding::one_line).collect(), ..finding }
    }))
}

/// What stands against each bundle. Its dependencies may come from the catalogs, or be other bundles of the list.
pub(crate) fn obstacles(
    bundles: impl Iterator<Item = Digest>,
    store: &dyn Store,
    resolver: &Resolver<'_>,
) -> HashMap<Digest, Finding> {
    let entries: Vec<_> = bundles.filter_map(|digest| Some((digest, own_entry(store, &digest)?))).collect();
    let unmet = |entry: &catalog::Bundle| {
        let peers = entries.iter().filter_map(|(_, peer)| peer.as_ref().ok());
        let peers = peers.filter(|peer| peer.package != entry.package);
        let mut needy = entry.clone();
        needy.requires.retain(|dependency| !peers.clone().any(|peer| resolver.passes(peer, dependency)));
        // Only a warning, since `additionalImages` has no `skipDependencies` to say that the cluster has them.
        let hint = "unless the cluster has that already, select it under `operators`, or list its bundle image too";
        // No catalog is its own.
        resolver.closure(&Arc::new(needy), usize::MAX).err().map(|finding| finding.into_warning().hint(hint))
    };
    let obstacle = |entry: &Result<_, Finding>| entry.as_ref().map_or_else(|fault| Some(fault.clone()), unmet);
    entries.iter().filter_map(|(digest, entry)| Some((*digest, obstacle(entry)?))).collect()
}
