//! An admin's patches to rendered objects.

use ferry_report::some_of;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::fields::{self, Type};
use super::kinds;
use crate::json::{self, text};
use crate::yaml;

const DIRECTIVE: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    target: Target,
    /// A strategic merge patch, the operations of a JSON patch, or the YAML of either.
    patch: Value,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Target {
    kind: String,
    /// Without one, each object of the kind.
    name: Option<String>,
}

impl Patch {
    /// The error says why it matches nothing, or what it would break.
    pub fn apply(&self, objects: &mut [Value]) -> Result<(), String> {
        let (Target { kind, name }, patch) = (&self.target, self.parsed()?);
        let is_target =
            |object: &Value| json::kind(object) == kind && name.as_ref().is_none_or(|it| it == json::name(object));
        if !objects.iter().any(is_target) {
            let same_kind = Vec::from_iter(objects.iter().filter(|it| json::kind(it) == kind).map(json::name));
            let kinds = std::collections::BTreeSet::from_iter(objects.iter().map(json::kind));
            return Err(match name.as_ref().filter(|_| !same_kind.is_empty()) {
                Some(name) => format!("there is no {kind} `{name}`, only {}", some_of(same_kind, 10)),
                None => format!("there is no {kind}, only {}", some_of(kinds, 20)),
            });
        }
        objects.iter_mut().filter(|object| is_target(object)).try_for_each(|object| {
            let label = json::label(object);
            apply_to(object, &patch).map_err(|fault| format!("{label}: {fault}"))
        })
    }

    fn parsed(&self) -> Result<Value, String> {
        let Some(written) = self.patch.as_str() else { return Ok(self.patch.clone()) };
        let documents = yaml::parse_all(written.as_bytes()).map_err(|error| format!("it is not YAML: {error}"))?;
        <[Value; 1]>::try_from(documents).map(|[only]| only).map_err(|_| "it must be one YAML document".to_owned())
    }
}

fn apply_to(object: &mut Value, patch: &Value) -> Result<(), String> {
    let identity = |it: &Value| {
        ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"].map(|at| it.pointer(at).cloned())
    };
    let (before, ignored, shape) = (identity(object), unapplied(object), Type::of(object));
    match patch {
        Value::Array(_) => {
            let operations =
                json_patch::Patch::deserialize(patch).map_err(|error| format!("it is no JSON patch: {error}"))?;
            // A few copies of an object into itself would fill the memory.
            if operations.iter().any(|it| matches!(it, json_patch::PatchOperation::Copy(_))) {
                return Err("`copy` is not supported; use `add` with the value".to_owned());
            }
            json_patch::patch(object, &operations).map_err(|error| error.to_string())?;
        }
        Value::Object(_) => merge(object, patch, shape)?,
        _ => return Err("a patch is a mapping, or a list of JSON patch operations".to_owned()),
    }
    if identity(object) != before {
        return Err("a patch cannot change `apiVersion`, `kind`, the name or the namespace".to_owned());
    }
    if let Some((field, _)) = unapplied(object).into_iter().find(|it| !ignored.contains(it)) {
        return Err(format!("`{field}` cannot be patched"));
    }
    let mut findings = Vec::new();
    fields::conform(object, &mut findings);
    let pod = &kinds::pod_template(object).and_then(|at| object.pointer(at)).unwrap_or(&Value::Null)["spec"];
    let containers = || kinds::containers(pod);
    if let Some(stranger) = containers().find(|it| it["image"].is_null()) {
        let own = containers().filter(|it| !it["image"].is_null()).map(|it| text(&it["name"]));
        return Err(format!("there is no container `{}`, only {}", text(&stranger["name"]), some_of(own, 10)));
    }
    let faults = Vec::from_iter(findings.into_iter().flat_map(|finding| finding.causes));
    if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
}

/// The fields that the installer leaves out.
fn unapplied(object: &Value) -> Vec<(String, Value)> {
    let others = json::entries(&object["metadata"])
        .filter(|(key, _)| !["name", "namespace", "labels", "annotations"].contains(&key.as_str()));
    let status = object.get("status").map(|status| ("status".to_owned(), status.clone()));
    others.map(|(key, value)| (format!("metadata.{key}"), value.clone())).chain(status).collect()
}

/// A list is merged by the keys that Kubernetes gives it. Any other list is replaced.
fn merge(value: &mut Value, patch: &Value, shape: Type) -> Result<(), String> {
    match patch {
        Value::Object(changes) => merge_fields(value, changes, shape),
        Value::Array(changes) => merge_items(value, changes, shape),
        _ => {
            value.clone_from(patch);
            Ok(())
        }
    }
}

fn merge_fields(value: &mut Value, changes: &Map<String, Value>, shape: Type) -> Result<(), String> {
    let mut fields = match (value.take(), changes.get(DIRECTIVE).map(text)) {
        (Value::Object(fields), None | Some("merge")) => fields,
        (_, None | Some("merge" | "replace")) => Map::new(),
        (_, Some(other)) => return Err(format!("`{DIRECTIVE}: {other}` is not possible there")),
    };
    if let Some(kept) = changes.get(RETAIN_KEYS) {
        fields.retain(|key, _| json::texts(kept).any(|it| it == key));
    }
    for (key, change) in changes.iter().filter(|(key, _)| ![DIRECTIVE, RETAIN_KEYS].contains(&key.as_str())) {
        if key.starts_with("$setElementOrder/") || key.starts_with("$deleteFromPrimitiveList/") {
            return Err(format!("`{key}` is not supported; use a JSON patch"));
        }
        match change.is_null() || change[DIRECTIVE] == "delete" {
            true if shape.lacks(key) && !fields.contains_key(key) => {
                return Err(format!("there is no field `{key}` to remove"));
            }
            true => drop(fields.remove(key)),
            false => merge(fields.entry(key).or_insert(Value::Null), change, shape.field(key))?,
        }
    }
    *value = fields.into();
    Ok(())
}

fn merge_items(value: &mut Value, changes: &[Value], shape: Type) -> Result<(), String> {
    let (shape, keys) = shape.items();
    let replaces = |change: &Value| change[DIRECTIVE] == "replace" && json::entries(change).count() == 1;
    let mut items = match value.take() {
        Value::Array(items) if !keys.is_empty() && !changes.iter().any(replaces) => items,
        _ => Vec::new(),
    };
    for change in changes.iter().filter(|change| !replaces(change)) {
        let at = match keys {
            [] => None,
            ["."] => items.iter().position(|item| item == change),
            [key, ..] if change[key].is_null() => return Err(format!("an item of a list lacks its `{key}`")),
            // A port's protocol may be left out.
            [key, others @ ..] => items.iter().position(|item| {
                let agrees =
                    |key: &&str| [&item[key], &change[key]].contains(&&Value::Null) || item[key] == change[key];
                item[key] == change[key] && others.iter().all(agrees)
            }),
        };
        match (at, change[DIRECTIVE] == "delete") {
            (Some(at), true) => drop(items.remove(at)),
            (None, true) => return Err(format!("there is no item to delete for {change}")),
            (Some(at), false) => merge(&mut items[at], change, shape)?,
            (None, false) => {
                let mut item = Value::Null;
                merge(&mut item, change, shape)?;
                items.push(item);
            }
        }
    }
    *value = items.into();
    Ok(())
}
