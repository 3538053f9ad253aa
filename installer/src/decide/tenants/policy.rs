//! The admission policy that keeps tenants from creating an operator's resources outside its audience.
//!
//! RBAC cannot: the operator's roles aggregate into `admin` and `edit`, which are the same in every namespace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::ResourceExt;
use serde_json::{Value, json};

use super::audience::Audience;
use crate::api::{Extension, ObjectId, Record};

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
/// Whoever may create the resource in all namespaces at once is no tenant.
const IS_CLUSTER_WIDE: &str =
    "authorizer.group(request.resource.group).resource(request.resource.resource).check('create').allowed()";

/// Where the installer answers for [`Means::Webhook`].
pub const REFUSAL_PATH: &str = "/not-available";

/// How a cluster can refuse a request.
pub enum Means {
    Policy,
    /// Before Kubernetes 1.30. The API server lets through what is allowed, and sends only the rest to this client
    /// config, which refuses all. So nothing changes while the installer is down, but for the refusal's words.
    Webhook(Value),
}

/// An Extension's policy, its binding, and the webhook that stands in for both.
pub fn policy_ids(extension: &str) -> [ObjectId; 3] {
    ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding", "ValidatingWebhookConfiguration"]
        .map(|kind| ObjectId::new(API_VERSION, kind, None, &format!("ferry-tenants.{extension}")))
}

pub fn refusal(extension: &str) -> String {
    format!(
        "Extension {extension} is not available in this namespace. `kubectl get availableextensions` lists those that \
         are; a cluster admin can change its spec.visibleIn."
    )
}

/// The objects of [`policy_ids`] that draw a line around the CRDs among `ids`. `operators` are users who pass in any case.
pub fn objects<'a>(
    extension: &str,
    audience: &Audience,
    ids: impl Iterator<Item = &'a ObjectId>,
    operators: &BTreeSet<String>,
    means: &Means,
) -> [Option<Value>; 3] {
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for (plural, group) in ids.filter(|id| id.is_crd()).filter_map(|crd| crd.name.split_once('.')) {
        groups.entry(group).or_default().insert(plural);
    }
    if groups.is_empty() || audience.is_everyone() {
        return Default::default();
    }
    // What exists can still be changed and deleted, so that a namespace that loses its label strands nothing.
    let rule = |(group, plurals)| json!({"apiGroups": [group], "apiVersions": ["*"], "resources": plurals, "operations": ["CREATE"], "scope": "Namespaced"});
    let rules = Vec::from_iter(groups.into_iter().map(rule));
    let is_exempt = format!("request.userInfo.username in {} || {IS_CLUSTER_WIDE}", json!(operators));
    let [policy, binding, webhook] = policy_ids(extension);
    let object = |id: &ObjectId, key: &str, content: Value| {
        Some(json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": {"name": id.name}, key: content}))
    };
    if let Means::Webhook(client_config) = means {
        let one = |(outside, number): (Value, u32)| {
            json!({
                "name": format!("not-available-in-this-namespace-{number}.ferry.airgap"),
                "clientConfig": client_config, "rules": rules, "namespaceSelector": outside,
                "matchConditions": [{"name": "is-tenant", "expression": format!("!({is_exempt})")}],
                "failurePolicy": "Fail", "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 3,
            })
        };
        return [
            None,
            None,
            object(&webhook, "webhooks", audience.complement().into_iter().zip(1..).map(one).collect()),
        ];
    }
    let is_visible = audience.as_cel("namespaceObject.metadata.labels");
    let spec = json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": rules},
        "validations": [{"expression": format!("({is_visible}) || {is_exempt}"), "reason": "Forbidden", "message": refusal(extension)}],
    });
    let bound = json!({"policyName": policy.name, "validationActions": ["Deny"]});
    [object(&policy, "spec", spec), object(&binding, "spec", bound), None]
}

/// The service accounts of the operator, and of those that depend on it, as user names.
pub fn operators(
    name: &str,
    extensions: &[Arc<Extension>],
    records: &BTreeMap<String, Arc<Record>>,
) -> BTreeSet<String> {
    let dependants =
        extensions.iter().filter(|it| it.status.iter().flat_map(|it| &it.dependencies).any(|it| it == name));
    let names = dependants.map(|it| it.name_any()).chain([name.to_owned()]);
    let ids = names.filter_map(|name| records.get(&name)).flat_map(|record| &record.inventory).map(|entry| &entry.id);
    let accounts = ids.filter(|id| id.kind == "ServiceAccount");
    accounts.filter_map(|id| Some(format!("system:serviceaccount:{}:{}", id.namespace.as_ref()?, id.name))).collect()
}
