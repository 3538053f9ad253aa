//! `ferry-verify` on whole archives: verdicts, exit codes and reports.

use std::fs;
use std::process::Command;

use ferry_archive::lock::{ArchiveSettings, Lock};
use ferry_archive::{Archive, DEFAULT_VOLUME_SIZE, Signer};
use ferry_oci::Store;
use ferry_testkit::{Bundle, Catalog};
use ferry_verify::{Answer, Checks, Depth, Trust, judge};
use serde_json::json;

use crate::transfer::Transfer;

fn etcd() -> Transfer {
    Transfer::of(Catalog::new().versions("etcd", &["1.0.0", "1.1.0"]))
}

/// Flips a bit of the top layer of the first image below `folder`, and gives the image's name.
fn damage(transfer: &Transfer, volume: &std::path::Path, folder: &str) -> String {
    let image = transfer.lock.images.iter().find(|image| image.path.starts_with(folder)).unwrap();
    let layer = transfer.store.manifest(&image.digest).unwrap().layers().last().unwrap().digest;
    let (layer, mut bytes) = (transfer.store.bytes(&layer, u64::MAX).unwrap(), fs::read(volume).unwrap());
    let at = bytes.windows(layer.len()).position(|window| *window == layer).unwrap();
    bytes[at + layer.len() / 2] ^= 1;
    fs::write(volume, bytes).unwrap();
    image.reference.to_string()
}

#[test]
fn a_sound_archive_passes_under_any_of_several_keys() {
    let transfer = etcd();
    let (_, key) = (transfer.key("old"), transfer.key("new"));
    transfer.write("out", Some(&key));
    let output = transfer.verify("out --key old.pub --key new.pub").succeeds();
    output.stdout_has(&key.public_key().fingerprint()).stdout_has("no publisher was checked");
    output.stdout_has("2 bundles of 1 package, with 4 images").stdout_has("Passed.");

    let report = transfer.verify("out --key new.pub --json").succeeds().json();
    assert_eq!(["intact", "trusted", "installs"].map(|question| &report[question]["answer"]), ["yes"; 3]);
    assert_eq!(report["bundles"][1]["channels"], json!(["stable"]));
    assert_eq!(transfer.verify("out --allow-unsigned --json").succeeds().json()["trusted"]["answer"], "unchecked");
}

#[test]
fn trust_has_to_be_chosen_and_is_never_taken_from_the_archive() {
    let transfer = etcd();
    let (ours, stranger) = (transfer.key("ours"), transfer.key("stranger"));
    transfer.write("unsigned", None);
    transfer.write("foreign", Some(&stranger));
    let forger = Signer { key: ours.public_key().digest(), sign: &|bytes| stranger.sign(bytes) };
    ferry_archive::write_all(&transfer.path("forged"), &transfer.lock, &transfer.store, Some(forger)).unwrap();

    transfer.verify("foreign").exits(2).stderr_has("--key").stderr_has("--allow-unsigned");
    transfer.verify("foreign --key ours.pub --allow-unsigned").exits(2);
    transfer.verify("foreign --key absent.pub").exits(2).stderr_has("absent.pub");
    transfer.verify("unsigned --key ours.pub").exits(11).stderr_has("is not signed");
    transfer.verify("foreign --key ours.pub").exits(11).stderr_has(&stranger.public_key().fingerprint());
    transfer.verify("forged --key ours.pub").exits(11).stderr_has("changed after it was signed");
}

#[test]
fn a_changed_lock_beside_the_volumes_is_pointed_out() {
    let transfer = etcd();
    let lock = ferry_archive::Archive::open(&transfer.write("out", None)).unwrap().lock_bytes().unwrap();
    fs::write(transfer.path("out/ferry.lock"), &lock).unwrap();
    transfer.verify("out --allow-unsigned").succeeds().never_says("is not the lock");
    fs::write(transfer.path("out/ferry.lock"), String::from_utf8(lock).unwrap().replace("etcd", "evil")).unwrap();
    transfer.verify("out --allow-unsigned").succeeds().stderr_has("`out/ferry.lock` is not the lock of set");
}

#[test]
fn a_policy_judges_the_source_catalog_and_every_image() {
    let transfer = etcd();
    transfer.key("publisher");
    transfer.write("out", None);
    fs::write(transfer.path("policy.yaml"), "rules: [{images: [upstream.test], keys: [publisher.pub]}]").unwrap();
    let output = transfer.verify("out --allow-unsigned --policy policy.yaml").exits(11);
    output.stdout_has("5 images refused").stderr_has(&format!("catalog:v1@{}", transfer.lock.catalogs[0].digest));
}

