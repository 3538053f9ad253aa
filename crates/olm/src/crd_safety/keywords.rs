//! What the API server refuses in a resource, apart from CEL rules.
//!
//! A JSON Schema library would not do: Kubernetes has its own keywords, formats, patterns and arithmetic.

use std::cmp::Ordering;
use std::collections::HashSet;

use serde_json::{Map, Number, Value};

use super::formats::{self, matches};
use super::path::Path;
use super::pattern::Patterns;
use super::pruning::{field_schema, is_embedded, is_same};
use crate::json::{entries, list, text, texts};
use crate::render::{is_label, is_subdomain};

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Refusal {
    pub path: String,
    pub why: String,
    /// If not, ferry could not tell.
    pub is_certain: bool,
}

/// `resource` is pruned and defaulted already.
pub(super) fn refusals(resource: &Value, schema: &Value, patterns: &Patterns) -> Vec<Refusal> {
    let mut validator = Validator { patterns, found: Vec::new() };
    validator.check(Path::ROOT, resource, schema);
    validator.found
}

struct Validator<'a> {
    patterns: &'a Patterns,
    found: Vec<Refusal>,
}

impl Validator<'_> {
    fn refuse(&mut self, path: Path, why: impl Into<String>) {
        self.found.push(Refusal { path: path.to_string(), why: why.into(), is_certain: true });
    }

    fn check(&mut self, path: Path, value: &Value, schema: &Value) {
        if !schema.is_object() {
            return;
        }
        let kind =
            if schema["x-kubernetes-int-or-string"] == true { "integer or string" } else { text(&schema["type"]) };
        if !(is_of_type(value, kind) || value.is_null() && schema["nullable"] == true) {
            return self.refuse(path, format!("is not of type {kind}"));
        }
        // Even where null is allowed, and listed.
        let allowed = list(&schema["enum"]);
        if !allowed.is_empty() && (value.is_null() || !allowed.iter().any(|it| is_same(it, value))) {
            self.refuse(path, "is none of the allowed values");
        }
        match value {
            Value::Null => return,
            Value::Bool(_) => {}
            Value::Number(number) => self.number(path, number, schema),
            Value::String(text) => self.string(path, text, schema),
            Value::Array(items) => self.array(path, items, schema),
            Value::Object(fields) => self.object(path, fields, schema),
        }
        self.alternatives(path, value, schema);
    }

    fn alternatives(&mut self, path: Path, value: &Value, schema: &Value) {
        list(&schema["allOf"]).iter().for_each(|part| self.check(path, value, part));
        let not = schema.get("not").filter(|it| it.is_object()).map_or(&[][..], std::slice::from_ref);
        let (any, one) = (list(&schema["anyOf"]), list(&schema["oneOf"]));
        for (key, parts, wanted) in [("anyOf", any, 1..=usize::MAX), ("oneOf", one, 1..=1), ("not", not, 0..=0)] {
            let mut fitting = 0;
            for part in parts {
                let mut inner = Validator { patterns: self.patterns, found: Vec::new() };
                inner.check(path, value, part);
                fitting += usize::from(inner.found.is_empty());
                self.found.extend(inner.found.into_iter().filter(|it| !it.is_certain));
            }
            if !parts.is_empty() && !wanted.contains(&fitting) {
                self.refuse(path, format!("does not meet the schema's `{key}`"));
            }
        }
    }

    fn number(&mut self, path: Path, number: &Number, schema: &Value) {
        let (float, integer) = (number.as_f64().unwrap_or_default(), number.as_i64());
        let bounds =
            [("minimum", "exclusiveMinimum", Ordering::Less), ("maximum", "exclusiveMaximum", Ordering::Greater)];
        for (key, exclusive, beyond) in bounds {
            let Some(bound) = schema[key].as_f64() else { continue };
            // For a whole number, the API server cuts the fraction off the bound, and off the factor below.
            let order = integer.map_or(float.partial_cmp(&bound), |it| Some(it.cmp(&(bound as i64))));
            if order == Some(beyond) || (order == Some(Ordering::Equal) && schema[exclusive] == true) {
                self.refuse(path, format!("is outside the {key}"));
            }
        }
        if let Some(factor) = schema["multipleOf"].as_f64() {
            let times = float / factor;
            let is_near = (times - times.round()).abs() <= times.abs() * 1e-9;
            if !integer.map_or(is_near, |it| it.checked_rem(factor as i64) == Some(0)) {
                self.refuse(path, format!("is no multiple of {factor}"));
            }
        }
        // Kubernetes 1.34 lets these pass, but later ones do not, and the operator could not read the number.
        let range = match (text(&schema["type"]), text(&schema["format"])) {
            ("integer", "int32") => f64::from(i32::MIN)..=f64::from(i32::MAX),
            ("number", "float") => f64::from(f32::MIN)..=f64::from(f32::MAX),
            _ => return,
        };
        if !range.contains(&float) {
            self.refuse(path, format!("does not have the format {}", text(&schema["format"])));
        }
    }

    fn size(&mut self, path: Path, size: usize, schema: &Value, of: &str) {
        for (key, beyond) in [(format!("min{of}"), Ordering::Less), (format!("max{of}"), Ordering::Greater)] {
            if schema[&key].as_f64().is_some_and(|bound| (size as f64).total_cmp(&bound) == beyond) {
                self.refuse(path, format!("does not meet `{key}: {}`", schema[&key]));
            }
        }
    }

    fn string(&mut self, path: Path, value: &str, schema: &Value) {
        self.size(path, value.chars().count(), schema, "Length");
        let format = text(&schema["format"]);
        if schema["x-kubernetes-int-or-string"] != true && !formats::accepts(format, value) {
            self.refuse(path, format!("does not have the format {format}"));
        }
        let Some(pattern) = schema["pattern"].as_str() else { return };
        match self.patterns.get(pattern) {
            Some(regex) if regex.is_match(value) => {}
            Some(_) => self.refuse(path, format!("does not match `{pattern}`")),
            None => {
                let why = format!("must match `{pattern}`, which ferry cannot evaluate");
                self.found.push(Refusal { path: path.to_string(), why, is_certain: false });
            }
        }
    }

    fn array(&mut self, path: Path, items: &[Value], schema: &Value) {
        self.size(path, items.len(), schema, "Items");
        let (kind, mut seen) = (text(&schema["x-kubernetes-list-type"]), HashSet::new());
        for (at, item) in items.iter().enumerate() {
            self.check(path.item(at), item, &schema["items"]);
            let identity = match kind {
                "map" => texts(&schema["x-kubernetes-list-map-keys"]).map(|key| item.get(key)).collect(),
                _ if kind == "set" || schema["uniqueItems"] == true => vec![Some(item)],
                _ => continue,
            };
            if !seen.insert(identity) {
                self.refuse(path.item(at), "repeats an earlier item, in a list whose items must differ");
            }
        }
    }

    fn object(&mut self, path: Path, fields: &Map<String, Value>, schema: &Value) {
        self.size(path, fields.len(), schema, "Properties");
        for name in texts(&schema["required"]).filter(|name| !fields.contains_key(*name)) {
            self.refuse(path.field(name), "is required");
        }
        for (name, field) in fields {
            match field_schema(schema, name) {
                Value::Bool(false) => self.refuse(path.field(name), "is not allowed"),
                inner => self.check(path.field(name), field, inner),
            }
        }
        if is_embedded(schema) && !path.is_root() {
            self.embedded(path, fields);
        }
    }

    fn embedded(&mut self, path: Path, fields: &Map<String, Value>) {
        let field = |name| fields.get(name).unwrap_or(&Value::Null);
        let (version, kind) = (text(field("apiVersion")), text(field("kind")).to_lowercase());
        let valid = [
            ("apiVersion", !version.is_empty() && version.matches('/').count() < 2),
            ("kind", is_label(&kind) && kind.starts_with(char::is_alphabetic)),
            ("metadata", is_object_meta(field("metadata"))),
        ];
        for (name, _) in valid.into_iter().filter(|(_, is_valid)| !is_valid) {
            self.refuse(path.field(name), "is missing or not valid in an embedded resource");
        }
    }
}

