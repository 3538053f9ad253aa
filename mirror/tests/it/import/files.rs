//! Files and folders: from the config to `ferry extract` and oras.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Arc;

use ferry_oci::{Digest, MemoryStore, Overlay, files};
use ferry_testkit::{Emulated, Profile, Program, Proxy, Registry, Response, noise, tool};

use super::{Site, collect_garbage};

/// A web server with `/os.iso`, which it breaks off once. It wants a token.
fn web(site: &Site, content: Vec<u8>) -> Proxy {
    let has_failed = std::sync::atomic::AtomicBool::new(false);
    Proxy::start(&site.upstream, move |request| match &*request.path {
        "/os.iso?token=hush" if !has_failed.swap(true, std::sync::atomic::Ordering::SeqCst) => {
            Response::new(200).body(content.clone()).cut_after(50_000)
        }
        "/os.iso?token=hush" => Response::new(200).body(content.clone()),
        _ => Response::new(404),
    })
}

fn tools(site: &Site) {
    site.write("tools/bin/oc", noise("oc", 100_000));
    fs::set_permissions(site.path("tools/bin/oc"), Permissions::from_mode(0o700)).unwrap();
    symlink("oc", site.path("tools/bin/kubectl")).unwrap();
    site.write("tools/Read me, é.txt", "hello");
    site.write("tools/.empty", "");
}

fn extract(site: &Site, line: &str) -> Program {
    site.ferry(format!("extract {} --allow-unsigned", line.replace("SITE", &site.destination())))
}

#[test]
fn they_come_out_of_an_archive_a_registry_and_oras_as_they_went_in() {
    let (Some(site), Some(oras)) = (Site::with(&[]), tool("oras")) else { return };
    let iso = noise("iso", 400_000);
    let server = web(&site, iso.clone());
    tools(&site);
    site.ask(&format!(
        "files: [{{path: tools/}}, {{url: 'http://me:pw@{}/os.iso?token=hush', sha256: {}}}]",
        server.host(),
        Digest::of(&iso).hex()
    ));
    site.ferry("keygen").env("COSIGN_PASSWORD", "").succeeds();
    site.write("policy.yaml", "default: reject");
    site.mirror("a")
        .line("--sign-key ferry.key --retry-delay 1ms --policy policy.yaml")
        .env("COSIGN_PASSWORD", "")
        .succeeds()
        .never_says("hush");
    assert_eq!(server.requests("GET", "os.iso").len(), 2, "one that breaks off, and the rest");
    let lock = fs::read_to_string(site.path("a/ferry.lock")).unwrap();
    assert!(!lock.contains("hush") && !lock.contains(":pw"));
    site.ferry("verify a --key ferry.pub --policy policy.yaml").succeeds().stdout_has("files: os.iso, tools");

    let Some(behind) = Registry::start() else { return };
    let quay = Emulated::start(&behind, Profile::OldQuay);
    site.ferry(format!("import a docker://{}/mirror --key ferry.pub", quay.host())).succeeds();
    site.import("a").succeeds().stderr_has("next: ferry extract");
    site.ferry("extract a --out one --key ferry.pub").succeeds().stdout_has("5 files");
    site.ferry(format!("extract {} --out two --key ferry.pub", site.destination())).succeeds();
    for name in ["tools", "os.iso"] {
        let pull = format!("pull --plain-http -o three {}/mirror/files/{name}:latest", site.inside.host());
        oras.clone().line(pull).dir(site.path("")).succeeds();
    }
    for out in ["one", "two", "three"] {
        assert_eq!(site.snapshot(&format!("{out}/tools")), site.snapshot("tools"), "{out}");
        assert!(fs::read(site.path(&format!("{out}/os.iso"))).unwrap() == iso);
    }
    let runs = |path: &str| site.path(path).metadata().unwrap().permissions().mode() & 0o100 != 0;
    assert!(runs("one/tools/bin/oc") && runs("two/tools/bin/kubectl") && !runs("one/os.iso"));

    site.ferry("keygen --out other").env("COSIGN_PASSWORD", "").succeeds();
    for place in ["a".to_owned(), site.destination()] {
        site.ferry(format!("extract {place} --out none --key other/ferry.pub")).exits(11);
        extract(&site, &format!("{place} --out none os.ios")).exits(2).stderr_has("did you mean `os.iso`");
        extract(&site, &format!("{place} --out some tools/")).succeeds().stdout_has("4 files");
    }
    assert!(!site.path("none").exists());
}

