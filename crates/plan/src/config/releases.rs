//! The `platform` section: OpenShift and OKD releases.

use ferry_archive::lock::ReleasePaths;
use ferry_oci::{Platform, Reference};
use ferry_olm::range::{Version, parse_version};
use ferry_report::{Code, Finding};
use serde::Serialize;

use super::At;
use super::fields::{Fields, Reader, platforms, unique};
use super::read::repository;
use super::source::reference;
use super::tree::Node;

const ARCHITECTURES: [&str; 5] = ["amd64", "arm64", "ppc64le", "s390x", "multi"];

/// It has `channels` or a `release`, or asks only for the `graph`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Releases {
    #[serde(skip)]
    pub line: usize,
    /// Empty if `release` is given.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub channels: Vec<ReleaseChannel>,
    /// As written; [`Self::architectures`] adds the default.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    architectures: Vec<String>,
    /// The children to take from the `multi` payload; empty for all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub platforms: Vec<Platform>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<At<Reference>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub graph: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub kube_virt_container: bool,
    #[serde(skip_serializing_if = "ReleasePaths::is_default")]
    pub target_repos: ReleasePaths,
    /// From `--ignore-release-signature`, and only with `release`.
    #[serde(skip)]
    pub ignore_signature: bool,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseChannel {
    pub name: At<String>,
    #[serde(rename = "type")]
    pub product: Product,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_version: Option<At<Version>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_version: Option<At<Version>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shortest_path: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub full: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Product {
    Ocp,
    Okd,
}

impl Releases {
    /// What the update service is asked for, each once.
    pub fn architectures(&self) -> Vec<&str> {
        match (&self.architectures[..], &self.platforms[..]) {
            ([], []) => vec!["amd64"],
            ([], _) => vec!["multi"],
            (named, _) => named.iter().map(String::as_str).collect(),
        }
    }
}

pub(super) fn section(reader: &Reader, At { value: node, line }: At<&Node>) -> Option<Releases> {
    let keys = ["channels", "architectures", "platforms", "release", "graph", "kubeVirtContainer", "targetRepos"];
    let fields = reader.fields(node, "`platform`", &keys)?;
    let mut channels = fields.list("channels", channel);
    let names = channels.iter().map(|channel| (&channel.name.value, channel.name.line));
    unique(reader, "the channel", names, "join the two entries");
    let (mut architectures, platforms) = (fields.list("architectures", architecture), platforms(&fields));
    architectures.sort();
    architectures.dedup();
    if let Some(entry) = fields.entry("platforms").filter(|_| !architectures.is_empty() && !platforms.is_empty()) {
        reader.fault(entry.line, "`platforms` cannot stand beside `architectures`", "remove one of the two");
    }
    let release = fields.parsed("release", reference);
    if let (Some(release), Some(_)) = (&release, channels.first()) {
        let warning = Finding::warning(Code::Config, "`channels` has no effect beside `release`");
        reader.report(release.line, warning.hint("remove one of the two"));
        channels.clear();
    }
    let (graph, kube_virt_container) = (fields.flag("graph"), fields.flag("kubeVirtContainer"));
    if channels.is_empty() && release.is_none() {
        if !reader.has_errors() && (kube_virt_container || !architectures.is_empty() || !platforms.is_empty()) {
            let warning = Finding::warning(Code::Config, "`platform` names no release, so none is mirrored");
            let cause = "its `architectures` and `platforms` do not apply to operators or other images";
            reader.report(line, warning.cause(cause).hint("add `channels` or `release`"));
        }
        if !graph {
            return None;
        }
    }
    Some(Releases {
        line,
        channels,
        architectures,
        platforms,
        release,
        graph,
        kube_virt_container,
        target_repos: fields.entry("targetRepos").and_then(|entry| target_repos(reader, entry)).unwrap_or_default(),
        ignore_signature: false,
    })
}

fn target_repos(reader: &Reader, At { value: node, line }: At<&Node>) -> Option<ReleasePaths> {
    let fields = reader.fields(node, "`targetRepos`", &["releases", "components", "graph"])?;
    let usual = ReleasePaths::default();
    let paths = ReleasePaths {
        releases: repository(&fields, "releases").unwrap_or(usual.releases),
        components: repository(&fields, "components").unwrap_or(usual.components),
        graph: repository(&fields, "graph").unwrap_or(usual.graph),
    };
    if paths.releases == paths.graph {
        reader.fault(line, "the graph image cannot share a repository with the releases", "give it another");
    }
    Some(paths)
}

fn architecture(reader: &Reader, node: &Node) -> Option<String> {
    let written = node.text().unwrap_or_default();
    let name = Platform::new("linux", &written.trim().to_ascii_lowercase()).architecture;
    if !ARCHITECTURES.contains(&name.as_str()) {
        let hint = format!("write one of {}", ARCHITECTURES.join(", "));
        reader.fault(node.line, format!("`{written}` is not an architecture of a release"), hint);
        return None;
    }
    Some(name)
}

fn channel(reader: &Reader, node: &Node) -> Option<ReleaseChannel> {
    let keys = ["name", "type", "minVersion", "maxVersion", "shortestPath", "full"];
    let fields = reader.fields(node, "a release channel", &keys)?;
    fields.require("name");
    let product = fields.parsed("type", |text| match text.to_ascii_lowercase().as_str() {
        "ocp" => Ok(Product::Ocp),
        "okd" => Ok(Product::Okd),
        _ => Err("write `ocp` or `okd`".to_owned()),
    });
    let (min_version, max_version) = (bound(&fields, "minVersion"), bound(&fields, "maxVersion"));
    if let Some((min, max)) = min_version.as_ref().zip(max_version.as_ref()).filter(|(min, max)| min.value > max.value)
    {
        reader.fault(min.line, format!("`minVersion` {} is above `maxVersion` {}", min.value, max.value), "swap them");
    }
    let (shortest_path, full) = (fields.flag("shortestPath"), fields.flag("full"));
    let product = product.map_or(Product::Ocp, |product| product.value);
    Some(ReleaseChannel { name: fields.text("name")?, product, min_version, max_version, shortest_path, full })
}

fn bound(fields: &Fields, key: &str) -> Option<At<Version>> {
    fields.parsed(key, |text| {
        parse_version(text.strip_prefix('v').unwrap_or(text))
            .map_err(|_| "write a release's whole version, such as `4.18.1`".to_owned())
    })
}
