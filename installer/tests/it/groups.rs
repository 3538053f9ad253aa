//! Extensions that dependencies tie together.

use ferry_testkit::{Bundle, condition};
use serde_json::{Value, json};

use crate::site::{Site, assert_has, config_map, object, problems, ready};

#[test]
fn a_cycle_of_three_installs_as_one() {
    let Some(site) = &Site::shared() else { return };
    let link = |name, gives, takes| ready(name, "1.0.0").provides_api(gives).requires_api(takes);
    let scissors = link("scissors", "Blade", "Stone").object(config_map("in-the-way"));
    site.node.kubectl("create namespace rock").succeeds();
    site.node.kubectl("create configmap in-the-way -n rock").succeeds();
    site.offer("game", [link("rock", "Stone", "Sheet"), link("paper", "Sheet", "Blade"), scissors]);
    site.extension("rock", json!({}));
    assert_has(problems(&site.wait_for("rock", "Clash")), &["Extension/scissors", "ConfigMap/rock/in-the-way"]);
    site.wait_for("paper", "Clash");
    assert_eq!(site.node.list("deployments -n rock").len(), 0);

    site.delete("configmap in-the-way -n rock");
    for name in ["rock", "paper", "scissors"] {
        site.wait_for(name, "Installed");
    }
    site.remove("rock");
    site.node.wait_gone("extension/paper");
    site.node.wait_gone("extension/scissors");
    assert!(site.has("crd/blades.example.com"), "a dependency's data is kept");
}

#[test]
fn a_deadlock_is_checked_and_rolled_back_as_one() {
    let Some(site) = &Site::shared() else { return };
    let left = |version: &str| ready("left", version).requires_package("right", version);
    let right = |bundle: Bundle, version: &str| bundle.requires_package("left", version);
    let first = [left("1.0.0"), right(ready("right", "1.0.0"), "1.0.0")];
    site.offer("hands", first.clone());
    let updates = json!({"onFailure": "RollBack", "timeout": "2s"});
    site.extension("left", json!({}));
    site.extension("right", json!({"updates": updates}));
    site.wait_for("left", "Installed");
    site.wait_for("right", "Installed");

    // One fails its preflight, so neither moves.
    site.node.kubectl("create configmap taken -n right").succeeds();
    let second = [left("2.0.0"), right(Bundle::new("right", "2.0.0").object(config_map("taken")), "2.0.0")];
    site.offer("hands", [first.clone(), second].concat());
    assert_has(problems(&site.wait_at("left", "1.0.0", "Clash")), &["Extension/right", "only move together"]);
    site.wait_at("right", "1.0.0", "Clash");
    assert!(!site.events("left").join("\n").contains("2.0.0 is being applied"));

    // One never becomes ready, so both go back, and stay.
    site.delete("configmap taken -n right");
    site.wait_until("right", |it| {
        problems(it).contains("RolledBack") && it["status"]["installed"]["version"] == "1.0.0"
    });
    let is_back = |it: &Value| it["status"]["history"][0]["version"] == "2.0.0" && problems(it).contains("UpdateHeld");
    site.wait_until("left", is_back);
    assert_has(problems(&site.wait_at("left", "1.0.0", "Installed")), &["held by Extension right"]);

    // A busy machine must not make the good version late.
    site.extension("right", json!({"updates": {"onFailure": "RollBack"}}));
    let third =
        [left("3.0.0").replaces(Some("1.0.0")), right(ready("right", "3.0.0").replaces(Some("1.0.0")), "3.0.0")];
    site.offer("hands", [first, third].concat());
    site.wait_at("left", "3.0.0", "Installed");
    assert!(!problems(&site.wait_at("right", "3.0.0", "Installed")).contains("RolledBack"));
    let tries = site.events("left").into_iter().filter(|event| event.starts_with("Updating: left 2.0.0 is being"));
    assert_eq!(tries.count(), 1);

    // By hand too, they go back together or not at all.
    site.extension("left", json!({"version": "1.0.0"}));
    assert_has(problems(&site.wait_at("left", "3.0.0", "StillNeeded")), &["right"]);
    site.extension("right", json!({"version": "1.0.0"}));
    site.wait_at("left", "1.0.0", "Installed");
    site.wait_at("right", "1.0.0", "Installed");
}

#[test]
fn a_dependant_waits_until_its_provider_is_ready() {
    let Some(site) = &Site::shared() else { return };
    let first = [ready("engine", "1.0.0"), ready("car", "1.0.0").requires_package("engine", ">=1.0.0")];
    site.offer("garage", first.clone());
    site.extension("engine", json!({}));
    site.extension("car", json!({}));
    site.wait_for("car", "Installed");
    site.wait_for("engine", "Installed");
    let second = [Bundle::new("engine", "2.0.0"), ready("car", "2.0.0").requires_package("engine", ">=2.0.0")];
    site.offer("garage", [first, second].concat());
    site.wait_at("engine", "2.0.0", "WorkloadNotReady");
    site.wait_until("car", |it| problems(it).contains("has to be ready first"));

    site.extension("engine", json!({"updates": {"onFailure": "RollBack", "timeout": "1s"}}));
    site.wait_at("engine", "1.0.0", "Installed");
    assert_has(problems(&site.wait_at("car", "1.0.0", "Installed")), &["held by Extension engine"]);
}

#[test]
fn one_stuck_operator_holds_up_no_other() {
    let Some(site) = &Site::shared() else { return };
    let names = Vec::from_iter((0..21).map(|n| format!("crowd-{n:02}")));
    let (stuck, others) = names.split_first().unwrap();
    let first = Vec::from_iter(names.iter().map(|name| ready(name, "1.0.0")));
    site.offer("crowd", first.clone());
    let extensions = names.iter().map(|name| object("Extension", name, json!({"package": name, "namespace": "crowd"})));
    site.node.apply(json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(extensions)}));
    let all_are_at = |names: &[String], version: &str| {
        site.node.wait_until(&format!("extensions {}", names.join(" ")), |list| {
            let is_there = |it: &Value| {
                it["status"]["installed"]["version"] == version && condition(it, "Ready")["status"] == "True"
            };
            list["items"].as_array().is_some_and(|all| all.iter().all(is_there))
        })
    };
    all_are_at(&names, "1.0.0");

    let later =
        others.iter().map(|name| ready(name, "2.0.0")).chain([Bundle::new(stuck, "2.0.0"), ready(stuck, "3.0.0")]);
    site.offer("crowd", first.into_iter().chain(later));
    all_are_at(others, "2.0.0");
    site.wait_at(stuck, "2.0.0", "WorkloadNotReady");
    site.node.kubectl("delete extensions --wait=false").args(&names).succeeds();
}
