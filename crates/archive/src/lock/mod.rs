//! `ferry.lock`: everything that one transfer holds, pinned by digest.
//!
//! A lock and a [`Store`](ferry_oci::Store) with its *metadata blobs* describe a whole transfer. The metadata blobs are every manifest, and
//! every blob that [`Lock::layers`] does not list: signatures, bundles and the mirrored catalog's content.

mod fingerprint;
mod json;
mod migrate;
mod paths;
mod stream;
mod walk;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ferry_oci::{Digest, Reference};
use serde::{Deserialize, Serialize};

pub use self::fingerprint::{BundlePrint, CatalogPrint, Entries, Fingerprint};
pub use self::json::LockError;
pub use self::paths::{FILES_HOST, KeepSourceHost, ReleasePaths, is_made_up};
pub use self::stream::{Stream, StreamId};
pub use self::warnings::Warnings;
use crate::SetId;

/// The version of every new lock. [`Lock::parse`] gives an older one the same fields.
pub const LOCK_VERSION: u32 = 3;
/// Room for about 200,000 images.
pub const MAX_LOCK_BYTES: u64 = 256 << 20;

/// Always the whole content, never only a delta. It holds no time or secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Lock {
    pub version: u32,
    /// What was asked for: the config's `mirror` section, and the flags that change content.
    pub request: serde_json::Value,
    #[serde(default)]
    pub stream: Stream,
    /// What the admin allowed this transfer to take from its stream.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub removals: BTreeSet<Removal>,
    pub catalogs: Vec<Catalog>,
    /// Sorted by version, then architecture.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub releases: Vec<Release>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graph: Option<Graph>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charts: Vec<Chart>,
    /// Sorted by name, as are `manifests`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileSet>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub manifests: Vec<FileSet>,
    /// Every image but the catalogs and the graph image, sorted by reference.
    pub images: Vec<Image>,
    /// The size of each blob that is not a metadata blob. Only these can be left out of a delta.
    pub layers: BTreeMap<Digest, u64>,
    /// What is knowingly absent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    /// No part of the content.
    #[serde(default, skip_serializing_if = "Warnings::is_empty")]
    pub warnings: Warnings,
    /// How the content is laid out in volumes. Only the lock of an archive has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<ArchiveSettings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Catalog {
    /// The publisher's catalog, as the config names it. Policies judge this one.
    pub reference: Reference,
    /// The publisher's manifest. It and its attachments are metadata blobs; its children and blobs do not cross.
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
    /// Every bundle that has left it in this stream while its package stayed. A cluster may still run one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retired: Vec<Retired>,
    /// Those of `bundles` that crossed earlier, and have no upgrade path to what the config selects now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stranded: Vec<BundleName>,
    /// Where its stream had this catalog earlier, and no longer has one.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub replaces: BTreeSet<Place>,
    /// Earlier builds of bundles that were rebuilt under their names. Their images stay, for a rollback.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub superseded: Vec<Bundle>,
    /// Whether a bundle stands in for a head that is left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub falls_back: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retired {
    pub package: String,
    pub name: String,
    pub version: String,
    pub channels: BTreeSet<String>,
    /// `--keep-versions` gave it up, so no upgrade step stays for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub aged: bool,
}

/// A repository below the destination's prefix, and a tag in it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Place {
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
}

/// A loss to a site that only its admin can allow.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase", deny_unknown_fields)]
pub enum Removal {
    /// `catalog` is where the earlier transfer had it.
    Package { catalog: Place, package: String },
    /// The tag goes from the image `from` to one of another source.
    Tag { place: Place, from: Reference },
    /// The stream no longer has any release.
    Releases,
    /// A bundle that the publisher has withdrawn and that is known only from a receipt, by the digest of its image.
    Withdrawn { image: Digest },
}

/// Why an image is in a lock: a section of the config asks for it, or it belongs to the image with that digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NeededBy {
    AdditionalImages,
    /// It is the image of a catalog's bundle.
    Operators,
    /// It is the payload of a release.
    Platform,
    /// It is a chart.
    Helm,
    /// It is an entry of `files` or of `manifests`.
    Files,
    /// The bundle may be a catalog's, or stand under `additionalImages`.
    Bundle(Digest),
    Release(Digest),
    Chart(Digest),
    Manifests(Digest),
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

/// An entry of the config's `files` or `manifests`: a file or a folder, as one artifact.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileSet {
    /// The name of the file or folder when it is extracted.
    pub name: String,
    /// Its entry in [`Lock::images`], under the host [`FILES_HOST`].
    pub reference: Reference,
    pub digest: Digest,
    /// Where it can be read again.
    pub source: FileSource,
    /// For manifests: the digest of each image, by the reference as they spell it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub images: BTreeMap<String, Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FileSource {
    Path(String),
    /// Without its login and its query.
    Url(String),
}

impl fmt::Display for FileSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Path(text) | Self::Url(text)) = self;
        f.write_str(text)
    }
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
    /// For people. Decisions read `needed_by`.
    pub reasons: Vec<String>,
    /// Empty only for a catalog and for the graph image.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub needed_by: BTreeSet<NeededBy>,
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
    /// An image as it is spelled; or for `Dependencies` a catalog or a bundle image; or for `Skipped` a bundle, package or image.
    pub name: String,
    pub reason: String,
}

