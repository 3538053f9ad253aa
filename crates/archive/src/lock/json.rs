//! A lock as JSON: reading it with its checks, and writing its one canonical form.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};

use ferry_oci::{Algorithm, Digest, Hasher};
use serde::{Deserialize, Serialize};

use super::{ArchiveSettings, Catalog, Chart, Gap, Graph, Image, Lock, NEWEST_LOCK_VERSION, Release};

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
        let mut json = Vec::new();
        self.write_json(self.archive.as_ref(), &mut json);
        json
    }

    /// Names the content, however it is laid out in volumes.
    pub fn content_id(&self) -> Digest {
        let mut hasher = Hasher::new(Algorithm::Sha256);
        self.write_json(None, BufWriter::new(&mut hasher));
        hasher.finish()
    }

    /// Sorts the keys of one entry at a time, as a tree of the whole lock would take ten times its size.
    fn write_json(&self, archive: Option<&ArchiveSettings>, mut memory: impl Write) {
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
        // Every key is text and no file is written, so this cannot fail.
        let _ = serde_json::to_writer_pretty(&mut memory, &in_order);
        let _ = memory.write_all(b"\n");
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
