//! A TUF repository over HTTP. It only fetches: the updater checks every byte.

use ferry_http::{Url, Web, web};
use ferry_report::{Exit, Failure};
use sigstore_tuf::transport::FetchFuture;
use sigstore_tuf::{Error, Repository};

pub struct HttpRepository {
    base: Url,
    web: Web,
}

impl HttpRepository {
    pub fn new(base: Url) -> Result<Self, Failure> {
        if !matches!(base.scheme(), "http" | "https") {
            return Err(Failure::message(Exit::Usage, "--mirror must start with https:// or http://"));
        }
        Ok(Self { base, web: ferry_registry::Options::default().web() })
    }

    async fn get(&self, path: String, limit: u64) -> Result<Option<Vec<u8>>, Error> {
        match self.web.get(&web::below(&self.base, &path), "*/*", limit).await {
            Ok(body) => Ok(Some(body)),
            Err(error) if web::is_absent(&error) => Ok(None),
            Err(error) if error.is_too_large() => {
                Err(Error::IntegrityMismatch(format!("{path} is longer than the {limit} bytes that it may have")))
            }
            Err(error) => Err(Error::transport_with_source(format!("cannot get {path}"), error)),
        }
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
