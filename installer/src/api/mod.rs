//! The `ferry.airgap/v1` API. Doc comments on these types are the texts of `kubectl explain`.

// Clippy takes the repeated keys of the printer columns for a mistake.
#![allow(clippy::duplicated_attributes)]

mod about;
mod available;
mod catalog;
mod extension;
mod installation;
mod package;

use std::time::Duration;

use kube::CustomResourceExt;
use serde_json::{Value, json};

pub use about::*;
pub use available::*;
pub use catalog::*;
pub use extension::*;
pub use installation::*;
pub use package::*;

pub const API_VERSION: &str = "ferry.airgap/v1";

/// Names the Extension that owns an object. It holds a name and no UID, so that it outlives a restore from backup.
pub const OWNER_LABEL: &str = "ferry.airgap/extension";
/// Stays on the data that an uninstall keeps, so that the same package can adopt it.
pub const PACKAGE_ANNOTATION: &str = "ferry.airgap/package";
/// Marks an Extension that the installer created because another needs it.
pub const DEPENDENCY_LABEL: &str = "ferry.airgap/dependency";
/// Marks an object that only restates a Catalog or an Extension.
pub const DERIVED_LABEL: &str = "ferry.airgap/derived";
/// Marks the object that shows whether an Extension was orphaned, and names that Extension.
pub const WITNESS_LABEL: &str = "ferry.airgap/witness";
pub const FINALIZER: &str = "ferry.airgap/uninstall";

const DURATION: &str = "^([0-9]+h)?([0-9]+m)?([0-9]+s)?$";
const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const DNS_NAME: &str = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$";

/// The CustomResourceDefinitions of this API.
pub fn crds() -> Vec<Value> {
    let mut extension = json!(Extension::crd());
    extension["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = json!([{
        "rule": "self.metadata.name.size() <= 63",
        "message": "the name labels what the Extension owns, so it can have at most 63 characters",
    }]);
    let mut catalog = json!(Catalog::crd());
    // Flux takes an object with no status for healthy.
    for crd in [&mut catalog, &mut extension] {
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["default"] =
            json!({"observedGeneration": -1});
    }
    let mut available = json!(AvailableExtension::crd());
    // With no status subresource, one write sets the whole object.
    available["spec"]["versions"][0]["subresources"] = json!({});
    vec![catalog, extension, json!(Installation::crd()), json!(Package::crd()), available]
}

/// Reads a duration field such as `1h30m`.
pub fn duration(field: &str, text: Option<&str>, default: Duration) -> Result<Duration, Problem> {
    let Some(text) = text else { return Ok(default) };
    let parsed = text.parse::<jiff::SignedDuration>().ok().filter(jiff::SignedDuration::is_positive);
    parsed.map(jiff::SignedDuration::unsigned_abs).ok_or_else(|| {
        Problem::new("InvalidSpec", format!("{field} is `{text}`. Give a time above zero, such as 30s, 10m or 1h30m."))
    })
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A Kubernetes type that is passed through. The API server checks it in the object that it ends up in.
fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// It keeps unknown fields, since pruning a misspelt one would leave a selector of everything.
fn label_selector(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    let text = json!({"type": "string"});
    let operator = json!({"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]});
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {
        "matchLabels": {
            "description": "Labels that a namespace must have.", "type": "object", "additionalProperties": text,
        },
        "matchExpressions": {"description": "Tests that a namespace's labels must pass.", "type": "array", "items": {
            "type": "object", "required": ["key", "operator"],
            "properties": {"key": text, "operator": operator, "values": {"type": "array", "items": text}},
        }},
    }})
}

fn any_objects(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "array", "items": any_object(generator)})
}
