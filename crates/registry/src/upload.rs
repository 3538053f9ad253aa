//! Writing blobs: whole, in chunks, or by mounting them from another repository.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use ferry_oci::Digest;
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, StatusCode, Url, header};
use tokio::sync::Mutex;

use crate::{
    ByteStream, Error, ErrorKind, Repository, Result,
    auth::Access,
    copy::SMALL_BLOB,
    download::{paced, take},
    error::Retry,
    host::Lane,
    repository::explain_refused_write,
    transport::{Outgoing, Reply, Streamed},
};

const OCTETS: &str = "application/octet-stream";
/// After a 413, each of these is tried in turn. They fit the usual limits of Cloudflare, ECR, GHCR and nginx.
const CHUNK_SIZES: [u64; 6] = [64 << 20, 8 << 20, 4 << 20, 1_000_000, 250_000, 60_000];
/// How long a request waits between its headers and its body when it may be refused for its size.
const HESITATION: Duration = Duration::from_millis(500);

/// What is known of how large a request a host takes.
pub(crate) struct BodyLimit {
    /// The largest to send.
    chunk: AtomicU64,
    /// The largest that has passed.
    proven: AtomicU64,
    /// An upload has failed. A proxy that refuses a body may hang up at once, and its 413 is lost if we are writing.
    wary: AtomicBool,
}

impl BodyLimit {
    pub(crate) fn new(chunk: Option<u64>) -> Self {
        Self { chunk: chunk.unwrap_or(u64::MAX).max(1).into(), proven: 0.into(), wary: false.into() }
    }
}

/// An upload that the registry has opened.
pub(crate) struct Session {
    location: Url,
    min_chunk: u64,
}

impl Session {
    fn from_reply(reply: &Reply) -> Result<Self> {
        let location = reply.location().ok_or_else(|| Error::refused("the registry gave no Location for an upload"))?;
        let min_chunk = reply.header("oci-chunk-min-length").and_then(|length| length.parse().ok()).unwrap_or(0);
        Ok(Self { location, min_chunk })
    }

    /// The request that ends the upload. The location's own query must stay as it is.
    fn closing(&self, digest: &Digest, size: u64) -> Outgoing {
        let mut url = self.location.clone();
        url.query_pairs_mut().append_pair("digest", &digest.to_string());
        Outgoing { commits: size, ..Outgoing::new(Method::PUT, url).body(OCTETS, Bytes::new()) }
    }
}

pub(crate) enum Mount {
    Done,
    /// The registry may have opened an ordinary upload instead.
    Declined(Option<Session>),
}

impl Repository {
    /// Stores a blob that is in memory, unless it is there, and returns its digest.
    pub async fn put_blob(&self, content: Bytes) -> Result<Digest> {
        let digest = Digest::of(&content);
        if !self.has_blob(&digest).await? {
            let attempt =
                || self.upload(&digest, content.len() as u64, stream::iter([Ok(content.clone())]).boxed(), None);
            self.host.backoff().run(attempt).await?;
        }
        Ok(digest)
    }

    /// Proves the right to push by opening an upload and cancelling it, which stores nothing.
    pub async fn check_push(&self) -> Result<()> {
        let session = self.begin().await.map_err(|error| error.about(&self.name))?;
        self.cancel(session).await;
        Ok(())
    }

    /// Links a blob that `from`, on the same host, has.
    pub(crate) async fn mount(&self, digest: &Digest, from: &Repository) -> Mount {
        let from = from.name.repository();
        let access = Access { also_pull: Some(from.to_owned()), ..self.access("pull,push") };
        let mount = async {
            let mut request = self.request(Method::POST, "blobs/uploads/").await?;
            request.url.query_pairs_mut().append_pair("mount", &digest.to_string()).append_pair("from", from);
            self.call(&access, request).await
        };
        match mount.await {
            Ok(reply) if reply.status() == StatusCode::CREATED => Mount::Done,
            Ok(reply) => Mount::Declined(Session::from_reply(&reply).ok()),
            Err(_) => Mount::Declined(None),
        }
    }

    /// One try at an upload. The body is used up, so it is for the caller to try again.
    pub(crate) async fn upload(
        &self,
        digest: &Digest,
        size: u64,
        body: ByteStream,
        open: Option<Session>,
    ) -> Result<()> {
        let upload = async {
            let session = match open {
                Some(session) => session,
                None => self.begin().await?,
            };
            let chunk = self.host.body_limit.chunk.load(Relaxed).max(session.min_chunk);
            let body = paced(body, self.bandwidth.clone());
            let sent = match size {
                _ if size > chunk => self.send_chunks(session, digest, size, chunk, body).await,
                ..=SMALL_BLOB => self.send_small(&session, digest, size, body).await,
                _ => self.send(session.closing(digest, size), size, body).await.map(drop),
            };
            sent.map_err(|error| self.reconsider(error, size.min(chunk)))
        };
        upload.await.map_err(|error| error.about(self.describe(&digest.to_string())))
    }

