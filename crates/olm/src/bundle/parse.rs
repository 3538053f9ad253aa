//! Turns a bundle's files into a [`Bundle`], accepting what either opm or OLM v1 accepts.

use std::collections::BTreeMap;
use std::path::Path;

use ferry_oci::{Digest, Store};
use ferry_report::{Code, Finding};
use serde::Deserialize;
use serde_json::Value;

use super::{Bundle, Csv, MEDIA_TYPE_ANNOTATION, Object, PACKAGE_ANNOTATION, Typed, files};
use crate::json::{self, entries, text};
use crate::yaml;

const ANNOTATIONS_FILE: &str = "metadata/annotations.yaml";
/// Most memory that a bundle's documents may take together. The largest published bundles take about 30 MiB.
const MAX_WEIGHT: usize = 512 << 20;
/// Published bundles have up to a few hundred objects, and a dozen deployments.
const MAX_OBJECTS: usize = 5000;
const MAX_DEPLOYMENTS: usize = 200;

/// Makes a manifest smaller, and returns the warnings about what it took away.
type Shrink = fn(&mut Value) -> Vec<Finding>;

#[derive(Default)]
struct Parsed {
    documents: Vec<Value>,
    findings: Vec<Finding>,
}

#[derive(Default)]
pub(crate) struct Parser {
    /// Applied to each manifest before the next is parsed.
    shrink: Option<Shrink>,
    files: BTreeMap<String, Parsed>,
    weight: usize,
}

fn invalid(message: impl Into<String>) -> Finding {
    Finding::error(Code::BundleInvalid, message)
}

fn ignored(path: &str, why: impl Into<String>) -> Finding {
    Finding::warning(Code::BundleFileIgnored, format!("`{path}` is ignored")).cause(why)
}

impl Parser {
    pub(crate) fn shrinking(shrink: Shrink) -> Self {
        Self { shrink: Some(shrink), ..Self::default() }
    }

    pub(crate) fn read_folder(mut self, folder: &Path) -> Result<Bundle, Vec<Finding>> {
        files::of_folder(folder, &files::FOLDERS, &mut |path, content| self.add(path, content)).map_err(|f| vec![f])?;
        self.finish(BTreeMap::new())
    }

    pub(crate) fn read_image(mut self, store: &dyn Store, digest: &Digest) -> Result<Bundle, Vec<Finding>> {
        let labels =
            files::of_image(store, digest, &mut |path, content| self.add(path, content)).map_err(|f| vec![f])?;
        self.finish(labels)
    }

    pub(crate) fn add(&mut self, path: &str, content: &[u8]) {
        let Some((folder, name)) = path.split_once('/') else { return };
        if name.starts_with('.') || self.weight > MAX_WEIGHT {
            return;
        }
        let parsed = match folder {
            "manifests" if name.contains('/') => {
                let why = ignored(path, "OLM v0 reads no subfolder of `manifests`, and OLM v1 refuses the bundle");
                Parsed { documents: Vec::new(), findings: vec![Finding { code: Code::BundleSubfolder, ..why }] }
            }
            "manifests" => self.manifests(path, content),
            "metadata" => self.metadata(path, content),
            _ => return,
        };
        self.files.insert(path.to_owned(), parsed);
    }

    fn manifests(&mut self, path: &str, content: &[u8]) -> Parsed {
        let mut parsed = Parsed::default();
        let (mut faults, mut has_csv) = (Vec::new(), false);
        let read = yaml::decode(content).and_then(|text| {
            for document in yaml::documents(&text) {
                let document = document?;
                self.weight += document.weight;
                if self.weight > MAX_WEIGHT {
                    break;
                }
                for mut object in flatten(document.value) {
                    if let Some(missing) = missing_field(&object) {
                        faults.push(format!("line {}: the document has no `{missing}`", document.line));
                        continue;
                    }
                    if object["kind"] == "ClusterServiceVersion" && !std::mem::replace(&mut has_csv, true) {
                        respell_versions(&mut object, &text);
                    }
                    parsed.findings.extend(self.shrink.map(|shrink| shrink(&mut object)).unwrap_or_default());
                    parsed.documents.push(object);
                }
            }
            Ok(())
        });
        faults.extend(read.err().map(|error| error.to_string()));
        if !faults.is_empty() {
            parsed.findings.push(if yaml::is_file_name(path) || !parsed.documents.is_empty() {
                faults.into_iter().take(10).fold(invalid(format!("`{path}` is not a valid manifest")), Finding::cause)
            } else {
                ignored(path, "it holds no Kubernetes object")
            });
        }
        parsed
    }

