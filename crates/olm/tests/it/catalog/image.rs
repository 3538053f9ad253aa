//! Catalogs in images, shaped like Red Hat's, and the images that ferry builds from them.

use std::collections::BTreeSet;

use base64::Engine;
use ferry_oci::build::{ImageBuilder, Layer, LayerBuilder};
use ferry_oci::{Descriptor, Digest, ImageConfig, MemoryStore, Platform, Store};
use ferry_olm::catalog::{CONFIGS_LABEL, Catalog, CatalogImage, Keep, MirroredImage, SOURCE_DIGEST_ANNOTATION};
use ferry_olm::select::{Request, select};
use ferry_testkit::Image;
use serde_json::json;

use super::notation::{add_property, blobs, short, stream};
use super::select::filter;

const PLATFORMS: [&str; 2] = ["linux/amd64", "linux/s390x"];

fn read(image: &Image) -> Result<Catalog, String> {
    let store = MemoryStore::new();
    image.add_to(&store);
    CatalogImage::read(&store, &image.digest(), Keep::Nothing)
        .map(|read| read.catalog)
        .map_err(|error| error.to_string())
}

fn labelled(label: &str, value: &str) -> ImageBuilder {
    ImageBuilder::new(Platform::new("linux", "amd64")).label(label, value)
}

#[test]
fn what_is_no_catalog_is_named() {
    for (label, kind) in [
        ("operators.operatorframework.io.index.database.v1", "SQLite index"),
        ("operators.operatorframework.io.bundle.package.v1", "bundle image"),
        ("maintainer", "ordinary image"),
    ] {
        assert!(read(&Image::build(labelled(label, "x"), [[("x", "")]])).unwrap_err().contains(kind));
    }
}

#[test]
fn whiteouts_and_ignore_files_apply_across_layers() {
    let package = |name: &str| (format!("fbc/{name}/catalog.json"), stream(&blobs(&format!("{name} 1"))));
    let file = |path: &str, text: &str| (path.to_owned(), text.to_owned());
    let layers = [
        vec![package("gone"), file("etc/motd", "not: [yaml")],
        vec![file(".wh.fbc", ""), package("a"), package("b"), file("fbc/.indexignore", "*.md\n")],
        vec![file("fbc/.wh.b", ""), file("fbc/a/README.md", "# a: b: c\nd: e: f"), package("c")],
    ];
    let catalog = read(&Image::build(labelled(CONFIGS_LABEL, "/fbc/"), layers)).unwrap();
    assert!(catalog.is_valid() && catalog.packages.keys().eq(["a", "c"]), "{catalog:?}");
}

