//! Where a resource would get another default.

use std::collections::HashMap;

use serde_json::Value;

use super::path::Path;
use super::pruning::{field_schema, fill_defaults, is_same, prune};
use super::schema::same_default;
use crate::json::{entries, list, text, texts};

/// `resource` is as the `old` schema stores it.
pub(super) fn changes(resource: &Value, old: &Value, new: &Value) -> Vec<String> {
    let owners = Owners::Of(list(&resource["metadata"]["managedFields"]).iter().map(|it| &it["fieldsV1"]).collect());
    let mut found = Vec::new();
    descend(Path::ROOT, resource, old, new, &owners, &mut found);
    found
}

/// Takes out each field that has its default, if that is one of the `chosen` values.
pub(super) fn remove(value: &mut Value, schema: &Value, chosen: &impl Fn(&Value) -> bool) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| remove(item, &schema["items"], chosen)),
        Value::Object(fields) => fields.retain(|name, field| {
            let inner = field_schema(schema, name);
            let is_default = !inner["default"].is_null() && chosen(field) && is_same(field, &default_of(inner));
            remove(field, inner, chosen);
            !is_default
        }),
        _ => {}
    }
}

/// With the defaults of the fields inside it.
fn default_of(schema: &Value) -> Value {
    let mut default = schema["default"].clone();
    fill_defaults(&mut default, schema);
    default
}

fn descend(path: Path, value: &Value, old: &Value, new: &Value, owners: &Owners, found: &mut Vec<String>) {
    if !old.is_object() || !new.is_object() {
        return;
    }
    for (at, (item, owners)) in list(value).iter().zip(owners.of_items(list(value), old)).enumerate() {
        descend(path.item(at), item, &old["items"], &new["items"], &owners, found);
    }
    let Some(fields) = value.as_object() else { return };
    for (name, after) in entries(&new["properties"]).filter(|(_, it)| !same_default(&Value::Null, &it["default"])) {
        let is_unset = fields.get(name).is_none_or(|it| it.is_null() && after["nullable"] != true);
        if is_unset && old["properties"][name].is_object() {
            found.push(format!("`{}` is not set, and would get a default", path.field(name)));
        }
    }
    for (name, field) in fields {
        let (before, after) = (field_schema(old, name), field_schema(new, name));
        let (here, owners) = (path.field(name), owners.of_field(name, old));
        if owners.is_nobody() && after.is_object() && is_outdated_default(here, field, before, after) {
            let fate = if after["default"].is_null() { "go" } else { "change" };
            found.push(format!("`{here}` relies on a default that would {fate}"));
        } else {
            descend(here, field, before, after, &owners, found);
        }
    }
}

fn is_outdated_default(path: Path, value: &Value, old: &Value, new: &Value) -> bool {
    if old["default"].is_null() || same_default(&old["default"], &new["default"]) {
        return false;
    }
    // What the default says of fields that are new does not count.
    let mut next = default_of(new);
    prune(path, &mut next, old, false, &mut |_, _| ());
    is_same(value, &default_of(old)) && !same_default(value, &next)
}

/// Who has set a value, by `metadata.managedFields`.
enum Owners<'a> {
    /// Each manager's `fieldsV1` at this place.
    Of(Vec<&'a Value>),
    /// It is inside an atomic list or map that somebody has set.
    OfTheWhole,
}

impl<'a> Owners<'a> {
    fn is_nobody(&self) -> bool {
        matches!(self, Self::Of(sets) if sets.is_empty())
    }

    fn of_field(&self, name: &str, parent: &Value) -> Self {
        match self {
            Self::Of(sets) if sets.is_empty() || parent["x-kubernetes-map-type"] != "atomic" => {
                Self::Of(sets.iter().filter_map(|set| set.get(format!("f:{name}"))).collect())
            }
            _ => Self::OfTheWhole,
        }
    }

    fn of_items(&self, items: &[Value], schema: &Value) -> Vec<Self> {
        let sets = match self {
            Self::Of(sets) if sets.is_empty() || text(&schema["x-kubernetes-list-type"]) == "map" => sets,
            _ => return items.iter().map(|_| Self::OfTheWhole).collect(),
        };
        let identity =
            |item: &Value| Vec::from_iter(texts(&schema["x-kubernetes-list-map-keys"]).map(|key| item[key].clone()));
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for (key, set) in sets.iter().flat_map(|set| entries(set)) {
            if let Some(key) = key.strip_prefix("k:").and_then(|key| serde_json::from_str(key).ok()) {
                by_key.entry(identity(&key)).or_default().push(set);
            }
        }
        items.iter().map(|item| Self::Of(by_key.get(&identity(item)).cloned().unwrap_or_default())).collect()
    }
}
