use ferry_testkit::{Bundle, condition};
use serde_json::{Value, json};

use crate::site::{Site, assert_has, config_map, deployment, problems, ready, resource};

fn history(extension: &Value) -> Vec<&Value> {
    extension["status"]["history"].as_array().into_iter().flatten().map(|earlier| &earlier["version"]).collect()
}

#[test]
fn one_edge_at_a_time() {
    let Some(site) = &Site::shared() else { return };
    let other_selector = |csv: &mut Value| {
        deployment(csv)["selector"]["matchLabels"]["generation"] = json!("two");
        deployment(csv)["template"]["metadata"]["labels"]["generation"] = json!("two");
    };
    let mut bundles = vec![ready("stairs", "1.0.0").provides_api("Stair").object(config_map("dropped"))];
    site.offer("stairs", bundles.clone());
    site.extension("stairs", json!({}));
    site.wait_at("stairs", "1.0.0", "Installed");

    // 1.2.0 never becomes ready, so 1.3.0 is out of reach.
    bundles.extend([
        ready("stairs", "1.1.0").edit_csv(other_selector),
        Bundle::new("stairs", "1.2.0"),
        ready("stairs", "1.3.0"),
    ]);
    site.offer("stairs", bundles.clone());
    site.wait_at("stairs", "1.2.0", "WorkloadNotReady");
    let stuck = site.wait_until("stairs", |it| {
        it["status"]["availableUpdates"] == json!([{"version": "1.3.0", "channels": ["stable"]}])
    });
    assert_eq!(history(&stuck), ["1.1.0", "1.0.0"]);
    assert!(!site.has("configmap/dropped -n stairs") && site.has("crd/stairs.example.com"));
    assert_has(site.events("stairs").join("\n"), &["Updating: stairs 1.1.0", "Recreated: Deployment/stairs/stairs"]);
    site.wait_at("stairs", "1.2.0", "WorkloadNotReady");

    bundles.push(ready("stairs", "1.4.0"));
    site.offer("stairs", bundles);
    assert_eq!(history(&site.wait_at("stairs", "1.4.0", "Installed")), ["1.3.0", "1.2.0", "1.1.0", "1.0.0"]);
}

#[test]
fn manual_and_pinned() {
    let Some(site) = &Site::shared() else { return };
    site.offer("manual", ["1.0.0", "1.1.0", "1.2.0", "1.3.0"].map(|version| ready("manual", version)));
    site.extension("manual", json!({"version": "1.1.0"}));
    let pinned = site.wait_at("manual", "1.1.0", "Installed");
    assert_eq!(pinned["status"]["availableUpdates"][0]["version"], "1.2.0");
    site.extension("manual", json!({"updates": {"policy": "Manual"}}));
    site.wait_at("manual", "1.1.0", "Installed");
    site.extension("manual", json!({"updates": {"policy": "Manual", "approved": "1.2.0"}}));
    assert_eq!(site.wait_at("manual", "1.2.0", "Installed")["status"]["availableUpdates"][0]["version"], "1.3.0");

    site.extension("manual", json!({"version": "1.0.0"}));
    site.wait_at("manual", "1.2.0", "Unresolvable");
    site.extension("manual", json!({"version": "1.0.0", "force": ["UpgradeGraph"]}));
    assert_has(problems(&site.wait_at("manual", "1.0.0", "Installed")), &["Forced"]);
}

fn crd(kind: &str, versions: &[&str], fields: Value) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let spec = json!({"type": "object", "properties": fields});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let version =
        |name: &&str| json!({"name": name, "served": true, "storage": Some(name) == versions.last(), "schema": schema});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.example.com")},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": Vec::from_iter(versions.iter().map(version))},
    })
}

#[test]
fn rolls_back() {
    let Some(site) = &Site::shared() else { return };
    let first = ready("undo", "1.0.0").crd(crd("Undo", &["v1"], json!({})));
    let broken = Bundle::new("undo", "2.0.0").replaces(Some("1.0.0")).crd(crd(
        "Undo",
        &["v1"],
        json!({"added": {"type": "string"}}),
    ));
    site.offer("undo", [first]);
    site.extension("undo", json!({"updates": {"onFailure": "RollBack", "timeout": "2s"}}));
    site.wait_at("undo", "1.0.0", "Installed");
    site.offer("undo", [broken]);
    let back =
        site.wait_until("undo", |it| problems(it).contains("RolledBack") && condition(it, "Ready")["status"] == "True");
    assert_eq!(back["status"]["installed"]["version"], "1.0.0", "although the catalog has dropped it");
    assert_has(&site.node.get("crd/undos.example.com").unwrap()["spec"], &["added"]);
    assert_eq!(site.events("undo").iter().filter(|event| event.starts_with("Updating: undo 2.0.0")).count(), 1);

    site.extension("undo", json!({"version": "2.0.0", "updates": {"timeout": "1s"}}));
    assert_has(
        &condition(&site.wait_at("undo", "2.0.0", "TimedOut"), "Ready")["message"],
        &["set spec.version to 1.0.0"],
    );
    site.extension("undo", json!({"version": "1.0.0"}));
    site.wait_at("undo", "1.0.0", "Installed");
}

