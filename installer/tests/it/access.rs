use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferry_testkit::{Auth, Proxy, Registry, RegistryOptions, Response, Tls, condition, eventually, tool};
use serde_json::json;

use crate::discovery;
use crate::site::{Site, UPSTREAM, assert_has, catalog, catalog_spec, problems, ready, text, wait_for_catalog};

/// Stores a Secret or a ConfigMap in the installer's namespace.
fn store(site: &Site, create: &str) {
    site.node.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ferry-system"}}));
    site.node.kubectl(format!("create -n ferry-system {create}")).succeeds();
}

#[test]
fn private_mirror() {
    let Some(site) = &Site::shared() else { return };
    let mirror = Registry::with(RegistryOptions { tls: Tls::PrivateCa, auth: Auth::Basic }).unwrap();
    catalog("private", [ready("private", "1.0.0")]).push(&mirror);
    store(site, &format!("configmap private-ca --from-file {}", mirror.pki().ca().display()));
    let mut spec = catalog_spec(&mirror, "private");
    spec["caBundle"] = json!("private-ca");
    site.catalog("private", spec.clone());
    wait_for_catalog(site, "private", "RegistryDenied");
    spec["pullSecret"] = json!("private-login");
    site.catalog("private", spec);
    wait_for_catalog(site, "private", "SettingMissing");

    let login =
        format!("--type kubernetes.io/dockerconfigjson --from-file .dockerconfigjson={}", mirror.auth_file().display());
    store(site, &format!("secret generic private-login {login}"));
    site.extension("private", json!({}));
    assert_has(problems(&site.wait_for("private", "PullSecretCanPush")), &["Secret/ferry-system/private-login"]);
    assert!(!site.has("secret/private-mirror-login -n private"));
    site.node.kubectl("annotate secret private-login -n ferry-system ferry.airgap/allow-push-login=true").succeeds();
    site.wait_for("private", "Installed");
    assert_eq!(site.pod("private")["imagePullSecrets"], json!([{"name": "private-mirror-login"}]));
    // Its operands run as its account, to whose logins OpenShift adds one of its own.
    let add = r#"[{"op": "add", "path": "/imagePullSecrets/-", "value": {"name": "added"}}]"#;
    site.node.kubectl("patch serviceaccount private -n private --type json -p").arg(add).succeeds();
    site.extension("private", json!({"config": {"env": [{"name": "AGAIN", "value": "1"}]}}));
    site.wait_for("private", "Installed");
    let logins = &site.node.get("serviceaccount/private -n private").unwrap()["imagePullSecrets"];
    assert_eq!(*logins, json!([{"name": "private-mirror-login"}, {"name": "added"}]));
    assert_eq!(
        site.node.get("secret/private-mirror-login -n private").unwrap()["type"],
        "kubernetes.io/dockerconfigjson"
    );
    site.remove("private");
    site.node.kubectl("delete catalog private").succeeds();
}

