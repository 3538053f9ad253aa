//! One registry: how it is reached, how much it is asked at once, and what has been learnt about it.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use ferry_oci::Digest;
use futures::{FutureExt, future::select_ok};
use reqwest::{Method, StatusCode, Url};
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep_until, timeout},
};

use crate::{
    Error, ErrorKind, Options, Result,
    auth::{Access, Authenticator, Challenge},
    credentials::Credentials,
    error::Retry,
    gate::{Gate, Permit, lock},
    retry::{Backoff, LONGEST_WAIT},
    tls::{Certificates, Leniency, is_loopback},
    transport::{Outgoing, Reply, Streamed, Transport},
};

/// How long a host that is down is not asked again, so that all who wait for it fail at once.
const DOWN_FOR: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

/// Each has its own limit. A copy within one host holds a download and an upload, so they must not share one.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Short,
    Download,
    Upload,
}

#[derive(Default)]
struct Health {
    down: Option<(Error, Instant)>,
    paused_until: Option<Instant>,
    /// The pauses for 429 since the last success.
    pauses: u32,
    /// When connecting first failed, since the last reply.
    unreachable_since: Option<Instant>,
    successes: u64,
}

pub(crate) struct Host {
    pub name: String,
    /// The root URL without its scheme.
    address: Url,
    options: Arc<Options>,
    lenient: bool,
    unverified: Arc<AtomicBool>,
    transport: Transport,
    auth: Authenticator,
    root: OnceCell<Url>,
    gates: [Arc<Gate>; 3],
    health: Mutex<Health>,
    /// Whether the host has a route for referrers at all.
    pub routes_referrers: OnceCell<bool>,
    /// The largest request body to send.
    pub chunk_size: AtomicU64,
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
        let address = Url::parse(&format!("https://{served_by}/v2/"))
            .map_err(|error| Error::config(format!("`{name}` is not a registry's address: {error}")))?;
        let bare_name = address.host_str().unwrap_or_default();
        let unverified = Arc::new(AtomicBool::new(false));
        let tls = certificates.into_config(leniency, unverified.clone())?;
        Ok(Self {
            name: name.to_owned(),
            lenient: leniency.covers(bare_name),
            unverified,
            // No proxy can reach this machine's loopback, so like Go's tools we never ask one to.
            transport: Transport::new(tls, leniency, is_loopback(bare_name), options.idle_timeout)?,
            auth: Authenticator::new(name, credentials),
            root: OnceCell::new(),
            gates: [options.parallel_requests, options.parallel_blobs, options.parallel_blobs].map(Gate::new),
            health: Mutex::default(),
            routes_referrers: OnceCell::new(),
            chunk_size: AtomicU64::new(options.chunk_size.unwrap_or(u64::MAX).max(1)),
            fallback_turns: Default::default(),
            address,
            options,
        })
    }

    pub(crate) fn backoff(&self) -> Backoff {
        Backoff::new(&self.options)
    }

    /// Two writers of one fallback tag would lose each other's entries, so they take turns.
    pub(crate) async fn fallback_turn(&self, subject: &Digest) -> tokio::sync::MutexGuard<'_, ()> {
        self.fallback_turns[usize::from(subject.as_bytes()[0]) % self.fallback_turns.len()].lock().await
    }

    /// Whether the host was reached by plain HTTP or unverified TLS.
    pub(crate) async fn is_insecure(&self) -> Result<bool> {
        Ok(self.root().await?.scheme() == "http" || self.unverified.load(Relaxed))
    }

    /// The URL of `/v2/`. The first caller finds the scheme and the challenge while the others wait.
    pub(crate) async fn root(&self) -> Result<&Url> {
        self.root
            .get_or_try_init(|| async {
                self.check_up()?;
                let found = self.backoff().run(|| self.discover()).await;
                found.inspect_err(|error| self.mark_down(error))
            })
            .await
    }

    async fn discover(&self) -> Result<Url> {
        let secure = self.ping(self.address.clone());
        let plain = Url::parse(&format!("http://{}/v2/", self.name)).ok().filter(|_| self.lenient);
        let Some(plain) = plain else { return secure.await };
        let worse = Mutex::new(None::<Error>);
        let note = |error: &Error| {
            // The error from the scheme that the server speaks is the one that explains.
            let rank = |error: &Error| {
                (
                    error.status().is_some_and(|s| s != 400),
                    error.retry() != Retry::Never,
                    error.kind() != ErrorKind::Tls,
                )
            };
            let mut worse = lock(&worse);
            if worse.as_ref().is_none_or(|other| rank(error) > rank(other)) {
                *worse = Some(error.clone());
            }
        };
        let secure = secure.inspect(|result| result.as_ref().err().into_iter().for_each(note));
        let same_port = plain.port().is_some();
        let plain = self.ping(plain).inspect(|result| result.as_ref().err().into_iter().for_each(note));
        // One port speaks one scheme, so both can be tried at once. With two ports, TLS goes first.
        let found = if same_port {
            select_ok([secure.boxed(), plain.boxed()]).await.map(|(url, _)| url)
        } else {
            match secure.await {
                Err(_) => plain.await,
                found => found,
            }
        };
        found.map_err(|last| lock(&worse).take().unwrap_or(last))
    }

    async fn ping(&self, url: Url) -> Result<Url> {
        let patience = PING_TIMEOUT.min(self.options.idle_timeout);
        let reply = timeout(patience, self.transport.send(Outgoing::new(Method::GET, url.clone()))).await;
        let reply = reply.map_err(|_| Error::stalled(&self.name, patience).with_retry(Retry::Never))?;
        // A host that has never answered is not waited for.
        let reply =
            reply.map_err(|error| if error.is_unreachable() { error.with_retry(Retry::Never) } else { error })?;
        match reply.status().as_u16() {
            200 | 401 | 403 => {
                Challenge::parse(reply.headers()).into_iter().for_each(|challenge| self.auth.challenged(challenge));
                let _ = reply.bytes(1 << 20).await;
                Ok(url)
            }
            404 => Err(reply
                .into_error()
                .await
                .with_kind(ErrorKind::Refused)
                .with_hint(format!("{} serves no registry at /v2/; check its name and port", self.name))),
            _ => Err(reply.into_error().await),
        }
    }

    /// One try of a request. Any status but a success is an error, which says whether to try again.
    pub(crate) async fn send(&self, lane: Lane, access: &Access, request: Outgoing) -> Result<Reply> {
        self.exchange(lane, access, request, None).await
    }

    pub(crate) async fn send_streamed(&self, access: &Access, request: Outgoing, body: Streamed) -> Result<Reply> {
        self.exchange(Lane::Upload, access, request, Some(body)).await
    }

    async fn exchange(&self, lane: Lane, access: &Access, request: Outgoing, body: Option<Streamed>) -> Result<Reply> {
        let successes = lock(&self.health).successes;
        let permit = self.gates[lane as usize].enter().await;
        self.sit_out_pause().await?;
        let error = match self.authorized(access, request, body).await {
            Ok(mut reply) if reply.status().is_success() => {
                self.answered(&permit);
                reply.permit = Some(permit);
                return Ok(reply);
            }
            Ok(reply) => self.explain(access, reply).await,
            Err(error) => error,
        };
        Err(match error.status() {
            Some(429) => self.throttled(&permit, error, successes),
            Some(..500) => {
                self.answered(&permit);
                error
            }
            _ if error.is_unreachable() => self.unreachable(error),
            _ => error,
        })
    }

    /// Sends a request with credentials, and once more with new ones if those are refused.
    async fn authorized(&self, access: &Access, mut request: Outgoing, body: Option<Streamed>) -> Result<Reply> {
        let origin = self.root().await?.origin();
        let own = request.url.origin() == origin;
        if own {
            request.authorization = self.auth.header(&self.transport, access).await?;
        }
        let (sent, streamed) = (request.authorization.clone(), body.is_some());
        let reply = match body {
            Some(body) => self.transport.send_streamed(request.clone(), body).await?,
            None => self.transport.send(request.clone()).await?,
        };
        // A challenge from a redirect's target is not answered with this registry's credentials.
        if reply.status() != StatusCode::UNAUTHORIZED || !own || reply.url().origin() != origin {
            return Ok(reply);
        }
        self.auth.rejected(access, sent.as_ref(), reply.headers()).await;
        let refusal = self.explain(access, reply).await;
        if streamed {
            return Err(refusal.with_retry(Retry::After(Duration::ZERO)));
        }
        request.authorization = self.auth.header(&self.transport, access).await?;
        match request.authorization {
            None => Err(refusal),
            Some(ref basic) if Some(basic) == sent.as_ref() && basic.as_bytes().starts_with(b"Basic") => Err(refusal),
            Some(_) => self.transport.send(request).await,
        }
    }

    async fn explain(&self, access: &Access, reply: Reply) -> Error {
        let spent = reply.header("ratelimit-remaining").is_some_and(|left| left.split(';').next() == Some("0"));
        let wait_given = reply.header("retry-after").is_some();
        match reply.into_error().await {
            // Docker Hub's quota lasts for hours.
            error if error.status() == Some(429) && spent && !wait_given => {
                error.with_retry(Retry::After(Duration::MAX))
            }
            error => self.auth.explain(error, &access.repository),
        }
    }

    async fn sit_out_pause(&self) -> Result<()> {
        loop {
            self.check_up()?;
            let Some(until) = lock(&self.health).paused_until.filter(|until| *until > Instant::now()) else {
                return Ok(());
            };
            sleep_until(until).await;
        }
    }

    fn answered(&self, permit: &Permit) {
        permit.succeeded();
        let mut health = lock(&self.health);
        (health.pauses, health.unreachable_since) = (0, None);
        health.successes += 1;
    }

    /// Slows the whole host down, and gives up on it when slowing down has not helped.
    fn throttled(&self, permit: &Permit, error: Error, successes_before: u64) -> Error {
        permit.throttled();
        let asked = if let Retry::After(wait) = error.retry() { wait } else { Duration::ZERO };
        let (pauses, progressing) = {
            let (mut health, now) = (lock(&self.health), Instant::now());
            health.pauses += u32::from(health.paused_until.is_none_or(|until| until <= now));
            if asked <= LONGEST_WAIT {
                let own = self.options.retry_delay.saturating_mul(health.pauses);
                health.paused_until = health.paused_until.max(Some(now + if asked.is_zero() { own } else { asked }));
            }
            (health.pauses, health.successes > successes_before)
        };
        if asked > LONGEST_WAIT || pauses > self.options.retries.saturating_mul(2).saturating_add(2) {
            let when = match asked.as_secs() {
                seconds @ 121..=604_800 => format!("in {} minutes", seconds.div_ceil(60)),
                _ => "later".to_owned(),
            };
            let hint =
                format!("the quota at {} is spent: log in for a larger one, or run this again {when}", self.name);
            let error = error.with_hint(hint).with_retry(Retry::Never);
            self.mark_down(&error);
            return error;
        }
        // While others get through, this request was only unlucky, and the pause is its wait.
        if progressing { error.with_retry(Retry::Now) } else { error }
    }

    /// A host that refuses connections for as long as one request would keep trying has gone.
    fn unreachable(&self, error: Error) -> Error {
        let since = *lock(&self.health).unreachable_since.get_or_insert_with(Instant::now);
        if since.elapsed() >= self.options.retry_delay.saturating_mul(1 << self.options.retries.min(8)) {
            self.mark_down(&error);
            lock(&self.health).unreachable_since = None;
        }
        error
    }

    fn mark_down(&self, error: &Error) {
        lock(&self.health).down = Some((error.clone().with_retry(Retry::Never), Instant::now() + DOWN_FOR));
    }

    fn check_up(&self) -> Result<()> {
        match &lock(&self.health).down {
            Some((error, until)) if *until > Instant::now() => Err(error.clone()),
            _ => Ok(()),
        }
    }
}
