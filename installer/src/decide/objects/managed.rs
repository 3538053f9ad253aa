//! Who has written a field, by an object's `managedFields`.
use ferry_olm::json::list;
use kube::api::ObjectMeta;
use serde_json::Value;

use crate::api::{MANAGER, short_hash};

/// A hash of the set of fields that the installer owns in an object.
///
/// Whoever changes or removes one of those fields takes it out of the set. So the hash shows drift in any kind of
/// object from its metadata alone, and is blind to status, defaults and what others add.
pub fn owned_fields(metadata: &ObjectMeta) -> Option<String> {
    let mut all = metadata.managed_fields.iter().flatten();
    let ours = all.find(|it| is_our_apply([&it.manager, &it.operation, &it.subresource].map(Option::as_deref)))?;
    Some(short_hash(&ours.fields_v1.as_ref()?.0))
}

/// Whether the installer's last apply set the field at `path`, and nobody has changed it since.
pub fn is_applied(live: &Value, path: &[impl AsRef<str>]) -> bool {
    our_apply(live).is_some_and(|entry| has(entry, path))
}

/// Whether someone else has set the field at `path`, or anything below it.
pub fn is_anothers(live: &Value, path: &[impl AsRef<str>]) -> bool {
    // A backup may have dropped the entries, and then all is in doubt.
    our_apply(live).is_none() || managers(live).any(|entry| entry["manager"] != MANAGER && has(entry, path))
}

fn managers(live: &Value) -> impl Iterator<Item = &Value> {
    list(&live["metadata"]["managedFields"]).iter().filter(|entry| entry["subresource"] != "status")
}

fn our_apply(live: &Value) -> Option<&Value> {
    managers(live).find(|entry| is_ours(entry))
}

/// Whether an item of `managedFields` is that of the installer's applies.
pub fn is_ours(entry: &Value) -> bool {
    is_our_apply(["manager", "operation", "subresource"].map(|key| entry[key].as_str()))
}

/// Whether anyone has set the field that these keys of `managedFields` lead to.
pub fn is_owned(live: &Value, keys: &[String]) -> bool {
    managers(live).any(|entry| keys.iter().fold(&entry["fieldsV1"], |fields, key| &fields[key]).is_object())
}

fn is_our_apply(manager_operation_and_subresource: [Option<&str>; 3]) -> bool {
    manager_operation_and_subresource == [Some(MANAGER), Some("Apply"), None]
}

fn has(entry: &Value, path: &[impl AsRef<str>]) -> bool {
    path.iter().fold(&entry["fieldsV1"], |fields, key| &fields[format!("f:{}", key.as_ref())]).is_object()
}
