use std::thread::sleep;
use std::time::Duration;

use ferry_testkit::{Auth, Catalog, Image, Registry, RegistryOptions, Tls, condition, eventually};
use serde_json::json;

use crate::site::{Site, UPSTREAM, assert_has, catalog, catalog_spec, config_map, problems, ready, wait_for_catalog};

#[test]
fn an_outage_moves_nothing() {
    let Some(site) = &Site::shared() else { return };
    let registry = Registry::start().unwrap();
    catalog("near", [ready("homely", "1.0.0")]).push(&registry);
    let mut spec = catalog_spec(&registry, "near");
    spec["image"] = json!(format!("{}/catalogs/near:v1", registry.host()));
    spec["pollInterval"] = json!("1s");
    site.catalog("near", spec);
    site.extension("homely", json!({}));
    site.wait_for("homely", "Installed");

    drop(registry);
    assert_has(wait_for_catalog(site, "near", "RegistryError"), &["last good content"]);
    let newer = ready("homely", "2.0.0").skip_range("<2.0.0");
    catalog("far", [newer, ready("roaming", "1.0.0")]).push(&site.mirror);
    let mut spec = catalog_spec(&site.mirror, "far");
    spec["priority"] = json!(10);
    site.catalog("far", spec);
    site.extension("roaming", json!({}));
    site.wait_for("roaming", "Installed");
    let homely = site.wait_until("homely", |it| problems(it).contains("Catalog/near"));
    assert_has(&homely["status"]["installed"], &[r#""catalog":"near""#, r#""version":"1.0.0""#]);
    assert!(site.has("package/homely.near"));
    site.remove("homely");
    site.node.kubectl("delete catalog near").succeeds();
}

#[test]
fn a_broken_package_spares_the_others() {
    let Some(site) = &Site::shared() else { return };
    let mixed = Catalog::new()
        .bundle(ready("sound", "1.0.0"))
        .blob(json!({"schema": "olm.package", "name": "cracked", "defaultChannel": "stable"}))
        .blob(
            json!({"schema": "olm.channel", "package": "cracked", "name": "stable", "entries": [{"name": "lost.v1"}]}),
        );
    mixed.build(UPSTREAM, "catalogs/mixed:v1").push(&site.mirror);
    site.catalog("mixed", catalog_spec(&site.mirror, "mixed"));
    site.extension("cracked", json!({}));
    site.extension("sound", json!({}));
    assert_eq!(problems(&site.wait_for("sound", "Installed")), "null");
    site.wait_until("cracked", |it| condition(it, "Ready")["status"] == "False" && problems(it).contains("cracked"));
    site.node.wait_until("catalog/mixed", |it| problems(it).contains("Package/cracked"));
    site.node.wait_until("package/cracked.mixed", |it| it["spec"]["problems"].to_string().contains("lost.v1"));
    site.remove("cracked");
}

#[test]
fn changed_secrets_take_effect() {
    let Some(site) = &Site::shared() else { return };
    let private = || Registry::with(RegistryOptions { tls: Tls::PrivateCa, auth: Auth::Basic }).unwrap();
    let (registry, other) = (private(), private());
    catalog("rekeyed", [ready("rekeyed", "1.0.0")]).push(&registry);
    site.node.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ferry-system"}}));
    let store = |create: String| {
        site.node.apply(
            site.node.kubectl(format!("create {create} -n ferry-system --dry-run=client -o json")).succeeds().stdout,
        );
    };
    let trust = |it: &Registry| store(format!("configmap rekeyed --from-file {}", it.pki().ca().display()));
    let log_in =
        |it: &Registry| store(format!("secret docker-registry rekeyed --from-file {}", it.auth_file().display()));
    trust(&other);
    log_in(&other);
    let mut spec = catalog_spec(&registry, "rekeyed");
    (spec["caBundle"], spec["pullSecret"], spec["insecure"]) = (json!("rekeyed"), json!("rekeyed"), json!(false));
    site.catalog("rekeyed", spec);
    wait_for_catalog(site, "rekeyed", "RegistryDenied");
    trust(&registry);
    log_in(&registry);
    wait_for_catalog(site, "rekeyed", "Loaded");
    site.node.kubectl("delete catalog rekeyed").succeeds();
}

fn broken_catalog(site: &Site) {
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

/// With all that the other scenarios have left in the cluster.
#[test]
fn restarts() {
    let Some(site) = &mut Site::start() else { return };
    broken_catalog(site);
    let before = eventually("the writes to end", || {
        let before = writes(site);
        sleep(Duration::from_secs(2));
        if writes(site) == before { Ok(before) } else { Err("they go on") }
    });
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

/// The installer has then seen resource versions that the restored cluster will not reach for a long time.
#[test]
fn watches_start_again_after_etcd_is_restored() {
    let Some(site) = &Site::start() else { return };
    site.offer("restored", ["1.0.0", "2.0.0", "3.0.0"].map(|version| ready("restored", version)));
    site.extension("restored", json!({"version": "1.0.0"}));
    site.wait_at("restored", "1.0.0", "Installed");
    site.node.restore_after(|| {
        let items = Vec::from_iter((0..500).map(|n| crate::site::config_map(&format!("filler-{n}"))));
        site.node
            .kubectl("create -f -")
            .stdin(json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())
            .succeeds();
        site.extension("restored", json!({"version": "1.0.0", "updates": {"policy": "Manual"}}));
        site.wait_at("restored", "1.0.0", "Installed");
    });
    assert!(!site.has("configmap/filler-0"));
    site.extension("restored", json!({"version": "3.0.0"}));
    site.wait_at("restored", "3.0.0", "Installed");
}
