use std::thread::sleep;
use std::time::Duration;

use ferry_testkit::{Image, condition};
use serde_json::json;

use crate::site::{Site, assert_has, catalog, catalog_spec, config_map, problems, ready};

pub fn broken_catalog(site: &Site) {
    let mut bundles = vec![ready("polled", "1.0.0"), ready("polled-too", "1.0.0")];
    catalog("polled", bundles.clone()).push(&site.mirror);
    let mut spec = catalog_spec(&site.mirror, "polled");
    spec["image"] = json!(format!("{}/catalogs/polled:v1", site.mirror.host()));
    spec["pollInterval"] = json!("1s");
    site.catalog("polled", spec);
    site.extension("polled", json!({}));
    site.wait_at("polled", "1.0.0", "Installed");
    bundles.push(ready("polled", "1.1.0"));
    catalog("polled", bundles).push(&site.mirror);
    site.wait_at("polled", "1.1.0", "Installed");

    site.mirror.push("catalogs/polled:v1", &Image::made_up("no catalog"));
    let broken = site.node.wait_until("catalog/polled", |it| condition(it, "Ready")["reason"] == "CatalogInvalid");
    assert_has(&condition(&broken, "Ready")["message"], &["last good content"]);
    assert_has(problems(&site.wait_until("polled", |it| problems(it) != "null")), &["Catalog/polled"]);
    site.wait_at("polled", "1.1.0", "Installed");
}

/// The API server's count of the kinds of write that only the installer and the tests make.
fn writes(site: &Site) -> u64 {
    let metrics = site.node.kubectl("get --raw /metrics").succeeds().stdout;
    let requests = metrics.lines().filter(|line| line.starts_with("apiserver_request_total{"));
    let is_read = |line: &str| ["GET", "LIST", "WATCH"].iter().any(|verb| line.contains(&format!("verb=\"{verb}\"")));
    let is_real = |line: &str| line.contains("dry_run=\"\"");
    let is_ours = |line: &str| line.contains("verb=\"APPLY\"") || line.contains("group=\"ferry.airgap\"");
    let writes = requests.filter(|line| is_ours(line) && is_real(line) && !is_read(line));
    writes.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

/// Goes on from [`broken_catalog`], with all that the other scenarios have left in the cluster.
pub fn restarts(site: &mut Site) {
    let before = writes(site);
    assert!(before > 0);
    site.restart();
    sleep(Duration::from_secs(5));
    assert_eq!(writes(site), before, "{}", site.installer.as_ref().unwrap().output());
    // Only the status knows the digest that this needs.
    site.extension("polled-too", json!({}));
    site.wait_for("polled-too", "Installed");

    let versions: Vec<_> = (1..=6).map(|n| format!("{n}.0.0")).collect();
    let bundle =
        |version: &String| ready("killed", version).provides_api("Kill").object(config_map(&format!("of-{version}")));
    site.offer("killed", versions.iter().map(bundle));
    site.extension("killed", json!({"version": "1.0.0"}));
    site.wait_for("killed", "Installed");
    site.extension("killed", json!({"version": "<6"}));
    for step in 0..8 {
        sleep(Duration::from_millis(130 * step));
        site.restart();
    }
    site.wait_at("killed", "5.0.0", "Installed");
    let owned = |site: &Site| site.node.list("configmaps -n killed -l ferry.airgap/extension=killed");
    assert_eq!(Vec::from_iter(owned(site).iter().map(|it| &it["metadata"]["name"])), ["of-5.0.0"]);

    // As from a backup: a new UID, and no status.
    site.installer = None;
    site.node.kubectl(r#"patch extension killed --type merge -p {"metadata":{"finalizers":null}}"#).succeeds();
    site.remove("killed");
    site.extension("killed", json!({"updates": {"policy": "Manual"}}));
    let uid = owned(site)[0]["metadata"]["uid"].clone();
    site.restart();
    site.wait_at("killed", "5.0.0", "Installed");
    assert_eq!(owned(site)[0]["metadata"]["uid"], uid);
}
