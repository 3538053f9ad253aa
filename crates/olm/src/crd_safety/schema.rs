//! The ways in which one OpenAPI schema accepts or keeps less than another.

use std::fmt;

use ferry_oci::Reference;
use ferry_report::some_of;
use serde_json::Value;

use crate::json::{entries, list, text, texts};

const LOWER_BOUNDS: [&str; 4] = ["minimum", "minLength", "minItems", "minProperties"];
const UPPER_BOUNDS: [&str; 4] = ["maximum", "maxLength", "maxItems", "maxProperties"];
/// Unsafe to turn on.
const RESTRICTIONS: [&str; 4] =
    ["exclusiveMinimum", "exclusiveMaximum", "uniqueItems", "x-kubernetes-embedded-resource"];
/// Unsafe to turn off.
const ALLOWANCES: [&str; 3] = ["nullable", "x-kubernetes-preserve-unknown-fields", "x-kubernetes-int-or-string"];
/// Unsafe to add or change, since whether the new value accepts more cannot be told.
const OPAQUE: [&str; 5] = ["pattern", "multipleOf", "oneOf", "allOf", "not"];
/// Formats that refuse no value of their type.
const WIDEST_FORMATS: [&str; 4] = ["", "int64", "double", "password"];

pub(super) struct Change {
    path: String,
    what: String,
    pub is_removal: bool,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", if self.path.is_empty() { "." } else { &self.path }, self.what)
    }
}

pub(super) fn compare(old: &Value, new: &Value) -> Vec<Change> {
    let mut changes = Vec::new();
    descend("", old, new, &mut changes);
    changes
}

fn descend(path: &str, old: &Value, new: &Value, changes: &mut Vec<Change>) {
    let change = |what, is_removal| Change { path: path.to_owned(), what, is_removal };
    if !old.is_object() {
        return;
    }
    if !new.is_object() {
        return changes.push(change("is removed".to_owned(), true));
    }
    if old["type"] != new["type"] {
        let name = |schema| Some(text(schema)).filter(|name| !name.is_empty()).unwrap_or("none");
        return changes
            .push(change(format!("changes its type from {} to {}", name(&old["type"]), name(&new["type"])), false));
    }
    changes.extend(
        [bounds(old, new), values(old, new), rules(old, new)].concat().into_iter().map(|what| change(what, false)),
    );
    for (name, field) in entries(&old["properties"]) {
        descend(&format!("{path}.{name}"), field, &new["properties"][name], changes);
    }
    descend(&format!("{path}[]"), &old["items"], &new["items"], changes);
    if new["additionalProperties"] != true {
        descend(&format!("{path}.*"), &old["additionalProperties"], &new["additionalProperties"], changes);
    }
}

fn added<'a>(old: &'a Value, new: &'a Value) -> Vec<&'a Value> {
    list(new).iter().filter(|item| !list(old).contains(item)).collect()
}

fn bounds(old: &Value, new: &Value) -> Vec<String> {
    let lower = LOWER_BOUNDS.map(|key| (key, 1.0, if key == "minimum" { f64::NEG_INFINITY } else { 0.0 }));
    let upper = UPPER_BOUNDS.map(|key| (key, -1.0, f64::INFINITY));
    let tightened = lower.into_iter().chain(upper).filter(|&(key, direction, unset)| {
        let value = |schema: &Value| schema[key].as_f64().unwrap_or(unset) * direction;
        value(new) > value(old)
    });
    let describe = |(key, ..): (&str, f64, f64)| match &old[key] {
        Value::Null => format!("gains `{key}: {}`", new[key]),
        before => format!("changes `{key}` from {before} to {}", new[key]),
    };
    tightened.map(describe).collect()
}

