//! What an import leaves in a registry.

use std::{
    collections::BTreeSet,
    io::Read,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
};

use ferry_oci::{Digest, Manifest};
use ferry_registry::keep_alive_tag;
use ferry_testkit::{Auth, Catalog, Image, Registry, RegistryOptions, Response, Tls, noise, tool};
use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};
use serde_json::{Value, json};

use super::{CATALOG, Site};
use crate::bastion::{Bastion, top_layer};

#[test]
fn a_catalog_comes_last_and_importing_again_sends_no_blob() {
    let Some(site) = Site::with(&[]) else { return };
    let upstream = site.offer(Catalog::new().versions("alpha", &["1.0.0", "1.1.0"]).versions("beta", &["2.0.0"]));
    site.mirror("a").succeeds();
    let before = site.snapshot("a");
    let report = site.import("a").arg("--json").succeeds().json();
    assert_eq!(site.snapshot("a"), before);
    assert!(upstream.bundles.values().chain(upstream.operators.values()).all(|image| site.has(image)));

    let catalog = site.inside.pull(&format!("mirror/{CATALOG}")).unwrap().digest();
    assert_eq!(report["catalogs"][0], format!("{}/mirror/catalogs/community@{catalog}", site.proxy.host()));
    assert_eq!(site.inside.tags("mirror/catalogs/community"), [keep_alive_tag(&catalog), "v1".to_owned()]);
    assert!(site.proxy.requests("PUT", "").last().unwrap().path.ends_with("/community/manifests/v1"));
    let uploads = site.proxy.requests("PUT", "/uploads/");
    let digests: BTreeSet<_> = uploads.iter().map(|put| put.path.rsplit("digest=").next().unwrap()).collect();
    assert_eq!(uploads.len(), digests.len());

    site.proxy.reset();
    assert_eq!(site.import("a").arg("--json").succeeds().json()["blobsUploaded"], 0);
    assert!(site.proxy.requests("PUT", "/uploads/").is_empty());
}

#[test]
fn a_signature_comes_once_after_its_image_and_before_its_tag() {
    let image = Image::made_up("app");
    let Some(site) = Site::with(&[("app:1", &image)]) else { return };
    let signature = format!("{}.sig", image.digest().as_tag());
    site.upstream.push(&format!("app:{signature}"), &Image::made_up("signature"));
    site.cross("a");
    let puts = site.proxy.requests("PUT", "/app/manifests/");
    let selectors = Vec::from_iter(puts.iter().map(|put| put.path.rsplit('/').next().unwrap()));
    assert_eq!(selectors, [&image.digest().to_string(), &signature, "1"]);
    assert_eq!(site.inside.pull("mirror/app:1").unwrap().digest(), image.digest());
}

#[test]
fn a_signed_image_without_a_tag_is_pushed_once() {
    let image = Image::made_up("app");
    let Some(site) = Site::with(&[(&format!("app@{}", image.digest()), &image)]) else { return };
    let signature = format!("{}.sig", image.digest().as_tag());
    site.upstream.push(&format!("app:{signature}"), &Image::made_up("signature"));
    site.cross("a");
    let puts = site.proxy.requests("PUT", "/app/manifests/");
    let selectors = Vec::from_iter(puts.iter().map(|put| put.path.rsplit('/').next().unwrap()));
    assert_eq!(selectors, [&keep_alive_tag(&image.digest()), &signature]);
    assert_eq!(site.inside.pull(&format!("mirror/app@{}", image.digest())).unwrap().digest(), image.digest());
}

#[test]
fn an_attachment_from_the_inside_is_not_hidden_in_silence_when_another_push_fails() {
    let image = Image::made_up("app");
    let referrer = Image::referrer_of(&image, "text/plain", "sbom");
    let (stem, inside) = (image.digest().as_tag(), Image::made_up("made inside"));
    // ferry tries again after the first, and gives up after the second.
    for (code, exit) in [("MANIFEST_BLOB_UNKNOWN", 0), ("MANIFEST_INVALID", 1)] {
        let path = format!("/manifests/{}", referrer.digest());
        let fault = move |request: &ferry_testkit::Request| match request.is("PUT", &path) && request.repeat == 0 {
            true => Response::new(400).body(json!({"errors": [{"code": code}]}).to_string()),
            false => request.forward(),
        };
        let Some(site) = Site::behind(&[("app:1", &image)], fault) else { return };
        site.upstream.push(&format!("app:{stem}"), &Image::index([("linux/amd64", referrer.clone())]));
        site.upstream.push(&format!("app:{stem}.sbom"), &Image::made_up("sbom"));
        site.inside.push(&format!("mirror/app:{stem}.sbom"), &inside);
        site.mirror("a").succeeds();
        site.import("a").exits(exit).stderr_has("attach it again").stderr_has(&keep_alive_tag(&inside.digest()));
        assert_eq!(site.proxy.requests("PUT", &format!("/manifests/{}", referrer.digest())).len(), 2 - exit as usize);
    }
}

