//! One habit of a registry at a time.

use std::fs;

use ferry_oci::{Descriptor, QUAY_EXPIRY_LABEL, build, media_type};
use ferry_testkit::{
    Auth, Bundle, Catalog, CosignFormat, Emulated, Image, Profile, Program, Registry, RegistryOptions, Sigstore,
};
use serde_json::json;

use super::life::expiring;
use crate::bastion::Bastion;
use crate::trust::Site;

struct Crossing {
    bastion: Bastion,
    inside: Registry,
    registry: Emulated,
}

impl Crossing {
    /// With an archive `one` of these images.
    fn new(profile: Profile, images: &[(&str, &Image)]) -> Option<Self> {
        let (bastion, inside) = (Bastion::with(images)?, Registry::start()?);
        bastion.mirror("one").succeeds();
        Some(Self { registry: Emulated::start(&inside, profile), bastion, inside })
    }

    fn ferry(&self, line: &str) -> Program {
        self.bastion.ferry(line.replace("HOST", &format!("docker://{}", self.registry.host())))
    }
}

#[test]
fn an_artifact_that_cannot_be_stored_is_known_before_the_upload() {
    let (config, layer) = ("application/vnd.acme.config", "application/vnd.acme.model");
    let parts = json!({"schemaVersion": 2, "config": Descriptor::of(config, b"{}"), "layers": [Descriptor::of(layer, b"weights")]});
    let model = Image::from_parts(build::manifest(parts).unwrap(), [b"{}".to_vec(), b"weights".to_vec()]);
    let Some(site) = Crossing::new(Profile::OldQuay, &[("acme/model:1", &model)]) else { return };
    let refused = site.ferry("import one HOST/mirror --allow-unsigned").exits(1);
    refused.stderr_has("ALLOWED_OCI_ARTIFACT_TYPES").stderr_has(&format!("{config}: [{layer}]"));
    assert_eq!(site.registry.proxy.requests("PUT", "/blobs/").len(), 0);
}

#[test]
fn a_tag_outlasts_the_label_that_expires_it() {
    let image = expiring("nightly");
    let Some(site) = Crossing::new(Profile::Quay, &[("acme/nightly:1", &image)]) else { return };
    site.ferry("import one HOST/mirror --allow-unsigned").succeeds();
    let holder = site.inside.pull("mirror/acme/nightly:1").unwrap();
    assert_eq!(holder.manifest.children_by_preference()[0].digest, image.digest());
    site.ferry("audit HOST/mirror").succeeds();

    site.bastion.ask_for(&[("acme/nightlies:1", &Image::index([("linux/amd64", image)]))]);
    site.bastion.mirror("two").succeeds();
    site.ferry("import two HOST/mirror --allow-unsigned").succeeds().stderr_has("Quay will remove");
}

#[test]
fn a_rebuilt_catalog_does_not_expire_and_olm_can_serve_one_that_has_no_command() {
    let Some(site) = Crossing::new(Profile::Quay, &[("acme/app:1", &Image::made_up("app"))]) else { return };
    let (upstream, host) = (&site.bastion.upstream, site.bastion.upstream.host());
    let published = Catalog::new().bundle(Bundle::new("alpha", "1.0.0")).publish(upstream, "catalogs/main:v1");
    site.ferry(&format!("catalog build --from docker://{host}/catalogs/main:v1 --out files")).succeeds();
    let files = [("configs/catalog.json", fs::read(site.bastion.path("files/alpha/catalog.json")).unwrap())];
    let labels = [("operators.operatorframework.io.index.configs.v1", "/configs"), (QUAY_EXPIRY_LABEL, "1h")];
    upstream.push("catalogs/main:v1", &Image::with_files(files, labels));
    fs::write(site.bastion.path("imageset.yaml"), published.imageset(&[])).unwrap();
    site.bastion.mirror("two").succeeds();
    site.ferry("import two HOST/mirror --allow-unsigned").succeeds();

    assert_eq!(site.inside.manifest("mirror/catalogs/main:v1").unwrap().media_type(), media_type::OCI_MANIFEST);
    let source = fs::read(site.bastion.path("ferry-out/cluster-resources/cs-main-v1.yaml")).unwrap();
    let source = &ferry_olm::yaml::parse_all(&source).unwrap()[0];
    assert_eq!(source["spec"]["grpcPodConfig"], json!({"extractContent": {"catalogDir": "/configs"}}));
}

