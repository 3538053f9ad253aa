//! What admins can find out: Packages, and the catalogs' content over HTTPS.

use std::fs;

use ferry_testkit::{Catalog, Output, Upstream, eventually, tool};
use serde_json::{Value, json};

use crate::site::{Site, UPSTREAM, assert_has, catalog_spec, problems, ready, text};

/// Two packages, of which `maps` has two channels, each kind of edge and a deprecation.
fn offer(site: &Site, name: &str) -> Upstream {
    let about = json!({"displayName": "Maps", "description": "Draws maps.", "provider": {"name": "Acme"},
        "annotations": {"categories": "Geography"}});
    let newest = ready("maps", "2.0.0").channels(&["stable", "fast"]).skips(&["1.0.0"]).skip_range("<2.0.0");
    let notice = json!({"reference": {"schema": "olm.bundle", "name": "maps.v1.0.0"}, "message": "It loses roads."});
    let catalog = Catalog::new()
        .bundle(ready("maps", "1.0.0").channels(&["stable"]))
        .bundle(ready("maps", "1.1.0").channels(&["stable"]))
        .bundle(newest.provides_api("Map").property("olm.csv.metadata", about))
        .bundle(ready("roads", "1.0.0"))
        .blob(json!({"schema": "olm.deprecations", "package": "maps", "entries": [notice]}))
        .blob(json!({"schema": "acme.note", "package": "maps", "name": "hello"}));
    let upstream = catalog.build(UPSTREAM, &format!("catalogs/{name}:v1"));
    upstream.push(&site.mirror);
    site.catalog(name, catalog_spec(&site.mirror, name));
    upstream
}

fn wait_for_packages(site: &Site, filter: &str, names: &[&str]) {
    site.node.wait_until(&format!("packages {filter}"), |list| {
        list["items"].as_array().unwrap().iter().map(|it| text(&it["metadata"]["name"])).eq(names.iter().copied())
    });
}

