//! Real bundles against OLM v1's recorded objects, and against a real API server.

use std::collections::{BTreeMap, BTreeSet};

use ferry_olm::bundle::Bundle;
use ferry_olm::facts::BundleFacts;
use ferry_olm::render::{Options, Rendered, render};
use ferry_report::Code;
use ferry_testkit::{Node, corpus};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::made_up::said;

fn options(row: &Value) -> Options {
    let mut options = Options::new("operators");
    options.watch.extend(row["watch_namespace"].as_str().map(str::to_owned));
    options
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn by_name(objects: &[Value]) -> BTreeMap<(&str, &str, &str), &Value> {
    // OLM leaves a namespace on cluster-scoped objects, which the API server ignores.
    let namespace = |o| if is_role(o) { text(&o["metadata"]["namespace"]) } else { "" };
    objects.iter().map(|o| ((text(&o["kind"]), text(&o["metadata"]["name"]), namespace(o)), o)).collect()
}

fn is_role(object: &Value) -> bool {
    matches!(text(&object["kind"]), "Role" | "RoleBinding")
}

/// What Go's encoder adds or leaves out without changing the meaning.
fn is_zero(value: &Value) -> bool {
    match value {
        Value::Object(map) => map.values().all(is_zero),
        _ => [json!(null), json!(""), json!(false), json!(0), json!([])].contains(value),
    }
}

fn differences(path: &str, ours: &Value, theirs: &Value, found: &mut Vec<String>) {
    match (ours, theirs) {
        _ if ours == theirs || (is_zero(ours) && is_zero(theirs)) => {}
        (Value::Object(_), Value::Object(_) | Value::Null) | (Value::Null, Value::Object(_)) => {
            let keys: BTreeSet<_> =
                [ours, theirs].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
            keys.into_iter().for_each(|key| differences(&format!("{path}.{key}"), &ours[key], &theirs[key], found));
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).for_each(|(a, b)| differences(&format!("{path}[]"), a, b, found));
        }
        (Value::Number(a), Value::Number(b)) if a.as_f64() == b.as_f64() => {}
        _ => found.push(path.to_owned()),
    }
}

/// The entry of docs/bundles.md that explains a differing field.
fn explain_field(path: &str, ours: &Value) -> Option<&'static str> {
    Some(match path {
        _ if path.starts_with(".status.") || path.ends_with(".creationTimestamp") => "server-written",
        ".metadata.namespace" if ours["metadata"]["namespace"].is_null() => "server-written",
        ".metadata.annotations.cert-manager.io/inject-ca-from" => "certificates",
        ".spec.template.metadata.annotations.olm.operatorNamespace" => "operator namespace",
        ".spec.template.metadata.annotations.operatorframework.io/properties" => "properties",
        ".spec.template.spec.initContainers[].volumeMounts" => "certificates",
        ".subjects[].namespace" => "subjects",
        ".apiVersion" => "old versions",
        ".spec.ports[].targetPort" => "default port",
        _ if path.contains("ontainers[].resources.") || path.ends_with(".sizeLimit") => "quantities",
        _ => return None,
    })
}

/// Tallies the documented differences, and returns the others.
fn compare(bundle: &Bundle, rendered: &Rendered, upstream: &[Value]) -> (BTreeSet<&'static str>, Vec<String>) {
    let (ours, theirs) = (by_name(&rendered.objects), by_name(upstream));
    let (mut documented, mut others) = (BTreeSet::new(), Vec::new());
    let mut note = |why: Option<&'static str>, what: String| match why {
        Some(why) => drop(documented.insert(why)),
        None => others.push(format!("{}: {what}", bundle.name())),
    };
    let is_old_crd = |name: &str| {
        bundle.crds().any(|crd| crd["metadata"]["name"] == name && text(&crd["apiVersion"]).ends_with("beta1"))
    };
    for key in ours.keys().chain(theirs.keys()).collect::<BTreeSet<_>>() {
        let &(kind, name, namespace) = key;
        match (ours.get(key), theirs.get(key)) {
            (Some(_), Some(_)) if is_old_crd(name) => note(Some("old versions"), String::new()),
            (Some(ours), Some(theirs)) => {
                let mut paths = Vec::new();
                differences("", ours, theirs, &mut paths);
                paths.iter().for_each(|path| note(explain_field(path, ours), format!("{kind}/{name} {path}")));
            }
            (Some(ours), None) => {
                let why = match kind {
                    "ClusterRole" if ours["metadata"]["labels"].to_string().contains("aggregate-to-") => {
                        Some("user roles")
                    }
                    _ if name.ends_with("-system:auth-delegator") || name.ends_with("-auth-reader") => {
                        Some("delegated auth")
                    }
                    _ => (is_role(ours) && theirs.contains_key(&(kind, name, "watched")) && namespace == "operators")
                        .then_some("own namespace"),
                };
                note(why, format!("only ferry has {kind}/{name}"));
            }
            (None, _) => {
                let is_sample =
                    rendered.warnings.iter().any(|w| w.code == Code::SampleLeftOut && w.message.contains(name));
                let is_certified =
                    kind == "Issuer" || rendered.certificates.iter().any(|c| kind == "Certificate" && c.secret == name);
                note(
                    is_certified.then_some("certificates").or(is_sample.then_some("samples")),
                    format!("only OLM has {kind}/{name}"),
                );
            }
        }
    }
    (documented, others)
}