#[test]
fn every_fault_is_listed_at_once() {
    let Some(site) = Site::with(&[]) else { return };
    let server = web(&site, b"short".to_vec());
    site.write("there", "x");
    site.write("leaky/file", "x");
    symlink("../there", site.path("leaky/secret")).unwrap();
    site.write("round/file", "x");
    symlink(".", site.path("round/again")).unwrap();
    let zeros = "0".repeat(64);
    let entries =
        format!("{{path: gone}}, {{url: 'http://{}/dead'}}, {{path: there, sha256: '{zeros}'}}", server.host());
    site.ask(&format!(
        "additionalImages: [{{name: HOST/absent:1}}], files: [{entries}, {{path: leaky}}, {{path: round}}]"
    ));
    let output = site.ferry("plan -c imageset.yaml").exits(2);
    for said in ["absent:1", "there is no `gone`", "/dead", &zeros, "leads out of", "links to its own folder"] {
        output.stderr_has(said);
    }
    site.ask("files: [{path: gone}, {path: there}]");
    site.mirror("part").line("--skip-missing").exits(3).stderr_has("gone is left out");
    site.ask("files: [{path: a/x}, {path: b/X}, {path: .}, {url: 'ftp://me:pw@h/x'}, {path: y, sha256: abc}]");
    let output = site.ferry("plan -c imageset.yaml").exits(2);
    output
        .stderr_has("already listed")
        .stderr_has("`name`")
        .stderr_has("web address")
        .stderr_has("64 digits")
        .never_says(":pw");
}

#[test]
fn deltas_patches_review_and_prune_treat_them_like_images() {
    let Some(site) = Site::with(&[]) else { return };
    tools(&site);
    let mut disk = noise("disk", 500_000);
    site.write("disk.img", &disk);
    site.ask("files: [{path: tools}, {path: disk.img}]");
    site.cross("a");
    site.mirror("same").line("--since a").succeeds().stdout_has("nothing new");

    let old = Digest::of(&disk);
    disk[1000..1010].fill(0);
    site.write("disk.img", &disk);
    site.mirror("b").line("--since a --patch").succeeds();
    assert!(site.archive("b").size() < 50_000);
    site.ferry("diff a b")
        .succeeds()
        .stdout_has(&format!("~ disk.img: {old}"))
        .never_says("bin/oc")
        .never_says("files.invalid");
    extract(&site, "b --out out").exits(10).stderr_has("earlier transfers");
    extract(&site, "a --out out").succeeds();
    extract(&site, "b a --out out").exits(1).stderr_has("--overwrite");
    extract(&site, "b a --out out --overwrite").succeeds().stdout_has("4 were there already");
    assert!(fs::read(site.path("out/disk.img")).unwrap() == disk);

    site.import("b").succeeds();
    site.ask("additionalImages: [{name: HOST/app:1}]");
    site.upstream.push("app:1", &ferry_testkit::Image::made_up("app"));
    site.mirror("other").line("--since b").succeeds();
    site.import("other").succeeds();
    site.on_registry("prune --no-clusters --yes").succeeds().stdout_has("deleted 1 image");
    collect_garbage(&site.inside);
    assert_eq!(site.inside.blob("mirror/files/disk.img", &old), None);
    extract(&site, "SITE --out later").succeeds();
    assert_eq!(site.snapshot("later"), site.snapshot("out"));
}

