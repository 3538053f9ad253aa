//! `history`, `audit` and `receipt`.

use std::fs;

use ferry_testkit::{Image, repository_path};

use super::Site;
use crate::bastion::top_layer;

#[test]
fn a_running_digest_leads_to_its_transfer_and_signer() {
    let (first, second) = (Image::multi_arch("first", &["linux/amd64", "linux/arm64"]), Image::made_up("second"));
    let Some(site) = Site::with(&[("first:1", &first)]) else { return };
    site.on_registry("history").exits(1).stderr_has("imported nothing");
    for folder in ["keys", "strangers"] {
        site.ferry(format!("keygen --out {folder}")).env("COSIGN_PASSWORD", "").succeeds();
    }
    site.mirror("a").line("--sign-key keys/ferry.key").succeeds();
    let imported = site.on_registry("import --key keys/ferry.pub --json a").succeeds().json();
    site.ask_for(&[("second:1", &second)]);
    site.on_registry("mirror -c imageset.yaml --sign-key keys/ferry.key").succeeds();

    let pod = format!("docker-pullable://any.example/first@{}", first.children[1].digest());
    let history = site.on_registry(&format!("history --json --image {pod}")).succeeds().json();
    assert_eq!(history.as_array().unwrap().len(), 1);
    assert_eq!(history[0]["set"], site.archive("a").set().to_string());
    assert!(history[0]["signer"].is_string() && history[0]["signer"] == imported["signer"]);

    let audit = site.on_registry("audit --json --key keys/ferry.pub").succeeds().json();
    assert_eq!([0, 1].map(|index| &audit["imports"][index]["signer"]), [&imported["signer"]; 2]);
    site.on_registry("audit --key strangers/ferry.pub")
        .exits(11)
        .stderr_has("import 1 is not")
        .stderr_has("import 2 is not");
    fs::write(site.path("policy.json"), r#"{"default": [{"type": "reject"}]}"#).unwrap();
    site.on_registry("audit --policy policy.json").exits(11).stderr_has("/first:1").stderr_has("/second:1");
}

#[test]
fn an_audit_names_every_change() {
    let images = ["moved", "deleted", "spoilt", "fine"].map(|name| (format!("{name}:1"), Image::sized(name, 1000)));
    let Some(site) = Site::with(&images.each_ref().map(|(name, image)| (name.as_str(), image))) else { return };
    site.cross("a");
    site.import("a").succeeds();
    site.on_registry("audit").succeeds().stdout_has("no --key");

    let (layer, content) = top_layer(&images[2].1);
    fs::write(site.inside.blob_path(&layer), vec![0; content.len()]).unwrap();
    site.on_registry("audit --quick").succeeds();
    site.inside.push("mirror/moved:1", &Image::made_up("intruder"));
    site.inside.delete("mirror/deleted:1");
    site.inside.delete(&format!("mirror/ferry-imports:{}", site.inside.tags("mirror/ferry-imports")[0]));
    let audit = site.on_registry("audit").exits(10);
    audit
        .stderr_has("moved:1` now points to")
        .stderr_has("deleted:1` is not whole")
        .stderr_has(&format!("{layer} has other content"));
    audit.stderr_has("deleted before import 2").never_says("fine");
}

#[test]
fn a_receipt_brings_back_exactly_what_the_registry_has_lost() {
    let (kept, lost) = (Image::sized("kept", 1000), Image::sized("lost", 1000));
    let Some(site) = Site::with(&[("kept:1", &kept), ("lost:1", &lost)]) else { return };
    site.cross("a");
    let delta = |archive: &str| {
        let receipt = site.on_registry("receipt").succeeds().stdout;
        assert!(!receipt.contains(site.proxy.host()));
        fs::write(site.path("receipt.json"), receipt).unwrap();
        site.mirror(archive).line("--have receipt.json").succeeds()
    };
    delta("b").says("nothing new");

    fs::remove_file(site.inside.blob_path(&top_layer(&lost).0)).unwrap();
    delta("c");
    assert_eq!([&kept, &lost].map(|image| site.archive("c").size_of(&top_layer(image).0).is_some()), [false, true]);
    site.import("c").succeeds();
    site.on_registry("audit").succeeds();
}

#[test]
fn reads_a_record_of_the_first_version() {
    let Some(site) = Site::with(&[]) else { return };
    let sample = |name: &str| fs::read(repository_path("testdata/formats/import-record-v1").join(name)).unwrap();
    let manifest = ferry_oci::Manifest::parse(sample("manifest.json")).unwrap();
    site.inside.push(
        "mirror/ferry-imports:000001-0",
        &Image::from_parts(manifest, ["config.json", "layer.tar.gz"].map(sample)),
    );
    site.on_registry("history").succeeds().stdout_has("1 image");
    let key = repository_path("testdata/formats/import-record-v1/ferry.pub");
    // The registry has the record but not its image.
    let audit = site.on_registry("audit").arg("--key").arg(key).exits(10);
    audit.stdout_has(": signed by").stderr_has("app:1` is not whole").never_says("does not match");
}
