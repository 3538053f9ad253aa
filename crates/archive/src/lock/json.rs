//! A lock as JSON: reading it with its checks, and writing its one canonical form.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufWriter, Write};

use ferry_oci::{Algorithm, Digest, Hasher};
use ferry_patch::MAX_BASES;
use serde::{Deserialize, Serialize};

use super::{
    ArchiveSettings, Catalog, Chart, FileSet, Gap, Graph, Image, LOCK_VERSION, Lock, Release, Removal, Stream,
    Warnings, migrate,
};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    #[error("it is not a valid ferry lock")]
    Json(#[from] serde_json::Error),
    #[error("it is a lock of version {0}, and this ferry reads up to version {LOCK_VERSION}; use a newer ferry")]
    TooNew(u32),
    #[error("`{0}` in the lock is not a valid repository or tag")]
    BadName(String),
    #[error("it is a lock of version {0}, but has the keys of another version")]
    OtherVersion(u32),
    #[error("its patch for {0} is not for a layer that it carries, or has over {MAX_BASES} bases")]
    BadPatch(Digest),
}

impl Lock {
    pub fn parse(json: &[u8]) -> Result<Self, LockError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        match serde_json::from_slice::<Versioned>(json)?.version {
            version if version > LOCK_VERSION => return Err(LockError::TooNew(version)),
            _ => {}
        }
        let mut lock: Self = serde_json::from_slice(json)?;
        lock.check_names()?;
        lock.check_patches()?;
        match lock.version {
            LOCK_VERSION if lock.stream.number > 0 => {}
            ..LOCK_VERSION if !migrate::has_newer_keys(&lock) => migrate::fill(&mut lock),
            version => return Err(LockError::OtherVersion(version)),
        }
        Ok(lock)
    }

    fn check_patches(&self) -> Result<(), LockError> {
        let is_omitted = |layer| self.archive.iter().any(|settings| settings.omitted.contains(layer));
        let mut patches = self.patches();
        let bad = patches
            .find(|(it, patch)| !self.layers.contains_key(it) || is_omitted(*it) || patch.bases.len() > MAX_BASES);
        bad.map_or(Ok(()), |(layer, _)| Err(LockError::BadPatch(*layer)))
    }

    /// Paths and tags go into URLs.
    fn check_names(&self) -> Result<(), LockError> {
        let attachments =
            self.all_images().map(|image| &image.attachments[..]).chain(self.originals().map(|each| each.attachments));
        let tags =
            attachments.flatten().map(|attachment| &attachment.tag).chain(self.all_images().map(|image| &image.tag));
        let replaced = self.catalogs.iter().flat_map(|catalog| &catalog.replaces);
        let mut paths = self.all_images().map(|image| &image.path).chain(replaced.clone().map(|place| &place.path));
        let tags = tags.chain(replaced.map(|place| &place.tag)).chain([&self.stream.name]);
        match paths.find(|path| !ferry_oci::is_repository(path)).or(tags.flatten().find(|tag| !ferry_oci::is_tag(tag)))
        {
            Some(name) => Err(LockError::BadName(name.clone())),
            None => Ok(()),
        }
    }

    /// Indented JSON that reads well in a diff. Equal locks give equal bytes.
    pub fn to_json(&self) -> Vec<u8> {
        let mut json = Vec::new();
        self.write_json(self.archive.as_ref(), &self.warnings, &mut json);
        json
    }

    /// Names the content, however it is laid out in volumes.
    pub fn content_id(&self) -> Digest {
        let mut hasher = Hasher::new(Algorithm::Sha256);
        self.write_json(None, &Warnings::default(), BufWriter::new(&mut hasher));
        hasher.finish()
    }

    /// Sorts the keys of one entry at a time, as a tree of the whole lock would take ten times its size.
    fn write_json(&self, archive: Option<&ArchiveSettings>, warnings: &Warnings, mut memory: impl Write) {
        #[derive(Serialize)]
        struct InOrder<'a> {
            #[serde(skip_serializing_if = "Option::is_none")]
            archive: Option<Sorted<'a, ArchiveSettings>>,
            catalogs: Vec<Sorted<'a, Catalog>>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            charts: Vec<Sorted<'a, Chart>>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            files: Vec<Sorted<'a, FileSet>>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            gaps: Vec<Sorted<'a, Gap>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            graph: Option<Sorted<'a, Graph>>,
            images: Vec<Sorted<'a, Image>>,
            layers: &'a BTreeMap<Digest, u64>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            manifests: Vec<Sorted<'a, FileSet>>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            releases: Vec<Sorted<'a, Release>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            removals: Option<Sorted<'a, BTreeSet<Removal>>>,
            request: Sorted<'a, serde_json::Value>,
            #[serde(skip_serializing_if = "Option::is_none")]
            stream: Option<Sorted<'a, Stream>>,
            version: u32,
            #[serde(skip_serializing_if = "Warnings::is_empty")]
            warnings: &'a Warnings,
        }
        let Self {
            version,
            request,
            stream,
            removals,
            catalogs,
            releases,
            graph,
            charts,
            files,
            manifests,
            images,
            layers,
            gaps,
            archive: _,
            warnings: _,
        } = self;
        let is_migrated = *version < LOCK_VERSION;
        let without: &[&str] = if is_migrated { &migrate::FILLED_KEYS } else { &[] };
        let in_order = InOrder {
            archive: archive.map(sorted),
            catalogs: catalogs.iter().map(|value| Sorted { value, without }).collect(),
            charts: charts.iter().map(sorted).collect(),
            files: files.iter().map(sorted).collect(),
            manifests: manifests.iter().map(sorted).collect(),
            gaps: gaps.iter().map(sorted).collect(),
            graph: graph.as_ref().map(sorted),
            images: images.iter().map(|value| Sorted { value, without }).collect(),
            layers,
            releases: releases.iter().map(sorted).collect(),
            removals: (!removals.is_empty()).then(|| sorted(removals)),
            request: sorted(request),
            stream: (!is_migrated).then(|| sorted(stream)),
            version: *version,
            warnings,
        };
        // Every key is text and no file is written, so this cannot fail.
        let _ = serde_json::to_writer_pretty(&mut memory, &in_order);
        let _ = memory.write_all(b"\n");
    }
}

/// Serialises with the keys of every object sorted.
struct Sorted<'a, T> {
    value: &'a T,
    /// Keys to leave out.
    without: &'a [&'a str],
}

fn sorted<T>(value: &T) -> Sorted<'_, T> {
    Sorted { value, without: &[] }
}

impl<T: Serialize> Serialize for Sorted<'_, T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tree = serde_json::to_value(self.value).map_err(serde::ser::Error::custom)?;
        tree.as_object_mut().into_iter().for_each(|keys| keys.retain(|key, _| !self.without.contains(&key.as_str())));
        tree.sort_all_objects();
        tree.serialize(serializer)
    }
}