#[test]
fn a_lock_gives_the_same_files_or_none() {
    let Some(site) = Site::with(&[]) else { return };
    site.write("config/oc", "one");
    site.write("config/imageset.yaml", "{kind: ImageSetConfiguration, mirror: {files: [{path: oc}]}}");
    site.ferry("plan -c config/imageset.yaml").succeeds();
    fs::remove_dir_all(site.path("ferry.lock.d")).unwrap();
    site.ferry("mirror --lock ferry.lock file://a").succeeds();
    site.write("config/oc", "two");
    site.ferry("mirror --lock ferry.lock file://b").exits(1).stderr_has("has changed");
    site.ferry("mirror --lock a/ferry.lock file://b").exits(1);
    site.ferry("mirror -c config/imageset.yaml file://b").succeeds();
    extract(&site, "b --out out").succeeds();
    assert_eq!(fs::read(site.path("out/oc")).unwrap(), b"two");
}

#[test]
fn nothing_is_written_outside_the_folder() {
    let Some(site) = Site::with(&[]) else { return };
    tools(&site);
    site.ask("files: [{path: tools}]");
    site.mirror("a").succeeds();
    fs::create_dir_all(site.path("out/tools")).unwrap();
    fs::create_dir(site.path("elsewhere")).unwrap();
    symlink("../../elsewhere", site.path("out/tools/bin")).unwrap();
    extract(&site, "a --out out --overwrite").exits(1).stderr_has("tools/bin");

    let archive = Arc::new(site.archive("a"));
    for (at, path) in ["tools/../../elsewhere/x", "/tmp/x", "other", "tools//x"].into_iter().enumerate() {
        let (mut lock, store) = (archive.lock().clone(), MemoryStore::new());
        let entry = files::Entry { path: path.to_owned(), digest: store.add("x"), size: 1, is_executable: true };
        let digest = store.add(files::artifact(std::slice::from_ref(&entry)).unwrap().bytes().clone());
        (lock.files[0].digest, lock.images[0].digest, lock.layers) = (digest, digest, [(entry.digest, 1)].into());
        let store = Overlay(vec![Arc::new(store), archive.clone()]);
        ferry_archive::write_all(&site.path(&format!("odd{at}")), &lock, &store, None).unwrap();
        site.ferry(format!("verify odd{at} --allow-unsigned")).exits(12);
        extract(&site, &format!("odd{at} --out fresh")).exits(12).stderr_has("not a path within");
    }
    assert!(site.snapshot("elsewhere").is_empty() && !site.path("fresh").exists());
}

#[test]
fn a_file_gets_a_patch_each_month_and_its_volume_can_be_made_again() {
    let Some(site) = Site::with(&[]) else { return };
    let mut disk = noise("disk", 100_000);
    site.write("disk.img", &disk);
    site.write("notes", "unchanged");
    site.ask("files: [{path: disk.img}, {path: notes}]");
    site.mirror("m0").succeeds();
    extract(&site, "m0 --out out").succeeds();
    fs::set_permissions(site.path("out/disk.img"), Permissions::from_mode(0o600)).unwrap();
    for month in 1..=3 {
        disk.extend(b"more");
        site.write("disk.img", &disk);
        let since = format!("--since m{} --patch", month - 1);
        site.mirror(&format!("m{month}")).line(since).succeeds().stdout_has("of patches for 1 layer");
    }
    site.ferry("mirror --lock m3/ferry.lock --volume 1 file://again").succeeds();
    assert!(fs::read(&site.files("again", "tar")[0]).unwrap() == fs::read(&site.files("m3", "tar")[0]).unwrap());
    extract(&site, "m3 m1 m0 m2 --out out --overwrite").succeeds();
    assert!(fs::read(site.path("out/disk.img")).unwrap() == disk);
    assert_eq!(fs::metadata(site.path("out/disk.img")).unwrap().permissions().mode() & 0o777, 0o600);

    site.write("disk.img", &disk[..disk.len() - 4]);
    site.mirror("back").line("--since m3 --patch").succeeds();
    site.ferry("verify back --allow-unsigned --base m0 --base m1 --base m2 --base m3")
        .succeeds()
        .never_says("not rebuilt");

    // An earlier patch that gives the same file proves nothing about this one.
    let (back, earlier) = (site.archive("back"), site.archive("m2").lock().patches().next().unwrap().1.bases.clone());
    let mut lock = back.lock().clone();
    lock.archive.as_mut().unwrap().patches.values_mut().for_each(|patch| patch.bases.clone_from(&earlier));
    ferry_archive::write_all(&site.path("forged"), &lock, &back, None).unwrap();
    site.ferry("verify forged --allow-unsigned --base m0 --base m1 --base m2 --base m3").exits(10);

    fs::remove_dir_all(site.path("m0")).unwrap();
    site.write("disk.img", [&disk[..], b"last"].concat());
    site.mirror("m4").line("--since m3 --patch").succeeds().stderr_has("no patch builds on them");
    // What is there already needs no earlier archive.
    extract(&site, "m4 --out out --overwrite").succeeds().stdout_has("1 were there already");
}

