//! One repository on one host: its manifests and tags.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ferry_http::{Method, Outgoing, Reply, Url, header};
use ferry_oci::{Descriptor, Digest, MAX_MANIFEST_BYTES, Manifest, ManifestError, Reference, media_type};
use ferry_report::Size;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::auth::{Access, PUSH};
use crate::bookmarks::Bookmarks;
use crate::gate::Bandwidth;
use crate::host::{Host, Lane};
use crate::{Error, ErrorKind, Result, keep_alive_tag};

/// For all pages of one list together: about 400,000 tags that are named after digests.
const MAX_LIST_BYTES: u64 = 32 << 20;
const MAX_PAGES: usize = 20_000;
const QUAY_PAGE: usize = 50;
const TAGS_CACHED_FOR: Duration = Duration::from_secs(120);

/// Reads and writes one repository, with no mirror in between. Cloning is cheap.
#[derive(Clone)]
pub struct Repository {
    pub(crate) name: Reference,
    pub(crate) host: Arc<Host>,
    pub(crate) bandwidth: Option<Arc<Bandwidth>>,
    pub(crate) bookmarks: Arc<Bookmarks>,
    pub(crate) pushing: bool,
}

pub(crate) struct Head {
    pub digest: Digest,
    is_index: bool,
}

impl Repository {
    pub fn name(&self) -> &Reference {
        &self.name
    }

    /// Makes reads ask for the right to push too. That saves a token, and Quay denies a plain read of a repository
    /// that does not exist yet.
    #[must_use]
    pub fn for_push(self) -> Self {
        Self { pushing: true, ..self }
    }

    /// Whether its host is reached by plain HTTP or unverified TLS. This contacts the host if nothing has yet.
    pub async fn is_insecure(&self) -> Result<bool> {
        self.host.is_insecure().await
    }

    /// The exact bytes, checked against `digest`.
    pub async fn manifest(&self, digest: &Digest) -> Result<Manifest> {
        self.get_manifest(&digest.to_string(), Some(digest)).await
    }

    pub async fn tagged_manifest(&self, tag: &str) -> Result<Manifest> {
        self.get_manifest(checked(tag)?, None).await
    }

    /// The digest that was put under `tag`, or `None` if there is no such tag.
    pub async fn resolve_tag(&self, tag: &str) -> Result<Option<Digest>> {
        let Some(head) = found(self.head(checked(tag)?).await)? else { return Ok(None) };
        Ok(Some(self.held_under(&head).await?.unwrap_or(head.digest)))
    }

    async fn held_under(&self, head: &Head) -> Result<Option<Digest>> {
        if head.is_index { self.held_by(&head.digest).await } else { Ok(None) }
    }

    /// Whether there is such a tag, even if its manifest is withheld.
    pub async fn has_tag(&self, tag: &str) -> Result<bool> {
        self.exists(checked(tag)?).await
    }

    /// Whether a manifest that was pushed by digest stays for a time after it is deleted. Quay gives it a hidden tag.
    pub async fn deletes_late(&self) -> Result<bool> {
        self.host.is_quay().await
    }

    /// Whether this host has answered that its policy keeps a manifest from clients.
    pub fn has_withheld(&self) -> bool {
        self.host.has_withheld()
    }

    /// Whether it has, or can be told to at any time, as Harbor can.
    pub fn may_withhold(&self) -> bool {
        self.has_withheld() || self.host.auth.service().is_some_and(|it| it.name.as_deref() == Some("harbor-registry"))
    }

    pub async fn has_manifest(&self, digest: &Digest) -> Result<bool> {
        self.exists(&digest.to_string()).await
    }

    async fn exists(&self, selector: &str) -> Result<bool> {
        match found(self.head(selector).await) {
            Err(error) if error.is_withheld() => Ok(true),
            head => Ok(head?.is_some()),
        }
    }

    /// Every tag, in the registry's order.
    pub async fn tags(&self) -> Result<Vec<String>> {
        // distribution refuses an `n` above its own limit, which is not announced, so the registry chooses.
        self.tags_at("tags/list").await
    }

    /// Whether a list of tags may be two minutes old, as Quay's is.
    pub async fn caches_tags(&self) -> Result<bool> {
        self.host.is_quay().await
    }

