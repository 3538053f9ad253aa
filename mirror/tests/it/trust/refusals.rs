//! What is not trusted is refused, by every command that judges it.

use std::collections::BTreeMap;
use std::fs;

use ferry_archive::lock::Lock;
use ferry_archive::{Archive, Signer};
use ferry_oci::Manifest;
use ferry_testkit::{CosignFormat, DeadProxy, Image, PASSWORD, Registry, Sigstore, stub_server};
use ferry_trust::SigningKey;
use serde_json::{Value, json};

use super::Site;

const IDENTITY: &str = "https://ci.acme.test/release";
const ISSUER: &str = "https://issuer.acme.test";

impl Site {
    /// Writes an archive again, with its lock edited and the signature of this key, as one who holds the media can.
    fn rewrite(&self, from: &str, to: &str, key: &SigningKey, edit: impl FnOnce(&mut Lock)) {
        let archive = Archive::open(&[self.path(from)]).unwrap();
        let mut lock = archive.lock().clone();
        edit(&mut lock);
        let signer = Signer { key: key.public_key().digest(), sign: &|bytes| key.sign(bytes) };
        ferry_archive::write_all(&self.path(to), &lock, &archive, Some(signer)).unwrap();
    }
}

fn edited(attachment: &Image, edit: impl FnOnce(&mut Value)) -> Image {
    let mut manifest = serde_json::from_slice(attachment.manifest.bytes()).unwrap();
    edit(&mut manifest);
    Image::from_parts(Manifest::parse(manifest.to_string()).unwrap(), attachment.blobs.values().cloned())
}

/// The reason for each refused image in the output of `verify --json`, by its last path component.
fn refusals(report: &Value) -> BTreeMap<String, String> {
    let refused = report["publishers"].as_array().unwrap().iter().filter(|verdict| verdict["verdict"] == "refused");
    let name = |verdict: &Value| verdict["image"].as_str().unwrap().split(['/', '@']).nth(1).unwrap().to_owned();
    refused.map(|verdict| (name(verdict), verdict["faults"].to_string())).collect()
}

#[test]
fn each_kind_of_bad_signature_is_refused_at_plan_mirror_verify_and_import() {
    let (Some(site), Some(inside)) = (Site::new(), Registry::start()) else { return };
    let (service, rogue) = (Sigstore::generate(), Sigstore::generate());
    let (by_key, by_identity) = (service.key_holder(), service.identity(IDENTITY, ISSUER));
    let mut late = service.identity(IDENTITY, ISSUER);
    late.logged_after = 3600;
    site.write("acme.pub", by_key.public_key_pem());
    site.write("root.json", service.trusted_root().to_string());
    site.require(&format!("keys: [acme.pub], identities: [{{subject: '{IDENTITY}', issuer: '{ISSUER}'}}]"));

    let (mut images, mut expected) = (BTreeMap::new(), BTreeMap::new());
    for format in CosignFormat::BOTH {
        let mut case = |name: &str, reason: Option<&'static str>, attach: &dyn Fn(&str, &Image)| {
            let repository = format!("{name}-{format:?}").to_lowercase();
            let image = Image::made_up(&repository);
            images.insert(site.upstream.push(&repository, &image), image.clone());
            attach(&repository, &image);
            expected.extend(reason.map(|reason| (repository, reason)));
        };
        for (name, signer, reason) in [
            ("good-key", &by_key, None),
            ("good-identity", &by_identity, None),
            ("other-key", &service.key_holder(), Some("another key")),
            (
                "other-identity",
                &service.identity("https://ci.evil.test/release", ISSUER),
                Some("made by `https://ci.evil"),
            ),
            ("other-issuer", &service.identity(IDENTITY, "https://issuer.evil.test"), Some("of `https://issuer.evil")),
            ("other-root", &rogue.identity(IDENTITY, ISSUER), Some("unknown transparency log")),
            ("expired", &late, Some("certificate had expired")),
        ] {
            case(name, reason, &|repository, image| drop(site.sign(signer, format, repository, image)));
        }
        case("unsigned", Some("found no signature"), &|_, _| {});
        case("moved", Some("made for another image"), &|repository, image| {
            let genuine =
                by_key.sign(format, &format!("{}/{repository}", site.upstream.host()), &Image::made_up("other"));
            let moved = edited(&genuine, |manifest| {
                if format == CosignFormat::Bundle {
                    manifest["subject"] = json!(image.manifest.descriptor());
                }
            });
            site.attach(repository, image, &moved);
        });
        case("stripped", Some("no signature"), &|repository, image| {
            let stripped = edited(&by_key.sign(format, repository, image), |manifest| match format {
                CosignFormat::Legacy => manifest["layers"][0]["annotations"] = json!({}),
                CosignFormat::Bundle => manifest["layers"] = json!([manifest["config"]]),
            });
            site.attach(repository, image, &stripped);
        });
    }
    site.select(images.keys());

    let root = "--trusted-root root.json";
    let planned = site.ferry(format!("plan -c imageset.yaml --policy policy.yaml {root}")).exits(11);
    let mirrored = site.mirror("checked").line(format!("--policy policy.yaml {root}")).exits(11);
    let downloads: Vec<_> = site.upstream.requests().into_iter().filter(|line| line.starts_with("GET")).collect();
    for layer in images.values().flat_map(|image| image.manifest.layers()) {
        assert!(!downloads.iter().any(|line| line.contains(&layer.digest.to_string())), "a layer was fetched");
    }
    assert!(Archive::open(&[site.path("checked")]).is_err());

    site.mirror("out").succeeds().says("no publisher was checked");
    let found = refusals(&site.verify("out").line(root).arg("--json").exits(11).json());
    assert_eq!(found.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>());
    let imported = site.import("out", &inside).line(root).exits(11);
    for (repository, reason) in expected {
        assert!(found[&repository].contains(reason), "{repository}: {}", found[&repository]);
        for output in [&planned, &mirrored, &imported] {
            output.says(&format!("/{repository}@")).says(reason);
        }
    }
    assert_eq!(inside.digest(&format!("mirror/good-key-legacy@{}", Image::made_up("good-key-legacy").digest())), None);
}

