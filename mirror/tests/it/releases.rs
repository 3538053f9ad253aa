//! Platform releases, from an update service to the registry inside.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferry_archive::lock::Lock;
use ferry_archive::{lock_file, write_all};
use ferry_oci::{ImageConfig, MemoryStore, Overlay};
use ferry_testkit::{Gpg, Image, Registry};
use ferry_verify::Payload;
use serde_json::{Value, json};

use crate::update_service::{COMPONENTS, PAYLOADS, Publisher};

const PLAN: &str = "plan -c imageset.yaml";

fn versions(lock: &Lock) -> Vec<String> {
    lock.releases.iter().map(|release| format!("{} {}", release.version, release.architecture)).collect()
}

fn tags<'a>(lock: &'a Lock, path: &str) -> Vec<&'a str> {
    let mut tags: Vec<_> = lock.images.iter().filter(|it| it.path == path).filter_map(|it| it.tag.as_deref()).collect();
    tags.sort_unstable();
    tags
}

impl Publisher {
    /// One small release, which the config takes as the head of its channel.
    fn with_one_release() -> Option<(Self, Image)> {
        let mut publisher = Self::start()?;
        let payload = publisher.release("4.18.1", "amd64", 3);
        publisher.channel("stable-4.18", "amd64", &["4.18.1"], &[]);
        publisher.ask("channels: [{name: stable-4.18}]");
        Some((publisher, payload))
    }

    fn ask(&self, platform: &str) {
        self.bastion.configure(&format!("platform: {{{platform}}}"));
    }

    fn planned(&self, platform: &str) -> Lock {
        self.ask(platform);
        self.ferry(PLAN).succeeds();
        self.bastion.lock("ferry.lock")
    }
}

#[test]
fn releases_of_190_images_cross_along_a_path_of_three_hops() {
    let (Some(mut publisher), Some(inside)) = (Publisher::start(), Registry::start()) else { return };
    let all = ["4.17.9", "4.17.12", "4.17.20", "4.18.1", "4.18.4", "4.18.10"];
    let payloads = all.map(|version| publisher.release(version, "amd64", 190));
    publisher.channel("stable-4.18", "amd64", &all, &[(0, 1), (0, 2), (1, 2), (2, 3), (2, 4), (3, 4), (4, 5)]);
    publisher.graph_data("name: stable-4.18", 1);
    publisher.ask(
        "graph: true, kubeVirtContainer: true, channels: [{name: stable-4.18, minVersion: 4.17.9, shortestPath: true}]",
    );
    publisher.ferry("mirror -c imageset.yaml file://out").succeeds().stdout_has("4 releases, 1 graph image");

    let report = publisher.ferry("verify out --allow-unsigned --json").succeeds().json();
    let proven = |release: &Value| json!([release["version"], release["components"], release["whole"]]);
    let path = ["4.17.9", "4.17.20", "4.18.4", "4.18.10"];
    assert_eq!(
        Vec::from_iter(report["releases"].as_array().unwrap().iter().map(proven)),
        path.map(|version| json!([version, 190, true]))
    );
    assert!(report["trusted"]["summary"].to_string().contains("proven signature: 4 of 4"), "{}", report["trusted"]);

    publisher.ferry(format!("import out docker://{}/m --allow-unsigned", inside.host())).succeeds();
    let resource =
        |name: &str| fs::read(publisher.bastion.path(&format!("ferry-out/cluster-resources/{name}"))).unwrap();
    let config_map = ferry_olm::yaml::parse_all(&resource("signature-configmap.yaml")).unwrap().remove(0);
    assert_eq!(config_map["binaryData"].as_object().unwrap().len(), 4);
    for (version, payload) in all.iter().zip(&payloads) {
        let arrived = inside.pull(&format!("m/openshift/release-images:{version}-x86_64"));
        assert_eq!(arrived.map(|image| image.digest()), path.contains(version).then(|| payload.digest()), "{version}");
        // gpg itself finds the mirrored digest in the ConfigMap's signature.
        if let Some(signature) = config_map["binaryData"][format!("{}-1", payload.digest().as_tag())].as_str() {
            let signed = publisher.gpg.output("--decrypt", &STANDARD.decode(signature).unwrap());
            let signed: Value = serde_json::from_slice(&signed).unwrap();
            assert_eq!(signed["critical"]["image"]["docker-manifest-digest"], json!(payload.digest()));
        }
    }
    let store = MemoryStore::new();
    payloads[5].add_to(&store);
    for (name, image) in Payload::read(&store, &payloads[5].digest(), &Default::default()).unwrap().components {
        let arrived = inside.pull(&format!("m/openshift/release:4.18.10-x86_64-{name}"));
        assert_eq!(arrived.map(|image| image.digest()), image.digest(), "{name}");
    }
    assert_eq!(inside.tags("m/openshift/release").len(), 4 * 191);
    let boot_image = inside.digest("m/openshift/release:4.17.9-x86_64-kube-virt-container");
    assert_eq!(boot_image, Some(Image::made_up("x86_64").digest()));
    let rules = String::from_utf8(resource("idms-oc-mirror.yaml")).unwrap();
    assert!([PAYLOADS, COMPONENTS].iter().all(|source| rules.contains(source)) && !rules.contains("graph"), "{rules}");

    let graph = inside.pull("m/openshift/graph-image:latest").unwrap();
    graph.add_to(&store);
    let [image] = &graph.children[..] else { panic!("the graph image is built for the releases' architecture alone") };
    let data = Payload::file(&store, &image.manifest, "var/lib/cincinnati-graph-data/channels/stable-4.18.yaml");
    assert_eq!(data.unwrap(), b"name: stable-4.18");
    assert_eq!(
        ImageConfig::read(&store, &image.manifest).unwrap().json["config"]["Cmd"],
        json!(["/bin/bash", "-c", "exec cp -rp /var/lib/cincinnati-graph-data/* /var/lib/cincinnati/graph-data"])
    );
}

