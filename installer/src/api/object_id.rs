//! What names one object of any kind.

use std::fmt;

use kube::api::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::API_VERSION;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectId {
    /// The object's API version.
    pub api_version: String,
    /// The object's kind.
    pub kind: String,
    /// The object's namespace, if its kind has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The object's name.
    pub name: String,
}

impl ObjectId {
    pub fn new(api_version: &str, kind: &str, namespace: Option<&str>, name: &str) -> Self {
        Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
        }
    }

    /// An object of ferry's own API.
    pub fn ferry(kind: &str, name: &str) -> Self {
        Self::new(API_VERSION, kind, None, name)
    }

    pub fn crd(name: &str) -> Self {
        Self::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", None, name)
    }

    /// The object of this kind that has `metadata`.
    pub fn named(&self, metadata: &ObjectMeta) -> Self {
        Self { namespace: metadata.namespace.clone(), name: metadata.name.clone().unwrap_or_default(), ..self.clone() }
    }

    pub fn of(object: &Value) -> Self {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        Self::new(
            text("/apiVersion").unwrap_or_default(),
            text("/kind").unwrap_or_default(),
            text("/metadata/namespace").filter(|namespace| !namespace.is_empty()),
            text("/metadata/name").unwrap_or_default(),
        )
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// Equal for two ids of one object, whichever version of its API they name.
    pub fn key(&self) -> (&str, &str, Option<&str>, &str) {
        (self.group(), &self.kind, self.namespace.as_deref(), &self.name)
    }

    pub fn is_crd(&self) -> bool {
        (self.group(), self.kind.as_str()) == ("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub fn is_workload(&self) -> bool {
        matches!((self.group(), &*self.kind), ("apps", "Deployment" | "StatefulSet" | "DaemonSet") | ("batch", "Job"))
    }

    pub fn is_core(&self, kind: &str) -> bool {
        self.group().is_empty() && self.kind == kind
    }

    /// Whether it is a resource of some operator, and not one that ties an operator into the cluster.
    pub fn is_custom_resource(&self) -> bool {
        const PLATFORM: [&str; 6] = [
            "monitoring.coreos.com",
            "operators.coreos.com",
            "cert-manager.io",
            "console.openshift.io",
            "route.openshift.io",
            "security.openshift.io",
        ];
        let group = self.group();
        group.contains('.') && !group.ends_with(".k8s.io") && !PLATFORM.contains(&group)
    }

    /// Whether deleting the object would delete users' data.
    pub fn holds_data(&self) -> bool {
        self.is_crd()
            || self.is_custom_resource()
            || ["PersistentVolumeClaim", "PersistentVolume", "Namespace"].iter().any(|kind| self.is_core(kind))
    }

    /// Whether its content is there for users to change.
    pub fn is_editable(&self) -> bool {
        self.is_core("ConfigMap") || self.is_core("Secret") || self.is_custom_resource()
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{}/{namespace}/{}", self.kind, self.name),
            None => write!(f, "{}/{}", self.kind, self.name),
        }
    }
}
