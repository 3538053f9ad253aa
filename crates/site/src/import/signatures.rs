//! cosign keeps all legacy signatures of an image as the layers under one tag, so setting that tag must lose none.

use bytes::Bytes;
use ferry_oci::{Descriptor, Manifest, build, media_type};
use serde_json::{Value, json};

/// Whether it is a tag to which cosign adds: that of signatures, or of attestations.
pub fn is_list(tag: &str) -> bool {
    tag.starts_with("sha") && tag.contains('-') && (tag.ends_with(".sig") || tag.ends_with(".att"))
}

/// Whether `list` has every entry of `other`.
pub fn covers(list: &Manifest, other: &Manifest) -> bool {
    !list.is_index() && !other.is_index() && other.layers().iter().all(|layer| list.layers().contains(layer))
}

/// A manifest with the entries of both, and its config. Entries keep every field, since the signature is in one.
pub fn merge(old: &Manifest, new: &Manifest) -> Option<(Manifest, Bytes)> {
    let entries = |list: &Manifest| match serde_json::from_slice::<Value>(list.bytes()).ok()?["layers"].take() {
        Value::Array(entries) => Some(entries),
        _ => None,
    };
    let added = entries(new)?.into_iter().zip(new.layers()).filter(|(_, layer)| !old.layers().contains(layer));
    let mut layers = entries(old)?;
    layers.extend(added.map(|(entry, _)| entry));
    let digests: Vec<_> = layers.iter().map(|entry| &entry["digest"]).collect();
    let rootfs = json!({"type": "layers", "diff_ids": digests});
    let config = build::canonical_json(json!({"architecture": "", "os": "", "config": {}, "rootfs": rootfs}));
    let config_type = old.config().map_or(media_type::OCI_CONFIG, |config| &config.media_type);
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": old.media_type(),
        "config": Descriptor::of(config_type, &config),
        "layers": layers,
    });
    Some((build::manifest(manifest).ok()?, config))
}
