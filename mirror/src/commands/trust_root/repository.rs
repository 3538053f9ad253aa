//! A TUF repository over HTTP. It only fetches: the updater checks every byte.

use std::fmt;

use ferry_report::{Exit, Failure};
use reqwest::Url;
use sigstore_tuf::transport::FetchFuture;
use sigstore_tuf::{Error, Repository};

use crate::web;

pub struct HttpRepository {
    base: Url,
}

impl HttpRepository {
    pub fn new(base: Url) -> Result<Self, Failure> {
        if !matches!(base.scheme(), "http" | "https") {
            return Err(Failure::message(Exit::Usage, "--mirror must start with https:// or http://"));
        }
        Ok(Self { base })
    }

    async fn get(&self, path: String, limit: u64) -> Result<Option<Vec<u8>>, Error> {
        match web::get(&web::below(&self.base, &path), "*/*", limit).await {
            Ok(body) => Ok(Some(body)),
            Err(error) if error.is_absent() => Ok(None),
            Err(web::Error::TooLarge(_)) => {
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

impl fmt::Display for HttpRepository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&web::shown(&self.base))
    }
}