#[test]
fn signature_policy() {
    let Some(site) = &Site::shared() else { return };
    let (Some(cosign), keys) = (tool("cosign"), tempfile::tempdir().unwrap()) else { return };
    let cosign = |line: &str| cosign.clone().line(line).env("COSIGN_PASSWORD", "").dir(keys.path()).succeeds();
    let sign = |image: &str| {
        let image = image.replace(UPSTREAM, site.mirror.host());
        cosign(&format!("sign -y --key cosign.key --use-signing-config=false --tlog-upload=false {image}"))
    };
    cosign("generate-key-pair");
    let policy = keys.path().join("policy.yaml");
    // No rule names the mirror, so the catalog too is judged under its original name.
    let rule = json!({"images": [UPSTREAM], "keys": ["cosign.pub"]});
    fs::write(&policy, json!({"default": "reject", "rules": [rule]}).to_string()).unwrap();
    fs::write(&policy, ferry_trust::Policy::load(&policy, None).unwrap().to_document()).unwrap();
    store(site, &format!("configmap signed --from-file {}", policy.display()));
    let offer = |versions: &[&str]| {
        let upstream = catalog("signed", versions.iter().map(|version| ready("signed", version)));
        upstream.push(&site.mirror);
        let mut spec = catalog_spec(&site.mirror, "signed");
        spec["signaturePolicy"] = json!("signed");
        site.catalog("signed", spec.clone());
        assert_has(wait_for_catalog(site, "signed", "NotTrusted"), &["--sign-key"]);
        sign(spec["image"].as_str().unwrap());
        assert_has(wait_for_catalog(site, "signed", "Loaded"), &["signature meets the policy"]);
        upstream
    };

    let upstream = offer(&["1.0.0"]);
    site.extension("signed", json!({}));
    assert_has(problems(&site.wait_for("signed", "NotTrusted")), &["bundles/signed", "operators/signed"]);
    assert!(!site.has("namespace/signed"));
    sign(&upstream.bundles["signed.v1.0.0"]);
    sign(&upstream.operators["signed.v1.0.0"]);
    site.wait_for("signed", "Installed");

    let upstream = offer(&["1.0.0", "2.0.0"]);
    sign(&upstream.bundles["signed.v2.0.0"]);
    let refused =
        site.wait_until("signed", |it| problems(it).contains("operators/signed") && !problems(it).contains("bundles/"));
    assert_has(&condition(&refused, "Ready")["message"], &[UPSTREAM, "1.0.0 keeps running"]);
}

/// Plain `cosign sign` signs an index, and none of its images.
#[test]
fn the_child_of_a_signed_index_is_accepted() {
    let Some(site) = &Site::shared() else { return };
    let (Some(cosign), keys) = (tool("cosign"), tempfile::tempdir().unwrap()) else { return };
    let cosign = |line: &str| cosign.clone().line(line).env("COSIGN_PASSWORD", "").dir(keys.path()).succeeds();
    cosign("generate-key-pair");
    let (policy, rule) =
        (keys.path().join("policy.yaml"), json!({"images": [format!("{UPSTREAM}/multi")], "keys": ["cosign.pub"]}));
    fs::write(&policy, json!({"default": "accept", "rules": [rule]}).to_string()).unwrap();
    fs::write(&policy, ferry_trust::Policy::load(&policy, None).unwrap().to_document()).unwrap();
    store(site, &format!("configmap child --from-file {}", policy.display()));
    let index = ferry_testkit::Image::multi_arch("child", &["linux/amd64", "linux/arm64"]);
    site.mirror.push("multi/operator:1", &index);
    let child = format!("{UPSTREAM}/multi/operator@{}", index.children[0].digest());
    catalog("child", [ready("child", "1.0.0").runs(&child)]).push(&site.mirror);
    let mut spec = catalog_spec(&site.mirror, "child");
    spec["signaturePolicy"] = json!("child");
    site.catalog("child", spec);
    site.extension("child", json!({}));
    assert_has(problems(&site.wait_for("child", "NotTrusted")), &[&child]);
    let signed = format!("{}/multi/operator@{}", site.mirror.host(), index.digest());
    cosign(&format!("sign -y --key cosign.key --use-signing-config=false --tlog-upload=false {signed}"));
    site.wait_for("child", "Installed");
}

/// Stores a policy of one rule, which accepts what it does not cover.
fn store_rule(site: &Site, name: &str, rule: serde_json::Value) {
    let policy = json!({"default": "accept", "rules": [rule]});
    store(site, &format!("configmap {name} --from-literal policy={policy}"));
}

