//! The Extension kind.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema::{DNS_LABEL, DNS_NAME, DURATION, any_object, any_objects, any_value, is_default, label_selector};
use super::{FINALIZER, Presentation, Problem};

/// Which operator to run, where, and how it is updated and removed.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "ferry.airgap",
    version = "v1",
    kind = "Extension",
    shortname = "ext",
    category = "ferry",
    status = "ExtensionStatus",
    doc = "An operator that ferry installs, updates and removes. Creating one without serviceAccount takes a cluster admin's power.",
    printcolumn(name = "Package", type_ = "string", json_path = ".spec.package"),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.installed.version"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Update", type_ = "string", json_path = ".status.update.version"),
    printcolumn(name = "Approval", type_ = "string", json_path = ".status.update.approval"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn = r#"{"name": "Namespace", "type": "string", "priority": 1, "jsonPath": ".spec.namespace"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1,
        "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.__package__) != has(self.bundle)", "message": "give either package or bundle"},
    {
        "rule": "!has(self.bundle) || !(has(self.version) || has(self.channels) || has(self.catalogs))",
        "message": "version, channels and catalogs choose from a catalog, so they do not go with bundle",
    },
    {
        "rule": "self.__namespace__ == oldSelf.__namespace__ || has(oldSelf.createdFor)",
        "message": "namespace cannot be changed",
    },
]))]
#[serde(rename_all = "camelCase")]
pub struct ExtensionSpec {
    /// The package to install from the Catalogs. It cannot be changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "cannot be changed"}]))]
    pub package: Option<String>,
    /// A bundle image to install with no catalog, in place of `package`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1000))]
    pub bundle: Option<String>,
    /// Where the operator runs. It is created if missing and never deleted. It cannot be changed, except by
    /// whoever takes over a dependency.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub namespace: String,
    /// An exact version, or a range such as ">=0.9 <1". An exact version from `status.history` is a rollback.
    /// Default: the newest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.matches('[0-9*]|(^|[^a-zA-Z])v?[xX]($|[^a-zA-Z])')",
        "message": "must be a version such as 1.2.3 or a range such as >=1.2 <2; leave it out for the newest",
    }]))]
    pub version: Option<String>,
    /// The channels to follow. Default: the package's default channel at the time of the install.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub channels: Vec<String>,
    /// The Catalogs to install from. Default: by priority, then the one it came from for as long as that exists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub catalogs: Vec<String>,
    /// A ServiceAccount in `namespace`. The operator's objects are applied and removed with its rights only, which
    /// `ferry-installer permissions` prints. Default: the installer's own, which are a cluster admin's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME))]
    pub service_account: Option<String>,
    /// The namespaces that the operator watches and gets its permissions in. Default: all, or its own where that is
    /// all that it supports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(max = 63), regex(pattern = DNS_LABEL)))]
    pub watch_namespaces: Vec<String>,
    /// The namespaces whose tenants see an AvailableExtension and may create the operator's resources. Default: those
    /// that it watches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "label_selector")]
    pub visible_in: Option<Value>,
    /// When the operator is updated, and what happens if an update fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub updates: Updates,
    /// Install (default) creates an Extension for each operator that this one needs. Require waits until someone else
    /// installs them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dependencies: Dependencies,
    /// Checks to go past: UpgradeGraph (allows downgrades too), Dependencies, CRDSafety. Status warns while one is set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub force: Vec<Force>,
    /// While true, the installer changes none of the operator's objects and does not remove it. Status goes on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
    /// What deleting the Extension does. KeepData (default) leaves CRDs, custom resources, volume claims, and the
    /// ConfigMaps and Secrets that were edited. DeleteAll deletes the custom resources, the operator, then the rest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub removal: Removal,
    /// Changes to the operator's pods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub config: Config,
    /// Changes to the operator's objects, made in order after `config`. One that matches nothing is an error.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub patches: Vec<Patch>,
    /// Whether the first install takes over the operator that OLM or Helm runs in `namespace`, with its data. Their
    /// records of it are deleted. Default: such an operator is a clash.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopt: bool,
    /// Set by the installer on a dependency, until someone takes it over: the Extension that first needed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created_for: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Updates {
    /// Automatic (default) takes each update that the catalog offers. Manual goes no further than `approved`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: UpdatePolicy,
    /// With the Manual policy, the highest version to update to. The dependencies that the installer has created move as
    /// far as that needs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self.matches('[0-9]')", "message": "must be a version such as 1.2.3"}]))]
    pub approved: Option<String>,
    /// When an update is not ready within `timeout`: Hold (default) leaves it; RollBack returns to the last version
    /// that was ready.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_failure: OnFailure,
    /// How long a version may take to become ready, such as 90s. Default: 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DURATION))]
    pub timeout: Option<String>,
    /// The versions whose CRD changes may go ahead although they harm existing resources. It has no effect on others.
    #[serde(default, rename = "acceptCRDChanges", skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 100),
        inner(length(max = 256), regex(pattern = r"^v?[0-9]+(\.[0-9]+){0,2}([-+][-+.0-9A-Za-z]+)?$"))
    )]
    pub accept_crd_changes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UpdatePolicy {
    #[default]
    Automatic,
    Manual,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Hold,
    RollBack,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Dependencies {
    #[default]
    Install,
    Require,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Force {
    UpgradeGraph,
    Dependencies,
    #[serde(rename = "CRDSafety")]
    CrdSafety,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Removal {
    #[default]
    KeepData,
    DeleteAll,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// Variables for each container. One of the same name is replaced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "any_objects")]
    pub env: Vec<Value>,
    /// Sources of variables, added to each container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "any_objects")]
    pub env_from: Vec<Value>,
    /// Replaces the requests and limits of each container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub resources: Option<Value>,
    /// Replaces the pods' node selector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,
    /// Added to the pods' tolerations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "any_objects")]
    pub tolerations: Vec<Value>,
    /// Each of nodeAffinity, podAffinity and podAntiAffinity replaces that part; {} erases it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub affinity: Option<Value>,
    /// Volumes for the pods. One of the same name is replaced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "any_objects")]
    pub volumes: Vec<Value>,
    /// Mounts for each container. One of the same name is replaced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "any_objects")]
    pub volume_mounts: Vec<Value>,
    /// Annotations for the workloads and their pods. The bundle's own win.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Patch {
    /// The objects to change.
    pub target: PatchTarget,
    /// A strategic merge patch, a list of JSON patch operations, or a string with the YAML of either.
    #[schemars(schema_with = "any_value")]
    pub patch: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PatchTarget {
    /// Their kind, such as Deployment.
    pub kind: String,
    /// The name of one. Default: each of that kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// What is installed, and what stands in its way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExtensionStatus {
    /// Ready: the operator runs as the spec asks. Progressing: waiting may help; if it and Ready are both false,
    /// someone has to act. Deprecated: the catalog advises against the package, channel or version.
    /// Upgradeable: false while the operator holds its own update, or stands against the cluster's next minor one.
    /// Healthy: the installed version runs, even if the spec asks for another that is blocked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The generation of the spec that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The version whose objects are applied. The Ready condition says whether it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installed: Option<Installed>,
    /// The versions one step on from the installed one, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub available_updates: Vec<AvailableUpdate>,
    /// The newest version that the upgrade graph leads to, in the channels that it follows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update: Option<NewestUpdate>,
    /// Everything known to be wrong, with the object at fault, and warnings.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
    /// The CustomResourceDefinitions that the operator brought.
    #[serde(default, rename = "providedAPIs", skip_serializing_if = "Vec::is_empty")]
    pub provided_apis: Vec<String>,
    #[serde(flatten)]
    pub presentation: Presentation,
    /// The Extensions that provide what this one needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependencies: Vec<String>,
    /// The versions installed before, newest first. Setting `spec.version` to one of them rolls back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Installed>,
}

/// A version that is or was installed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Installed {
    /// The operator's version.
    pub version: String,
    /// The bundle's name.
    pub bundle: String,
    /// The bundle image in the mirror, by digest.
    pub image: String,
    /// The Catalog that it came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog: Option<String>,
    /// The digest of that Catalog's content at the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog_digest: Option<String>,
    /// When its objects were applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied_at: Option<Time>,
}

/// A version that the installed one can be updated to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AvailableUpdate {
    /// The version.
    pub version: String,
    /// The channels in which it follows the installed one.
    pub channels: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NewestUpdate {
    /// The version, which may be several steps away.
    pub version: String,
    /// Awaited, if an update that the spec allows lacks only its approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub approval: Option<Approval>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Approval {
    Awaited,
}

impl Extension {
    pub fn has_finalizer(&self) -> bool {
        self.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
    }
}
