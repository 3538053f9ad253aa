//! The sink of a site's first import. With small images, the number of requests is what takes the time.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use ferry_registry::{Blob, ByteStream, Client, Need, Result, SMALL_BLOB, Sink};
use futures::{FutureExt, future::BoxFuture};

/// A run that was stopped has sent its blobs in the same order, so the next one finds some among these first.
const SAMPLE: usize = 64;

/// Stops asking for small blobs once the registry has lacked every blob of the sample.
pub struct FirstImport {
    client: Client,
    lacked: AtomicUsize,
    had_any: AtomicBool,
}

impl FirstImport {
    pub fn new(client: Client) -> Self {
        Self { client, lacked: AtomicUsize::new(0), had_any: AtomicBool::new(false) }
    }
}

impl Sink for FirstImport {
    fn need<'a>(&'a self, blob: &'a Blob) -> BoxFuture<'a, Result<Need>> {
        async move {
            if blob.size <= SMALL_BLOB && self.lacked.load(Relaxed) >= SAMPLE && !self.had_any.load(Relaxed) {
                return Ok(Need::All);
            }
            let need = self.client.need(blob).await?;
            match need {
                Need::All => _ = self.lacked.fetch_add(1, Relaxed),
                _ => self.had_any.store(true, Relaxed),
            }
            Ok(need)
        }
        .boxed()
    }

    fn write<'a>(&'a self, blob: &'a Blob, offset: u64, body: ByteStream) -> BoxFuture<'a, Result<()>> {
        self.client.write(blob, offset, body)
    }
}
