//! Where the blobs of a transfer are read from.

use std::sync::Arc;

use ferry_archive::Transfer;
use ferry_oci::{MemoryStore, Overlay, carrier};
use ferry_registry::{Blob, ByteStream, Source, StoreSource};
use futures::future::BoxFuture;

/// Metadata blobs come from the content's store, where they have been judged, and never from upstream again.
pub struct ContentSource {
    content: Transfer,
    large: Arc<dyn Source>,
    small: StoreSource,
}

impl ContentSource {
    pub fn new(content: Transfer, large: Arc<dyn Source>) -> Self {
        let own = MemoryStore::new();
        own.add(carrier::CONFIG);
        Self { small: StoreSource(Arc::new(Overlay(vec![Arc::new(own), content.store.clone()]))), content, large }
    }

    fn is_layer(&self, blob: &Blob) -> bool {
        self.content.lock.layers.contains_key(&blob.digest)
    }
}

impl Source for ContentSource {
    fn open<'a>(&'a self, blob: &'a Blob, offset: u64) -> BoxFuture<'a, ferry_registry::Result<ByteStream>> {
        if self.is_layer(blob) { self.large.open(blob, offset) } else { self.small.open(blob, offset) }
    }

    fn checks(&self, blob: &Blob) -> bool {
        self.is_layer(blob) && self.large.checks(blob)
    }
}
