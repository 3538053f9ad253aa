//! `ferry-installer convert`.

use ferry_testkit::{Program, eventually, repository_path};
use serde_json::{Value, json};

use crate::site::{Site, UPSTREAM, assert_has, catalog, installer, object, ready, text};

fn sample(name: &str) -> String {
    std::fs::read_to_string(repository_path("testdata/olm").join(name)).unwrap()
}

fn convert(input: impl ToString) -> Program {
    installer().line("convert --json -").stdin(input.to_string())
}

fn v0(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let version = if kind == "OperatorGroup" { "v1" } else { "v1alpha1" };
    let metadata = json!({"name": name, "namespace": namespace});
    json!({"apiVersion": format!("operators.coreos.com/{version}"), "kind": kind, "metadata": metadata, "spec": spec})
}

fn subscription(namespace: &str, package: &str) -> Value {
    v0("Subscription", namespace, package, json!({"name": package, "source": "acme", "sourceNamespace": "olm"}))
}

fn list(items: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items)})
}

#[test]
fn maps_olm_v0_and_names_the_rest() {
    let output = convert(sample("v0.yaml")).arg("--adopt").succeeds();
    let mirrors = json!([{"source": "quay.io/acme", "mirror": "registry.inside/mirror/acme"}]);
    let image = "registry.inside/mirror/acme/index:v4.18";
    let catalog = json!({"image": image, "priority": -10, "pollInterval": "1h30m", "mirrors": mirrors});
    let mut extension = object(
        "Extension",
        "database",
        json!({
            "package": "etcd", "namespace": "shop", "channels": ["4.10"], "catalogs": ["acme"], "adopt": true,
            "watchNamespaces": ["shop"], "updates": {"policy": "Manual", "approved": "0.9.4"},
            "config": {"env": [{"name": "LOG", "value": "debug"}]},
        }),
    );
    extension["metadata"]["labels"] = json!({"team": "shop"});
    assert_eq!(output.json(), list([object("Catalog", "acme", catalog), extension]));
    output.stderr_has("spec.displayName").stderr_has("spec.config.selector.matchLabels.app");
    output.never_says("upgradeStrategy").never_says("mirrorSourcePolicy");

    let as_typed = format!("\u{feff}{}", sample("v0.yaml").replace("\"4.10\"", "4.10").replace('\n', "\r\n"));
    assert_eq!(convert(as_typed).arg("--adopt").succeeds().stdout, output.stdout);
}

#[test]
fn maps_olm_v1_and_reads_folders() {
    let output = convert(sample("v1.yaml")).succeeds();
    let catalog = json!({"image": "registry.inside/mirror/community:v1", "priority": 100, "pollInterval": "10m"});
    let extension = json!({
        "package": "argocd-operator", "namespace": "argocd", "version": ">=0.6 <1", "channels": ["alpha"],
        "catalogs": ["community"], "serviceAccount": "argocd-installer", "watchNamespaces": ["apps"],
        "force": ["UpgradeGraph", "CRDSafety"], "updates": {"timeout": "20m"},
    });
    assert_eq!([0, 1].map(|at| output.json()["items"][at]["spec"].take()), [catalog, extension]);
    output.never_says("no counterpart");

    let both = installer().line("convert --json").arg(repository_path("testdata/olm")).succeeds();
    assert_eq!(both.json()["items"].as_array().unwrap().len(), 4);
}

#[test]
fn what_would_change_its_meaning_is_left_out() {
    let mut knative = subscription("a", "events");
    knative["apiVersion"] = json!("messaging.knative.dev/v1");
    let output = convert(list([
        v0("CatalogSource", "olm", "served", json!({"sourceType": "grpc", "address": "catalog:50051"})),
        v0("OperatorGroup", "b", "by-label", json!({"selector": {"matchLabels": {"team": "b"}}})),
        v0("OperatorGroup", "c", "one", json!({})),
        v0("OperatorGroup", "c", "two", json!({})),
        v0("Subscription", "d", "typo", json!({"nmae": "db", "source": "acme"})),
        subscription("a", "sound"),
        subscription("b", "selected"),
        subscription("c", "torn"),
        knative,
    ]))
    .exits(3);
    let spec = json!({"package": "sound", "namespace": "a", "catalogs": ["acme"]});
    assert_eq!(output.json(), list([object("Extension", "sound", spec)]));
    let said = ["spec.address", "OperatorGroup b/by-label is left out", "OLM allows one", "spec.nmae", "a/events"];
    assert_has(&output.stderr, &said);

    convert("kind: [").exits(2).stderr_has("cannot read standard input");
    convert(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}})).exits(2).stderr_has("nothing");
}

#[test]
fn namespaces_decide_names_and_approval_in_any_order() {
    let mut manual = subscription("a", "cache");
    manual["spec"]["installPlanApproval"] = json!("Manual");
    manual["status"] = json!({"installedCSV": "cache-2024"});
    let csv = v0("ClusterServiceVersion", "a", "cache-2024", json!({"version": "2.1.0"}));
    let mut objects = vec![subscription("a", "db"), subscription("b", "db"), manual, csv];
    let output = convert(list(objects.clone())).succeeds();
    let items = output.json()["items"].take();
    let shown = [0, 1, 2].map(|at| json!([items[at]["metadata"]["name"], items[at]["spec"]["updates"]]));
    let expected = json!([
        ["cache", {"policy": "Manual", "approved": "2.1.0"}],
        ["db", {"policy": "Manual"}],
        ["db-b", null],
    ]);
    assert_eq!(json!(shown), expected);
    output.stderr_has("--adopt").stderr_has("has the same package");

    objects.reverse();
    assert_eq!(convert(String::from_iter(objects.iter().map(Value::to_string))).succeeds().stdout, output.stdout);
}

