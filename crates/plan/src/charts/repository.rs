//! A chart repository on a web server: its `index.yaml`, and the packages that this names.

use std::collections::BTreeMap;

use ferry_http::{Error, ErrorKind, Url, Web, web};
use ferry_oci::Digest;
use ferry_olm::range::parse_lenient_version;
use ferry_registry::blocking;
use ferry_report::{Code, Exit, Failure, Finding, nearest, some_of};
use serde::Deserialize;

use super::{MAX_PACKAGE_BYTES, Package, invalid, missing, read_yaml, versions};

const MAX_INDEX_BYTES: u64 = 256 << 20;
const MAX_PROVENANCE_BYTES: u64 = 1 << 20;

pub struct Index {
    base: Url,
    entries: BTreeMap<String, Vec<ChartVersion>>,
}

#[derive(Deserialize)]
struct IndexFile {
    entries: BTreeMap<String, Option<Vec<Option<ChartVersion>>>>,
}

#[derive(Clone, Deserialize)]
pub struct ChartVersion {
    #[serde(default)]
    pub version: String,
    urls: Option<Vec<String>>,
    pub digest: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
}

impl Index {
    pub async fn fetch(web: &Web, base: &Url) -> Result<Self, Failure> {
        // People paste the address of the index itself.
        let mut base = base.clone();
        base.set_path(base.clone().path().trim_end_matches("/index.yaml"));
        let url = web::below(&base, "index.yaml");
        let bytes = web.get(&url, "*/*", MAX_INDEX_BYTES).await.map_err(|error| unfetched(&url, &error))?;
        let file: IndexFile = blocking(move || read_yaml(&bytes)).await.map_err(|error| {
            let finding = Finding::error(Code::ChartIndex, format!("{} is not a chart index", web::shown(&url)));
            Failure::new(Exit::Failed, finding.cause(error).hint("give the `url` that `helm repo add` takes"))
        })?;
        let entries = file.entries.into_iter().map(|(name, all)| (name, all.into_iter().flatten().flatten().collect()));
        Ok(Self { base, entries: entries.collect() })
    }

    pub fn choose(&self, name: &str, version: Option<&str>) -> Result<&ChartVersion, Failure> {
        let Some(entries) = self.entries.get(name) else {
            let hint = match nearest(name, self.entries.keys().map(String::as_str)) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None if self.entries.is_empty() => "its index is empty; check the `url`".to_owned(),
                None => format!("it has {}", some_of(self.entries.keys(), 10)),
            };
            return Err(missing("the repository has no such chart").hint(hint));
        };
        let offered: Vec<_> = entries.iter().map(|entry| &*entry.version).collect();
        Ok(&entries[versions::choose(version, &offered)?])
    }

    /// Every version of every chart that can be installed.
    pub fn installable(&self) -> impl Iterator<Item = (&str, &ChartVersion)> {
        let all = self.entries.iter().flat_map(|(name, entries)| entries.iter().map(move |entry| (&**name, entry)));
        all.filter(|(_, entry)| entry.kind.as_deref() != Some("library"))
    }

    /// Where an entry's package is. The repository's login goes to its own server and to no other.
    pub fn address(&self, entry: &ChartVersion) -> Result<Url, Failure> {
        let given = entry.urls.iter().flatten().next().ok_or_else(|| invalid("the index gives no address for it"))?;
        let url = web::below(&self.base, "").join(given);
        let mut url = url.map_err(|error| invalid(format!("its address in the index is not valid: {error}")))?;
        if url.origin() == self.base.origin() {
            if url.username().is_empty() {
                // These fail only for an address without a host, which has no origin in common with another.
                let _ = (url.set_username(self.base.username()), url.set_password(self.base.password()));
            }
            if url.query().is_none() {
                url.set_query(self.base.query());
            }
        }
        Ok(url)
    }
}

/// A package on a web server.
pub struct Download {
    pub web: Web,
    pub url: Url,
    pub version: String,
    /// SHA-256, as the index gives it.
    pub digest: Option<String>,
}

