//! Reading blobs, across broken connections.

use std::sync::Arc;

use bytes::Bytes;
use ferry_http::{Backoff, Method, Reply, header};
use ferry_oci::Digest;
use futures::{StreamExt, TryStreamExt, stream};

use crate::gate::Bandwidth;
use crate::host::Lane;
use crate::repository::found;
use crate::{ByteStream, Error, ErrorKind, Repository, Result};

/// Up to this size a blob costs round trips rather than bandwidth, so it is held in memory and many move at once.
pub const SMALL_BLOB: u64 = 256 << 10;

impl Repository {
    pub async fn has_blob(&self, digest: &Digest) -> Result<bool> {
        let head = async {
            self.call(&self.access("pull"), self.request(Method::HEAD, &format!("blobs/{digest}")).await?).await
        };
        Ok(found(head.await).map_err(|error| error.about(self.describe(&digest.to_string())))?.is_some())
    }

    /// A whole blob of at most `limit` bytes, checked against its digest.
    pub async fn read_blob(&self, digest: &Digest, limit: u64) -> Result<Bytes> {
        let attempt = || async {
            let download = Download::new(self, digest, None, 0, Lane::Short);
            let mut body = paced(download.into_stream(), self.bandwidth.clone());
            let mut bytes = Vec::new();
            while let Some(chunk) = body.try_next().await? {
                if (bytes.len() + chunk.len()) as u64 > limit {
                    return Err(Error::refused(format!(
                        "it is larger than the limit of {}",
                        ferry_report::Size(limit)
                    )));
                }
                bytes.extend_from_slice(&chunk);
            }
            match Digest::with(digest.algorithm(), &bytes) {
                found if found == *digest => Ok(bytes.into()),
                found => Err(Error::passing(ErrorKind::Corrupt, format!("the registry sent other content, {found}"))),
            }
        };
        self.host.backoff().run(attempt).await.map_err(|error| error.about(self.describe(&digest.to_string())))
    }

    /// The bytes of a blob from `offset` on, unchecked. The stream picks up again where a connection breaks or stalls.
    pub async fn blob(&self, digest: &Digest, size: Option<u64>, offset: u64) -> Result<ByteStream> {
        let lane = if size.is_some_and(|size| size <= SMALL_BLOB) { Lane::Short } else { Lane::Download };
        let mut download = Download::new(self, digest, size, offset, lane);
        let first = download.next().await?;
        let mut body = stream::iter(first.map(Ok)).chain(download.into_stream()).boxed();
        if let Lane::Short = lane {
            // Whoever takes this stream may need the same lane, so its place is given up first.
            body = stream::iter(take(&mut body, SMALL_BLOB + 1).await?.into_iter().map(Ok)).boxed();
        }
        Ok(paced(body, self.bandwidth.clone()))
    }
}

/// Collects chunks until the stream ends or they hold at least `bytes`.
pub(crate) async fn take(body: &mut ByteStream, bytes: u64) -> Result<Vec<Bytes>> {
    let (mut chunks, mut held) = (Vec::new(), 0);
    while held < bytes
        && let Some(chunk) = body.try_next().await?
    {
        held += chunk.len() as u64;
        chunks.push(chunk);
    }
    Ok(chunks)
}

/// Holds a stream to the client's bandwidth.
pub(crate) fn paced(body: ByteStream, bandwidth: Option<Arc<Bandwidth>>) -> ByteStream {
    let Some(bandwidth) = bandwidth else { return body };
    let next = |(mut body, mut rest, bandwidth): (ByteStream, Bytes, Arc<Bandwidth>)| async move {
        while rest.is_empty() {
            let Some(chunk) = body.try_next().await? else { return Ok(None) };
            rest = chunk;
        }
        let piece = rest.split_to(rest.len().min(bandwidth.piece()));
        bandwidth.spend(piece.len()).await;
        Ok(Some((piece, (body, rest, bandwidth))))
    };
    stream::try_unfold((body, Bytes::new(), bandwidth), next).boxed()
}

struct Download {
    repository: Repository,
    digest: Digest,
    size: Option<u64>,
    /// The first byte that has not been handed on.
    offset: u64,
    lane: Lane,
    /// The open reply, and the position in the blob of its next byte.
    reply: Option<(Reply, u64)>,
    finished: bool,
    backoff: Backoff,
}

impl Download {
    fn new(repository: &Repository, digest: &Digest, size: Option<u64>, offset: u64, lane: Lane) -> Self {
        let backoff = repository.host.backoff();
        Self {
            repository: repository.clone(),
            digest: *digest,
            size,
            offset,
            lane,
            reply: None,
            finished: false,
            backoff,
        }
    }

    fn into_stream(self) -> ByteStream {
        let next = |mut download: Self| async move { Ok(download.next().await?.map(|chunk| (chunk, download))) };
        stream::try_unfold(self, next).boxed()
    }

    async fn next(&mut self) -> Result<Option<Bytes>> {
        while !self.finished {
            match self.advance().await {
                Ok(chunk) if chunk.is_empty() => {}
                Ok(chunk) => {
                    self.backoff.reset();
                    self.offset += chunk.len() as u64;
                    return Ok(Some(chunk));
                }
                Err(_) if self.size == Some(self.offset) && self.offset > 0 => self.finished = true,
                Err(error) => {
                    let about = |error: Error| error.about(self.repository.describe(&self.digest.to_string()));
                    self.backoff.after(error).await.map_err(about)?;
                }
            }
        }
        Ok(None)
    }

    /// Reads one chunk, less what has been handed on before. An error closes the connection.
    async fn advance(&mut self) -> Result<Bytes> {
        let (mut reply, position) = match self.reply.take() {
            Some(open) => open,
            None => self.connect().await?,
        };
        let Some(chunk) = reply.chunk().await? else {
            if self.size.is_some_and(|size| position < size) {
                return Err(Error::passing(ErrorKind::Corrupt, format!("the registry sent only {position} bytes")));
            }
            self.finished = true;
            return Ok(Bytes::new());
        };
        self.reply = Some((reply, position + chunk.len() as u64));
        Ok(chunk.slice(self.offset.saturating_sub(position).min(chunk.len() as u64) as usize..))
    }

    async fn connect(&mut self) -> Result<(Reply, u64)> {
        let Self { repository, digest, size, offset, lane, .. } = &*self;
        let whole = repository.request(Method::GET, &format!("blobs/{digest}")).await?;
        let access = repository.access("pull");
        // crane's registry refuses a range that has no end.
        let ends = [Some(String::new()), size.filter(|size| size > offset).map(|size| (size - 1).to_string())];
        for end in ends.into_iter().flatten().filter(|_| *offset > 0) {
            let ranged = whole.clone().header(header::RANGE, &format!("bytes={offset}-{end}"));
            match repository.host.send(*lane, &access, ranged).await {
                Ok(reply) => {
                    if let Some(start) = reply.start().filter(|start| start <= offset) {
                        return Ok((reply, start));
                    }
                }
                Err(error) if error.kind() == ErrorKind::Refused => {}
                Err(error) => return Err(error),
            }
        }
        Ok((repository.host.send(*lane, &access, whole).await?, 0))
    }
}
