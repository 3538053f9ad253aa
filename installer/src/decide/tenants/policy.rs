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

/// An Extension's policy, and its binding.
pub fn policy_ids(extension: &str) -> [ObjectId; 2] {
    ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"]
        .map(|kind| ObjectId::new(API_VERSION, kind, None, &format!("ferry-tenants.{extension}")))
}

/// The objects of [`policy_ids`], if the CRDs among `ids` need a line drawn. `operators` are users who pass in any case.
pub fn objects<'a>(
    extension: &str,
    audience: &Audience,
    ids: impl Iterator<Item = &'a ObjectId>,
    operators: &BTreeSet<String>,
) -> Option<[Value; 2]> {
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for (plural, group) in ids.filter(|id| id.is_crd()).filter_map(|crd| crd.name.split_once('.')) {
        groups.entry(group).or_default().insert(plural);
    }
    if groups.is_empty() || audience.is_everyone() {
        return None;
    }
    // What exists can still be changed and deleted, so that a namespace that loses its label strands nothing.
    let rule = |(group, plurals)| json!({"apiGroups": [group], "apiVersions": ["*"], "resources": plurals, "operations": ["CREATE"], "scope": "Namespaced"});
    let is_visible = audience.as_cel("namespaceObject.metadata.labels");
    let [policy, binding] = policy_ids(extension);
    let object = |id: &ObjectId, spec: Value| json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": {"name": id.name}, "spec": spec});
    let spec = json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": Vec::from_iter(groups.into_iter().map(rule))},
        "validations": [{
            "expression": format!("({is_visible}) || request.userInfo.username in {} || {IS_CLUSTER_WIDE}", json!(operators)),
            "reason": "Forbidden",
            "message": format!(
                "Extension {extension} is not available in this namespace. `kubectl get availableextensions` lists \
                 those that are; a cluster admin can change its spec.visibleIn."
            ),
        }],
    });
    Some([object(&policy, spec), object(&binding, json!({"policyName": policy.name, "validationActions": ["Deny"]}))])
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
