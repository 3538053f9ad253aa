use serde_json::json;

use crate::site::{Site, assert_has, problems, ready};

pub fn come_and_go(site: &Site) {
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
    assert_has(problems(&held), &["app 1.0.0", "<2.0.0"]);
    assert_eq!(held["status"]["installed"]["version"], "1.0.0");

    site.extension("disk", json!({"namespace": "app"}));
    site.node.kubectl("delete extension store --wait=false").succeeds();
    assert_has(problems(&site.wait_for("store", "StillNeeded")), &["app"]);
    site.remove("app");
    site.node.wait_gone("extension/store");
    site.wait_for("disk", "Installed");
    assert!(site.node.get("extension/disk").unwrap()["metadata"]["deletionTimestamp"].is_null(), "it was taken over");
}

pub fn cycles_and_deadlocks(site: &Site) {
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

pub const SCENARIOS: &[crate::site::Scenario] = scenarios![come_and_go, cycles_and_deadlocks];
