//! Fetches files from plain web servers, through the machine's proxies and with its CAs.

use std::net::IpAddr;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use ferry_report::{Size, error_line};
use reqwest::{Certificate, Client, StatusCode, Url, header};

const ATTEMPTS: u32 = 4;
const FIRST_WAIT: Duration = Duration::from_millis(250);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// For a whole file, so that a server cannot hold the run by trickling bytes.
const TIMEOUT: Duration = Duration::from_secs(900);

/// None of them names the URL, which may hold a secret. See [`shown`].
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the server answers {0}")]
    Status(StatusCode),
    #[error("it is larger than the limit of {}", Size(*.0))]
    TooLarge(u64),
    #[error("{0}")]
    Unreachable(String),
}

impl Error {
    /// Object stores answer 403 for what they do not have.
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Status(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN))
    }

    pub fn may_pass(&self) -> bool {
        match self {
            Self::Status(status) => status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS,
            Self::TooLarge(_) => false,
            Self::Unreachable(_) => true,
        }
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        Self::Unreachable(error_line(&error.without_url()))
    }
}

/// The body of `url`, of at most `limit` bytes. What may pass is tried again. A login in the URL is sent as Basic.
pub async fn get(url: &Url, accept: &str, limit: u64) -> Result<Vec<u8>, Error> {
    static SHARED: LazyLock<Web> = LazyLock::new(Web::default);
    SHARED.get(url, accept, limit).await
}

/// `path` below the folder `base`, whose query stays.
pub fn below(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    url
}

/// An address without its login and its query, which may be secret.
pub fn shown(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}{}", url.scheme(), url.host_str().unwrap_or_default(), url.path().trim_end_matches('/'))
}

/// Connections with their own trust. The default trusts the machine's CAs.
#[derive(Default)]
pub struct Web {
    authorities: Vec<Certificate>,
    unverified: bool,
    /// Through the proxy, and past it.
    clients: [OnceLock<Result<Client, Error>>; 2],
}

impl Web {
    /// Trusts `authorities` beside the machine's, or with `unverified` any server.
    pub fn new(authorities: Vec<Certificate>, unverified: bool) -> Self {
        Self { authorities, unverified, ..Self::default() }
    }

    /// As [`get`].
    pub async fn get(&self, url: &Url, accept: &str, limit: u64) -> Result<Vec<u8>, Error> {
        let mut failures = 0;
        loop {
            match self.attempt(url, accept, limit).await {
                Err(error) if error.may_pass() && failures + 1 < ATTEMPTS => {
                    tokio::time::sleep(FIRST_WAIT * (1 << failures)).await;
                    failures += 1;
                }
                outcome => return outcome,
            }
        }
    }

    async fn attempt(&self, url: &Url, accept: &str, limit: u64) -> Result<Vec<u8>, Error> {
        let mut response = self.client(url)?.get(url.clone()).header(header::ACCEPT, accept).send().await?;
        if !response.status().is_success() {
            return Err(Error::Status(response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() as u64 > limit {
                return Err(Error::TooLarge(limit));
            }
        }
        Ok(body)
    }

    /// As for registries, loopback goes past the proxy.
    fn client(&self, url: &Url) -> Result<Client, Error> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
        let build = || {
            let client = Client::builder().user_agent(concat!("ferry/", env!("CARGO_PKG_VERSION")));
            let client = client.connect_timeout(CONNECT_TIMEOUT).read_timeout(IDLE_TIMEOUT).timeout(TIMEOUT);
            let client =
                client.tls_certs_merge(self.authorities.clone()).tls_danger_accept_invalid_certs(self.unverified);
            Ok(if is_local { client.no_proxy() } else { client }.build()?)
        };
        self.clients[usize::from(is_local)].get_or_init(build).clone()
    }
}