#[test]
fn packages_follow_their_catalog() {
    let Some(site) = &Site::shared() else { return };
    offer(site, "atlas");
    wait_for_packages(site, "-l ferry.airgap/catalog=atlas", &["maps.atlas", "roads.atlas"]);
    wait_for_packages(site, "--field-selector spec.package=maps,spec.catalog=atlas", &["maps.atlas"]);
    let table = site.node.kubectl("get packages -l ferry.airgap/package=maps").succeeds().stdout;
    assert_has(table, &["atlas", "stable", "2.0.0", "Maps"]);
    let spec = site.node.get("package/maps.atlas").unwrap()["spec"].take();
    assert_has(&spec, &["Draws maps.", "Acme", "Geography", "Map.v1.example.com", r#""name":"fast""#]);
    let stable = json!({"name": "stable", "head": "2.0.0", "versions": [
        {"version": "2.0.0", "bundle": "maps.v2.0.0", "replaces": "maps.v1.1.0", "skips": ["maps.v1.0.0"], "skipRange": "<2.0.0"},
        {"version": "1.1.0", "bundle": "maps.v1.1.0", "replaces": "maps.v1.0.0"},
        {"version": "1.0.0", "bundle": "maps.v1.0.0", "deprecated": "It loses roads."},
    ]});
    assert_eq!(spec["channels"][0], stable);

    let patch = |spec| format!(r#"patch package maps.atlas --type merge -p {{"spec":{spec}}}"#);
    let edits = [r#"{"version":"9"}"#, r#"{"channels":null}"#, r#"{"deprecated":"x"}"#].map(patch);
    for edit in edits.into_iter().chain(["delete package maps.atlas --wait=false".into()]) {
        site.node.kubectl(edit).succeeds();
        site.node.wait_until("package/maps.atlas", |it| it["spec"] == spec);
    }

    site.offer("atlas", [ready("roads", "1.0.0")]);
    wait_for_packages(site, "-l ferry.airgap/catalog=atlas", &["roads.atlas"]);
    site.node.kubectl("delete catalog atlas --cascade=orphan").succeeds();
    wait_for_packages(site, "-l ferry.airgap/catalog=atlas", &[]);
}

/// Asks the installer on a loopback port, under the name of its Service and trusting only the published authority.
pub fn curl(site: &Site, url: &str, options: &[&str]) -> Option<Output> {
    let (curl, folder) = (tool("curl")?, tempfile::tempdir().unwrap());
    let authority = site.node.wait_until("configmap/ferry-catalogs-ca -n ferry-system", |_| true);
    fs::write(folder.path().join("ca.crt"), text(&authority["data"]["ca.crt"])).unwrap();
    let (address, path) = url.trim_start_matches("https://").split_once('/').unwrap();
    let line = format!("-sS --cacert ca.crt --connect-to ::{address} https://ferry-catalogs.ferry-system.svc/{path}");
    Some(curl.line(line).args(options).dir(folder.path()).succeeds())
}

/// The `Authorization` header of a new ServiceAccount that has these verbs on Packages.
pub fn login(site: &Site, name: &str, verbs: &str) -> String {
    for line in [
        format!("serviceaccount {name} -n default"),
        format!("clusterrole {name} --verb {verbs} --resource packages.ferry.airgap"),
        format!("clusterrolebinding {name} --clusterrole {name} --serviceaccount default:{name}"),
    ] {
        site.node.kubectl(format!("create {line}")).succeeds();
    }
    let token = site.node.kubectl(format!("create token {name} -n default")).succeeds().stdout;
    format!("Authorization: Bearer {}", token.trim())
}

#[test]
fn answers_catalogd_queries() {
    let Some(site) = &mut Site::start() else { return };
    site.node.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ferry-system"}}));
    site.restart_with(site.command("run --catalog-address 127.0.0.1:0"));
    let upstream = offer(site, "served");
    let catalog = site.node.wait_until("catalog/served", |it| it["status"]["urls"].is_object());
    let base = text(&catalog["status"]["urls"]["base"]);
    let (reader, stranger) = (login(site, "catalog-reader", "list"), login(site, "catalog-stranger", "get,watch"));
    let head = curl(site, &format!("{base}/api/v1/all"), &["--head", "--compressed", "-H", &reader]);
    let Some(head) = head else { return };
    assert_has(&head.stdout, &["200 OK", "application/jsonl", "content-encoding: gzip"]);

    let refusal = format!("{}/not-available/x", base.split("/catalogs/").next().unwrap());
    let refusal = curl(site, &refusal, &["-d", r#"{"request": {"uid": "7"}}"#]).unwrap();
    refusal.stdout_has(r#""allowed":false"#).stdout_has(r#""uid":"7""#).stdout_has("Extension x is not available");
    let ask = |path: &str, options: &[&str]| curl(site, &format!("{base}{path}"), options).unwrap().stdout;
    let code_with = |path, header: &str| ask(path, &["-o", "body", "-w", "%{http_code}", "-H", header]);
    for path in ["/api/v1/all", "/api/v1/metas?package=maps", "-unknown/api/v1/all"] {
        for header in ["Accept: */*", "Authorization: Bearer made-up", &reader.replace("Bearer", "Basic")] {
            assert_eq!(code_with(path, header), "401");
        }
        assert_eq!(code_with(path, &stranger), "403");
    }

    let get = |path: &str, options: &[&str]| ask(path, &[&["-H", &reader], options].concat());
    let sorted = |blobs: &mut dyn Iterator<Item = Value>| {
        let mut blobs = Vec::from_iter(blobs.map(|blob| blob.to_string()));
        blobs.sort();
        blobs
    };
    let answer =
        |path, options| sorted(&mut get(path, options).lines().map(|line| serde_json::from_str(line).unwrap()));
    let published = |keep: fn(&Value) -> bool| sorted(&mut upstream.blobs.iter().filter(|it| keep(it)).cloned());
    assert_eq!(answer("/api/v1/all", &[]), published(|_| true));
    assert_eq!(answer("/api/v1/all", &["--compressed"]), published(|_| true));
    assert_eq!(answer("/api/v1/metas?package=maps", &[]), published(|it| it["package"] == "maps"));
    assert_eq!(answer("/api/v1/metas?schema=olm.package", &[]), published(|it| it["schema"] == "olm.package"));
    assert_eq!(answer("/api/v1/metas?name=hello&package=maps", &[]), published(|it| it["name"] == "hello"));

    let code = |path, options: &[&str]| get(path, &[&["-o", "body", "-w", "%{http_code}"], options].concat());
    let modified = head.stdout.lines().find_map(|line| line.strip_prefix("last-modified: ")).unwrap();
    assert_eq!(code("/api/v1/all", &["-H", &format!("If-Modified-Since: {modified}")]), "304");
    assert_eq!(code("/api/v1/all", &["-H", "If-Modified-Since: Sat, 01 Jan 2000 00:00:00 GMT"]), "200");
    assert_eq!(code("/api/v1/metas?channel=stable", &[]), "400");
    assert_eq!(code("/api/v1/all", &["-X", "POST"]), "405");
    assert_eq!(code("-unknown/api/v1/all", &[]), "404");

    site.offer("served", [ready("roads", "7.0.0")]);
    eventually("the new content", || Some(get("/api/v1/all", &[])).filter(|it| it.contains("7.0.0")).ok_or("the old"));
    site.node.kubectl("delete clusterrolebinding catalog-reader").succeeds();
    eventually("the right to end", || {
        Some(code_with("/api/v1/all", &reader)).filter(|it| it == "403").ok_or("it lasts")
    });
    site.installer.as_ref().unwrap().output().never_says(reader.rsplit('.').next().unwrap());
    site.node.kubectl("delete catalog served").succeeds();
    site.restart();
}

#[test]
fn installs_without_a_disk() {
    let Some(site) = &mut Site::start() else { return };
    site.restart_with(site.command("run").env("TMPDIR", "/nonexistent"));
    site.offer("diskless", [ready("diskless", "1.0.0")]);
    site.extension("diskless", json!({}));
    site.wait_for("diskless", "Installed");
    site.node.wait_until("catalog/diskless", |it| problems(it).contains("NoDiskSpace"));
    site.restart();
    site.node.wait_until("catalog/diskless", |it| problems(it) == "null");
}