#[test]
fn what_has_crossed_leaves_only_when_the_config_drops_it() {
    let Some(site) = Site::with(&[("app:1", &ferry_testkit::Image::made_up("app"))]) else { return };
    let pod =
        |tag: &str| format!("{{kind: Pod, spec: {{containers: [{{image: '{}/app:{tag}'}}]}}}}", site.upstream.host());
    site.write("a.iso", "a");
    site.write("oc", "one");
    site.write("pod.yaml", pod("1"));
    site.ask("files: [{path: a.iso}, {path: oc}], manifests: [{path: pod.yaml}]");
    site.cross("a");
    fs::remove_file(site.path("a.iso")).unwrap();
    site.write("oc", "two");
    site.write("pod.yaml", pod("absent"));
    site.mirror("b").line("--since a --skip-missing").exits(3).stderr_has("a.iso stays as it crossed before");
    site.mirror("full").line("--since a --skip-missing --full").exits(3);
    extract(&site, "full a.iso --out from-full").succeeds();
    site.import("b").run();
    site.on_registry("prune --no-clusters --yes").succeeds().stdout_has("deleted 1 image");
    extract(&site, "SITE --out out").succeeds().stdout_has("3 files");
    assert_eq!(fs::read(site.path("out/oc")).unwrap(), b"two");
    site.on_registry("rewrite").stdin(pod("1")).succeeds();

    site.ask("manifests: [{path: pod.yaml}], blockedImages: [{name: 'app:1'}]");
    site.ferry("plan --since b --skip-missing").exits(3).stderr_has("pod.yaml is left out");

    site.ask("files: [{path: oc}]");
    site.mirror("c").line("--since b").succeeds().stdout_has("wrote 1 volume");
    site.write("oc", "three");
    site.mirror("anew").succeeds();
    extract(&site, "anew a oc --out unclear").exits(2).stderr_has("neither follows the other");
}

#[test]
fn no_slip_in_the_config_carries_the_wrong_file() {
    let Some(site) = Site::with(&[]) else { return };
    let server = Proxy::start(&site.upstream, |request| Response::new(200).body(request.path.clone().into_bytes()));
    let ask = |version: &str, sha256: &str| {
        site.ask(&format!("files: [{{url: 'http://{}/{version}/oc', sha256: '{sha256}'}}]", server.host()));
    };
    ask("1", &Digest::of(b"/1/oc").hex());
    site.mirror("a").succeeds();
    ask("2", &Digest::of(b"/1/oc").hex());
    site.mirror("b").line("--since a").exits(1).stderr_has("does not have the checksum");
    ask("2", "");
    site.mirror("b").exits(2).stderr_has("`sha256` is empty");
    site.ask("files: [{path: 'https://me:pw@h/x'}]");
    site.mirror("b").exits(2).stderr_has("`url`").never_says(":pw");

    site.ferry("keygen --out tools").succeeds();
    site.ask("files: [{path: tools}]");
    site.mirror("b").exits(2).stderr_has("private signing key");
    site.write("config/tools/oc", "");
    site.write("config/c.yaml", "{kind: ImageSetConfiguration, mirror: {files: [{path: tools}]}}");
    site.ferry("plan -c config/c.yaml").exits(2).stderr_has("there are both");
    site.write("app/kustomization.yaml", "images: [{name: app, newTag: v2}]");
    site.ask("manifests: [{path: app}]");
    site.mirror("b").exits(2).stderr_has("kustomize build");
}
