//! Image names, in the grammar that Docker and containerd share.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Digest, DigestError};

const DOCKER_HUB: &str = "docker.io";
const MAX_REPOSITORY_LENGTH: usize = 255;

/// `HOST/REPOSITORY[:TAG][@DIGEST]`, normalised: `nginx` is `docker.io/library/nginx`. No tag is implied.
/// Every part has been checked, and is safe in a URL. Cloning is cheap, as a large job holds each name many times.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reference {
    name: Arc<Name>,
    tag: Option<Arc<str>>,
    digest: Option<Arc<Digest>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Name {
    host: Box<str>,
    repository: Box<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReferenceError {
    #[error("an image name cannot be empty")]
    Empty,
    #[error("an image name has no scheme: leave out `{0}://`")]
    Scheme(String),
    #[error("the registry must be a host name or address with a dot or a port, or `localhost`")]
    Host,
    #[error("a repository has at most 255 lower-case letters and digits, joined by `/`, `.`, `_` or `-`")]
    Repository,
    #[error("a tag has 1 to 128 letters, digits, `_`, `.` and `-`, and does not start with `.` or `-`")]
    Tag,
    #[error(transparent)]
    Digest(#[from] DigestError),
}

impl Reference {
    /// A repository on a host, with neither tag nor digest.
    pub fn new(host: &str, repository: &str) -> Result<Self, ReferenceError> {
        if !is_host(host) || !reads_as_host(host) {
            return Err(ReferenceError::Host);
        }
        let host = match host.to_ascii_lowercase() {
            host if host == "index.docker.io" => DOCKER_HUB.to_owned(),
            host => host,
        };
        let library = if host == DOCKER_HUB && !repository.contains('/') { "library/" } else { "" };
        let repository = format!("{library}{repository}");
        if !is_repository(&repository) {
            return Err(ReferenceError::Repository);
        }
        Ok(Self { name: Arc::new(Name { host: host.into(), repository: repository.into() }), tag: None, digest: None })
    }

    /// Whether the text names its registry, rather than meaning Docker Hub by default.
    pub fn names_host(text: &str) -> bool {
        split_host(text).is_some()
    }

    pub fn host(&self) -> &str {
        &self.name.host
    }

    pub fn repository(&self) -> &str {
        &self.name.repository
    }

    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    pub fn digest(&self) -> Option<Digest> {
        self.digest.as_deref().copied()
    }

    /// `HOST/REPOSITORY`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.host(), self.repository())
    }

    /// What a registry is asked for: the digest, else the tag, else `latest`.
    pub fn selector(&self) -> String {
        self.digest().map_or_else(|| self.tag().unwrap_or("latest").to_owned(), |digest| digest.to_string())
    }

    /// The repository alone.
    #[must_use]
    pub fn bare(&self) -> Self {
        Self { name: self.name.clone(), tag: None, digest: None }
    }

    /// Sets the tag and keeps the digest.
    pub fn with_tag(&self, tag: &str) -> Result<Self, ReferenceError> {
        if is_tag(tag) { Ok(Self { tag: Some(tag.into()), ..self.clone() }) } else { Err(ReferenceError::Tag) }
    }

    /// Writes out the `latest` that a name with neither tag nor digest means.
    #[must_use]
    pub fn or_latest(mut self) -> Self {
        if self.digest.is_none() {
            self.tag.get_or_insert_with(|| "latest".into());
        }
        self
    }

    /// Sets the digest and keeps the tag.
    #[must_use]
    pub fn with_digest(&self, digest: Digest) -> Self {
        Self { digest: Some(Arc::new(digest)), ..self.clone() }
    }
}

fn split_host(text: &str) -> Option<(&str, &str)> {
    text.split_once('/').filter(|(first, _)| reads_as_host(first))
}

/// Any other first component is part of a repository on Docker Hub.
fn reads_as_host(text: &str) -> bool {
    text.contains(['.', ':']) || text == "localhost"
}

/// `NAME[:PORT]` or `[IPV6][:PORT]`.
pub fn is_host(text: &str) -> bool {
    let name = match text.rsplit_once(':') {
        Some((name, port)) if !text.ends_with(']') => {
            if !port.bytes().all(|byte| byte.is_ascii_digit()) || port.parse::<u16>().is_err() {
                return false;
            }
            name
        }
        _ => text,
    };
    if let Some(address) = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        return address.parse::<Ipv6Addr>().is_ok();
    }
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-').len() == label.len()
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

/// Components of `[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*`, joined by `/`.
pub fn is_repository(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|byte| byte == b'-');
    text.len() <= MAX_REPOSITORY_LENGTH
        && text
            .split('/')
            .all(|part| part.starts_with(plain) && part.ends_with(plain) && part.split(plain).all(is_separator))
}

/// Any name as one component of a repository. It is empty if the name has no ASCII letter or digit.
pub fn repository_part(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    if !name.contains('/') && is_repository(&name) {
        return name;
    }
    Vec::from_iter(name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty())).join("-")
}

pub fn is_tag(text: &str) -> bool {
    (1..=128).contains(&text.len())
        && !text.starts_with(['.', '-'])
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-'))
}

impl FromStr for Reference {
    type Err = ReferenceError;

    fn from_str(text: &str) -> Result<Self, ReferenceError> {
        if text.is_empty() {
            return Err(ReferenceError::Empty);
        }
        if let Some((scheme, _)) = text.split_once("://") {
            return Err(ReferenceError::Scheme(scheme.to_owned()));
        }
        let (name, digest) = match text.split_once('@') {
            Some((name, digest)) => (name, Some(Arc::new(digest.parse()?))),
            None => (text, None),
        };
        let (host, path) = split_host(name).unwrap_or((DOCKER_HUB, name));
        let reference = match path.split_once(':') {
            Some((repository, tag)) => Self::new(host, repository)?.with_tag(tag)?,
            None => Self::new(host, path)?,
        };
        Ok(Self { digest, ..reference })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.host(), self.repository())?;
        if let Some(tag) = &self.tag {
            write!(f, ":{tag}")?;
        }
        self.digest().map_or(Ok(()), |digest| write!(f, "@{digest}"))
    }
}

impl fmt::Debug for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Reference {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Reference {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
