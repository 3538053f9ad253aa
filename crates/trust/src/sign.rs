//! Signing an image as `cosign sign --key` does, but with no clock and no randomness.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferry_oci::build::{self, canonical_json};
use ferry_oci::{Descriptor, Digest, Manifest, ManifestError, MemoryStore, Reference, media_type};
use serde_json::{Value, json};

use crate::format::{
    BUNDLE_LAYER, Format, PAYLOAD_LAYER, PAYLOAD_TYPE, PREDICATE_ANNOTATION, SIGNATURE_ANNOTATION, SIGNATURE_PREDICATE,
    STATEMENT_TYPE,
};
use crate::{SigningKey, sigstore};

/// A signature, ready to be pushed to its image's repository.
#[derive(Clone, Debug)]
pub struct ImageSignature {
    pub manifest: Manifest,
    /// The manifest's config and layer.
    pub blobs: Vec<Vec<u8>>,
    /// Where a legacy signature goes. A bundle has no tag: it is a referrer.
    pub tag: Option<String>,
}

impl ImageSignature {
    /// Adds the manifest and its blobs.
    pub fn add_to(&self, store: &MemoryStore) {
        store.add(self.manifest.bytes().clone());
        for blob in &self.blobs {
            store.add(blob.clone());
        }
    }
}

impl SigningKey {
    /// Signs the manifest that `image` describes, so that `cosign verify --key --insecure-ignore-tlog` accepts it.
    /// The same arguments give the same bytes.
    ///
    /// The annotations are signed too (`cosign verify -a`). Only a legacy signature records `name`.
    pub fn sign_image(
        &self,
        format: Format,
        name: &Reference,
        image: &Descriptor,
        annotations: &BTreeMap<String, String>,
    ) -> Result<ImageSignature, ManifestError> {
        match format {
            Format::Legacy => self.legacy(name, image.digest, annotations),
            Format::Bundle => self.bundle(image, annotations),
        }
    }

    fn legacy(
        &self,
        name: &Reference,
        digest: Digest,
        annotations: &BTreeMap<String, String>,
    ) -> Result<ImageSignature, ManifestError> {
        let payload = canonical_json(json!({
            "critical": {
                "identity": {"docker-reference": name},
                "image": {"docker-manifest-digest": digest},
                "type": PAYLOAD_TYPE,
            },
            "optional": annotations,
        }));
        let mut layer = Descriptor::of(PAYLOAD_LAYER, &payload);
        layer.annotations.insert(SIGNATURE_ANNOTATION.to_owned(), BASE64_STANDARD.encode(self.sign(&payload)));
        let config = canonical_json(json!({
            "architecture": "",
            "os": "",
            "config": {},
            "rootfs": {"type": "layers", "diff_ids": [layer.digest]},
        }));
        let manifest = build::manifest(json!({
            "schemaVersion": 2,
            "mediaType": media_type::OCI_MANIFEST,
            "config": Descriptor::of(media_type::OCI_CONFIG, &config),
            "layers": [layer],
        }))?;
        Ok(ImageSignature {
            manifest,
            blobs: vec![config.into(), payload.into()],
            tag: Some(format!("{}.sig", digest.as_tag())),
        })
    }

    fn bundle(
        &self,
        image: &Descriptor,
        annotations: &BTreeMap<String, String>,
    ) -> Result<ImageSignature, ManifestError> {
        let statement = canonical_json(json!({
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"digest": {image.digest.algorithm().name(): image.digest.hex()}, "annotations": annotations}],
            "predicateType": SIGNATURE_PREDICATE,
            "predicate": {},
        }));
        let bundle = canonical_json(json!({
            "mediaType": BUNDLE_LAYER,
            "verificationMaterial": {"publicKey": {"hint": BASE64_STANDARD.encode(self.public_key().digest().as_bytes())}},
            "dsseEnvelope": {
                "payloadType": STATEMENT_TYPE,
                "payload": BASE64_STANDARD.encode(&statement),
                "signatures": [{"sig": BASE64_STANDARD.encode(self.sign(&sigstore::pae(STATEMENT_TYPE, &statement)))}],
            },
        }));
        let labels = json!({"dev.sigstore.bundle.content": "dsse-envelope", PREDICATE_ANNOTATION: SIGNATURE_PREDICATE});
        referrer(image, BUNDLE_LAYER, vec![bundle.into()], Some(labels))
    }
}

/// An artifact that refers to `image`. `kind` is its type, and the media type of its layers.
pub(crate) fn referrer(
    image: &Descriptor,
    kind: &str,
    layers: Vec<Vec<u8>>,
    annotations: Option<Value>,
) -> Result<ImageSignature, ManifestError> {
    let config = b"{}".to_vec();
    let mut manifest = json!({
        "schemaVersion": 2,
        "mediaType": media_type::OCI_MANIFEST,
        "artifactType": kind,
        "config": Descriptor::of(media_type::OCI_EMPTY, &config),
        "layers": Vec::from_iter(layers.iter().map(|layer| Descriptor::of(kind, layer))),
        "subject": Descriptor::new(&image.media_type, image.digest, image.size),
    });
    if let Some(annotations) = annotations {
        manifest["annotations"] = annotations;
    }
    let blobs = [config].into_iter().chain(layers).collect();
    Ok(ImageSignature { manifest: build::manifest(manifest)?, blobs, tag: None })
}