#[test]
fn nothing_that_travels_with_the_archive_is_trusted() {
    let Some(site) = Site::new() else { return };
    let (service, rogue, stranger) = (Sigstore::generate(), Sigstore::generate(), SigningKey::generate().unwrap());
    let (image, forger) = (Image::made_up("app"), rogue.identity(IDENTITY, ISSUER));
    site.select([site.upstream.push("app", &image)]);
    site.sign(&forger, CosignFormat::Bundle, "app", &image);
    let rogue_root = rogue.trusted_root().to_string();
    site.attach(
        "app",
        &image,
        &Image::referrer_of(&image, "application/vnd.dev.sigstore.trustedroot+json", &rogue_root),
    );
    site.attach("app", &image, &Image::referrer_of(&image, "application/x-pem-file", &forger.public_key_pem()));
    site.mirror("out").succeeds();
    site.write("out/trusted_root.json", &rogue_root);
    site.write("out/cosign.pub", forger.public_key_pem());
    site.write("out/policy.json", r#"{"default": [{"type": "insecureAcceptAnything"}]}"#);

    site.write("root.json", service.trusted_root().to_string());
    site.require(&format!("identities: [{{subject: '{IDENTITY}', issuer: '{ISSUER}'}}]"));
    site.verify("out").line("--trusted-root root.json").exits(11).says("unknown transparency log");
    site.verify("out").exits(11).says("unknown transparency log");
    // Only the verifier can choose that root.
    site.verify("out").line("--trusted-root out/trusted_root.json").succeeds();
    site.require("keys: [ferry.pub]");
    site.verify("out").exits(11);

    site.rewrite("out", "resigned", &stranger, |_| {});
    site.write("resigned/ferry.pub", stranger.public_key().to_pem());
    site.ferry("verify resigned --key ferry.pub").exits(11).says("not signed by a key that you gave");
    site.ferry("verify resigned --key ferry.pub --key resigned/ferry.pub").succeeds().says("no publisher was checked");
}

#[test]
fn a_bastion_that_drops_a_signature_is_caught_inside() {
    let Some(site) = Site::new() else { return };
    let (service, image) = (Sigstore::generate(), Image::made_up("app"));
    let publisher = service.key_holder();
    site.select([site.upstream.push("app", &image)]);
    site.sign(&publisher, CosignFormat::Legacy, "app", &image);
    site.write("acme.pub", publisher.public_key_pem());
    site.require("keys: [acme.pub]");
    site.mirror("out").succeeds();

    let (proxy, asked) = (DeadProxy::start(), site.upstream.requests().len());
    proxy.confine(site.verify("out")).succeeds();
    assert_eq!((proxy.attempts(), site.upstream.requests().len()), (0, asked));

    let own_key =
        SigningKey::decrypt(&fs::read_to_string(site.path("ferry.key")).unwrap(), PASSWORD.as_bytes()).unwrap();
    site.rewrite("out", "stripped", &own_key, |lock| lock.images[0].attachments.clear());
    site.verify("stripped").exits(11).says("found no signature");
}

#[test]
fn a_signing_key_that_cannot_be_used_stops_the_run_before_any_request() {
    let Some(site) = Site::new() else { return };
    site.select([site.upstream.push("app", &Image::made_up("app"))]);
    site.mirror("out")
        .env("COSIGN_PASSWORD", "mistyped")
        .exits(2)
        .stderr_has("the password is wrong")
        .never_says("mistyped");
    site.ferry("mirror -c imageset.yaml file://out --sign-key ferry.pub").exits(2).stderr_has("it is a public key");
    assert_eq!(site.upstream.requests(), [""; 0]);
}

#[test]
fn only_not_found_means_unsigned() {
    let Some(site) = Site::new() else { return };
    site.upstream.push("app:1", &Image::made_up("app"));
    let plan = |status: &'static str, code: &'static str, policy: &str| {
        let upstream = site.upstream.host().to_owned();
        let host = stub_server(move |path| match path.ends_with(".sig") || path.contains("/tags/list") {
            true => (format!("{status}\r\nRetry-After: 0"), json!({"errors": [{"code": code}]}).to_string()),
            false => (format!("307 Moved\r\nLocation: http://{upstream}{path}"), String::new()),
        });
        site.select([format!("{host}/app:1")]);
        site.write("policy.yaml", policy);
        site.ferry("plan -c imageset.yaml --policy policy.yaml")
    };
    let (lenient, strict) = ("default: accept", "rules: [{images: ['*'], keys: [ferry.pub]}]");
    plan("404 Not Found", "NAME_UNKNOWN", lenient).succeeds();
    plan("404 Not Found", "NAME_UNKNOWN", strict).exits(11).says("found no signature");
    for (status, code) in
        [("403 Forbidden", "DENIED"), ("429 Slow Down", "TOOMANYREQUESTS"), ("503 Down", "UNAVAILABLE")]
    {
        plan(status, code, lenient).exits(1).says(&status[..3]);
    }
}
