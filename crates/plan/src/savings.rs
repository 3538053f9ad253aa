//! What `--platform` would save, and whether it matches anything.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ferry_archive::lock::Lock;
use ferry_oci::{Digest, Manifest, Platform, Store, StoreError};
use ferry_report::{Code, Finding, some_of};

/// For each platform that every multi-platform image has, the bytes that only other platforms need.
pub fn by_platform(lock: &Lock, store: &dyn Store) -> Result<BTreeMap<String, u64>, StoreError> {
    let mut manifests = HashMap::new();
    for image in lock.all_images() {
        manifests.extend(image.own_manifests(store)?.into_iter().map(|manifest| (manifest.digest(), manifest)));
    }
    let indexes = Vec::from_iter(manifests.values().filter(|manifest| !manifest.children().is_empty()));
    let present = indexes.iter().flat_map(|index| index.children()).filter(|it| manifests.contains_key(&it.digest));
    let offered = present.filter_map(|child| child.platform.as_ref()).filter(|platform| !platform.is_unknown());
    let offered = BTreeSet::from_iter(offered.map(|platform| Platform::new(&platform.os, &platform.architecture)));

    let whole = size(lock, &manifests, &[]);
    let saving = |platform: Platform| {
        let alone = std::slice::from_ref(&platform);
        let fits = indexes.iter().all(|index| index.children_for(alone).keys().any(|it| manifests.contains_key(it)));
        let saved = fits.then(|| whole.saturating_sub(size(lock, &manifests, alone))).filter(|saved| *saved > 0)?;
        Some((platform.to_string(), saved))
    };
    Ok(offered.into_iter().filter_map(saving).collect())
}

/// A warning of platforms that no index offers, such as misspelt ones.
pub fn unmatched(asked: &[Platform], lock: &Lock, store: &dyn Store) -> Option<Finding> {
    let images = lock.all_images().filter(|_| !asked.is_empty());
    let manifests = Vec::from_iter(images.flat_map(|image| image.own_manifests(store).unwrap_or_default()));
    let offered = manifests.iter().flat_map(Manifest::children).filter_map(|child| child.platform.as_ref());
    let offered = Vec::from_iter(offered.filter(|platform| !platform.is_unknown()));
    let unmatched = Vec::from_iter(asked.iter().filter(|asked| !offered.iter().any(|it| asked.accepts(it))));
    let finding =
        Finding::warning(Code::PlatformUnmatched, format!("no image is offered for {}", some_of(&unmatched, 10)));
    let names = BTreeSet::from_iter(offered.iter().map(ToString::to_string));
    (!unmatched.is_empty() && !names.is_empty()).then(|| finding.hint(format!("there are {}", some_of(names, 10))))
}

fn size(lock: &Lock, manifests: &HashMap<Digest, Manifest>, platforms: &[Platform]) -> u64 {
    let (mut pending, mut sizes) = (Vec::from_iter(lock.all_images().map(|image| image.digest)), HashMap::new());
    while let Some(digest) = pending.pop() {
        if let Some(manifest) = manifests.get(&digest).filter(|it| sizes.insert(digest, it.size()).is_none()) {
            sizes.extend(manifest.blobs().map(|blob| (blob.digest, blob.size)));
            pending.extend(manifest.children_for(platforms).into_keys());
        }
    }
    sizes.into_values().fold(0, u64::saturating_add)
}