#[test]
fn prune_says_what_quay_keeps_for_good() {
    let (Some(site), Some(inside), Some(skopeo)) = (Site::new(), Registry::start(), ferry_testkit::tool("skopeo"))
    else {
        return;
    };
    let (quay, old) = (Emulated::start(&inside, Profile::Quay), Image::made_up("old"));
    let (host, destination) = (site.upstream.host(), format!("docker://{}/mirror", quay.host()));
    site.upstream.push("app:1", &old);
    let signature = site.sign(&Sigstore::generate().key_holder(), CosignFormat::Bundle, "app", &old).digest();
    // As ferry 0.2 pushed it.
    let copy = format!("docker://{host}/app@{signature} {destination}/app@{signature}");
    skopeo.line(format!("--insecure-policy copy --src-tls-verify=false --dest-tls-verify=false {copy}")).succeeds();
    site.select([format!("{host}/app:1")]);
    for (folder, since) in [("one", ""), ("two", "--since one")] {
        site.mirror(folder).line(since).succeeds();
        site.ferry(format!("import {folder} {destination} --key ferry.pub")).succeeds();
        site.upstream.push("app:1", &Image::made_up("new"));
    }
    site.ferry(format!("prune {destination} --no-clusters --yes"))
        .succeeds()
        .stderr_has("for good")
        .stderr_has(&signature.to_string());
}

#[test]
fn imports_go_on_where_every_manifest_is_withheld_and_audit_says_that_none_pulls() {
    let Some(site) = Crossing::new(Profile::StrictHarbor, &[("acme/app:1", &Image::made_up("one"))]) else { return };
    site.ferry("import one HOST/mirror --allow-unsigned").succeeds().stderr_has("will not serve");
    let newer = Image::made_up("two");
    site.bastion.ask_for(&[("acme/app:1", &newer)]);
    site.bastion.mirror("two").line("--since one").succeeds();
    assert_eq!(site.ferry("import two HOST/mirror --allow-unsigned --json").succeeds().json()["import"], 2);
    assert_eq!(site.inside.digest("mirror/acme/app:1"), Some(newer.digest()));
    site.ferry("audit HOST/mirror").exits(10).says("will not serve").says("rules for signatures");
    site.ferry("prune HOST/mirror --no-clusters --yes").exits(1).stderr_has("nothing was deleted");
}

#[test]
fn the_root_of_a_registry_whose_names_need_a_project_takes_imports() {
    let Some(site) = Crossing::new(Profile::Harbor, &[("acme/app:1", &Image::made_up("app"))]) else { return };
    site.ferry("check HOST").succeeds();
    for number in [1, 2] {
        assert_eq!(site.ferry("import one HOST --allow-unsigned --json").succeeds().json()["import"], number);
    }
    site.ferry("audit HOST").succeeds();
    site.bastion.ask_for(&[("pause:1", &Image::made_up("pause"))]);
    site.bastion.mirror("two").succeeds();
    site.ferry("import two HOST --allow-unsigned").exits(1).stderr_has("no name of one part");
}

#[test]
fn an_import_lists_every_repository_that_must_be_created() {
    let image = Image::made_up("app");
    let Some(site) = Crossing::new(Profile::Ecr, &[("a/b/deep:1", &image), ("old:1", &image), ("new:1", &image)])
    else {
        return;
    };
    let listed = site.ferry("check HOST/mirror").exits(1);
    listed.stdout_has("create mirror/ferry-imports").never_says("max-nested-paths");
    ["mirror/a/b/deep", "mirror/old"].into_iter().for_each(|name| site.registry.create(name));
    let refused = site.ferry("import one HOST/mirror --allow-unsigned").exits(1);
    refused
        .stderr_has("2 repositories")
        .stderr_has("mirror/new")
        .stderr_has("mirror/ferry-imports")
        .stderr_has("create these first");
    assert_eq!(site.registry.proxy.requests("PUT", "/blobs/").len(), 0);
}

