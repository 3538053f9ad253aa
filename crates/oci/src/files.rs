//! Files as an artifact: one layer for each, titled as oras reads it.
//!
//! It has the media types of an ordinary image, which every registry takes.

use std::collections::BTreeSet;

use serde_json::json;

use crate::{Descriptor, Digest, Manifest, ManifestError, build, carrier, media_type};

const TITLE: &str = "org.opencontainers.image.title";
const EXECUTABLE: &str = "airgap.ferry.executable";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Relative, and made of names that pass [`is_name`].
    pub path: String,
    pub digest: Digest,
    pub size: u64,
    pub is_executable: bool,
}

/// Whether it is one part of a path, and stays in its folder.
pub fn is_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && name.len() <= 255 && !name.contains(['/', '\0'])
}

/// Its config is [`carrier::CONFIG`].
pub fn artifact(entries: &[Entry]) -> Result<Manifest, ManifestError> {
    let layer = |entry: &Entry| {
        let mut layer = Descriptor::new(media_type::OCI_LAYER, entry.digest, entry.size);
        layer.annotations.insert(TITLE.to_owned(), entry.path.clone());
        layer.annotations.extend(entry.is_executable.then(|| (EXECUTABLE.to_owned(), "true".to_owned())));
        layer
    };
    build::manifest(json!({
        "schemaVersion": 2,
        "mediaType": media_type::OCI_MANIFEST,
        "config": Descriptor::of(media_type::OCI_CONFIG, carrier::CONFIG),
        "layers": Vec::from_iter(entries.iter().map(layer)),
    }))
}

/// The files of an artifact, which must be the file `name` or lie in the folder of that name.
pub fn entries(artifact: &Manifest, name: &str) -> Result<Vec<Entry>, String> {
    let entry = |layer: &Descriptor| {
        let path = layer.annotations.get(TITLE).cloned().unwrap_or_default();
        if path.split('/').next() != Some(name) || !path.split('/').all(is_name) {
            return Err(format!("`{path}` is not a path within `{name}`"));
        }
        let is_executable = layer.annotations.get(EXECUTABLE).is_some_and(|value| value == "true");
        Ok(Entry { path, digest: layer.digest, size: layer.size, is_executable })
    };
    let entries = artifact.layers().iter().map(entry).collect::<Result<Vec<_>, _>>()?;
    let mut paths = BTreeSet::new();
    let repeated = entries.iter().find(|entry| !paths.insert(entry.path.as_str()));
    let lies_in_a_file =
        |entry: &&Entry| entry.path.match_indices('/').any(|(at, _)| paths.contains(&entry.path[..at]));
    match repeated.or_else(|| entries.iter().find(lies_in_a_file)) {
        Some(entry) => Err(format!("`{}` clashes with another of its files", entry.path)),
        None => Ok(entries),
    }
}
