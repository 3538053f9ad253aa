//! The AvailableExtension kind.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema::{any_objects, is_default};

/// What the Extension of the same name offers.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "ferry.airgap",
    version = "v1",
    kind = "AvailableExtension",
    namespaced,
    shortname = "avext",
    status = "AvailableStatus",
    doc = "An operator whose resources may be created in this namespace. The installer writes it, and undoes edits.",
    printcolumn(name = "Package", type_ = "string", json_path = ".spec.package"),
    printcolumn(name = "Version", type_ = "string", json_path = ".spec.version"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "APIs", type_ = "string", json_path = ".spec.providedAPIs")
)]
#[serde(rename_all = "camelCase")]
pub struct AvailableSpec {
    /// The operator's package.
    pub package: String,
    /// The installed version.
    pub version: String,
    /// Its name for people.
    #[serde(default, skip_serializing_if = "is_default")]
    pub display_name: String,
    /// What it does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: String,
    /// Its resources, as `kubectl get` and `kubectl explain` take them.
    #[serde(default, rename = "providedAPIs", skip_serializing_if = "is_default")]
    pub provided_apis: Vec<String>,
    /// Its publisher's sample resources.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_objects")]
    pub examples: Vec<Value>,
}

/// The operator's health.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AvailableStatus {
    /// Ready: whether the installed version runs, as the Extension's Healthy has it.
    #[serde(default)]
    pub conditions: Vec<Condition>,
}
