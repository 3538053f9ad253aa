//! Plans that build on a lock: `--since`, `--lock`, and `diff`.

use std::fs;

use ferry_oci::build::ImageBuilder;
use ferry_oci::{ImageConfig, MemoryStore, Platform, Store};
use ferry_testkit::{Bundle, Catalog, Image, Registry};
use serde_json::{Value, json};

use crate::bastion::{Bastion, top_layer};
use crate::publisher::{bundle_names, images};

/// Versions of `app` that all name their operand by the one tag `team/db:1`.
fn app(bastion: &Bastion, versions: &[&str]) -> Catalog {
    let bundle =
        |version| Bundle::new("app", version).env("RELATED_IMAGE_DB", &format!("{}/team/db:1", bastion.host()));
    versions.iter().fold(Catalog::new(), |catalog, version| catalog.bundle(bundle(version)))
}

#[test]
fn an_earlier_bundle_stays_with_its_digests_and_gets_a_path_to_the_head() {
    let (old, new) = (Image::made_up("old"), Image::made_up("new"));
    let Some(bastion) = Bastion::with(&[("team/db:1", &old)]) else { return };
    bastion.select(&app(&bastion, &["0.9.0", "1.0.0"]), "{name: app}");
    bastion.mirror("first").succeeds();
    bastion.mirror("same").line("--since first").succeeds().stdout_has("nothing new");
    assert!(!bastion.path("same").exists());

    bastion.upstream.push("team/db:1", &new);
    bastion.select(&app(&bastion, &["0.9.0", "1.0.0", "1.1.0", "1.2.0"]), "{name: app}");
    let lock = bastion.planned("--since first/ferry.lock");
    assert_eq!(bundle_names(&lock), ["app.v1.0.0", "app.v1.1.0", "app.v1.2.0"]);
    let operand = |at: usize| lock.catalogs[0].bundles[at].images[&format!("{}/team/db:1", bastion.host())];
    assert_eq!([operand(0), operand(2)], [old.digest(), new.digest()]);
    let tagged: Vec<_> = images(&lock, "team/db:1").into_iter().filter(|image| image.tag.is_some()).collect();
    assert_eq!(Vec::from_iter(tagged.iter().map(|image| image.digest)), [new.digest()]);

    let diff = bastion.ferry("diff first ferry.lock").succeeds();
    diff.stdout_has("+ app 1.1.0")
        .stdout_has("+ app 1.2.0")
        .stdout_has(&format!("gains {}", new.digest()))
        .never_says("app 1.0.0:")
        .never_says("- app");
    bastion.ferry("diff ferry.lock ferry.lock").succeeds().stdout_has("no differences");

    // The lock alone is enough while the publisher still has its bundles.
    fs::copy(bastion.path("first/ferry.lock"), bastion.path("bare.lock")).unwrap();
    assert_eq!(bastion.planned("--since bare.lock"), lock);
    bastion.ferry("plan -c imageset.yaml --since ferry.lock").exits(2).stderr_has("would overwrite");
}

#[test]
fn a_withdrawn_bundle_stays_and_is_never_fetched_again() {
    let Some(bastion) = Bastion::with(&[("team/db:1", &Image::made_up("db"))]) else { return };
    let first = bastion.select(&app(&bastion, &["1.0.0"]), "{name: app}");
    bastion.mirror("first").succeeds();
    for image in [&first.bundles["app.v1.0.0"], &first.operators["app.v1.0.0"]] {
        bastion.upstream.delete(image.split_once('/').unwrap().1);
    }
    bastion.select(&Catalog::new().bundle(Bundle::new("app", "1.1.0").replaces(Some("1.0.0"))), "{name: app}");

    bastion.mirror("second").line("--since first").succeeds().stderr_has("withdrawn");
    assert_eq!(bundle_names(&bastion.lock("second/ferry.lock")), ["app.v1.0.0", "app.v1.1.0"]);
    bastion.ferry("verify second --allow-unsigned --base first/ferry.lock").succeeds();

    fs::copy(bastion.path("first/ferry.lock"), bastion.path("bare.lock")).unwrap();
    bastion.ferry("plan -c imageset.yaml --since bare.lock").exits(1).stderr_has("app.v1.0.0").stderr_has(".d` folder");

    bastion.configure("operators: [{catalog: 'HOST/catalogs/main:v1', packages: [{name: app, minVersion: 1.1.0}]}]");
    let lock = bastion.planned("--since second");
    assert_eq!((bundle_names(&lock), &*lock.catalogs[0].removed[0].name), (vec!["app.v1.1.0"], "app.v1.0.0"));
}

