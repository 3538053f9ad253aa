//! `ferry delete`.

use std::fs;

use ferry_testkit::{Bundle, Catalog, Image, Node, Output, Program, Registry, tool};
use serde_json::json;

use super::{CATALOG, Site};
use crate::update_service::Publisher;

const GENERATE: &str = "--v2 delete -c delete.yaml --generate --workspace file://work";
const LIST: &str = "work/working-dir/delete/delete-images.yaml";

fn deletion(section: &str) -> String {
    format!("apiVersion: mirror.openshift.io/v2alpha1\nkind: DeleteImageSetConfiguration\ndelete: {{{section}}}\n")
}

impl Site {
    /// The first phase, which must change nothing.
    pub(super) fn generate(&self, section: &str) -> Output {
        fs::write(self.path("delete.yaml"), deletion(&section.replace("HOST", self.host()))).unwrap();
        self.proxy.reset();
        let output = self.on_registry(GENERATE).succeeds();
        assert_eq!(self.writes(), 0);
        output
    }

    pub(super) fn delete(&self) -> Program {
        self.on_registry(&format!("delete --v2 --delete-yaml-file {LIST}"))
    }
}

#[test]
fn bundles_go_and_what_others_use_or_depend_on_stays() {
    let Some(site) = Site::with(&[("shared:1", &Image::made_up("shared"))]) else { return };
    let shared = format!("{}/shared:1", site.host());
    let catalog = Catalog::new().versions("alpha", &["1.0.0", "1.1.0"]);
    let catalog =
        catalog.bundle(Bundle::new("beta", "1.0.0").related_image(&shared).requires_package("alpha", ">=1.0.0"));
    let upstream = site.offer(catalog.bundle(Bundle::new("gamma", "1.0.0").related_image(&shared)));
    site.mirror_to_mirror().succeeds();
    let present = || {
        let images = upstream.bundles.values().chain(upstream.operators.values()).chain([&shared]);
        images.map(|image| if site.has(image) { 'x' } else { '-' }).collect::<String>()
    };
    let packages =
        |list: &str| site.generate(&format!("operators: [{{catalog: 'HOST/{CATALOG}', packages: [{list}]}}]"));

    packages("{name: alpah}, {name: alpha, minVersion: 2}").stderr_has("did you mean `alpha`").stdout_has("nothing to");
    packages("{name: alpha}, {name: gamma}").stdout_has("depends on it").stdout_has("beta.v1.0.0 of the catalog");
    let list = site.object(LIST);
    let types: Vec<_> = list["items"].as_array().unwrap().iter().map(|item| &item["type"]).collect();
    assert_eq!(
        json!(types),
        json!(["operatorBundle", "operatorBundle", "operatorRelatedImage", "operatorRelatedImage"])
    );
    fs::write(site.path("running.txt"), &upstream.bundles["gamma.v1.0.0"]).unwrap();
    site.delete().line("--keep running.txt").succeeds().stdout_has("`running.txt` needs it");
    assert_eq!(present(), "-xxx-xxxx");
    site.delete().succeeds().stderr_has("go on offering 1 bundle");
    assert_eq!(present(), "-xx--xx-x");
    site.delete().succeeds().stdout_has("nothing to delete");
    site.on_registry("audit").succeeds();

    // What has gone holds nothing back.
    packages("{name: beta, channels: [{name: stable, maxVersion: 1.0.0}]}");
    site.delete().succeeds();
    assert_eq!(present(), "-x---x---");
}

#[test]
fn a_bundle_among_the_additional_images_keeps_what_it_runs() {
    let Some(site) = Site::with(&[]) else { return };
    let upstream = site.offer(Catalog::new().versions("alpha", &["1.0.0"]));
    let (bundle, catalog) = (&upstream.bundles["alpha.v1.0.0"], format!("operators: [{{catalog: 'HOST/{CATALOG}'}}]"));
    site.configure(&format!("{catalog}\n  additionalImages: [{{name: '{bundle}'}}]"));
    site.mirror_to_mirror().succeeds();
    site.generate(&catalog).stdout_has("nothing to delete");
}

