//! Content by digest, wherever it is kept.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Cursor, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use bytes::Bytes;
use tempfile::NamedTempFile;

use crate::{Digest, MAX_MANIFEST_BYTES, Manifest, ManifestError, Mismatch};

/// How deep indexes may nest.
pub const MAX_INDEX_DEPTH: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0} is missing")]
    Missing(Digest),
    #[error("cannot read {0}")]
    Unreadable(Digest, #[source] io::Error),
    #[error("{0} is larger than the limit of {1} bytes")]
    TooLarge(Digest, u64),
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
    #[error("cannot use {0}")]
    Manifest(Digest, #[source] ManifestError),
    #[error("the index {0} leads to no image")]
    NoImage(Digest),
}

/// Read-only content. Manifests and blobs share one space of digests.
pub trait Store: Send + Sync {
    /// The stored bytes, unchecked. [`crate::VerifyingReader`] and the methods below check them.
    fn open(&self, digest: &Digest) -> Result<Box<dyn Read + Send + '_>, StoreError>;

    /// The whole content, checked against its digest.
    fn bytes(&self, digest: &Digest, limit: u64) -> Result<Bytes, StoreError> {
        let mut bytes = Vec::new();
        let read = self.open(digest)?.take(limit.saturating_add(1)).read_to_end(&mut bytes);
        if read.map_err(|error| StoreError::Unreadable(*digest, error))? as u64 > limit {
            return Err(StoreError::TooLarge(*digest, limit));
        }
        match Digest::with(digest.algorithm(), &bytes) {
            found if found == *digest => Ok(bytes.into_boxed_slice().into()),
            found => Err(Mismatch::Digest { expected: *digest, found }.into()),
        }
    }

    /// A store that keeps manifests apart from blobs, as a registry does, overrides this.
    fn manifest(&self, digest: &Digest) -> Result<Manifest, StoreError> {
        Manifest::parse_as(digest, self.bytes(digest, MAX_MANIFEST_BYTES)?)
            .map_err(|error| StoreError::Manifest(*digest, error))
    }

    /// The image at `digest`, or below an index the first of [`Manifest::children_by_preference`] that is not missing.
    fn image(&self, digest: &Digest) -> Result<Manifest, StoreError> {
        let mut manifest = self.manifest(digest)?;
        for _ in 0..MAX_INDEX_DEPTH {
            let children = manifest.children_by_preference();
            let Some(first) = children.first() else { break };
            let mut read = children.iter().map(|child| self.manifest(&child.digest));
            let found = read.find(|read| !matches!(read, Err(StoreError::Missing(_))));
            manifest = found.unwrap_or(Err(StoreError::Missing(first.digest)))?;
        }
        if manifest.is_index() { Err(StoreError::NoImage(*digest)) } else { Ok(manifest) }
    }
}

#[derive(Debug, Default)]
pub struct MemoryStore(RwLock<HashMap<Digest, Bytes>>);

impl MemoryStore {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds content under its SHA-256 digest.
    pub fn add(&self, content: impl Into<Bytes>) -> Digest {
        let content = content.into();
        let digest = Digest::of(&content);
        self.insert(digest, content);
        digest
    }

    pub fn insert(&self, digest: Digest, content: Bytes) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(digest, content);
    }

    pub fn get(&self, digest: &Digest) -> Option<Bytes> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(digest).cloned()
    }
}

impl Store for MemoryStore {
    fn open(&self, digest: &Digest) -> Result<Box<dyn Read + Send + '_>, StoreError> {
        Ok(Box::new(Cursor::new(self.get(digest).ok_or(StoreError::Missing(*digest))?)))
    }
}

/// Files at `ROOT/blobs/ALGORITHM/HEX`, as in an OCI image layout. Readers never see half a file.
#[derive(Clone, Debug)]
pub struct DirStore {
    root: PathBuf,
}

impl DirStore {
    /// Nothing is created until the first write.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, digest: &Digest) -> PathBuf {
        self.root.join("blobs").join(digest.algorithm().name()).join(digest.hex())
    }

    pub fn contains(&self, digest: &Digest) -> bool {
        self.path(digest).is_file()
    }

    pub fn put(&self, digest: &Digest, content: &[u8]) -> io::Result<()> {
        let mut file = self.stage()?;
        file.write_all(content)?;
        self.commit(file, digest)
    }

    /// A file to write content into and then [`commit`](Self::commit). Dropping it removes it.
    pub fn stage(&self) -> io::Result<NamedTempFile> {
        fs::create_dir_all(&self.root)?;
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(&self.root)
    }

    /// The caller vouches for the digest.
    pub fn commit(&self, staged: NamedTempFile, digest: &Digest) -> io::Result<()> {
        let path = self.path(digest);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        staged.persist(path).map(drop).map_err(|failed| failed.error)
    }
}

impl Store for DirStore {
    fn open(&self, digest: &Digest) -> Result<Box<dyn Read + Send + '_>, StoreError> {
        match File::open(self.path(digest)) {
            Ok(file) => Ok(Box::new(file)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(StoreError::Missing(*digest)),
            Err(error) => Err(StoreError::Unreadable(*digest, error)),
        }
    }
}

/// Several stores as one: the first that has a digest gives it.
#[derive(Clone, Default)]
pub struct Overlay(pub Vec<Arc<dyn Store>>);

impl Overlay {
    fn first<'a, T>(
        &'a self,
        digest: &Digest,
        read: impl Fn(&'a dyn Store) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut answers = self.0.iter().map(|store| read(store.as_ref()));
        answers
            .find(|answer| !matches!(answer, Err(StoreError::Missing(_))))
            .unwrap_or(Err(StoreError::Missing(*digest)))
    }
}

impl Store for Overlay {
    fn open(&self, digest: &Digest) -> Result<Box<dyn Read + Send + '_>, StoreError> {
        self.first(digest, |store| store.open(digest))
    }

    fn manifest(&self, digest: &Digest) -> Result<Manifest, StoreError> {
        self.first(digest, |store| store.manifest(digest))
    }
}
