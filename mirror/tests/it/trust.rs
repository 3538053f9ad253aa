//! Signatures from the publisher to the inside registry, through the real commands.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use ferry_archive::lock::Lock;
use ferry_archive::{Archive, Signer};
use ferry_oci::{Descriptor, Manifest, media_type};
use ferry_testkit::{
    Bundle, Catalog, Cosign, CosignFormat, DeadProxy, Image, PASSWORD, Program, Registry, Sigstore, SigstoreSigner,
    ferry, stub_server, tool,
};
use ferry_trust::SigningKey;
use serde_json::{Value, json};
use tempfile::TempDir;

const IDENTITY: &str = "https://ci.acme.test/release";
const ISSUER: &str = "https://issuer.acme.test";
const PROVENANCE: &str = "https://slsa.dev/provenance/v1";

/// An upstream registry, and a folder with a key pair of ferry's.
struct Site {
    upstream: Registry,
    work: TempDir,
}

impl Site {
    fn new() -> Option<Self> {
        let site = Self { upstream: Registry::start()?, work: TempDir::new().unwrap() };
        site.ferry("keygen").succeeds();
        Some(site)
    }

    fn ferry(&self, line: impl AsRef<str>) -> Program {
        ferry().line(line).dir(&self.work).env("COSIGN_PASSWORD", PASSWORD)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.work.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    fn select(&self, images: impl IntoIterator<Item = impl AsRef<str>>) {
        let images: Vec<_> = images.into_iter().map(|name| json!({"name": name.as_ref()})).collect();
        let config = json!({
            "apiVersion": "mirror.openshift.io/v2alpha1",
            "kind": "ImageSetConfiguration",
            "mirror": {"additionalImages": images},
        });
        self.write("imageset.yaml", config.to_string());
    }

    fn require(&self, rule: &str) {
        self.write("policy.yaml", format!("rules: [{{images: ['{}'], {rule}}}]", self.upstream.host()));
    }

    fn mirror(&self, folder: &str) -> Program {
        self.ferry(format!("mirror -c imageset.yaml file://{folder} --sign-key ferry.key"))
    }

    fn verify(&self, folder: &str) -> Program {
        self.ferry(format!("verify {folder} --key ferry.pub --policy policy.yaml"))
    }

    fn import(&self, folder: &str, inside: &Registry) -> Program {
        self.ferry(format!("import {folder} docker://{}/mirror --key ferry.pub --policy policy.yaml", inside.host()))
    }

    /// Stores an attachment as cosign does in a registry with no referrers API.
    fn attach(&self, repository: &str, subject: &Image, attachment: &Image) {
        let tag = format!("{repository}:{}", subject.digest().as_tag());
        if attachment.manifest.subject().is_none() {
            self.upstream.push(&format!("{tag}.sig"), attachment);
            return;
        }
        self.upstream.push(repository, attachment);
        let mut listed = self.upstream.manifest(&tag).map_or(Vec::new(), |index| index.children().to_vec());
        listed.push(attachment.manifest.referrer_descriptor());
        let index = json!({"schemaVersion": 2, "mediaType": media_type::OCI_INDEX, "manifests": listed});
        self.upstream.push(&tag, &Image::from_parts(Manifest::parse(index.to_string()).unwrap(), []));
    }

    fn sign(&self, signer: &SigstoreSigner<'_>, format: CosignFormat, repository: &str, image: &Image) -> Image {
        let signature = signer.sign(format, &format!("{}/{repository}", self.upstream.host()), image);
        self.attach(repository, image, &signature);
        signature
    }

    /// Writes an archive again, with its lock edited and the signature of this key, as one who holds the media can.
    fn rewrite(&self, from: &str, to: &str, key: &SigningKey, edit: impl FnOnce(&mut Lock)) {
        let archive = Archive::open(&[self.path(from)]).unwrap();
        let mut lock = archive.lock().clone();
        edit(&mut lock);
        let signer = Signer { key: key.public_key().digest(), sign: &|bytes| key.sign(bytes) };
        ferry_archive::write_all(&self.path(to), &lock, &archive, Some(signer)).unwrap();
    }
}

fn artifact(kind: &str, content: &str, subject: &Image) -> Image {
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": media_type::OCI_MANIFEST,
        "artifactType": kind,
        "config": Descriptor::of(media_type::OCI_EMPTY, b"{}"),
        "layers": [Descriptor::of(kind, content.as_bytes())],
        "subject": subject.manifest.descriptor(),
    });
    Image::from_parts(Manifest::parse(manifest.to_string()).unwrap(), [b"{}".to_vec(), content.into()])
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
fn everything_attached_crosses_and_the_usual_tools_find_it_inside() {
    let (Some(site), Some(inside), Some(cosign), Some(oras)) =
        (Site::new(), Registry::start(), Cosign::find(), tool("oras"))
    else {
        return;
    };
    let (key, image) = (cosign.generate_key("acme"), Image::multi_arch("app", &["linux/amd64", "linux/arm64"]));
    let upstream = site.upstream.push("acme/app:1", &image);
    for format in CosignFormat::BOTH {
        cosign.sign("acme", format, &upstream);
        cosign.attest("acme", format, PROVENANCE, &upstream);
    }
    let sbom = artifact("application/spdx+json", "the parts", &image);
    let review = artifact("application/vnd.acme.review", "the parts are fine", &sbom);
    site.attach("acme/app", &image, &sbom);
    site.attach("acme/app", &sbom, &review);
    site.select([format!("{}/acme/app:1@{}", site.upstream.host(), image.digest())]);
    site.require(&format!("keys: ['{}'], attestations: [{{predicateType: '{PROVENANCE}'}}]", key.display()));

    site.mirror("out").line("--policy policy.yaml").succeeds().says("1 image signed by key");
    site.verify("out").succeeds().says("1 image signed by key");
    site.import("out", &inside).succeeds();

    let mirrored = format!("{}/mirror/acme/app@{}", inside.host(), image.digest());
    for format in CosignFormat::BOTH {
        cosign.verifying("verify", &key, format).arg(&mirrored).succeeds();
        cosign.verifying("verify-attestation", &key, format).args(["--type", PROVENANCE, &mirrored]).succeeds();
    }
    let discover = |host_and_prefix: &str, way: &str| {
        let of = |subject: &Image| {
            let name = format!("{host_and_prefix}/acme/app@{}", subject.digest());
            let flags = format!("--plain-http --format json --distribution-spec v1.1-referrers-{way}");
            Program::new(oras.path()).line(format!("discover {flags} {name}")).succeeds()
        };
        of(&image).stdout_has(&sbom.digest().to_string()).stdout_has("application/vnd.dev.sigstore.bundle.v0.3+json");
        of(&sbom).stdout_has(&review.digest().to_string());
    };
    discover(&format!("{}/mirror", inside.host()), "tag");

    // `ferry serve` has the referrers API, which that registry lacks.
    let mut server = site.ferry("serve out --key ferry.pub --listen 127.0.0.1:0").spawn();
    let line = server.wait_for("127.0.0.1:");
    let port: String = line.split("127.0.0.1:").nth(1).unwrap().chars().take_while(char::is_ascii_digit).collect();
    let served = format!("127.0.0.1:{port}/acme/app@{}", image.digest());
    for format in CosignFormat::BOTH {
        cosign.verifying("verify", &key, format).arg(&served).succeeds();
    }
    discover(&format!("127.0.0.1:{port}"), "api");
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
    site.attach("app", &image, &artifact("application/vnd.dev.sigstore.trustedroot+json", &rogue_root, &image));
    site.attach("app", &image, &artifact("application/x-pem-file", &forger.public_key_pem(), &image));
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

#[test]
fn a_bundle_that_names_only_the_child_of_a_signed_index_is_warned_of() {
    let Some(site) = Site::new() else { return };
    let (service, host) = (Sigstore::generate(), site.upstream.host());
    let (publisher, image) = (service.key_holder(), Image::multi_arch("app", &["linux/amd64", "linux/arm64"]));
    let (index, child) = (site.upstream.push("app", &image), format!("{host}/app@{}", image.children[0].digest()));
    site.sign(&publisher, CosignFormat::Bundle, "app", &image);
    let catalog = Catalog::new()
        .bundle(Bundle::new("both", "1.0.0").related_image(&child).related_image(&index))
        .bundle(Bundle::new("alone", "1.0.0").related_image(&child));
    site.write("imageset.yaml", catalog.publish(&site.upstream, "catalogs/test:v1").imageset(&[]));
    site.write("acme.pub", publisher.public_key_pem());
    site.write("policy.yaml", format!("{{default: accept, rules: [{{images: ['{host}/app'], keys: [acme.pub]}}]}}"));
    for output in [site.mirror("out").line("--policy policy.yaml").succeeds(), site.verify("out").succeeds()] {
        output.says("will refuse alone 1.0.0").says(&child).never_says("will refuse both");
    }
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
        let host = stub_server(move |path| match path.ends_with(".sig") {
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
