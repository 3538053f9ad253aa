//! CRD upgrades against OLM v1's recorded verdicts.

use ferry_olm::crd_safety::{check, of_file};
use ferry_testkit::corpus;
use serde_json::{Value, json};

use crate::made_up::said;

#[test]
fn real_upgrades_get_olm_s_verdict_unless_they_only_loosen() {
    let Some(corpus) = corpus() else { return };
    let never_allowed = ["existingFieldRemoval", "storedVersionRemoval", "type", "scope", "required"];
    let mut allowed = Vec::new();
    for row in corpus.rows("crd-upgrades") {
        let crd = |side: &str| {
            of_file(&std::fs::read_to_string(corpus.path(row[side].as_str().unwrap())).unwrap()).unwrap().remove(0)
        };
        let findings = check(&crd("old"), &crd("new"));
        if row["verdict"] == "safe" {
            assert!(findings.is_empty(), "{}: {}", row["id"], said(&findings));
        } else if findings.is_empty() {
            assert!(
                !row["checks"].as_array().unwrap().iter().any(|check| never_allowed.iter().any(|name| check == name)),
                "{row}"
            );
            allowed.push(row["id"].as_str().unwrap()[..3].to_owned());
        }
    }
    assert_eq!(allowed, ["081", "082", "106", "108", "115", "116", "118", "138", "139"]);
}

fn crd(field: Value) -> Value {
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"properties": {"a": field}}}});
    json!({"metadata": {"name": "things.example.com"}, "spec": {"scope": "Namespaced", "versions": [version]}})
}

#[test]
fn tightening_is_unsafe_and_the_reverse_is_not() {
    let tighter = [
        json!({"required": ["b"]}),
        json!({"enum": ["x"]}),
        json!({"minimum": 0}),
        json!({"maxLength": 5}),
        json!({"pattern": "^x"}),
        json!({"format": "int32"}),
        json!({"x-kubernetes-list-type": "set"}),
        json!({"x-kubernetes-validations": [{"rule": "self > 0"}]}),
    ];
    for field in tighter {
        assert_eq!(check(&crd(json!({})), &crd(field.clone())).len(), 1, "{field}");
        assert_eq!(check(&crd(field.clone()), &crd(json!({}))), [], "{field}");
    }
    assert_eq!(check(&crd(json!({})), &crd(json!({"x-kubernetes-map-type": "atomic", "minItems": 0}))), []);
    assert_eq!(check(&crd(json!({"default": "quay.io/a/b:1"})), &crd(json!({"default": "quay.io/a/b:2"}))), []);
}

#[test]
fn a_finding_names_the_field_and_the_way_out() {
    let said_of = |old: &Value, new: &Value| said(&check(old, new));
    let changed = said_of(&crd(json!({"type": "object"})), &crd(json!({"type": "string"})));
    assert!(changed.contains("v1: `.a` changes its type from object to string"), "{changed}");

    let mut live = crd(json!({}));
    live["status"] = json!({"storedVersions": ["v1alpha1", "v1"]});
    let dropped = said_of(&live, &crd(json!({})));
    assert!(dropped.contains("drops version `v1alpha1`") && dropped.contains("status.storedVersions"), "{dropped}");
}
