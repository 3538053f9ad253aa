//! Files on plain web servers, reached as registries are.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{StreamExt, stream};
use percent_encoding::percent_decode_str;
use reqwest::header::{self, HeaderValue};
use reqwest::{Method, StatusCode, Url};

use crate::error::{Error, ErrorKind, Result};
use crate::retry::Backoff;
use crate::tls::{Certificates, Leniency};
use crate::transport::{ByteStream, Outgoing, Reply, Transport, host};

/// For a whole file, so that a server cannot hold the run by trickling bytes.
const TIMEOUT: Duration = Duration::from_secs(900);

/// Clones share connections. No error names a URL, which may hold a secret; see [`shown`].
#[derive(Clone)]
pub struct Web {
    backoff: Backoff,
    idle: Duration,
    /// Made at first use, since most runs fetch no file.
    transport: Arc<OnceLock<Result<Transport>>>,
}

impl Web {
    /// It trusts the machine's CAs.
    pub fn new(backoff: Backoff, idle: Duration) -> Self {
        Self { backoff, idle, transport: Arc::default() }
    }

    /// The same, trusting `certificates` too, or with `unverified` any server.
    #[must_use]
    pub fn trusting(&self, certificates: Certificates, unverified: bool) -> Self {
        let transport = self.connect(certificates, if unverified { Leniency::All } else { Leniency::None });
        Self { transport: Arc::new(transport.into()), ..self.clone() }
    }

    /// The address says whether to use TLS, so plain HTTP is allowed everywhere.
    fn connect(&self, certificates: Certificates, unverified: Leniency) -> Result<Transport> {
        Transport::new(certificates.into_config(unverified, Arc::default())?, Leniency::All, self.idle)
    }

    fn transport(&self) -> Result<&Transport> {
        let transport = self.transport.get_or_init(|| self.connect(Certificates::default(), Leniency::None));
        transport.as_ref().map_err(Clone::clone)
    }

    /// The tries that one download has.
    pub fn backoff(&self) -> Backoff {
        self.backoff.clone()
    }

    /// The body of `url` from `offset` on, of any size. Nothing is tried again.
    pub async fn open(&self, url: &Url, offset: u64) -> Result<ByteStream> {
        let (transport, whole) = (self.transport()?, with_login(url).header(header::ACCEPT, "*/*"));
        let mut resumed = None;
        if offset > 0 {
            let reply = transport.send(whole.clone().header(header::RANGE, &format!("bytes={offset}-"))).await?;
            resumed = reply.start().and_then(|start| offset.checked_sub(start)).map(|skipped| (reply, skipped));
        }
        let (reply, skipped) = match resumed {
            Some(resumed) => resumed,
            None => (transport.send(whole).await?, offset),
        };
        if !matches!(reply.status(), StatusCode::OK | StatusCode::PARTIAL_CONTENT) {
            return Err(reply.into_error().await);
        }
        let next = |(mut reply, left): (Reply, u64)| async move {
            let Some(chunk) = reply.chunk().await? else { return Ok(None) };
            let dropped = left.min(chunk.len() as u64);
            Ok(Some((chunk.slice(dropped as usize..), (reply, left - dropped))))
        };
        Ok(stream::try_unfold((reply, skipped), next).boxed())
    }

    /// The body of `url`, of at most `limit` bytes. A login in the URL is sent as Basic.
    pub async fn get(&self, url: &Url, accept: &str, limit: u64) -> Result<Vec<u8>> {
        let transport = self.transport()?;
        let request = with_login(url).header(header::ACCEPT, accept);
        let attempt = || async {
            let fetch = async {
                match transport.send(request.clone()).await? {
                    reply if reply.status().is_success() => reply.bytes(limit).await,
                    reply => Err(reply.into_error().await),
                }
            };
            let slow = || Error::passing(ErrorKind::Unavailable, format!("{} sends too slowly", host(url)));
            tokio::time::timeout(TIMEOUT, fetch).await.map_err(|_| slow())?
        };
        self.backoff.clone().run(attempt).await.map(Vec::from)
    }
}

fn with_login(url: &Url) -> Outgoing {
    let mut request = Outgoing::new(Method::GET, url.clone());
    if !url.username().is_empty() || url.password().is_some() {
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let login = STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
        request.authorization = HeaderValue::try_from(format!("Basic {login}")).ok();
        // These fail only for an address without a host.
        let _ = (request.url.set_username(""), request.url.set_password(None));
    }
    request
}

/// Object stores answer 403 for what they do not have.
pub fn is_absent(error: &Error) -> bool {
    matches!(error.status(), Some(403 | 404))
}

/// `path` below the folder `base`, whose query stays.
pub fn below(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    url
}

/// The last part of an address's path.
pub fn file_name(url: &Url) -> String {
    percent_decode_str(url.path().rsplit('/').next().unwrap_or_default()).decode_utf8_lossy().into_owned()
}

/// An address without its login and its query, which may be secret.
pub fn shown(url: &Url) -> String {
    format!("{}://{}{}", url.scheme(), host(url), url.path().trim_end_matches('/'))
}