    /// Every tag, from a list that is newer than the tag `witness`. Quay caches a list for each size of page.
    pub async fn tags_since(&self, witness: &str) -> Result<Vec<String>> {
        let began = Instant::now();
        while began.elapsed() < 2 * TAGS_CACHED_FOR {
            for size in (1..=QUAY_PAGE).rev() {
                let tags = self.tags_at(&format!("tags/list?n={size}")).await?;
                if tags.iter().any(|tag| tag == witness) || !self.has_tag(witness).await? {
                    return Ok(tags);
                }
            }
            sleep(Duration::from_secs(5)).await;
        }
        Err(Error::new(ErrorKind::Unavailable, format!("the list of tags lacks `{witness}`, which exists"))
            .about(&self.name))
    }

    async fn tags_at(&self, path: &str) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Page {
            tags: Option<Vec<Option<String>>>,
        }
        let mut tags = Vec::new();
        let read = |body: Bytes| {
            let page: Page =
                serde_json::from_slice(&body).map_err(|_| Error::refused("the list of tags is not valid"))?;
            tags.extend(page.tags.into_iter().flatten().flatten().filter(|tag| ferry_oci::is_tag(tag)));
            Ok(())
        };
        self.pages(path, read).await.map_err(|error| error.about(&self.name))?;
        Ok(tags)
    }

    /// Stores a manifest, under `tag` if one is given. Its blobs and children must be there. A manifest with a subject
    /// is also entered in the fallback tag, where the registry has no referrers API.
    pub async fn put_manifest(&self, manifest: &Manifest, tag: Option<&str>) -> Result<()> {
        let is_entered = match (tag, self.host.is_quay().await?) {
            (Some(tag), true) => self.put(&self.lasting(manifest, tag).await?, Some(tag)).await?,
            // A referrer that first comes by digest gets a hidden tag for good, and keeps its subject from collection.
            (None, true) if manifest.subject().is_some() => {
                let tag = keep_alive_tag(&manifest.digest());
                let is_new = !self.has_tag(&tag).await?;
                self.put(manifest, is_new.then_some(&tag)).await?
            }
            _ => self.put(manifest, tag).await?,
        };
        match manifest.subject() {
            Some(subject) if !is_entered => self.enter_referrer(&subject.digest, manifest).await,
            _ => Ok(()),
        }
    }

    /// Fails if the registry refuses manifests of this type outright, as zot does Docker's. It sends one that is not
    /// valid, so no blob is needed, and any other answer counts as yes.
    pub async fn check_media_type(&self, media_type: &str) -> Result<()> {
        let body = Bytes::from_static(br#"{"schemaVersion":2,"layers":"a probe"}"#);
        match self.refusal_of(media_type, body).await? {
            Some(error) if error.status() == Some(415) => Err(explain_refused_write(error).about(&self.name)),
            _ => Ok(()),
        }
    }

    /// Whether the registry refuses an OCI manifest for the type of its config or of its layer. The manifest that is
    /// sent names no blob that exists, so only a refusal that names a type counts.
    pub async fn refuses_types(&self, config: &str, layer: &str) -> Result<bool> {
        let [config_part, layer_part] = [config, layer].map(|kind| Descriptor::of(kind, b"a probe"));
        let body = json!({"schemaVersion": 2, "mediaType": media_type::OCI_MANIFEST, "config": config_part, "layers": [layer_part]});
        let names_one = |error: Error| {
            error.status() == Some(415) || [config, layer].iter().any(|kind| error.cause().contains(kind))
        };
        Ok(self.refusal_of(media_type::OCI_MANIFEST, body.to_string().into()).await?.is_some_and(names_one))
    }

    /// Sends a manifest that is not meant to stay. A registry may fail on one that is not whole, which is no answer.
    async fn refusal_of(&self, media_type: &str, body: Bytes) -> Result<Option<Error>> {
        let digest = Digest::of(&body);
        let request = self.request(Method::PUT, &format!("manifests/{digest}")).await?.body(media_type, body);
        let attempt = || async {
            match self.host.send(Lane::Short, &self.access(PUSH), request.clone()).await {
                Err(error) if error.kind() == ErrorKind::Unavailable && error.status() != Some(500) => Err(error),
                answer => Ok(answer.err()),
            }
        };
        let refusal = self.host.backoff().run(attempt).await?;
        if refusal.is_none() {
            let _ = self.delete_manifest(&digest).await;
        }
        Ok(refusal)
    }

    /// Fails if the registry or the login allows no deleting. It asks to delete a manifest that cannot exist, and any
    /// other answer counts as yes.
    pub async fn check_delete(&self) -> Result<()> {
        match self.delete_manifest(&Digest::of(b"a probe")).await {
            Err(error) if matches!(error.status(), Some(401 | 403 | 405)) => Err(error),
            _ => Ok(()),
        }
    }

    /// Removes a manifest and every tag on it, but not its children or blobs. It is no error if it is not there.
    pub async fn delete_manifest(&self, digest: &Digest) -> Result<()> {
        self.delete(&digest.to_string()).await
    }

    /// Removes only the tag. Many registries refuse this.
    pub async fn delete_tag(&self, tag: &str) -> Result<()> {
        // Quay 3.8 deletes only by digest.
        if self.host.is_quay().await?
            && let Some(head) = found(self.head(checked(tag)?).await)?
            && self.held_under(&head).await?.is_some()
        {
            return self.delete_manifest(&head.digest).await;
        }
        self.delete(checked(tag)?).await
    }

    async fn delete(&self, selector: &str) -> Result<()> {
        let request = self.request(Method::DELETE, &format!("manifests/{selector}")).await?;
        // distribution wants the action `delete` and Quay refuses it. Both take `*`.
        let deleted = self.call(&self.access("*"), request).await.map_err(|error| match error.status() {
            Some(405) => error.with_hint("enable deletion in the registry; for distribution, storage.delete.enabled"),
            _ => error,
        });
        found(deleted).map(drop).map_err(|error| error.about(self.describe(selector)))
    }

    /// Returns whether the registry has entered the manifest among its subject's referrers.
    pub(crate) async fn put(&self, manifest: &Manifest, tag: Option<&str>) -> Result<bool> {
        let selector = tag.map(checked).transpose()?.map_or_else(|| manifest.digest().to_string(), str::to_owned);
        let put = async {
            let request = self.request(Method::PUT, &format!("manifests/{selector}")).await?;
            let request = request.body(manifest.media_type(), manifest.bytes().clone());
            let reply = self.call(&self.access(PUSH), request).await.map_err(explain_refused_write)?;
            match stated_digest(&reply) {
                Some(stored) if stored.algorithm() == manifest.digest().algorithm() && stored != manifest.digest() => {
                    Err(Error::refused(format!(
                        "the registry changed the manifest {} into {stored}",
                        manifest.digest()
                    )))
                }
                _ => Ok(reply.header("oci-subject").is_some()),
            }
        };
        put.await.map_err(|error| error.about(self.describe(&selector)))
    }

    async fn get_manifest(&self, selector: &str, expected: Option<&Digest>) -> Result<Manifest> {
        let access = self.access("pull");
        let attempt = || async {
            let request = self.manifest_request(Method::GET, selector).await?;
            let reply = self.host.send(Lane::Short, &access, request).await?;
            let expected = expected.copied().or(stated_digest(&reply));
            let bytes = reply.bytes(MAX_MANIFEST_BYTES).await?;
            match expected {
                Some(digest) => Manifest::parse_as(&digest, bytes),
                None => Manifest::parse(bytes),
            }
            .map_err(|error| match error {
                ManifestError::Mismatch(mismatch) => Error::passing(ErrorKind::Corrupt, mismatch.to_string()),
                ManifestError::Json(fault) => Error::refused(format!("the manifest is not valid: {fault}")),
                other => Error::refused(other.to_string()),
            })
        };
        match self.host.backoff().run(attempt).await {
            Err(error) => Err(self.unread(selector, error).await),
            read => read,
        }
    }

    /// Artifactory may say 403 for a tag that does not exist. The list of tags tells that from a refused login.
    async fn unread(&self, selector: &str, error: Error) -> Error {
        let is_absent = error.status() == Some(403)
            && ferry_oci::is_tag(selector)
            && self.host.tag_cache.lacks(self, selector).await;
        let absent =
            || Error::new(ErrorKind::NotFound, format!("{} answered 403, and lists no such tag", self.host.name));
        if is_absent { absent() } else { error }.about(self.describe(selector))
    }

    pub(crate) async fn head(&self, selector: &str) -> Result<Head> {
        let head =
            async { self.call(&self.access("pull"), self.manifest_request(Method::HEAD, selector).await?).await };
        let stated = match head.await {
            Ok(reply) => {
                let is_index = reply.header("content-type").is_some_and(media_type::is_index);
                selector.parse().ok().or(stated_digest(&reply)).map(|digest| Head { digest, is_index })
            }
            Err(error) if error.status() == Some(405) => None,
            Err(error) => return Err(self.unread(selector, error).await),
        };
        if let Some(head) = stated {
            return Ok(head);
        }
        let manifest = self.get_manifest(selector, selector.parse().ok().as_ref()).await?;
        Ok(Head { digest: manifest.digest(), is_index: manifest.is_index() })
    }

    /// Reads `path` and each page that `Link` leads to.
    pub(crate) async fn pages(&self, path: &str, mut read: impl FnMut(Bytes) -> Result<()>) -> Result<()> {
        let access = self.access("pull");
        let mut next = Some(self.url(path).await?);
        let (mut seen, mut left) = (HashSet::new(), MAX_LIST_BYTES);
        while let Some(url) = next {
            if !seen.insert(url.clone()) || seen.len() > MAX_PAGES {
                return Err(Error::refused("the registry's pages do not end"));
            }
            let attempt = || async {
                let reply = self.host.send(Lane::Short, &access, Outgoing::new(Method::GET, url.clone())).await?;
                Ok((reply.next_page(), reply.bytes(left).await?))
            };
            let (link, body) = self.host.backoff().run(attempt).await.map_err(|error| match error.kind() {
                _ if error.is_too_large() => {
                    Error::refused(format!("the list is over the limit of {}", Size(MAX_LIST_BYTES)))
                }
                // Half a list must not pass for none.
                ErrorKind::NotFound | ErrorKind::Refused if seen.len() > 1 => error.with_kind(ErrorKind::Unavailable),
                _ => error,
            })?;
            left -= body.len() as u64;
            read(body)?;
            next = link;
        }
        Ok(())
    }

    async fn manifest_request(&self, method: Method, selector: &str) -> Result<Outgoing> {
        let request = self.request(method, &format!("manifests/{selector}")).await?;
        Ok(request.header(header::ACCEPT, &media_type::MANIFESTS.join(", ")))
    }

    /// Sends a request whose reply has only headers of interest, until it succeeds or cannot.
    pub(crate) async fn call(&self, access: &Access, request: Outgoing) -> Result<Reply> {
        let mut reply = self.host.backoff().run(|| self.host.send(Lane::Short, access, request.clone())).await?;
        reply.permit = None;
        Ok(reply)
    }

    pub(crate) async fn request(&self, method: Method, path: &str) -> Result<Outgoing> {
        Ok(Outgoing::new(method, self.url(path).await?))
    }

    async fn url(&self, path: &str) -> Result<Url> {
        let url = format!("{}{}/{path}", self.host.root().await?, self.name.repository());
        Url::parse(&url).map_err(|error| Error::refused(format!("`{url}` is not a URL: {error}")))
    }

    pub(crate) fn access(&self, actions: &'static str) -> Access {
        let actions = if self.pushing && actions == "pull" { PUSH } else { actions };
        Access { repository: self.name.repository().to_owned(), actions, also_pull: None }
    }

    pub(crate) fn describe(&self, selector: &str) -> String {
        format!("{}{}{selector}", self.name, if selector.contains(':') { '@' } else { ':' })
    }
}

/// Turns the registry's own "not found", and nothing else, into `None`.
pub(crate) fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

/// Gives the usual reasons for which registries refuse a write.
pub(crate) fn explain_refused_write(error: Error) -> Error {
    match error.status() {
        Some(404) if !error.has_code("BLOB_UPLOAD_UNKNOWN") && !error.is_missing_reference() => {
            error.with_kind(ErrorKind::Refused).with_hint(
                "create the project or repository first; if it exists, the registry may limit the depth of paths",
            )
        }
        Some(404) => error.with_kind(ErrorKind::Refused),
        Some(405) => error.with_hint("the registry is read-only, or a cache of another"),
        Some(413) => error.with_hint("raise the limit on request bodies in the registry or the proxy before it"),
        Some(415) => error.with_hint("let the registry accept Docker media types; for zot, `docker2s2` in http.compat"),
        _ => error,
    }
}

fn stated_digest(reply: &Reply) -> Option<Digest> {
    reply.header("docker-content-digest")?.parse().ok()
}

fn checked(tag: &str) -> Result<&str> {
    if ferry_oci::is_tag(tag) { Ok(tag) } else { Err(Error::refused(format!("`{tag}` is not a valid tag"))) }
}
