//! oc-mirror's `ImageSetConfiguration`: what the admin wants mirrored.

mod fields;
mod files;
mod helm;
mod merge;
mod read;
mod releases;
mod source;
mod template;
mod tree;
mod v1;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ferry_archive::lock::{KeepSourceHost, Place};
use ferry_oci::{Platform, Reference};
use ferry_olm::go_regex::GoRegex;
use ferry_olm::range::UserRange;
use ferry_report::{Exit, Failure, Finding, OrFail};
use serde::{Serialize, Serializer};

pub use self::files::{FileEntry, Location};
pub use self::helm::{Chart, ChartRepository, Helm};
pub use self::releases::{Product, ReleaseChannel, Releases};
pub use self::source::{ImageSource, LAYOUT_HOST, Layout};

/// Whether a file says what to mirror or what to delete. Both say it in the same terms.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Mirror,
    Delete,
}

/// It serialises as the config's `mirror` section, with nothing of its formatting.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// The file's name, for messages.
    #[serde(skip)]
    pub file: String,
    /// If there are several: each file, after the number of lines in those before it.
    #[serde(skip)]
    parts: Vec<(usize, String)>,
    /// In bytes.
    #[serde(skip)]
    pub archive_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub platform: Option<Releases>,
    #[serde(skip_serializing_if = "Helm::is_empty")]
    pub helm: Helm,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub operators: Vec<Operator>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub additional_images: Vec<AdditionalImage>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocked_images: Vec<BlockedImage>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub manifests: Vec<FileEntry>,
    #[serde(skip_serializing_if = "KeepSourceHost::is_off")]
    pub keep_source_host: KeepSourceHost,
}

/// A value and the line that gives it.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct At<T> {
    pub value: T,
    #[serde(skip)]
    pub line: usize,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Operator {
    pub catalog: ImageSource,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_catalog: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_tag: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub full: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skip_dependencies: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<Package>,
    /// For packages that `packages` does not list. It selects nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub package_operands: Vec<PackageOperands>,
    /// The template's content, so that it crosses in the lock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_catalog_source_template: Option<serde_json::Map<String, serde_json::Value>>,
    /// Empty for all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub platforms: Vec<Platform>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Package {
    pub name: At<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_channel: Option<At<String>>,
    #[serde(flatten)]
    pub versions: Versions,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub channels: Vec<Channel>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bundles: Vec<ExactBundle>,
    /// The images that only the operator's code names. An empty list says that there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operands: Option<BTreeSet<Reference>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PackageOperands {
    pub name: At<String>,
    pub operands: BTreeSet<Reference>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Channel {
    pub name: At<String>,
    #[serde(flatten)]
    pub versions: Versions,
}

#[derive(Clone, Debug, Serialize)]
pub struct ExactBundle {
    pub name: At<String>,
}

/// The bounds stay as written: `maxVersion: 1.2` admits 1.2.9, and `1.2.0` does not.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Versions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_version: Option<At<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_version: Option<At<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<At<UserRange>>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AdditionalImage {
    pub name: ImageSource,
    /// Empty for all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub platforms: Vec<Platform>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_repo: Option<String>,
    /// For a bundle, as for a package.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operands: Option<BTreeSet<Reference>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skip_dependencies: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_tag: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct BlockedImage {
    #[serde(serialize_with = "pattern_text")]
    pub name: At<GoRegex>,
}

fn pattern_text<S: Serializer>(pattern: &At<GoRegex>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&pattern.value)
}

impl Config {
    /// The config and its warnings, or every fault in it.
    pub fn load(path: &Path) -> Result<(Self, Vec<Finding>), Failure> {
        Self::parse(&path.display().to_string(), &read_file(path)?)
    }

    /// The `delete` section of a `DeleteImageSetConfiguration`.
    pub fn load_deletion(path: &Path) -> Result<(Self, Vec<Finding>), Failure> {
        let (config, findings) = read::config(&path.display().to_string(), &read_file(path)?, Kind::Delete);
        Ok((config, Failure::if_errors(Exit::Usage, findings)?))
    }

    pub fn parse(file: &str, text: &str) -> Result<(Self, Vec<Finding>), Failure> {
        let (config, findings) = read::config(file, text, Kind::Mirror);
        Ok((config, Failure::if_errors(Exit::Usage, findings)?))
    }

    pub fn file_entries(&self) -> impl Iterator<Item = &FileEntry> {
        self.files.iter().chain(&self.manifests)
    }

    /// The `blockedImages` entry that matches an image, if any does.
    pub fn blocker(&self, image: &Reference) -> Option<&At<GoRegex>> {
        let image = image.to_string();
        self.blocked_images.iter().map(|blocked| &blocked.name).find(|pattern| pattern.value.is_match(&image))
    }
}

fn read_file(path: &Path) -> Result<String, Failure> {
    ferry_report::read_text(path).or_fail(Exit::Usage, format!("cannot read {}", path.display()))
}

/// A relative path starts in the current folder, as with oc-mirror, or else beside the config.
fn locate(config: &str, path: &Path) -> PathBuf {
    let beside = Path::new(config).with_file_name(path);
    if !path.exists() && beside.exists() { beside } else { path.to_owned() }
}

impl Operator {
    /// Its repository below the destination's prefix.
    pub fn path(&self) -> &str {
        let source = self.catalog.value.repository();
        let folder = self.catalog.layout.as_ref().and_then(|_| source.rsplit('/').next());
        self.target_catalog.as_deref().or(folder).unwrap_or(source)
    }

    pub fn operands(&self, package: &str) -> Option<&BTreeSet<Reference>> {
        self.operand_lists().find(|(name, _)| name.value == package).map(|(_, operands)| operands)
    }

    fn operand_lists(&self) -> impl Iterator<Item = (&At<String>, &BTreeSet<Reference>)> {
        let of_listed = self.packages.iter().filter_map(|entry| Some((&entry.name, entry.operands.as_ref()?)));
        of_listed.chain(self.package_operands.iter().map(|entry| (&entry.name, &entry.operands)))
    }

    pub fn tag(&self) -> Option<&str> {
        self.target_tag.as_deref().or(self.catalog.value.tag())
    }

    pub fn place(&self) -> Place {
        Place { path: self.path().to_owned(), tag: self.tag().map(str::to_owned) }
    }
}

impl Package {
    /// An entry with only a name.
    pub fn plain(name: &str, line: usize) -> Self {
        let (name, versions) = (At { value: name.to_owned(), line }, Versions::default());
        Self { name, default_channel: None, versions, channels: Vec::new(), bundles: Vec::new(), operands: None }
    }

    pub fn is_plain(&self) -> bool {
        let is_limited = self.versions.line().is_some() || !self.channels.is_empty() || !self.bundles.is_empty();
        !is_limited && self.default_channel.is_none() && self.operands.is_none()
    }
}

impl Versions {
    /// The line of the first bound or range, if there is one.
    pub fn line(&self) -> Option<usize> {
        let bounds = self.min_version.iter().chain(&self.max_version).map(|bound| bound.line);
        bounds.chain(self.version.iter().map(|range| range.line)).min()
    }
}

#[cfg(test)]
mod schema_tests;
#[cfg(test)]
mod tests;
