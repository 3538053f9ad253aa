//! Who has written a field, by an object's `managedFields`.

use serde_json::Value;

use super::items;
use crate::cluster::MANAGER;

/// Whether the installer's last apply set the field at `path`, and nobody has changed it since.
pub fn is_applied(live: &Value, path: &[impl AsRef<str>]) -> bool {
    managers(live).any(|entry| is_ours(entry) && has(entry, path))
}

/// Whether someone else has set the field at `path`, or anything below it.
pub fn is_anothers(live: &Value, path: &[impl AsRef<str>]) -> bool {
    // A backup may have dropped the entries, and then all is in doubt.
    !managers(live).any(is_ours) || managers(live).any(|entry| entry["manager"] != MANAGER && has(entry, path))
}

fn managers(live: &Value) -> impl Iterator<Item = &Value> {
    items(&live["metadata"]["managedFields"]).filter(|entry| entry["subresource"] != "status")
}

fn is_ours(entry: &Value) -> bool {
    entry["manager"] == MANAGER && entry["operation"] == "Apply"
}

fn has(entry: &Value, path: &[impl AsRef<str>]) -> bool {
    path.iter().fold(&entry["fieldsV1"], |fields, key| &fields[format!("f:{}", key.as_ref())]).is_object()
}
