//! Where the layers of a planned or replayed transfer come from.

use std::sync::Arc;

use ferry_archive::{MAX_PACKED_BYTES, Transfer};
use ferry_registry::{Blob, ByteStream, Client, Source, StoreSource, blocking};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};

use crate::config::LAYOUT_HOST;

pub fn layer_source(content: &Transfer, client: &Client) -> Arc<dyn Source> {
    Arc::new(LayerSource { local: StoreSource(content.store.clone()), client: client.clone() })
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
