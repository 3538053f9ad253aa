//! Writing blobs: whole, in chunks, or by mounting them from another repository.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ferry_http::{Method, Outgoing, Reply, Retry, StatusCode, Streamed, Url, header};
use ferry_oci::Digest;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;

use crate::auth::{Access, PUSH};
use crate::body_limit::Cut;
use crate::bookmarks::Bookmark;
use crate::download::{SMALL_BLOB, paced, take};
use crate::host::Lane;
use crate::repository::explain_refused_write;
use crate::{ByteStream, Error, ErrorKind, Repository, Result};

const OCTETS: &str = "application/octet-stream";
/// A smaller blob that fits one request is sent again sooner than it is found again.
const RESUMABLE_BYTES: u64 = 8 << 20;

/// An upload that the registry has opened.
pub(crate) struct Session {
    location: Url,
    min_chunk: u64,
    /// How many bytes it had when it was opened or found again.
    offset: u64,
}

impl Session {
    fn from_reply(reply: &Reply) -> Result<Self> {
        let location = reply.location().ok_or_else(|| Error::refused("the registry gave no Location for an upload"))?;
        Ok(Self { location, min_chunk: min_chunk(reply), offset: 0 })
    }

    /// Reads the answer to a GET of `location`. `0-0` is also how registries write "nothing".
    fn from_status(reply: &Reply, location: &Url) -> Option<Self> {
        let (unit, end) = reply.header("range")?.split_once("0-")?;
        let end: u64 = end.parse().ok()?;
        // The specification has no unit here, and names the last byte. Quay writes a unit, and names the next.
        let offset = if unit.is_empty() { end.saturating_add(1) } else { end };
        let location = reply.location().unwrap_or_else(|| location.clone());
        (end > 0).then(|| Self { location, min_chunk: min_chunk(reply), offset })
    }

    /// The request that ends the upload. The location's own query must stay as it is.
    fn closing(&self, digest: &Digest, size: u64) -> Outgoing {
        let mut url = self.location.clone();
        url.query_pairs_mut().append_pair("digest", &digest.to_string());
        Outgoing { commits: size, ..Outgoing::new(Method::PUT, url).body(OCTETS, Bytes::new()) }
    }
}

