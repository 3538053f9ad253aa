//! One registry: how it is reached, how much it is asked at once, and what has been learnt about it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferry_http::{
    Backoff, Certificates, LONGEST_WAIT, Leniency, Method, Outgoing, Reply, Retry, StatusCode, Streamed, Transport,
    Url, host,
};
use ferry_oci::Digest;
use futures::TryFutureExt;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use crate::auth::{Access, Authenticator};
use crate::body_limit::BodyLimit;
use crate::credentials::Credentials;
use crate::discover::discover;
use crate::gate::{Gate, Permit};
use crate::health::Health;
use crate::tag_cache::TagCache;
use crate::write_turns::WriteTurns;
use crate::{Error, ErrorKind, Options, Result, SMALL_BLOB};

/// A host that has never answered is probably misspelt or out of reach, so connecting is tried for only this long.
const FIRST_CONTACT: Duration = Duration::from_millis(500);
/// A proxy or a name server can take longer than that to fail once, so it gets these tries, if they start in this time.
const FEWEST_TRIES: (u32, Duration) = (3, Duration::from_secs(10));

/// Each has its own limit. A copy within one host holds a download and an upload, so they must not share one.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Short,
    Download,
    Upload,
}

pub(crate) struct Host {
    pub name: String,
    secure_root: Url,
    /// Only where plain HTTP is allowed.
    plain_root: Option<Url>,
    options: Arc<Options>,
    unverified: Arc<AtomicBool>,
    transport: Transport,
    pub auth: Authenticator,
    root: OnceCell<Url>,
    gates: [Arc<Gate>; 3],
    health: Health,
    write_turns: WriteTurns,
    /// Whether the host has a route for referrers at all.
    pub routes_referrers: OnceCell<bool>,
    /// Whether it has kept a manifest back for its policy.
    has_withheld: AtomicBool,
    pub tag_cache: TagCache,
    pub body_limit: BodyLimit,
    fallback_turns: [tokio::sync::Mutex<()>; 32],
}

impl Host {
    pub(crate) fn new(
        name: &str,
        leniency: Leniency,
        certificates: Certificates,
        credentials: Arc<Credentials>,
        options: Arc<Options>,
    ) -> Result<Self> {
        let served_by = if name == "docker.io" { "registry-1.docker.io" } else { name };
        let secure_root = Url::parse(&format!("https://{served_by}/v2/"))
            .map_err(|error| Error::config(format!("`{name}` is not a registry's address: {error}")))?;
        let bare_name = secure_root.host_str().unwrap_or_default();
        let unverified = Arc::new(AtomicBool::new(false));
        let tls = certificates.into_config(leniency, unverified.clone())?;
        Ok(Self {
            name: name.to_owned(),
            plain_root: Url::parse(&format!("http://{served_by}/v2/")).ok().filter(|_| leniency.covers(bare_name)),
            unverified,
            transport: Transport::new(tls, leniency, options.idle_timeout)?,
            auth: Authenticator::new(name, credentials),
            root: OnceCell::new(),
            gates: [options.parallel_requests, options.parallel_blobs, options.parallel_blobs].map(Gate::new),
            health: Health::new(&options),
            write_turns: WriteTurns::default(),
            routes_referrers: OnceCell::new(),
            has_withheld: AtomicBool::new(false),
            tag_cache: TagCache::default(),
            body_limit: BodyLimit::new(options.chunk_size),
            fallback_turns: Default::default(),
            secure_root,
            options,
        })
    }

    pub(crate) fn backoff(&self) -> Backoff {
        self.options.backoff()
    }