#[test]
fn a_lock_gives_the_same_bytes_after_every_tag_has_moved() {
    let Some(bastion) = Bastion::with(&[("team/db:1", &Image::made_up("old"))]) else { return };
    bastion.select(&app(&bastion, &["1.0.0"]), "{name: app}");
    bastion.ferry("keygen").env("COSIGN_PASSWORD", "").succeeds();
    bastion.planned("");
    bastion.mirror("direct").line("--sign-key ferry.key").succeeds();

    bastion.upstream.push("team/db:1", &Image::made_up("new"));
    bastion.select(&app(&bastion, &["1.0.0", "2.0.0"]), "{name: app}");
    fs::copy(bastion.path("ferry.lock"), bastion.path("bare.lock")).unwrap();
    fs::copy(bastion.path("direct/ferry.lock"), bastion.path("signed.lock")).unwrap();
    for (lock, folder) in [("ferry.lock", "replayed"), ("bare.lock", "restored"), ("signed.lock", "resigned")] {
        bastion.ferry(format!("mirror --lock {lock} --sign-key ferry.key file://{folder}")).succeeds();
        assert_eq!(bastion.snapshot(folder), bastion.snapshot("direct"), "{lock}");
    }
    let repair = bastion.ferry("mirror --lock signed.lock --volume 1 file://repair");
    repair.exits(2).stderr_has("--sign-key");
    repair.line("--sign-key ferry.key").succeeds();
    assert_eq!(
        fs::read(&bastion.files("repair", "tar")[0]).unwrap(),
        fs::read(&bastion.files("direct", "tar")[0]).unwrap()
    );
    bastion.ferry("mirror --lock ferry.lock --platform linux/amd64 file://other").exits(2).stderr_has("cannot change");
}

#[test]
fn a_direct_mirror_builds_on_what_the_destination_has() {
    let (Some(bastion), Some(inside)) = (Bastion::with(&[]), Registry::start()) else { return };
    for versions in [&["1.0.0"][..], &["1.0.0", "1.1.0", "1.2.0"]] {
        bastion.select(&Catalog::new().versions("app", versions), "{name: app}");
        bastion.ferry(format!("mirror -c imageset.yaml docker://{}/mirror", inside.host())).succeeds();
    }
    assert_eq!(bundle_names(&bastion.lock("ferry-out/ferry.lock")), ["app.v1.0.0", "app.v1.1.0", "app.v1.2.0"]);
    let listed =
        bastion.ferry(format!("catalog list docker://{}/mirror/catalogs/main:v1 --json", inside.host())).succeeds();
    assert_eq!(listed.json()[0]["channels"][0]["versions"].as_array().unwrap().len(), 3);
}