/// An index whose images have a layer each for opm, the catalog and opm's cache. Bundles inline their manifests.
fn publish(text: &str) -> Image {
    let mut blobs = blobs(text);
    let names: Vec<String> =
        blobs.iter().filter(|b| b["schema"] == "olm.bundle").map(|b| b["name"].to_string()).collect();
    for (at, name) in names.iter().enumerate() {
        let data = base64::engine::general_purpose::STANDARD.encode(r#"{"kind": "ClusterServiceVersion"}"#);
        add_property(&mut blobs, name.trim_matches('"'), "olm.bundle.object", json!({"data": data}));
        blobs[at]["relatedImages"] = json!([{"name": "operand", "image": "example.com:5000/operand:latest"}]);
    }
    Image::index(PLATFORMS.map(|platform| {
        let image = ImageBuilder::new(platform.parse().unwrap())
            .label(CONFIGS_LABEL, "/catalog")
            .set("User", "1001")
            .set("Entrypoint", json!(["/bin/opm"]))
            .set("Cmd", json!(["serve", "/catalog", "--cache-dir=/tmp/cache"]));
        let layers = [("bin/opm", platform), ("catalog/all.json", &stream(&blobs)), ("tmp/cache/digest", platform)];
        (platform, Image::build(image, layers.map(|file| [file])))
    }))
}

/// Mirrors `odf`, and reads the result from a store that has nothing of the source. Tags point to `moment`.
fn cross(source: &Image, earlier: &[&Catalog], moment: &str) -> (MirroredImage, MemoryStore, Catalog) {
    let (upstream, inside) = (MemoryStore::new(), MemoryStore::new());
    source.add_to(&upstream);
    let image = CatalogImage::read(&upstream, &source.digest(), Keep::InFile(tempfile::tempfile().unwrap())).unwrap();
    let request = Request { earlier: earlier.to_vec(), ..Request::new("redhat", &image.catalog, filter("odf")) };
    let mut selection = select(&[request], &[], false);
    assert!(!selection.has_errors(), "{:#?}", selection.notes);
    let mut catalog = selection.catalogs.remove(0).catalog;
    catalog.pin(|bundle| {
        let references = bundle.declared_images().chain(["oci://example.com/found:1"]);
        bundle.images.is_none().then(|| references.map(|name| (name.into(), Digest::of(moment.as_bytes()))).collect())
    });
    let (layer, bytes) = catalog.write_layer(Vec::new()).unwrap();
    let mirrored = image.rebuild(&upstream, &layer, &[], false).unwrap();
    mirrored.documents.values().cloned().chain([bytes]).for_each(|content| _ = inside.add(content));
    let catalog = CatalogImage::read(&inside, &mirrored.manifest.digest(), Keep::InMemory).unwrap().catalog;
    assert_eq!(catalog.faults, []);
    (mirrored, inside, catalog)
}

const FIRST: &str = "odf 4.18.1-rhodf in=stable-4.18 needs=mcg:>=4.18.0; mcg 4.18.1-rhodf; other 1";

#[test]
fn the_rebuilt_image_runs_opm_with_no_stale_cache() {
    let source = publish(FIRST);
    let (mirrored, inside, catalog) = cross(&source, &[], "now");
    assert_eq!(mirrored.manifest.digest(), cross(&source, &[], "now").0.manifest.digest());
    assert_eq!(mirrored.manifest.annotations()[SOURCE_DIGEST_ANNOTATION], source.digest().to_string());
    let opm_layers: BTreeSet<_> = source.children.iter().map(|child| &child.manifest.layers()[0].digest).collect();
    assert!(mirrored.source_layers.keys().eq(opm_layers));
    assert_eq!(mirrored.manifest.children().len(), PLATFORMS.len());
    for (child, platform) in mirrored.manifest.children().iter().zip(PLATFORMS) {
        let config = ImageConfig::read(&inside, &inside.manifest(&child.digest).unwrap()).unwrap();
        assert_eq!((config.platform.to_string(), config.diff_ids.len()), (platform.to_owned(), 2));
        let labels = json!({CONFIGS_LABEL: "/configs"});
        let expected =
            json!({"User": "1001", "Entrypoint": ["/bin/opm"], "Cmd": ["serve", "/configs"], "Labels": labels});
        assert_eq!(config.json["config"], expected);
    }

    let (bundle, digest) = (catalog.bundle("odf", "odf.v4.18.1-rhodf").unwrap(), Digest::of(b"now"));
    let names = ["example.com/bundles/odf", "example.com:5000/operand", "example.com/bundles/odf", "example.com/found"];
    assert!(bundle.declared_images().eq(names.map(|name| format!("{name}@{digest}"))));
    assert_eq!(bundle.images.as_ref().unwrap()["example.com:5000/operand:latest"], digest);
    assert!(bundle.raw.read().unwrap().contains("olm.bundle.object"));
}

#[test]
fn it_crosses_three_times_and_earlier_bundles_keep_their_digests() {
    let second = "odf 4.18.3-rhodf in=stable-4.18 range=>=4.17.0_<4.18.3 needs=mcg:>=4.18.2
        odf 4.18.1-rhodf in=stable-4.18 needs=mcg:>=4.18.0; mcg 4.18.1-rhodf; mcg 4.18.3-rhodf range=<4.18.3";
    let third = "odf 4.19.0-rhodf in=stable-4.19 range=>=4.18.0_<4.19.0; mcg 4.19.0-rhodf range=<4.19.0";
    let (_, _, first) = cross(&publish(FIRST), &[], "1");
    let (_, _, second) = cross(&publish(second), &[&first], "2");
    let (_, _, third) = cross(&publish(third), &[&second], "3");

    let moment = |image: &str| ["1", "2", "3"].into_iter().find(|at| image.ends_with(&Digest::of(at.as_bytes()).hex()));
    let pins: Vec<_> = third.bundles().map(|b| format!("{} at {}", short(b), moment(&b.image).unwrap())).collect();
    let expected = "mcg 4.18.1-rhodf at 1, mcg 4.18.3-rhodf at 2, mcg 4.19.0-rhodf at 3, \
        odf 4.18.1-rhodf at 1, odf 4.18.3-rhodf at 2, odf 4.19.0-rhodf at 3";
    assert_eq!(pins.join(", "), expected);
    let odf = &third.packages["odf"];
    assert_eq!(odf.default_channel, "stable-4.19");
    let upgrades = odf.upgrades(&odf.channels["stable-4.19"], &odf.bundles["odf.v4.18.1-rhodf"]);
    assert_eq!(upgrades[0].name, "odf.v4.19.0-rhodf");
}

#[test]
fn a_layer_path_that_leaves_the_root_is_refused() {
    let (layer, mut bytes) = {
        let mut layer = LayerBuilder::new(Vec::new());
        layer.file("xx", 0o644, b"").unwrap();
        layer.finish().unwrap()
    };
    // The tar stands uncompressed after gzip's 15 bytes. Swapping bytes for others of equal sum keeps its checksum.
    bytes.drain(..15);
    bytes[..4].copy_from_slice(&[b'.', b'.', b'/', 2 * b'x' - 2 * b'.' - b'/']);
    let descriptor = Descriptor::of(&layer.descriptor.media_type, &bytes);
    let image = labelled(CONFIGS_LABEL, "/configs").layer(Layer { descriptor, ..layer }).build().unwrap();
    let error = read(&Image::from_parts(image.manifest, [image.config.to_vec(), bytes])).unwrap_err();
    assert!(error.contains("leaves the image's root"), "{error}");
}