impl Download {
    pub async fn fetch(&self) -> Result<Package, Failure> {
        let Self { web, url, version, digest } = self;
        let bytes = web.get(url, "*/*", MAX_PACKAGE_BYTES).await.map_err(|error| unfetched(url, &error))?;
        let found = Digest::of(&bytes).hex();
        if let Some(digest) =
            digest.as_ref().filter(|it| !it.trim_start_matches("sha256:").eq_ignore_ascii_case(&found))
        {
            let finding =
                Finding::error(Code::ChartCorrupt, format!("{} is not what the index describes", web::shown(url)))
                    .cause(format!("its SHA-256 is {found}, and the index says {digest}"))
                    .hint("try again later; if it stays so, tell the repository's owner");
            return Err(Failure::new(Exit::Failed, finding));
        }
        let package = blocking(move || Package::open(bytes)).await?;
        let held = &package.metadata.version;
        if parse_lenient_version(held).ok() != parse_lenient_version(version).ok() {
            return Err(invalid(format!("{} holds version {held}, not {version}", web::shown(url))));
        }
        Ok(package.with_provenance(self.provenance().await?))
    }

    /// A passing failure must not decide what the artifact holds.
    async fn provenance(&self) -> Result<Option<Vec<u8>>, Failure> {
        let mut url = self.url.clone();
        url.set_path(&format!("{}.prov", self.url.path()));
        match self.web.get(&url, "*/*", MAX_PROVENANCE_BYTES).await {
            Err(error)
                if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Tls) || error.status() >= Some(500) =>
            {
                Err(unfetched(&url, &error))
            }
            answer => Ok(answer.ok()),
        }
    }
}

fn unfetched(url: &Url, error: &Error) -> Failure {
    let (code, hint) = match error.kind() {
        ErrorKind::NotFound => (Code::ChartMissing, "check the repository's `url`"),
        ErrorKind::Denied => (
            Code::ChartUnavailable,
            "give a login with `helm repo add`, or in its `url` as https://USER:PASSWORD@HOST/PATH",
        ),
        ErrorKind::Tls => (Code::ChartUnavailable, "name its CA with `caFile`, or in SSL_CERT_FILE"),
        _ => (Code::ChartUnavailable, "check the repository's `url`, and HTTPS_PROXY if you need a proxy"),
    };
    let finding = Finding::error(code, format!("cannot get {}", web::shown(url)));
    Failure::new(Exit::Failed, finding.cause(error.to_string()).hint(hint))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_login_goes_only_to_the_repository() {
        let index = Index { base: "https://me:pw@charts.test/stable?key=1".parse().unwrap(), entries: BTreeMap::new() };
        let address = |url: &str| {
            let entry = ChartVersion { version: String::new(), urls: Some(vec![url.into()]), digest: None, kind: None };
            index.address(&entry).unwrap().to_string()
        };
        assert_eq!(address("web-1.tgz"), "https://me:pw@charts.test/stable/web-1.tgz?key=1");
        assert_eq!(address("https://charts.test/web-1.tgz"), "https://me:pw@charts.test/web-1.tgz?key=1");
        assert_eq!(address("https://cdn.test/web-1.tgz"), "https://cdn.test/web-1.tgz");
        assert_eq!(address("http://charts.test/web-1.tgz"), "http://charts.test/web-1.tgz");
    }

    #[test]
    fn a_large_index_is_read_and_versions_stay_text() {
        let entry = "  - {version: 1.10, urls: [a.tgz], keywords: [a, b, c, d, e, f, g, h], created: 2024-01-01}\n";
        let file: IndexFile =
            read_yaml(format!("entries:\n  none:\n  web:\n{}", entry.repeat(20_000)).as_bytes()).unwrap();
        let versions = file.entries["web"].as_ref().unwrap();
        assert_eq!((versions.len(), &*versions[0].as_ref().unwrap().version), (20_000, "1.10"));
    }
}