#[test]
fn a_wrong_or_missing_signature_stops_the_plan_before_the_payload_is_opened() {
    let (Some((publisher, payload)), Some(stranger)) = (Publisher::with_one_release(), Gpg::new_key()) else { return };
    let genuine = publisher.signature(&payload, 1, None);
    publisher.ferry(PLAN).exits(11).stderr_has("release 4.18.1 (amd64) has no signature").stderr_has("/signature-1");
    for (signature, cause) in [
        (stranger.sign_image("a.test/release:4.18.1", payload.digest()), publisher.gpg.fingerprint.as_str()),
        (publisher.gpg.sign_image("a.test/release:4.1.0", Image::made_up("old").digest()), "for another image"),
        (b"<html>".to_vec(), "signature 1: "),
    ] {
        publisher.signature(&payload, 1, Some(signature));
        let output = publisher.ferry(format!("{PLAN} --skip-missing")).exits(11);
        output.stderr_has("release 4.18.1 (amd64) has no valid signature").stderr_has(cause);
    }
    assert!(!publisher.bastion.upstream.requests().iter().any(|it| it.contains("GET") && it.contains("/blobs/")));

    publisher.signature(&payload, 2, genuine.clone());
    let output = publisher.ferry(PLAN).env("OCP_SIGNATURE_VERIFICATION_PK", "").exits(11);
    output.stderr_has("567E347AD0044ADE55BA8A5F199E2F91FD431D51").stderr_has("OCP_SIGNATURE_VERIFICATION_PK");
    publisher
        .ferry(PLAN)
        .env("OCP_SIGNATURE_VERIFICATION_PK", "imageset.yaml")
        .exits(2)
        .stderr_has("no OpenPGP public key");
    let lock = publisher.planned("channels: [{name: stable-4.18}]");
    assert_eq!(lock.releases[0].signatures, [STANDARD.encode(genuine.unwrap())]);
}

