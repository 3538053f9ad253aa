//! A shortcut for a large first import. A repository that does not exist has no blob and no tag, so one question
//! about it replaces about four, and with small images the number of requests is what takes the time.

use std::collections::BTreeSet;

use bytes::Bytes;
use ferry_archive::lock::Lock;
use ferry_oci::Digest;
use ferry_registry::{Blob, ByteStream, Client, Need, Result, Sink};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};

use super::{AT_ONCE, ledger::Ledger, placement::Placed};

/// Below this, the extra round trips cost more than they save.
const FEWEST_IMAGES: usize = 64;
/// An interrupted import leaves blobs in repositories that still look absent. This blob tells the next run so.
const BEGUN: &[u8] = b"ferry has begun an import here\n";

/// Whether the registry is known to have nothing of this import. Any doubt counts as no.
pub async fn is_untouched(ledger: &Ledger, lock: &Lock, placed: &[Placed]) -> bool {
    let is_delta = lock.archive.as_ref().is_some_and(|archive| !archive.omitted.is_empty());
    let can_mount = placed.iter().any(|image| image.reference.host() == ledger.destination.host());
    if !ledger.imports.is_empty() || placed.len() < FEWEST_IMAGES || is_delta || can_mount {
        return false;
    }
    if ledger.repository.has_blob(&Digest::of(BEGUN)).await.unwrap_or(true) {
        return false;
    }
    let names: BTreeSet<_> = placed.iter().map(|image| &image.repository).collect();
    let is_absent = async |name| match ledger.repository_of(name) {
        Ok(repository) => repository.tags().await.is_err_and(|error| error.is_not_found()),
        Err(_) => false,
    };
    let all_absent = stream::iter(names).map(is_absent).buffer_unordered(AT_ONCE).all(async |absent| absent);
    let (all_absent, marked) = futures::join!(all_absent, ledger.repository.put_blob(Bytes::from_static(BEGUN)));
    all_absent && marked.is_ok()
}

/// A registry that needs every blob, so it is not asked.
pub struct Untouched(pub Client);

impl Sink for Untouched {
    fn need<'a>(&'a self, _: &'a Blob) -> BoxFuture<'a, Result<Need>> {
        async { Ok(Need::All) }.boxed()
    }

    fn write<'a>(&'a self, blob: &'a Blob, offset: u64, body: ByteStream) -> BoxFuture<'a, Result<()>> {
        self.0.write(blob, offset, body)
    }
}
