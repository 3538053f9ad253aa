//! Users' edits to the ConfigMaps, Secrets and custom resources that a bundle ships.
//!
//! Each such object carries a hash of every value as it was shipped. That tells an edit from a publisher's change, with
//! no record and no earlier bundle.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferry_olm::json::{slot, text};
use ferry_report::some_of;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::managed;
use crate::api::{ObjectId, Problem, Reason, annotation, short_hash};

const SHIPPED: &str = "ferry.airgap/shipped";
/// The API version that the hashes of a custom resource are of.
const SHIPPED_AS: &str = "ferry.airgap/shipped-as";
/// The edits that gave way to the publisher's changes.
pub const REPLACED: &str = "ferry.airgap/replaced-edits";

/// Kubernetes gives all annotations of an object 256 KiB. An edit that does not fit in this stays where it is.
const MOST_SAVED: usize = 128 << 10;

/// By JSON pointer.
type Values<T> = BTreeMap<String, T>;

/// An edit that gave way.
#[derive(Serialize, Deserialize)]
struct Saved {
    value: Value,
    /// The hash of the shipped value that it took the place of. It returns with that, as in a rollback.
    of: String,
}

/// Notes in an object of the bundle what was shipped, if users may edit it.
pub fn mark(object: &mut Value) {
    let id = ObjectId::of(object);
    if !id.is_editable() {
        return;
    }
    // The API server moves these to `data`, where an edit could then not be told from them.
    let plain = object.as_object_mut().filter(|_| id.is_core("Secret")).and_then(|it| it.remove("stringData"));
    for (key, value) in plain.iter().filter_map(Value::as_object).flatten() {
        *slot(object, &["data", key]) = value.as_str().map_or(value.clone(), |it| STANDARD.encode(it).into());
    }
    let hashes = Values::from_iter(values(object).into_iter().map(|(at, value)| (at, short_hash(value))));
    *slot(object, &["metadata", "annotations", SHIPPED]) = json!(hashes).to_string().into();
    if id.is_custom_resource() {
        *slot(object, &["metadata", "annotations", SHIPPED_AS]) = id.api_version.into();
    }
}

pub fn is_marked(live: &ObjectMeta) -> bool {
    annotation(live, SHIPPED).is_some()
}

/// Whether `object` went through [`mark`].
pub fn may_have_edits(object: &Value) -> bool {
    object["metadata"]["annotations"][SHIPPED].is_string()
}

fn noted<T: serde::de::DeserializeOwned>(object: &Value, key: &str) -> Values<T> {
    serde_json::from_str(text(&object["metadata"]["annotations"][key])).unwrap_or_default()
}

/// The content of an object. A list is one value.
fn values(object: &Value) -> Values<&Value> {
    let is_custom = ObjectId::of(object).is_custom_resource();
    let is_content = |key: &str| match is_custom {
        true => !["apiVersion", "kind", "metadata", "status"].contains(&key),
        false => ["data", "binaryData"].contains(&key),
    };
    let below = |at: &str, key: &str| format!("{at}/{}", key.replace('~', "~0").replace('/', "~1"));
    let top = object.as_object().into_iter().flatten().filter(|(key, _)| is_content(key));
    let (mut pending, mut found) = (Vec::from_iter(top.map(|(key, value)| (below("", key), value))), Values::new());
    while let Some((at, value)) = pending.pop() {
        match value {
            Value::Object(fields) => pending.extend(fields.iter().map(|(key, value)| (below(&at, key), value))),
            Value::Null => {}
            value => drop(found.insert(at, value)),
        }
    }
    found
}

fn path(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")).collect()
}

fn named<'a>(pointers: impl IntoIterator<Item = &'a String>) -> String {
    some_of(pointers.into_iter().map(|at| format!("`{}`", path(at).join("."))), 5)
}