#[test]
fn an_unknown_channel_a_missing_path_and_a_dead_service_each_say_so() {
    let Some((mut publisher, _)) = Publisher::with_one_release() else { return };
    publisher.release("4.18.2", "amd64", 1);
    publisher.channel("fast-4.18", "amd64", &["4.18.1", "4.18.2"], &[]);
    publisher.ask(
        "channels: [{name: stabel-4.18}, {name: stable-4.18, minVersion: 4.19.0}, {name: fast-4.18, full: true, shortestPath: true}]",
    );
    let output = publisher.ferry(PLAN).exits(2);
    output.stderr_has("imageset.yaml:3: the update service knows no channel `stabel-4.18`");
    output.stderr_has("it has 4.18.1 to 4.18.1").stderr_has("no update leads from 4.18.1 to 4.18.2");

    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let output = publisher.ferry(PLAN).env("UPDATE_URL_OVERRIDE", format!("http://me:hunter2@{closed}/graph")).exits(1);
    output.stderr_has(&format!("cannot use the update service at http://{closed}/graph")).never_says("hunter2");
    publisher.ferry(PLAN).env("UPDATE_URL_OVERRIDE", "updates.test").exits(2).stderr_has("not a web address");
    assert!(!publisher.bastion.path("ferry.lock").exists());
}

#[test]
fn verify_takes_the_payloads_word_for_what_a_release_needs() {
    let (Some((publisher, _)), Some(stranger)) = (Publisher::with_one_release(), Gpg::new_key()) else { return };
    let bastion = &publisher.bastion;
    publisher.ferry("mirror -c imageset.yaml file://out").succeeds();
    bastion.ferry("verify out --allow-unsigned").exits(11).stderr_has("is not signed by Red Hat");
    let waived = bastion.ferry("verify out --allow-unsigned --ignore-release-signature").succeeds();
    waived.stdout_has("a release has no proven signature");
    fs::write(bastion.path("other.asc"), stranger.public_key()).unwrap();
    bastion.ferry("verify out --allow-unsigned").env("OCP_SIGNATURE_VERIFICATION_PK", "other.asc").exits(11);

    let archive = bastion.archive("out");
    let mut lock = archive.lock().clone();
    let position = lock.images.iter().position(|image| image.tag.as_deref() == Some("4.18.1-x86_64-part-2"));
    let dropped = lock.images.remove(position.unwrap());
    lock.releases[0].images.remove(&dropped.digest);
    let kept = lock.images.iter().flat_map(|image| image.manifests(&archive).unwrap());
    let kept: Vec<_> = kept.flat_map(|manifest| Vec::from_iter(manifest.blobs().map(|blob| blob.digest))).collect();
    lock.layers.retain(|layer, _| kept.contains(layer));
    write_all(&bastion.path("thinned"), &lock, &Overlay(vec![std::sync::Arc::new(archive)]), None).unwrap();
    let output = publisher.ferry("verify thinned --allow-unsigned").exits(12);
    output.stderr_has("release 4.18.1 (amd64) lacks 1 image").stderr_has("part-2: ").stdout_has("1 release not whole");
}

#[test]
fn a_component_that_is_gone_or_blocked_is_named() {
    let Some((mut publisher, _)) = Publisher::with_one_release() else { return };
    publisher.bastion.configure("platform: {channels: [{name: stable-4.18}]}\n  blockedImages: [{name: '-part-1$'}]");
    let output = publisher.ferry("mirror -c imageset.yaml file://out").succeeds();
    output.stderr_has("lacks 1 component on purpose").stderr_has("part-1: `blockedImages` has `-part-1$`");
    publisher.ferry("verify out --allow-unsigned").succeeds().stdout_has("1 release not whole");

    publisher.release("4.18.2", "amd64", 3);
    publisher.channel("stable-4.18", "amd64", &["4.18.1", "4.18.2"], &[(0, 1)]);
    publisher.bastion.upstream.delete(&format!("{COMPONENTS}@{}", Image::made_up("4.18.2").digest()));
    publisher.ask("channels: [{name: stable-4.18, full: true}]");
    publisher.ferry(PLAN).exits(12).stderr_has("component part-0 of release 4.18.2 (amd64)");
    publisher.ferry(format!("{PLAN} --skip-missing")).exits(3).stdout_has("left out: release 4.18.2 (amd64)");
    assert_eq!(versions(&publisher.bastion.lock("ferry.lock")), ["4.18.1 amd64"]);
}

