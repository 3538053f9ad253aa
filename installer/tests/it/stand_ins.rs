//! Operators of which only some platforms have crossed, into a registry that refuses sparse indexes.

use std::fs;

use ferry_oci::Platform;
use ferry_testkit::{Catalog, Cosign, CosignFormat, Image, Node, Registry, ferry};
use serde_json::{Value, json};

use crate::pods::{Pods, sleeper};
use crate::site::{Site, assert_has, problems, ready};

const OTHERS: [&str; 3] = ["linux/riscv64", "linux/ppc64le", "linux/s390x"];

fn catalog_of(out: &std::path::Path) -> Value {
    let text = fs::read(out.join("ferry-out/cluster-resources/catalogs.yaml")).unwrap();
    ferry_olm::yaml::parse_all(&text).unwrap().remove(0)
}

#[test]
fn the_publishers_signature_proves_the_child_and_the_nodes_must_fit() {
    let (Some(site), Some(upstream), Some(cosign)) = (Site::start(), Registry::start(), Cosign::find()) else { return };
    let run = |line: String| ferry().line(line).dir(cosign.folder()).succeeds();
    let index = Image::multi_arch("operator", &["linux/amd64", "linux/arm64", "linux/s390x"]);
    let operator = upstream.push("acme/operator:1", &index);
    let keys = ["acme", "other"].map(|name| cosign.generate_key(name));
    cosign.sign("acme", CosignFormat::Bundle, &operator);
    let published =
        Catalog::new().bundle(ready("multi", "1.0.0").runs(&operator)).publish(&upstream, "catalogs/multi:v1");
    fs::write(cosign.folder().join("imageset.yaml"), published.imageset(&[])).unwrap();
    site.node.kubectl("create namespace ferry-system").run();
    for (name, key) in ["acme", "other"].iter().zip(&keys) {
        let (policy, rule) = (
            cosign.folder().join(format!("{name}.yaml")),
            json!({"images": [format!("{}/acme", upstream.host())], "keys": [key]}),
        );
        fs::write(&policy, json!({"default": "accept", "rules": [rule]}).to_string()).unwrap();
        fs::write(&policy, ferry_trust::Policy::load(&policy, None).unwrap().to_document()).unwrap();
        site.node
            .kubectl(format!("create configmap {name} -n ferry-system --from-file {}", policy.display()))
            .succeeds();
    }
    let mirror = format!("docker://{}/mirror", site.mirror.host());
    let cross = |archive: &str, flags: &str| {
        run(format!("mirror -c imageset.yaml file://{archive} {flags}"));
        run(format!("import {archive} {mirror} --allow-unsigned --policy acme.yaml"));
        run(format!("audit {mirror} --policy acme.yaml")).says("signed by key");
    };
    let offer = |policy: &str| {
        let mut catalog = catalog_of(cosign.folder());
        catalog["spec"]["signaturePolicy"] = json!(policy);
        site.node.apply(catalog);
    };
    let add_node = |architecture: &str| {
        let labels = json!({"kubernetes.io/os": "linux", "kubernetes.io/arch": architecture});
        site.node
            .apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": architecture, "labels": labels}}));
    };
    let pulled = || site.pod("multi")["containers"][0]["image"].as_str().unwrap().split_once('@').unwrap().1.to_owned();

    ["amd64", "arm64"].into_iter().for_each(add_node);
    cross("a", "--platform linux/arm64");
    offer("other");
    site.extension("multi", json!({}));
    assert_has(problems(&site.wait_for("multi", "PlatformNotMirrored")), &["has for linux/arm64", "linux/amd64 nodes"]);
    site.extension("multi", json!({"config": {"nodeSelector": {"kubernetes.io/arch": "arm64"}}}));
    site.wait_for("multi", "NotTrusted");
    offer("acme");
    site.wait_for("multi", "Installed");
    assert_eq!(pulled(), index.children[1].digest().to_string());
    site.command("status --images").succeeds().stdout_has(&pulled());

    cross("b", "--since a --platform linux/amd64,linux/arm64");
    offer("acme");
    site.extension("multi", json!({}));
    site.wait_for("multi", "Installed");
    assert_eq!(site.mirror.pull(&format!("mirror/acme/operator@{}", pulled())).unwrap().children.len(), 2);
}

#[test]
fn the_pods_of_one_platform_in_four_run() {
    let (Some(pods), Some(upstream)) = (Pods::shared(), Registry::start()) else { return };
    let (site, work, own) = (&pods.site, tempfile::tempdir().unwrap(), Platform::host().to_string());
    let others = OTHERS.map(|platform| (platform, Image::for_platform("slim", platform)));
    let busybox = site.mirror.pull("node/busybox:latest").unwrap();
    let operator = upstream.push("slim/operator", &Image::index(others.into_iter().chain([(&*own, busybox.clone())])));
    let published =
        Catalog::new().bundle(sleeper("slim", "1.0.0").runs(&operator)).publish(&upstream, "catalogs/slim:v1");
    fs::write(work.path().join("imageset.yaml"), published.imageset(&[])).unwrap();
    ferry().line(format!("mirror -c imageset.yaml --platform {own} file://a")).dir(&work).succeeds();
    let import = format!("import a docker://{}/slim --allow-unsigned --dest-tls-verify=false", Node::REGISTRY);
    site.node.inside(ferry().line(import).dir(&work)).succeeds().stderr_has("refuses an index");
    site.node.apply(catalog_of(work.path()));
    site.extension("slim", json!({}));
    site.wait_for("slim", "Installed");
    assert_has(&site.pod("slim")["containers"][0]["image"], &[&busybox.digest().to_string()]);
}
