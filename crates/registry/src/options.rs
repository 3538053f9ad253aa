//! What a [`Client`](crate::Client) is made from.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ferry_http::{Backoff, Web};

/// How a client authenticates, whom it trusts and how hard it tries. Start from `Options::default()`.
#[derive(Clone)]
pub struct Options {
    /// `Some(false)` allows plain HTTP and unverified TLS everywhere, and `Some(true)` nowhere. `None` allows them
    /// for loopback registries and for those that `registries.conf` calls insecure.
    pub tls_verify: Option<bool>,
    /// Where credentials, CAs and mirrors come from.
    pub settings: Settings,
    /// Goes to every host that asks for one, in place of the logins of `settings`.
    pub login: Option<GivenLogin>,
    /// How often a request is repeated after a failure that may pass.
    pub retries: u32,
    /// The wait before the first repeat. It doubles each time.
    pub retry_delay: Duration,
    /// How long a connection may carry nothing before it counts as broken.
    pub idle_timeout: Duration,
    /// The most short requests that one host gets at once. A host that answers 429 gets fewer.
    pub parallel_requests: usize,
    /// The most large blobs that one host sends, and receives, at once.
    pub parallel_blobs: usize,
    /// The most bytes of blobs a second, over all hosts and both directions.
    pub max_bandwidth: Option<u64>,
    /// Uploads blobs in requests of at most this size. Without it, that is 64 MiB or what the host takes.
    pub chunk_size: Option<u64>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            tls_verify: None,
            settings: Settings::Machine { authfile: None, cert_dir: None },
            login: None,
            retries: 5,
            retry_delay: Duration::from_millis(250),
            idle_timeout: Duration::from_secs(60),
            parallel_requests: 64,
            parallel_blobs: 8,
            max_bandwidth: None,
            chunk_size: None,
        }
    }
}

impl Options {
    pub(crate) fn backoff(&self) -> Backoff {
        Backoff::new(self.retries, self.retry_delay)
    }

    /// For servers that are no registries.
    pub fn web(&self) -> Web {
        Web::new(self.backoff(), self.idle_timeout)
    }
}

/// Where credentials, CAs and mirrors come from. Proxies always come from the environment.
#[derive(Clone)]
pub enum Settings {
    /// From where podman and docker keep them.
    Machine {
        /// The only credential file to read.
        authfile: Option<PathBuf>,
        /// A folder of certificates for every host, in place of `certs.d/HOST`.
        cert_dir: Option<PathBuf>,
    },
    /// From these values. No configuration is read and no credential helper runs. The system's CAs are trusted too,
    /// if it has any.
    Explicit {
        /// The content of a Docker `config.json`, as a pull secret holds it.
        docker_config: Option<Vec<u8>>,
        /// CA certificates in PEM.
        ca_pem: Option<Vec<u8>>,
    },
}

/// A login that is tied to no host, as a command line gives it.
#[derive(Clone)]
pub enum GivenLogin {
    /// None is sent.
    Anonymous,
    /// For Basic, and for a token service.
    Password { user: String, password: String },
    /// A bearer token that the registry itself takes.
    Token(String),
}

/// A path from the environment. An empty value counts as none.
pub(crate) fn env_path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The user's own counterpart of `/etc/containers/NAME`, if it exists. podman's manual puts these under `~/.config`
/// whatever `XDG_CONFIG_HOME` says, and people expect that to count, so both places do.
pub fn user_containers_path(name: impl AsRef<Path>) -> Option<PathBuf> {
    let folders = [user_config_dir(), env_path("HOME").map(|home| home.join(".config"))].into_iter().flatten();
    folders.map(|folder| folder.join("containers").join(&name)).find(|path| path.exists())
}

/// Where Helm keeps its repositories and its logins.
pub fn helm_config_dir() -> Option<PathBuf> {
    env_path("HELM_CONFIG_HOME").or_else(|| Some(user_config_dir()?.join("helm")))
}

pub(crate) fn user_config_dir() -> Option<PathBuf> {
    env_path("XDG_CONFIG_HOME").or_else(|| Some(env_path("HOME")?.join(".config")))
}