fn min_chunk(reply: &Reply) -> u64 {
    reply.header("oci-chunk-min-length").and_then(|length| length.parse().ok()).unwrap_or(0)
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
            // In pieces, or a slow link that is taking a large blob would seem silent.
            let pieces =
                || Vec::from_iter(content.chunks(SMALL_BLOB as usize).map(|piece| Ok(content.slice_ref(piece))));
            let attempt = || self.upload(&digest, content.len() as u64, stream::iter(pieces()).boxed(), None);
            self.host.backoff().run(attempt).await?;
        }
        Ok(digest)
    }

    /// Proves the right to push by opening an upload and cancelling it, which stores nothing.
    pub async fn check_push(&self) -> Result<()> {
        let session = self.begin().await.map_err(|error| error.about(&self.name))?;
        // A registry that refuses purges the upload by itself later.
        let _ = self.host.tell(&self.access(PUSH), Outgoing::new(Method::DELETE, session.location)).await;
        Ok(())
    }

    /// Links a blob that `from`, on the same host, has.
    pub(crate) async fn mount(&self, digest: &Digest, from: &Repository) -> Mount {
        let from = from.name.repository();
        let access = Access { also_pull: Some(from.to_owned()), ..self.access(PUSH) };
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

    /// One try at an upload, which goes on from where an earlier one stopped if the registry has kept that. The body
    /// starts at the blob's first byte either way, so all of it is checked. It is for the caller to try again.
    pub(crate) async fn upload(
        &self,
        digest: &Digest,
        size: u64,
        body: ByteStream,
        open: Option<Session>,
    ) -> Result<()> {
        let limit = &self.host.body_limit;
        let is_resumable = size > RESUMABLE_BYTES || size > limit.cut(size, 0).length;
        let mut bookmark = is_resumable.then(|| self.bookmarks.take(&self.name, digest));
        let upload = async {
            let session = match (self.find_again(bookmark.as_ref(), size).await?, open) {
                (Some(session), _) | (None, Some(session)) => session,
                (None, None) => self.begin().await?,
            };
            bookmark.iter_mut().for_each(|bookmark| bookmark.set(&session.location));
            let (cut, offset) = (limit.cut(size, session.min_chunk), session.offset);
            let body = paced(skip(body, offset).await?, self.bandwidth.clone());
            let sent = match size {
                _ if offset > 0 || size > cut.length => {
                    Box::pin(self.send_chunks(session, (digest, size), cut, body, &mut bookmark)).await
                }
                ..=SMALL_BLOB => self.send_small(&session, digest, size, body).await,
                _ => self.send(session.closing(digest, size), size, body).await.map(drop),
            };
            sent.map_err(|error| self.reconsider(error, cut, (*digest, offset)))
        };
        let uploaded = upload.await;
        if !uploaded.as_ref().is_err_and(leaves_upload_usable) {
            bookmark.iter_mut().for_each(Bookmark::clear);
        }
        uploaded.map_err(|error| error.about(self.describe(&digest.to_string())))
    }

    /// Only the registry knows how much has arrived. distribution 2 drops an upload whose request it got in part.
    async fn find_again(&self, bookmark: Option<&Bookmark<'_>>, size: u64) -> Result<Option<Session>> {
        let Some(location) = bookmark.and_then(Bookmark::location) else { return Ok(None) };
        match self.call(&self.access(PUSH), Outgoing::new(Method::GET, location.clone())).await {
            Ok(reply) => Ok(Session::from_status(&reply, location).filter(|session| session.offset <= size)),
            Err(error) if error.is_unreachable() && location.origin() == self.host.root().await?.origin() => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// Decides whether another try could succeed where this one has failed.
    fn reconsider(&self, error: Error, cut: Cut, start: (Digest, u64)) -> Error {
        let (again, was_resumed) = (Retry::After(Duration::ZERO), start.1 > 0);
        match error.status() {
            // An error that already names its subject is the source's.
            _ if error.has_subject() => error,
            // The registry did not have what it said, which tells nothing of the requests that it takes.
            Some(400 | 405 | 416) if was_resumed => error.with_retry(again),
            status if self.host.body_limit.adapt(cut, status) => error.with_retry(Retry::Now),
            Some(404 | 500) if self.host.body_limit.gives_up_checkpoints(cut, start) => {
                error.with_kind(ErrorKind::Refused).with_retry(Retry::Now)
            }
            // The registry has lost the session, or the bytes changed on the way.
            Some(404 | 416) => error.with_kind(ErrorKind::Unavailable).with_retry(again),
            Some(400) if error.has_code("DIGEST_INVALID") => error.with_retry(again),
            None if cut.length > SMALL_BLOB && error.kind() == ErrorKind::Unavailable && error.hint().is_none() => {
                error.with_hint("if a proxy cuts off large uploads, pass --chunk-size with a size that it allows")
            }
            _ => explain_refused_write(error),
        }
    }

    async fn begin(&self) -> Result<Session> {
        let request = self.request(Method::POST, "blobs/uploads/").await?;
        Session::from_reply(&self.call(&self.access(PUSH), request).await.map_err(explain_refused_write)?)
    }

    async fn send_small(&self, session: &Session, digest: &Digest, size: u64, mut body: ByteStream) -> Result<()> {
        let content = take(&mut body, size + 1).await?.concat();
        let request = Outgoing { body: content.into(), ..session.closing(digest, size) };
        self.host.send(Lane::Short, &self.access(PUSH), request).await.map(drop)
    }

    async fn send(&self, request: Outgoing, length: u64, bytes: ByteStream) -> Result<Reply> {
        let hesitation = self.host.body_limit.hesitation(length);
        let start = async move {
            if let Some(wait) = hesitation {
                tokio::time::sleep(wait).await;
            }
            bytes
        };
        let body = Streamed { length, bytes: stream::once(start).flatten().boxed() };
        let sent = self.host.exchange(Lane::Upload, &self.access(PUSH), request, Some(body)).await;
        self.host.body_limit.note(length, sent.as_ref().err());
        sent
    }

    async fn send_chunks(
        &self,
        mut session: Session,
        (digest, size): (&Digest, u64),
        cut: Cut,
        body: ByteStream,
        bookmark: &mut Option<Bookmark<'_>>,
    ) -> Result<()> {
        let body = Arc::new(Mutex::new((body, Bytes::new())));
        for start in (session.offset..size).step_by(usize::try_from(cut.length).unwrap_or(usize::MAX)) {
            let length = cut.length.min(size - start);
            let request = Outgoing::new(Method::PATCH, session.location.clone())
                .header(header::CONTENT_TYPE, OCTETS)
                .header(header::CONTENT_RANGE, &format!("{start}-{}", start + length - 1));
            let reply = self.send(request, length, next_part(body.clone(), length)).await?;
            session.location = reply.location().unwrap_or(session.location);
            bookmark.iter_mut().for_each(|bookmark| bookmark.set(&session.location));
        }
        self.call(&self.access(PUSH), session.closing(digest, size)).await.map(drop)
    }
}

/// The link, the login or the server failed, and nothing is known to be wrong with the bytes that have arrived.
fn leaves_upload_usable(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Denied) && !matches!(error.status(), Some(404 | 416))
}

/// Reads past the first `bytes` of a stream.
async fn skip(mut body: ByteStream, mut bytes: u64) -> Result<ByteStream> {
    while bytes > 0 {
        let chunk = body.try_next().await?.ok_or_else(ends_early)?;
        match bytes.checked_sub(chunk.len() as u64) {
            Some(left) => bytes = left,
            None => return Ok(stream::iter([Ok(chunk.slice(bytes as usize..))]).chain(body).boxed()),
        }
    }
    Ok(body)
}

fn ends_early() -> Error {
    Error::new(ErrorKind::Corrupt, "the blob ends early")
}

/// The next `length` bytes of a stream, which is kept with what the last part left over.
fn next_part(whole: Arc<Mutex<(ByteStream, Bytes)>>, length: u64) -> ByteStream {
    let next = move |left: u64| {
        let whole = whole.clone();
        async move {
            let (body, rest) = &mut *whole.lock().await;
            while left > 0 && rest.is_empty() {
                *rest = body.try_next().await?.ok_or_else(ends_early)?;
            }
            let piece = rest.split_to(left.min(rest.len() as u64) as usize);
            let rest_of_part = left - piece.len() as u64;
            Ok((left > 0).then_some((piece, rest_of_part)))
        }
    };
    stream::try_unfold(length, next).boxed()
}
