use ferry_testkit::{Image, Program, condition};
use serde_json::{Value, json};

use crate::site::{Site, assert_has, object, problems, ready, resource};

#[test]
fn come_and_go() {
    let Some(site) = &Site::shared() else { return };
    let mut bundles = vec![
        ready("disk", "1.0.0").provides_api("Disk"),
        ready("store", "1.0.0").requires_api("Disk"),
        ready("app", "1.0.0").requires_package("store", "<2.0.0"),
    ];
    site.offer("stack", bundles.clone());
    site.extension("app", json!({"dependencies": "Require"}));
    assert_has(problems(&site.wait_for("app", "DependencyPending")), &["store"]);
    assert!(!site.has("extension/store") && !site.has("deployment/app -n app"));

    site.extension("app", json!({}));
    assert_eq!(site.wait_for("app", "Installed")["status"]["dependencies"], json!(["store"]));
    assert_eq!(site.wait_for("disk", "Installed")["spec"]["namespace"], "app");

    bundles.push(ready("store", "2.0.0").requires_api("Disk"));
    site.offer("stack", bundles);
    let held = site.wait_until("store", |it| problems(it).contains("UpdateHeld"));
    assert_has(problems(&held), &["held by Extension app", "app 1.0.0", "<2.0.0"]);
    assert_eq!(held["status"]["installed"]["version"], "1.0.0");

    site.extension("disk", json!({"namespace": "app"}));
    site.node.kubectl("delete extension store --wait=false").succeeds();
    assert_has(problems(&site.wait_for("store", "StillNeeded")), &["app"]);
    site.wait_until("app", |it| problems(it).contains("DependencyDeleted"));
    site.delete("deployment store -n app");
    site.node.wait_until("deployment/store -n app", |_| true);
    site.remove("app");
    site.node.wait_gone("extension/store");
    site.wait_for("disk", "Installed");
    assert!(site.node.get("extension/disk").unwrap()["metadata"]["deletionTimestamp"].is_null(), "it was taken over");
}

#[test]
fn cycles_and_deadlocks() {
    let Some(site) = &Site::shared() else { return };
    let pair = |version, range| {
        [ready("yin", version).requires_package("yang", range), ready("yang", version).requires_package("yin", range)]
    };
    site.offer("pair", pair("1.0.0", "<2.0.0"));
    site.extension("yin", json!({}));
    site.wait_at("yin", "1.0.0", "Installed");
    site.wait_at("yang", "1.0.0", "Installed");

    site.offer("pair", pair("1.0.0", "<2.0.0").into_iter().chain(pair("2.0.0", ">=2.0.0")));
    site.wait_at("yin", "2.0.0", "Installed");
    site.wait_at("yang", "2.0.0", "Installed");
    site.remove("yin");
    site.node.wait_gone("extension/yang");
}

#[test]
fn never_downgraded_unless_forced() {
    let Some(site) = &Site::shared() else { return };
    let mut bundles = vec![
        ready("base", "1.1.0"),
        ready("base", "1.2.0"),
        ready("tower", "1.0.0").requires_package("base", "<2.0.0"),
    ];
    site.offer("tower", bundles.clone());
    site.extension("base", json!({}));
    site.extension("tower", json!({}));
    site.wait_at("base", "1.2.0", "Installed");
    site.wait_for("tower", "Installed");
    bundles.extend([ready("tower", "2.0.0").requires_package("base", "<1.2.0"), ready("base", "2.0.0")]);
    site.offer("tower", bundles);
    let held = site.wait_until("tower", |it| problems(it).contains("UpdateHeld"));
    assert_has(problems(&held), &["held by Extension base", "<1.2.0", "`base 1.2.0` is installed"]);
    assert_eq!(condition(&held, "Ready")["status"], "True");
    site.wait_until("base", |it| problems(it).contains("held by Extension tower"));
    site.wait_at("base", "1.2.0", "Installed");

    site.extension("base", json!({"force": ["Dependencies"]}));
    site.wait_at("base", "2.0.0", "Installed");
    assert_has(problems(&site.wait_at("tower", "1.0.0", "Unresolvable")), &["lacks a dependency"]);
}

