//! The platforms that a tag leads to, so that one stream's `--platform` does not take those of another.

use std::collections::BTreeSet;

use ferry_oci::{Digest, ImageConfig, Platform, Store, stand_in};
use ferry_registry::Repository;

/// Each as `OS/ARCHITECTURE`, with a variant unless it is the usual one.
pub type Platforms = BTreeSet<String>;

fn names<'a>(platforms: impl Iterator<Item = &'a Platform>) -> Option<Platforms> {
    let names = platforms.filter(|it| !it.is_unknown()).map(|it| {
        let plain = Platform::new(&it.os, &it.architecture);
        if it.accepts(&plain) { plain.to_string() } else { it.to_string() }
    });
    Some(Platforms::from_iter(names)).filter(|names| !names.is_empty())
}

/// Those that a transfer brings of an index.
pub fn in_transfer(store: &dyn Store, index: &Digest) -> Option<Platforms> {
    let children = stand_in::children(&store.manifest(index).ok()?, |child| store.manifest(child).ok());
    names(
        children.iter().filter(|child| child.manifest.is_some()).filter_map(|child| child.descriptor.platform.as_ref()),
    )
}

pub async fn in_registry(repository: &Repository, image: &Digest) -> Option<Platforms> {
    let manifest = repository.manifest(image).await.ok()?;
    let Some(config) = manifest.config() else {
        return names(manifest.children().iter().filter_map(|child| child.platform.as_ref()));
    };
    let config = repository.read_blob(&config.digest, ImageConfig::MAX_BYTES).await.ok()?;
    names([serde_json::from_slice::<Platform>(&config).ok()?].iter())
}
