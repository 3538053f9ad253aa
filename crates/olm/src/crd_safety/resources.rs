//! Whether a custom resource that exists survives the new schema of its CRD.

use std::collections::BTreeSet;

use jsonschema::{PatternOptions, Validator};
use serde_json::{Map, Value, json};

use super::{storage_version, version};
use crate::json::{self, entries, list, text};

/// Copied as they are. CEL rules are not among them: [`super::check`] refuses each new one.
const CONSTRAINTS: [&str; 15] = [
    "type",
    "required",
    "enum",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
    "uniqueItems",
];
/// Those that the API server and the validator read alike.
const FORMATS: [&str; 4] = ["date-time", "date", "ipv4", "ipv6"];
/// The API server keeps these in a resource, whatever its schema says.
const OWN_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// Judges the resources of one version of a CRD.
pub struct ResourceCheck<'a> {
    /// The version in which they are read.
    pub version: &'a str,
    old: Schema<'a>,
    new: Schema<'a>,
    across_versions: bool,
}

impl<'a> ResourceCheck<'a> {
    /// For two `openAPIV3Schema` values. `None` if they are equal.
    pub fn between(version: &'a str, old: &'a Value, new: &'a Value) -> Option<Self> {
        (old != new).then(|| Self { version, old: Schema::new(old), new: Schema::new(new), across_versions: false })
    }

    /// The schemas are of two API versions with no webhook between them.
    pub fn across_versions(self) -> Self {
        Self { across_versions: true, ..self }
    }

    /// One for each served version of `old` whose resources would meet another schema under `new`.
    pub fn all(old: &'a Value, new: &'a Value) -> Vec<Self> {
        let converts = new["spec"]["conversion"]["strategy"] == "Webhook";
        let served = list(&old["spec"]["versions"]).iter().filter(|version| version["served"] == true);
        let mut checks = Vec::new();
        for name in served.map(|version| text(&version["name"])) {
            // With no webhook, what is stored is taken as it is for the version that is stored next.
            let stored_next = storage_version(new).filter(|_| !converts && storage_version(old) == Some(name));
            for target in BTreeSet::from_iter(stored_next.into_iter().chain([name])) {
                let schemas = version(old, name).zip(version(new, target));
                checks.extend(schemas.and_then(|(old, new)| Self::between(name, old, new)));
            }
        }
        checks
    }

    /// What the new schema would refuse in `resource` or drop from it, and the old one does not. No value is quoted.
    pub fn faults(&self, resource: &Value) -> Vec<String> {
        let mut faults = self.new.faults(resource);
        let _ = self.across_versions;
        if !faults.is_empty() {
            let known = self.old.faults(resource);
            faults.retain(|fault| !known.contains(fault));
        }
        faults
    }
}

struct Schema<'a> {
    open_api: &'a Value,
    validator: Option<Validator>,
}

impl<'a> Schema<'a> {
    fn new(open_api: &'a Value) -> Self {
        let options = jsonschema::draft4::options().with_pattern_options(PatternOptions::regex());
        let validator = options.should_validate_formats(true).build(&to_draft4(open_api)).ok();
        Self { open_api, validator }
    }

    fn faults(&self, resource: &Value) -> Vec<String> {
        let (mut resource, mut faults) = (resource.clone(), Vec::new());
        read_as_the_server("", &mut resource, self.open_api, &mut faults);
        let Some(validator) = &self.validator else { return vec!["`.`: ferry cannot read the schema".to_owned()] };
        faults.extend(validator.iter_errors(&resource).map(|error| {
            let path = error.instance_path().to_string().replace('/', ".");
            format!("`{}`: {}", if path.is_empty() { "." } else { &path }, error.masked())
        }));
        faults
    }
}

/// Keeps only known keywords, so a schema cannot refer to anything outside itself.
fn to_draft4(schema: &Value) -> Value {
    let is_kept = |key: &str, value: &Value| match key {
        "format" => FORMATS.contains(&text(value)),
        "pattern" => is_usable_pattern(value),
        _ => CONSTRAINTS.contains(&key) && *value != json!([]) && *value != "" && *value != false,
    };
    let kept = entries(schema).filter(|(key, value)| is_kept(key, value));
    let mut draft: Map<_, _> = kept.map(|(key, value)| (key.clone(), value.clone())).collect();
    if let Some(required) = draft.get_mut("required") {
        *required = json!(BTreeSet::from_iter(json::texts(required)));
    }
    for key in ["items", "additionalProperties", "not"].into_iter().filter(|key| schema[key].is_object()) {
        draft.insert(key.into(), to_draft4(&schema[key]));
    }
    for key in ["allOf", "anyOf", "oneOf"].into_iter().filter(|key| !list(&schema[key]).is_empty()) {
        draft.insert(key.into(), list(&schema[key]).iter().map(to_draft4).collect());
    }
    let properties = entries(&schema["properties"]).map(|(name, field)| (name.clone(), to_draft4(field)));
    draft.insert("properties".into(), Value::Object(properties.collect()));
    if schema["x-kubernetes-int-or-string"] == true {
        draft.insert("type".into(), json!(["integer", "string"]));
    }
    if schema["nullable"] == true { json!({"anyOf": [{"type": "null"}, draft]}) } else { draft.into() }
}

/// Go's dialect has a few forms that the validator's lacks.
fn is_usable_pattern(pattern: &Value) -> bool {
    let options = jsonschema::draft4::options().with_pattern_options(PatternOptions::regex());
    !text(pattern).contains("[:") && options.build(&json!({"pattern": pattern})).is_ok()
}

/// Fills in defaults and takes out nulls, as happens before validation. Notes the fields that would be dropped.
fn read_as_the_server(path: &str, value: &mut Value, schema: &Value, dropped: &mut Vec<String>) {
    match value {
        Value::Array(items) if schema["items"].is_object() => {
            for (at, item) in items.iter_mut().enumerate() {
                read_as_the_server(&format!("{path}.{at}"), item, &schema["items"], dropped);
            }
        }
        Value::Object(fields) if schema["type"] == "object" => {
            let of = |name: &str| schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
            fields.retain(|name, field| !field.is_null() || of(name)["nullable"] == true);
            for (name, field) in entries(&schema["properties"]).filter(|(_, field)| !field["default"].is_null()) {
                fields.entry(name).or_insert_with(|| field["default"].clone());
            }
            let is_resource = path.is_empty() || schema["x-kubernetes-embedded-resource"] == true;
            for (name, field) in fields.iter_mut().filter(|(name, _)| !is_resource || !OWN_FIELDS.contains(&&name[..]))
            {
                if of(name).is_object() {
                    read_as_the_server(&format!("{path}.{name}"), field, of(name), dropped);
                } else if *of(name) != true && schema["x-kubernetes-preserve-unknown-fields"] != true {
                    dropped.push(format!("`{path}.{name}` would be dropped"));
                }
            }
        }
        _ => {}
    }
}