#[test]
fn real_bundles_render_as_under_olm_but_for_the_documented_differences() {
    let Some(corpus) = corpus() else { return };
    let compared: Vec<_> = (corpus.rows("bundles").par_iter())
        .map(|row| {
            let folder = corpus.path(text(&row["path"]));
            let bundle = Bundle::read_folder(&folder).unwrap_or_else(|faults| panic!("{folder:?}: {}", said(&faults)));
            let rendered =
                render(&bundle, &options(row)).unwrap_or_else(|faults| panic!("{folder:?}: {}", said(&faults)));
            assert_eq!(rendered.mode.to_string(), row["install_mode"]);
            let (brief, full) = (BundleFacts::read_folder(&folder), ferry_olm::images::find(&bundle));
            assert!(brief.renders() && brief.images == full.found, "{folder:?}: {}", said(&brief.faults));
            let upstream: Vec<Value> =
                serde_json::from_slice(&std::fs::read(corpus.path(text(&row["rendered"]))).unwrap()).unwrap();
            compare(&bundle, &rendered, &upstream)
        })
        .collect();
    let mut tally = BTreeMap::<_, usize>::new();
    compared.iter().flat_map(|(documented, _)| documented).for_each(|why| *tally.entry(why).or_default() += 1);
    println!("bundles with each difference, of {}: {tally:#?}", compared.len());
    let others: Vec<_> = compared.iter().flat_map(|(_, others)| others).collect();
    assert!(others.is_empty(), "{others:#?}");
}

#[test]
fn odd_bundles_get_olm_s_verdict_unless_they_are_valid() {
    let Some(corpus) = corpus() else { return };
    let only_olm_refuses = ["multi-namespace-only", "owned-apiservice", "conversion-with-own-namespace"];
    for row in corpus.rows("odd-bundles") {
        let (name, folder) = (text(&row["name"]), corpus.path(text(&row["path"])));
        let facts = BundleFacts::read_folder(&folder);
        let is_valid = row["verdict"] == "rendered" || only_olm_refuses.contains(&name);
        assert_eq!(facts.renders(), is_valid, "{name}: {}", said(&facts.faults));
        if let Some(upstream) = row["objects"].as_array() {
            let bundle = Bundle::read_folder(&folder).unwrap();
            assert_eq!(compare(&bundle, &render(&bundle, &options(&row)).unwrap(), upstream).1, [""; 0]);
        }
    }
}

/// These are the bundles whose objects the renderer has to repair. `FERRY_THOROUGH` adds all others.
#[test]
fn an_api_server_accepts_what_is_rendered() {
    let Some(corpus) = corpus() else { return };
    let Some(node) = Node::api_only() else { return };
    node.kubectl("create namespace operators").succeeds();
    node.kubectl("create namespace watched").succeeds();
    let repaired = ["odd-bundles/", "nexus-operator", "prometheus/0.37", "openebs", "ack-ecs", "ecr-secret"];
    let is_chosen = |row: &&Value| {
        let path = text(&row["path"]);
        let is_wanted = repaired.iter().any(|name| path.contains(name)) || std::env::var_os("FERRY_THOROUGH").is_some();
        is_wanted && (row["verdict"] == "rendered" || BundleFacts::read_folder(&corpus.path(path)).renders())
    };
    let rows = [corpus.rows("bundles"), corpus.rows("odd-bundles")].concat();
    let refusals: Vec<_> = (rows.par_iter().filter(is_chosen))
        .filter_map(|row| {
            let bundle = Bundle::read_folder(&corpus.path(text(&row["path"]))).unwrap();
            let mut objects = render(&bundle, &Options::trial(&bundle)).unwrap().objects;
            // The server has no Prometheus, and no third namespace.
            objects.retain(|o| {
                !text(&o["apiVersion"]).starts_with("monitoring.") && o["metadata"]["namespace"] != "watched-too"
            });
            let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
            let output = node.kubectl("apply --server-side --force-conflicts --dry-run=server -f -").stdin(list).run();
            (output.code != Some(0))
                .then(|| format!("{}: {}", row["path"], output.stderr.chars().take(1500).collect::<String>()))
        })
        .collect();
    assert!(refusals.is_empty(), "{}", refusals.join("\n"));
}
