//! Manifests and indexes. They travel as their original bytes; the parsed form is only a view.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Digest, Mismatch, Platform, media_type};

/// The limit of the distribution registry, zot and podman.
pub const MAX_MANIFEST_BYTES: u64 = 4 << 20;
/// 1 PiB. Sizes are added up, and must not be able to overflow.
const MAX_BLOB_BYTES: u64 = 1 << 50;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub artifact_type: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
    /// Where a foreign layer lives, if the registry does not have it.
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "Vec::is_empty")]
    pub urls: Vec<String>,
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl Descriptor {
    pub fn new(media_type: &str, digest: Digest, size: u64) -> Self {
        Self {
            media_type: media_type.to_owned(),
            digest,
            size,
            artifact_type: None,
            platform: None,
            urls: Vec::new(),
            annotations: BTreeMap::new(),
        }
    }

    pub fn of(media_type: &str, content: &[u8]) -> Self {
        Self::new(media_type, Digest::of(content), content.len() as u64)
    }
}

/// Go writes an empty list or map as `null`.
pub(crate) fn null_as_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error("the manifest is larger than the limit of 4 MiB")]
    TooLarge,
    #[error("the manifest is not valid")]
    Json(#[from] serde_json::Error),
    #[error(
        "it is a Docker schema 1 image, which has no sizes and which current registries refuse; ask its publisher to push it again"
    )]
    Schema1,
    #[error("`{0}` is not a manifest type that ferry knows")]
    UnknownType(String),
    #[error("the manifest is not valid: {0}")]
    Shape(&'static str),
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
}

/// An image manifest or an index. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Manifest(Arc<Parsed>);

#[derive(Debug)]
struct Parsed {
    bytes: Bytes,
    digest: Digest,
    media_type: &'static str,
    body: Body,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    schema_version: Option<u32>,
    media_type: Option<String>,
    artifact_type: Option<String>,
    config: Option<Descriptor>,
    #[serde(default, deserialize_with = "null_as_empty")]
    layers: Box<[Descriptor]>,
    #[serde(default, deserialize_with = "null_as_empty")]
    manifests: Box<[Descriptor]>,
    subject: Option<Box<Descriptor>>,
    #[serde(default, deserialize_with = "null_as_empty")]
    annotations: BTreeMap<String, String>,
}

impl Body {
    /// Follows from the bytes alone, so that it is the same on both sides of the gap. Only OCI may leave it out.
    fn media_type(&self) -> Result<&'static str, ManifestError> {
        if self.schema_version == Some(1) {
            return Err(ManifestError::Schema1);
        }
        let media_type = match self.media_type.as_deref() {
            None | Some("") if self.config.is_some() => media_type::OCI_MANIFEST,
            None | Some("") if self.schema_version == Some(2) => media_type::OCI_INDEX,
            None | Some("") => return Err(ManifestError::Shape("it has no schemaVersion")),
            Some(named) => media_type::MANIFESTS
                .into_iter()
                .find(|known| *known == named)
                .ok_or_else(|| ManifestError::UnknownType(named.to_owned()))?,
        };
        // A document that reads as both kinds would mean different images to different clients.
        match media_type::is_index(media_type) {
            true if self.config.is_some() || !self.layers.is_empty() => {
                Err(ManifestError::Shape("an index has layers"))
            }
            false if !self.manifests.is_empty() => Err(ManifestError::Shape("an image lists other manifests")),
            false if self.config.is_none() => Err(ManifestError::Shape("it has no config")),
            _ => Ok(media_type),
        }
    }
}

impl Manifest {
    /// Reads a manifest that is known by its SHA-256 digest.
    pub fn parse(bytes: impl Into<Bytes>) -> Result<Self, ManifestError> {
        let bytes = bytes.into();
        Self::named(Digest::of(&bytes), bytes)
    }

