//! Proxies, TLS and retries, for every request that ferry makes or answers.
//!
//! A [`Transport`] makes one exchange, and a [`Backoff`] repeats what may pass. [`Web`] joins the two for plain files.

mod error;
mod error_body;
pub mod listener;
mod proxy;
mod retry;
mod tls;
mod transport;
pub mod web;

pub use error::{Error, ErrorKind, Result, Retry};
pub use proxy::proxy_from_env;
pub use reqwest::{Method, StatusCode, Url, header};
pub use retry::{Backoff, LONGEST_WAIT};
pub use tls::{Certificates, Leniency};
pub use transport::{ByteStream, Outgoing, Reply, Streamed, Transport, host, lock};
pub use web::Web;