#[test]
fn every_fault_is_reported_and_damage_decides_the_exit_code() {
    let transfer = Transfer::of(Catalog::new().bundle(Bundle::new("app", "1.0.0").requires_package("db", ">=1.0.0")));
    transfer.key("ours");
    let image = damage(&transfer, &transfer.write("out", None)[0], "operators/");
    let output = transfer.verify("out --key ours.pub --json").exits(10);
    output.stderr_has("volume 1 of set").stderr_has(&image).stderr_has("--volume 1");
    let report = output.json();
    assert_eq!(["intact", "trusted", "installs"].map(|question| &report[question]["answer"]), ["no"; 3]);
    assert_eq!(report["damage"][0]["images"], json!([image]));
}

#[test]
fn a_damaged_bundle_is_not_blamed_on_its_publisher() {
    let transfer = etcd();
    damage(&transfer, &transfer.write("out", None)[0], "bundles/");
    let report = transfer.verify("out --allow-unsigned --json").exits(10).json();
    assert_eq!((&report["installs"]["answer"], &report["installs"]["findings"]), (&json!("unchecked"), &json!([])));
}

#[test]
fn a_check_without_layers_does_not_read_them() {
    let transfer = etcd();
    damage(&transfer, &transfer.write("out", None)[0], "operators/");
    let archive = std::sync::Arc::new(Archive::open(&[transfer.path("out")]).unwrap());
    let checks = Checks::new(Trust::any_archive(None));
    assert_eq!(judge(&archive, &checks, Depth::AllButLayers).intact.answer, Answer::Yes);
    assert_eq!(judge(&archive, &checks, Depth::Everything(&|_| ())).intact.answer, Answer::No);
}

#[test]
fn a_folder_with_no_archive_still_gets_a_report() {
    let transfer = etcd();
    let report = transfer.verify(". --allow-unsigned --json").exits(10).json();
    assert_eq!((&report["ok"], &report["intact"]["findings"][0]["code"]), (&json!(false), &json!("no-volumes")));
}

#[test]
fn a_delta_names_its_base_and_is_checked_against_it() {
    let lock_of = |package, versions| Transfer::of(Catalog::new().versions(package, versions)).lock;
    let (base, other): (Lock, Lock) = (lock_of("etcd", &["0.9.0", "1.0.0"]), lock_of("other", &["1.0.0"]));
    let mut transfer = etcd();
    let mut settings = ArchiveSettings::new(DEFAULT_VOLUME_SIZE);
    settings.bases.insert(base.content_id());
    settings.omitted.extend(transfer.lock.layers.keys().filter(|layer| base.layers.contains_key(layer)));
    transfer.lock.archive = Some(settings);
    transfer.write("out", None);
    fs::write(transfer.path("base.lock"), base.to_json()).unwrap();
    fs::write(transfer.path("other.lock"), other.to_json()).unwrap();

    transfer
        .verify("out --allow-unsigned")
        .succeeds()
        .stderr_has(&base.content_id().short())
        .stdout_has("base was not checked");
    transfer
        .verify("out --allow-unsigned --base base.lock")
        .succeeds()
        .stdout_has("checked against --base")
        .stderr_has("etcd 0.9.0");
    transfer.verify("out --allow-unsigned --base other.lock").exits(10).stderr_has("upstream.test/operators/etcd");
}

#[test]
fn the_page_stands_alone_and_keeps_text_as_text() {
    let hostile = "<script>alert(1)</script>";
    let transfer = Transfer::of(
        Catalog::new().bundle(Bundle::new("app", "1.0.0").channels(&[hostile]).requires_package(hostile, "1.0.0")),
    );
    transfer.write("out", None);
    transfer.verify("out --allow-unsigned --report report.html").exits(12);
    let page = fs::read_to_string(transfer.path("report.html")).unwrap();
    assert!(page.contains("not everything in the archive would install") && page.contains("&lt;script&gt;"));
    assert!(transfer.lock.images.iter().all(|image| page.contains(&image.digest.to_string())));
    assert!(!["<script", "src=", "href=", "url("].iter().any(|reference| page.contains(reference)));
    transfer.verify("out --allow-unsigned --report absent/report.html").exits(12).stderr_has("cannot write the report");
}

#[test]
fn the_verifier_links_no_network_crate() {
    let tree = Command::new(env!("CARGO"))
        .args("tree --offline -p ferry-verify --edges normal --prefix none".split(' '))
        // What a build of this package alone links, whatever the environment asks of other builds.
        .env_remove("CARGO_RESOLVER_FEATURE_UNIFICATION")
        .output()
        .unwrap();
    assert!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));
    let tree = String::from_utf8(tree.stdout).unwrap();
    let crates: Vec<_> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(crates.contains(&"sigstore-verify") && crates.contains(&"ferry-olm"), "{crates:?}");
    let networked =
        ["tokio", "mio", "socket2", "hyper", "h2", "reqwest", "ureq", "curl", "rustls", "kube", "ferry-registry"];
    let found: Vec<_> = crates.iter().filter(|name| networked.contains(name)).collect();
    assert!(found.is_empty(), "{found:?}");
}