#[test]
fn a_source_that_denies_absent_tags_is_read_and_a_policy_still_refuses_the_unsigned() {
    let Some(site) = Site::new() else { return };
    let source = Emulated::start(&site.upstream, Profile::Artifactory);
    site.upstream.push("app:1", &Image::made_up("app"));
    site.select([format!("{}/app:1", source.host())]);
    site.ferry("plan -c imageset.yaml").succeeds();
    site.write("policy.yaml", format!("rules: [{{images: ['{}'], keys: [ferry.pub]}}]", source.host()));
    site.ferry("plan -c imageset.yaml --policy policy.yaml").exits(11);
}

#[test]
fn an_import_logs_in_about_once_for_each_repository() {
    let images = Vec::from_iter((0..12).map(|at| (format!("team/app{at}:1"), Image::made_up(&at.to_string()))));
    let images = Vec::from_iter(images.iter().map(|(name, image)| (name.as_str(), image)));
    let options = RegistryOptions { auth: Auth::Token, ..RegistryOptions::default() };
    let (Some(bastion), Some(inside)) = (Bastion::with(&images), Registry::with(options)) else { return };
    bastion.mirror("one").succeeds();
    bastion
        .ferry(format!("import one docker://{}/mirror --allow-unsigned", inside.host()))
        .env("REGISTRY_AUTH_FILE", inside.auth_file())
        .succeeds();
    // The ledger takes one to push, and one to delete its marks.
    assert_eq!(inside.token_requests().len(), images.len() + 2, "{:?}", inside.token_requests());
    assert_eq!(
        inside.requests().iter().filter(|it| it.contains("mount=") && it.ends_with(" 201")).count(),
        images.len() - 1
    );
}

#[test]
fn paths_can_keep_the_source_host() {
    let (Some(bastion), Some(other), Some(inside)) = (Bastion::with(&[]), Registry::start(), Registry::start()) else {
        return;
    };
    let operand = |registry: &Registry| {
        registry.push("team/db:1", &Image::made_up(registry.host()));
        format!("{}/team/db:1", registry.host())
    };
    let (host, operands) = (bastion.upstream.host(), [operand(&bastion.upstream), operand(&other)]);
    Catalog::new().bundle(Bundle::new("alpha", "1.0.0")).publish(&bastion.upstream, "catalogs/main:v1");
    let operators =
        json!([{"catalog": format!("{host}/catalogs/main:v1"), "packages": [{"name": "alpha", "operands": operands}]}]);
    let config =
        |keeps| json!({"kind": "ImageSetConfiguration", "mirror": {"keepSourceHost": keeps, "operators": operators}});
    fs::write(bastion.path("imageset.yaml"), config(false).to_string()).unwrap();
    bastion.mirror("one").run().stderr_has("set `keepSourceHost`");
    fs::write(bastion.path("imageset.yaml"), config(true).to_string()).unwrap();
    bastion.mirror("two").succeeds();
    bastion.ferry("verify two --allow-unsigned").succeeds();
    bastion.ferry(format!("import two docker://{}/mirror --allow-unsigned", inside.host())).succeeds();

    let file = |name: &str| fs::read_to_string(bastion.path("ferry-out/cluster-resources").join(name)).unwrap();
    let [catalog, digests] = ["catalogs.yaml", "idms-oc-mirror.yaml"]
        .map(|name| ferry_olm::yaml::parse_all(file(name).as_bytes()).unwrap().remove(0));
    assert_eq!(catalog["spec"]["mirrors"].as_array().unwrap().len(), 2);
    for host in [host, other.host()] {
        let path = format!("mirror/{}", host.replace(':', "-"));
        assert_eq!(inside.digest(&format!("{path}/team/db:1")), Some(Image::made_up(host).digest()));
        let place = format!("{}/{path}", inside.host());
        assert!(catalog["spec"]["mirrors"].as_array().unwrap().contains(&json!({"source": host, "mirror": place})));
        // A rule of oc-mirror's for the namespace would hide the one for the host.
        let rule = json!({"source": format!("{host}/team"), "mirrors": [format!("{place}/team")]});
        assert!(digests["spec"]["imageDigestMirrors"].as_array().unwrap().contains(&rule), "{digests}");
        assert!(file(&format!("containerd/{}_/hosts.toml", host.replace(':', "_"))).contains(&format!("/v2/{path}\"")));
    }
}