    /// Decides whether a new upload could succeed where this one, in requests of `length` bytes, has failed.
    fn reconsider(&self, error: Error, length: u64) -> Error {
        // An error that already names its subject is the source's.
        if error.has_subject() {
            return error;
        }
        match (error.status(), CHUNK_SIZES.into_iter().find(|smaller| *smaller < length)) {
            (Some(413 | 416), Some(smaller)) => {
                self.host.body_limit.chunk.fetch_min(smaller, Relaxed);
                error.with_retry(Retry::Now)
            }
            // The registry has lost the session, or the bytes changed on the way.
            (Some(404 | 416), _) => error.with_kind(ErrorKind::Unavailable).with_retry(Retry::After(Duration::ZERO)),
            (Some(400), _) if error.has_code("DIGEST_INVALID") => error.with_retry(Retry::After(Duration::ZERO)),
            (None, Some(_)) if error.kind() == ErrorKind::Unavailable && error.hint().is_none() => {
                error.with_hint("if a proxy cuts off large uploads, pass --chunk-size with a size that it allows")
            }
            _ => explain_refused_write(error),
        }
    }

    async fn begin(&self) -> Result<Session> {
        let request = self.request(Method::POST, "blobs/uploads/").await?;
        Session::from_reply(&self.call(&self.access("pull,push"), request).await.map_err(explain_refused_write)?)
    }

    async fn cancel(&self, session: Session) {
        // A registry that refuses purges the upload by itself later.
        let request = Outgoing::new(Method::DELETE, session.location);
        let _ = self.host.send(Lane::Short, &self.access("pull,push"), request).await;
    }

    async fn send_small(&self, session: &Session, digest: &Digest, size: u64, mut body: ByteStream) -> Result<()> {
        let content = take(&mut body, size + 1).await?.concat();
        let request = Outgoing { body: content.into(), ..session.closing(digest, size) };
        self.host.send(Lane::Short, &self.access("pull,push"), request).await.map(drop)
    }

    async fn send(&self, request: Outgoing, length: u64, bytes: ByteStream) -> Result<Reply> {
        let BodyLimit { proven, wary, .. } = &self.host.body_limit;
        let hesitates = wary.load(Relaxed) && length > proven.load(Relaxed);
        let start = async move {
            if hesitates {
                tokio::time::sleep(HESITATION).await;
            }
            bytes
        };
        let body = Streamed { length, bytes: stream::once(start).flatten().boxed() };
        let sent = self.host.send_streamed(&self.access("pull,push"), request, body).await;
        match &sent {
            Ok(_) => _ = proven.fetch_max(length, Relaxed),
            Err(error) => {
                _ = wary.fetch_or(!error.has_subject() && matches!(error.status(), None | Some(413)), Relaxed)
            }
        }
        sent
    }

    async fn send_chunks(
        &self,
        mut session: Session,
        digest: &Digest,
        size: u64,
        chunk: u64,
        body: ByteStream,
    ) -> Result<()> {
        let body = Arc::new(Mutex::new((body, Bytes::new())));
        for start in (0..size).step_by(usize::try_from(chunk).unwrap_or(usize::MAX)) {
            let length = chunk.min(size - start);
            let request = Outgoing::new(Method::PATCH, session.location.clone())
                .header(header::CONTENT_TYPE, OCTETS)
                .header(header::CONTENT_RANGE, &format!("{start}-{}", start + length - 1));
            let reply = self.send(request, length, next_part(body.clone(), length)).await?;
            session.location = reply.location().unwrap_or(session.location);
        }
        self.call(&self.access("pull,push"), session.closing(digest, size)).await.map(drop)
    }
}

/// The next `length` bytes of a stream, which is kept with what the last part left over.
fn next_part(whole: Arc<Mutex<(ByteStream, Bytes)>>, length: u64) -> ByteStream {
    let next = move |left: u64| {
        let whole = whole.clone();
        async move {
            let (body, rest) = &mut *whole.lock().await;
            while left > 0 && rest.is_empty() {
                *rest = body.try_next().await?.ok_or_else(|| Error::new(ErrorKind::Corrupt, "the blob ends early"))?;
            }
            let piece = rest.split_to(left.min(rest.len() as u64) as usize);
            let rest_of_part = left - piece.len() as u64;
            Ok((left > 0).then_some((piece, rest_of_part)))
        }
    };
    stream::try_unfold(length, next).boxed()
}
