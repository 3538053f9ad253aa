//! CRD upgrades against OLM v1's recorded verdicts.

use ferry_olm::crd_safety::{ResourceCheck, check, of_file};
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

fn faults(old: Value, new: Value, a: Value) -> Vec<String> {
    let typed = |field| {
        let mut crd = crd(field);
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["type"] = json!("object");
        crd
    };
    let (old, new, resource) = (typed(old), typed(new), json!({"kind": "Thing", "metadata": {"name": "x"}, "a": a}));
    ResourceCheck::all(&old, &new).iter().flat_map(|check| check.faults(&resource)).collect()
}

#[test]
fn a_resource_is_judged_as_the_api_server_would() {
    let any = || json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let with = |b: Value| json!({"type": "object", "required": ["b"], "properties": {"b": b}});
    let fits = [
        (json!({"type": "string", "default": "x"}), json!({})),
        (json!({"type": "string", "nullable": true}), json!({"b": null})),
        (json!({"x-kubernetes-int-or-string": true}), json!({"b": 1})),
        (json!({"type": "string", "pattern": "^[[:alpha:]]+$"}), json!({"b": "x"})),
        (json!({"type": "object", "additionalProperties": {"type": "string"}}), json!({"b": {"c": "d"}})),
    ];
    for (b, value) in fits {
        assert_eq!(faults(any(), with(b.clone()), value), [""; 0], "{b}");
    }
    let refused = [
        (json!({"type": "string"}), json!({}), "\"b\" is a required property"),
        (json!({"type": "integer"}), json!({"b": "secret"}), "`.a.b`: value is not of type \"integer\""),
        (json!({"type": "string", "pattern": "^x"}), json!({"b": "secret"}), "does not match"),
        (json!({"type": "string"}), json!({"b": "x", "c": "secret"}), "`.a.c` would be dropped"),
    ];
    for (b, value, why) in refused {
        let said = faults(any(), with(b), value).join("\n");
        assert!(said.contains(why) && !said.contains("secret"), "{said}");
    }
    let (old, mut new) = (with(json!({"type": "string"})), with(json!({"type": "string"})));
    new["description"] = json!("changed");
    assert_eq!(faults(old, new, json!({})), [""; 0], "it was invalid before");
}

#[test]
fn every_real_schema_that_changes_can_judge_resources() {
    let Some(corpus) = corpus() else { return };
    for row in corpus.rows("crd-upgrades") {
        let read = |side: &str| std::fs::read_to_string(corpus.path(row[side].as_str().unwrap())).unwrap();
        let (old, new) = (of_file(&read("old")).unwrap().remove(0), of_file(&read("new")).unwrap().remove(0));
        let checks = ResourceCheck::all(&old, &new);
        for was in old["spec"]["versions"].as_array().unwrap().iter().filter(|it| it["served"] == true) {
            let mut versions = new["spec"]["versions"].as_array().unwrap().iter();
            if versions.any(|now| now["name"] == was["name"] && now["schema"] != was["schema"]) {
                assert!(checks.iter().any(|check| was["name"] == check.version), "{}", row["id"]);
            }
        }
    }
}