#[test]
fn no_digest_is_left_without_a_tag() {
    let (old, new, pinned) =
        (Image::made_up("old"), Image::multi_arch("new", &["linux/amd64", "linux/arm64/v8"]), Image::made_up("pinned"));
    let Some(site) = Site::with(&[("app:1", &old), (&format!("pinned@{}", pinned.digest()), &pinned)]) else { return };
    site.cross("a");
    assert_eq!(site.inside.tags("mirror/pinned"), [keep_alive_tag(&pinned.digest())]);
    site.ask_for(&[("app:1", &new)]);
    site.cross("b");
    assert_eq!(site.inside.pull("mirror/app:1").unwrap().digest(), new.digest());
    assert_eq!(site.inside.digest(&format!("mirror/app:{}", keep_alive_tag(&old.digest()))), Some(old.digest()));
}

#[test]
fn a_delta_finds_its_layers_in_the_repositories_of_any_earlier_import() {
    let (shared, other) = (Image::sized("shared", 300_000), Image::sized("other", 1000));
    for mounts in [true, false] {
        let fault = move |request: &ferry_testkit::Request| match request.is("POST", "mount=") && !mounts {
            true => Response::new(403),
            false => request.forward(),
        };
        let Some(site) = Site::behind(&[("first:1", &shared)], fault) else { return };
        site.cross("a");
        site.ask_for(&[("other:1", &other)]);
        site.cross("b");
        site.ask_for(&[("second:1", &shared)]);
        site.mirror("delta").line("--since a").succeeds().says("delta");
        site.import("delta").succeeds();
        assert!(site.inside.pull("mirror/second:1").is_some());
    }
}

#[test]
fn what_the_registry_collects_during_the_upload_is_sent_again() {
    let image = Image::made_up("app");
    let layer = top_layer(&image).0;
    let detail = json!({"message": format!("Unknown blob `{layer}`")});
    let quay = json!({"errors": [{"code": "MANIFEST_INVALID", "message": "manifest invalid", "detail": detail}]});
    for refusal in [None, Some(quay.to_string())] {
        let fault = move |request: &ferry_testkit::Request| {
            if !request.is("PUT", "/app/manifests/") || request.repeat > 0 {
                return request.forward();
            }
            let mut collect = request.with_path(&format!("/v2/mirror/app/blobs/{layer}"));
            "DELETE".clone_into(&mut collect.method);
            assert_eq!(collect.forward().status, 202);
            refusal.iter().fold(request.forward(), |response, body| response.body(body.as_str()))
        };
        let Some(site) = Site::behind(&[("app:1", &image)], fault) else { return };
        site.cross("a");
        assert!(site.inside.pull("mirror/app:1").is_some());
        assert_eq!(site.proxy.requests("PUT", &layer.hex()).len(), 2);
    }
}

#[test]
fn a_dead_repository_changes_no_tag_and_a_second_run_sends_only_the_rest() {
    let (good, bad) = (Image::sized("good", 1000), Image::sized("bad", 1000));
    let broken = Arc::new(Mutex::new(Some(top_layer(&bad).0.hex())));
    let dead = broken.clone();
    let fault = move |request: &ferry_testkit::Request| match dead.lock().unwrap().clone() {
        Some(layer) if request.is("PUT", &layer) => Response::new(502),
        _ => request.forward(),
    };
    let Some(site) = Site::behind(&[("good:1", &good), ("bad:1", &bad)], fault) else { return };
    site.mirror("a").succeeds();
    site.import("a").exits(1).stderr_has("/bad:1").stderr_has("502").never_says("/good:1");
    assert!(site.inside.tags("mirror/good").is_empty());
    broken.lock().unwrap().take();
    assert_eq!(site.import("a").arg("--json").succeeds().json()["blobsUploaded"], 1);
}