#[test]
fn the_second_phase_looks_again() {
    let [app, old, theirs] = ["app", "old", "theirs"].map(|seed| Image::multi_arch(seed, &["linux/amd64"]));
    let Some(site) = Site::with(&[("app:1", &app), ("app:latest", &app), ("old:1", &old)]) else { return };
    site.mirror_to_mirror().succeeds();
    site.inside.push(&format!("mirror/theirs:{}", theirs.digest().as_tag()), &theirs);
    let theirs_name = format!("{}/theirs@{}", site.host(), theirs.digest());
    site.generate(&format!(
        "additionalImages: [{{name: 'HOST/app:1'}}, {{name: 'HOST/old:1'}}, {{name: '{theirs_name}'}}]"
    ))
    .stdout_has("app:latest uses it")
    .stdout_has("would delete 2 images");
    site.ferry(format!("delete --delete-yaml-file {LIST} docker://{}/other", site.proxy.host()))
        .exits(2)
        .stderr_has("is not below");

    site.mirror_to_mirror().succeeds();
    site.delete().succeeds().stdout_has("old:1 uses it");
    assert!(site.has("x/old:1") && !site.has(&theirs_name));
    assert_eq!(site.inside.digest(&format!("mirror/theirs@{}", theirs.children[0].digest())), None);

    // A list as oc-mirror writes it.
    let item = |name| json!({"imageName": name, "imageReference": format!("{}/{name}", site.destination()), "type": "generic"});
    let list = json!({"kind": "DeleteImageList", "items": [item("old:1"), item("app:1"), item("gone:1")]});
    fs::write(site.path(LIST), list.to_string()).unwrap();
    site.delete().succeeds();
    assert!(!site.has("x/old:1") && site.has("x/app:latest"));
}

#[test]
fn a_chart_gets_no_mirror_rule_and_goes_with_its_images() {
    let (Some(helm), Some(site)) = (tool("helm"), Site::with(&[("web:1", &Image::made_up("web"))])) else { return };
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"},
        "spec": {"containers": [{"name": "web", "image": format!("{}/web:1", site.host())}]}});
    fs::create_dir_all(site.path("web/templates")).unwrap();
    fs::write(site.path("web/templates/pod.yaml"), pod.to_string()).unwrap();
    fs::write(site.path("web/Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}").unwrap();
    let section = "helm: {local: [{name: web, path: web}]}";
    site.configure(section);
    let mirrored = site.mirror_to_mirror().env("PATH", helm.path().parent().unwrap()).succeeds();
    mirrored.stderr_has(&format!("helm install web oci://{}/mirror/charts/web --version 1.0.0", site.proxy.host()));
    assert!(!site.text("work/working-dir/cluster-resources/registries.conf").contains("invalid"));
    assert!(site.has("x/web:1") && site.has("x/charts/web:1.0.0"));
    site.generate(section);
    site.delete().succeeds();
    assert!(!site.has("x/web:1") && !site.has("x/charts/web:1.0.0"));
}

#[test]
fn releases_are_covered_by_later_files_and_deleted_one_by_one() {
    let (Some(mut publisher), Some(inside)) = (Publisher::start(), Registry::start()) else { return };
    let versions = ["4.18.1", "4.18.2"];
    let [old, new] = versions.map(|version| publisher.release(version, "amd64", 3));
    publisher.channel("stable-4.18", "amd64", &versions, &[(0, 1)]);
    publisher.graph_data("name: stable-4.18", 1);
    let (bastion, mirror) = (&publisher.bastion, format!("{}/m", inside.host()));
    let run = |line: &str| publisher.ferry(format!("{line} docker://{mirror}")).succeeds();
    bastion.configure("platform: {graph: true, channels: [{name: stable-4.18, full: true}]}");
    run("-c imageset.yaml --workspace file://first");
    bastion.ask_for(&[("app:1", &Image::made_up("app"))]);
    run("-c imageset.yaml --workspace file://work");

    let object = |name: &str| {
        let text = fs::read(bastion.path("work/working-dir/cluster-resources").join(name)).unwrap();
        ferry_olm::yaml::parse_all(&text).unwrap().remove(0)
    };
    let (releases, graph) =
        (format!("{mirror}/openshift/release-images"), format!("{mirror}/openshift/graph-image:latest"));
    assert_eq!(
        object("updateService.yaml")["spec"],
        json!({"replicas": 2, "releases": releases, "graphDataImage": graph})
    );
    assert_eq!(object("signature-configmap.json"), object("signature-configmap.yaml"));
    let signatures = object("signature-configmap.yaml")["binaryData"].take();
    assert!([&old, &new].iter().all(|payload| signatures[format!("{}-1", payload.digest().as_tag())].is_string()));
    if let Some(node) = Node::api_only() {
        node.kubectl("create namespace openshift-config-managed").succeeds();
        node.apply(object("signature-configmap.yaml"));
        let stored = node.get("-n openshift-config-managed configmap/mirrored-release-signatures").unwrap();
        assert_eq!(stored["binaryData"], signatures);
    }
    assert!(object("itms-oc-mirror.yaml").to_string().contains(&releases));

    let section = "platform: {graph: true, channels: [{name: stable-4.18, minVersion: 4.18.1, maxVersion: 4.18.1}]}";
    fs::write(bastion.path("delete.yaml"), deletion(section)).unwrap();
    run(GENERATE).stdout_has("the release 4.18.2 for amd64 uses it");
    run(&format!("delete --delete-yaml-file {LIST}"));
    assert_eq!(inside.tags("m/openshift/release-images"), ["4.18.2-x86_64"]);
    let lock = bastion.lock("first/working-dir/ferry.lock");
    for image in lock.images.iter().filter(|image| image.path == "openshift/release") {
        let is_there = inside.pull(&format!("m/{}@{}", image.path, image.digest)).is_some();
        assert_eq!(is_there, lock.releases[1].images.contains(&image.digest));
    }
    assert!(inside.pull("m/openshift/graph-image:latest").is_some());
}

