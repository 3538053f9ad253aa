//! Quay before 3.12 takes only the media types that it lists. A carrier holds any other referrer as an ordinary image.
//!
//! Its layers are the referrer's blobs, so each keeps its digest. An annotation has the referrer's own bytes. A sparse
//! index is held in the same way; see [`stand_in`](crate::stand_in).

use serde_json::json;

use crate::{Descriptor, Manifest, ManifestError, build, media_type};

/// The one config of all carriers.
pub const CONFIG: &[u8] = br#"{"architecture":"","config":{},"os":"","rootfs":{"diff_ids":[],"type":"layers"}}"#;
/// On the config's descriptor, since lists of referrers repeat a manifest's own annotations.
const ANNOTATION: &str = "airgap.ferry.carries";

pub fn wrap(referrer: &Manifest) -> Result<Manifest, ManifestError> {
    let mut config = Descriptor::of(media_type::OCI_CONFIG, CONFIG);
    config.annotations.insert(ANNOTATION.to_owned(), String::from_utf8_lossy(referrer.bytes()).into_owned());
    let layers = referrer.blobs().map(|blob| Descriptor::new(media_type::OCI_LAYER, blob.digest, blob.size));
    // Some registries refuse an image with no layer.
    let layers = layers.chain(referrer.is_index().then(|| Descriptor::of(media_type::OCI_LAYER, CONFIG)));
    let mut carrier = json!({
        "schemaVersion": 2,
        "mediaType": media_type::OCI_MANIFEST,
        "config": config,
        "layers": Vec::from_iter(layers),
    });
    referrer.subject().into_iter().for_each(|subject| carrier["subject"] = json!(subject));
    build::manifest(carrier)
}

/// The referrer in a carrier. Any other manifest gives `None`.
pub fn open(carrier: &Manifest) -> Option<Manifest> {
    let referrer = Manifest::parse(carrier.config()?.annotations.get(ANNOTATION)?.clone()).ok()?;
    (referrer.subject() == carrier.subject()).then_some(referrer)
}
