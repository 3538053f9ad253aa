//! The OperatorCondition, through which an operator says that it must not be updated now.
//!
//! Operators that were built for OLM can exit at start without theirs, so the installer brings the API where no OLM has.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{containers, pods, put};
use crate::api::{EntryState, ObjectId, Problem, Record};
use crate::cluster::{Cluster, Error, label};
use crate::objects::{apply, items, text};

const GROUP: &str = "operators.coreos.com";
const API_VERSION: &str = "operators.coreos.com/v2";
const KIND: &str = "OperatorCondition";
const VARIABLE: &str = "OPERATOR_CONDITION_NAME";
const RBAC: &str = "rbac.authorization.k8s.io";
const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "ferry-installer");

fn any() -> ObjectId {
    ObjectId::new(API_VERSION, KIND, None, "")
}

fn crd_id() -> ObjectId {
    ObjectId::crd(&format!("operatorconditions.{GROUP}"))
}

/// Whether it is served, or will be once an installer runs.
pub async fn is_available(cluster: &Cluster) -> Result<bool, Error> {
    Ok(cluster.served(&any()).await?.is_some() || cluster.metadata(&crd_id()).await?.is_none())
}

/// Creates the CRD if the cluster has none. One that exists is never changed.
pub async fn ensure_api(cluster: &Cluster) -> Result<(), Problem> {
    let id = crd_id();
    if cluster.metadata(&id).await.map_err(|error| error.on(&id))?.is_some() {
        return Ok(());
    }
    let open =
        |what: &str| json!({"type": "object", "description": what, "x-kubernetes-preserve-unknown-fields": true});
    let mut spec = open("The operator writes `conditions`. An admin's `overrides` take their place.");
    spec["default"] = json!({});
    let schema = json!({
        "type": "object",
        "description": "An operator's own word on its state. Upgradeable=False holds its update.",
        "properties": {"spec": spec, "status": open("Not written by ferry.")},
    });
    let crd = json!({
        "apiVersion": id.api_version, "kind": id.kind,
        "metadata": {"name": id.name, "labels": {MANAGED_BY.0: MANAGED_BY.1}},
        "spec": {
            "group": GROUP, "scope": "Namespaced",
            "names": {"kind": KIND, "plural": "operatorconditions", "shortNames": ["condition"]},
            "versions": [{"name": "v2", "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": schema}}],
        },
    });
    cluster.apply(&crd).await.map_err(|error| error.on(&id))?;
    apply::wait_until_established(cluster, &id).await
}

/// The CRD, if the installer brought it and no operator has an OperatorCondition.
pub async fn unused_api(cluster: &Cluster) -> Result<Option<ObjectId>, Error> {
    let live = cluster.metadata(&crd_id()).await?;
    let is_ours = live.is_some_and(|live| label(&live, MANAGED_BY.0) == Some(MANAGED_BY.1));
    Ok((is_ours && cluster.pages(&any()).next().await?.is_none_or(|first| first.is_empty())).then(crd_id))
}

/// The name of the OperatorCondition of the ClusterServiceVersion `csv`.
pub fn name_of(csv: &str) -> String {
    // A version's build suffix has a `+`, which no object's name may have.
    csv.to_lowercase().replace(|it: char| !it.is_ascii_alphanumeric() && it != '.', "-")
}

/// The name that [`provide`] has told the pods of `workload`.
pub fn name_in(workload: &Value) -> Option<&str> {
    let mut variables = items(&workload["spec"]["template"]["spec"]["containers"]).flat_map(|it| items(&it["env"]));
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

/// Why the installed operator must not be updated now, if it says so.
pub async fn hold(cluster: &Cluster, record: &Record) -> Result<Option<Problem>, Problem> {
    let applied = record.objects(EntryState::Applied);
    let Some(id) = applied.into_iter().find(|id| id.group() == GROUP && id.kind == KIND) else { return Ok(None) };
    let live = cluster.get::<Value>(id).await.map_err(|error| error.on(id))?;
    Ok(live.as_ref().and_then(objection).map(|message| Problem::new("UpdateHeld", message).on(id)))
}

fn objection(object: &Value) -> Option<String> {
    // The first version of the API had operators write the status.
    let lists = [&object["spec"]["overrides"], &object["spec"]["conditions"], &object["status"]["conditions"]];
    let condition = lists.into_iter().flat_map(items).find(|condition| condition["type"] == "Upgradeable")?;
    let why = [&condition["reason"], &condition["message"]].map(text).into_iter().filter(|it| !it.is_empty());
    (condition["status"] == "False").then(|| {
        format!(
            "it says Upgradeable=False ({}), so the operator is not updated. Wait for the operator, or put \
             Upgradeable=True into its spec.overrides.",
            Vec::from_iter(why).join(": ")
        )
    })
}