    fn metadata(&mut self, path: &str, content: &[u8]) -> Parsed {
        match yaml::decode(content).and_then(|text| yaml::documents(&text).keeping_spelling().next().transpose()) {
            Ok(Some(document)) => {
                self.weight += document.weight;
                Parsed { documents: vec![document.value], findings: Vec::new() }
            }
            Err(error) if yaml::is_file_name(path) => {
                Parsed { documents: Vec::new(), findings: vec![metadata_ignored(path, error.to_string())] }
            }
            _ => Parsed::default(),
        }
    }

    pub(crate) fn finish(self, labels: BTreeMap<String, String>) -> Result<Bundle, Vec<Finding>> {
        if self.weight > MAX_WEIGHT {
            return Err(vec![invalid(format!("the bundle would take more than {} MiB of memory", MAX_WEIGHT >> 20))]);
        }
        let mut bundle = Bundle { annotations: labels, ..Bundle::default() };
        let mut findings = Vec::new();
        let mut csvs = Vec::new();
        let has_annotations_file = self.files.contains_key(ANNOTATIONS_FILE);
        for (file, parsed) in self.files {
            findings.extend(parsed.findings);
            for value in parsed.documents {
                if file.starts_with("metadata/") {
                    let annotates = file == ANNOTATIONS_FILE || !has_annotations_file;
                    findings.extend(add_metadata(&mut bundle, &file, &value, annotates));
                } else if value["kind"] == "ClusterServiceVersion" {
                    csvs.push(Csv { file: file.clone(), value });
                } else {
                    bundle.objects.push(Object { file: file.clone(), value });
                }
            }
        }
        bundle.package = bundle.annotations.get(PACKAGE_ANNOTATION).cloned().unwrap_or_default();
        findings.extend(add_csv(&mut bundle, csvs));
        findings.extend(too_many(&bundle));
        if !findings.iter().any(|finding| finding.is_error() && bundle.csv.is_none()) {
            findings.extend(layout_fault(&bundle));
        }
        if findings.iter().any(Finding::is_error) {
            return Err(findings);
        }
        Ok(Bundle { warnings: findings, ..bundle })
    }
}

fn metadata_ignored(path: &str, why: impl Into<String>) -> Finding {
    Finding { code: Code::BundleMetadataIgnored, ..ignored(path, why) }
}

pub(crate) fn is_list(document: &Value) -> bool {
    json::kind(document).ends_with("List") && document["items"].is_array()
}

/// The items of a `List`, or else the document itself.
pub(crate) fn flatten(mut document: Value) -> Vec<Value> {
    if !is_list(&document) {
        return vec![document];
    }
    json::items_mut(&mut document, "/items").flat_map(|item| flatten(item.take())).collect()
}

fn missing_field(object: &Value) -> Option<&'static str> {
    [("kind", json::kind(object)), ("metadata.name", json::name(object))]
        .into_iter()
        .find_map(|(field, value)| value.is_empty().then_some(field))
}

/// An unquoted `minKubeVersion: 1.30` has become the number 1.3, so the file is read again for its spelling.
fn respell_versions(csv: &mut Value, file: &str) {
    for field in ["version", "minKubeVersion"] {
        if csv["spec"][field].is_number() {
            let mut documents = yaml::documents(file).keeping_spelling().flatten().flat_map(|d| flatten(d.value));
            let written = documents.find(|document| document["kind"] == csv["kind"]).unwrap_or_else(|| csv.clone());
            *json::slot(csv, &["spec", field]) = scalar_text(&written["spec"][field]).into();
        }
    }
}

