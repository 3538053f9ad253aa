//! CRD upgrades against OLM v1's recorded verdicts.

use ferry_olm::crd_safety::{ResourceCheck, check, lost_values, of_file, storage};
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
    storage::readings(&old, &new).iter().flat_map(|check| check.faults(&resource)).collect()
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
        (json!({"type": "string"}), json!({}), "`.a.b` is required"),
        (json!({"type": "integer"}), json!({"b": "secret"}), "`.a.b` is not of type integer"),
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

const NONE: [&str; 0] = [];

fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

fn judged(old: &Value, new: &Value, resource: Value) -> Vec<String> {
    fn shared<T: Send + Sync>(it: T) -> T {
        it
    }
    shared(ResourceCheck::between("v1", old, new).unwrap()).faults(&resource)
}

#[test]
fn only_a_value_can_be_dropped() {
    let any = json!({"x-kubernetes-preserve-unknown-fields": true, "nullable": true});
    let (old, new) = (object(json!({"status": any})), object(json!({})));
    for empty in [json!(null), json!([]), json!({}), json!({"a": {}})] {
        assert_eq!(judged(&old, &new, json!({"status": empty})), NONE);
    }
    for value in [json!(0), json!(false), json!(""), json!([{}]), json!({"a": {"b": 1}})] {
        assert_eq!(judged(&old, &new, json!({"status": value})), ["`.status` would be dropped"]);
    }

    let old = object(json!({"a": {"type": "boolean", "default": false}}));
    assert_eq!(judged(&old, &new, json!({"a": false})), NONE);
    assert_eq!(judged(&old, &new, json!({"a": true})), ["`.a` would be dropped"]);

    let old = object(json!({"a": object(json!({"b": {"type": "integer", "default": 1}}))}));
    assert_eq!(judged(&old, &new, json!({"a": {"b": 1}})), ["`.a` would be dropped"]);
    let across = ResourceCheck::between("v1", &old, &new).unwrap().across_versions();
    assert_eq!(across.faults(&json!({"a": {"b": 1}})), NONE);
    assert_eq!(across.faults(&json!({"a": {"b": 2}})), ["`.a` would be dropped"]);
}

