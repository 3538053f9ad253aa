//! What a new bastion must know of a stream's newest lock, with every name replaced by its digest.

use std::collections::{BTreeMap, BTreeSet};

use ferry_oci::Digest;
use serde::{Deserialize, Serialize};

use super::{Bundle, Catalog, Lock, Stream, StreamId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Fingerprint {
    /// Without its name and what it follows.
    pub stream: Stream,
    /// [`Lock::content_id`].
    pub content: Digest,
    /// [`StreamId::of_request`], which tells an unchanged config.
    pub config: StreamId,
    /// Of [`Lock::deliveries`], which tells a transfer that brings nothing.
    pub deliveries: Digest,
    pub is_named: bool,
    /// The channel of each release, or the repository of one that the config names itself.
    pub releases: BTreeSet<Digest>,
    /// The images that are not under the tag by which they were named.
    pub untagged: BTreeSet<Digest>,
    /// The repository of each image under `additionalImages`.
    pub listed: BTreeSet<Digest>,
    /// The name of each chart.
    pub charts: BTreeSet<Digest>,
    pub catalogs: Vec<CatalogPrint>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CatalogPrint {
    /// The publisher's repository, with its host.
    pub source: Digest,
    pub path: Digest,
    pub tag: Option<Digest>,
    pub bundles: Vec<BundlePrint>,
    /// The name of each retired bundle whose steps stay.
    pub retired: BTreeSet<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BundlePrint {
    pub package: Digest,
    pub name: Digest,
    /// The digest of its own image.
    pub image: Digest,
    pub channels: BTreeSet<Digest>,
    /// The digest of each image that it spells without one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pins: BTreeMap<Digest, Digest>,
}

impl Fingerprint {
    pub fn of(lock: &Lock) -> Self {
        let listed = lock.images.iter().filter(|image| image.needed_by.contains(&super::NeededBy::AdditionalImages));
        let untagged = lock.images.iter().filter(|image| image.tag.is_none() && image.reference.tag().is_some());
        let sources = |release: &super::Release| match release.channels.is_empty() {
            true => [release.reference.name()].into(),
            false => release.channels.clone(),
        };
        Self {
            stream: Stream { name: None, follows: BTreeSet::new(), ..lock.stream.clone() },
            content: lock.content_id(),
            config: StreamId::of_request(&lock.request),
            deliveries: Self::deliveries(lock),
            is_named: lock.stream.name.is_some(),
            releases: lock.releases.iter().flat_map(sources).map(|source| Self::hide(&source)).collect(),
            untagged: untagged.map(|image| image.digest).collect(),
            listed: listed.map(|image| Self::hide(&image.reference.name())).collect(),
            charts: lock.charts.iter().map(|chart| Self::hide(&chart.name)).collect(),
            catalogs: lock.catalogs.iter().map(CatalogPrint::of).collect(),
        }
    }

    pub fn deliveries(lock: &Lock) -> Digest {
        Self::hide(&serde_json::json!(lock.deliveries()).to_string())
    }

    /// What stands for a name.
    pub fn hide(name: &str) -> Digest {
        Digest::of(name.as_bytes())
    }
}

impl CatalogPrint {
    pub fn of(catalog: &Catalog) -> Self {
        Self {
            source: Fingerprint::hide(&catalog.reference.name()),
            path: Fingerprint::hide(&catalog.mirrored.path),
            tag: catalog.mirrored.tag.as_deref().map(Fingerprint::hide),
            bundles: catalog.bundles.iter().filter_map(BundlePrint::of).collect(),
            retired: catalog.retired.iter().filter(|it| !it.aged).map(|it| Fingerprint::hide(&it.name)).collect(),
        }
    }
}

impl BundlePrint {
    fn of(bundle: &Bundle) -> Option<Self> {
        let by_tag = bundle.images.iter().filter(|(spelling, _)| !spelling.contains('@'));
        Some(Self {
            package: Fingerprint::hide(&bundle.package),
            name: Fingerprint::hide(&bundle.name),
            image: bundle.image.digest()?,
            channels: bundle.channels.iter().map(|channel| Fingerprint::hide(channel)).collect(),
            pins: by_tag.map(|(spelling, digest)| (Fingerprint::hide(spelling), *digest)).collect(),
        })
    }
}
