//! The names that an install takes in a cluster, and when two installs can have one.

use std::fmt;

use ferry_oci::Digest;
use serde_json::Value;

use crate::bundle::CRD;
use crate::json::{self, text};
use crate::render::kinds;

/// One rendered object, as far as other installs care.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub name: ObjectName,
    /// From [`shared_content`].
    pub content: Option<Digest>,
    pub is_namespaced: bool,
    /// Whether it names the operator's namespace, and so differs between operators in two namespaces.
    pub names_namespace: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectName {
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl Claim {
    /// `None` for an object that stands in nobody's way.
    pub(crate) fn of(object: &Value, namespace: &str) -> Option<Self> {
        let [group, kind, name] = [json::group, json::kind, json::name].map(|part| part(object).to_owned());
        let mut subjects = json::list(&object["subjects"]).iter();
        (!is_renamed_if_taken(object)).then(|| Self {
            name: ObjectName { group, kind, name },
            content: shared_content(object),
            is_namespaced: !text(&object["metadata"]["namespace"]).is_empty(),
            names_namespace: subjects.any(|subject| subject["namespace"] == namespace),
        })
    }

    /// Whether two operators in one namespace cannot have these two claims to one name.
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.content.is_none() || self.content != other.content
    }

    /// The same for two operators that each have a namespace of their own.
    pub fn clashes_across_namespaces(&self, other: &Self) -> bool {
        !self.is_namespaced && (self.clashes_with(other) || self.names_namespace)
    }
}

impl ObjectName {
    pub fn is_crd(&self) -> bool {
        self.kind == CRD
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// Installs share a rendered object for which this is equal. `None` for one that holds data or that only one operator
/// can stand behind.
pub fn shared_content(object: &Value) -> Option<Digest> {
    let is_exclusive =
        matches!(kinds::of(object)?.name, CRD | "PersistentVolume" | "PersistentVolumeClaim" | "APIService")
            || kinds::pod_template(object).is_some()
            || is_renamed_if_taken(object);
    (!is_exclusive).then(|| Digest::of(object.to_string().as_bytes()))
}

/// Many operators keep their scaffold's names for webhook configurations, and nothing refers to one by its name.
pub fn is_renamed_if_taken(object: &Value) -> bool {
    kinds::of(object).is_some_and(|kind| kind.name.ends_with("WebhookConfiguration"))
}

/// Whether an operator works without its objects of this API group, so that a cluster may lack that.
pub fn is_optional(group: &str) -> bool {
    matches!(group, "monitoring.coreos.com" | "autoscaling.k8s.io" | "console.openshift.io")
}
