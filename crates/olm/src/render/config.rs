//! An admin's changes to an operator's workloads.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::fields;
use crate::bundle::Bundle;
use crate::json::{self, edit_list, entries, slot};

/// As in an OLM Subscription's `config`. It reaches every container, but no init container, of the CSV's
/// deployments, or of every long-running workload among plain manifests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Config {
    /// Replaces a variable of the same name, or is appended. So are `volumes` and `volume_mounts`.
    pub env: Vec<Value>,
    /// Appended unless it is there already. So are `tolerations`.
    pub env_from: Vec<Value>,
    pub volumes: Vec<Value>,
    pub volume_mounts: Vec<Value>,
    pub tolerations: Vec<Value>,
    /// Replaces the whole field. So does `node_selector`.
    pub resources: Option<Value>,
    pub node_selector: Option<BTreeMap<String, String>>,
    /// Each of its three parts replaces that part. An empty part erases it, and an empty whole erases all.
    pub affinity: Option<Value>,
    /// For the workload and its pods, where they do not have the key already.
    pub annotations: BTreeMap<String, String>,
}

pub(super) fn applies_to(bundle: &Bundle, object: &Value) -> bool {
    json::group(object) == "apps"
        && bundle.csv.as_ref().is_none_or(|csv| {
            object["kind"] == "Deployment" && csv.deployments().iter().any(|entry| entry["name"] == json::name(object))
        })
}

impl Config {
    /// The fields that Kubernetes does not know, or not in that form. Rendering drops unknown ones, as it must in a
    /// bundle, and a toleration or a limit that has lost a field means something else.
    pub fn faults(&self) -> Vec<String> {
        let parts = [
            ("env", json!(self.env), "[core.EnvVar]"),
            ("envFrom", json!(self.env_from), "[core.EnvFromSource]"),
            ("volumes", json!(self.volumes), "[core.Volume]"),
            ("volumeMounts", json!(self.volume_mounts), "[core.VolumeMount]"),
            ("tolerations", json!(self.tolerations), "[core.Toleration]"),
            ("resources", json!(self.resources), "core.ResourceRequirements"),
            ("affinity", json!(self.affinity), "core.Affinity"),
        ];
        let misfits = |(key, value, shape)| fields::misfits(&format!("spec.config.{key}"), value, shape);
        parts.into_iter().flat_map(misfits).collect()
    }

    pub(super) fn apply(&self, workload: &mut Value) {
        for (key, value) in &self.annotations {
            for path in [&["metadata"][..], &["spec", "template", "metadata"]] {
                let annotation = slot(slot(workload, path), &["annotations", key]);
                if annotation.is_null() {
                    *annotation = value.as_str().into();
                }
            }
        }
        let pod = slot(workload, &["spec", "template", "spec"]);
        merge(pod, "volumes", &self.volumes, same_name);
        merge(pod, "tolerations", &self.tolerations, Value::eq);
        if let Some(selector) = &self.node_selector {
            *slot(pod, &["nodeSelector"]) = selector.clone().into_iter().collect();
        }
        let is_empty = |value: &Value| entries(value).next().is_none();
        if let Some(affinity) = &self.affinity {
            if is_empty(affinity) {
                json::take(pod, "affinity");
            }
            for (part, value) in entries(affinity).filter(|(_, value)| !value.is_null()) {
                *slot(pod, &["affinity", part]) = if is_empty(value) { Value::Null } else { value.clone() };
            }
        }
        for container in json::items_mut(pod, "/containers") {
            merge(container, "env", &self.env, same_name);
            merge(container, "envFrom", &self.env_from, Value::eq);
            merge(container, "volumeMounts", &self.volume_mounts, same_name);
            if let Some(resources) = &self.resources {
                *slot(container, &["resources"]) = resources.clone();
            }
        }
    }
}

fn same_name(a: &Value, b: &Value) -> bool {
    a["name"] == b["name"]
}

/// Each addition replaces one of the bundle's own items at most, so a volume can be mounted twice.
fn merge(parent: &mut Value, key: &str, additions: &[Value], same: fn(&Value, &Value) -> bool) {
    if additions.is_empty() {
        return;
    }
    edit_list(parent, key, |items| {
        let mut own: Vec<_> = (0..items.len()).collect();
        for addition in additions {
            match own.iter().position(|&index| same(&items[index], addition)) {
                Some(at) => items[own.remove(at)] = addition.clone(),
                None => items.push(addition.clone()),
            }
        }
    });
}
