//! A new signature or a new key is reason enough for another transfer.

use ferry_testkit::{Catalog, Cosign, CosignFormat, Image, Registry, Sigstore};

use super::Site;

#[test]
fn a_signature_added_upstream_crosses_in_the_next_delta() {
    let (Some(site), Some(inside), Some(cosign)) = (Site::new(), Registry::start(), Cosign::find()) else { return };
    let image = Image::made_up("app");
    let name = site.upstream.push("app", &image);
    let (old, new) = (cosign.generate_key("old"), cosign.generate_key("new"));
    site.select([&name]);
    let sign = |key| CosignFormat::BOTH.map(|format| cosign.sign(key, format, &name));
    sign("old");
    site.require(&format!("keys: ['{}']", old.display()));
    site.mirror("first").succeeds();
    site.import("first", &inside).succeeds();

    sign("new");
    site.require(&format!("keys: ['{}']", new.display()));
    site.verify("first").exits(11);
    site.mirror("second").line("--since first/ferry.lock --policy policy.yaml").succeeds();
    site.import("second", &inside).succeeds();
    let mirrored = format!("{}/mirror/app@{}", inside.host(), image.digest());
    for (key, format) in [&old, &new].into_iter().flat_map(|key| CosignFormat::BOTH.map(|format| (key, format))) {
        cosign.verifying("verify", key, format).arg(&mirrored).succeeds();
    }
}

#[test]
fn the_mirrored_catalog_is_signed_and_a_new_key_alone_makes_a_delta() {
    let (Some(site), Some(inside), Some(cosign)) = (Site::new(), Registry::start(), Cosign::find()) else { return };
    let upstream = Catalog::new().versions("db", &["1.0.0"]).publish(&site.upstream, "catalogs/test:v1");
    let (service, source) = (Sigstore::generate(), &upstream.images[&upstream.catalog]);
    let publisher = service.key_holder();
    site.write("acme.pub", publisher.public_key_pem());
    site.write("imageset.yaml", upstream.imageset(&["db"]));
    site.require("keys: [acme.pub]");
    for repository in ["bundles/db", "operators/db"] {
        let (_, image) = upstream.images.iter().find(|(name, _)| name.contains(repository)).unwrap();
        site.sign(&publisher, CosignFormat::Bundle, repository, image);
    }
    site.mirror("unsigned").line("--policy policy.yaml").exits(11).says("catalogs/test");
    site.sign(&publisher, CosignFormat::Legacy, "catalogs/test", source);
    site.mirror("first").line("--policy policy.yaml").succeeds();
    site.import("first", &inside).succeeds();

    let mirrored = format!("{}/mirror/catalogs/test:v1", inside.host());
    let verify_inside = |key: &str| {
        for format in CosignFormat::BOTH {
            cosign.verifying("verify", &site.path(key), format).arg(&mirrored).succeeds();
        }
    };
    verify_inside("ferry.pub");
    let annotations = inside.manifest("mirror/catalogs/test:v1").unwrap().annotations().clone();
    assert!(annotations.values().any(|value| value.contains(&source.digest().to_string())), "{annotations:?}");

    site.ferry("keygen --out next").succeeds();
    site.ferry("mirror -c imageset.yaml file://second --since first/ferry.lock --sign-key next/ferry.key").succeeds();
    site.verify("second").exits(11);
    site.import("second", &inside).line("--key next/ferry.pub").succeeds();
    verify_inside("next/ferry.pub");
    // The legacy tag has moved, but the bundle stays for clusters that still trust the old key.
    cosign.verifying("verify", &site.path("ferry.pub"), CosignFormat::Bundle).arg(&mirrored).succeeds();
}

#[test]
fn a_new_key_is_news_without_a_catalog_too() {
    let Some(site) = Site::new() else { return };
    site.select([site.upstream.push("app", &Image::made_up("app"))]);
    site.ferry("mirror -c imageset.yaml file://unsigned").succeeds();
    site.mirror("signed").line("--since unsigned/ferry.lock").succeeds();
    site.ferry("verify file://signed --key ferry.pub --base file://unsigned").succeeds().says("a delta");
    site.mirror("again").line("--since signed/ferry.lock").succeeds().says("nothing new");
}

#[test]
fn a_publishers_new_signature_on_its_catalog_is_news_and_settles_an_audit() {
    let (Some(site), Some(inside)) = (Site::new(), Registry::start()) else { return };
    let upstream = Catalog::new().versions("db", &["1.0.0"]).publish(&site.upstream, "catalogs/test:v1");
    let (service, host) = (Sigstore::generate(), site.upstream.host());
    let publisher = service.key_holder();
    site.write("acme.pub", publisher.public_key_pem());
    site.write("imageset.yaml", upstream.imageset(&[]));
    site.write("policy.yaml", "default: accept");
    site.mirror("first").succeeds();
    site.import("first", &inside).succeeds();
    let audit = || site.ferry(format!("audit docker://{}/mirror --policy policy.yaml", inside.host()));
    audit().succeeds().says("no publisher was checked");

    site.write(
        "policy.yaml",
        format!("{{default: accept, rules: [{{images: ['{host}/catalogs'], keys: [acme.pub]}}]}}"),
    );
    audit().exits(11);
    site.sign(&publisher, CosignFormat::Bundle, "catalogs/test", &upstream.images[&upstream.catalog]);
    site.mirror("second").line("--since first/ferry.lock").succeeds();
    site.import("second", &inside).succeeds();
    audit().succeeds().says("1 image signed by key");
}

#[test]
fn a_signature_that_can_no_longer_be_found_inside_fails_an_audit_and_crosses_again() {
    let (Some(site), Some(inside)) = (Site::new(), Registry::start()) else { return };
    let (service, image) = (Sigstore::generate(), Image::made_up("app"));
    site.select([site.upstream.push("app", &image)]);
    let signature = site.sign(&service.key_holder(), CosignFormat::Bundle, "app", &image);
    site.write("policy.yaml", "default: accept");
    site.mirror("first").succeeds();
    site.import("first", &inside).succeeds();
    let ask = |command: &str| site.ferry(format!("{command} docker://{}/mirror", inside.host()));
    ask(&format!("history --image {}", image.manifest.blobs().next().unwrap().digest)).succeeds().says("carried");

    inside.delete(&format!("mirror/app:{}", image.digest().as_tag()));
    ask("audit").exits(10).says(&format!("{} is no longer listed", signature.digest()));
    site.write("receipt.json", ask("receipt").succeeds().stdout);
    site.mirror("second").line("--have receipt.json").succeeds();
    site.import("second", &inside).succeeds();
    ask("audit").succeeds();
}