#[test]
fn architectures_platforms_and_a_named_release() {
    let Some((mut publisher, payload)) = Publisher::with_one_release() else { return };
    for architecture in ["s390x", "multi"] {
        publisher.release("4.18.1", architecture, 1);
        publisher.channel("stable-4.18", architecture, &["4.18.1"], &[]);
    }
    let channel = "kubeVirtContainer: true, channels: [{name: stable-4.18}]";
    let lock = publisher.planned(&format!("{channel}, architectures: [amd64, s390x]"));
    assert_eq!(tags(&lock, "openshift/release-images"), ["4.18.1-s390x", "4.18.1-x86_64"]);
    assert!(tags(&lock, "openshift/release").contains(&"4.18.1-s390x-kube-virt-container-s390x"));

    let lock = publisher.planned("channels: [{name: stable-4.18}], architectures: [multi]");
    assert!(versions(&lock) == ["4.18.1 multi"] && lock.images.iter().all(|image| image.absent.is_empty()));
    let lock = publisher.planned("channels: [{name: stable-4.18}], platforms: [{os: linux, architecture: arm64}]");
    assert_eq!(Vec::from_iter(lock.images.iter().map(|image| image.absent.len())), [1, 1]);
    publisher.graph_data("name: stable-4.18", 1);
    let lock = publisher
        .planned("graph: true, channels: [{name: stable-4.18}], platforms: [{os: linux, architecture: amd64}]");
    let lacks = |path| lock.images.iter().find(|image| image.path == path).unwrap().absent.len();
    assert_eq!(
        (lacks("openshift/release-images"), lacks("openshift/release")),
        (0, 1),
        "the update service reads the last child"
    );
    publisher.ask(&format!("{channel}, platforms: [{{os: linux, architecture: arm64}}]"));
    publisher.ferry(PLAN).exits(12).stderr_has("no KubeVirt image for arm64");
    assert_eq!(versions(&publisher.planned("channels: [{name: stable-4.18, type: okd}]")), ["4.18.1 amd64"]);

    let lock = publisher.planned(&format!("release: 'HOST/{PAYLOADS}@{}'", payload.digest()));
    assert_eq!(
        (versions(&lock), tags(&lock, "openshift/release-images")),
        (vec!["4.18.1 amd64".into()], vec!["4.18.1-x86_64"])
    );
    publisher.signature(&payload, 1, None);
    publisher.ferry(PLAN).exits(11).stderr_has("--ignore-release-signature");
    publisher.ferry(format!("{PLAN} --ignore-release-signature")).succeeds().stderr_has("crosses without a signature");
    publisher.bastion.upstream.push("team/app:1", &Image::made_up("app"));
    publisher.ask("release: 'HOST/team/app:1'");
    publisher
        .ferry(format!("{PLAN} --ignore-release-signature"))
        .exits(2)
        .stderr_has("no file `release-manifests/image-references`");
}

#[test]
fn several_channels_are_joined_by_a_path() {
    let Some((mut publisher, _)) = Publisher::with_one_release() else { return };
    for version in ["4.16.5", "4.17.3", "4.17.8"] {
        publisher.release(version, "amd64", 1);
    }
    publisher.channel("stable-4.16", "amd64", &["4.16.5"], &[]);
    publisher.channel("stable-4.18", "amd64", &["4.17.8", "4.18.1"], &[(0, 1)]);
    publisher.ask("channels: [{name: stable-4.16}, {name: stable-4.18}]");
    publisher.ferry(PLAN).succeeds().stderr_has("no update leads from 4.16.5 to 4.18.1");
    publisher.channel("stable-4.17", "amd64", &["4.16.5", "4.17.3", "4.17.8"], &[(0, 1), (1, 2)]);
    let lock = publisher.planned("channels: [{name: stable-4.16}, {name: stable-4.18}]");
    assert_eq!(versions(&lock), ["4.16.5 amd64", "4.17.3 amd64", "4.17.8 amd64", "4.18.1 amd64"]);
}

