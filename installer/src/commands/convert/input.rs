//! Reads OLM's objects from files, standard input and the cluster.

use std::io::Read;
use std::path::{Path, PathBuf};

use ferry_olm::yaml;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, Size};
use kube::api::ListParams;
use serde_json::{Value, json};

use super::object::{KINDS, Kind, Object};
use crate::api::ObjectId;
use crate::cluster::Cluster;
use crate::commands::common::UNREADABLE;

pub const STANDARD_INPUT: &str = "-";
const MAX_FILE_BYTES: u64 = 64 << 20;

/// Fails with the faults of all files at once.
pub async fn from_files(paths: Vec<PathBuf>) -> Result<Vec<Object>, Failure> {
    let read_all = move || {
        let (mut objects, mut findings) = (Vec::new(), Vec::new());
        paths.iter().for_each(|path| read(path, &mut objects, &mut findings));
        Failure::if_errors(Exit::Usage, findings).map(|_| objects)
    };
    // Off the runtime, so that an interrupt ends a wait for standard input.
    tokio::task::spawn_blocking(read_all).await.or_fail(Exit::Failed, "cannot read the files")?
}

fn read(path: &Path, objects: &mut Vec<Object>, findings: &mut Vec<Finding>) {
    let is_piped = path == Path::new(STANDARD_INPUT);
    let name = if is_piped { "standard input".to_owned() } else { path.display().to_string() };
    let outcome = match is_piped {
        true => text_of(std::io::stdin()).and_then(|text| parse(&name, &text)),
        false if path.is_dir() => files_in(path).map(|files| {
            files.iter().for_each(|file| read(file, objects, findings));
            Vec::new()
        }),
        false => {
            std::fs::File::open(path).map_err(|it| it.to_string()).and_then(text_of).and_then(|it| parse(&name, &it))
        }
    };
    match outcome {
        Ok(found) => objects.extend(found),
        Err(cause) => findings.push(Finding::error(Code::Usage, format!("cannot read {name}")).cause(cause)),
    }
}

/// As with `kubectl -f`, folders below are not entered.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(|error: std::io::Error| error.to_string())?;
    files.retain(|file| file.is_file() && ferry_olm::yaml::is_file_name(file));
    files.sort();
    if files.is_empty() { Err("it has no .yaml, .yml or .json file".to_owned()) } else { Ok(files) }
}

fn text_of(file: impl Read) -> Result<String, String> {
    let mut bytes = Vec::new();
    if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(|it| it.to_string())? as u64 > MAX_FILE_BYTES {
        return Err(format!("it is larger than the limit of {}", Size(MAX_FILE_BYTES)));
    }
    ferry_report::decode_text(&bytes).map_err(|error| error.to_string())
}

fn parse(file: &str, text: &str) -> Result<Vec<Object>, String> {
    let mut spelled = yaml::documents(text).keeping_spelling();
    let mut objects = Vec::new();
    for document in yaml::documents(text) {
        let yaml::Document { line, mut value, .. } = document.map_err(|error| error.to_string())?;
        if let Some(Ok(as_written)) = spelled.next() {
            respell(&mut value, &as_written.value);
        }
        unfold(value, &format!("{file}:{line}"), &mut objects).map_err(|why| format!("line {line}: {why}"))?;
    }
    Ok(objects)
}

/// Gives an unquoted channel such as `4.10` its spelling back. In `config`, numbers mean what they do to Kubernetes.
fn respell(value: &mut Value, as_written: &Value) {
    match value {
        Value::Number(_) if as_written.is_string() => *value = as_written.clone(),
        Value::Array(items) => items.iter_mut().enumerate().for_each(|(at, item)| respell(item, &as_written[at])),
        Value::Object(map) => {
            let fields = map.iter_mut().filter(|(key, _)| *key != "config");
            fields.for_each(|(key, field)| respell(field, &as_written[key]));
        }
        _ => {}
    }
}

fn unfold(mut value: Value, origin: &str, objects: &mut Vec<Object>) -> Result<(), String> {
    if value["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && value.get("items").is_some() {
        value = value["items"].take();
    }
    match value {
        Value::Null => {}
        Value::Array(items) => return items.into_iter().try_for_each(|item| unfold(item, origin, objects)),
        _ if value["kind"].is_string() && value["apiVersion"].is_string() => {
            objects.push(Object::new(value, Some(origin)))
        }
        _ => return Err("this is no Kubernetes object: it needs `apiVersion` and `kind`".to_owned()),
    }
    Ok(())
}

/// The objects of each kind that the cluster serves. Of the CSVs, which are large, only the versions are kept.
pub async fn from_cluster(cluster: &Cluster) -> Result<Vec<Object>, Failure> {
    let mut objects = Vec::new();
    for (_, api_version, kind) in KINDS.iter().filter(|(kind, ..)| *kind != Kind::Csv) {
        let like = ObjectId::new(api_version, kind, None, "");
        if cluster.served(&like).await.or_fail(Exit::Failed, UNREADABLE)?.is_some() {
            let listed = cluster
                .list::<Value>(&like, &ListParams::default().labels(&format!("!{}", crate::api::DESCRIBES_LABEL)))
                .await
                .or_fail(Exit::Failed, UNREADABLE)?;
            objects.extend(listed.into_iter().map(|value| Object::new(value, None)));
        }
    }
    let installed = objects.iter().filter_map(|object| {
        let name = object.peek("/status/installedCSV").as_str()?;
        Some(ObjectId::new("operators.coreos.com/v1alpha1", "ClusterServiceVersion", object.namespace.as_deref(), name))
    });
    for id in Vec::from_iter(installed) {
        let csv = cluster.get::<Value>(&id).await.or_fail(Exit::Failed, UNREADABLE)?;
        objects.extend(csv.map(|csv| {
            let (metadata, spec) = (json!({"name": id.name, "namespace": id.namespace}), &csv["spec"]);
            let brief = json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": metadata, "spec": {"version": spec["version"]}});
            Object::new(brief, None)
        }));
    }
    Ok(objects)
}
