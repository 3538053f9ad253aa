//! What a registry gets in place of a sparse index, if it refuses those.
//!
//! The index's tags lead to its *stand-in*. The index itself is kept in a [`carrier`](crate::carrier), so that its
//! signatures still prove what the stand-in holds.

use std::collections::HashSet;

use serde_json::Value;

use crate::{Descriptor, Digest, Manifest, Platform, build};

/// The tag of the carrier, for the digest of the index or of its stand-in.
pub fn carrier_tag(digest: &Digest) -> String {
    format!("{}.index", digest.as_tag())
}

pub fn is_carrier_tag(tag: &str) -> bool {
    tag.starts_with("sha") && tag.ends_with(".index")
}

/// An image below an index.
pub struct Child {
    pub descriptor: Descriptor,
    /// `None` if it was left out.
    pub manifest: Option<Manifest>,
    /// Its entry with every field, such as `os.version`.
    entry: Value,
}

/// The images that a node might run, through nested indexes too. `read` gives the manifests that are there.
pub fn children(index: &Manifest, read: impl Fn(&Digest) -> Option<Manifest>) -> Vec<Child> {
    let below = |index: &Manifest| {
        let json: Value = serde_json::from_slice(index.bytes()).unwrap_or_default();
        let entries = json["manifests"].as_array().cloned().unwrap_or_default();
        Vec::from_iter(index.children().iter().cloned().zip(entries).rev())
    };
    let (mut pending, mut opened, mut found) = (below(index), HashSet::new(), Vec::new());
    while let Some((descriptor, entry)) = pending.pop() {
        match read(&descriptor.digest) {
            Some(inner) if inner.is_index() => {
                pending.extend(opened.insert(inner.digest()).then(|| below(&inner)).into_iter().flatten());
            }
            _ if descriptor.platform.as_ref().is_some_and(Platform::is_unknown) => {}
            manifest => found.push(Child { descriptor, manifest, entry }),
        }
    }
    found
}

/// The one image that is there, or else an index of all that are. `None` if there is none.
pub fn of(index: &Manifest, children: &[Child]) -> Option<Manifest> {
    let present = Vec::from_iter(children.iter().filter(|child| child.manifest.is_some()));
    let first = present.first()?;
    if present.iter().all(|child| child.descriptor.digest == first.descriptor.digest) {
        return first.manifest.clone();
    }
    let mut json: Value = serde_json::from_slice(index.bytes()).ok()?;
    *json.get_mut("manifests")? = present.iter().map(|child| child.entry.clone()).collect();
    build::manifest(json).ok()
}
