//! Extensions follow their catalog across tags, host names and rebuilds, or say why they do not.

use ferry_testkit::{Bundle, Registry};
use serde_json::{Value, json};

use crate::site::{Site, assert_has, catalog, catalog_spec, problems, ready, text, wait_for_catalog};

fn replacing(site: &Site, name: &str, earlier: &[&str], bundles: impl IntoIterator<Item = Bundle>) {
    catalog(name, bundles).push(&site.mirror);
    let mut spec = catalog_spec(&site.mirror, name);
    spec["replaces"] = json!(earlier);
    site.catalog(name, spec);
}

#[test]
fn a_new_tag_takes_over() {
    let Some(site) = &Site::shared() else { return };
    let old = || ["heir", "heir-idle", "heir-late"].map(|package| ready(package, "1.0.0"));
    let new = || old().into_iter().chain([ready("heir", "2.0.0"), ready("heir-late", "2.0.0")]);
    site.offer("heir-19", old());
    site.extension("heir", json!({}));
    site.extension("heir-idle", json!({"catalogs": ["heir-19"]}));
    site.wait_for("heir", "Installed");
    site.wait_for("heir-idle", "Installed");

    site.offer("heir-20", new());
    let behind = site.wait_until("heir", |it| problems(it).contains("CatalogNotFollowed"));
    assert_has(problems(&behind), &["Catalog heir-20 has an update", "spec.replaces"]);
    replacing(site, "heir-20", &["heir-19"], new());
    assert_eq!(site.wait_at("heir", "2.0.0", "Installed")["status"]["installed"]["catalog"], "heir-20");
    site.wait_until("heir-idle", |it| it["status"]["installed"]["catalog"] == "heir-20");
    site.extension("heir-late", json!({}));
    assert_eq!(site.wait_at("heir-late", "2.0.0", "Installed")["status"]["history"], Value::Null);

    replacing(site, "heir-21", &["heir-20", "heir-19"], new().chain([ready("heir-idle", "3.0.0")]));
    site.node.kubectl("delete catalog heir-19 heir-20").succeeds();
    assert_eq!(problems(&site.wait_at("heir-idle", "3.0.0", "Installed")), "null");
    let image = site.node.get("catalog/heir-21").unwrap()["spec"]["image"].take();
    site.command("status --images").succeeds().stdout_has(&format!("catalog    {}", text(&image)));
}

#[test]
fn a_deleted_catalog_is_not_missed() {
    let Some(site) = &Site::shared() else { return };
    site.offer("drifter-19", [ready("drifter", "1.0.0")]);
    site.extension("drifter", json!({"updates": {"policy": "Manual"}}));
    site.wait_for("drifter", "Installed");
    site.offer("drifter-20", [ready("drifter", "1.0.0"), ready("drifter", "2.0.0")]);
    wait_for_catalog(site, "drifter-20", "Loaded");
    site.node.kubectl("delete catalog drifter-19").succeeds();
    site.wait_until("drifter", |it| it["status"]["availableUpdates"][0]["version"] == "2.0.0");
    assert!(!site.command("status --pin").succeeds().stdout.contains("drifter-19"));
}

#[test]
fn a_new_host_takes_over() {
    let Some(site) = &Site::shared() else { return };
    let (dying, bundles) = (Registry::start().unwrap(), [ready("mover", "1.0.0"), ready("mover", "2.0.0")]);
    catalog("mover", bundles.clone()).push(&dying);
    site.catalog("mover", catalog_spec(&dying, "mover"));
    for version in ["1.0.0", "2.0.0"] {
        site.extension("mover", json!({"version": version}));
        site.wait_at("mover", version, "Installed");
    }
    let dead = format!("{}/", dying.host());
    drop(dying);
    // The new Catalog has no rule for the host of these bundles.
    catalog("mover", bundles).push(&site.mirror);
    let other = ferry_testkit::Catalog::new().bundle(ready("mover", "2.0.0").runs("a.invalid/b:1"));
    other.build("elsewhere.invalid", "catalogs/mover-moved:v1").push(&site.mirror);
    let mut spec = catalog_spec(&site.mirror, "mover-moved");
    (spec["mirrors"][0]["source"], spec["replaces"]) = (json!("elsewhere.invalid"), json!(["mover"]));
    site.extension("mover", json!({"updates": {"policy": "Manual"}}));
    site.wait_for("mover", "Installed");
    site.catalog("mover-moved", spec);
    site.wait_until("mover", |it| !it["status"].to_string().contains(&dead));
    site.wait_at("mover", "2.0.0", "Installed");
    assert!(text(&site.pod("mover")["containers"][0]["image"]).starts_with(site.mirror.host()));
    site.extension("mover", json!({"version": "1.0.0"}));
    site.wait_at("mover", "1.0.0", "Installed");
    site.node.kubectl("delete catalog mover").succeeds();
}

#[test]
fn a_stranded_version_says_so() {
    let Some(site) = &Site::shared() else { return };
    site.offer("castaway", [ready("castaway", "1.0.0")]);
    site.extension("castaway", json!({}));
    site.wait_for("castaway", "Installed");
    site.offer("castaway", [ready("castaway", "3.0.0").replaces(Some("2.0.0"))]);
    let stranded = site.wait_until("castaway", |it| problems(it).contains("NoUpgradePath"));
    assert_has(problems(&stranded), &["from 1.0.0 to 3.0.0"]);
    site.offer("castaway", ["1.0.0", "2.0.0", "3.0.0"].map(|version| ready("castaway", version)));
    assert_eq!(problems(&site.wait_at("castaway", "3.0.0", "Installed")), "null");
}

#[test]
fn a_rebuild_is_an_update() {
    let Some(site) = &Site::shared() else { return };
    let publish =
        |build: &str| site.offer("again", ["again", "again-manual"].map(|it| ready(it, "1.0.0").env("BUILD", build)));
    let build_of = |name: &str| site.pod(name)["containers"][0]["env"][0]["value"].take();
    let is_rebuilt = |it: &Value| it["status"]["history"][0]["version"] == "1.0.0";
    publish("first");
    site.extension("again", json!({}));
    site.extension("again-manual", json!({"updates": {"policy": "Manual"}}));
    site.wait_for("again", "Installed");
    site.wait_for("again-manual", "Installed");
    publish("fixed");
    site.wait_until("again", is_rebuilt);
    let awaited = site.wait_until("again-manual", |it| problems(it).contains("Rebuilt"));
    assert_has(problems(&awaited), &["set spec.updates.approved to 1.0.0"]);
    assert_eq!([build_of("again"), build_of("again-manual")], ["fixed", "first"]);
    site.extension("again-manual", json!({"updates": {"policy": "Manual", "approved": "1.0.0"}}));
    site.wait_until("again-manual", is_rebuilt);

    // An older catalog brings the first build back.
    publish("first");
    site.node.wait_until("catalog/again", |it| it["status"]["observedGeneration"] == 3);
    site.extension("again", json!({"updates": {"timeout": "9m"}}));
    site.wait_for("again", "Installed");
    assert_eq!(build_of("again"), "fixed");
}
