//! `docker://HOST/PREFIX`, and where a repository lands below it.

use std::{fmt, str::FromStr};

use ferry_oci::{Reference, is_host, is_repository};
use ferry_registry::{Client, Repository};
use ferry_report::{Exit, Failure, OrFail};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    host: String,
    /// Empty for the registry's root.
    prefix: String,
    /// The most path components after the host, the prefix included.
    max_depth: Option<u8>,
}

impl Destination {
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn max_depth(&self) -> Option<u8> {
        self.max_depth
    }

    pub fn with_max_depth(&self, max_depth: Option<u8>) -> Result<Self, Failure> {
        match max_depth {
            Some(depth) if usize::from(depth) <= self.prefix_depth() => {
                let message = format!("--max-nested-paths {depth} leaves no room below `{self}`");
                Err(Failure::message(Exit::Usage, message).hint("it counts the components of the prefix too"))
            }
            _ => Ok(Self { max_depth, ..self.clone() }),
        }
    }

    pub(crate) fn prefix_depth(&self) -> usize {
        self.prefix.split_terminator('/').count()
    }

    /// The path below the prefix for a lock's path. What is too deep is joined with `-`, as oc-mirror does.
    pub fn path(&self, path: &str) -> String {
        let room = self.max_depth.map_or(usize::MAX, |depth| usize::from(depth) - self.prefix_depth());
        path.splitn(room, '/').map(|component| component.replace('/', "-")).collect::<Vec<_>>().join("/")
    }

    /// The repository for a lock's path.
    pub fn name(&self, path: &str) -> Result<Reference, Failure> {
        self.at(&self.path(path))
    }

    /// The repository at exactly this path below the prefix.
    pub fn at(&self, path: &str) -> Result<Reference, Failure> {
        let repository = format!("{}/{path}", self.prefix);
        Reference::new(&self.host, repository.trim_start_matches('/'))
            .or_fail(Exit::Usage, format!("`{path}` has no valid name below `{self}`"))
    }

    /// The path of a repository below the prefix.
    pub fn below<'a>(&self, name: &'a Reference) -> &'a str {
        name.repository().strip_prefix(&self.prefix).map_or(name.repository(), |path| path.trim_start_matches('/'))
    }

    /// Whether a repository is below this destination.
    pub fn holds(&self, name: &Reference) -> bool {
        name.name().starts_with(&format!("{self}/"))
    }

    pub fn open(&self, client: &Client, path: &str) -> Result<Repository, Failure> {
        (client.repository(&self.name(path)?))
            .map_err(|error| Failure::new(Exit::Usage, error.finding(format!("cannot use `{self}`"))))
    }
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(name) = text.strip_prefix("docker://") else {
            let name = text.split_once("://").map_or(text, |(_, name)| name);
            return Err(format!("a registry is written `docker://HOST/PREFIX`, such as `docker://{name}`"));
        };
        let (host, prefix) = name.trim_end_matches('/').split_once('/').unwrap_or((name.trim_end_matches('/'), ""));
        if host.contains('@') {
            return Err("a login does not belong in the address; use `podman login` or --authfile".to_owned());
        }
        if !is_host(host) || !Reference::names_host(&format!("{host}/x")) {
            return Err(format!("`{host}` is not a registry's host, which has a dot or a port, or is `localhost`"));
        }
        if !prefix.is_empty() && !is_repository(prefix) {
            let rule = "it has lower-case letters and digits, joined by `/`, `.`, `_` or `-`, and no tag";
            return Err(format!("`{prefix}` is not a valid prefix: {rule}"));
        }
        Ok(Self { host: host.to_ascii_lowercase(), prefix: prefix.to_owned(), max_depth: None })
    }
}

/// `HOST/PREFIX`.
impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.host, if self.prefix.is_empty() { "" } else { "/" }, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(destination: &str, depth: Option<u8>) -> String {
        destination.parse::<Destination>().unwrap().with_max_depth(depth).unwrap().name("b/c/d").unwrap().to_string()
    }

    #[test]
    fn deep_paths_are_joined() {
        assert_eq!(name("docker://reg:5000/a/", None), "reg:5000/a/b/c/d");
        assert_eq!(name("docker://reg:5000/a", Some(2)), "reg:5000/a/b-c-d");
        assert_eq!(name("docker://reg:5000/a", Some(3)), "reg:5000/a/b/c-d");
        assert_eq!(name("docker://reg:5000", Some(1)), "reg:5000/b-c-d");
    }

    #[test]
    fn refuses_what_is_no_destination() {
        for text in ["reg.example/a", "https://reg.example", "docker://", "docker://mirror/a", "docker://a.b/c:v1"] {
            assert!(text.parse::<Destination>().is_err(), "{text}");
        }
    }
}
