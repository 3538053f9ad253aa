//! The published JSON Schema and the reader must agree.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Kind, read};

fn schema() -> Value {
    serde_json::from_str(include_str!("../../../../docs/imageset.schema.json")).unwrap()
}

/// It has every kind of object that the schema defines.
fn sample(kind: Kind) -> Value {
    let platforms = json!([{"os": "linux", "architecture": "arm64", "variant": "v8"}]);
    let packages = json!([
        {"name": "p", "defaultChannel": "s", "channels": [{"name": "s", "minVersion": "1.0.0", "maxVersion": "2"}]},
        {"name": "q", "bundles": [{"name": "q.v1.0.0"}]},
    ]);
    let template = json!({"apiVersion": "operators.coreos.com/v1alpha1", "kind": "CatalogSource"});
    let chart = json!({"name": "c", "version": "1.2.3", "imagePaths": ["{.spec.image}"], "valuesFiles": ["v.yaml"]});
    let mut section = json!({
        "operators": [{
            "catalog": "oci:///srv/index", "targetCatalog": "a/b", "targetTag": "t", "skipDependencies": true,
            "targetCatalogSourceTemplate": template, "packages": packages, "platforms": platforms,
            "packageOperands": [{"name": "r", "operands": ["a.io/db:1"]}],
        }],
        "additionalImages": [{"name": "a.io/x:1", "targetRepo": "y", "targetTag": "2"}],
        "platform": {
            "architectures": ["arm64"], "graph": true, "kubeVirtContainer": true,
            "targetRepos": {"releases": "ocp/all", "components": "ocp/all", "graph": "ocp/graph"},
            "channels": [{"name": "stable-4.18", "type": "okd", "minVersion": "4.18.1", "shortestPath": true}],
        },
        "keepSourceHost": true,
        "files": [{"path": "oc.tar.gz", "name": "oc"}],
        "manifests": [{"path": "app/", "name": "app"}],
        "helm": {
            "repositories": [{"name": "r", "url": "oci://a.io/charts", "charts": [chart]}],
            "local": [{"name": "l", "path": "l.tgz"}],
        },
    });
    if kind == Kind::Delete {
        return json!({"kind": "DeleteImageSetConfiguration", "delete": section});
    }
    section["blockedImages"] = json!([{"name": "x.*"}]);
    json!({"kind": "ImageSetConfiguration", "archiveSize": 4, "mirror": section})
}

/// Each object in `value` that has fixed keys, by its JSON pointer, with its part of the schema.
fn objects<'a>(root: &'a Value, schema: &'a Value, value: &Value, at: String) -> Vec<(String, &'a Value)> {
    let schema = schema["$ref"].as_str().map_or(schema, |target| root.pointer(&target[1..]).unwrap());
    match value {
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(index, item)| objects(root, &schema["items"], item, format!("{at}/{index}")))
            .collect(),
        Value::Object(entries) if schema["properties"].is_object() => (entries.iter())
            .flat_map(|(key, value)| objects(root, &schema["properties"][key], value, format!("{at}/{key}")))
            .chain([(at.clone(), schema)])
            .collect(),
        _ => Vec::new(),
    }
}

#[test]
fn the_schema_and_the_reader_know_the_same_keys_and_require_the_same() {
    let (root, mut seen) = (schema(), BTreeSet::new());
    let validator = jsonschema::validator_for(&root).unwrap();
    for kind in [Kind::Mirror, Kind::Delete] {
        let faults = |config: &Value| {
            let mut findings = read::config("c.json", &config.to_string(), kind).1;
            findings.retain(ferry_report::Finding::is_error);
            assert_eq!(validator.is_valid(config), findings.is_empty(), "{config}: {findings:?}");
            findings
        };
        let sample = sample(kind);
        assert_eq!(faults(&sample), []);
        for (at, schema) in objects(&root, &root, &sample, String::new()) {
            seen.insert(schema.to_string());
            let changed = |change: &dyn Fn(&mut serde_json::Map<String, Value>)| {
                let mut config = sample.clone();
                change(config.pointer_mut(&at).unwrap().as_object_mut().unwrap());
                faults(&config)
            };
            let hint = changed(&|object| _ = object.insert("zzzzzzzzzz".into(), 1.into())).remove(0).hint.unwrap();
            let known: BTreeSet<_> = hint.split_once("the keys here are ").unwrap().1.split(", ").collect();
            assert_eq!(known, schema["properties"].as_object().unwrap().keys().map(String::as_str).collect());
            // A registry's charts must be named, which the schema does not say.
            for key in sample.pointer(&at).unwrap().as_object().unwrap().keys().filter(|key| *key != "charts") {
                changed(&|object| _ = object.remove(key));
                assert_ne!(changed(&|object| object[key] = json!([[]])), [], "{at}/{key}");
            }
        }
    }
    assert_eq!(seen.len(), root["definitions"].as_object().unwrap().len() + 1);
}

#[test]
fn a_lock_gives_back_the_config_that_it_records() {
    let sample = sample(Kind::Mirror);
    assert_eq!(json!(read::config("c.json", &sample.to_string(), Kind::Mirror).0), sample["mirror"]);
}
