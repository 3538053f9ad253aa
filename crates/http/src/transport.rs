//! One HTTP exchange: redirects, idle timeouts and bounded bodies. It knows nothing of registries.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::{Duration, SystemTime};

use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, StatusCode, Url};
use tokio::time::{Instant, sleep, timeout};

use crate::error::Retry;
use crate::tls::Leniency;
use crate::{Error, ErrorKind, Result, proxy_from_env};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REDIRECTS: usize = 10;
const ERROR_BODY_LIMIT: u64 = 1 << 20;
/// A registry may copy a finished upload within its storage before it answers. This is the slowest rate allowed for.
const COMMIT_BYTES_A_SECOND: u64 = 10 << 20;

pub type ByteStream = BoxStream<'static, Result<Bytes>>;

/// Locks state that stays valid whatever a panicking holder was doing.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A request. It can be cloned and sent again unless it has a stream.
#[derive(Clone)]
pub struct Outgoing {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    /// Sent to the origin of `url` and to no other.
    pub authorization: Option<HeaderValue>,
    pub body: Bytes,
    /// The body is a credential, so it must not follow a redirect to another origin.
    pub secret_body: bool,
    /// The size of the blob that this request completes.
    pub commits: u64,
}

impl Outgoing {
    pub fn new(method: Method, url: Url) -> Self {
        let (headers, body) = Default::default();
        Self { method, url, headers, authorization: None, body, secret_body: false, commits: 0 }
    }

    /// A value that cannot be a header is left out, and the server's refusal says what is missing.
    pub fn header(mut self, name: HeaderName, value: &str) -> Self {
        self.headers.extend(HeaderValue::from_str(value).ok().map(|value| (name, value)));
        self
    }

    pub fn body(mut self, media_type: &str, body: Bytes) -> Self {
        self.body = body;
        self.header(header::CONTENT_TYPE, media_type)
    }
}

/// A body of known length that can be sent once.
pub struct Streamed {
    pub length: u64,
    pub bytes: ByteStream,
}

/// What a streamed body tells the request that sends it.
#[derive(Default)]
struct Upload {
    /// `None` while the body waits for its source, which is not the server's silence.
    last_sent: Option<Instant>,
    failure: Option<Error>,
}

pub struct Transport {
    http: reqwest::Client,
    /// Where plain HTTP is allowed.
    leniency: Leniency,
    idle: Duration,
}

impl Transport {
    pub fn new(tls: rustls::ClientConfig, leniency: Leniency, idle: Duration) -> Result<Self> {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("ferry/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(tls)
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT.min(idle))
            .pool_idle_timeout(Duration::from_secs(30))
            .proxy(proxy_from_env()?);
        let http = builder.build().map_err(|error| Error::config(format!("cannot set up HTTP: {error}")))?;
        Ok(Self { http, leniency, idle })
    }

    /// Sends a request and follows its redirects.
    pub async fn send(&self, mut request: Outgoing) -> Result<Reply> {
        for _ in 0..=MAX_REDIRECTS {
            let exchange = self.build(&request, request.body.len() as u64)?.body(request.body.clone()).send();
            let patience = self.patience(&request);
            let response =
                timeout(patience, exchange).await.map_err(|_| Error::stalled(&host(&request.url), patience))?;
            let reply = self.reply(&request, response)?;
            let status = reply.status().as_u16();
            let reads = matches!(request.method, Method::GET | Method::HEAD);
            let target =
                reply.location().filter(|_| matches!(status, 301 | 302 | 307 | 308) || (status == 303 && reads));
            let Some(target) = target else { return Ok(reply) };
            // Reading the body to its end keeps the connection for the next request.
            let _ = reply.bytes(ERROR_BODY_LIMIT).await;
            if target.origin() != request.url.origin() {
                if request.secret_body {
                    return Err(Error::refused(format!("{} redirects a login to another host", host(&request.url))));
                }
                request.authorization = None;
            }
            request.url = target;
        }
        Err(Error::refused(format!("{} redirects more than {MAX_REDIRECTS} times", host(&request.url))))
    }

    /// Sends a request whose body is a stream. If the stream fails, its error is the result.
    pub async fn send_streamed(&self, request: Outgoing, body: Streamed) -> Result<Reply> {
        let Streamed { length, mut bytes } = body;
        let upload = Arc::new(Mutex::new(Upload { last_sent: Some(Instant::now()), failure: None }));
        let shared = upload.clone();
        let watched = stream::poll_fn(move |context| {
            let next = bytes.poll_next_unpin(context);
            let mut upload = lock(&shared);
            upload.last_sent = next.is_ready().then(Instant::now);
            if let Poll::Ready(Some(Err(error))) = &next {
                upload.failure = Some(error.clone());
            }
            next
        });
        let patience = self.patience(&request);
        let silence = async {
            loop {
                let silent = lock(&upload).last_sent.map(|at| at.elapsed()).unwrap_or_default();
                match patience.checked_sub(silent) {
                    Some(left) if !left.is_zero() => sleep(left).await,
                    _ => return Error::stalled(&host(&request.url), patience),
                }
            }
        };
        let exchange = self.build(&request, length)?.body(reqwest::Body::wrap_stream(watched)).send();
        let reply = tokio::select! {
            response = exchange => self.reply(&request, response),
            error = silence => Err(error),
        };
        let failure = lock(&upload).failure.take();
        failure.map_or(reply, Err)
    }

