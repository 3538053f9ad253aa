//! A view of a ClusterServiceVersion.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::scalar_text;
use crate::json::{self, list, text};

/// Which namespaces an operator can watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum InstallMode {
    AllNamespaces,
    OwnNamespace,
    SingleNamespace,
    MultiNamespace,
}

impl fmt::Display for InstallMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Lists that the accessors below read. Any other shape there would pass for an empty list, so it is a fault.
const LISTS: [&str; 10] = [
    "/spec/installModes",
    "/spec/install/spec/deployments",
    "/spec/install/spec/permissions",
    "/spec/install/spec/clusterPermissions",
    "/spec/customresourcedefinitions/owned",
    "/spec/customresourcedefinitions/required",
    "/spec/apiservicedefinitions/owned",
    "/spec/apiservicedefinitions/required",
    "/spec/webhookdefinitions",
    "/spec/relatedImages",
];

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Csv {
    pub file: String,
    pub value: Value,
}

impl Csv {
    pub fn name(&self) -> &str {
        json::name(&self.value)
    }

    /// `spec.version` as it is written.
    pub fn version(&self) -> &str {
        text(&self.spec()["version"])
    }

    pub fn spec(&self) -> &Value {
        &self.value["spec"]
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.value["metadata"]["annotations"][key].as_str()
    }

    pub fn min_kube_version(&self) -> Option<&str> {
        Some(text(&self.spec()["minKubeVersion"]).trim()).filter(|version| !version.is_empty())
    }

    /// The supported modes, in the order of preference.
    pub fn install_modes(&self) -> Vec<InstallMode> {
        let supported =
            list(&self.spec()["installModes"]).iter().filter(|mode| scalar_text(&mode["supported"]) == "true");
        let mut modes: Vec<_> = supported.filter_map(|mode| InstallMode::deserialize(&mode["type"]).ok()).collect();
        modes.sort();
        modes.dedup();
        modes
    }

    /// Each has `name`, `label` and `spec`.
    pub fn deployments(&self) -> &[Value] {
        list(&self.spec()["install"]["spec"]["deployments"])
    }

    /// Each has `serviceAccountName` and `rules`.
    pub fn permissions(&self) -> &[Value] {
        list(&self.spec()["install"]["spec"]["permissions"])
    }

    pub fn cluster_permissions(&self) -> &[Value] {
        list(&self.spec()["install"]["spec"]["clusterPermissions"])
    }

    /// Each has the CRD's `name`, and a `version` and `kind`.
    pub fn owned_crds(&self) -> &[Value] {
        list(&self.spec()["customresourcedefinitions"]["owned"])
    }

    pub fn required_crds(&self) -> &[Value] {
        list(&self.spec()["customresourcedefinitions"]["required"])
    }

    /// Each has the plural `name`, `group`, `version`, `kind` and `deploymentName`.
    pub fn owned_api_services(&self) -> &[Value] {
        list(&self.spec()["apiservicedefinitions"]["owned"])
    }

    pub fn required_api_services(&self) -> &[Value] {
        list(&self.spec()["apiservicedefinitions"]["required"])
    }

    pub fn webhooks(&self) -> &[Value] {
        list(&self.spec()["webhookdefinitions"])
    }

    pub(super) fn entry_count(&self) -> usize {
        LISTS.iter().filter_map(|pointer| self.value.pointer(pointer)).map(|entries| list(entries).len()).sum()
    }

    /// The fields that should be lists of mappings and are not.
    pub(super) fn misshapen(&self) -> impl Iterator<Item = String> {
        let is_wrong =
            |value: &Value| !value.is_null() && !value.as_array().is_some_and(|v| v.iter().all(Value::is_object));
        let wrong = LISTS.into_iter().filter(move |pointer| self.value.pointer(pointer).is_some_and(is_wrong));
        wrong.map(|pointer| pointer[1..].replace('/', "."))
    }
}
