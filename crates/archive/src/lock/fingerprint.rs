//! What a new bastion must know of a stream's newest lock, with every name replaced by its digest.

use std::collections::{BTreeMap, BTreeSet};

use ferry_oci::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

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
    /// As [`Entries`] has them. None if no release crossed.
    pub releases: BTreeSet<Digest>,
    /// The images that are not under the tag by which they were named.
    pub untagged: BTreeSet<Digest>,
    pub listed: BTreeSet<Digest>,
    pub charts: BTreeSet<Digest>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub files: BTreeSet<Digest>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub manifests: BTreeSet<Digest>,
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
    /// The name of each whose steps have gone too.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub aged: BTreeSet<Digest>,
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

/// What a config asks for beside catalogs: a digest for each entry, with all its settings.
pub struct Entries {
    pub releases: BTreeSet<Digest>,
    /// Those of `additionalImages`.
    pub listed: BTreeSet<Digest>,
    pub charts: BTreeSet<Digest>,
    /// By name alone, since a new version has another checksum.
    pub files: BTreeSet<Digest>,
    pub manifests: BTreeSet<Digest>,
}

impl Entries {
    /// `mirror` is that section of a lock's request.
    pub fn of(mirror: &Value) -> Self {
        let hide = |mut entry: Value| {
            entry.sort_all_objects();
            Fingerprint::hide(&entry.to_string())
        };
        let list = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let (platform, helm) = (&mirror["platform"], &mirror["helm"]);
        let releases = list(&platform["channels"]).into_iter().chain(platform.get("release").cloned());
        let remote = list(&helm["repositories"]).into_iter().flat_map(|repository| {
            let charts = repository["charts"].as_array().cloned().unwrap_or_else(|| vec![Value::Null]);
            charts.into_iter().map(move |chart| json!([repository["url"], chart]))
        });
        let names = |section: &str| list(&mirror[section]).iter().map(|entry| hide(entry["name"].clone())).collect();
        Self {
            files: names("files"),
            manifests: names("manifests"),
            releases: releases.map(|entry| hide(json!([entry, platform["architectures"]]))).collect(),
            listed: list(&mirror["additionalImages"]).into_iter().map(hide).collect(),
            charts: remote.chain(list(&helm["local"])).map(hide).collect(),
        }
    }
}

impl Fingerprint {
    pub fn of(lock: &Lock) -> Self {
        let Entries { releases, listed, charts, files, manifests } = Entries::of(&lock.request["mirror"]);
        let untagged = lock.images.iter().filter(|image| image.tag.is_none() && image.reference.tag().is_some());
        Self {
            stream: Stream { name: None, follows: BTreeSet::new(), ..lock.stream.clone() },
            content: lock.content_id(),
            config: StreamId::of_request(&lock.request),
            deliveries: Self::deliveries(lock),
            is_named: lock.stream.name.is_some(),
            releases: if lock.releases.is_empty() { BTreeSet::new() } else { releases },
            untagged: untagged.map(|image| image.digest).collect(),
            listed,
            charts,
            files,
            manifests,
            catalogs: lock.catalogs.iter().map(CatalogPrint::of).collect(),
        }
    }

    pub fn deliveries(lock: &Lock) -> Digest {
        Self::hide(&json!(lock.deliveries()).to_string())
    }

    /// What stands for a name.
    pub fn hide(name: &str) -> Digest {
        Digest::of(name.as_bytes())
    }
}

impl CatalogPrint {
    pub fn of(catalog: &Catalog) -> Self {
        let retired =
            |aged| catalog.retired.iter().filter(|it| it.aged == aged).map(|it| Fingerprint::hide(&it.name)).collect();
        Self {
            source: Fingerprint::hide(&catalog.reference.name()),
            path: Fingerprint::hide(&catalog.mirrored.path),
            tag: catalog.mirrored.tag.as_deref().map(Fingerprint::hide),
            bundles: catalog.bundles.iter().filter_map(BundlePrint::of).collect(),
            retired: retired(false),
            aged: retired(true),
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