    /// Two writers of one fallback tag would lose each other's entries, so they take turns.
    pub(crate) async fn fallback_turn(&self, subject: &Digest) -> tokio::sync::MutexGuard<'_, ()> {
        self.fallback_turns[usize::from(subject.as_bytes()[0]) % self.fallback_turns.len()].lock().await
    }

    /// Whether the host was reached by plain HTTP or unverified TLS.
    pub(crate) async fn is_insecure(&self) -> Result<bool> {
        Ok(self.root().await?.scheme() == "http" || self.unverified.load(Relaxed))
    }

    /// No other registry has its token service at this path.
    pub(crate) async fn is_quay(&self) -> Result<bool> {
        self.root().await?;
        Ok(self.auth.service().is_some_and(|service| service.realm.ends_with("/v2/auth")))
    }

    pub(crate) fn has_withheld(&self) -> bool {
        self.has_withheld.load(Relaxed)
    }

    /// The URL of `/v2/`. The first caller finds the scheme and the challenge while the others wait.
    pub(crate) async fn root(&self) -> Result<&Url> {
        self.root.get_or_try_init(|| self.first_contact()).await
    }

    async fn first_contact(&self) -> Result<Url> {
        self.health.check()?;
        let (start, mut tries) = (Instant::now(), 0);
        let attempt = || {
            tries += 1;
            let patience = if tries < FEWEST_TRIES.0 { FEWEST_TRIES.1 } else { FIRST_CONTACT };
            discover(&self.transport, &self.secure_root, self.plain_root.as_ref()).map_err(move |error| {
                let hopeless = error.is_unreachable() && start.elapsed() > patience;
                if hopeless { error.with_retry(Retry::Never) } else { error }
            })
        };
        let contact = self.backoff().run(attempt).await.inspect_err(|error| self.health.mark_down(error))?;
        contact.challenge.into_iter().for_each(|challenge| self.auth.challenged(challenge));
        Ok(contact.root)
    }

    /// One try of a request. Any status but a success is an error, which says whether to try again.
    pub(crate) async fn send(&self, lane: Lane, access: &Access, request: Outgoing) -> Result<Reply> {
        self.exchange(lane, access, request, None).await
    }

    /// Sends a request that is not worth a second login if it is refused.
    pub(crate) async fn tell(&self, access: &Access, mut request: Outgoing) -> Result<()> {
        let _permit = self.gates[Lane::Short as usize].enter().await;
        if request.url.origin() == self.root().await?.origin() {
            request.authorization = self.auth.header(&self.transport, access).await?;
        }
        self.write_turns.take(&request, self.transport.send(request.clone())).await.map(drop)
    }

    /// As [`Self::send`], with a body that may be a stream.
    pub(crate) async fn exchange(
        &self,
        lane: Lane,
        access: &Access,
        request: Outgoing,
        body: Option<Streamed>,
    ) -> Result<Reply> {
        let (answers, repeatable) = (self.health.answers(), body.is_none());
        let permit = self.gates[lane as usize].enter().await;
        let mut outcome = self.attempt(&permit, access, request.clone(), body).await;
        let is_throttled = |error: &Error| error.status() == Some(429) && error.retry() != Retry::Never;
        // Behind a long queue no request would get a second try before the host is given up.
        if repeatable && outcome.as_ref().is_err_and(is_throttled) && self.health.is_stuck() {
            outcome = self.attempt(&permit, access, request, None).await;
        }
        match outcome {
            Ok(mut reply) => {
                reply.permit = Some(Box::new(permit));
                Ok(reply)
            }
            // While others get through, this request was only unlucky, and the host's pause is its wait.
            Err(error) if is_throttled(&error) && self.health.answers() > answers => Err(error.with_retry(Retry::Now)),
            Err(error) if is_turned_away(&error) && self.health.is_crowded() && self.health.answers() > answers => {
                drop(permit);
                match error.retry() {
                    Retry::After(wait) if wait <= LONGEST_WAIT => sleep(wait.max(self.options.retry_delay)).await,
                    _ => return Err(error),
                }
                Err(error.with_retry(Retry::Now))
            }
            Err(error) => Err(error),
        }
    }

    /// Sends a request, and learns from the outcome how the host is doing.
    async fn attempt(
        &self,
        permit: &Permit,
        access: &Access,
        request: Outgoing,
        body: Option<Streamed>,
    ) -> Result<Reply> {
        self.health.ready().await?;
        let outcome = match self.authorized(permit, access, request, body).await {
            Ok(reply) if !reply.status().is_success() => Err(self.explain(access, reply).await),
            outcome => outcome,
        };
        match outcome {
            Err(error) if error.status() == Some(429) => {
                permit.throttled();
                return Err(self.health.throttled(&self.name, error));
            }
            Err(ref error) if error.is_unreachable() => self.health.unreachable(error),
            Err(ref error) if error.status().is_some_and(|status| status >= 500) => {
                self.health.failed();
                if self.health.is_crowded() {
                    permit.throttled();
                }
            }
            Err(ref error) if error.status().is_none() => {}
            _ => {
                permit.succeeded();
                self.health.answered();
            }
        }
        outcome
    }

    /// Sends a request with credentials, and once more with new ones if those are refused.
    async fn authorized(
        &self,
        permit: &Permit,
        access: &Access,
        mut request: Outgoing,
        body: Option<Streamed>,
    ) -> Result<Reply> {
        let origin = self.root().await?.origin();
        let own = request.url.origin() == origin;
        if own {
            request.authorization = self.auth.header(&self.transport, access).await?;
        }
        let (sent, streamed) = (request.authorization.clone(), body.is_some());
        let reply = match body {
            Some(body) => self.transport.send_streamed(request.clone(), body).await?,
            None => self.write_turns.take(&request, self.timed(permit, request.clone())).await?,
        };
        if reply.status().is_server_error() && self.is_quay().await? {
            self.write_turns.failed(&request);
        }
        let is_own = own && reply.url().origin() == origin;
        let is_basic = sent.as_ref().is_some_and(|sent| sent.as_bytes().starts_with(b"Basic"));
        match reply.status() {
            StatusCode::UNAUTHORIZED if !is_own => return Box::pin(self.without_login(request, reply)).await,
            StatusCode::UNAUTHORIZED => {}
            // ECR says this of a password that has expired.
            StatusCode::FORBIDDEN if is_own && is_basic => {}
            _ => return Ok(reply),
        }
        self.auth.rejected(access, sent.as_ref(), reply.headers()).await;
        let refusal = self.explain(access, reply).await;
        request.authorization = self.auth.header(&self.transport, access).await?;
        let is_new = request.authorization.is_some() && !(is_basic && request.authorization == sent);
        if streamed && (is_new || refusal.status() == Some(401)) {
            return Err(refusal.with_retry(Retry::After(Duration::ZERO)));
        }
        if is_new { self.write_turns.take(&request, self.transport.send(request.clone())).await } else { Err(refusal) }
    }

    async fn timed(&self, permit: &Permit, request: Outgoing) -> Result<Reply> {
        // Storing a large blob takes its time on an idle server too.
        let (is_short, began) = (request.commits <= SMALL_BLOB, Instant::now());
        let reply = self.transport.send(request).await?;
        if is_short && self.health.is_slow(began.elapsed()) {
            permit.was_slow();
        }
        Ok(reply)
    }

    /// The challenge of another host is not answered with this registry's credentials.
    async fn without_login(&self, request: Outgoing, mut reply: Reply) -> Result<Reply> {
        let (name, other) = (&self.name, host(reply.url()));
        let explain = |error: Error| match error.kind() {
            ErrorKind::Denied => error.with_hint(format!(
                "{name} sends this request on to {other}, which never gets the login for {name}; if that is the \
                 registry's own address, use it"
            )),
            _ => error,
        };
        if matches!(request.method, Method::GET | Method::HEAD)
            && let Some(token) = self.auth.anonymous_header(&self.transport, reply.headers()).await.map_err(explain)?
        {
            reply = self
                .transport
                .send(Outgoing { url: reply.url().clone(), authorization: Some(token), ..request })
                .await?;
        }
        if reply.status() == StatusCode::UNAUTHORIZED { Err(explain(reply.into_error().await)) } else { Ok(reply) }
    }

    async fn explain(&self, access: &Access, reply: Reply) -> Error {
        let spent = reply.header("ratelimit-remaining").is_some_and(|left| left.split(';').next() == Some("0"));
        let wait_given = reply.header("retry-after").is_some();
        match reply.into_error().await {
            // Docker Hub's quota lasts for hours.
            error if error.status() == Some(429) && spent && !wait_given => {
                error.with_retry(Retry::After(Duration::MAX))
            }
            error if error.is_withheld() => {
                self.has_withheld.store(true, Relaxed);
                error.with_hint("the registry's policy forbids this; in Harbor, see the project's rules for signatures, scans and immutable tags")
            }
            error => self.auth.explain(error, &access.repository),
        }
    }
}

/// A proxy says this for a registry that has too much to do, and it is not about the request.
fn is_turned_away(error: &Error) -> bool {
    matches!(error.status(), Some(502..=504))
}
