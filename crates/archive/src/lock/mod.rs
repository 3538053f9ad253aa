//! `ferry.lock`: everything that one transfer holds, pinned by digest.
//!
//! A lock and a [`Store`](ferry_oci::Store) with its *small things* describe a whole transfer. The small things are every manifest, and
//! every blob that [`Lock::layers`] does not list: signatures, bundles and the mirrored catalog's content.

mod json;
mod walk;

use std::collections::{BTreeMap, BTreeSet};

use ferry_oci::{Digest, Reference};
use serde::{Deserialize, Serialize};

pub use self::json::LockError;

/// The version of a lock that needs no later one, so that every ferry reads it.
pub const LOCK_VERSION: u32 = 1;
/// Adds releases, the graph image and charts.
pub const NEWEST_LOCK_VERSION: u32 = 2;
/// Room for about 200,000 images.
pub const MAX_LOCK_BYTES: u64 = 256 << 20;

/// Always the whole content, never only a delta. It holds no time, path or secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Lock {
    pub version: u32,
    /// What was asked for: the config's `mirror` section, and the flags that change content.
    pub request: serde_json::Value,
    pub catalogs: Vec<Catalog>,
    /// Sorted by version, then architecture.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub releases: Vec<Release>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graph: Option<Graph>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charts: Vec<Chart>,
    /// Every image but the catalogs and the graph image, sorted by reference.
    pub images: Vec<Image>,
    /// The size of each blob that is not a small thing. Only these can be left out of a delta.
    pub layers: BTreeMap<Digest, u64>,
    /// What is knowingly absent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    /// How the content is laid out in volumes. Only the lock of an archive has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<ArchiveSettings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Catalog {
    /// The publisher's catalog, as the config names it. Policies judge this one.
    pub reference: Reference,
    /// The publisher's manifest. It and its attachments are small things; its children and blobs do not cross.
    pub digest: Digest,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// The rebuilt catalog. Its `reference` is the publisher's, where its lower layers come from.
    pub mirrored: Image,
    /// Sorted by package, then version.
    pub bundles: Vec<Bundle>,
    /// Bundles of an earlier transfer that this one takes out of the catalog on purpose.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<BundleName>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BundleName {
    pub package: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Bundle {
    pub package: String,
    pub name: String,
    pub version: String,
    pub channels: Vec<String>,
    /// The bundle's own image, with its digest.
    pub image: Reference,
    /// The digest of each other image that it needs, by the reference as the bundle or the catalog spells it.
    pub images: BTreeMap<String, Digest>,
    pub reasons: Vec<String>,
    /// The version that an earlier transfer carried, and from which an upgrade path must lead to a channel's head.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub earlier: bool,
}

/// A platform release for one architecture. Its payload and its images are in [`Lock::images`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Release {
    pub version: String,
    /// As the update service names it: `amd64`, `multi` and so on.
    pub architecture: String,
    /// The payload image, under its original name.
    pub reference: Reference,
    pub digest: Digest,
    /// The payload's OpenPGP signatures, each in base64.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signatures: Vec<String>,
    /// The digests of its components and boot images.
    pub images: BTreeSet<Digest>,
    /// The config's channels that it crosses for.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub channels: BTreeSet<String>,
    pub reasons: Vec<String>,
}

/// The image from which an update service reads its graph: a publisher's base image, with the data on top.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Graph {
    /// The base image. It crosses and is judged as a publisher's catalog is.
    pub reference: Reference,
    pub digest: Digest,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// The built image. Its `reference` is the base's, where its lower layers come from.
    pub mirrored: Image,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Chart {
    pub name: String,
    pub version: String,
    /// Its entry in [`Lock::images`]. A chart that ferry packed is named under the host `helm.invalid`.
    pub reference: Reference,
    pub digest: Digest,
    /// Where a chart of an HTTP repository can be fetched again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The digest of each image that it renders to, by the reference as it spells it.
    pub images: BTreeMap<String, Digest>,
}

/// A publisher's image from which ferry built another. Only its top manifest and its attachments cross.
#[derive(Clone, Copy, Debug)]
pub struct Original<'a> {
    pub reference: &'a Reference,
    pub digest: Digest,
    pub attachments: &'a [Attachment],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Image {
    /// The original name. One tag can stand here twice, if it moved and an earlier bundle keeps its old digest.
    pub reference: Reference,
    pub digest: Digest,
    /// The bytes of its manifests, configs and layers, each counted once; attachments are not counted.
    pub size: u64,
    pub reasons: Vec<String>,
    /// Its repository below the destination's prefix.
    pub path: String,
    /// Its tag at the destination. No two digests share one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    /// Children of its index that `--platform` leaves out.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub absent: BTreeSet<Digest>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
}

/// A signature, attestation or SBOM, in the repository of its image.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attachment {
    /// The image, one of its children, or another attachment.
    pub subject: Digest,
    /// The attachment's own manifest.
    pub digest: Digest,
    /// cosign's tag, such as `sha256-<hex>.sig`. A referrer has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gap {
    pub kind: GapKind,
    /// An image as it is spelled; or for `Dependencies` a catalog's reference; or for `Skipped` a bundle, package or image.
    pub name: String,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GapKind {
    /// `blockedImages` matches the image.
    Blocked,
    /// `skipDependencies` is set for the catalog.
    Dependencies,
    /// A string that looks like an image but is not declared as one, and was not found or not looked up.
    Candidate,
    /// `--skip-missing` left it out.
    Skipped,
}

/// With the lock's content and the key, this determines every byte of every volume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ArchiveSettings {
    /// Every volume is smaller.
    pub volume_size: u64,
    /// The digest of the signing key's public half, in DER. A volume made again must be signed by the same key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signer: Option<Digest>,
    /// For a delta: the [`Lock::content_id`] of each lock that it was made against.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub bases: BTreeSet<Digest>,
    /// For a delta: the layers that the destination must already have.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub omitted: BTreeSet<Digest>,
    /// Files that cross under `tools/`, by name. They are kept with the small things.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tools: BTreeMap<String, Tool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub digest: Digest,
    pub size: u64,
}

impl ArchiveSettings {
    /// A full, unsigned archive.
    pub fn new(volume_size: u64) -> Self {
        Self { volume_size, signer: None, bases: BTreeSet::new(), omitted: BTreeSet::new(), tools: BTreeMap::new() }
    }
}

impl Lock {
    /// The oldest version that has all of this lock's keys.
    pub fn least_version(&self) -> u32 {
        let is_plain = self.releases.is_empty() && self.graph.is_none() && self.charts.is_empty();
        if is_plain { LOCK_VERSION } else { NEWEST_LOCK_VERSION }
    }

    /// Everything that a registry receives, in the order of committing: catalogs last.
    pub fn all_images(&self) -> impl Iterator<Item = &Image> {
        let graph = self.graph.iter().map(|graph| &graph.mirrored);
        self.images.iter().chain(graph).chain(self.catalogs.iter().map(|catalog| &catalog.mirrored))
    }

    /// The publishers' catalogs, and the base of the graph image.
    pub fn originals(&self) -> impl Iterator<Item = Original<'_>> {
        let catalogs = self.catalogs.iter().map(|each| (&each.reference, each.digest, &each.attachments));
        let graph = self.graph.iter().map(|each| (&each.reference, each.digest, &each.attachments));
        catalogs.chain(graph).map(|(reference, digest, attachments)| Original { reference, digest, attachments })
    }
}
