//! A planned transfer.

use std::path::Path;
use std::sync::Arc;

use ferry_archive::lock::Lock;
use ferry_archive::{Archive, lock_file};
use ferry_oci::Store;
use ferry_registry::{Blob, ByteStream, Client, Source, StoreSource};
use ferry_report::Failure;
use futures::future::BoxFuture;

use crate::config::LAYOUT_HOST;

/// A lock with its small things: all that a transfer holds but the layers.
#[derive(Clone)]
pub struct Content {
    pub lock: Lock,
    pub store: Arc<dyn Store>,
}

impl Content {
    /// Opens a lock, an archive's folder or a volume. A lock that was copied alone has an empty store.
    pub fn load(path: &Path) -> Result<Self, Failure> {
        let inside = path.join("ferry.lock");
        if path.is_dir() && inside.is_file() && lock_file::store(&inside).root().is_dir() {
            return Self::load(&inside);
        }
        if path.is_dir() || path.extension().is_some_and(|extension| extension == "tar") {
            return match Archive::open(&[path.to_owned()]) {
                Ok(archive) => Ok(Self { lock: archive.lock().clone(), store: Arc::new(archive) }),
                Err(_) if inside.is_file() => Self::load(&inside),
                Err(failure) => Err(failure),
            };
        }
        Ok(Self { lock: lock_file::load(path)?, store: Arc::new(lock_file::store(path)) })
    }

    /// Where the layers of freshly planned or replayed content come from.
    pub fn layer_source(&self, client: &Client) -> Arc<dyn Source> {
        Arc::new(LayerSource { local: StoreSource(self.store.clone()), client: client.clone() })
    }
}

/// The planner puts `oci://` folders behind the content's store. All other layers come from registries.
struct LayerSource {
    local: StoreSource,
    client: Client,
}

impl Source for LayerSource {
    fn open<'a>(&'a self, blob: &'a Blob, offset: u64) -> BoxFuture<'a, ferry_registry::Result<ByteStream>> {
        match blob.sources.iter().any(|source| source.host() == LAYOUT_HOST) {
            true => self.local.open(blob, offset),
            false => self.client.open(blob, offset),
        }
    }
}