#[test]
fn nothing_slips_past_a_policy() {
    let Some(site) = &Site::shared() else { return };
    let absent = format!("{UPSTREAM}/banned/operand:1");
    let [first, second, third] = ["1.0.0", "2.0.0", "3.0.0"].map(|version| ready("strict", version));
    site.offer("strict", [first, second, third.env("RELATED_IMAGE_OPERAND", &absent)]);
    assert_has(wait_for_catalog(site, "strict", "Loaded"), &["No signature policy"]);
    for version in ["1.0.0", "2.0.0"] {
        site.extension("strict", json!({"version": version}));
        site.wait_at("strict", version, "Installed");
    }
    let name_policy = |name: &str, scopes: &[&str]| {
        store_rule(site, name, json!({"images": scopes, "action": "reject"}));
        let mut spec = catalog_spec(&site.mirror, "strict");
        spec["signaturePolicy"] = json!(name);
        site.catalog("strict", spec);
    };

    // An image that cannot be looked at is not let through for that.
    name_policy("no-operand", &[&format!("{UPSTREAM}/banned")]);
    site.node.wait_until("catalog/strict", |it| it.to_string().contains("accepts it unchecked"));
    site.extension("strict", json!({}));
    assert_has(problems(&site.wait_at("strict", "2.0.0", "NotTrusted")), &[&absent]);

    // Nor is a version from before the policy, while the policy refuses its catalog.
    name_policy("no-one", &[UPSTREAM, site.mirror.host()]);
    wait_for_catalog(site, "strict", "NotTrusted");
    site.extension("strict", json!({"version": "1.0.0"}));
    assert_has(problems(&site.wait_at("strict", "2.0.0", "NotTrusted")), &["bundles/strict"]);
    site.remove("strict");
    site.node.kubectl("delete catalog strict").succeeds();
}

