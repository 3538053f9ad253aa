//! Configs, manifests and indexes.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::{Value, json};

use super::Layer;
use crate::{Descriptor, Manifest, ManifestError, Platform, media_type};

/// Compact JSON with sorted keys, whichever features `serde_json` was built with.
pub fn canonical_json(mut value: Value) -> Bytes {
    value.sort_all_objects();
    value.to_string().into()
}

/// Any manifest, such as an artifact's, from its JSON.
pub fn manifest(json: Value) -> Result<Manifest, ManifestError> {
    Manifest::parse(canonical_json(json))
}

/// An OCI index over `children`.
pub fn index(children: &[Descriptor], annotations: &BTreeMap<String, String>) -> Result<Manifest, ManifestError> {
    annotated(json!({"schemaVersion": 2, "mediaType": media_type::OCI_INDEX, "manifests": children}), annotations)
}

fn annotated(mut json: Value, annotations: &BTreeMap<String, String>) -> Result<Manifest, ManifestError> {
    if !annotations.is_empty() {
        json["annotations"] = json!(annotations);
    }
    manifest(json)
}

/// A built image. The content of its layers is wherever the caller wrote it.
#[derive(Clone, Debug)]
pub struct Image {
    pub manifest: Manifest,
    pub config: Bytes,
}

#[derive(Clone, Debug)]
pub struct ImageBuilder {
    platform: Platform,
    runtime: serde_json::Map<String, Value>,
    layers: Vec<Layer>,
    annotations: BTreeMap<String, String>,
}

impl ImageBuilder {
    pub fn new(platform: Platform) -> Self {
        Self { platform, runtime: serde_json::Map::new(), layers: Vec::new(), annotations: BTreeMap::new() }
    }

    /// Sets a field of the config's `config` object: `Entrypoint`, `Cmd`, `Env`, `User`, `Labels` and so on.
    #[must_use]
    pub fn set(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.runtime.insert(field.to_owned(), value.into());
        self
    }

    #[must_use]
    pub fn label(mut self, key: &str, value: &str) -> Self {
        match self.runtime.entry("Labels").or_insert(Value::Null) {
            Value::Object(labels) => drop(labels.insert(key.to_owned(), value.into())),
            other => *other = json!({key: value}),
        }
        self
    }

    #[must_use]
    pub fn without_label(mut self, key: &str) -> Self {
        if let Some(Value::Object(labels)) = self.runtime.get_mut("Labels") {
            labels.remove(key);
        }
        self
    }

    /// Annotates the manifest.
    #[must_use]
    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Adds a layer on top. A Docker layer gets the OCI name for the same format.
    #[must_use]
    pub fn layer(mut self, mut layer: Layer) -> Self {
        if layer.descriptor.media_type == media_type::DOCKER_LAYER_GZIP {
            layer.descriptor.media_type = media_type::OCI_LAYER_GZIP.to_owned();
        }
        self.layers.push(layer);
        self
    }

    pub fn build(self) -> Result<Image, ManifestError> {
        let (layers, diff_ids): (Vec<_>, Vec<_>) =
            self.layers.into_iter().map(|layer| (layer.descriptor, layer.diff_id)).unzip();
        let mut config = json!(self.platform);
        config["config"] = self.runtime.into();
        config["rootfs"] = json!({"type": "layers", "diff_ids": diff_ids});
        let config = canonical_json(config);
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": media_type::OCI_MANIFEST,
            "config": Descriptor::of(media_type::OCI_CONFIG, &config),
            "layers": layers,
        });
        Ok(Image { manifest: annotated(manifest, &self.annotations)?, config })
    }
}
