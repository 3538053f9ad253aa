//! Bootstrap as far as it goes with no kubelet. The end-to-end test of the demo runs the image.

use std::fs;

use ferry_testkit::{Auth, Emulated, Image, Profile, Registry, RegistryOptions, Tls, ferry};
use serde_json::json;

use crate::site::{Site, UPSTREAM, assert_has, installer, ready};

#[test]
fn wrong_arguments_are_named_before_anything_is_contacted() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("key.pem"), "-----BEGIN PRIVATE KEY-----\n").unwrap();
    fs::write(folder.path().join("helper.json"), r#"{"auths": {"a.b": {}}, "credsStore": "desktop"}"#).unwrap();
    let refused = |line: &str, why: &str| {
        installer()
            .line(format!("bootstrap --print --image a.invalid/b {line}"))
            .dir(folder.path())
            .exits(2)
            .stderr_has(why);
    };
    refused("a.invalid/mirror", "docker://HOST/PREFIX");
    refused("docker://a.invalid/mirror --ca-file key.pem", "private key");
    refused("docker://a.invalid/mirror --pull-secret helper.json", "no login");
    refused("docker://a.invalid/mirror --policy missing.yaml", "missing.yaml");
}

#[test]
fn keeps_to_the_depth_of_paths_that_an_import_recorded() {
    let Some(registry) = Registry::start() else { return };
    let (quay, work) = (Emulated::start(&registry, Profile::FlatQuay), tempfile::tempdir().unwrap());
    let (image, site) = (registry.push("app:1", &Image::made_up("app")), format!("docker://{}/mirror", quay.host()));
    let config = json!({"kind": "ImageSetConfiguration", "mirror": {"additionalImages": [{"name": image}]}});
    fs::write(work.path().join("imageset.yaml"), config.to_string()).unwrap();
    ferry().line(format!("mirror -c imageset.yaml {site} --max-nested-paths 2")).dir(&work).succeeds();
    installer().line(format!("bootstrap {site} --print")).succeeds().stdout_has("/mirror/ferry-installer:");
}

