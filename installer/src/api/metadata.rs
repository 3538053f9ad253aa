//! The names with which ferry marks objects, and reading them back.
use ferry_oci::Digest;
use kube::api::ObjectMeta;
use serde_json::Value;

pub const API_VERSION: &str = "ferry.airgap/v1";

/// The field manager of all that the installer writes.
pub const MANAGER: &str = "ferry";

/// Names the Extension that owns an object. It holds a name and no UID, so that it outlives a restore from backup.
pub const OWNER_LABEL: &str = "ferry.airgap/extension";
/// Stays on the data that an uninstall keeps, so that the same package can adopt it.
pub const PACKAGE_ANNOTATION: &str = "ferry.airgap/package";
/// Marks an Extension that the installer created because another needs it.
pub const DEPENDENCY_LABEL: &str = "ferry.airgap/dependency";
/// Marks an object that only restates a Catalog or an Extension.
pub const DERIVED_LABEL: &str = "ferry.airgap/derived";
/// Marks the object that shows whether an Extension was orphaned, and names that Extension.
pub const WITNESS_LABEL: &str = "ferry.airgap/witness";
/// Marks what `ferry-installer rehearse` has made, and will remove.
pub const REHEARSAL_LABEL: &str = "ferry.airgap/rehearsal";
/// Marks an object of OLM's kinds that the installer has made, and names the Extension that it describes.
pub const DESCRIBES_LABEL: &str = "ferry.airgap/describes";
/// A hash of such an object as it was made.
pub const MADE_ANNOTATION: &str = "ferry.airgap/made";
/// Names the Subscription, in its own namespace, that a dependency was created for.
pub const SUBSCRIPTION_ANNOTATION: &str = "ferry.airgap/subscription";
/// Marks a namespace that the installer has created.
pub const CREATED_ANNOTATION: &str = "ferry.airgap/created";
pub const FINALIZER: &str = "ferry.airgap/uninstall";

pub fn label<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.labels.as_ref()?.get(key).map(String::as_str)
}

pub fn label_of<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

pub fn owner_of(metadata: &ObjectMeta) -> Option<&str> {
    label(metadata, OWNER_LABEL)
}

/// The form in which hashes are stored in records and annotations.
pub fn short_hash(value: &Value) -> String {
    Digest::of(value.to_string().as_bytes()).hex().chars().take(16).collect()
}