/// An Extension that is written after the installer has created one for its package ends as if it had come first.
#[test]
fn written_later() {
    let Some(site) = &Site::shared() else { return };
    let blog = ready("blog", "1.0.0").requires_package("search", ">=1.0.0").requires_api("Table");
    site.offer("blog", [blog, ready("search", "1.0.0"), ready("sql", "1.0.0").provides_api("Table")]);
    site.extension("blog", json!({"catalogs": ["blog"], "updates": {"policy": "Manual"}}));
    site.wait_for("blog", "Installed");
    assert_eq!(site.wait_for("search", "Installed")["spec"]["updates"]["policy"], "Manual");
    site.node.apply(resource("Table", "blog"));

    let search = object("Extension", "search", json!({"package": "search", "namespace": "search"}));
    site.node.kubectl("apply -f -").stdin(search.to_string()).succeeds();
    site.wait_until("search", |it| it["spec"] == search["spec"] && it["metadata"]["labels"].is_null());
    site.node.wait_until("deployment/search -n search", |_| true);
    site.node.wait_gone("deployment/search -n blog");
    let moving = site.node.kubectl(r#"patch extension search --type merge -p {"spec":{"namespace":"blog"}}"#);
    moving.exits(1).stderr_has("cannot be changed");

    site.extension("our-sql", json!({"package": "sql", "version": "9.9.9"}));
    site.wait_for("our-sql", "Clash");
    assert!(site.node.get("extension/sql").unwrap()["metadata"]["deletionTimestamp"].is_null(), "nothing replaces it");
    site.extension("our-sql", json!({"package": "sql"}));
    site.wait_for("our-sql", "Installed");
    site.node.wait_gone("extension/sql");
    assert!(site.has("table/data -n blog"));
    site.wait_until("blog", |it| it["status"]["dependencies"] == json!(["our-sql", "search"]));
}

#[test]
fn a_provider_that_comes_long_before_its_dependant_in_one_set() {
    let Some(site) = &mut Site::start() else { return };
    let lamp = ready("lamp", "1.0.0").requires_package("socket", "<2.0.0");
    site.offer("lamp", [ready("socket", "1.0.0"), ready("socket", "2.0.0"), lamp]);
    site.node.wait_until("catalog/lamp", |it| condition(it, "Ready")["status"] == "True");
    // One kubectl reads them as they come, since starting one for each can take seconds on a busy machine.
    let line =
        |name: &str| format!("echo '{}'", object("Extension", name, json!({"package": name, "namespace": name})));
    let between = (0..12).map(|n| format!("between-{n}"));
    let names = Vec::from_iter(["socket".to_owned()].into_iter().chain(between).chain(["lamp".to_owned()]));
    let script =
        format!("({}) | kubectl create -f -", Vec::from_iter(names.iter().map(|it| line(it))).join("; sleep 0.5; "));
    site.node.inside(Program::new("sh").arg("-c").arg(script)).succeeds();
    site.wait_for("lamp", "Installed");
    assert!(site.wait_at("socket", "1.0.0", "Installed")["status"]["history"].is_null());
    site.node.kubectl("delete extensions --wait=false").args(&names).succeeds();
}

#[test]
fn paused_extensions_count_at_any_pace() {
    let Some(site) = &Site::shared() else { return };
    let needing = |name| ready(name, "1.0.0").requires_package("rope", "<2.0.0").requires_package("peg", ">=1.0.0");
    site.offer(
        "camp",
        [ready("rope", "1.0.0"), ready("rope", "2.0.0"), ready("peg", "1.0.0"), needing("awning"), needing("tent")],
    );
    let names = ["rope", "tent", "awning"];
    for name in names {
        site.extension(name, json!({"paused": true}));
        site.wait_until(name, |it| condition(it, "Progressing")["reason"] == "Paused");
    }
    for name in names {
        site.extension(name, json!({}));
        site.wait_at(name, "1.0.0", "Installed");
    }
    assert_eq!(site.wait_for("peg", "Installed")["spec"]["namespace"], "awning", "the first by name counts");
}

#[test]
fn a_dependant_that_comes_too_late_names_the_way_back() {
    let Some(site) = &Site::shared() else { return };
    let kite = ready("kite", "1.0.0").requires_package("wind", "<2.0.0");
    site.offer("kite", [ready("wind", "1.0.0"), ready("wind", "2.0.0"), kite]);
    site.extension("wind", json!({}));
    site.wait_at("wind", "2.0.0", "Installed");
    site.extension("kite", json!({}));
    assert_has(problems(&site.wait_for("kite", "Unresolvable")), &["ask for `wind 1.0.0` and force the upgrade graph"]);
    site.extension("wind", json!({"version": "1.0.0", "force": ["UpgradeGraph"]}));
    site.wait_for("kite", "Installed");
}

#[test]
fn a_deleted_dependant_holds_updates_while_it_runs() {
    let Some(site) = &Site::shared() else { return };
    let first = [ready("pier", "1.0.0"), ready("crane", "1.0.0").requires_package("pier", "<2.0.0")];
    site.offer("harbour", first.clone());
    site.extension("pier", json!({}));
    site.extension("crane", json!({}));
    site.wait_for("crane", "Installed");
    site.extension("crane", json!({"paused": true}));
    site.delete("extension crane");
    site.wait_for("crane", "Paused");
    site.offer("harbour", first.into_iter().chain([ready("pier", "2.0.0")]));
    let has_decided = |it: &Value| problems(it).contains("UpdateHeld") || it["status"]["history"].is_array();
    assert_has(problems(&site.wait_until("pier", has_decided)), &["held by Extension crane"]);
    site.extension("crane", json!({}));
    site.wait_at("pier", "2.0.0", "Installed");
}

#[test]
fn a_provider_without_a_catalog_is_held_too() {
    let Some(site) = &Site::shared() else { return };
    let [first, second] = ["1.0.0", "2.0.0"].map(|version| {
        let image = site.mirror.push("acme/anchor:1", &Image::made_up("anchor"));
        let files = Image::with_files(ready("anchor", version).runs(&image).files(), [("a", "b"); 0]);
        site.mirror.push(&format!("bundles/anchor:{version}"), &files)
    });
    site.extension("anchor", json!({"bundle": first}));
    site.wait_for("anchor", "Installed");
    site.offer("boat", [ready("boat", "1.0.0").requires_package("anchor", "<2.0.0")]);
    site.extension("boat", json!({}));
    site.wait_for("boat", "Installed");
    site.extension("anchor", json!({"bundle": second}));
    assert_has(problems(&site.wait_at("anchor", "1.0.0", "UpdateHeld")), &["held by Extension boat", "<2.0.0"]);
    site.extension("anchor", json!({"bundle": second, "force": ["Dependencies"]}));
    site.wait_at("anchor", "2.0.0", "Installed");
}

#[test]
fn a_bundle_that_is_given_by_its_image_waits_for_what_it_needs() {
    let Some(site) = &Site::shared() else { return };
    let image = ferry_testkit::Image::made_up("direct-needy");
    let required = json!([{"name": "urns.example.com", "version": "v1", "kind": "Urn"}]);
    let bundle = ready("direct-needy", "1.0.0").runs(&site.mirror.push("direct/needy:1", &image));
    let bundle = bundle.edit_csv(|csv| csv["spec"]["customresourcedefinitions"]["required"] = required);
    let name =
        site.mirror.push("direct/needy-bundle:1", &ferry_testkit::Image::with_files(bundle.files(), [("a", "b"); 0]));
    site.extension("direct-needy", json!({"bundle": name}));
    assert_has(problems(&site.wait_for("direct-needy", "Unresolvable")), &["Urn"]);
    assert!(!site.has("deployment/direct-needy -n direct-needy"));
    site.offer("urns", [ready("urn-keeper", "1.0.0").provides_api("Urn")]);
    let installed = site.wait_for("direct-needy", "Installed");
    assert!(installed["status"]["dependencies"] == json!(["urn-keeper"]) && site.has("crd/urns.example.com"));
}
