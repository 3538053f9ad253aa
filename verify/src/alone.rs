//! Bundles that cross outside any catalog, for an Extension's `spec.bundle`.

use std::collections::HashSet;

use ferry_archive::lock::{GapKind, Image, Lock};
use ferry_oci::{Digest, ImageConfig, Store};
use ferry_olm::author::Entry;
use ferry_olm::{bundle, catalog};
use ferry_report::{Code, Finding};

/// The catalog entry that the installer makes of a bundle image, or its reason to refuse it. `None` for plain
/// manifests, which need no entry, and for an image that is no bundle.
pub fn own_entry(store: &dyn Store, digest: &Digest) -> Option<Result<catalog::Bundle, Finding>> {
    let bundle = bundle::Bundle::read_image(store, digest).ok().filter(|bundle| bundle.csv.is_some())?;
    Some(Entry::of(&bundle, &digest.to_string()).map(|entry| entry.bundle).map_err(|faults| {
        let finding =
            Finding::error(Code::BundleInvalid, format!("`{}` cannot be installed by its image", bundle.name()))
                .hint("choose another version, or ask its publisher for a fix");
        Finding { causes: faults.iter().map(Finding::one_line).collect(), ..finding }
    }))
}

/// The lock's bundle images that none of its catalogs has.
pub fn bundles_alone<'a>(lock: &'a Lock, store: &dyn Store) -> Vec<&'a Image> {
    let listed = lock.catalogs.iter().flat_map(|catalog| catalog.bundles.iter().chain(&catalog.superseded));
    let listed: HashSet<_> = listed.filter_map(|bundle| bundle.image.digest()).collect();
    lock.images
        .iter()
        .filter(|image| !listed.contains(&image.digest) && is_bundle(lock, store, &image.digest))
        .collect()
}

/// Whether the config says that the cluster gets the dependencies of this catalog or bundle image from elsewhere.
pub fn skips_dependencies(lock: &Lock, name: &ferry_oci::Reference) -> bool {
    let name = name.to_string();
    lock.gaps.iter().any(|gap| gap.kind == GapKind::Dependencies && gap.name == name)
}

/// The planner keeps a bundle's layers with the metadata blobs, so no other image needs a closer look.
pub(crate) fn is_bundle(lock: &Lock, store: &dyn Store, digest: &Digest) -> bool {
    let image =
        store.image(digest).ok().filter(|image| image.blobs().all(|blob| !lock.layers.contains_key(&blob.digest)));
    let config = image.and_then(|image| ImageConfig::read(store, &image).ok());
    config.is_some_and(|config| bundle::is_labelled(&config.labels))
}