#[test]
fn a_misspelt_field_deep_in_config_is_named() {
    let mut typed = subscription("a", "db");
    typed["spec"]["config"] = json!({"env": [{"name": "LOG", "vaule": "debug"}]});
    convert(typed).succeeds().stderr_has("`spec.config.env[0].vaule` is not a field");
}

#[test]
fn mirror_rules_that_a_catalog_cannot_hold_are_named() {
    let rules = |group: &str, kind: &str, key: &str, rules: Value| json!({"apiVersion": format!("{group}.openshift.io/v1"), "kind": kind, "metadata": {"name": "m"}, "spec": {key: rules}});
    let by_tag = json!([
        {"source": "quay.io", "mirrors": ["in.side/tags"]},
        {"source": "*.redhat.io", "mirrors": ["in.side/rh"]},
        {"source": "ghcr.io", "mirrors": ["in.side/gh"], "mirrorSourcePolicy": "AllowContactingSource"},
    ]);
    let by_digest = json!([{"source": "quay.io", "mirrors": ["in.side/m", "spare.side/m"]}]);
    let output = convert(list([
        rules("config", "ImageTagMirrorSet", "imageTagMirrors", by_tag),
        rules("operator", "ImageContentSourcePolicy", "repositoryDigestMirrors", by_digest),
        v0("CatalogSource", "olm", "acme", json!({"image": "in.side/m/index:1"})),
    ]))
    .succeeds();
    let expected = json!([{"source": "ghcr.io", "mirror": "in.side/gh"}, {"source": "quay.io", "mirror": "in.side/m"}]);
    assert_eq!(output.json()["items"][0]["spec"]["mirrors"], expected);
    assert_has(&output.stderr, &["in.side/tags", "*.redhat.io", "spare.side/m", "[2].mirrorSourcePolicy"]);
}

/// Applies an object of OLM's or OpenShift's, with a CRD that takes anything.
fn serve(site: &Site, object: &Value) {
    let (group, version) = text(&object["apiVersion"]).split_once('/').unwrap();
    let plural = format!("{}s", text(&object["kind"]).to_lowercase());
    let scope = if object["metadata"]["namespace"].is_null() { "Cluster" } else { "Namespaced" };
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    site.node.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": object["kind"], "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    }));
    eventually("the API", || {
        let output = site.node.kubectl("apply -f -").stdin(object.to_string()).run();
        if output.code == Some(0) { Ok(()) } else { Err(output) }
    });
}

#[test]
fn converted_objects_install() {
    let Some(site) = &Site::shared() else { return };
    let samples = installer().arg("convert").arg(repository_path("testdata/olm")).arg("--adopt").succeeds();
    site.node.kubectl("apply --dry-run=server --validate=strict -f -").stdin(samples.stdout).succeeds();

    let bundles = [ready("moved", "1.0.0"), ready("moved", "1.1.0"), ready("moved-v1", "2.0.0")];
    catalog("moved", bundles).push(&site.mirror);
    site.node.kubectl("create namespace moved").succeeds();
    let rules = json!({
        "apiVersion": "config.openshift.io/v1",
        "kind": "ImageDigestMirrorSet",
        "metadata": {"name": "moved"},
        "spec": {"imageDigestMirrors": [{"source": UPSTREAM, "mirrors": [site.mirror.host()]}]},
    });
    let manual = json!({"name": "moved", "source": "moved", "installPlanApproval": "Manual"});
    let mut subscription = v0("Subscription", "moved", "moved", manual);
    subscription["status"] = json!({"installedCSV": "moved.v1.0.0"});
    let mut csv = v0("ClusterServiceVersion", "moved", "moved.v1.0.0", json!({"version": "1.0.0"}));
    csv["metadata"]["labels"] = json!({"operators.coreos.com/moved.moved": ""});
    csv["status"] = json!({"phase": "Succeeded"});
    let source = v0("CatalogSource", "moved", "moved", json!({"image": format!("{UPSTREAM}/catalogs/moved:v1")}));
    let group = v0("OperatorGroup", "moved", "all", json!({}));
    [rules, subscription, csv, source, group].iter().for_each(|object| serve(site, object));

    let selector = json!({"matchLabels": {"olm.operatorframework.io/metadata.name": "moved"}});
    let file = json!({
        "apiVersion": "olm.operatorframework.io/v1",
        "kind": "ClusterExtension",
        "metadata": {"name": "moved-v1"},
        "spec": {"namespace": "moved-v1", "source": {"catalog": {"packageName": "moved-v1", "selector": selector}}},
    });
    // Other scenarios leave objects of OLM's in the cluster, so neither the exit code nor all output is ours.
    let output = site.command("convert --from-cluster --adopt --json -").stdin(file.to_string()).run();
    output.never_says("metadata.uid").never_says("managedFields").never_says("last-applied");
    let items = output.json()["items"].as_array().unwrap().clone();
    site.node.apply(list(items.into_iter().filter(|item| text(&item["metadata"]["name"]).starts_with("moved"))));
    let adopted = site.wait_at("moved", "1.0.0", "Installed");
    assert_eq!(adopted["spec"]["updates"], json!({"policy": "Manual", "approved": "1.0.0"}));
    site.node.wait_gone("subscription/moved -n moved");
    site.wait_at("moved-v1", "2.0.0", "Installed");
}