#[test]
fn a_default_harms_those_that_rely_on_it() {
    let with = |default: Value| object(json!({"b": {"default": default}, "c": {}}));
    let (none, one, two) = (with(json!(null)), with(json!(1)), with(json!(2)));
    assert_eq!(faults(none.clone(), one.clone(), json!({})), ["`.a.b` is not set, and would get a default"]);
    assert_eq!(faults(none.clone(), one.clone(), json!({"b": 3})), NONE);
    assert_eq!(faults(object(json!({})), one.clone(), json!({})), NONE, "the field is new");
    assert_eq!(faults(none.clone(), with(json!("")), json!({})), NONE);
    assert_eq!(faults(with(json!("quay.io/a/b:1")), with(json!("quay.io/a/b:2")), json!({})), NONE);
    assert_eq!(faults(one.clone(), none, json!({})), ["`.a.b` relies on a default that would go"]);
    assert_eq!(faults(one.clone(), two.clone(), json!({"b": 3})), NONE);

    let list = |kind: &str, items: &Value| {
        let keys = json!(["c"]);
        object(json!({"a": {"x-kubernetes-list-type": kind, "x-kubernetes-list-map-keys": keys, "items": items}}))
    };
    let owning = |kind, fields: Value| {
        let metadata = json!({"managedFields": [{"fieldsV1": {}}, {"fieldsV1": {"f:a": fields}}]});
        let resource = json!({"metadata": metadata, "a": [{"c": "x", "b": 1}, {"c": "y", "b": 1}]});
        judged(&list(kind, &one), &list(kind, &two), resource)
    };
    let first = json!({r#"k:{"c":"x"}"#: {"f:b": {}, "f:c": {}}, r#"k:{"c":"y"}"#: {"f:c": {}}});
    assert_eq!(owning("map", first), ["`.a[1].b` relies on a default that would change"]);
    assert_eq!(owning("atomic", json!({})), NONE);
}

fn ruled(rules: &[&str]) -> Value {
    let rules = Vec::from_iter(rules.iter().map(|rule| json!({"rule": rule})));
    json!({"x-kubernetes-preserve-unknown-fields": true, "x-kubernetes-validations": rules})
}

#[test]
fn a_rule_harms_a_resource_that_it_newly_refuses() {
    let judge = |old: &[&str], new: &[&str]| faults(ruled(old), ruled(new), json!(5));
    assert_eq!(judge(&["self < 9"], &["self < 3"]), ["`.a` breaks the rule `self < 3`"]);
    assert_eq!(judge(&["self < 4"], &["self < 3"]), NONE, "it was invalid before");
    assert_eq!(judge(&["self < 4"], &["self < 4", "self != 5"]), ["`.a` breaks the rule `self != 5`"]);
    assert_eq!(judge(&[], &["self == oldSelf"]), NONE);
    assert_eq!(judge(&[], &["self > oldSelf"]).len(), 1);
    assert_eq!(judge(&["self.odd()"], &["self.odd()", "self > 0"]), NONE, "it is not evaluated");
    let unknown = "`.a` must meet the rule `self.odd()`, which ferry cannot evaluate";
    assert_eq!(judge(&["self.even()"], &["self.odd()"]), [unknown]);
    assert_eq!(faults(ruled(&[]), ruled(&["self.odd()"]), json!(null)), NONE);

    let optional = json!({"x-kubernetes-validations": [{"rule": "oldSelf.value() == 5", "optionalOldSelf": true}]});
    assert_eq!(faults(json!({}), optional, json!(5)), NONE);

    // The rule stays, and meets the default of a new field.
    let (old, mut new) = (ruled(&["!has(self.b)"]), ruled(&["!has(self.b)"]));
    new["properties"] = json!({"b": {"default": 1}});
    assert_eq!(faults(old, new, json!({})), ["`.a` breaks the rule `!has(self.b)`"]);
}

#[test]
fn what_cannot_be_evaluated_is_harm() {
    let doubling = format!("[self]{}.size() > 0", ".map(x, [x, x, x, x])".repeat(20));
    let rules = [
        "self.all(a, self.all(b, self.all(c, true)))".to_owned(),
        "[self.join()].all(s, s.replace('', s).replace('', s) != '')".to_owned(),
        doubling,
        format!("{}true{}", "(".repeat(1000), ")".repeat(1000)),
        format!("{} > 0", ["1"; 1000].join("+")),
        format!("{} > 0", ["1"; 100_000].join("+")),
        "Thing{a: 1} == {".to_owned(),
        "Thing{a: 1} == 1".to_owned(),
    ];
    for rule in rules {
        let said = faults(ruled(&[]), ruled(&[&rule]), json!(vec!["0123456789"; 1000])).join("\n");
        assert!(said.starts_with("`.a`") && said.ends_with("ferry cannot evaluate"), "{said}");
    }
    let pattern = |pattern: &str| json!({"not": {"pattern": pattern}});
    let said = faults(pattern("(a"), pattern("(b"), json!("x"));
    assert_eq!(said, ["`.a` must match `(b`, which ferry cannot evaluate"]);
}

#[test]
fn a_number_must_fit_its_format() {
    let of = |format: &str| json!({"type": "integer", "format": format});
    assert_eq!(faults(of("int64"), of("int32"), json!(1_i64 << 31)), ["`.a` does not have the format int32"]);
}

#[test]
fn a_round_trip_may_lose_only_zero_values() {
    let spec = json!({"who": "a", "size": 1, "on": true, "off": false, "none": {"a": []}, "all": [1, {"b": 2}], "two": [0, 0]});
    let before = json!({"apiVersion": "a/v1", "metadata": {"name": "a"}, "spec": spec});
    let after = json!({"spec": {"who": "b", "size": 1.0, "more": 1, "all": [1, {}], "two": [0]}});
    assert_eq!(lost_values(&before, &after), [".spec.all[1].b", ".spec.on", ".spec.two", ".spec.who"]);
    assert_eq!(lost_values(&json!({"a": false}), &json!({"a": true})), [".a"]);
}

/// A value for each field of a schema.
fn filled(schema: &Value) -> Value {
    let fields = schema["properties"].as_object().into_iter().flatten();
    match (schema["type"].as_str().unwrap_or_default(), schema["format"].as_str().unwrap_or_default()) {
        ("object", _) if schema["additionalProperties"].is_object() => {
            json!({"a": filled(&schema["additionalProperties"])})
        }
        ("object", _) => fields.map(|(name, field)| (name.clone(), filled(field))).collect(),
        ("array", _) => json!([filled(&schema["items"])]),
        ("boolean", _) => json!(true),
        ("string", "date-time") => json!("2024-01-01T00:00:00Z"),
        ("string", "byte") => json!("YQ=="),
        ("string", _) => json!("1s"),
        _ => json!(1),
    }
}

#[test]
fn every_real_rule_and_pattern_can_be_evaluated() {
    let Some(corpus) = corpus() else { return };
    let (any, mut broken, mut unknown) = (ruled(&[]), 0, Vec::new());
    for row in corpus.rows("bundles") {
        let files = std::fs::read_dir(corpus.path(row["path"].as_str().unwrap()).join("manifests")).unwrap();
        let texts = files.filter_map(|file| std::fs::read_to_string(file.unwrap().path()).ok());
        for crd in texts.filter(|it| it.contains("x-kubernetes-validations")).flat_map(|it| of_file(&it).unwrap()) {
            for schema in crd["spec"]["versions"].as_array().unwrap().iter().map(|it| &it["schema"]["openAPIV3Schema"])
            {
                let faults = judged(&any, schema, filled(schema));
                broken += faults.iter().filter(|it| it.contains("breaks the rule")).count();
                unknown.extend(faults.into_iter().filter(|it| it.contains("cannot evaluate")));
            }
        }
    }
    assert_eq!(unknown, NONE);
    assert!(broken > 100, "only {broken} rules refuse a resource with every field set");
}

#[test]
fn every_real_schema_that_changes_can_judge_resources() {
    let Some(corpus) = corpus() else { return };
    for row in corpus.rows("crd-upgrades") {
        let read = |side: &str| std::fs::read_to_string(corpus.path(row[side].as_str().unwrap())).unwrap();
        let (old, new) = (of_file(&read("old")).unwrap().remove(0), of_file(&read("new")).unwrap().remove(0));
        let checks = storage::readings(&old, &new);
        for was in old["spec"]["versions"].as_array().unwrap().iter().filter(|it| it["served"] == true) {
            let mut versions = new["spec"]["versions"].as_array().unwrap().iter();
            if versions.any(|now| now["name"] == was["name"] && now["served"] == true && now["schema"] != was["schema"])
            {
                assert!(checks.iter().any(|it| was["name"] == it.check.version), "{}", row["id"]);
            }
        }
    }
}