#[test]
fn a_first_import_stops_asking_for_small_blobs_and_its_second_run_does_not() {
    let images = Vec::from_iter((0..100).map(|n| (format!("app:{n}"), Image::sized(&n.to_string(), 100))));
    let (layer, failures) = (top_layer(&images[0].1).0.hex(), AtomicUsize::new(0));
    let fault = move |request: &ferry_testkit::Request| {
        let fails = request.is("PUT", &layer) && failures.fetch_add(1, SeqCst) == 0;
        if fails { Response::new(403) } else { request.forward() }
    };
    let Some(site) = Site::behind(&Vec::from_iter(images.iter().map(|(name, it)| (name.as_str(), it))), fault) else {
        return;
    };
    site.mirror("a").succeeds();
    site.import("a").line("--parallel-layers 1").exits(1);
    assert_eq!(site.proxy.requests("HEAD", "/mirror/app/blobs/").len(), 64);
    assert_eq!(site.import("a").arg("--json").succeeds().json()["blobsUploaded"], 1);
}

#[test]
fn a_large_import_sends_only_what_is_missing_and_keeps_the_image_whose_tag_it_takes() {
    let images = [("one", 63), ("two", 1)].map(|(name, tags)| (name, tags, Image::made_up(name)));
    let names =
        images.iter().flat_map(|(name, tags, image)| (0..*tags).map(move |tag| (format!("{name}:{tag}"), image)));
    let names: Vec<_> = names.collect();
    let layer = top_layer(&images[1].2).0.hex();
    let failures = AtomicUsize::new(0);
    let fault =
        move |request: &ferry_testkit::Request| match request.is("PUT", &layer) && failures.fetch_add(1, SeqCst) == 0 {
            true => Response::new(403),
            false => request.forward(),
        };
    let Some(site) = Site::behind(&Vec::from_iter(names.iter().map(|(name, image)| (name.as_str(), *image))), fault)
    else {
        return;
    };
    site.mirror("a").succeeds();
    site.import("a").exits(1);
    assert_eq!(site.import("a").arg("--json").succeeds().json()["blobsUploaded"], 1);

    let theirs = Image::made_up("theirs");
    site.inside.push("second/two:0", &theirs);
    site.ferry(format!("import a docker://{}/second --allow-unsigned", site.proxy.host())).succeeds();
    assert!(site.inside.tags("second/one").len() == 63 && site.inside.pull("second/two:0").is_some());
    assert_eq!(site.inside.tags("second/two"), ["0".to_owned(), keep_alive_tag(&theirs.digest())]);
}

#[test]
fn fifty_kills_at_seeded_points_end_in_the_same_registry() {
    let (countdown, (reached, told)) = (Arc::new(AtomicUsize::new(usize::MAX)), mpsc::channel());
    let left = countdown.clone();
    let fault = move |request: &ferry_testkit::Request| {
        let response = request.forward();
        if request.method != "GET" && left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) == Ok(1) {
            reached.send(()).unwrap();
            return response.body("never all sent").stall_after(0);
        }
        response
    };
    let Some(site) = Site::behind(&[], fault) else { return };
    let upstream = site.offer(Catalog::new().versions("alpha", &["1.0.0"]));
    site.mirror("a").succeeds();
    let images: Vec<_> = upstream.bundles.values().chain(upstream.operators.values()).collect();
    let whole = |prefix: &str| {
        images.iter().all(|image| site.inside.pull(&format!("{prefix}/{}", image.split_once('/').unwrap().1)).is_some())
    };
    let mut catalogs = BTreeSet::new();
    for (round, points) in noise("kills", 50).chunks(10).enumerate() {
        let prefix = format!("round{round}");
        let import = site.ferry(format!("import a docker://{}/{prefix} --allow-unsigned", site.proxy.host()));
        for point in points {
            countdown.store(1 + usize::from(*point) % 16, SeqCst);
            let mut running = import.spawn();
            while told.recv_timeout(std::time::Duration::from_millis(20)).is_err() && !running.has_ended() {}
            drop(running);
            assert!(site.inside.digest(&format!("{prefix}/{CATALOG}")).is_none() || whole(&prefix));
        }
        countdown.store(0, SeqCst);
        import.succeeds();
        site.ferry(format!("audit docker://{}/{prefix}", site.proxy.host())).succeeds();
        assert!(whole(&prefix));
        catalogs.insert(site.inside.pull(&format!("{prefix}/{CATALOG}")).unwrap().digest());
    }
    assert_eq!(catalogs.len(), 1);
}

