//! The OperatorCondition, through which an operator says that it must not be updated now.
//!
//! Operators that were built for OLM can exit at start without theirs, so the installer brings the API where no OLM has.

use crate::decide::objects::pods::pods;
use std::collections::BTreeSet;

use ferry_olm::json::{list, text};
use serde_json::{Value, json};

use super::pods::{containers, put};
use crate::api::ObjectId;
use crate::decide::rights::RBAC;

const GROUP: &str = "operators.coreos.com";
const API_VERSION: &str = "operators.coreos.com/v2";
const KIND: &str = "OperatorCondition";
const VARIABLE: &str = "OPERATOR_CONDITION_NAME";
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "ferry-installer");

pub fn any() -> ObjectId {
    ObjectId::new(API_VERSION, KIND, None, "")
}

pub fn crd_id() -> ObjectId {
    ObjectId::crd(&format!("operatorconditions.{GROUP}"))
}

/// The CRD for a cluster that has none.
pub fn crd() -> Value {
    let id = crd_id();
    let open =
        |what: &str| json!({"type": "object", "description": what, "x-kubernetes-preserve-unknown-fields": true});
    let mut spec = open("The operator writes `conditions`. An admin's `overrides` take their place.");
    spec["default"] = json!({});
    let schema = json!({
        "type": "object",
        "description": "An operator's own word on its state. Upgradeable=False holds its update.",
        "properties": {"spec": spec, "status": open("Not written by ferry.")},
    });
    json!({
        "apiVersion": id.api_version, "kind": id.kind,
        "metadata": {"name": id.name, "labels": {MANAGED_BY.0: MANAGED_BY.1}},
        "spec": {
            "group": GROUP, "scope": "Namespaced",
            "names": {"kind": KIND, "plural": "operatorconditions", "shortNames": ["condition"]},
            "versions": [{"name": "v2", "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

/// The name of the OperatorCondition of the ClusterServiceVersion `csv`.
pub fn name_of(csv: &str) -> String {
    // A version's build suffix has a `+`, which no object's name may have.
    csv.to_lowercase().replace(|it: char| !it.is_ascii_alphanumeric() && it != '.', "-")
}

/// The name that [`provide`] has told the pods of `workload`.
pub fn name_in(workload: &Value) -> Option<&str> {
    let mut variables =
        list(&workload["spec"]["template"]["spec"]["containers"]).iter().flat_map(|it| list(&it["env"]));
    variables.find(|it| it["name"] == VARIABLE)?["value"].as_str()
}

/// Adds the OperatorCondition of the ClusterServiceVersion `csv`, tells the pods its name and lets them write it.
pub fn provide(objects: &mut Vec<Value>, namespace: &str, csv: &str) {
    let name = name_of(csv);
    let mut accounts = BTreeSet::new();
    for pod in pods(objects) {
        let named = [&pod["serviceAccountName"], &pod["serviceAccount"]].map(text);
        accounts.insert(named.into_iter().find(|name| !name.is_empty()).unwrap_or("default").to_owned());
        containers(pod).for_each(|it| put(it, "env", json!({"name": VARIABLE, "value": name})));
    }
    let subjects = accounts.iter().map(|name| json!({"kind": "ServiceAccount", "namespace": namespace, "name": name}));
    // An OLM in the cluster makes a Role with the bare name.
    let role = json!({"namespace": namespace, "name": format!("{name}-condition")});
    objects.extend([
        json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"namespace": namespace, "name": name}}),
        json!({
            "apiVersion": format!("{RBAC}/v1"), "kind": "Role", "metadata": role,
            "rules": [{"apiGroups": [GROUP], "resources": ["operatorconditions"], "resourceNames": [name],
                "verbs": ["get", "update", "patch"]}],
        }),
        json!({
            "apiVersion": format!("{RBAC}/v1"), "kind": "RoleBinding", "metadata": role,
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": role["name"]}, "subjects": Vec::from_iter(subjects),
        }),
    ]);
}

pub fn is_one(id: &ObjectId) -> bool {
    id.group() == GROUP && id.kind == KIND
}

/// Why the operator must not be updated now, if it says so.
pub fn objection(object: &Value) -> Option<String> {
    // The first version of the API had operators write the status.
    let lists = [&object["spec"]["overrides"], &object["spec"]["conditions"], &object["status"]["conditions"]];
    let condition = lists.into_iter().flat_map(list).find(|condition| condition["type"] == "Upgradeable")?;
    let why = [&condition["reason"], &condition["message"]].map(text).into_iter().filter(|it| !it.is_empty());
    (condition["status"] == "False").then(|| {
        format!(
            "it says Upgradeable=False ({}), so the operator is not updated. Wait for the operator, or put \
             Upgradeable=True into its spec.overrides.",
            Vec::from_iter(why).join(": ")
        )
    })
}
