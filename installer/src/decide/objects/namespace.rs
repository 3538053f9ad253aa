//! The labels and annotations that OLM and OpenShift's console give an operator's namespace.

use std::collections::BTreeMap;

use ferry_olm::bundle::Csv;
use ferry_olm::json::entries;
use kube::api::ObjectMeta;
use serde_json::Value;

use crate::api::{NamespaceMarks, ObjectId, Problem, Reason, as_written, label};

const TEMPLATE: &str = "operatorframework.io/suggested-namespace-template";
/// With this OpenShift lets pods of an `openshift-` namespace do what their security context constraints allow.
const LABEL_SYNC: &str = "security.openshift.io/scc.podSecurityLabelSync";
const PRIVILEGES: [&str; 3] = ["pod-security.kubernetes.io/", "security.openshift.io/", "openshift.io/run-level"];

pub fn asked_for(csv: &Csv) -> NamespaceMarks {
    let template: Value = serde_json::from_str(csv.annotation(TEMPLATE).unwrap_or_default()).unwrap_or_default();
    let part = |key: &str| {
        let all = entries(&template["metadata"][key])
            .filter(|(key, _)| !key.starts_with("ferry.airgap/") && *key != "kubernetes.io/metadata.name");
        BTreeMap::from_iter(all.map(|(key, value)| (key.clone(), as_written(value))))
    };
    let mut marks = NamespaceMarks { labels: part("labels"), annotations: part("annotations") };
    if as_written(&csv.value["metadata"]["annotations"]["operatorframework.io/cluster-monitoring"]) == "true" {
        marks.labels.insert("openshift.io/cluster-monitoring".to_owned(), "true".to_owned());
    }
    marks
}

/// What the namespace `name` is to get, less what `live` has a value for.
pub fn to_add(asked: &NamespaceMarks, name: &str, live: &ObjectMeta) -> NamespaceMarks {
    let mut marks = asked.clone();
    if name.starts_with("openshift-") {
        marks.labels.entry(LABEL_SYNC.to_owned()).or_insert_with(|| "true".to_owned());
    }
    marks.labels.retain(|key, _| label(live, key).is_none());
    marks.annotations.retain(|key, _| crate::api::annotation(live, key).is_none());
    marks
}

/// Shows the privileges that the namespace has for its operator's sake, and the labels that it lacks.
pub fn notices(asked: &NamespaceMarks, id: &ObjectId, live: &ObjectMeta, is_ferrys: bool) -> Vec<Problem> {
    let pairs = |all: Vec<(&String, &String)>| {
        Vec::from_iter(
            all.into_iter().map(|(key, value)| ferry_report::shell_word(format!("{key}={value}")).to_string()),
        )
        .join(" ")
    };
    let all = to_add(asked, &id.name, &ObjectMeta::default()).labels;
    let (mut set, mut lacking): (Vec<_>, Vec<_>) = all.iter().partition(|(key, value)| label(live, key) == Some(value));
    set.retain(|(key, _)| is_ferrys && PRIVILEGES.iter().any(|it| key.starts_with(it)));
    lacking.retain(|(key, _)| asked.labels.contains_key(*key));
    let raised = (!set.is_empty()).then(|| {
        Problem::new(Reason::NamespacePrivileged, format!("ferry has labelled it {} for the operator.", pairs(set)))
    });
    let lacks = (!lacking.is_empty()).then(|| {
        let message = format!(
            "the operator asks for labels that it lacks. If you agree: kubectl label --overwrite namespace {} {}",
            id.name,
            pairs(lacking)
        );
        Problem::new(Reason::NamespaceLacksLabels, message)
    });
    raised.into_iter().chain(lacks).map(|problem| problem.on(id)).collect()
}
