//! What a namespace is told of an Extension.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::api::{API_VERSION, AvailableSpec, AvailableStatus, Extension, Record, conditions, cut};

// Each namespace gets a copy, and etcd has to hold them all.
const MAX_DESCRIPTION: usize = 2 << 10;
const MAX_EXAMPLE_BYTES: usize = 32 << 10;

/// The AvailableExtension, once a version is installed.
pub fn object(extension: &Extension, record: &Record) -> Option<Value> {
    let status = extension.status.as_ref().filter(|status| status.installed.is_some())?;
    let (installed, about) = (record.installed.as_ref()?, &status.presentation);
    let mut room = MAX_EXAMPLE_BYTES;
    let mut fits = |example: &Value| room.checked_sub(example.to_string().len()).map(|left| room = left).is_some();
    let spec = AvailableSpec {
        package: installed.package.clone(),
        version: installed.version.clone(),
        display_name: about.display_name.clone().unwrap_or_default(),
        description: cut(about.description.as_deref().unwrap_or_default(), MAX_DESCRIPTION),
        provided_apis: status.provided_apis.clone(),
        examples: about.examples.iter().filter(|example| fits(example)).cloned().collect(),
    };
    // An update that is blocked is no concern of tenants.
    let ready = conditions::find(&status.conditions, "Healthy").map(|health| {
        let message = match health.status.as_str() {
            "True" => "The operator is running.",
            _ => "A cluster admin finds the details in the Extension of this name.",
        };
        Condition {
            type_: "Ready".to_owned(),
            message: message.to_owned(),
            observed_generation: None,
            ..health.clone()
        }
    });
    Some(json!({
        "apiVersion": API_VERSION, "kind": "AvailableExtension", "metadata": {"name": extension.name_any()},
        "spec": spec, "status": AvailableStatus { conditions: ready.into_iter().collect() },
    }))
}

/// Lets those who may view a namespace read its AvailableExtensions.
pub fn view_role() -> Value {
    let labels =
        ["view", "edit", "admin"].map(|role| (format!("rbac.authorization.k8s.io/aggregate-to-{role}"), "true"));
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
        "metadata": {"name": "ferry-tenant-view", "labels": BTreeMap::from(labels)},
        "rules": [{"apiGroups": ["ferry.airgap"], "resources": ["availableextensions"], "verbs": ["get", "list", "watch"]}],
    })
}