#[test]
fn imports_over_tls_with_each_kind_of_login() {
    let Some(bastion) = Bastion::with(&[("one:1", &Image::made_up("one")), ("two:1", &Image::made_up("two"))]) else {
        return;
    };
    bastion.mirror("a").succeeds();
    for auth in [Auth::Basic, Auth::Token] {
        let Some(inside) = Registry::with(RegistryOptions { tls: Tls::PrivateCa, auth }) else { return };
        let import = bastion.ferry(format!("import a docker://{} --allow-unsigned", inside.host()));
        let import = import.env("SSL_CERT_FILE", inside.pki().ca());
        import.exits(1).stderr_has("podman login");
        import.arg("--authfile").arg(inside.auth_file()).succeeds();
        assert!(inside.pull("one:1").is_some() && inside.pull("two:1").is_some());
        let conf = std::fs::read_to_string(bastion.path("ferry-out/cluster-resources/registries.conf")).unwrap();
        assert!(!conf.contains("insecure"), "{conf}");
    }
}

#[test]
fn mirroring_straight_to_a_registry_keeps_what_it_had() {
    let Some(site) = Site::with(&[]) else { return };
    let mirror = |versions: &[&str]| {
        let upstream = site.offer(Catalog::new().versions("alpha", versions));
        std::fs::write(site.path("imageset.yaml"), upstream.imageset(&["alpha"])).unwrap();
        site.on_registry("mirror -c imageset.yaml").succeeds();
        upstream
    };
    let first = mirror(&["1.0.0"]);
    site.upstream.delete(first.bundles.values().next().unwrap().split_once('/').unwrap().1);
    mirror(&["1.1.0"]);
    let history = site.on_registry("history --json").succeeds().json();
    assert_eq!(history[1]["catalogs"][0]["bundles"], 2);
}

#[test]
fn a_layer_that_the_registry_has_in_another_compression_is_sent_as_it_is() {
    let ours = Image::sized("app", 5000);
    let (layer, stored) = top_layer(&ours);
    let mut repacked = Vec::new();
    GzEncoder::new(GzDecoder::new(stored), Compression::best()).read_to_end(&mut repacked).unwrap();
    let mut manifest: Value = serde_json::from_slice(ours.manifest.bytes()).unwrap();
    let top = manifest["layers"].as_array_mut().unwrap().last_mut().unwrap();
    (top["digest"], top["size"]) = (json!(Digest::of(&repacked)), json!(repacked.len()));
    let others = ours.blobs.iter().filter(|(digest, _)| **digest != layer).map(|(_, bytes)| bytes.clone());
    let theirs = Image::from_parts(Manifest::parse(manifest.to_string()).unwrap(), others.chain([repacked]));

    let Some(site) = Site::with(&[("app:1", &ours)]) else { return };
    site.inside.push("mirror/app:1", &theirs);
    site.cross("a");
    assert_ne!(theirs.digest(), ours.digest());
    assert_eq!(site.inside.pull("mirror/app:1").unwrap().digest(), ours.digest());
    assert_eq!(site.inside.blob("mirror/app", &layer).unwrap(), stored);
}

#[test]
fn a_second_kind_of_registry_takes_a_catalog_and_gives_the_same_images_back() {
    let (Some(crane), Some(site)) = (tool("crane"), Site::with(&[])) else { return };
    let mut server = crane.clone().line("registry serve --address 127.0.0.1:0").spawn();
    let host = format!("127.0.0.1:{}", server.wait_for("serving on port ").rsplit(' ').next().unwrap());
    let upstream = site.offer(Catalog::new().versions("alpha", &["1.0.0"]));
    site.ferry("keygen").succeeds();
    site.mirror("a").line("--sign-key ferry.key").succeeds();
    assert_eq!(site.ferry(format!("check docker://{host}/mirror --json")).succeeds().json()["push"], true);
    let import = site.ferry(format!("import a docker://{host}/mirror --key ferry.pub --chunk-size 1kB --json"));
    import.succeeds();
    assert_eq!(import.succeeds().json()["blobsUploaded"], 0);
    site.ferry(format!("audit docker://{host}/mirror --key ferry.pub")).succeeds();
    crane.line(format!("validate --remote {host}/mirror/{CATALOG}")).succeeds();

    // With upstream's name turned into crane's registry, the lock alone gives the same archive.
    let conf = format!("[[registry]]\nprefix = '{}'\nlocation = '{host}/mirror'\n", site.upstream.host());
    std::fs::write(site.path("registries.conf"), conf).unwrap();
    let operator = upstream.operators.values().next().unwrap().split_once('/').unwrap().1;
    std::fs::remove_file(site.upstream.blob_path(&top_layer(&site.upstream.pull(operator).unwrap()).0)).unwrap();
    let again = site.ferry("mirror --lock a/ferry.lock --sign-key ferry.key file://b");
    again.env("CONTAINERS_REGISTRIES_CONF", "registries.conf").succeeds();
    assert_eq!(site.snapshot("b"), site.snapshot("a"));
}
