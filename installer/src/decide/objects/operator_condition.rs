//! The OperatorCondition, through which an operator says that it must not be updated now.
//!
//! Operators that were built for OLM can exit at start without theirs, so the installer brings the API where no OLM has.

use std::collections::BTreeSet;

use ferry_olm::json::{list, text};
use serde_json::{Value, json};

use super::pods::{containers, pods, put};
use crate::api::ObjectId;
use crate::decide::olm::apis::CONDITION;
use ferry_olm::rights::RBAC;
use ferry_olm::subscriptions::GROUP;

const VARIABLE: &str = "OPERATOR_CONDITION_NAME";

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
        CONDITION.object(namespace, &name),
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
    CONDITION.is_kind_of(id)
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