/// A verdict is about a name, and says nothing of the same bytes under another.
#[test]
fn a_new_name_is_judged_anew() {
    let Some(site) = &mut Site::start() else { return };
    let folder = tempfile::tempdir().unwrap();
    ferry_testkit::ferry().line("keygen").dir(folder.path()).succeeds();
    let (host, policy) = (site.mirror.host().to_owned(), folder.path().join("policy.yaml"));
    let signed = [format!("{host}/catalogs/keyed"), format!("{host}/catalogs/plain:keyed")];
    let rules = json!([{"images": signed, "keys": ["ferry.pub"]}]);
    fs::write(&policy, json!({"default": "accept", "rules": rules}).to_string()).unwrap();
    fs::write(&policy, ferry_trust::Policy::load(&policy, None).unwrap().to_document()).unwrap();
    store(site, &format!("configmap renamed --from-file {}", policy.display()));
    catalog("plain", [ready("renamed", "1.0.0")]).push(&site.mirror);
    let image = site.mirror.pull("catalogs/plain:v1").unwrap();
    let by_digest = site.mirror.push("catalogs/keyed:v1", &image);
    site.mirror.push("catalogs/plain:keyed", &image);

    // It has what the leader has, and drops what the leader drops.
    let line = "run --leader-elect --catalog-address 127.0.0.1:0 --anonymous-catalogs";
    let holder = json!({"holderIdentity": "another", "leaseDurationSeconds": 9999});
    let lease = json!({"namespace": "ferry-system", "name": "ferry-installer"});
    site.node
        .apply(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": lease, "spec": holder}));
    let mut standby = site.command(line).spawn();
    let logged: serde_json::Value = serde_json::from_str(&standby.wait_for("serving catalogs")).unwrap();
    let url = format!("https://{}/catalogs/renamed/api/v1/all", text(&logged["address"]));

    let point_at = |site: &Site, image: &str, reason: &str, served: &str| {
        site.catalog("renamed", json!({"image": image, "signaturePolicy": "renamed"}));
        let is_current = |it: &serde_json::Value| it["status"]["observedGeneration"] == it["metadata"]["generation"];
        let status = site.node.wait_until("catalog/renamed", is_current);
        assert_eq!(condition(&status, "Ready")["reason"], reason, "{status}");
        assert_eq!(status["status"]["packages"].is_null(), reason == "NotTrusted", "{status}");
        eventually("the replica to follow", || {
            let answer = discovery::curl(site, &url, &[]).map(|it| it.stdout);
            answer.filter(|it| !it.contains(served)).map_or(Ok(()), Err)
        });
    };
    let unchecked = format!("{host}/catalogs/plain:v1");
    for needs_a_key in [&by_digest, &signed[1]] {
        point_at(site, &unchecked, "Loaded", "renamed.v1.0.0");
        point_at(site, needs_a_key, "NotTrusted", "no content");
        site.node.wait_gone("package/renamed.renamed");
    }
    point_at(site, &unchecked, "Loaded", "renamed.v1.0.0");
    site.installer = None;
    site.catalog("renamed", json!({"image": by_digest, "signaturePolicy": "renamed"}));
    site.restart();
    point_at(site, &by_digest, "NotTrusted", "no content");
    drop(standby);
    site.node.kubectl("delete -n ferry-system catalog/renamed configmap/renamed lease/ferry-installer").succeeds();
}

#[test]
fn outages() {
    let Some(site) = &Site::shared() else { return };
    let (is_down, is_busy) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(true)));
    let (down, busy) = (is_down.clone(), is_busy.clone());
    let proxy = Proxy::start(&site.mirror, move |request| match request.path.contains("/bundles/") {
        _ if down.load(Ordering::Relaxed) => Response::new(503),
        true if busy.load(Ordering::Relaxed) => Response::new(429),
        _ => request.forward(),
    });
    catalog("home", [ready("loyal", "1.0.0")]).push(&site.mirror);
    let image = format!("{}/catalogs/home:v1", proxy.host());
    let mirrors = json!([{"source": UPSTREAM, "mirror": proxy.host()}]);
    site.catalog("home", json!({"image": image, "mirrors": mirrors, "pollInterval": "1s", "priority": 1}));
    site.extension("loyal", json!({}));
    assert_has(problems(&site.wait_for("loyal", "RegistryError")), &["429"]);
    is_busy.store(false, Ordering::Relaxed);
    assert_eq!(problems(&site.wait_for("loyal", "Installed")), "null");

    // Another catalog has an update, and serves what needs it. The first operator is still repaired, and stays.
    is_down.store(true, Ordering::Relaxed);
    wait_for_catalog(site, "home", "RegistryError");
    site.offer("away", [ready("loyal", "1.0.0"), ready("loyal", "2.0.0"), ready("unmoved", "1.0.0")]);
    site.extension("unmoved", json!({}));
    site.wait_for("unmoved", "Installed");
    site.delete("deployment loyal -n loyal");
    site.node.wait_until("deployment/loyal -n loyal", |_| true);
    let stayed = site.wait_at("loyal", "1.0.0", "Installed");
    assert_eq!(stayed["status"]["installed"]["catalog"], "home");
    assert_has(problems(&stayed), &["Catalog/home"]);
    site.remove("loyal");
    site.node.kubectl("delete catalog home").succeeds();

    let nowhere = json!({"name": "hurt.v9", "replaces": "hurt.v1.0.0"});
    let broken = json!({"schema": "olm.channel", "package": "hurt", "name": "fast", "entries": [nowhere]});
    let both = ferry_testkit::Catalog::new().bundle(ready("hurt", "1.0.0")).bundle(ready("whole", "1.0.0"));
    both.blob(broken).build(UPSTREAM, "catalogs/mixed:v1").push(&site.mirror);
    site.catalog("mixed", catalog_spec(&site.mirror, "mixed"));
    site.extension("whole", json!({}));
    site.extension("hurt", json!({"channels": ["fast"]}));
    site.wait_for("whole", "Installed");
    assert_has(
        problems(&site.wait_until("hurt", |it| problems(it).contains("CatalogFault"))),
        &["Catalog/mixed", "hurt.v9"],
    );
}
