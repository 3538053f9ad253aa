use std::io::Read;

use ferry_oci::build::{ImageBuilder, LayerBuilder};
use ferry_oci::{
    Digest, Manifest, ManifestError, MemoryStore, Platform, Store, StoreError, VerifyingReader, media_type,
};
use serde_json::json;

fn parse(json: serde_json::Value) -> Result<Manifest, ManifestError> {
    Manifest::parse(json.to_string())
}

#[test]
fn the_kind_follows_from_the_bytes() {
    let part = json!({"mediaType": "x", "digest": Digest::of(b""), "size": 0, "annotations": null});
    let image = parse(json!({"schemaVersion": 2, "config": part, "layers": null})).unwrap();
    assert_eq!(image.media_type(), media_type::OCI_MANIFEST);
    assert!(parse(json!({"schemaVersion": 2, "manifests": [part]})).unwrap().is_index());
    assert!(matches!(
        parse(json!({"schemaVersion": 2, "config": part, "manifests": [part]})),
        Err(ManifestError::Shape(_))
    ));
    assert!(matches!(parse(json!({"errors": []})), Err(ManifestError::Shape(_))));
}

#[test]
fn schema_1_is_refused_by_name_even_where_its_digest_differs() {
    let signed = json!({"schemaVersion": 1, "fsLayers": [], "signatures": []}).to_string();
    assert!(matches!(Manifest::parse_as(&Digest::of(b"payload"), signed), Err(ManifestError::Schema1)));
}

#[test]
fn wrong_content_is_never_handed_out_as_good() {
    let (store, digest) = (MemoryStore::new(), Digest::of(b"right"));
    store.insert(digest, "wrong".into());
    assert!(matches!(store.bytes(&digest, 100), Err(StoreError::Mismatch(_))));
    for content in ["wrong", "righ", "right and more"] {
        assert!(VerifyingReader::new(content.as_bytes(), digest, 5).read_to_end(&mut Vec::new()).is_err(), "{content}");
    }
}

/// A lock names the digest of its mirrored catalog, so these bytes may never change.
#[test]
fn built_images_keep_their_digests() {
    let mut layer = LayerBuilder::new(Vec::new());
    layer.file(&format!("configs/{}/catalog.json", "long".repeat(40)), 0o644, &[7; 200_000]).unwrap();
    let (layer, gzip) = layer.finish().unwrap();
    let mut tar = Vec::new();
    flate2::read::GzDecoder::new(&gzip[..]).read_to_end(&mut tar).unwrap();
    assert_eq!((layer.descriptor.digest, layer.diff_id), (Digest::of(&gzip), Digest::of(&tar)));

    let image = ImageBuilder::new(Platform::new("linux", "amd64")).label("a", "b").layer(layer).build().unwrap();
    assert_eq!(image.manifest.digest().short(), "sha256:c87cf5512e7c");
}
