//! `index.json`, which makes the untarred archive an OCI image layout.

use std::collections::HashSet;

use ferry_oci::{Digest, Reference, Store, StoreError, media_type};

use crate::lock::{Image, Lock};

/// The annotations of the entries of `index.json`.
pub mod annotation {
    /// What skopeo selects an image by.
    pub const REF_NAME: &str = "org.opencontainers.image.ref.name";
    /// The original reference, also where the grammar of [`REF_NAME`] cannot hold it.
    pub const IMAGE_NAME: &str = "io.containerd.image.name";
    /// The repository below the destination's prefix.
    pub const PATH: &str = "airgap.ferry.path";
    /// The tag at the destination.
    pub const TAG: &str = "airgap.ferry.tag";
}

struct IndexEntry<'a> {
    reference: Reference,
    digest: Digest,
    path: &'a str,
    tag: Option<&'a str>,
}

pub fn of(lock: &Lock, store: &dyn Store) -> Result<Vec<u8>, StoreError> {
    // Where a tag has moved, the image that has the tag at the destination gets the plain name.
    let (tagged, untagged): (Vec<_>, Vec<_>) = lock.all_images().partition(|image| image.tag.is_some());
    let (mut listed, mut names, mut lines) = (HashSet::new(), HashSet::new(), Vec::new());
    for IndexEntry { reference, digest, path, tag } in tagged.into_iter().chain(untagged).flat_map(entries) {
        if !listed.insert((reference.clone(), digest, path, tag)) {
            continue;
        }
        let name = if names.insert(reference.clone()) { reference } else { reference.with_digest(digest) };
        let spellings = [name.to_string(), name.bare().with_digest(digest).to_string()];
        let ref_name = spellings.into_iter().find(|text| is_ref_name(text)).unwrap_or_else(|| digest.to_string());

        let mut descriptor = store.manifest(&digest)?.descriptor();
        let mut note = |key: &str, value: String| descriptor.annotations.insert(key.to_owned(), value);
        note(annotation::REF_NAME, ref_name);
        note(annotation::IMAGE_NAME, name.to_string());
        note(annotation::PATH, path.to_owned());
        if let Some(tag) = tag {
            note(annotation::TAG, tag.to_owned());
        }
        // Numbers and text always serialise.
        lines.push(serde_json::to_string(&descriptor).unwrap_or_default());
    }
    let (media_type, lines) = (media_type::OCI_INDEX, lines.join(",\n"));
    Ok(format!("{{\"schemaVersion\":2,\"mediaType\":\"{media_type}\",\"manifests\":[\n{lines}\n]}}\n").into_bytes())
}

fn entries(image: &Image) -> impl Iterator<Item = IndexEntry<'_>> {
    let own = IndexEntry {
        reference: image.reference.clone(),
        digest: image.digest,
        path: &image.path,
        tag: image.tag.as_deref(),
    };
    let attached = image.attachments.iter().map(|attachment| {
        let (repository, tag) = (image.reference.bare(), attachment.tag.as_deref());
        let by_tag = tag.and_then(|tag| repository.with_tag(tag).ok());
        let reference = by_tag.unwrap_or_else(|| repository.with_digest(attachment.digest));
        IndexEntry { reference, digest: attachment.digest, path: &image.path, tag }
    });
    std::iter::once(own).chain(attached)
}

/// The image layout's grammar, which skopeo enforces. It lacks `__`, `---` and a tag that starts or ends with `_`.
fn is_ref_name(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    let is_separator = |run: &str| matches!(run, "" | "-" | "." | "_" | ":" | "@" | "+" | "--");
    text.split('/').all(|part| part.starts_with(plain) && part.ends_with(plain) && part.split(plain).all(is_separator))
}