#[test]
fn a_later_release_crosses_as_a_delta_and_shows_in_list_why_and_diff() {
    let (Some((mut publisher, _)), Some(inside)) = (Publisher::with_one_release(), Registry::start()) else { return };
    publisher.ferry("mirror -c imageset.yaml file://march").succeeds();
    publisher.ferry(format!("import march docker://{} --allow-unsigned", inside.host())).succeeds();
    let [_, newest] = ["4.18.2", "4.18.3"].map(|version| publisher.release(version, "amd64", 3));
    publisher.channel("stable-4.18", "amd64", &["4.18.1", "4.18.2", "4.18.3"], &[(0, 1), (1, 2)]);

    let output = publisher.ferry("mirror -c imageset.yaml --since march file://april").succeeds();
    output.stdout_has("a delta").stderr_has("it would need 4.18.1 -> 4.18.2 -> 4.18.3");
    publisher
        .ferry("verify april --allow-unsigned --base march")
        .succeeds()
        .stdout_has("1 release with every component");
    publisher.ferry(format!("import april docker://{} --allow-unsigned", inside.host())).succeeds();
    assert_eq!(inside.digest("openshift/release-images:4.18.3-x86_64"), Some(newest.digest()));
    assert!(inside.pull("openshift/release:4.18.3-x86_64-part-2").is_some());

    publisher.ferry("list april").succeeds().stdout_has("newest in stable-4.18");
    publisher.ferry("why part-1 april").succeeds().stdout_has("release 4.18.3 (amd64): newest in stable-4.18");
    publisher.ferry("diff march april").succeeds().stdout_has("+ 4.18.3 (amd64)").stdout_has("- 4.18.1 (amd64)");
}

#[test]
fn a_lock_gives_its_graph_image_again() {
    let (Some((publisher, _)), Some(inside)) = (Publisher::with_one_release(), Registry::start()) else { return };
    let (bastion, config) = (&publisher.bastion, "graph: true, channels: [{name: stable-4.18}]");
    publisher.graph_data("march", 1);
    let lock = publisher.planned(config);
    publisher.graph_data("march", 2);
    assert_eq!(publisher.planned(config), lock);
    fs::copy(bastion.path("ferry.lock"), bastion.path("alone.lock")).unwrap();
    publisher.ferry("mirror --lock alone.lock file://alone").succeeds();

    publisher.graph_data("april", 3);
    publisher.ferry("mirror --lock alone.lock file://late").exits(1).stderr_has("the graph's data has changed");
    publisher.ferry("mirror --lock ferry.lock file://kept").succeeds();
    assert_eq!(bastion.snapshot("kept"), bastion.snapshot("alone"));
    publisher.ferry(format!("mirror --lock ferry.lock docker://{}", inside.host())).succeeds();
    let graph = inside.pull("openshift/graph-image:latest").map(|image| image.digest());
    assert_eq!(graph, Some(lock_file::load(&bastion.path("ferry.lock")).unwrap().graph.unwrap().mirrored.digest));
    publisher.ferry(format!("audit docker://{}", inside.host())).succeeds();
}

#[test]
fn releases_land_where_the_config_says() {
    let (Some((publisher, payload)), Some(inside)) = (Publisher::with_one_release(), Registry::start()) else { return };
    publisher.graph_data("name: stable-4.18", 1);
    publisher.ask("graph: true, channels: [{name: stable-4.18}], targetRepos: {releases: ocp/all, components: ocp/all, graph: ocp/graph}");
    publisher.ferry("mirror -c imageset.yaml file://out").succeeds();
    publisher.ferry(format!("import out docker://{}/m --allow-unsigned", inside.host())).succeeds();
    assert_eq!(inside.repositories(), ["m/ferry-imports", "m/ocp/all", "m/ocp/graph"]);
    assert_eq!(inside.digest("m/ocp/all:4.18.1-x86_64"), Some(payload.digest()));
    let file =
        |name: &str| fs::read_to_string(publisher.bastion.path("ferry-out/cluster-resources").join(name)).unwrap();
    assert!(["/m/ocp/all", "/m/ocp/graph:latest"].iter().all(|place| file("updateService.yaml").contains(place)));
    assert_eq!(file("idms-oc-mirror.yaml").matches("/m/ocp/all").count(), 2);
}
