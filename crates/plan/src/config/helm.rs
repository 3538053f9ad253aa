//! The `helm` section: charts in repositories, in registries and on disk.

use std::path::PathBuf;

use ferry_oci::Platform;
use ferry_report::{Code, Finding};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use super::At;
use super::fields::{Fields, Reader, platforms, unique};
use super::tree::Node;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Helm {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repositories: Vec<ChartRepository>,
    /// Each has a `path`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub local: Vec<Chart>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ChartRepository {
    pub name: At<String>,
    /// `http://`, `https://` or `oci://`, with no `/` at its end. Its login and query are not serialised.
    #[serde(serialize_with = "without_login")]
    pub url: At<String>,
    /// CAs for this repository, beside the system's. As written; [`super::Config::locate`] finds it.
    #[serde(skip)]
    pub ca_file: Option<PathBuf>,
    /// Empty for every chart of the repository.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub charts: Vec<Chart>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Chart {
    /// For a local chart that has none, its path.
    pub name: At<String>,
    /// A version or a range; none for the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<At<String>>,
    /// As written; [`super::Config::locate`] finds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<At<PathBuf>>,
    /// JSONPaths to more images.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub image_paths: Vec<At<String>>,
    /// As written. Later ones win, and `values` wins over all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values_files: Vec<At<PathBuf>>,
    /// They may hold secrets, so they stay out of the lock.
    #[serde(skip)]
    pub values: Map<String, Value>,
    /// The Kubernetes version and the APIs that templates see.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kube_version: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_versions: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub platforms: Vec<Platform>,
}

impl Helm {
    pub fn is_empty(&self) -> bool {
        self.repositories.is_empty() && self.local.is_empty()
    }
}

fn without_login<S: Serializer>(url: &At<String>, serializer: S) -> Result<S::Ok, S::Error> {
    let (scheme, rest) = url.value.split_once("://").unwrap_or_default();
    let rest = rest.split(['?', '#']).next().unwrap_or(rest);
    let authority = rest.split('/').next().unwrap_or(rest);
    serializer.collect_str(&format_args!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..]))
}

pub(super) fn section(reader: &Reader, node: &Node) -> Option<Helm> {
    let fields = reader.fields(node, "`helm`", &["repositories", "local"])?;
    let helm = Helm { repositories: fields.list("repositories", repository), local: fields.list("local", local_chart) };
    let names = helm.repositories.iter().map(|repository| (&repository.name.value, repository.name.line));
    unique(reader, "the repository", names, "join the two entries, or rename one");
    Some(helm)
}

fn repository(reader: &Reader, node: &Node) -> Option<ChartRepository> {
    let fields = reader.fields(node, "a chart repository", &["name", "url", "charts", "caFile"])?;
    fields.require("name");
    fields.require("url");
    let (name, charts) = (fields.text("name"), fields.list("charts", remote_chart));
    let At { value: url, line } = fields.text("url")?;
    let url = url.trim_end_matches('/');
    match url.split_once("://") {
        Some(("oci", _)) if charts.is_empty() && !reader.has_errors() => {
            reader.fault(line, "a registry cannot list its charts", "name them under `charts`");
        }
        Some(("http" | "https" | "oci", _)) => {}
        // The URL is not repeated, as it may hold a password.
        _ => reader.fault(line, "`url` is not a chart repository's address", "start it with `https://` or `oci://`"),
    }
    let ca_file = fields.text("caFile").map(|file| file.value.into());
    Some(ChartRepository { name: name?, url: At { value: url.to_owned(), line }, ca_file, charts })
}

const CHART_KEYS: [&str; 9] =
    ["name", "version", "path", "imagePaths", "values", "valuesFiles", "kubeVersion", "apiVersions", "platforms"];

fn remote_chart(reader: &Reader, node: &Node) -> Option<Chart> {
    let fields = reader.fields(node, "a chart", &CHART_KEYS)?;
    fields.require("name");
    if let Some(path) = fields.text("path") {
        let warning = Finding::warning(Code::Config, "`path` has no effect on a repository's chart");
        reader.report(path.line, warning.hint("remove it, or move the chart to `local`"));
    }
    chart(&fields, fields.text("name"), None)
}

fn local_chart(reader: &Reader, node: &Node) -> Option<Chart> {
    let fields = reader.fields(node, "a local chart", &CHART_KEYS)?;
    fields.require("path");
    let path = fields.text("path");
    chart(&fields, fields.text("name").or_else(|| path.clone()), path)
}

fn chart(fields: &Fields, name: Option<At<String>>, path: Option<At<String>>) -> Option<Chart> {
    let as_path = |At { value, line }: At<String>| At { value: PathBuf::from(value), line };
    let (version, image_paths) = (fields.text("version"), fields.texts("imagePaths"));
    let values_files = fields.texts("valuesFiles").into_iter().map(as_path).collect();
    let (values, platforms) = (fields.object("values"), platforms(fields));
    let kube_version = fields.text("kubeVersion").map(|version| version.value);
    let api_versions = fields.texts("apiVersions").into_iter().map(|api| api.value).collect();
    Some(Chart {
        kube_version,
        api_versions,
        name: name?,
        version,
        path: path.map(as_path),
        image_paths,
        values_files,
        values,
        platforms,
    })
}