fn is_of_type(value: &Value, kind: &str) -> bool {
    let is_exact = |number: f64| number.fract() == 0.0 && number.abs() < 2_f64.powi(53);
    match kind {
        "" => true,
        "array" => value.is_array(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_i64() || value.as_f64().is_some_and(is_exact),
        "integer or string" => value.is_string() || is_of_type(value, "integer"),
        "number" => value.is_number(),
        "object" => value.is_object(),
        "string" => value.is_string(),
        _ => false,
    }
}

fn is_object_meta(metadata: &Value) -> bool {
    let is_word = |word: &str| word.len() <= 63 && matches(r"^[[:alnum:]]([\w.-]*[[:alnum:]])?$", word);
    let is_key =
        |key: &str| key.split_once('/').map_or(is_word(key), |(host, name)| is_subdomain(host) && is_word(name));
    let is_valid = |(name, value): (&String, &Value)| match (name.as_str(), value) {
        (_, Value::Null) => true,
        ("name", Value::String(name)) => !name.contains(['/', '%']) && name != "." && name != "..",
        ("generateName", Value::String(name)) => !name.contains(['/', '%']),
        ("namespace", Value::String(name)) => name.is_empty() || is_label(name),
        ("labels", Value::Object(labels)) => labels
            .iter()
            .all(|(key, value)| is_key(key) && value.as_str().is_some_and(|it| it.is_empty() || is_word(it))),
        ("annotations", Value::Object(all)) => {
            all.iter().all(|(key, it)| is_key(&key.to_lowercase()) && it.is_string())
        }
        ("finalizers", Value::Array(names)) => names.iter().all(|name| is_key(text(name))),
        ("ownerReferences", Value::Array(owners)) => {
            owners.iter().all(|it| ["apiVersion", "kind", "name", "uid"].iter().all(|key| !text(&it[key]).is_empty()))
        }
        ("name" | "generateName" | "namespace" | "labels" | "annotations" | "finalizers" | "ownerReferences", _) => {
            false
        }
        _ => true,
    };
    (metadata.is_null() || metadata.is_object()) && entries(metadata).all(is_valid)
}
