//! A repository as a [`Store`], for synchronous code.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Mutex;

use bytes::{Buf, Bytes};
use ferry_http::lock;
use ferry_oci::{Digest, Manifest, Reference, Store, StoreError};
use futures::TryStreamExt;
use tokio::runtime::Handle;

use crate::{ByteStream, Client, Error};

/// Every call blocks on the runtime that made the store, so none may come from async code. A registry's [`Error`] is
/// inside the `io::Error` of [`StoreError::Unreadable`], and `Error::from` gets it back.
pub struct RemoteStore {
    client: Client,
    repository: Reference,
    runtime: Handle,
    manifests: Mutex<HashMap<Digest, Manifest>>,
}

impl RemoteStore {
    pub(crate) fn new(client: Client, repository: Reference) -> Self {
        Self { client, repository, runtime: Handle::current(), manifests: Mutex::default() }
    }

    /// Saves the request for a manifest that the caller already has.
    #[must_use]
    pub fn with_manifest(self, manifest: Manifest) -> Self {
        lock(&self.manifests).insert(manifest.digest(), manifest);
        self
    }

    fn wait<T>(&self, digest: &Digest, call: impl Future<Output = Result<T, Error>>) -> Result<T, StoreError> {
        self.runtime.block_on(call).map_err(|error| match error.is_not_found() {
            true => StoreError::Missing(*digest),
            false => StoreError::Unreadable(*digest, error.into()),
        })
    }

    /// The size that a manifest read earlier gives for a blob.
    fn size(&self, digest: &Digest) -> Option<u64> {
        let manifests = lock(&self.manifests);
        manifests.values().flat_map(Manifest::blobs).find(|blob| blob.digest == *digest).map(|blob| blob.size)
    }
}

impl Store for RemoteStore {
    fn open(&self, digest: &Digest) -> Result<Box<dyn Read + Send + '_>, StoreError> {
        if let Some(manifest) = lock(&self.manifests).get(digest) {
            return Ok(Box::new(manifest.bytes().clone().reader()));
        }
        let body = self.wait(digest, self.client.blob(&self.repository, digest, self.size(digest), 0))?;
        Ok(Box::new(BlockingBody { body, chunk: Bytes::new(), runtime: &self.runtime }))
    }

    fn manifest(&self, digest: &Digest) -> Result<Manifest, StoreError> {
        if let Some(manifest) = lock(&self.manifests).get(digest) {
            return Ok(manifest.clone());
        }
        let manifest = self.wait(digest, self.client.manifest(&self.repository.with_digest(*digest)))?;
        lock(&self.manifests).insert(*digest, manifest.clone());
        Ok(manifest)
    }
}

struct BlockingBody<'a> {
    body: ByteStream,
    chunk: Bytes,
    runtime: &'a Handle,
}

impl Read for BlockingBody<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            match self.runtime.block_on(self.body.try_next())? {
                Some(chunk) => self.chunk = chunk,
                None => return Ok(0),
            }
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
