//! Imports that must not happen.

use std::fs;

use ferry_oci::{Manifest, media_type};
use ferry_testkit::{Catalog, Image, Response};

use super::{CATALOG, Site};
use crate::bastion::{spoil, top_layer};

/// That file in a volume, with the start of its padding.
const OCI_LAYOUT: &[u8] = b"{\"imageLayoutVersion\":\"1.0.0\"}\0\0";

#[test]
fn a_delta_without_its_base_is_refused_before_any_write() {
    let (first, second) = (Image::sized("first", 1000), Image::sized("second", 1000));
    let Some(site) = Site::with(&[("first:1", &first)]) else { return };
    site.mirror("a").succeeds();
    site.ask_for(&[("first:1", &first), ("second:1", &second)]);
    site.mirror("b").line("--since a").succeeds();

    let refused = site.import("b").exits(10);
    refused
        .stderr_has(&top_layer(&first).0.to_string())
        .stderr_has("/first:1")
        .stderr_has("never imported")
        .stderr_has("--full");
    assert_eq!(site.writes(), 0);
    site.import("a").succeeds();
    site.import("b").succeeds().never_says("warning");
}

#[test]
fn bundles_leave_a_catalog_only_on_purpose_and_their_images_stay() {
    let Some(site) = Site::with(&[]) else { return };
    let first = site.offer(Catalog::new().versions("alpha", &["1.0.0"]));
    site.cross("a");
    let before = site.inside.digest(&format!("mirror/{CATALOG}")).unwrap();
    site.offer(Catalog::new().versions("beta", &["1.0.0"]));
    site.mirror("b").succeeds();

    site.proxy.reset();
    site.import("b").exits(1).stderr_has(first.bundles.keys().next().unwrap()).stderr_has("--allow-removal");
    assert_eq!(site.writes(), 0);
    site.import("b").arg("--allow-removal").succeeds();
    assert_ne!(site.inside.digest(&format!("mirror/{CATALOG}")), Some(before));
    assert!(first.bundles.values().chain(first.operators.values()).all(|image| site.has(image)));
    assert!(site.inside.pull(&format!("mirror/catalogs/community@{before}")).is_some());

    // The lock of this one records that beta goes.
    site.offer(Catalog::new().versions("gamma", &["1.0.0"]));
    site.mirror("c").line("--since b --allow-removal").succeeds();
    site.import("c").succeeds();
}

#[test]
fn a_catalog_that_is_named_by_digest_is_held_to_the_one_before() {
    let Some(site) = Site::with(&[]) else { return };
    for (package, exit) in [("alpha", 0), ("beta", 1)] {
        let upstream = site.offer(Catalog::new().versions(package, &["1.0.0"]));
        let pinned = format!("catalogs/community@{}", site.upstream.digest(CATALOG).unwrap());
        fs::write(site.path("imageset.yaml"), upstream.imageset(&[]).replace(CATALOG, &pinned)).unwrap();
        site.mirror(package).succeeds();
        assert_eq!(site.import(package).exits(exit).stderr.contains("would remove"), exit == 1);
    }
}

#[test]
fn a_catalog_that_another_tool_mirrored_is_read_before_it_is_replaced() {
    let Some(site) = Site::with(&[]) else { return };
    Catalog::new().versions("theirs", &["1.0.0"]).publish(&site.inside, &format!("mirror/{CATALOG}"));
    site.offer(Catalog::new().versions("ours", &["1.0.0"]));
    site.mirror("a").succeeds();
    site.import("a").exits(1).stderr_has("theirs: ");
}

#[test]
fn damage_is_found_even_in_a_layer_that_the_registry_has() {
    let (old, new) = (Image::sized("old", 300_000), Image::sized("new", 300_000));
    let Some(site) = Site::with(&[("old:1", &old)]) else { return };
    site.cross("a");
    site.ask_for(&[("old:1", &old), ("new:1", &new)]);
    for (archive, image) in [("b", &new), ("c", &old)] {
        site.mirror(archive).succeeds();
        spoil(&site.files(archive, "tar"), &top_layer(image).1[5000..]);
        site.import(archive).exits(10).stderr_has("volume 1 of set");
        assert!(site.inside.tags("mirror/new").is_empty());
    }
}

#[test]
fn a_registry_that_limits_depth_is_found_out_first_and_then_fitted() {
    let fault = |request: &ferry_testkit::Request| match request.path.split_once("/blobs/uploads") {
        Some((name, _)) if name.matches('/').count() > 3 => Response::new(400),
        _ => request.forward(),
    };
    let Some(site) = Site::behind(&[("team/group/app:1", &Image::made_up("app"))], fault) else { return };
    site.mirror("a").succeeds();
    site.import("a").exits(1).stderr_has("--max-nested-paths");
    assert!(site.proxy.requests("PUT", "").is_empty());

    let abilities = site.on_registry("check --json").succeeds().json();
    let expected = serde_json::json!({
        "destination": format!("{}/mirror", site.proxy.host()), "insecure": true, "push": true, "maxNestedPaths": 2,
        "dockerMediaTypes": true, "referrers": false, "sparseIndexes": false, "delete": true,
        "pull": true, "artifacts": true, "createsRepositories": true, "repositoriesToCreate": [],
    });
    assert_eq!(abilities, expected);
    site.import("a").line("--max-nested-paths 2").succeeds();
    assert!(site.inside.pull("mirror/team-group-app:1").is_some());
    site.import("a").succeeds();
    site.on_registry("audit").succeeds();
}

