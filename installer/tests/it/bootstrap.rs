//! Bootstrap as far as it goes with no kubelet. The end-to-end test of the demo runs the image.

use std::fs;

use ferry_testkit::{Auth, Image, Registry, RegistryOptions, Tls};
use serde_json::json;

use crate::site::{Alone, Site, UPSTREAM, assert_has, installer, ready};

pub const ALONE: &[Alone] = scenarios![applies_the_installer];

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

fn applies_the_installer(site: &mut Site) {
    let registry = Registry::with(RegistryOptions { tls: Tls::PrivateCa, auth: Auth::Basic }).unwrap();
    let (ca, login) = (registry.pki().ca(), registry.auth_file());
    let bootstrap = format!("bootstrap docker://{}/mirror --timeout 1s", registry.host());
    let with_files = format!("{bootstrap} --ca-file {} --pull-secret {}", ca.display(), login.display());

    let labels = json!({"kubernetes.io/arch": "mips"});
    site.node.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "z", "labels": labels}}));
    site.command(&with_files).exits(1).stderr_has("the nodes are mips");
    assert!(registry.repositories().is_empty());
    site.node.kubectl("delete node z").succeeds();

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
    print(format!("--pull-secret {}", login.display())).stderr_has("again with --ca-file");
    print(format!("--authfile {}", login.display()))
        .stderr_has("again with --ca-file")
        .stderr_has("again with --pull-secret");

    site.command(&with_files).exits(1).stderr_has("did not become ready").never_says("the cluster gets no");
    site.command("status").succeeds().stderr_has("no pod of Deployment/ferry-system/ferry-installer is ready");
    let digest = registry.digest(&format!("mirror/ferry/installer:{}", env!("CARGO_PKG_VERSION"))).unwrap();
    // The pod exists, so the restricted profile of its namespace admits it.
    let pods = site.node.wait_until("pods -n ferry-system", |pods| pods["items"][0].is_object());
    assert_has(&pods["items"][0]["spec"], &[&digest.to_string(), "ferry-pull-secret"]);
    let args = |flags: &str| {
        site.command(&format!("{bootstrap} --image a.invalid/b {flags}")).exits(1).stderr_has("did not become ready");
        site.node.get("deployment/ferry-installer -n ferry-system").unwrap()["spec"].to_string()
    };
    assert_has(args("--require-service-account"), &["--require-service-account", "--leader-elect", r#""replicas":2"#]);
    assert_has(args(""), &["--require-service-account"]);
    assert!(!args("--require-service-account=false").contains("--require-service-account"));
    site.node.apply(installer().line(format!("{bootstrap} --print --image a.invalid/b")).succeeds().stdout);

    // What bootstrap stored is all that a bundle with no catalog needs.
    registry.push("mirror/acme/lone:1", &Image::made_up("lone"));
    let files = ready("lone", "1.0.0").runs(&format!("{UPSTREAM}/acme/lone:1")).files();
    registry.push("mirror/bundles/lone:1", &Image::with_files(files, [("a", "b"); 0]));
    site.extension("lone", json!({"bundle": format!("{UPSTREAM}/bundles/lone:1")}));
    site.wait_for("lone", "Installed");
    assert_has(site.pod("lone"), &[&format!("{}/mirror/acme/lone:1@sha256:", registry.host()), "lone-mirror-login"]);
}
