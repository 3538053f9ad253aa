//! Parts of the kinds' schemas.
use serde_json::json;

pub const DURATION: &str = "^([0-9]+h)?([0-9]+m)?([0-9]+s)?$";
pub const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
pub const DNS_NAME: &str = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$";

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A Kubernetes type that is passed through. The API server checks it in the object that it ends up in.
pub fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// It keeps unknown fields, since pruning a misspelt one would leave a selector of everything.
pub fn label_selector(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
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

pub fn any_objects(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "array", "items": any_object(generator)})
}

pub fn any_value(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}
