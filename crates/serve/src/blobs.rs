//! Blobs as response bodies. A body never reaches its end unless the blob has its digest.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use ferry_archive::{Archive, Chain};
use ferry_oci::{Digest, DirStore, Manifest, Store, StoreError, VerifyingReader};
use ferry_registry::blocking;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

const CHUNK_BYTES: u64 = 256 << 10;

#[derive(Clone)]
pub enum Holder {
    Archive(Arc<Archive>),
    Layout(DirStore),
    /// Layers that crossed as patches. Each is rebuilt into the folder when it is first asked for.
    Patches(Arc<Chain>, DirStore),
}

impl Holder {
    pub fn has(&self, digest: &Digest) -> bool {
        match self {
            Self::Archive(archive) => archive.size_of(digest).is_some(),
            Self::Layout(store) => store.contains(digest),
            Self::Patches(chain, _) => chain.has(digest),
        }
    }
}

pub struct Blob {
    pub digest: Digest,
    pub size: u64,
    holder: Holder,
    /// A part of a blob cannot be checked, so the whole is, before the first part is given out.
    proven: OnceCell<()>,
}

impl Blob {
    pub fn new(digest: Digest, size: u64, holder: Holder) -> Self {
        Self { digest, size, holder, proven: OnceCell::new() }
    }

    pub async fn manifest(self: Arc<Self>) -> Result<Manifest, StoreError> {
        blocking(move || match &self.holder {
            Holder::Archive(archive) => archive.manifest(&self.digest),
            Holder::Layout(store) | Holder::Patches(_, store) => store.manifest(&self.digest),
        })
        .await
    }

    /// Damage within the first chunk is an error here. Later damage breaks the body off, and goes to `on_error`.
    pub async fn body(
        self: Arc<Self>,
        range: Range<u64>,
        on_error: impl Fn(&io::Error) + Send + 'static,
    ) -> io::Result<Body> {
        if range != (0..self.size) {
            let whole = || async { self.clone().chunks(0..self.size).try_for_each(async |_| Ok(())).await };
            self.proven.get_or_try_init(whole).await?;
        }
        let mut chunks = self.chunks(range).boxed();
        let first = chunks.try_next().await?;
        Ok(Body::from_stream(stream::iter(first.map(Ok)).chain(chunks.inspect_err(on_error))))
    }

    fn chunks(self: Arc<Self>, range: Range<u64>) -> impl futures::Stream<Item = io::Result<Bytes>> {
        // No thread waits for a slow client: each chunk is a job of its own.
        stream::try_unfold((None, range.start), move |(reader, position): (Option<Box<dyn Read + Send>>, u64)| {
            let (blob, end) = (self.clone(), range.end);
            blocking(move || {
                if reader.is_some() && position == end {
                    return Ok(None);
                }
                let mut reader = reader.map_or_else(|| blob.open(position), Ok)?;
                let mut chunk = vec![0; CHUNK_BYTES.min(end - position) as usize];
                reader.read_exact(&mut chunk)?;
                let position = position + chunk.len() as u64;
                if position == blob.size {
                    // Reaching the end makes the reader give its verdict, before the last chunk leaves.
                    io::copy(&mut reader, &mut io::sink())?;
                }
                Ok(Some((chunk.into(), (Some(reader), position))))
            })
        })
    }

    /// From 0, the reader checks the digest.
    fn open(&self, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        match &self.holder {
            Holder::Archive(archive) => {
                Ok(Box::new(archive.read_blob(&self.digest, offset).map_err(io::Error::other)?))
            }
            Holder::Patches(chain, store) if !store.contains(&self.digest) => {
                let mut staged = store.stage()?;
                chain.rebuild(&self.digest, self.size, &mut staged)?;
                store.commit(staged, &self.digest)?;
                self.open(offset)
            }
            Holder::Layout(store) | Holder::Patches(_, store) => {
                let mut file = File::open(store.path(&self.digest))?;
                file.seek(SeekFrom::Start(offset))?;
                Ok(if offset == 0 {
                    Box::new(VerifyingReader::new(file, self.digest, self.size))
                } else {
                    Box::new(file)
                })
            }
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Asked {
    Whole,
    Part(Range<u64>),
    Beyond,
}

/// Reads a `Range` header. What is not one valid range of bytes is ignored, as RFC 9110 allows.
pub fn asked(header: &str, size: u64) -> Asked {
    let number = |text: &str| {
        (!text.is_empty() && text.bytes().all(|b| b.is_ascii_digit())).then(|| text.parse().unwrap_or(u64::MAX))
    };
    let Some((first, last)) = header.trim().strip_prefix("bytes=").and_then(|range| range.split_once('-')) else {
        return Asked::Whole;
    };
    let range = match (number(first), number(last)) {
        (Some(first), Some(last)) if first <= last => first..size.min(last.saturating_add(1)),
        (Some(first), None) if last.is_empty() => first..size,
        (None, Some(length)) if first.is_empty() => size.saturating_sub(length)..size,
        _ => return Asked::Whole,
    };
    if range.is_empty() { Asked::Beyond } else { Asked::Part(range) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_follow_the_rfc() {
        for (header, expected) in [
            ("bytes=0-0", Asked::Part(0..1)),
            ("bytes=4-", Asked::Part(4..10)),
            ("bytes=4-99999999999999999999999", Asked::Part(4..10)),
            ("bytes=-3", Asked::Part(7..10)),
            ("bytes=-30", Asked::Part(0..10)),
            ("bytes=10-", Asked::Beyond),
            ("bytes=-0", Asked::Beyond),
            ("bytes=5-4", Asked::Whole),
            ("bytes=0-1,4-5", Asked::Whole),
            ("lines=1-2", Asked::Whole),
        ] {
            assert_eq!(asked(header, 10), expected, "{header}");
        }
    }
}
