//! The parts of an image's config that ferry reads.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::manifest::null_as_empty;
use crate::{Digest, Manifest, Platform, Store, StoreError};

/// Quay removes the tags of an image with this label, after the time that it gives.
pub const QUAY_EXPIRY_LABEL: &str = "quay.expires-after";

#[derive(Clone, Debug, Default)]
pub struct ImageConfig {
    pub platform: Platform,
    pub labels: BTreeMap<String, String>,
    /// The digests of the uncompressed layers, lowest first.
    pub diff_ids: Vec<Digest>,
    /// The whole document, for deriving another image from this one.
    pub json: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    #[serde(flatten)]
    platform: Platform,
    #[serde(deserialize_with = "null_as_empty")]
    config: Runtime,
    #[serde(deserialize_with = "null_as_empty")]
    rootfs: RootFs,
}

#[derive(Default, Deserialize)]
struct Runtime {
    #[serde(rename = "Labels", default, deserialize_with = "null_as_empty")]
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
struct RootFs {
    #[serde(default, deserialize_with = "null_as_empty")]
    diff_ids: Vec<Digest>,
}

impl ImageConfig {
    pub const MAX_BYTES: u64 = 4 << 20;

    /// The config of an image. An index has none, and gives an empty one.
    pub fn read(store: &dyn Store, image: &Manifest) -> Result<Self, StoreError> {
        let Some(config) = image.config() else { return Ok(Self::default()) };
        let invalid = |error| StoreError::Unreadable(config.digest, std::io::Error::other(error));
        let json = serde_json::from_slice(&store.bytes(&config.digest, Self::MAX_BYTES)?).map_err(invalid)?;
        let Document { platform, config, rootfs } = Document::deserialize(&json).map_err(invalid)?;
        Ok(Self { platform, labels: config.labels, diff_ids: rootfs.diff_ids, json })
    }
}
