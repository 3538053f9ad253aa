//! `ferry.lock`: everything that one transfer holds, pinned by digest.
//!
//! A lock and a [`Store`] with its *small things* describe a whole transfer. The small things are every manifest, and
//! every blob that [`Lock::layers`] does not list: signatures, bundles and the mirrored catalog's content.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use ferry_oci::{Digest, Manifest, Reference, Store, StoreError};
use serde::{Deserialize, Serialize};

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

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    #[error("it is not a valid ferry lock")]
    Json(#[from] serde_json::Error),
    #[error("it is a lock of version {0}, and this ferry reads up to version {NEWEST_LOCK_VERSION}; use a newer ferry")]
    TooNew(u32),
    #[error("`{0}` in the lock is not a valid repository or tag")]
    BadName(String),
}

impl Lock {
    pub fn parse(json: &[u8]) -> Result<Self, LockError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        match serde_json::from_slice::<Versioned>(json)?.version {
            version if version > NEWEST_LOCK_VERSION => return Err(LockError::TooNew(version)),
            _ => {}
        }
        let lock: Self = serde_json::from_slice(json)?;
        lock.check_names()?;
        Ok(lock)
    }

    /// The oldest version that has all of this lock's keys.
    pub fn least_version(&self) -> u32 {
        let is_plain = self.releases.is_empty() && self.graph.is_none() && self.charts.is_empty();
        if is_plain { LOCK_VERSION } else { NEWEST_LOCK_VERSION }
    }

    /// Paths and tags go into URLs.
    fn check_names(&self) -> Result<(), LockError> {
        let attachments =
            self.all_images().map(|image| &image.attachments[..]).chain(self.originals().map(|each| each.attachments));
        let tags =
            attachments.flatten().map(|attachment| &attachment.tag).chain(self.all_images().map(|image| &image.tag));
        let bad_path = self.all_images().map(|image| &image.path).find(|path| !ferry_oci::is_repository(path));
        match bad_path.or(tags.flatten().find(|tag| !ferry_oci::is_tag(tag))) {
            Some(name) => Err(LockError::BadName(name.clone())),
            None => Ok(()),
        }
    }

    /// Indented JSON that reads well in a diff. Equal locks give equal bytes.
    pub fn to_json(&self) -> Vec<u8> {
        self.to_json_with(self.archive.as_ref())
    }

    /// Names the content, however it is laid out in volumes.
    pub fn content_id(&self) -> Digest {
        Digest::of(&self.to_json_with(None))
    }

    /// Sorts the keys of one entry at a time, as a tree of the whole lock would take ten times its size.
    fn to_json_with(&self, archive: Option<&ArchiveSettings>) -> Vec<u8> {
        #[derive(Serialize)]
        struct InOrder<'a> {
            #[serde(skip_serializing_if = "Option::is_none")]
            archive: Option<Sorted<'a, ArchiveSettings>>,
            catalogs: Vec<Sorted<'a, Catalog>>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            charts: Vec<Sorted<'a, Chart>>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            gaps: Vec<Sorted<'a, Gap>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            graph: Option<Sorted<'a, Graph>>,
            images: Vec<Sorted<'a, Image>>,
            layers: &'a BTreeMap<Digest, u64>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            releases: Vec<Sorted<'a, Release>>,
            request: Sorted<'a, serde_json::Value>,
            version: u32,
        }
        let Self { version, request, catalogs, releases, graph, charts, images, layers, gaps, archive: _ } = self;
        let in_order = InOrder {
            archive: archive.map(Sorted),
            catalogs: catalogs.iter().map(Sorted).collect(),
            charts: charts.iter().map(Sorted).collect(),
            gaps: gaps.iter().map(Sorted).collect(),
            graph: graph.as_ref().map(Sorted),
            images: images.iter().map(Sorted).collect(),
            layers,
            releases: releases.iter().map(Sorted).collect(),
            request: Sorted(request),
            version: *version,
        };
        // Every key is text, so this cannot fail.
        let mut json = serde_json::to_vec_pretty(&in_order).unwrap_or_default();
        json.push(b'\n');
        json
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

    /// The digest and size of every small thing.
    pub fn small_things(&self, store: &dyn Store) -> Result<BTreeMap<Digest, u64>, StoreError> {
        let mut small = BTreeMap::new();
        let mut add = |manifests: Vec<Manifest>| {
            for manifest in manifests {
                small.insert(manifest.digest(), manifest.size());
                let blobs = manifest.blobs().filter(|blob| !self.layers.contains_key(&blob.digest));
                small.extend(blobs.map(|blob| (blob.digest, blob.size)));
            }
        };
        for image in self.all_images() {
            add(image.manifests(store)?);
        }
        for original in self.originals() {
            add(original.attachment_manifests(store)?);
        }
        for original in self.originals() {
            small.insert(original.digest, store.manifest(&original.digest)?.size());
        }
        Ok(small)
    }
}

/// Serialises with the keys of every object sorted.
struct Sorted<'a, T>(&'a T);

impl<T: Serialize> Serialize for Sorted<'_, T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tree = serde_json::to_value(self.0).map_err(serde::ser::Error::custom)?;
        tree.sort_all_objects();
        tree.serialize(serializer)
    }
}

impl Catalog {
    /// The manifests of the publisher's signatures, children before parents.
    pub fn attachment_manifests(&self, store: &dyn Store) -> Result<Vec<Manifest>, StoreError> {
        let Self { reference, digest, attachments, .. } = self;
        Original { reference, digest: *digest, attachments }.attachment_manifests(store)
    }
}

impl Original<'_> {
    /// The manifests of the publisher's signatures, children before parents.
    pub fn attachment_manifests(&self, store: &dyn Store) -> Result<Vec<Manifest>, StoreError> {
        closure(store, self.attachments.iter().map(|attachment| attachment.digest), &BTreeSet::new())
    }
}

impl Image {
    /// Its manifests, then its attachments', each once and children before parents: the order for pushing.
    pub fn manifests(&self, store: &dyn Store) -> Result<Vec<Manifest>, StoreError> {
        let attached = self.attachments.iter().map(|attachment| attachment.digest);
        closure(store, std::iter::once(self.digest).chain(attached), &self.absent)
    }

    /// As [`Self::manifests`], without the attachments.
    pub fn own_manifests(&self, store: &dyn Store) -> Result<Vec<Manifest>, StoreError> {
        closure(store, [self.digest], &self.absent)
    }
}

fn closure(
    store: &dyn Store,
    roots: impl IntoIterator<Item = Digest>,
    absent: &BTreeSet<Digest>,
) -> Result<Vec<Manifest>, StoreError> {
    enum Step {
        Open(Digest),
        Close(Manifest),
    }
    let mut steps: Vec<Step> = roots.into_iter().map(Step::Open).collect();
    steps.reverse();
    let (mut seen, mut ordered) = (HashSet::new(), Vec::new());
    while let Some(step) = steps.pop() {
        match step {
            Step::Close(manifest) => ordered.push(manifest),
            Step::Open(digest) if absent.contains(&digest) || !seen.insert(digest) => {}
            Step::Open(digest) => {
                let manifest = store.manifest(&digest)?;
                steps.push(Step::Close(manifest.clone()));
                steps.extend(manifest.children().iter().rev().map(|child| Step::Open(child.digest)));
            }
        }
    }
    Ok(ordered)
}
