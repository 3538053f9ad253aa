//! Catalogs, packages and channels.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::{Bundle, Fault, Raw};
use crate::range::{CatalogRange, Version};

/// The content of a catalog. It is the same whatever the order of the blobs, and cloning it shares the bundles.
#[derive(Debug, Clone, Default)]
pub struct Catalog {
    /// By name.
    pub packages: BTreeMap<String, Package>,
    /// Blobs of unknown schemas that name none of the packages.
    pub others: Vec<Raw>,
    /// Everything that is wrong with the catalog, in the order of its files.
    pub faults: Vec<Fault>,
}

/// An `olm.package` with all that belongs to it. In a package with faults, names may lead nowhere.
#[derive(Debug, Clone, Default)]
pub struct Package {
    pub name: String,
    pub default_channel: String,
    /// By name.
    pub channels: BTreeMap<String, Channel>,
    /// By name. A blob that gives no version is left out.
    pub bundles: BTreeMap<String, Arc<Bundle>>,
    pub deprecations: Deprecations,
    /// The `olm.package` blob, which has the description and the icon.
    pub raw: Raw,
    /// Blobs of unknown schemas.
    pub others: Vec<Raw>,
}

/// The publisher's deprecation messages for one package. They warn, and forbid nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Deprecations {
    pub package: Option<String>,
    /// By channel name.
    pub channels: BTreeMap<String, String>,
    /// By bundle name.
    pub bundles: BTreeMap<String, String>,
}

/// An `olm.channel`: some of a package's bundles, and the upgrades between them.
#[derive(Debug, Clone, Default)]
pub struct Channel {
    pub name: String,
    /// Sorted by name.
    pub entries: Vec<Entry>,
    pub raw: Raw,
}

/// A bundle's place in a channel. The names in `replaces` and `skips` need not exist.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_range: Option<CatalogRange>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skips: Vec<String>,
}

impl Catalog {
    /// Every bundle, by package and then by name.
    pub fn bundles(&self) -> impl Iterator<Item = &Arc<Bundle>> {
        self.packages.values().flat_map(|package| package.bundles.values())
    }

    pub fn bundle(&self, package: &str, name: &str) -> Option<&Arc<Bundle>> {
        self.packages.get(package)?.bundles.get(name)
    }

    /// Whether `opm validate` would accept the catalog. It may still have faults that are only warnings.
    pub fn is_valid(&self) -> bool {
        !self.faults.iter().any(Fault::is_error)
    }
}

impl Package {
    /// The channels in the order in which an install considers them: the default one, then the others by name.
    pub fn channels_by_preference(&self) -> impl Iterator<Item = &Channel> {
        let others = self.channels.values().filter(|channel| channel.name != self.default_channel);
        self.channels.get(&self.default_channel).into_iter().chain(others)
    }

    /// The bundles of `channel`, oldest first.
    pub fn bundles_in(&self, channel: &Channel) -> Vec<&Arc<Bundle>> {
        let mut bundles: Vec<_> = channel.entries.iter().filter_map(|entry| self.bundles.get(&entry.name)).collect();
        bundles.sort_by(|a, b| a.cmp_version(b));
        bundles
    }

    /// The bundle at which all upgrades in `channel` end. Unlike [`Channel::head`], this follows `skipRange` too.
    pub fn head(&self, channel: &Channel) -> Option<&Arc<Bundle>> {
        match channel.head() {
            Some(head) => self.bundles.get(&head.name),
            None => {
                let graph = self.graph(channel);
                let heads: Option<Vec<_>> = channel.heads().iter().map(|head| graph.position(&head.name)).collect();
                Some(graph.bundles()[graph.summit(&heads?)?])
            }
        }
    }

    /// The bundles of `channel` that `installed` may be upgraded to in one step, newest first.
    ///
    /// These are its [`Channel::successors`], less those that would lead backwards: a `skipRange` counts only towards
    /// a newer version, and nothing leads to a bundle that `installed` itself supersedes. `installed` need not be in
    /// the catalog.
    pub fn upgrades(&self, channel: &Channel, installed: &Bundle) -> Vec<&Arc<Bundle>> {
        let superseded = channel.superseded_by(&installed.name);
        let mut upgrades: Vec<_> = channel
            .successors(&installed.name, &installed.version)
            .filter(|entry| !superseded.contains(entry.name.as_str()))
            .filter_map(|entry| {
                let bundle = self.bundles.get(&entry.name)?;
                (entry.names(&installed.name) || bundle.cmp_version(installed).is_gt()).then_some(bundle)
            })
            .collect();
        upgrades.sort_by(|a, b| b.cmp_version(a));
        upgrades
    }
}

impl Channel {
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.binary_search_by(|entry| entry.name.as_str().cmp(name)).ok().map(|at| &self.entries[at])
    }

    /// The entries that no entry replaces or skips by name. A valid channel has exactly one.
    pub fn heads(&self) -> Vec<&Entry> {
        let named: HashSet<&str> = self.entries.iter().flat_map(Entry::predecessors).collect();
        self.entries.iter().filter(|entry| !named.contains(entry.name.as_str())).collect()
    }

    /// The head as opm defines it, if there is exactly one.
    pub fn head(&self) -> Option<&Entry> {
        match self.heads()[..] {
            [head] => Some(head),
            _ => None,
        }
    }

    /// The other entries that replace or skip the bundle `name`, or whose `skipRange` holds `version`, as OLM v1 has it.
    pub fn successors(&self, name: &str, version: &Version) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.name != name && (entry.names(name) || entry.spans(version)))
    }

    /// All that `name` replaces or skips, directly or through other entries.
    fn superseded_by(&self, name: &str) -> HashSet<&str> {
        let mut seen = HashSet::new();
        let mut pending: Vec<&Entry> = self.entry(name).into_iter().collect();
        while let Some(entry) = pending.pop() {
            pending.extend(entry.predecessors().filter(|name| seen.insert(*name)).filter_map(|name| self.entry(name)));
        }
        seen
    }
}

impl Entry {
    /// The bundles that it replaces or skips by name.
    pub fn predecessors(&self) -> impl Iterator<Item = &str> {
        self.replaces.iter().chain(&self.skips).map(String::as_str)
    }

    pub(crate) fn names(&self, bundle: &str) -> bool {
        self.predecessors().any(|name| name == bundle)
    }

    pub(crate) fn spans(&self, version: &Version) -> bool {
        self.skip_range.as_ref().is_some_and(|range| range.contains(version))
    }
}
