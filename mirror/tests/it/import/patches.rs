//! Layers that cross as patches.

use std::fs;

use ferry_archive::lock::Patch;
use ferry_oci::Digest;
use ferry_testkit::{Image, Proxy, Registry, Response, noise};

use super::{Site, collect_garbage};
use crate::bastion::top_layer;

/// A program of 300 kB of which each release changes a little.
fn release(program: &str, version: usize) -> Image {
    let mut content = noise(program, 300_000);
    (0..version).for_each(|at| content[at * 9000..][..2000].copy_from_slice(&noise(&format!("{program} {at}"), 2000)));
    Image::with_files([(format!("bin/{program}"), content)], [("version", version.to_string())])
}

fn patches(site: &Site, archive: &str) -> Vec<(Digest, Patch)> {
    site.archive(archive).lock().patches().map(|(layer, patch)| (*layer, patch.clone())).collect()
}

/// The site has release 1 from the archive `a`, and `b` has release 2 as a patch.
fn second_month() -> Option<Site> {
    let site = Site::with(&[("app:1", &release("app", 1))])?;
    site.cross("a");
    site.ask_for(&[("app:1", &release("app", 2))]);
    site.mirror("b").line("--since a --patch").succeeds().stdout_has("of patches for 1 layer");
    Some(site)
}

#[test]
fn a_year_of_patches_keeps_every_digest_through_prunes() {
    let Some(site) = Site::with(&[("app:1", &release("app", 0))]) else { return };
    site.cross("m0");
    for month in 1..=4 {
        let (image, archive) = (release("app", month), format!("m{month}"));
        site.ask_for(&[("app:1", &image)]);
        site.mirror(&archive).line(format!("--since m{} --patch", month - 1)).succeeds();
        assert!(site.archive(&archive).size() * 8 < site.archive("m0").size());
        site.import(&archive).succeeds().never_says("warning");
        assert_eq!(site.inside.pull("mirror/app:1").unwrap().blobs, image.blobs);
        site.on_registry("prune --no-clusters --yes").succeeds();
        collect_garbage(&site.inside);
        site.on_registry("audit").succeeds();
    }
    // Its base has been pruned, and is not needed.
    site.import("m4").succeeds().stdout_has("uploaded 0 blobs");

    let Some(new) = Registry::start() else { return };
    let import =
        |archives: &str| site.ferry(format!("import --allow-unsigned {archives} docker://{}/mirror", new.host()));
    import("m4 m2 m0").exits(10).stderr_has("lacks its base");
    import("m4 m2 m0 m1 m3").succeeds();
    assert_eq!(new.pull("mirror/app:1").unwrap().digest(), release("app", 4).digest());
}

#[test]
fn bases_are_chosen_by_content_and_a_layer_with_none_crosses_whole() {
    let [base, other] = [release("base", 0), release("other", 0)];
    let Some(site) = Site::with(&[("one/app:1", &base), ("two/app:1", &other)]) else { return };
    site.cross("a");
    let (kin, stranger) = (release("base", 3), release("stranger", 0));
    site.ask_for(&[("three/tool:1", &kin), ("two/app:1", &stranger)]);
    // The lock alone has no layers, so they come from upstream.
    site.mirror("b").line("--since a/ferry.lock --patch").succeeds();
    let made = patches(&site, "b");
    assert_eq!(
        Vec::from_iter(made.iter().map(|(it, patch)| (*it, patch.bases[0].digest))),
        [(top_layer(&kin).0, top_layer(&base).0)]
    );
    site.import("b").succeeds();
    assert!(site.has("x/three/tool:1") && site.inside.digest("mirror/two/app:1") == Some(stranger.digest()));
}

#[test]
fn verify_says_what_it_has_proved() {
    let Some(site) = second_month() else { return };
    let verify = |base: &str| site.ferry(format!("verify b --allow-unsigned {base}"));
    verify("").succeeds().stdout_has("only if the registry already has").stdout_has("its patches were not rebuilt");
    verify("--base a/ferry.lock").succeeds().stdout_has("1 could not be rebuilt").never_says("only if");
    verify("--base a").succeeds().stdout_has("each was rebuilt").never_says("not rebuilt");
    site.ask_for(&[("else:1", &Image::made_up("else"))]);
    site.mirror("else").succeeds();
    verify("--base else").exits(10).stderr_has("app:1");
}

#[test]
fn a_patch_that_gives_other_bytes_changes_nothing() {
    let Some(site) = second_month() else { return };
    site.ask_for(&[("app:1", &release("app", 3))]);
    site.mirror("c").line("--since a --patch").succeeds();
    // As a faulty bastion would make it: intact, and with the patch of another layer.
    let (right, wrong) = (site.archive("b"), site.archive("c"));
    let mut lock = right.lock().clone();
    lock.archive.as_mut().unwrap().patches.values_mut().for_each(|patch| *patch = patches(&site, "c").remove(0).1);
    let store = ferry_oci::Overlay(vec![std::sync::Arc::new(right), std::sync::Arc::new(wrong)]);
    ferry_archive::write_all(&site.path("forged"), &lock, &store, None).unwrap();
    site.ferry("verify forged --allow-unsigned --base a").exits(10).stderr_has("cannot be rebuilt");
    site.import("forged").exits(10);
    assert_eq!(site.inside.digest("mirror/app:1"), Some(release("app", 1).digest()));
}

