//! An archive at either end of the copy routine.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use ferry_archive::{Archive, Chain, Transfer, WriteError, Writer};
use ferry_oci::{Digest, Store};
use ferry_registry::{
    Blob, ByteStream, Error, ErrorKind, Need, Result, Sink, Source, blocking, read_file, read_stream, store_error,
};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};

/// Bytes are handed to a thread that may block in batches of about this size, as each hand-over costs two wake-ups.
const BATCH_BYTES: usize = 256 << 10;

/// Reads each layer from the first archive that has it, so one that a delta leaves out comes from its base. An archive
/// remembers each layer that was read whole, so that its final check need not read it again.
pub struct ChainSource {
    archives: Vec<Arc<Archive>>,
    pub chain: Arc<Chain>,
}

impl ChainSource {
    /// `at_site` has the bases that a registry can give. Layers are rebuilt in `scratch`.
    pub fn new(archives: Vec<Arc<Archive>>, at_site: HashMap<Digest, Arc<dyn Store>>, scratch: &Path) -> Self {
        let mut chain = Chain::new(archives.iter().cloned().map(Transfer::from).collect(), scratch);
        chain.at_site = at_site;
        Self { archives, chain: Arc::new(chain) }
    }
}

impl Source for ChainSource {
    fn open<'a>(&'a self, blob: &'a Blob, offset: u64) -> BoxFuture<'a, Result<ByteStream>> {
        async move {
            if let Some(holder) = self.archives.iter().find(|archive| archive.size_of(&blob.digest).is_some()) {
                return read_layer(holder, &blob.digest, offset);
            }
            // It is rebuilt and checked before the upload begins, which a registry would not wait for.
            let (chain, digest, size) = (self.chain.clone(), blob.digest, blob.size);
            Ok(read_file(blocking(move || chain.file(&digest, size)).await.map_err(store_error)?, offset))
        }
        .boxed()
    }

    fn checks(&self, _: &Blob) -> bool {
        true
    }
}

pub(crate) fn read_layer(archive: &Archive, layer: &Digest, offset: u64) -> Result<ByteStream> {
    let mut reader = archive.read_blob(layer, offset).map_err(store_error)?;
    Ok(read_stream(move |send| send(&mut reader)))
}

pub(crate) struct ArchiveSink(pub Arc<Writer>);

impl Sink for ArchiveSink {
    fn need<'a>(&'a self, blob: &'a Blob) -> BoxFuture<'a, Result<Need>> {
        let (writer, digest) = (self.0.clone(), blob.digest);
        async move {
            let hasher = blocking(move || writer.kept(&digest)).await.map_err(storage)?;
            Ok(Need::Rest { offset: hasher.size(), hasher: Box::new(hasher) })
        }
        .boxed()
    }

    fn write<'a>(&'a self, blob: &'a Blob, offset: u64, mut body: ByteStream) -> BoxFuture<'a, Result<()>> {
        async move {
            let mut begun = None;
            loop {
                // What came before an error is written too, so that the next try starts after it.
                let (chunks, end) = next_batch(&mut body).await;
                let (writer, digest, is_whole) = (self.0.clone(), blob.digest, matches!(end, Some(Ok(()))));
                let write = move || {
                    let mut layer = begun.map_or_else(|| writer.layer(&digest, offset), Ok)?;
                    chunks.iter().try_for_each(|chunk| layer.write(chunk))?;
                    if is_whole { layer.finish().map(|()| None) } else { Ok(Some(layer)) }
                };
                begun = blocking(write).await.map_err(storage)?;
                if let Some(end) = end {
                    return end;
                }
            }
        }
        .boxed()
    }
}

/// Takes one blob into a file.
pub(crate) struct FileSink(pub Arc<File>);

impl Sink for FileSink {
    fn need<'a>(&'a self, _: &'a Blob) -> BoxFuture<'a, Result<Need>> {
        async { Ok(Need::All) }.boxed()
    }

    fn write<'a>(&'a self, _: &'a Blob, mut offset: u64, mut body: ByteStream) -> BoxFuture<'a, Result<()>> {
        async move {
            loop {
                let ((chunks, end), file) = (next_batch(&mut body).await, self.0.clone());
                let write = move |at, chunk: &Bytes| file.write_all_at(chunk, at).map(|()| at + chunk.len() as u64);
                offset = blocking(move || chunks.iter().try_fold(offset, write)).await?;
                if let Some(end) = end {
                    return end;
                }
            }
        }
        .boxed()
    }
}

/// Some chunks, and how the body ended if it has.
async fn next_batch(body: &mut ByteStream) -> (Vec<Bytes>, Option<Result<()>>) {
    let (mut chunks, mut held) = (Vec::new(), 0);
    while held < BATCH_BYTES {
        match body.next().await {
            Some(Ok(chunk)) => {
                held += chunk.len();
                chunks.push(chunk);
            }
            Some(Err(error)) => return (chunks, Some(Err(error))),
            None => return (chunks, Some(Ok(()))),
        }
    }
    (chunks, None)
}

fn storage(error: WriteError) -> Error {
    Error::new(ErrorKind::Storage, ferry_report::error_line(&error))
}