fn values(old: &Value, new: &Value) -> Vec<String> {
    let mut changes = Vec::new();
    let required = added(&old["required"], &new["required"]);
    if !required.is_empty() {
        changes.push(format!("now requires {}", some_of(required, 10)));
    }
    match (list(&old["enum"]), list(&new["enum"]), added(&new["enum"], &old["enum"])) {
        (_, [], _) => {}
        ([], allowed, _) => changes.push(format!("now allows only {}", some_of(allowed, 10))),
        (_, _, lost) if !lost.is_empty() => changes.push(format!("no longer allows {}", some_of(lost, 10))),
        _ => {}
    }
    match (&old["default"], &new["default"]) {
        (before, after) if same_default(before, after) => {}
        (Value::Null, after) => changes.push(format!("gains the default {after}")),
        (before, Value::Null) => changes.push(format!("loses the default {before}")),
        (before, after) => changes.push(format!("changes its default from {before} to {after}")),
    }
    changes
}

/// An empty string reads as no value does. An image in a default moves with each release, and with the mirror.
pub(super) fn same_default(old: &Value, new: &Value) -> bool {
    let is_image = |text: &str| {
        Reference::names_host(text)
            && text.parse::<Reference>().is_ok_and(|r| r.tag().is_some() || r.digest().is_some())
    };
    match (old, new) {
        (Value::Null, Value::String(text)) | (Value::String(text), Value::Null) => text.is_empty(),
        (Value::String(a), Value::String(b)) => a == b || (is_image(a) && is_image(b)),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_default(a, b)),
        (Value::Object(a), Value::Object(b)) => a.keys().chain(b.keys()).all(|key| same_default(&old[key], &new[key])),
        _ => old == new,
    }
}

fn rules(old: &Value, new: &Value) -> Vec<String> {
    let turned_on = RESTRICTIONS.iter().filter(|key| old[key] != true && new[key] == true);
    let turned_off = ALLOWANCES.iter().filter(|key| old[key] == true && new[key] != true);
    let mut changes: Vec<_> =
        turned_on.map(|key| format!("gains `{key}`")).chain(turned_off.map(|key| format!("loses `{key}`"))).collect();

    let same_items =
        |key| old[key].is_array() && added(&old[key], &new[key]).is_empty() && added(&new[key], &old[key]).is_empty();
    let mut changed: Vec<_> =
        OPAQUE.into_iter().filter(|key| !new[key].is_null() && old[key] != new[key] && !same_items(*key)).collect();
    // controller-gen spells out int-or-string as an `anyOf`.
    let is_limited = !new["anyOf"].is_null() && new["x-kubernetes-int-or-string"] != true;
    if is_limited && (old["anyOf"].is_null() || !added(&new["anyOf"], &old["anyOf"]).is_empty()) {
        changed.push("anyOf");
    }
    if old["format"] != new["format"] && !WIDEST_FORMATS.contains(&text(&new["format"])) {
        changed.push("format");
    }
    if old["additionalProperties"] == true && new["additionalProperties"] != true {
        changed.push("additionalProperties");
    }
    changes.extend(
        changed
            .into_iter()
            .map(|key| format!("{} `{key}: {}`", if old[key].is_null() { "gains" } else { "changes to" }, new[key])),
    );

    let (kind, keys) = ("x-kubernetes-list-type", "x-kubernetes-list-map-keys");
    let loses_key = texts(&old[keys]).any(|key| !texts(&new[keys]).any(|other| other == key));
    if matches!(text(&new[kind]), "set" | "map") && (old[kind] != new[kind] || loses_key) {
        changes.push(format!("becomes a {} whose items must differ", text(&new[kind])));
    }
    let rule = |validation: &Value| text(&validation["rule"]).split_whitespace().collect::<Vec<_>>().join(" ");
    let known: Vec<_> = list(&old["x-kubernetes-validations"]).iter().map(rule).collect();
    let gained = list(&new["x-kubernetes-validations"]).iter().map(rule).filter(|rule| !known.contains(rule));
    changes.extend(gained.map(|rule| format!("gains the rule `{rule}`")));
    changes
}
