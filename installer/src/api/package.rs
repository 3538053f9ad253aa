//! The Package kind.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Problem;
use super::schema::{any_objects, is_default};

/// One package of one Catalog. What is not about a channel describes the head of the default channel.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "ferry.airgap",
    version = "v1",
    kind = "Package",
    shortname = "pkg",
    doc = "What a Catalog offers, named PACKAGE.CATALOG. The installer writes it, and undoes edits.",
    selectable = ".spec.package",
    selectable = ".spec.catalog",
    printcolumn(name = "Package", type_ = "string", json_path = ".spec.package"),
    printcolumn(name = "Catalog", type_ = "string", json_path = ".spec.catalog"),
    printcolumn(name = "Channel", type_ = "string", json_path = ".spec.defaultChannel"),
    printcolumn(name = "Version", type_ = "string", json_path = ".spec.version"),
    printcolumn(name = "Title", type_ = "string", json_path = ".spec.displayName"),
    printcolumn = r#"{"name": "Provider", "type": "string", "priority": 1, "jsonPath": ".spec.provider"}"#,
    printcolumn = r#"{"name": "Deprecated", "type": "string", "priority": 1, "jsonPath": ".spec.deprecated"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PackageSpec {
    /// The name to give in an Extension's `package`.
    pub package: String,
    /// The Catalog that offers it.
    pub catalog: String,
    /// The channel that an Extension follows unless it names others.
    pub default_channel: String,
    /// The head of the default channel.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: String,
    /// Its name for people.
    #[serde(default, skip_serializing_if = "is_default")]
    pub display_name: String,
    /// What it does, often in Markdown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: String,
    /// Who publishes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider: String,
    /// Words to find it by.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keywords: Vec<String>,
    /// Its publisher's links, each with a name and a URL.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_objects")]
    pub links: Vec<Value>,
    /// Its publisher's short annotations, such as categories, capabilities and infrastructure features.
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
    /// The sets of namespaces that it can watch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub install_modes: Vec<String>,
    /// The oldest Kubernetes that it runs on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_kube_version: String,
    /// The APIs that it brings, as KIND.VERSION.GROUP.
    #[serde(default, rename = "providedAPIs", skip_serializing_if = "is_default")]
    pub provided_apis: Vec<String>,
    /// What it needs of other operators.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Vec<String>,
    /// Why the catalog advises against the whole package.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deprecated: Option<String>,
    /// The default channel, then the others by name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub channels: Vec<PackageChannel>,
    /// Whether lists were shortened to fit into an object. The Catalog's `status.urls.base` serves all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub truncated: bool,
    /// Faults in the catalog's entries for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub problems: Vec<Problem>,
}

/// A line of updates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PackageChannel {
    /// The name to give in an Extension's `channels`.
    pub name: String,
    /// The version at which its updates end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub head: Option<String>,
    /// Why the catalog advises against it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deprecated: Option<String>,
    /// Newest first, each with the edges of the update graph that lead to it.
    pub versions: Vec<PackageVersion>,
}

/// A version in a channel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PackageVersion {
    /// The operator's version.
    pub version: String,
    /// The bundle's name.
    pub bundle: String,
    /// The bundle that it follows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces: Option<String>,
    /// Further bundles that update straight to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skips: Vec<String>,
    /// A range of versions that update straight to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip_range: Option<String>,
    /// Why the catalog advises against it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deprecated: Option<String>,
}
