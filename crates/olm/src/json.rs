//! Reading and editing untyped Kubernetes objects. A value of the wrong shape reads as empty, and nothing panics.

use serde_json::{Map, Value};

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn texts(value: &Value) -> impl Iterator<Item = &str> {
    list(value).iter().filter_map(Value::as_str)
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The items of the list at a JSON pointer.
pub(crate) fn items_mut<'a>(value: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

/// The place at `path`, with mappings made on the way where there are none.
pub fn slot<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |value, key| {
        if !value.is_object() {
            *value = Value::Object(Map::new());
        }
        &mut value[*key]
    })
}

/// Edits the list under `key`, which is left out if it ends up empty.
pub fn edit_list(parent: &mut Value, key: &str, edit: impl FnOnce(&mut Vec<Value>)) {
    let mut items = match take(parent, key) {
        Value::Array(items) => items,
        _ => Vec::new(),
    };
    edit(&mut items);
    if !items.is_empty() {
        *slot(parent, &[key]) = Value::Array(items);
    }
}

/// Removes a key, and gives null if it was not there.
pub(crate) fn take(parent: &mut Value, key: &str) -> Value {
    parent.as_object_mut().and_then(|map| map.remove(key)).unwrap_or_default()
}

pub(crate) fn kind(object: &Value) -> &str {
    text(&object["kind"])
}

pub(crate) fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// The API group, which is empty for the core group.
pub(crate) fn group(object: &Value) -> &str {
    text(&object["apiVersion"]).rsplit_once('/').map_or("", |(group, _)| group)
}

/// `Kind/name`, as messages name an object.
pub(crate) fn label(object: &Value) -> String {
    format!("{}/{}", kind(object), name(object))
}
