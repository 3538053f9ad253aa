//! Objects that several bundles ship.

use serde_json::{Value, json};

use crate::site::{Site, assert_has, config_map, problems, ready};

fn role(name: &str, verb: &str) -> Value {
    let rules = json!([{"nonResourceURLs": ["/metrics"], "verbs": [verb]}]);
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}

#[test]
fn the_same_object_stays_until_its_last_user_goes() {
    let Some(site) = &Site::shared() else { return };
    let names = ["sharer-a", "sharer-b", "sharer-c"];
    let bundles = names.map(|name| ready(name, "1.0.0").object(role("a-reader", "get")));
    let changed = ready("sharer-a", "2.0.0").object(role("a-reader", "post"));
    site.offer(
        "sharers",
        bundles.into_iter().chain([changed, ready("sharer-d", "1.0.0").object(role("a-reader", "put"))]),
    );
    names.iter().for_each(|name| site.extension(name, json!({"version": "1.0.0"})));
    names.iter().for_each(|name| drop(site.wait_for(name, "Installed")));
    let shared = || site.node.get("clusterrole/a-reader").unwrap();
    let uid = shared()["metadata"]["uid"].take();

    site.extension("sharer-d", json!({}));
    assert_has(problems(&site.wait_for("sharer-d", "Clash")), &["ClusterRole/a-reader", "would share it"]);
    site.remove("sharer-d");
    site.extension("sharer-a", json!({}));
    site.wait_at("sharer-a", "1.0.0", "Clash");
    assert_eq!(shared()["rules"][0]["verbs"], json!(["get"]));
    site.extension("sharer-a", json!({"version": "1.0.0"}));

    names.iter().for_each(|name| site.delete(&format!("installation {name}")));
    let holder = shared()["metadata"]["labels"]["ferry.airgap/extension"].as_str().unwrap().to_owned();
    for name in names {
        site.extension(name, json!({"version": "1.0.0", "config": {"env": [{"name": "AGAIN", "value": "1"}]}}));
        site.wait_at(name, "1.0.0", "Installed");
    }
    site.remove(&holder);
    let others = Vec::from_iter(names.into_iter().filter(|name| *name != holder));
    others.iter().for_each(|name| drop(site.wait_for(name, "Installed")));
    assert_eq!(shared()["metadata"]["uid"], uid);
    site.delete(&format!("extension {}", others.join(" ")));
    others.iter().for_each(|name| site.node.wait_gone(&format!("extension/{name}")));
    assert!(!site.has("clusterrole/a-reader"));
}

#[test]
fn an_operator_shares_with_its_dependency_and_an_update_lets_go() {
    let Some(site) = &Site::shared() else { return };
    let needy = |version| ready("lender-user", version).requires_package("lender", ">=1.0.0");
    let shipping = |bundle: ferry_testkit::Bundle| bundle.object(role("b-reader", "get")).object(config_map("both"));
    site.offer("lender", [shipping(ready("lender", "1.0.0")), shipping(needy("1.0.0")), needy("2.0.0")]);
    for version in ["1.0.0", "2.0.0"] {
        site.extension("lender-user", json!({"version": version}));
        site.wait_at("lender-user", version, "Installed");
        assert!(site.has("clusterrole/b-reader") && site.has("configmap/both -n lender-user"));
    }
    site.remove("lender-user");
    site.node.wait_gone("clusterrole/b-reader");
}
