//! A planned transfer.

use std::path::Path;
use std::sync::Arc;

use ferry_archive::lock::Lock;
use ferry_archive::{Archive, Transfer};
use ferry_oci::Store;
use ferry_registry::{Blob, ByteStream, Client, Source, StoreSource};
use ferry_report::Failure;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};

use crate::blocking;
use crate::config::LAYOUT_HOST;
use crate::plan::MAX_PACKED_BYTES;

/// A lock with its small things: all that a transfer holds but the layers.
#[derive(Clone)]
pub struct Content {
    pub lock: Arc<Lock>,
    pub store: Arc<dyn Store>,
}

impl From<Transfer> for Content {
    fn from(Transfer { lock, store }: Transfer) -> Self {
        Self { lock, store }
    }
}

impl Content {
    pub fn of(archive: Arc<Archive>) -> Self {
        Self { lock: archive.shared_lock(), store: archive }
    }

    /// Opens a lock, an archive's folder or a volume.
    pub fn load(path: &Path) -> Result<Self, Failure> {
        Transfer::open(path).map(Self::from)
    }

    /// Where the layers of freshly planned or replayed content come from.
    pub fn layer_source(&self, client: &Client) -> Arc<dyn Source> {
        Arc::new(LayerSource { local: StoreSource(self.store.clone()), client: client.clone() })
    }
}

/// The content's store has the `oci://` folders behind it, and the configs that the planner read to tell a bundle from
/// another image. All other layers come from registries.
struct LayerSource {
    local: StoreSource,
    client: Client,
}

impl Source for LayerSource {
    fn open<'a>(&'a self, blob: &'a Blob, offset: u64) -> BoxFuture<'a, ferry_registry::Result<ByteStream>> {
        if blob.sources.iter().any(|source| source.host() == LAYOUT_HOST) {
            return self.local.open(blob, offset);
        }
        async move {
            let (store, digest, size) = (self.local.0.clone(), blob.digest, blob.size);
            if offset == 0
                && size <= MAX_PACKED_BYTES
                && let Ok(content) = blocking(move || store.bytes(&digest, size)).await
            {
                return Ok(stream::iter([Ok(content)]).boxed());
            }
            self.client.open(blob, offset).await
        }
        .boxed()
    }
}