/// Whether someone has changed, added or removed the value at `pointer`. The API server's defaults are no edit.
fn is_edited(live: &Value, shipped: &Values<String>, pointer: &str) -> bool {
    let shipped_as = &live["metadata"]["annotations"][SHIPPED_AS];
    let is_converted = shipped_as.is_string() && *shipped_as != live["apiVersion"];
    match (shipped.get(pointer), live.pointer(pointer)) {
        (Some(hash), Some(value)) if *hash == short_hash(value) || !value.is_array() => *hash != short_hash(value),
        (Some(_), None) => !is_converted && !managed::is_applied(live, &path(pointer)),
        (None, None) => false,
        // The field may have had another name.
        (None, Some(value)) if is_converted => {
            !shipped.iter().any(|(at, hash)| live.pointer(at).is_none() && *hash == short_hash(value))
        }
        (_, Some(value)) => {
            // A server-side apply of a Secret's `stringData` is not noted under `data`, where it ends up.
            let spellings = [pointer.to_owned(), pointer.replacen("/data/", "/stringData/", 1)];
            is_converted
                || spellings.iter().any(|at| managed::is_anothers(live, &path(at)))
                || noted::<Vec<Saved>>(live, REPLACED).get(pointer).into_iter().flatten().any(|it| it.value == *value)
        }
    }
}

/// Whether a user or the operator has changed the content of an object.
pub fn is_filled_in(live: &Value) -> bool {
    // The cluster fills these, and would do so again.
    let is_clusters = live["type"] == "kubernetes.io/service-account-token"
        || !live["metadata"]["labels"]["config.openshift.io/inject-trusted-cabundle"].is_null()
        || !live["metadata"]["annotations"]["service.beta.openshift.io/inject-cabundle"].is_null();
    let shipped = noted(live, SHIPPED);
    let is_changed = values(live).keys().chain(shipped.keys()).any(|at| is_edited(live, &shipped, at));
    !is_clusters && (is_changed || live["metadata"]["annotations"][REPLACED].is_string())
}

/// What the status says of an object whose shipped values were edited.
pub fn notice(live: &Value) -> Option<Problem> {
    let shipped = noted(live, SHIPPED);
    let edited = Vec::from_iter(shipped.keys().filter(|at| is_edited(live, &shipped, at)));
    let message = format!("the edit of {} is kept in place of what the operator ships.", named(edited.iter().copied()));
    (!edited.is_empty()).then(|| Problem::new(Reason::Edited, message).on(ObjectId::of(live)))
}

