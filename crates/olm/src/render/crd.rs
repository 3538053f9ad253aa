//! Converts `apiextensions.k8s.io/v1beta1` CRDs, which Kubernetes stopped serving in 1.22.

use serde_json::{Value, json};

use crate::json::{self, list, take, text, texts};

const V1: &str = "apiextensions.k8s.io/v1";
const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
const MAP_KEYS: &str = "x-kubernetes-list-map-keys";
pub(super) const APPROVAL: &str = "api-approved.kubernetes.io";
/// kubebuilder's placeholder, a lone line break, which API servers refuse as a CA.
const PLACEHOLDER_CA: &str = "Cg==";

/// The CRD in the `v1` form. One from `v1beta1` goes on accepting, and keeping, what it did before.
pub fn to_v1(mut crd: Value) -> Value {
    let spec = &crd["spec"];
    let is_old = match text(&crd["apiVersion"]) {
        V1 => false,
        other => other.ends_with("v1beta1") || !spec["version"].is_null() || !spec["validation"].is_null(),
    };
    *json::slot(&mut crd, &["apiVersion"]) = V1.into();
    if is_old && lacks_approval(&crd) {
        *json::slot(&mut crd, &["metadata", "annotations", APPROVAL]) = "unapproved, converted from v1beta1".into();
    }
    let spec = json::slot(&mut crd, &["spec"]);
    if is_old {
        convert(spec);
    } else if spec["preserveUnknownFields"] == true {
        take(spec, "preserveUnknownFields");
        for version in json::items_mut(spec, "/versions") {
            make_structural(json::slot(version, &["schema", "openAPIV3Schema"]), true, true);
        }
    }
    if let Some(client) =
        spec.pointer_mut("/conversion/webhook/clientConfig").filter(|c| c["caBundle"] == PLACEHOLDER_CA)
    {
        take(client, "caBundle");
    }
    crd
}

/// In Kubernetes' own groups, `v1` wants an annotation with the address of the API's review, or `unapproved`.
pub(super) fn lacks_approval(crd: &Value) -> bool {
    let group = format!(".{}", text(&crd["spec"]["group"]));
    let approval = text(&crd["metadata"]["annotations"][APPROVAL]);
    (group.ends_with(".k8s.io") || group.ends_with(".kubernetes.io"))
        && !(approval.starts_with("unapproved") || approval.contains("://"))
}

fn convert(spec: &mut Value) {
    let keeps_unknown = take(spec, "preserveUnknownFields") != false;
    let only_version = take(spec, "version");
    if list(&spec["versions"]).is_empty() {
        *json::slot(spec, &["versions"]) = json!([{"name": only_version, "served": true, "storage": true}]);
    }
    if spec["scope"].is_null() {
        spec["scope"] = "Namespaced".into();
    }
    let shared = [
        ("schema", "validation"),
        ("subresources", "subresources"),
        ("additionalPrinterColumns", "additionalPrinterColumns"),
    ];
    let shared = shared.map(|(field, old_field)| (field, take(spec, old_field)));
    for version in json::items_mut(spec, "/versions").filter(|version| version.is_object()) {
        for (field, value) in &shared {
            if version[field].is_null() && !value.is_null() {
                version[field] = value.clone();
            }
        }
        for column in json::items_mut(version, "/additionalPrinterColumns") {
            *json::slot(column, &["jsonPath"]) = take(column, "JSONPath");
        }
        make_structural(json::slot(version, &["schema", "openAPIV3Schema"]), true, keeps_unknown);
    }
    if let Some(conversion) = spec.get_mut("conversion").filter(|conversion| conversion["strategy"] == "Webhook") {
        let versions = Some(take(conversion, "conversionReviewVersions")).filter(|versions| !list(versions).is_empty());
        conversion["webhook"] = json!({
            "clientConfig": take(conversion, "webhookClientConfig"),
            "conversionReviewVersions": versions.unwrap_or_else(|| json!(["v1beta1"])),
        });
    }
}

/// `v1` wants a type on every node and prunes what a schema does not name. Where an old schema says too little or
/// uses what `v1` forbids, the new one accepts more, never less.
fn make_structural(schema: &mut Value, is_root: bool, keeps_unknown: bool) {
    if !schema.is_object() {
        *schema = json!({});
    }
    let is_int_or_string = schema["x-kubernetes-int-or-string"] == true
        || (schema["type"].is_null()
            && [("anyOf", 0), ("anyOf", 1)]
                .iter()
                .zip(["integer", "string"])
                .all(|((key, at), kind)| schema[key][at]["type"] == kind));
    for junction in ["allOf", "anyOf", "oneOf", "not"] {
        if !only_requires(&schema[junction]) {
            take(schema, junction);
        }
    }
    for forbidden in
        ["$ref", "$schema", "id", "definitions", "dependencies", "patternProperties", "additionalItems", "uniqueItems"]
    {
        take(schema, forbidden);
    }
    if is_int_or_string {
        take(schema, "type");
        schema["x-kubernetes-int-or-string"] = true.into();
        return;
    }
    if is_root
        || (schema["type"].is_null()
            && (schema["properties"].is_object() || schema["additionalProperties"].is_object()))
    {
        schema["type"] = "object".into();
    } else if schema["type"].is_null() && !schema["items"].is_null() {
        schema["type"] = "array".into();
    }
    let is_open = keeps_unknown || schema["additionalProperties"] == true;
    if is_root || schema["properties"].is_object() || schema["additionalProperties"].is_boolean() {
        take(schema, "additionalProperties");
    }
    if schema["type"] == "array" {
        make_structural(&mut schema["items"], false, keeps_unknown);
        if has_optional_key(schema) {
            take(schema, "x-kubernetes-list-type");
            take(schema, MAP_KEYS);
        }
    } else {
        take(schema, "items");
    }
    if let Some(values) = schema.get_mut("additionalProperties") {
        make_structural(values, false, keeps_unknown);
    } else if schema["type"].is_null() || (schema["type"] == "object" && is_open) {
        schema[PRESERVE] = true.into();
    }
    for (name, field) in schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        if is_root && name == "metadata" {
            *field = json!({"type": "object"});
        } else {
            if is_root && matches!(name.as_str(), "apiVersion" | "kind") {
                *json::slot(field, &["type"]) = "string".into();
            }
            make_structural(field, false, keeps_unknown);
        }
    }
}

/// Since 1.18 a list's keys must be required or have a default. Older generators left a port's `protocol` with neither.
fn has_optional_key(array: &Value) -> bool {
    let item = &array["items"];
    let is_required = |key: &str| texts(&item["required"]).any(|required| required == key);
    texts(&array[MAP_KEYS]).any(|key| !is_required(key) && item["properties"][key]["default"].is_null())
}

/// Branches that only list required fields are allowed in a structural schema.
fn only_requires(junction: &Value) -> bool {
    let branches = junction.as_array().map_or(std::slice::from_ref(junction), Vec::as_slice);
    branches.iter().all(|branch| json::entries(branch).all(|(keyword, _)| keyword == "required"))
}
