//! A TUF repository over HTTP. It only fetches: the updater checks every byte.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use ferry_report::{Exit, Failure, OrFail};
use reqwest::{Client, StatusCode, Url};
use sigstore_tuf::transport::FetchFuture;
use sigstore_tuf::{Error, Repository};

/// For a whole file, so that a server cannot hold the run by trickling bytes.
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct HttpRepository {
    base: Url,
    client: Client,
}

impl HttpRepository {
    pub fn new(base: Url) -> Result<Self, Failure> {
        if !matches!(base.scheme(), "http" | "https") {
            return Err(Failure::message(Exit::Usage, "--mirror must start with https:// or http://"));
        }
        let host = base.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let mut client = Client::builder().timeout(TIMEOUT);
        if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) {
            client = client.no_proxy();
        }
        Ok(Self { client: client.build().or_fail(Exit::Failed, "cannot set up HTTP")?, base })
    }

    async fn get(&self, path: String, limit: u64) -> Result<Option<Vec<u8>>, Error> {
        let failed =
            |error: reqwest::Error| Error::transport_with_source(format!("cannot get {path}"), error.without_url());
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{path}", self.base.path().trim_end_matches('/')));
        let response = self.client.get(url).send().await.map_err(failed)?;
        // Object stores answer 403 for what they do not have.
        if matches!(response.status(), StatusCode::NOT_FOUND | StatusCode::FORBIDDEN) {
            return Ok(None);
        }
        let mut response = response.error_for_status().map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend_from_slice(&chunk);
            if body.len() as u64 > limit {
                return Err(Error::IntegrityMismatch(format!(
                    "{path} is longer than the {limit} bytes that it may have"
                )));
            }
        }
        Ok(Some(body))
    }
}

impl Repository for HttpRepository {
    fn fetch_metadata<'a>(&'a self, name: &'a str, max_length: u64) -> FetchFuture<'a> {
        Box::pin(self.get(name.to_owned(), max_length))
    }

    fn fetch_target<'a>(&'a self, path: &'a str, max_length: u64) -> FetchFuture<'a> {
        Box::pin(self.get(format!("targets/{path}"), max_length))
    }
}

/// Its address without a login or a query, which may be secret.
impl fmt::Display for HttpRepository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.base.origin().ascii_serialization(), self.base.path().trim_end_matches('/'))
    }
}
