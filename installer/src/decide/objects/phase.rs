//! The order in which objects are applied. They are removed in the reverse.

use ferry_olm::json::{list, text};
use serde_json::Value;

use crate::api::ObjectId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Namespaces,
    /// Established before the next phase begins.
    Crds,
    /// What pods and bindings refer to.
    Foundation,
    Bindings,
    Workloads,
    /// Any other kind, custom resources too.
    Rest,
    /// What sends the API server's requests to the workloads.
    Admission,
}

impl Phase {
    pub fn of(id: &ObjectId) -> Self {
        match (id.group(), id.kind.as_str()) {
            ("", "Namespace") => Self::Namespaces,
            _ if id.is_crd() => Self::Crds,
            ("rbac.authorization.k8s.io", "RoleBinding" | "ClusterRoleBinding") => Self::Bindings,
            ("apps" | "batch", _) | ("", "Pod") => Self::Workloads,
            ("" | "rbac.authorization.k8s.io" | "policy" | "scheduling.k8s.io" | "storage.k8s.io", _)
            | ("operators.coreos.com", "OperatorCondition")
            | ("networking.k8s.io", "NetworkPolicy") => Self::Foundation,
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => Self::Admission,
            _ => Self::Rest,
        }
    }
}

/// Whether `object` would harm others while the operator is down: a webhook that refuses or delays requests outside
/// the operator's `own_groups`, or an API service, whose outage stops every namespace's deletion.
///
/// Those wait until the operator is ready. Other webhooks do not, since some operators look for theirs at start.
pub fn waits_for_operator(object: &Value, own_groups: &[&str]) -> bool {
    let id = ObjectId::of(object);
    let rules = list(&object["webhooks"]).iter().flat_map(|webhook| list(&webhook["rules"]));
    let mut groups = rules.flat_map(|rule| list(&rule["apiGroups"]));
    Phase::of(&id) == Phase::Admission
        && (id.kind == "APIService" || groups.any(|group| !own_groups.contains(&text(group))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_webhook_for_others_resources_waits() {
        let waits = |group: &str| {
            let webhook = json!({
                "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
                "webhooks": [{ "rules": [{"apiGroups": [group]}]}],
            });
            waits_for_operator(&webhook, &["acme.io"])
        };
        assert!(waits(""));

        assert!(!waits("acme.io"));
    }
}
