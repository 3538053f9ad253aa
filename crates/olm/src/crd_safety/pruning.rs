//! What the API server keeps of a resource, and what it fills in.

use serde_json::Value;

use super::path::Path;
use crate::json::entries;

/// The API server keeps these in a resource, whatever its schema says.
pub(super) const OWN_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];
/// All that it keeps in the `metadata` of an embedded resource.
const OBJECT_META: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// `resource`, pruned and defaulted as the API server does it under the `openAPIV3Schema` given.
pub fn as_stored(schema: &Value, resource: &Value) -> Value {
    let mut resource = resource.clone();
    prune(Path::ROOT, &mut resource, schema, false, &mut |_, _| ());
    fill_defaults(&mut resource, schema);
    resource
}

/// The paths outside `apiVersion`, `kind` and `metadata` whose value in `before` is missing or different in `after`.
/// A zero value that is merely absent afterwards is not lost, since Go programs leave those out.
pub fn lost_values(before: &Value, after: &Value) -> Vec<String> {
    let mut lost = Vec::new();
    for (name, value) in entries(before).filter(|(name, _)| !OWN_FIELDS.contains(&name.as_str())) {
        find_lost(Path::ROOT.field(name), value, &after[name], &mut lost);
    }
    lost
}

fn find_lost(path: Path, before: &Value, after: &Value, lost: &mut Vec<String>) {
    match (before, after) {
        (Value::Null, _) => {}
        (_, Value::Null) if is_zero(before) => {}
        (Value::Object(fields), Value::Object(_) | Value::Null) => {
            fields.iter().for_each(|(name, value)| find_lost(path.field(name), value, &after[name], lost));
        }
        (Value::Array(items), Value::Array(others)) if items.len() <= others.len() => {
            for (at, (item, other)) in items.iter().zip(others).enumerate() {
                find_lost(path.item(at), item, other, lost);
            }
        }
        _ if is_same(before, after) => {}
        _ => lost.push(path.to_string()),
    }
}

pub(super) fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(value) => !value,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}

/// Equality, with `1` and `1.0` as one number.
pub(super) fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| is_same(a, b)))
        }
        _ => a == b,
    }
}

/// The schema of a field of an object. It is no mapping if the field is unknown, or if any field is allowed.
pub(super) fn field_schema<'a>(schema: &'a Value, name: &str) -> &'a Value {
    schema["properties"].get(name).unwrap_or(&schema["additionalProperties"])
}

pub(super) fn is_embedded(schema: &Value) -> bool {
    schema["x-kubernetes-embedded-resource"] == true
}

/// Takes out unknown fields, and gives each to `dropped`. A list that keeps unknown fields passes `keeps` to its items.
pub(super) fn prune(
    path: Path,
    value: &mut Value,
    schema: &Value,
    keeps: bool,
    dropped: &mut impl FnMut(Path, &Value),
) {
    let keeps = keeps || schema["x-kubernetes-preserve-unknown-fields"] == true;
    match value {
        Value::Array(items) => {
            for (at, item) in items.iter_mut().enumerate() {
                prune(path.item(at), item, &schema["items"], keeps, dropped);
            }
        }
        Value::Object(fields) => fields.retain(|name, field| {
            let (inner, here) = (field_schema(schema, name), path.field(name));
            if (path.is_root() || is_embedded(schema)) && OWN_FIELDS.contains(&name.as_str()) {
                if let Some(metadata) = field.as_object_mut().filter(|_| !path.is_root()) {
                    let unknown = metadata.iter().filter(|(name, _)| !OBJECT_META.contains(&name.as_str()));
                    unknown.for_each(|(name, value)| dropped(here.field(name), value));
                    metadata.retain(|name, _| OBJECT_META.contains(&name.as_str()));
                }
                return true;
            }
            if inner.is_null() {
                if !keeps {
                    dropped(here, field);
                }
                return keeps;
            }
            prune(here, field, inner, false, dropped);
            !is_refused_null(field, inner) || !inner["default"].is_null()
        }),
        _ => {}
    }
}

fn is_refused_null(value: &Value, schema: &Value) -> bool {
    value.is_null() && schema.is_object() && schema["nullable"] != true
}

pub(super) fn fill_defaults(value: &mut Value, schema: &Value) {
    if is_refused_null(value, schema) {
        *value = schema["default"].clone();
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| fill_defaults(item, &schema["items"])),
        Value::Object(fields) => {
            for (name, field) in entries(&schema["properties"]).filter(|(_, field)| !field["default"].is_null()) {
                fields.entry(name).or_insert_with(|| field["default"].clone());
            }
            fields.iter_mut().for_each(|(name, field)| fill_defaults(field, field_schema(schema, name)));
        }
        _ => {}
    }
}