#[test]
fn a_registry_that_takes_no_docker_images_is_found_out_before_the_upload() {
    let oci = Image::made_up("app");
    let manifest = String::from_utf8_lossy(oci.manifest.bytes())
        .replace(media_type::OCI_MANIFEST, media_type::DOCKER_MANIFEST)
        .replace(media_type::OCI_CONFIG, media_type::DOCKER_CONFIG)
        .replace(media_type::OCI_LAYER_GZIP, media_type::DOCKER_LAYER_GZIP);
    let image = Image::from_parts(Manifest::parse(manifest).unwrap(), oci.blobs.into_values());
    let fault = |request: &ferry_testkit::Request| match request.headers.get("content-type") {
        Some(kind) if kind == media_type::DOCKER_MANIFEST => Response::new(415),
        _ => request.forward(),
    };
    let Some(site) = Site::behind(&[("app:1", &image)], fault) else { return };
    site.mirror("a").succeeds();
    site.import("a").exits(1).stderr_has("docker2s2");
    assert!(site.proxy.requests("PUT", "/uploads/").is_empty());
    site.ferry(format!("import a docker://{}/mirror --allow-unsigned", site.inside.host())).succeeds();
    assert_eq!(site.inside.digest("mirror/app:1"), Some(image.digest()));
}

#[test]
fn a_folder_that_cannot_take_the_resources_is_refused_before_any_write() {
    let Some(site) = Site::with(&[("app:1", &Image::made_up("app"))]) else { return };
    site.mirror("a").succeeds();
    fs::write(site.path("file"), "").unwrap();
    site.import("a").line("--out file/out").exits(1).stderr_has("--out");
    site.import(".").dir(site.path("a")).exits(2).stderr_has("--out");
    site.import(site.files("a", "tar")[0].to_str().unwrap()).dir(site.path("a")).exits(2).stderr_has("--out");
    assert_eq!(site.writes(), 0);
}

#[test]
fn what_would_not_install_crosses_only_when_allowed() {
    let Some(site) = Site::with(&[]) else { return };
    let upstream = site.offer(Catalog::new().versions("alpha", &["1.0.0"]));
    site.mirror("a").succeeds();
    let archive = site.archive("a");
    let mut lock = archive.lock().clone();
    let operator = upstream.operators.values().next().unwrap();
    lock.images.retain(|image| !operator.ends_with(&image.digest.to_string()));
    let used: Vec<_> = lock.all_images().flat_map(|image| image.manifests(&archive).unwrap()).collect();
    lock.layers.retain(|layer, _| used.iter().flat_map(|manifest| manifest.blobs()).any(|blob| blob.digest == *layer));
    ferry_archive::write_all(&site.path("b"), &lock, &archive, None).unwrap();

    site.import("b").exits(12).stderr_has("--allow-uninstallable");
    assert_eq!(site.writes(), 0);
    site.import("b").arg("--allow-uninstallable").exits(3).stderr_has("alpha");
    site.on_registry("history").succeeds().stdout_has("--allow-uninstallable");

    site.offer(Catalog::new().versions("beta", &["1.0.0"]));
    site.mirror("c").succeeds();
    site.import("c").arg("--allow-removal").succeeds();
    site.import("b").exits(12).stderr_has("--allow-uninstallable").stderr_has("--allow-removal");
}

#[test]
fn a_refusal_does_not_wait_for_a_registry_that_has_fallen_silent() {
    let fault = |request: &ferry_testkit::Request| match request.path.contains("/catalogs/") {
        true => Response::silence(),
        false => request.forward(),
    };
    let Some(site) = Site::behind(&[], fault) else { return };
    site.offer(Catalog::new().versions("alpha", &["1.0.0"]));
    site.mirror("a").succeeds();
    spoil(&site.files("a", "tar"), OCI_LAYOUT);
    site.import("a").exits(10).stderr_has("oci-layout").stderr_has("slow to answer");
}

#[test]
fn a_damaged_delta_without_its_base_is_told_of_both_unless_nobody_vouches_for_it() {
    let (first, second) = (Image::sized("first", 1000), Image::sized("second", 1000));
    let Some(site) = Site::with(&[("first:1", &first)]) else { return };
    site.mirror("a").succeeds();
    site.ask_for(&[("first:1", &first), ("second:1", &second)]);
    site.mirror("b").line("--since a").succeeds();
    site.ferry("keygen --out keys").env("COSIGN_PASSWORD", "secret").succeeds();
    site.on_registry("import b --key keys/ferry.pub").exits(2).stderr_has("flags after both");
    site.on_registry("import --key keys/ferry.pub b").exits(11).never_says("never imported");
    assert!(["GET", "HEAD"].iter().all(|method| site.proxy.requests(method, "/first/").is_empty()));

    spoil(&site.files("b", "tar"), OCI_LAYOUT);
    fs::write(site.path("file"), "").unwrap();
    let refused = site.import("b").line("--out file/out").exits(10);
    refused.stderr_has("oci-layout").stderr_has("never imported").stderr_has("--out").stderr_has("`ferry verify`");
    spoil(&site.files("b", "tar"), format!(r#""digest":"{}""#, top_layer(&second).0).as_bytes());
    site.import("b").exits(10).stderr_has("/second:1").never_says("cannot read the manifests");
    assert_eq!(site.writes(), 0);
}