    /// Reads a manifest that must have this digest.
    pub fn parse_as(expected: &Digest, bytes: impl Into<Bytes>) -> Result<Self, ManifestError> {
        let bytes = bytes.into();
        match Digest::with(expected.algorithm(), &bytes) {
            found if found == *expected => Self::named(found, bytes),
            // The digest of a signed schema 1 manifest leaves out its signatures.
            found => Err(match Self::named(found, bytes) {
                Err(ManifestError::Schema1) => ManifestError::Schema1,
                _ => Mismatch::Digest { expected: *expected, found }.into(),
            }),
        }
    }

    fn named(digest: Digest, bytes: Bytes) -> Result<Self, ManifestError> {
        if bytes.len() as u64 > MAX_MANIFEST_BYTES {
            return Err(ManifestError::TooLarge);
        }
        let body: Body = serde_json::from_slice(&bytes)?;
        let media_type = body.media_type()?;
        if body.config.iter().chain(&body.layers).chain(&body.manifests).any(|part| part.size > MAX_BLOB_BYTES) {
            return Err(ManifestError::Shape("a size is over 1 PiB"));
        }
        Ok(Self(Arc::new(Parsed { bytes, digest, media_type, body })))
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0.bytes
    }

    pub fn digest(&self) -> Digest {
        self.0.digest
    }

    pub fn size(&self) -> u64 {
        self.0.bytes.len() as u64
    }

    pub fn media_type(&self) -> &'static str {
        self.0.media_type
    }

    pub fn is_index(&self) -> bool {
        media_type::is_index(self.0.media_type)
    }

    /// The manifests of an index; none for an image.
    pub fn children(&self) -> &[Descriptor] {
        &self.0.body.manifests
    }

    /// The children of an index to read when any platform will do: linux/amd64, then the other real ones.
    /// It does not depend on the machine, so that every bastion makes the same plan.
    pub fn children_by_preference(&self) -> Vec<&Descriptor> {
        let usual = Platform::new("linux", "amd64");
        let real = self.children().iter().filter(|child| !child.platform.as_ref().is_some_and(Platform::is_unknown));
        let mut real = Vec::from_iter(real);
        real.sort_by_key(|child| !child.platform.as_ref().is_some_and(|platform| usual.accepts(platform)));
        real
    }

    /// The children that `platforms` keep, with the attestations that build tools file beside them. No platform means all.
    pub fn children_for(&self, platforms: &[Platform]) -> BTreeMap<Digest, &Descriptor> {
        let is_asked =
            |offered: &Platform| platforms.is_empty() || platforms.iter().any(|asked| asked.accepts(offered));
        let asked = self.children().iter().filter(|child| child.platform.as_ref().is_none_or(is_asked));
        let mut wanted: BTreeMap<_, _> = asked.map(|child| (child.digest, child)).collect();
        for child in self.children() {
            let attested = child.annotations.get("vnd.docker.reference.digest").and_then(|digest| digest.parse().ok());
            if attested.is_some_and(|digest| wanted.contains_key(&digest)) {
                wanted.insert(child.digest, child);
            }
        }
        wanted
    }

    pub fn config(&self) -> Option<&Descriptor> {
        self.0.body.config.as_ref()
    }

    pub fn layers(&self) -> &[Descriptor] {
        &self.0.body.layers
    }

    /// The config, then the layers; none for an index.
    pub fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        self.config().into_iter().chain(self.layers())
    }

    pub fn subject(&self) -> Option<&Descriptor> {
        self.0.body.subject.as_deref()
    }

    /// As a referrers index states it: `artifactType`, else the config's media type.
    pub fn artifact_type(&self) -> Option<&str> {
        let stated = self.0.body.artifact_type.as_deref().filter(|stated| !stated.is_empty());
        stated.or(self.config().map(|config| config.media_type.as_str()))
    }

    pub fn annotations(&self) -> &BTreeMap<String, String> {
        &self.0.body.annotations
    }

    pub fn descriptor(&self) -> Descriptor {
        Descriptor::new(self.media_type(), self.digest(), self.size())
    }

    /// Its entry in the referrers index of its subject.
    pub fn referrer_descriptor(&self) -> Descriptor {
        Descriptor {
            artifact_type: self.artifact_type().map(str::to_owned),
            annotations: self.annotations().clone(),
            ..self.descriptor()
        }
    }
}