#[test]
fn every_byte_is_determined_and_upstream_need_not_keep_the_base() {
    let Some(site) = second_month() else { return };
    site.mirror("b").line("--since a --patch").succeeds().stdout_has("found, intact");
    site.ferry("mirror --lock b/ferry.lock --volume 1 file://again").succeeds().stderr_has("making 1 patch again");
    let volume = |folder: &str| fs::read(&site.files(folder, "tar")[0]).unwrap();
    assert!(volume("again") == volume("b") && site.snapshot("again").len() == 1);

    fs::remove_file(site.upstream.blob_path(&top_layer(&release("app", 1)).0)).unwrap();
    fs::rename(site.path("a"), site.path("again/a")).unwrap();
    site.ferry("mirror --lock b/ferry.lock --volume 1 --retry-times 0 file://lost").exits(1).stderr_has("its base");
    fs::rename(site.path("again/a"), site.path("a")).unwrap();
    site.ferry("mirror --lock b/ferry.lock --volume 1 file://lost").succeeds();
    site.ferry("plan --since a").succeeds();
    site.ferry("mirror --lock ferry.lock --since a --patch --volume 1 file://planned").succeeds();
    assert!(volume("planned") == volume("b"));
    site.ferry("mirror --lock a/ferry.lock --since b --patch --volume 1 file://other").exits(2);
    site.mirror("twin").line("--since a --patch").succeeds();
    assert!(volume("lost") == volume("b") && site.snapshot("twin") == site.snapshot("b"));
}

#[test]
fn a_stopped_run_keeps_its_patches() {
    let Some(site) = Site::with(&[]) else { return };
    let (small, is_down) = (Image::made_up("small"), std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false)));
    let (layer, shared) = (top_layer(&small).0.to_string(), is_down.clone());
    let proxy = Proxy::start(&site.upstream, move |request| match shared.load(std::sync::atomic::Ordering::SeqCst) {
        true if request.path.ends_with(&layer) => Response::new(503),
        _ => request.forward(),
    });
    let names =
        |names: &[&str]| Vec::from_iter(names.iter().map(|it| format!("{{name: '{}/{it}'}}", proxy.host()))).join(", ");
    site.upstream.push("app:1", &release("app", 1));
    site.ask(&format!("additionalImages: [{}]", names(&["app:1"])));
    site.cross("a");
    site.upstream.push("app:1", &release("app", 2));
    site.upstream.push("small:1", &small);
    site.ask(&format!("additionalImages: [{}]", names(&["app:1", "small:1"])));
    is_down.store(true, std::sync::atomic::Ordering::SeqCst);
    site.mirror("b").line("--since a --patch --retry-times 0").exits(1);
    is_down.store(false, std::sync::atomic::Ordering::SeqCst);
    proxy.reset();
    site.mirror("b").line("--since a --patch").succeeds().stdout_has("of patches for 1 layer");
    assert!(proxy.requests("GET", &top_layer(&release("app", 2)).0.to_string()).is_empty());
    assert!(!site.path("b/ferry.patches").exists());
    site.import("b").succeeds();
}

#[test]
fn a_receipt_tells_which_bases_are_left() {
    let Some(site) = second_month() else { return };
    site.write("receipt.json", site.on_registry("receipt").succeeds().stdout);
    site.mirror("with").line("--since a --have receipt.json --patch").succeeds();
    assert_eq!(patches(&site, "with").len(), 1);

    site.inside.delete("mirror/app:1");
    collect_garbage(&site.inside);
    site.import("b").exits(10).stderr_has("lacks its base");
    site.write("receipt.json", site.on_registry("receipt").succeeds().stdout);
    site.mirror("without").line("--since a --have receipt.json --patch").succeeds();
    assert_eq!(patches(&site, "without"), []);
    site.mirror("none").line("--patch").exits(2).stderr_has("--since");
}

#[test]
fn a_scanner_gets_whole_layers_from_serve() {
    let (Some(site), Some(crane)) = (second_month(), ferry_testkit::tool("crane")) else { return };
    site.ferry("serve b --allow-unsigned --listen 127.0.0.1:0").exits(10);
    let mut server = site.ferry("serve a b --allow-unsigned --listen 127.0.0.1:0").spawn();
    server.wait_for("serving");
    let image = format!("{}/app@{}", server.output().stdout.trim(), release("app", 2).digest());
    crane.line(format!("validate --remote {image}")).succeeds();
}