#[test]
fn bundles_that_oc_mirror_put_there_are_deleted_and_spared_alike() {
    let shared = Image::made_up("shared");
    let Some(site) = Site::with(&[("shared:1", &shared)]) else { return };
    let name = format!("{}/shared@{}", site.host(), shared.digest());
    let fill = |catalog: Catalog, place: &str| {
        let theirs = catalog.build(site.host(), place);
        for (reference, image) in theirs.images.iter().chain([(&name, &shared)]) {
            let name = reference.split_once('/').unwrap().1.replace("@sha256:", ":sha256-");
            site.inside.push(&format!("mirror/{name}"), image);
        }
        theirs
    };
    let using = |package| Catalog::new().bundle(Bundle::new(package, "0.5.0").related_image(&name));
    let (old, other) = (fill(using("alpha"), CATALOG), fill(using("beta"), "catalogs/community:v0"));
    let ours = site.offer(Catalog::new().versions("alpha", &["1.0.0"]));
    site.mirror_to_mirror().succeeds();
    let present = |of: &ferry_testkit::Upstream| {
        of.bundles.values().chain(of.operators.values()).filter(|image| site.has(image)).count()
    };

    site.generate(&format!(
        "operators: [{{catalog: 'HOST/{CATALOG}', packages: [{{name: alpha, maxVersion: 0.9.0}}]}}]"
    ))
    .stdout_has("beta.v0.5.0 of the catalog catalogs/community:v0 uses it");
    site.delete().succeeds();
    assert_eq!((present(&old), present(&other), present(&ours), site.has(&name)), (0, 2, 2, true));
    site.generate("operators: [{catalog: 'HOST/catalogs/community:v0'}]");
    site.delete().succeeds();
    assert_eq!((present(&other), present(&ours), site.has(&name)), (0, 2, false));
}

#[test]
fn releases_that_oc_mirror_put_there_are_known_by_their_tags() {
    let Some(site) = Site::with(&[]) else { return };
    let push = |name: String, seed: &str| site.inside.push(&format!("mirror/openshift/{name}"), &Image::made_up(seed));
    push("graph-image:latest".into(), "graph");
    for (version, shared) in [("4.18.1", "old"), ("4.18.2", "old"), ("4.18.10", "new")] {
        push(format!("release-images:{version}-x86_64"), version);
        for (part, seed) in [("cli", &*format!("cli {version}")), ("etcd", shared), ("pod", "same")] {
            push(format!("release:{version}-x86_64-{part}"), seed);
        }
    }
    site.generate("platform: {graph: true, channels: [{name: stable-4.18, minVersion: 4.18.1, maxVersion: 4.18.2}]}")
        .stdout_has("the release 4.18.10 for amd64 uses it")
        .stdout_has("would delete 5 images");
    site.delete().succeeds().stdout_has("deleted 5 images");
    assert_eq!(site.inside.tags("mirror/openshift/release-images"), ["4.18.10-x86_64"]);
    let left = ["release:4.18.10-x86_64-cli", "release:4.18.10-x86_64-etcd", "release:4.18.10-x86_64-pod"];
    assert!(left.iter().chain(&["graph-image:latest"]).all(|name| site.has(&format!("x/openshift/{name}"))));
    assert!(!site.has("x/openshift/release:4.18.2-x86_64-etcd"));
}

#[test]
fn a_bundle_does_not_hold_a_copy_of_its_image_in_another_repository() {
    let image = Image::made_up("twice");
    let Some(site) = Site::with(&[("used:1", &image), ("copy:1", &image)]) else { return };
    site.offer(Catalog::new().bundle(Bundle::new("alpha", "1.0.0").related_image(&format!("{}/used:1", site.host()))));
    let copy = "additionalImages: [{name: 'HOST/copy:1'}]";
    site.configure(&format!("operators: [{{catalog: 'HOST/{CATALOG}'}}]\n  {copy}"));
    site.mirror_to_mirror().succeeds();
    site.generate(copy);
    site.delete().succeeds();
    assert!(site.has("x/used:1") && !site.has("x/copy:1"));
}
