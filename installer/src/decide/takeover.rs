//! Whether a dependency is still the installer's, or someone has written it.
use serde_json::{Value, json};

use crate::api::{DEPENDENCY_LABEL, Extension, MANAGER, annotation, label};

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The fields that each writer other than the installer has set.
fn written_fields(extension: &Extension) -> impl Iterator<Item = &Value> {
    let writers = extension.metadata.managed_fields.iter().flatten();
    writers.filter(|it| it.manager.as_deref() != Some(MANAGER)).filter_map(|it| Some(&it.fields_v1.as_ref()?.0))
}

/// Whether the installer created it and nobody has written it since.
pub fn is_automatic(extension: &Extension) -> bool {
    let wrote_it = |fields: &Value| {
        fields["f:spec"].is_object() || fields["f:metadata"]["f:annotations"][format!("f:{LAST_APPLIED}")].is_object()
    };
    label(&extension.metadata, DEPENDENCY_LABEL).is_some() && !written_fields(extension).any(wrote_it)
}

/// The patch that completes the take-over of a dependency.
///
/// After a whole manifest, what it inherited goes, so that the result is as if that manifest had come first. After an
/// edit of single fields the others stay.
pub fn hand_over(extension: &Extension) -> Option<Value> {
    let metadata = &extension.metadata;
    label(metadata, DEPENDENCY_LABEL).filter(|_| !is_automatic(extension))?;
    let applied: Value = serde_json::from_str(annotation(metadata, LAST_APPLIED).unwrap_or("")).unwrap_or_default();
    let is_written = |path: &[&str]| {
        let is_in = |fields: &Value| path.iter().fold(&fields["f:spec"], |it, key| &it[format!("f:{key}")]).is_object();
        !path.iter().fold(&applied["spec"], |it, key| &it[key]).is_null() || written_fields(extension).any(is_in)
    };
    let mut spec = json!({"createdFor": null});
    if is_written(&["package"]) {
        for key in
            ["channels", "catalogs", "serviceAccount", "visibleIn", "updates", "config", "watchNamespaces", "version"]
        {
            if !is_written(&[key]) {
                spec[key] = Value::Null;
            }
        }
        for key in ["policy", "onFailure", "timeout"] {
            if is_written(&["updates"]) && !is_written(&["updates", key]) {
                spec["updates"][key] = Value::Null;
            }
        }
    }
    let marks = json!({"labels": {DEPENDENCY_LABEL: null}, "resourceVersion": metadata.resource_version});
    Some(json!({"metadata": marks, "spec": spec}))
}