/// Puts the edits of `live` into `object`. With `is_update`, a value that the publisher has changed wins, except in a
/// Secret, and the edit is saved in an annotation. Returns those fields, if there are any.
pub fn carry_over(object: &mut Value, live: &Value, is_update: bool) -> Option<String> {
    let (before, now) = (noted::<String>(live, SHIPPED), noted::<String>(object, SHIPPED));
    let may_replace = is_update && !ObjectId::of(object).is_core("Secret");
    // `kubectl replace` takes the annotation away, along with the keys that it leaves out.
    let was_replaced = !is_update && !may_have_edits(live);
    let (mut saved, mut replaced) = (noted::<Vec<Saved>>(live, REPLACED), Vec::new());
    for (at, hash) in &now {
        let (changed_from, value) = (before.get(at).filter(|it| *it != hash), live.pointer(at));
        let fits = || json!([saved, value]).to_string().len() <= MOST_SAVED;
        let earlier = saved.get(at).and_then(|all| all.iter().find(|it| it.of == *hash)).map(|it| it.value.clone());
        let edit = match (is_edited(live, &before, at) || was_replaced && value.is_none(), changed_from) {
            (true, Some(of)) if may_replace && fits() => {
                if let Some(value) = value.filter(|it| short_hash(it) != *hash) {
                    let all = saved.entry(at.clone()).or_default();
                    all.retain(|it| it.of != *of);
                    all.push(Saved { value: value.clone(), of: of.clone() });
                    replaced.push(at);
                }
                continue;
            }
            (true, _) => value.cloned(),
            (false, Some(_)) if earlier.is_some() => earlier,
            (false, _) => continue,
        };
        let mut path = path(at);
        let key = path.pop().unwrap_or_default();
        if let Some(parent) = slot(object, &Vec::from_iter(path.iter().map(String::as_str))).as_object_mut() {
            parent.remove(&key);
            parent.extend(edit.map(|edit| (key, edit)));
        }
    }
    if !saved.is_empty() {
        *slot(object, &["metadata", "annotations", REPLACED]) = json!(saved).to_string().into();
    }
    (!replaced.is_empty()).then(|| named(replaced))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shipped(kind: &str, data: Value) -> Value {
        let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "settings"}, "data": data});
        mark(&mut object);
        object
    }

    /// With no `managedFields`, as after a restore.
    fn edited(kind: &str) -> Value {
        let mut live = shipped(kind, json!({"same": "a", "a/b": "a", "moved": "a", "both": "a", "gone": "a"}));
        live["data"] = json!({"same": "a", "a/b": "mine", "moved": "a", "both": "mine", "added": "mine"});
        live
    }

    fn next(kind: &str) -> Value {
        shipped(
            kind,
            json!({"same": "a", "a/b": "a", "moved": "b", "both": "b", "gone": "a", "added": "b", "new": "b"}),
        )
    }

    #[test]
    fn an_edit_gives_way_only_to_the_publishers_change_of_that_key_and_is_saved() {
        let mut object = next("ConfigMap");
        assert_eq!(carry_over(&mut object, &edited("ConfigMap"), true).unwrap(), "`data.both`");
        let expected = json!({"same": "a", "a/b": "mine", "moved": "b", "both": "b", "added": "mine", "new": "b"});
        assert_eq!(object["data"], expected);
        let mut later = next("ConfigMap");
        assert_eq!(carry_over(&mut later, &object, true), None);
        assert_eq!(later["metadata"]["annotations"][REPLACED], object["metadata"]["annotations"][REPLACED]);
        assert_eq!(later["data"], expected);

        let mut back = shipped("ConfigMap", json!({"both": "a"}));
        carry_over(&mut back, &later, false);
        assert_eq!(back["data"]["both"], "mine");
    }

    #[test]
    fn each_version_gets_its_own_edit_back_and_a_large_one_stays() {
        let go = |to: &str, live: &Value, is_update| {
            let mut object = shipped("ConfigMap", json!({"key": to}));
            carry_over(&mut object, live, is_update);
            object
        };
        let mut live = shipped("ConfigMap", json!({"key": "1"}));
        for (edit, next) in [("first", "2"), ("second", "3")] {
            live["data"]["key"] = json!(edit);
            live = go(next, &live, true);
        }
        assert!(live["data"]["key"] == "3" && is_filled_in(&live));
        assert_eq!(["1", "2"].map(|back| go(back, &live, false)["data"]["key"].take()), ["first", "second"]);
        live["data"]["key"] = json!("x".repeat(MOST_SAVED));
        assert_eq!(go("4", &live, true)["data"], live["data"]);
    }

    #[test]
    fn a_removed_key_is_an_edit_however_it_was_removed() {
        let mut live = shipped("ConfigMap", json!({"a": "1", "b": "2"}));
        live["data"] = json!({"a": "1"});
        assert!(is_filled_in(&live));
        live["metadata"] = json!({"name": "settings"});
        let mut repaired = shipped("ConfigMap", json!({"a": "1", "b": "2"}));
        carry_over(&mut repaired, &live, false);
        assert_eq!(repaired["data"], live["data"]);
    }

    #[test]
    fn an_edit_follows_its_field_into_another_api_version() {
        let note = |version: &str, spec: Value| {
            let mut note = json!({"apiVersion": format!("example.com/{version}"), "kind": "Note", "spec": spec});
            mark(&mut note);
            note
        };
        let mut live = note("v1", json!({"text": "same", "title": "old"}));
        (live["apiVersion"], live["spec"]) = (json!("example.com/v2"), json!({"body": "mine", "head": "old"}));
        live["metadata"]["managedFields"] = json!([{"manager": "ferry", "operation": "Apply"}]);
        for _ in 0..2 {
            let mut next = note("v2", json!({"body": "same", "head": "new"}));
            carry_over(&mut next, &live, true);
            assert_eq!(next["spec"], json!({"body": "mine", "head": "new"}));
            next["metadata"]["managedFields"] = live["metadata"]["managedFields"].take();
            live = next;
        }
    }

    #[test]
    fn a_secret_and_a_rollback_keep_each_edit() {
        for (kind, is_update) in [("Secret", true), ("ConfigMap", false)] {
            let mut object = next(kind);
            assert_eq!(carry_over(&mut object, &edited(kind), is_update), None);
            assert_eq!((&object["data"]["both"], &object["data"]["moved"]), (&json!("mine"), &json!("b")));
            assert!(!object["metadata"].to_string().contains("mine"));
        }
    }

    #[test]
    fn only_values_that_were_not_shipped_make_an_object_worth_keeping() {
        assert!(is_filled_in(&edited("Secret")));
        assert!(!is_filled_in(&next("Secret")) && notice(&next("Secret")).is_none());
        assert!(notice(&edited("Secret")).unwrap().message.contains("`data.a/b`, `data.both`"));
    }
}