#[test]
fn guards_crds() {
    let Some(site) = &Site::shared() else { return };
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    let versions = [
        ("1.0.0", &["v1"][..], json!({"size": text, "unused": text})),
        ("2.0.0", &["v1", "v2"], json!({"size": text, "unused": text})),
        ("3.0.0", &["v2"], json!({"size": text})),
        ("4.0.0", &["v2"], json!({"size": number, "colour": text})),
        ("5.0.0", &["v2"], json!({"size": number})),
    ];
    site.offer(
        "schema",
        versions.map(|(version, served, fields)| ready("schema", version).crd(crd("Shape", served, fields))),
    );
    site.extension("schema", json!({"version": "1.0.0"}));
    site.wait_for("schema", "Installed");
    let mut shape = resource("Shape", "schema");
    shape["spec"] = json!({"size": "large"});
    site.node.apply(&shape);
    site.extension("schema", json!({"updates": {"acceptCRDChanges": ["5.0.0"]}}));
    let held = site.wait_at("schema", "3.0.0", "UnsafeCRDChange");
    let parts =
        [".spec.size", "Shape/schema/data", "add 4.0.0 to spec.updates.acceptCRDChanges", "3.0.0 keeps running"];
    assert_has(&condition(&held, "Ready")["message"], &parts);
    assert_eq!(site.node.get("crd/shapes.example.com").unwrap()["status"]["storedVersions"], json!(["v2"]));
    let news = [
        "stored 1 resource in v2",
        "No existing resource is harmed. v1 is no longer served; v2: `.spec.unused` is removed",
    ];
    assert_has(site.events("schema").join("\n"), &news);
    assert_eq!(site.node.get("shapes.v2.example.com/data -n schema").unwrap()["spec"], shape["spec"]);
    // It would fail if the resource's managedFields still named v1.
    shape["apiVersion"] = json!("example.com/v2");
    site.node.apply(&shape);

    site.extension("schema", json!({"version": "4.0.0", "updates": {"acceptCRDChanges": ["4.0.0"]}}));
    site.wait_at("schema", "4.0.0", "Installed");
    site.node
        .kubectl(r#"patch shapes.v2.example.com data -n schema --type merge -p {"spec":{"size":1,"colour":"red"}}"#)
        .succeeds();
    site.extension("schema", json!({"updates": {"acceptCRDChanges": ["4.0.0"]}}));
    assert_has(problems(&site.wait_at("schema", "4.0.0", "UnsafeCRDChange")), &[".spec.colour"]);
    site.extension("schema", json!({"force": ["CRDSafety"]}));
    site.wait_at("schema", "5.0.0", "Installed");
}

#[test]
fn only_an_unused_crd_changes_its_scope_or_all_its_versions() {
    let Some(site) = &Site::shared() else { return };
    let mut everywhere = crd("Scope", &["v2"], json!({}));
    everywhere["spec"]["scope"] = json!("Cluster");
    let crds = [
        ("1.0.0", crd("Scope", &["v1"], json!({"name": {"type": "string"}}))),
        ("2.0.0", crd("Scope", &["v2"], json!({"who": {"type": "string"}}))),
        ("3.0.0", everywhere),
    ];
    site.offer("scoped", crds.map(|(version, crd)| ready("scoped", version).crd(crd)));
    site.extension("scoped", json!({"version": "1.0.0"}));
    site.wait_for("scoped", "Installed");
    let mut data = resource("Scope", "scoped");
    data["spec"] = json!({"name": "Ada"});
    site.node.apply(&data);
    site.extension("scoped", json!({}));
    assert_has(problems(&site.wait_at("scoped", "1.0.0", "UnsafeCRDChange")), &["from v1 to v2", ".spec.name"]);
    site.node.kubectl("patch scope data -n scoped --type merge -p {\"spec\":null}").succeeds();
    assert_has(problems(&site.wait_at("scoped", "2.0.0", "UnsafeCRDChange")), &["Scope/scoped/data", "spec.scope"]);
    site.node.kubectl("delete --raw /apis/example.com/v2/namespaces/scoped/scopes/data").succeeds();
    site.wait_at("scoped", "3.0.0", "Installed");
}

#[test]
fn skips_and_stops_at_the_top_of_a_range() {
    let Some(site) = &Site::shared() else { return };
    let hops = [
        ready("hop", "1.0.0"),
        ready("hop", "1.1.0"),
        ready("hop", "1.2.0").skips(&["1.0.0"]),
        ready("hop", "1.3.0"),
        ready("hop", "1.4.0").skip_range(">=1.2.0 <1.4.0"),
        ready("hop", "2.0.0").channels(&["stable", "fast"]).replaces(Some("1.4.0")),
    ];
    site.offer("hop", hops.into_iter().chain([ready("hop-by-hand", "1.0.0"), ready("hop-by-hand", "1.1.0")]));
    for name in ["hop", "hop-by-hand"] {
        site.extension(name, json!({"namespace": "hop", "version": "1.0.0"}));
        site.wait_at(name, "1.0.0", "Installed");
    }
    site.extension("hop-by-hand", json!({"namespace": "hop", "updates": {"policy": "Manual"}}));
    site.extension("hop", json!({"version": "<2", "paused": true}));
    site.wait_until("hop", |it| condition(it, "Progressing")["reason"] == "Paused" && history(it).is_empty());
    site.extension("hop", json!({"version": "<2"}));
    let top = site.wait_at("hop", "1.4.0", "Installed");
    assert_eq!(history(&top), ["1.2.0", "1.0.0"]);
    assert_eq!(top["status"]["availableUpdates"], json!([{"version": "2.0.0", "channels": ["fast", "stable"]}]));
    site.wait_at("hop-by-hand", "1.0.0", "Installed");

    // The history leads both ways, with no catalog that has these versions.
    site.extension("hop", json!({"version": "1.0.0"}));
    site.wait_at("hop", "1.0.0", "Installed");
    site.offer("hop", [ready("hop", "3.0.0")]);
    site.extension("hop", json!({"version": "1.4.0"}));
    site.wait_at("hop", "1.4.0", "Installed");
}

#[test]
fn half_an_update_is_rolled_back() {
    let Some(site) = &Site::shared() else { return };
    // No dry run can try a resource of a CRD that comes with it.
    let mut refused = resource("Half", "half");
    refused["spec"] = json!({"size": "not a number"});
    let second = ready("half", "2.0.0").crd(crd("Half", &["v1"], json!({"size": {"type": "integer"}})));
    site.offer("half", [ready("half", "1.0.0"), second.object(config_map("of-second")).object(refused)]);
    let updates = json!({"onFailure": "RollBack", "timeout": "1s"});
    site.extension("half", json!({"version": "1.0.0", "updates": updates}));
    site.wait_for("half", "Installed");
    let pod = site.pod("half");
    site.extension("half", json!({"updates": updates}));
    site.wait_until("half", |it| problems(it).contains("RolledBack") && condition(it, "Ready")["status"] == "True");
    assert_eq!(site.pod("half"), pod);
    assert!(!site.has("configmap/of-second -n half") && site.has("crd/halfs.example.com"));
}

#[test]
fn a_broken_step_names_the_way_on() {
    let Some(site) = &Site::shared() else { return };
    site.offer("ford", [ready("ford", "1.0.0"), Bundle::new("ford", "2.0.0"), ready("ford", "3.0.0")]);
    site.extension("ford", json!({"version": "1.0.0"}));
    site.wait_for("ford", "Installed");
    site.extension("ford", json!({"version": "3.0.0", "updates": {"timeout": "1s"}}));
    assert_has(&site.wait_at("ford", "2.0.0", "TimedOut")["status"], &["set spec.updates.approved to 3.0.0"]);
    site.extension("ford", json!({"version": "3.0.0", "updates": {"approved": "3.0.0"}}));
    site.wait_at("ford", "3.0.0", "Installed");
}

#[test]
fn a_field_takes_the_place_of_the_default_that_it_excludes() {
    let Some(site) = &Site::shared() else { return };
    let bundle = |version: &str, is_later: bool| {
        let labels = json!({"app": "set"});
        let pod = json!({"containers": [{"name": "a", "image": format!("{}/stand/in:1", crate::site::UPSTREAM)}]});
        let mut set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "set"}, "spec": {
            "replicas": 0, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}});
        if is_later {
            set["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
        }
        ready("recreate", version).object(set).edit_csv(|csv| {
            let (spec, mut volume) = (crate::site::deployment(csv), json!({"name": "data"}));
            if is_later {
                (spec["strategy"], volume["secret"]) = (json!({"type": "Recreate"}), json!({"secretName": "data"}));
            }
            spec["template"]["spec"]["volumes"] = json!([volume]);
        })
    };
    site.mirror.push("stand/in:1", &ferry_testkit::Image::made_up("stand-in"));
    site.offer("recreate", [bundle("1.0.0", false), bundle("2.0.0", true), bundle("3.0.0", false)]);
    let at = |version: &str| {
        site.extension("recreate", json!({"version": version}));
        site.wait_at("recreate", version, "Installed");
        site.node.get("deployment/recreate -n recreate").unwrap()
    };
    let first = at("1.0.0");
    let edit = r#"{"spec": {"strategy": {"rollingUpdate": {"maxSurge": 3}}}}"#;
    site.node.kubectl("patch deployment recreate -n recreate -p").arg(edit).succeeds();
    let second = at("2.0.0");
    assert_eq!(
        (&second["spec"]["strategy"], &second["metadata"]["uid"]),
        (&json!({"type": "Recreate"}), &first["metadata"]["uid"])
    );
    assert_eq!(
        site.node.get("statefulset/set -n recreate").unwrap()["spec"]["updateStrategy"],
        json!({"type": "OnDelete"})
    );
    assert_eq!(at("3.0.0")["spec"]["strategy"], first["spec"]["strategy"]);
}
