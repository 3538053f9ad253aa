//! Where blobs wait, unparsed, between reading a catalog and writing or showing it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::json;

/// What loading does with the blobs themselves. Only blobs that were kept can be written or shown in full.
#[derive(Debug, Default)]
pub enum Keep {
    /// Enough to validate, list, select and resolve.
    #[default]
    Nothing,
    /// Nothing, and not the bundles' `related_images` either, which are much of a model. Enough to install.
    Minimum,
    /// For small catalogs.
    InMemory,
    /// In memory, for this one package.
    Package(String),
    /// In an empty file that is open for reading and writing, such as one from `tempfile::tempfile_in`.
    /// It grows to the size of the catalog, and is closed when the last of the catalog's parts is dropped.
    InFile(File),
    /// Like [`Self::InFile`], with the model of [`Self::Minimum`]. Enough to install, and to serve the blobs unchanged.
    MinimumInFile(File),
}

/// A handle on one blob as its publisher wrote it.
#[derive(Debug, Clone, Default)]
pub struct Raw(Option<Place>);

#[derive(Debug, Clone)]
enum Place {
    Memory(Arc<str>),
    File { file: Arc<File>, offset: u64, length: usize },
}

impl Raw {
    pub fn is_kept(&self) -> bool {
        self.0.is_some()
    }

    /// The blob as one line of JSON. Fails if it was not kept.
    pub fn read(&self) -> io::Result<String> {
        match &self.0 {
            None => Err(io::Error::other("the catalog was loaded without its blobs")),
            Some(Place::Memory(text)) => Ok(json::compact(text)),
            Some(Place::File { file, offset, length }) => {
                let mut bytes = vec![0; *length];
                file.read_exact_at(&mut bytes, *offset)?;
                Ok(json::compact(std::str::from_utf8(&bytes).map_err(io::Error::other)?))
            }
        }
    }
}

/// The writing end of a [`Keep`], shared by the threads that load.
#[derive(Debug)]
pub(super) enum Spool {
    Nothing,
    Memory { only: Option<String> },
    File { file: Arc<File>, end: AtomicU64 },
}

impl Spool {
    pub fn new(keep: Keep) -> Self {
        match keep {
            Keep::Nothing | Keep::Minimum => Self::Nothing,
            Keep::InMemory => Self::Memory { only: None },
            Keep::Package(name) => Self::Memory { only: Some(name) },
            Keep::InFile(file) | Keep::MinimumInFile(file) => {
                Self::File { file: Arc::new(file), end: AtomicU64::new(0) }
            }
        }
    }

    pub fn put(&self, package: &str, text: &str) -> io::Result<Raw> {
        Ok(Raw(match self {
            Self::Memory { only } if only.as_ref().is_none_or(|only| only == package) => {
                Some(Place::Memory(text.into()))
            }
            Self::Nothing | Self::Memory { .. } => None,
            Self::File { file, end } => {
                let offset = end.fetch_add(text.len() as u64, Ordering::Relaxed);
                file.write_all_at(text.as_bytes(), offset)?;
                Some(Place::File { file: file.clone(), offset, length: text.len() })
            }
        }))
    }
}