    fn patience(&self, request: &Outgoing) -> Duration {
        self.idle + Duration::from_secs(request.commits / COMMIT_BYTES_A_SECOND)
    }

    fn build(&self, request: &Outgoing, length: u64) -> Result<reqwest::RequestBuilder> {
        let url = &request.url;
        let plain_allowed = url.scheme() == "http" && self.leniency.covers(url.host_str().unwrap_or_default());
        if url.scheme() != "https" && !plain_allowed {
            return Err(Error::new(
                ErrorKind::Tls,
                format!("the registry points to {}://{}, without TLS", url.scheme(), host(url)),
            )
            .with_hint("if a proxy ends TLS before the registry, it must set X-Forwarded-Proto"));
        }
        let mut headers = request.headers.clone();
        headers.extend(request.authorization.clone().map(|value| (header::AUTHORIZATION, value)));
        if matches!(request.method, Method::POST | Method::PUT | Method::PATCH) {
            headers.insert(header::CONTENT_LENGTH, length.into());
        }
        Ok(self.http.request(request.method.clone(), url.clone()).headers(headers))
    }

    fn reply(&self, request: &Outgoing, response: reqwest::Result<reqwest::Response>) -> Result<Reply> {
        let response = response.map_err(|error| Error::from_transport(&host(&request.url), &error))?;
        Ok(Reply { response, idle: self.idle, permit: None })
    }
}

/// A response whose body has not been read.
pub struct Reply {
    response: reqwest::Response,
    idle: Duration,
    /// Keeps the request's place at its host until the body is done.
    pub permit: Option<Box<dyn Any + Send + Sync>>,
}

impl Reply {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    /// Where the reply came from, after redirects.
    pub fn url(&self) -> &Url {
        self.response.url()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers().get(name)?.to_str().ok()
    }

    /// Where in the whole its body starts. Ranges are optional, and a server that ignores one starts from the first byte.
    pub fn start(&self) -> Option<u64> {
        match self.status() {
            StatusCode::PARTIAL_CONTENT => {
                self.header("content-range")?.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok()
            }
            status => status.is_success().then_some(0),
        }
    }

    pub fn location(&self) -> Option<Url> {
        self.url().join(self.header("location")?).ok()
    }

    /// The target of `Link: <…>; rel="next"`.
    pub fn next_page(&self) -> Option<Url> {
        let values = self.headers().get_all(header::LINK).into_iter().filter_map(|value| value.to_str().ok());
        let mut links = values.flat_map(|value| value.split('<')).filter_map(|link| link.split_once('>'));
        let (target, _) = links.find(|(_, params)| params.replace(['"', ' '], "").contains("rel=next"))?;
        self.url().join(target).ok()
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        match timeout(self.idle, self.response.chunk()).await {
            Ok(chunk) => chunk.map_err(|error| Error::from_transport(&host(self.url()), &error)),
            Err(_) => Err(Error::stalled(&host(self.url()), self.idle)),
        }
    }

    pub async fn bytes(mut self, limit: u64) -> Result<Bytes> {
        let mut body = BytesMut::with_capacity(self.response.content_length().unwrap_or(0).min(limit) as usize);
        while let Some(chunk) = self.chunk().await? {
            if (body.len() + chunk.len()) as u64 > limit {
                return Err(Error::too_large(&host(self.url()), limit));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.freeze())
    }

    pub async fn into_error(self) -> Error {
        let (host, status, wait) = (host(self.url()), self.status(), self.header("retry-after").and_then(parse_wait));
        let error = Error::from_reply(&host, status, &self.bytes(ERROR_BODY_LIMIT).await.unwrap_or_default());
        match (error.retry(), wait) {
            (Retry::After(_), Some(wait)) => error.with_retry(Retry::After(wait)),
            _ => error,
        }
    }
}

/// `Retry-After` is seconds or a date.
fn parse_wait(value: &str) -> Option<Duration> {
    let until = || Some(httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    value.trim().parse().ok().map(Duration::from_secs).or_else(until)
}

/// The part of a URL that is safe to show.
pub fn host(url: &Url) -> String {
    let name = url.host_str().unwrap_or_default();
    url.port().map_or_else(|| name.to_owned(), |port| format!("{name}:{port}"))
}
