//! Keeps OpenShift on its minor release while an operator does not support the next.
//!
//! A ClusterOperator tells the cluster's own updater, which shows it beforehand. An admission policy refuses the request
//! itself, so that nobody waits for an update that will not begin. Both exist only while they are needed.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferry_olm::facts::Release;
use ferry_report::some_of;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::guard::{self, Cause};
use crate::api::{Conditions, ObjectId, Problem, Reason, Record, annotation, cut, short_hash};
use crate::cluster::{Cluster, Error};
use crate::decide::platform::{self, OPENSHIFT};

const NAME: &str = "ferry-max-openshift-version";
const ADMISSION: &str = "admissionregistration.k8s.io/v1";
/// Spares a write where an object is as it should be.
const CONTENT: &str = "ferry.airgap/content";

pub fn ids() -> [ObjectId; 3] {
    [
        ObjectId::new(OPENSHIFT, "ClusterOperator", None, "ferry"),
        ObjectId::new(ADMISSION, "ValidatingAdmissionPolicy", None, NAME),
        ObjectId::new(ADMISSION, "ValidatingAdmissionPolicyBinding", None, NAME),
    ]
}

/// Brings the guard in line with what is installed.
pub async fn sync(
    cluster: &Cluster,
    openshift: Release,
    records: &BTreeMap<String, Arc<Record>>,
) -> Result<(), Problem> {
    let holders = records.iter().filter(|(_, record)| platform::past_its_limit(record, openshift).is_some());
    let holders = Vec::from_iter(holders.map(|(name, _)| name));
    let wanted = if holders.is_empty() { [const { None }; 3] } else { contents(&holders, openshift).map(Some) };
    for (id, content) in ids().iter().zip(wanted) {
        write(cluster, id, content).await.map_err(|error| error.on(id))?;
    }
    Ok(())
}

async fn write(cluster: &Cluster, id: &ObjectId, content: Option<Value>) -> Result<(), Error> {
    if cluster.served(id).await?.is_none() {
        return Ok(());
    }
    let Some(mut content) = content else { return guard::delete(cluster, id, Cause::Own).await.map(drop) };
    let live = cluster.metadata(id).await?;
    let hash = short_hash(&content);
    if live.is_some_and(|live| annotation(&live, CONTENT) == Some(&hash)) {
        return Ok(());
    }
    let object =
        json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": {"name": id.name}, "spec": content["spec"]});
    cluster.apply(&object).await?;
    if let Some(message) = content["notUpgradeable"].take().as_str() {
        let conditions = Conditions { before: &[], generation: None, now: Timestamp::now() };
        let mut all = Vec::from(
            [("Available", true), ("Progressing", false), ("Degraded", false)]
                .map(|(kind, value)| conditions.set(kind, value, &Reason::AsExpected, "")),
        );
        all.push(conditions.set("Upgradeable", false, &Reason::IncompatibleOperatorsInstalled, message));
        cluster.apply_status(id, json!({"conditions": all})).await?;
    }
    cluster.merge(id, &json!({"metadata": {"annotations": {CONTENT: hash}}})).await
}

/// In the order of [`ids`].
fn contents(holders: &[&String], openshift: Release) -> [Value; 3] {
    let Release { major, minor, .. } = openshift;
    let message = format!(
        "These Extensions support no OpenShift after {major}.{minor} (olm.maxOpenShiftVersion): {}. Update or remove \
         them first.",
        cut(&some_of(holders, 20), 1500)
    );
    let asked = |object: &str| format!("{object}.?spec.?desiredUpdate.?version.orValue('')");
    let policy = json!({
        "failurePolicy": "Ignore",
        "matchConstraints": {"resourceRules": [{
            "apiGroups": ["config.openshift.io"], "apiVersions": ["*"], "resources": ["clusterversions"],
            "operations": ["UPDATE"],
        }]},
        // A request that names only an image is left to the updater, which alone can tell its version.
        "matchConditions": [
            {"name": "names-a-version", "expression": format!("{}.matches('^[0-9]+[.][0-9]+([.]|$)')", asked("object"))},
            {"name": "is-new", "expression": format!("{} != {}", asked("object"), asked("oldObject"))},
            {"name": "is-not-forced", "expression": "!object.?spec.?desiredUpdate.?force.orValue(false)"},
        ],
        "variables": [{"name": "asked", "expression": format!("{}.split('.')", asked("object"))}],
        "validations": [{
            "expression": format!(
                "int(variables.asked[0]) < {major} || int(variables.asked[0]) == {major} && int(variables.asked[1]) <= {minor}"
            ),
            "message": message,
            "reason": "Forbidden",
        }],
    });
    [
        json!({"spec": {}, "notUpgradeable": message}),
        json!({"spec": policy}),
        json!({"spec": {"policyName": NAME, "validationActions": ["Deny"]}}),
    ]
}