/// An index of opm images with a prebuilt cache, whose bundles have suffixed versions, inlined manifests, and heads
/// that only `skipRange` links to what came before. Like Red Hat's, it keeps no older minor version.
fn publish_like_red_hat(bastion: &Bastion, tag: &str, versions: &[&str]) -> Vec<Image> {
    let bundle = |version: &&str| {
        let object = json!({"data": "eyJraW5kIjoiQ29uZmlnTWFwIn0="});
        Bundle::new("odf", version).skip_range(&format!(">=4.17.0 <{version}")).property("olm.bundle.object", object)
    };
    let upstream =
        versions.iter().map(bundle).fold(Catalog::new(), Catalog::bundle).publish(&bastion.upstream, "plain:1");
    let content: String = upstream.blobs.iter().map(|blob| format!("{blob:#}\n")).collect();
    let for_architecture = |architecture: &str| {
        let opm = ImageBuilder::new(Platform::new("linux", architecture))
            .set("Entrypoint", ["/bin/opm"])
            .set("Cmd", ["serve", "/configs", "--cache-dir=/tmp/cache"])
            .label("operators.operatorframework.io.index.configs.v1", "/configs");
        let cache = format!("{architecture} {versions:?}");
        let layers =
            [("bin/opm", architecture), ("configs/odf/catalog.json", &content), ("tmp/cache/pogreb.v1/digest", &cache)];
        Image::build(opm, layers.map(|file| [file]))
    };
    let index = Image::index([("linux/amd64", for_architecture("amd64")), ("linux/s390x", for_architecture("s390x"))]);
    bastion.upstream.push(&format!("redhat/index:{tag}"), &index);
    bastion.configure(&format!("operators: [{{catalog: 'HOST/redhat/index:{tag}', packages: [{{name: odf}}]}}]"));
    index.children
}

#[test]
fn a_catalog_shaped_like_red_hats_crosses_three_times() {
    let (Some(bastion), Some(inside)) = (Bastion::with(&[]), Registry::start()) else { return };
    let transfers: [(&str, &[&str], &[&str]); 3] = [
        ("v4.18", &["4.18.1-rhodf"], &["4.18.1-rhodf"]),
        ("v4.18", &["4.18.1-rhodf", "4.18.2-rhodf", "4.18.3-rhodf"], &["4.18.1-rhodf", "4.18.3-rhodf"]),
        ("v4.19", &["4.19.0-rhodf"], &["4.18.1-rhodf", "4.18.3-rhodf", "4.19.0-rhodf"]),
    ];
    for (number, (tag, published, expected)) in transfers.into_iter().enumerate() {
        let sources = publish_like_red_hat(&bastion, tag, published);
        let earlier = |flag| number.checked_sub(1).map(|earlier| format!("{flag} t{earlier}")).unwrap_or_default();
        bastion.mirror(&format!("t{number}")).line(earlier("--since")).succeeds();
        bastion.ferry(format!("verify t{number} --allow-unsigned {}", earlier("--base"))).succeeds();
        bastion.ferry(format!("import t{number} docker://{}/m --allow-unsigned", inside.host())).succeeds();

        let mirrored = format!("docker://{}/m/redhat/index:{tag}", inside.host());
        bastion.ferry(format!("catalog validate {mirrored}")).succeeds();
        let channel = &bastion.ferry(format!("catalog list {mirrored} --json")).succeeds().json()[0]["channels"][0];
        let mut versions: Vec<_> = channel["versions"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
        versions.sort_unstable();
        assert_eq!((&versions[..], &channel["head"]), (expected, &json!(format!("odf.v{}", expected[number]))));

        let index = inside.pull(&format!("m/redhat/index:{tag}")).unwrap();
        assert_eq!(index.children.len(), 2);
        for (image, source) in index.children.iter().zip(&sources) {
            let store = MemoryStore::new();
            image.add_to(&store);
            let config = ImageConfig::read(&store, &store.image(&image.digest()).unwrap()).unwrap();
            assert_eq!(config.json["config"]["Cmd"], json!(["serve", "/configs"]));
            assert!(image.blobs.contains_key(&source.manifest.layers()[0].digest), "opm stays");
            assert!(!image.blobs.contains_key(&top_layer(source).0), "its stale cache goes");
        }
    }
    bastion
        .configure("operators: [{catalog: 'HOST/redhat/index:v4.19', packages: [{name: odf, version: '>=4.19.0'}]}]");
    bastion.ferry("plan -c imageset.yaml").exits(2).stderr_has("suffix");
}
