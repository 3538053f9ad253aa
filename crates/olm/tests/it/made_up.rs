//! A small bundle for tests to change.

use ferry_olm::bundle::{Bundle, PACKAGE_ANNOTATION};
use ferry_report::Finding;
use serde_json::{Value, json};

pub fn csv() -> Value {
    let modes = ["AllNamespaces", "OwnNamespace", "SingleNamespace", "MultiNamespace"];
    let pod =
        json!({"serviceAccountName": "demo", "containers": [{"name": "manager", "image": "quay.io/acme/demo:1"}]});
    let deployment = json!({
        "name": "demo",
        "spec": {"selector": {"matchLabels": {"app": "demo"}}, "template": {"metadata": {"labels": {"app": "demo"}}, "spec": pod}},
    });
    let permission =
        json!({"serviceAccountName": "demo", "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
    json!({
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "ClusterServiceVersion",
        "metadata": {"name": "demo.v1.0.0"},
        "spec": {
            "version": "1.0.0",
            "installModes": modes.map(|mode| json!({"type": mode, "supported": true})),
            "install": {"strategy": "deployment", "spec": {"deployments": [deployment], "permissions": [permission]}},
        },
    })
}

pub fn pod(csv: &mut Value) -> &mut Value {
    &mut csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"]
}

pub fn annotations() -> String {
    format!("annotations:\n  {PACKAGE_ANNOTATION}: demo\n")
}

/// A bundle of the package `demo` with these further files.
pub fn read(files: &[(&str, &str)]) -> Result<Bundle, Vec<Finding>> {
    let annotations = annotations();
    let all = [("metadata/annotations.yaml", annotations.as_str())].into_iter().chain(files.iter().copied());
    Bundle::from_files(all.map(|(path, text)| (path, text.as_bytes())))
}

pub fn bundle(csv: &Value, manifests: &str) -> Bundle {
    read(&[("manifests/csv.yaml", &csv.to_string()), ("manifests/more.yaml", manifests)]).unwrap()
}

pub fn said(findings: &[Finding]) -> String {
    findings.iter().map(|finding| format!("{finding}\n")).collect()
}
