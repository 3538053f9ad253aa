//! An image with nothing in it.

use bytes::Bytes;
use serde_json::json;

use super::{LayerBuilder, canonical_json, manifest};
use crate::{Descriptor, Manifest, media_type};

/// In Docker's media types or in OCI's, with its config and its one layer.
pub fn empty_image(is_docker: bool) -> std::io::Result<(Manifest, [Bytes; 2])> {
    let (layer, bytes) = LayerBuilder::new(Vec::new()).finish()?;
    let rootfs = json!({"type": "layers", "diff_ids": [layer.diff_id]});
    // Quay wants a history in a Docker image's config.
    let history = [json!({"created": "1970-01-01T00:00:00Z"})];
    let config = json!({"architecture": "amd64", "os": "linux", "config": {}, "rootfs": rootfs, "history": history});
    let config = canonical_json(config);
    let [manifest_type, config_type, layer_type] = match is_docker {
        true => [media_type::DOCKER_MANIFEST, media_type::DOCKER_CONFIG, media_type::DOCKER_LAYER_GZIP],
        false => [media_type::OCI_MANIFEST, media_type::OCI_CONFIG, media_type::OCI_LAYER_GZIP],
    };
    let image = manifest(json!({
        "schemaVersion": 2,
        "mediaType": manifest_type,
        "config": Descriptor::of(config_type, &config),
        "layers": [Descriptor::of(layer_type, &bytes)],
    }));
    Ok((image.map_err(std::io::Error::other)?, [config, bytes.into()]))
}