#[test]
fn leaves_an_admins_namespace_alone() {
    let Some(site) = &mut Site::start() else { return };
    let labels = json!({"pod-security.kubernetes.io/enforce": "baseline"});
    site.node.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "tools", "labels": labels}}));
    let bootstrap = |flags: &str| {
        site.command(&format!(
            "bootstrap docker://{}/mirror --image a.invalid/b --timeout 1s {flags}",
            site.mirror.host()
        ))
    };
    bootstrap("--namespace tools --print").succeeds().never_says("pod-security");
    site.node.kubectl("create -n tools service clusterip ferry-metrics --tcp 80").succeeds();
    bootstrap("--namespace tools").exits(1).stderr_has("ferry did not make").stderr_has("Service/tools/ferry-metrics");
    assert!(!site.has("clusterrolebinding/ferry-installer"));
    site.node.kubectl("delete -n tools service ferry-metrics").succeeds();

    let stored = |flags: &str| {
        bootstrap(flags).exits(1).stderr_has("did not become ready");
        let [deployment, defaults] = ["deployment/ferry-installer", "configmap/ferry-defaults"]
            .map(|what| site.node.get(&format!("{what} -n tools")).unwrap());
        json!([deployment["spec"], defaults["data"]]).to_string()
    };
    let first = stored("--namespace tools --replicas 3 --dest-tls-verify=false --anonymous-catalogs");
    assert_has(&first, &[r#""replicas":3"#, r#""insecure":"true""#, "--anonymous-catalogs"]);
    assert_eq!(stored(""), first);
    let changed = stored("--dest-tls-verify --anonymous-catalogs=false");
    assert!(changed.contains(r#""insecure":"false""#) && !changed.contains("--anonymous-catalogs"), "{changed}");
    bootstrap("--namespace ferry-system").exits(2).stderr_has("is in namespace tools");
    let label = &site.node.get("namespace/tools").unwrap()["metadata"]["labels"]["pod-security.kubernetes.io/enforce"];
    assert_eq!(label, "baseline");
    site.node.kubectl("delete clusterrolebinding/ferry-installer namespace/tools --wait=false").succeeds();
}

#[test]
fn applies_the_installer() {
    let Some(site) = &mut Site::start() else { return };
    site.node.kubectl("delete namespace ferry-system --ignore-not-found").succeeds();
    let registry = Registry::with(RegistryOptions { tls: Tls::PrivateCa, auth: Auth::Basic }).unwrap();
    let (ca, login) = (registry.pki().ca(), registry.auth_file());
    let bootstrap = format!("bootstrap docker://{}/mirror --timeout 1s", registry.host());
    let can_push = format!("{bootstrap} --ca-file {} --pull-secret {}", ca.display(), login.display());
    let with_files = format!("{can_push} --allow-push-login");

    let labels = json!({"kubernetes.io/arch": "mips"});
    site.node.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "z", "labels": labels}}));
    site.command(&with_files).exits(1).stderr_has("the nodes are mips");
    site.node.kubectl("delete node z").succeeds();
    site.command(&can_push).exits(2).stderr_has("can push to");
    assert!(registry.repositories().is_empty() && !site.has("namespace/ferry-system"));

    // The machine's login pushes where the cluster's may not, but the cluster's has to pull.
    let wrong = login.with_file_name("wrong.json");
    fs::write(&wrong, json!({"auths": {registry.host(): {"username": "a", "password": "b"}}}).to_string()).unwrap();
    let with_wrong = format!("{bootstrap} --ca-file {} --pull-secret {}", ca.display(), wrong.display());
    site.command(&with_wrong).env("REGISTRY_AUTH_FILE", &login).exits(1).stderr_has("--pull-secret cannot pull");
    assert_eq!(registry.repositories(), ["mirror/ferry/installer"]);
    assert!(!site.has("deployment/ferry-installer -n ferry-system"));

    // What only this machine has is enough to push, and the cluster's lack of it is named at once.
    let home = tempfile::tempdir().unwrap();
    let trusted = home.path().join(".config/containers/certs.d").join(registry.host());
    fs::create_dir_all(&trusted).unwrap();
    fs::copy(&ca, trusted.join("ca.crt")).unwrap();
    let print = |flags: String| {
        installer().line(format!("{bootstrap} --print --dest-tls-verify {flags}")).env("HOME", home.path()).succeeds()
    };
    print(format!("--allow-push-login --pull-secret {}", login.display())).stderr_has("again with --ca-file");
    print(format!("--authfile {}", login.display()))
        .stderr_has("again with --ca-file")
        .stderr_has("again with --pull-secret");

    site.command(&with_files).exits(1).stderr_has("did not become ready").never_says("the cluster gets no");
    site.command("status").succeeds().stderr_has("no pod of Deployment/ferry-system/ferry-installer is ready");
    let digest = registry.digest(&format!("mirror/ferry/installer:{}", env!("CARGO_PKG_VERSION"))).unwrap();
    // The pod exists, so the restricted profile of its namespace admits it.
    assert_has(site.node.get("namespace/ferry-system").unwrap(), &[r#"enforce":"restricted""#]);
    let pods = site.node.wait_until("pods -n ferry-system", |pods| pods["items"][0].is_object());
    assert_has(&pods["items"][0]["spec"], &[&digest.to_string(), "ferry-pull-secret"]);
    let args = |flags: &str| {
        site.command(&format!("{bootstrap} --image a.invalid/b {flags}")).exits(1).stderr_has("did not become ready");
        site.node.get("deployment/ferry-installer -n ferry-system").unwrap()["spec"].to_string()
    };
    assert_has(args("--require-service-account"), &["--require-service-account", "--leader-elect", r#""replicas":2"#]);
    assert_has(args(""), &["--require-service-account"]);
    assert!(!args("--require-service-account=false").contains("--require-service-account"));
    let print = format!("{bootstrap} --print --image a.invalid/b --kube-version {}", ferry_testkit::kube_version());
    site.node.apply(installer().line(print).succeeds().stdout);

    // A login that was stored without the flag is held to the same rule.
    site.node.kubectl("annotate secret ferry-pull-secret -n ferry-system ferry.airgap/allow-push-login-").succeeds();
    let again = format!("{bootstrap} --image a.invalid/b --ca-file {}", ca.display());
    site.command(&again).exits(2).stderr_has("the stored pull secret");
    site.command(&format!("{again} --allow-push-login")).exits(1).stderr_has("did not become ready");
    site.command(&again).exits(1).stderr_has("did not become ready");

    // What bootstrap stored is all that a bundle with no catalog needs.
    registry.push("mirror/acme/lone:1", &Image::made_up("lone"));
    let files = ready("lone", "1.0.0").runs(&format!("{UPSTREAM}/acme/lone:1")).files();
    registry.push("mirror/bundles/lone:1", &Image::with_files(files, [("a", "b"); 0]));
    site.extension("lone", json!({"bundle": format!("{UPSTREAM}/bundles/lone:1")}));
    site.wait_for("lone", "Installed");
    assert_has(site.pod("lone"), &[&format!("{}/mirror/acme/lone:1@sha256:", registry.host()), "lone-mirror-login"]);
}
