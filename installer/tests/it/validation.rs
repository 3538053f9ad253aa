//! ferry judges a resource against a schema as the API server does.

use std::collections::BTreeMap;

use ferry_olm::crd_safety::{ResourceCheck, as_stored};
use serde_json::{Value, json};

use crate::site::{Site, text};

/// Each case has a `schema` and `values` for it.
const CASES: &str = include_str!("validation.yaml");

#[test]
fn ferry_and_the_api_server_agree_on_each_value() {
    let Some(site) = &Site::shared() else { return };
    let cases = ferry_olm::crd_safety::objects_of_file(CASES).unwrap();
    let root = |spec| json!({"type": "object", "properties": {"spec": spec}});
    let fields =
        Value::from_iter(cases.iter().enumerate().map(|(at, case)| (format!("f{at}"), case["schema"].clone())));
    let new = root(json!({"type": "object", "properties": fields}));
    let old = root(json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "trials.validation.example.com"},
        "spec": {
            "group": "validation.example.com", "scope": "Cluster", "names": {"kind": "Trial", "plural": "trials"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": new}}],
        },
    });
    site.node.kubectl("create --validate=false -f -").stdin(crd.to_string()).succeeds();

    let trial = |at: usize, nth: usize, value: &Value| {
        let (metadata, spec) = (json!({"name": format!("f{at}-{nth}")}), json!({format!("f{at}"): value}));
        (at, json!({"apiVersion": "validation.example.com/v1", "kind": "Trial", "metadata": metadata, "spec": spec}))
    };
    let values = |at: usize| cases[at]["values"].as_array().unwrap().iter().enumerate();
    let trials = Vec::from_iter((0..cases.len()).flat_map(|at| values(at).map(move |(nth, it)| trial(at, nth, it))));
    let create = || site.node.kubectl("create --dry-run=server --validate=false -o json -f -");
    ferry_testkit::eventually("the CRD to be served", || {
        Some(create().stdin(trials[0].1.to_string()).run()).filter(|it| !it.stdout.is_empty()).ok_or("not yet")
    });
    let answers = create().stdin(String::from_iter(trials.iter().map(|(_, it)| it.to_string()))).run();
    let accepted = serde_json::Deserializer::from_str(&answers.stdout).into_iter::<Value>().map(Result::unwrap);
    let accepted = BTreeMap::from_iter(accepted.map(|it| (text(&it["metadata"]["name"]).to_owned(), it)));

    let check = ResourceCheck::between("v1", &old, &new).unwrap();
    let mut disagreements = Vec::new();
    for (at, trial) in &trials {
        let (name, faults) = (text(&trial["metadata"]["name"]), check.faults(trial));
        let is_refused = faults.iter().any(|fault| !fault.ends_with("would be dropped"));
        let agrees = match accepted.get(name) {
            Some(stored) => !is_refused && as_stored(&new, trial)["spec"] == stored["spec"],
            None => is_refused && answers.stderr.contains(&format!("\"{name}\"")),
        };
        if !agrees || faults.iter().any(|fault| fault.contains("cannot evaluate")) {
            let stored = accepted.get(name).map_or("refused".to_owned(), |it| it["spec"].to_string());
            disagreements.push(format!("{} under {}: {stored}, but {faults:?}", trial["spec"], cases[*at]["schema"]));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
    eprintln!("agreed on {} values of {} schemas, of which {} are valid", trials.len(), cases.len(), accepted.len());
    site.node.kubectl("delete crd trials.validation.example.com --wait=false").succeeds();
}