pub(crate) fn scalar_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// Like opm, this knows a metadata file by its content, whatever its name.
fn add_metadata(bundle: &mut Bundle, file: &str, value: &Value, annotates: bool) -> Vec<Finding> {
    if annotates {
        bundle.annotations.extend(entries(&value["annotations"]).map(|(key, value)| (key.clone(), scalar_text(value))));
    }
    let mut findings = Vec::new();
    for (key, target) in [("dependencies", &mut bundle.dependencies), ("properties", &mut bundle.properties)] {
        match Option::<Vec<Typed>>::deserialize(&value[key]) {
            Ok(entries) => target.extend(entries.unwrap_or_default()),
            Err(error) => findings.push(metadata_ignored(file, format!("`{key}`: {error}"))),
        }
    }
    findings
}

fn add_csv(bundle: &mut Bundle, mut csvs: Vec<Csv>) -> Vec<Finding> {
    csvs.dedup_by(|a, b| a.value == b.value);
    if csvs.len() > 1 {
        let fault = invalid("the bundle has more than one ClusterServiceVersion").hint("keep one");
        return vec![csvs.iter().fold(fault, |f, csv| f.cause(format!("`{}` in `{}`", csv.name(), csv.file)))];
    }
    let Some(csv) = csvs.pop() else { return Vec::new() };
    let mut findings: Vec<_> = csv
        .misshapen()
        .map(|field| invalid(format!("`{field}` in `{}` is not a list of mappings", csv.file)))
        .collect();
    match annotated_properties(text(&csv.value["metadata"]["annotations"]["olm.properties"])) {
        Ok(properties) => bundle.properties.extend(properties),
        Err(why) => findings.push(
            Finding::warning(Code::BundleMetadataIgnored, format!("`olm.properties` in `{}` is ignored", csv.file))
                .cause(why),
        ),
    }
    bundle.csv = Some(csv);
    findings
}

fn annotated_properties(annotation: &str) -> Result<Vec<Typed>, String> {
    match yaml::documents(annotation).keeping_spelling().next().transpose().map_err(|error| error.to_string())? {
        Some(document) => Vec::deserialize(&document.value).map_err(|error| error.to_string()),
        None => Ok(Vec::new()),
    }
}

fn too_many(bundle: &Bundle) -> Option<Finding> {
    let objects = bundle.objects.len() + bundle.csv.as_ref().map_or(0, Csv::entry_count);
    let deployments = bundle.csv.as_ref().map_or(0, |csv| csv.deployments().len());
    let counts = [(objects, MAX_OBJECTS, "objects and CSV entries"), (deployments, MAX_DEPLOYMENTS, "deployments")];
    let (number, limit, what) = counts.into_iter().find(|(number, limit, _)| number > limit)?;
    Some(invalid(format!("the bundle has {number} {what}, over the limit of {limit}")))
}

fn layout_fault(bundle: &Bundle) -> Option<Finding> {
    let media_type = bundle.annotations.get(MEDIA_TYPE_ANNOTATION).map(String::as_str);
    match (&bundle.csv, media_type) {
        (Some(_), _) if bundle.package.is_empty() => Some(
            invalid("the bundle names no package").hint(format!("set `{PACKAGE_ANNOTATION}` in `{ANNOTATIONS_FILE}`")),
        ),
        (Some(_), _) => None,
        (None, _) if bundle.objects.is_empty() => {
            Some(invalid("this is not an operator bundle").cause("there is no Kubernetes object in `manifests/`"))
        }
        (None, Some(media_type)) if media_type.starts_with("plain") => None,
        (None, None) if bundle.package.is_empty() => None,
        (None, _) => Some(
            invalid("the bundle has no ClusterServiceVersion in `manifests/`")
                .hint(format!("add one, or set `{MEDIA_TYPE_ANNOTATION}: plain+v0` for plain manifests")),
        ),
    }
}
