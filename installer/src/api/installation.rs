//! The Installation kind: the installer's record of one Extension.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema::{any_objects, is_default};
use super::{About, Access, ExtensionSpec, ObjectId, Problem};

/// The format of [`Record`] that this release writes. Adding an optional field does not change it.
pub const RECORD_FORMAT: u32 = 1;

/// What an Extension has installed. It is written before each change that it describes.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "ferry.airgap",
    version = "v1",
    kind = "Installation",
    doc = "The installer's own record of the Extension of the same name. Back it up; do not edit it.",
    printcolumn(name = "Package", type_ = "string", json_path = ".spec.installed.package"),
    printcolumn(name = "Installed", type_ = "string", json_path = ".spec.installed.version"),
    printcolumn(name = "Target", type_ = "string", json_path = ".spec.target.version"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The version of this record's format. An installer leaves a newer one alone.
    pub format: u32,
    /// The version whose objects were last applied in full.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installed: Option<Revision>,
    /// The version that is being applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<Revision>,
    /// The versions installed before, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Revision>,
    /// The update that was rolled back. It is not tried again until the Extension chooses its version in another way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed: Option<FailedUpdate>,
    /// Every object that may exist because of this Extension.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inventory: Vec<Entry>,
    /// A hash of all that the applied objects were made from. Absent while a change is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<String>,
    /// When the first of the operator's certificates is due for renewal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renew_at: Option<Time>,
    /// Warnings about the installed version.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Problem>,
    /// What the installed bundle says of its operator.
    #[serde(default, skip_serializing_if = "is_default")]
    pub about: About,
    /// Why the operator itself holds its update, through its OperatorCondition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Problem>,
    /// The namespaces that the operator watches. Empty means all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watched: Vec<String>,
    /// Whether it is a dependency that has inherited the Manual policy, which it keeps if it is created again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherited_manual: bool,
    /// A hash of the ClusterServiceVersion that describes it, as its Deployments follow it. Absent if it has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The Subscriptions of its operator that the installer answers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subscriptions: Vec<Subscribed>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Subscribed {
    /// The Subscription's namespace.
    pub namespace: String,
    /// The Subscription's name.
    pub name: String,
    /// The package that it asks for.
    pub package: String,
}

/// One version of an operator, with all that it takes to apply it again without its catalog.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    /// The package's name.
    pub package: String,
    /// The operator's version.
    pub version: String,
    /// The bundle's name.
    pub bundle: String,
    /// The bundle image under its original name, by digest.
    pub image: String,
    /// The Catalog that it came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog: Option<String>,
    /// The digest of that Catalog's content at the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog_digest: Option<String>,
    /// The channel that is followed while the spec names none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_channel: Option<String>,
    /// The bundle's properties that say what it provides and needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "any_objects")]
    pub properties: Vec<Value>,
    /// The digest of each image, by the name that the bundle gives it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub images: BTreeMap<String, String>,
    /// The digest that pods pull in place of an index that the registry has refused, by the digest of that index.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stand_ins: BTreeMap<String, String>,
    /// How its images are reached.
    #[serde(default, skip_serializing_if = "is_default")]
    pub access: Access,
    /// A hash of the parts of the spec that chose it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub chosen_by: String,
    /// Whether it took the place of a newer version, whose CRDs' fields then stay.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeps_crds: bool,
    /// Whether it came from a catalog although it keeps the CRDs, so that it is no rollback and can be rolled back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_update: bool,
    /// The Extensions that could only move together to get here, this one included, with their versions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub together: BTreeMap<String, String>,
    /// When applying it began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub begun_at: Option<Time>,
    /// When its objects were applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied_at: Option<Time>,
    /// When it was first seen ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_at: Option<Time>,
}

/// An update that did not become ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailedUpdate {
    /// Its version.
    pub version: String,
    /// The versions that failed before it, under the same spec.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<String>,
    /// A hash of the parts of the spec that chose it.
    pub chosen_by: String,
}

/// An object of the inventory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    #[serde(flatten)]
    pub id: ObjectId,
    /// Claimed: about to be applied. Applied. Waiting: applied once the operator is ready. Skipped: the cluster lacks
    /// its API. Dropped: to be deleted.
    pub state: EntryState,
    /// A hash of the set of fields that the installer owned after applying it. An edit by others changes that set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fields: Option<String>,
    #[serde(flatten)]
    pub sharing: Sharing,
}

/// Extensions whose bundles ship the very same object all list it. Its label names one of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sharing {
    /// A hash of the object as the bundle ships it. Absent for a kind that cannot be shared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    /// Whether its label names another Extension.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_borrowed: bool,
}

impl Entry {
    pub fn new(id: ObjectId, state: EntryState) -> Self {
        Self { id, state, fields: None, sharing: Sharing::default() }
    }
}

impl Sharing {
    pub fn is_same(&self, other: &Self) -> bool {
        self.content.is_some() && self.content == other.content
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EntryState {
    Claimed,
    Applied,
    Waiting,
    Skipped,
    Dropped,
}

impl Record {
    pub fn empty() -> Self {
        Self { format: RECORD_FORMAT, ..Self::default() }
    }

    /// The version that is being applied, else the installed one.
    pub fn newest(&self) -> Option<&Revision> {
        self.target.as_ref().or(self.installed.as_ref())
    }

    pub fn objects(&self, state: EntryState) -> Vec<&ObjectId> {
        self.inventory.iter().filter(|entry| entry.state == state).map(|entry| &entry.id).collect()
    }

    pub fn entry(&self, id: &ObjectId) -> Option<&Entry> {
        self.inventory.iter().find(|entry| entry.state != EntryState::Skipped && entry.id.key() == id.key())
    }

    /// Whether it is of an operator that `spec` does not name, and that only had an Extension of the same name.
    pub fn is_of_another(&self, spec: &ExtensionSpec) -> bool {
        self.newest().zip(spec.package.as_ref()).is_some_and(|(newest, own)| newest.package != *own)
    }

    pub fn crds(&self) -> Vec<&ObjectId> {
        self.inventory.iter().map(|entry| &entry.id).filter(|id| id.is_crd()).collect()
    }
}