impl Gap {
    /// The name for a bundle that would not install, and stays because clusters may run it.
    pub fn new_installs_of(bundle: &str) -> String {
        format!("new installs of {bundle}")
    }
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
    /// The set of each of `bases` that is known to have been an archive.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub base_sets: BTreeMap<Digest, SetId>,
    /// For a delta: the layers that the destination must already have.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub omitted: BTreeSet<Digest>,
    /// Files that cross under `tools/`, by name. They are kept with the metadata blobs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tools: BTreeMap<String, Tool>,
    /// For a delta: the layers that cross as patches.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub patches: BTreeMap<Digest, Patch>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    pub digest: Digest,
    pub size: u64,
    /// The layers that it copies from, in order. The destination must already have them.
    pub bases: Vec<PatchBase>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PatchBase {
    pub digest: Digest,
    pub size: u64,
    /// A repository upstream that had it, for making the patch again.
    pub source: Reference,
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
        let (bases, base_sets, omitted, tools, patches) = Default::default();
        Self { volume_size, signer: None, bases, base_sets, omitted, tools, patches }
    }

    /// The layers that it does not carry whole.
    pub fn not_whole(&self) -> impl Iterator<Item = &Digest> {
        self.omitted.iter().chain(self.patches.keys())
    }

    /// Whether it needs earlier transfers.
    pub fn is_delta(&self) -> bool {
        self.not_whole().next().is_some()
    }

    /// One of `bases`, as people find it on their media if that is known.
    pub fn describe_base(&self, content: &Digest) -> String {
        match self.base_sets.get(content) {
            Some(set) => format!("set {set} (ferry-{set}-*.tar)"),
            None => format!("the transfer with content id {}", content.short()),
        }
    }
}

impl Place {
    /// The numbers in its tag, which put `v4.9` before `v4.10`.
    pub fn version(&self) -> Vec<u64> {
        let tag = self.tag.as_deref().unwrap_or_default();
        tag.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
    }
}

impl Catalog {
    pub fn place(&self) -> Place {
        self.mirrored.place()
    }

    /// Whether clusters that have the catalog at `place` go on with this one.
    pub fn continues(&self, place: &Place) -> bool {
        *place == self.place() || self.replaces.contains(place)
    }

    /// Whether the transfer has taken a bundle out of this catalog on purpose. `removals` are its lock's.
    pub fn lets_go(&self, removals: &BTreeSet<Removal>, (package, name): (&str, &str), image: Option<Digest>) -> bool {
        let is_allowed = |removal: &Removal| match removal {
            Removal::Package { catalog, package: gone } => gone == package && self.continues(catalog),
            Removal::Withdrawn { image: gone } => Some(*gone) == image,
            Removal::Tag { .. } | Removal::Releases => false,
        };
        self.removed.iter().any(|gone| gone.package == package && gone.name == name)
            || self.retired.iter().any(|gone| gone.package == package && gone.name == name)
            || removals.iter().any(is_allowed)
    }
}

impl Image {
    pub fn place(&self) -> Place {
        Place { path: self.path.clone(), tag: self.tag.clone() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))
    }
}

impl fmt::Display for Removal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Package { catalog, package } => write!(f, "the package `{package}` leaves the catalog `{catalog}`"),
            Self::Tag { place, from } => write!(f, "the tag `{place}` goes from {from} to another source's image"),
            Self::Releases => f.write_str("every release leaves the stream"),
            Self::Withdrawn { image } => write!(f, "the bundle with the image {image} leaves its catalog"),
        }
    }
}

/// A manifest's repository, tag and digest, and the children that it lacks.
pub type Delivery<'a> = (&'a str, Option<&'a str>, Digest, Vec<&'a Digest>);

impl Lock {
    /// Each manifest that a registry is given, and each signature that its record keeps.
    pub fn deliveries(&self) -> BTreeSet<Delivery<'_>> {
        let mut all = BTreeSet::new();
        for image in self.all_images() {
            let path = image.path.as_str();
            all.insert((path, image.tag.as_deref(), image.digest, image.absent.iter().collect()));
            all.extend(image.attachments.iter().map(|it| (path, it.tag.as_deref(), it.digest, Vec::new())));
        }
        for original in self.originals() {
            let path = original.reference.repository();
            all.extend(original.attachments.iter().map(|it| (path, None, it.digest, Vec::new())));
        }
        all
    }

    /// Everything that a registry receives, in the order of committing: catalogs last.
    pub fn all_images(&self) -> impl Iterator<Item = &Image> {
        let graph = self.graph.iter().map(|graph| &graph.mirrored);
        self.images.iter().chain(graph).chain(self.catalogs.iter().map(|catalog| &catalog.mirrored))
    }

    pub fn file_sets(&self) -> impl Iterator<Item = &FileSet> {
        self.files.iter().chain(&self.manifests)
    }

    /// Its `images` that have a publisher. ferry has packed the others from files.
    pub fn published_images(&self) -> impl Iterator<Item = &Image> {
        let packed: BTreeSet<_> = self.file_sets().map(|set| &set.reference).collect();
        self.images.iter().filter(move |it| it.reference.host() != FILES_HOST || !packed.contains(&it.reference))
    }

    /// The blob that crosses for a layer: its patch, or else itself.
    pub fn blob_for(&self, layer: &Digest) -> Digest {
        self.archive.as_ref().and_then(|settings| settings.patches.get(layer)).map_or(*layer, |patch| patch.digest)
    }

    pub fn patches(&self) -> impl Iterator<Item = (&Digest, &Patch)> {
        self.archive.iter().flat_map(|settings| &settings.patches)
    }

    /// The publishers' catalogs, and the base of the graph image.
    pub fn originals(&self) -> impl Iterator<Item = Original<'_>> {
        let catalogs = self.catalogs.iter().map(|each| (&each.reference, each.digest, &each.attachments));
        let graph = self.graph.iter().map(|each| (&each.reference, each.digest, &each.attachments));
        catalogs.chain(graph).map(|(reference, digest, attachments)| Original { reference, digest, attachments })
    }
}
