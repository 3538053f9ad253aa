//! oc-mirror's command lines, and registries that it filled.

use std::fs;

use ferry_testkit::{Catalog, Image, Program};
use serde_json::{Value, json};

use super::{CATALOG, Site};

const TO_DISK: &str = "--v2 -c imageset.yaml file://out";

impl Site {
    fn disk_to_mirror(&self, folder: &str) -> Program {
        self.on_registry(&format!("-c imageset.yaml --from file://{folder} --v2")).env("FERRY_ALLOW_UNSIGNED", "true")
    }

    pub(super) fn mirror_to_mirror(&self) -> Program {
        self.on_registry("--v2 -c imageset.yaml --workspace file://work")
    }

    pub(super) fn text(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub(super) fn object(&self, path: &str) -> Value {
        ferry_olm::yaml::parse_all(self.text(path).as_bytes()).unwrap().remove(0)
    }

    fn omitted(&self) -> usize {
        self.archive("out").lock().archive.as_ref().unwrap().omitted.len()
    }
}

#[test]
fn a_script_crosses_twice_through_one_folder() {
    let Some(site) = Site::with(&[]) else { return };
    let script = |upstream: &ferry_testkit::Upstream| {
        fs::write(site.path("imageset.yaml"), upstream.imageset(&["alpha"])).unwrap();
        let flags = "--parallel-images 4 --parallel-layers=5 --retry-times 2 --retry-delay 1s --image-timeout 10m0s \
                     --cache-dir cache --log-level debug --src-tls-verify=false --remove-signatures=false";
        let made = site.ferry(format!("{TO_DISK} {flags}")).env("FERRY_SIGN_KEY", "ferry.key");
        made.env("COSIGN_PASSWORD", "").succeeds().stderr_has("`--cache-dir` has no effect").never_says("remove-sig");
        fs::create_dir_all(site.path("media")).unwrap();
        assert_eq!(site.files("out", "tar"), [site.path("out/mirror_000001.tar")]);
        fs::copy(site.path("out/mirror_000001.tar"), site.path("media/mirror_000001.tar")).unwrap();
        site.disk_to_mirror("media").env("FERRY_KEY", "ferry.pub").succeeds().never_says("another config");
    };
    site.ferry("keygen").env("COSIGN_PASSWORD", "").succeeds();
    script(&site.offer(Catalog::new().versions("alpha", &["1.0.0"])));
    assert_eq!(site.omitted(), 0);
    let later = site.offer(Catalog::new().versions("alpha", &["1.0.0", "1.1.0", "1.2.0"]));
    script(&later);
    assert!(site.omitted() > 0);
    assert!(later.bundles.values().chain(later.operators.values()).all(|image| site.has(image)));

    // Scripts apply the whole folder, on clusters that have only OpenShift's kinds.
    let applied = site.files("media/working-dir/cluster-resources", "yaml");
    let names: Vec<_> = applied.iter().map(|path| path.file_name().unwrap()).collect();
    assert_eq!(names, ["cc-community-v1.yaml", "cs-community-v1.yaml", "idms-oc-mirror.yaml"]);
    assert_eq!(site.object("media/working-dir/ferry-installer/catalogs.yaml")["kind"], "Catalog");
    let source = site.object("media/working-dir/cluster-resources/cs-community-v1.yaml");
    assert_eq!(source["spec"]["image"], format!("{}/mirror/{CATALOG}", site.proxy.host()));
}

#[test]
fn since_picks_the_base_and_a_run_always_leaves_an_archive() {
    let (old, new) = (Image::made_up("old"), Image::made_up("new"));
    let Some(site) = Site::with(&[("app:old", &old)]) else { return };
    site.ferry(TO_DISK).succeeds();
    let first = site.snapshot("out");
    site.ferry(TO_DISK).succeeds().stdout_has("nothing new");
    assert_eq!(site.snapshot("out"), first, "an archive that may not have crossed yet is kept");
    site.disk_to_mirror("out").succeeds();

    fs::remove_file(site.path("out/mirror_000001.tar")).unwrap();
    site.ferry(TO_DISK).succeeds();
    let of_old = site.omitted();
    assert!(of_old > 0);
    site.disk_to_mirror("out").succeeds();

    site.ask_for(&[("app:old", &old), ("app:new", &new)]);
    fs::write(site.path("out/notes.tar"), "mine").unwrap();
    site.ferry(TO_DISK).line("--since 2999-01-01").succeeds();
    assert_eq!(site.omitted(), of_old);
    site.ferry(TO_DISK).line("--since 2001-01-01").succeeds();
    assert_eq!((site.omitted(), site.text("out/notes.tar").as_str()), (0, "mine"));
    site.ferry(TO_DISK).line("--since 01/02/2026").exits(2).stderr_has("write a date as");

    site.mirror("own").succeeds();
    site.ask_for(&[("app:new", &new)]);
    site.ferry("-c imageset.yaml file://own").exits(2).stderr_has("already holds another archive");
}

#[test]
fn a_failed_run_is_continued_or_gives_way_to_another_config() {
    let (app, other) = (Image::sized("app", 2 << 20), Image::made_up("other"));
    let Some(site) = Site::with(&[("app:1", &app)]) else { return };
    let (layer, bytes) = crate::bastion::top_layer(&app);
    for (folder, changes) in [("same", false), ("changed", true)] {
        let run = site.ferry(format!("-c imageset.yaml file://{folder} --retry-times 0"));
        fs::remove_file(site.upstream.blob_path(&layer)).unwrap();
        run.exits(1).stderr_has("unfinished");
        fs::write(site.upstream.blob_path(&layer), bytes).unwrap();
        if changes {
            site.ask_for(&[("other:1", &other)]);
        }
        assert_eq!(run.succeeds().stderr.contains("continuing"), !changes);
        assert!(site.files(folder, "partial").is_empty());
        site.disk_to_mirror(folder).succeeds();
    }
    assert!(site.has("x/app:1") && site.has("x/other:1"));
}

#[test]
fn wrong_lines_say_what_to_write() {
    let Some(site) = Site::with(&[("app:1", &Image::made_up("app"))]) else { return };
    site.ferry(TO_DISK).succeeds();
    site.ferry("keygen").env("COSIGN_PASSWORD", "").succeeds();
    for (line, advice) in [
        ("--v2 -c imageset.yaml", "needs `--from` or `--workspace`"),
        ("mirror -c imageset.yaml --from file://out", "FERRY_KEY"),
        ("--v1 -c imageset.yaml", "use the commands of `--v2`"),
        ("-c imageset.yaml --workspace file://w --dest-creds hunter2", "USER:PASSWORD"),
        ("-c imageset.yaml --workspace file://w --dest-creds me:hunter2 --dest-no-creds", "cannot be used with"),
    ] {
        site.on_registry(line).env("FERRY_ALLOW_UNSIGNED", "false").exits(2).stderr_has(advice).never_says("hunter2");
    }
    site.ferry(TO_DISK).line("--from file://out").exits(2).stderr_has("go with a registry");
    site.disk_to_mirror("out").env("FERRY_KEY", "ferry.pub").exits(11);
    fs::create_dir(site.path("theirs")).unwrap();
    let mut theirs = tar::Builder::new(fs::File::create(site.path("theirs/mirror_000001.tar")).unwrap());
    theirs.append_dir("docker/registry/v2", site.path("theirs")).and_then(|()| theirs.finish()).unwrap();
    site.disk_to_mirror("theirs").exits(10).stderr_has("oc-mirror made this archive");
    fs::create_dir_all(site.path(".config/containers")).unwrap();
    fs::write(site.path(".config/containers/policy.json"), r#"{"default": [{"type": "reject"}]}"#).unwrap();
    site.mirror_to_mirror().arg("--secure-policy").env("HOME", site.path("")).exits(11);
    assert_eq!(site.writes(), 0);

    site.configure("additionalImages: [{name: HOST/other:1}]");
    site.disk_to_mirror("out").exits(2).stderr_has("holds more than");
    site.configure("additionalImages: [{name: HOST/other:1}, {name: HOST/app:1}]");
    site.disk_to_mirror("out").succeeds().stderr_has("made from another config");
}

#[test]
fn a_dry_run_says_where_the_real_one_puts_things() {
    let image = Image::multi_arch("app", &["linux/amd64", "linux/arm64"]);
    let Some(site) = Site::with(&[("a/b/c:1", &image)]) else { return };
    let (source, mirror) = (site.upstream.host(), site.proxy.host());
    site.ferry(TO_DISK).arg("--dry-run").succeeds();
    let to_disk = format!("docker://{source}/a/b/c:1=docker://localhost:55000/a/b/c:1\n");
    assert_eq!(site.text("out/working-dir/dry-run/mapping.txt"), to_disk);
    assert_eq!(site.text("out/working-dir/dry-run/missing.txt"), to_disk);
    assert!(site.files("out", "tar").is_empty());
    site.ferry(TO_DISK).succeeds();
    site.ferry(TO_DISK).arg("--dry-run-manifest-lists").succeeds();
    assert_eq!(site.text("out/working-dir/dry-run/mapping.txt").lines().count(), 3);
    assert_eq!(site.text("out/working-dir/dry-run/missing.txt"), "");

    for (command, folder) in [(site.disk_to_mirror("out"), "out"), (site.mirror_to_mirror(), "work")] {
        command.line("--dry-run --max-nested-paths 2").succeeds();
        let mapping = site.text(&format!("{folder}/working-dir/dry-run/mapping.txt"));
        assert_eq!(mapping, format!("docker://{source}/a/b/c:1=docker://{mirror}/mirror/a-b-c:1\n"));
    }
    assert_eq!(site.writes(), 0);
    let foreseen = site.snapshot("work/working-dir/cluster-resources");
    site.mirror_to_mirror().line("--max-nested-paths 2").succeeds();
    assert_eq!(site.inside.digest("mirror/a-b-c:1"), Some(image.digest()));
    assert_eq!(site.snapshot("work/working-dir/cluster-resources"), foreseen);
}

#[test]
fn a_registry_that_oc_mirror_filled_gets_no_blob_twice_and_loses_no_image() {
    let Some(site) = Site::with(&[]) else { return };
    let theirs = Catalog::new().versions("alpha", &["0.9.0", "1.0.0"]).build(site.host(), CATALOG);
    for (reference, image) in &theirs.images {
        let name = reference.split_once('/').unwrap().1.replace("@sha256:", ":sha256-");
        site.inside.push(&format!("mirror/{name}"), image);
    }
    let ours = site.offer(Catalog::new().versions("alpha", &["1.0.0"]));
    // Its list of referrers needs the very tag under which oc-mirror keeps the image.
    let operator = &ours.images[&ours.operators["alpha.v1.0.0"]];
    let referrer = Image::referrer_of(operator, "text/plain", "sbom");
    let bare_tag = format!("operators/alpha:{}", operator.digest().as_tag());
    site.upstream.push(&bare_tag, &Image::index([("linux/amd64", referrer.clone())]));

    site.mirror_to_mirror().succeeds().stderr_has("alpha.v0.9.0");
    let uploads = site.proxy.requests("PUT", "/blobs/uploads/");
    let was_sent = |blob: &ferry_oci::Digest| uploads.iter().any(|request| request.path.contains(&blob.hex()));
    assert!(referrer.blobs.keys().all(was_sent));
    assert!(!theirs.images.values().flat_map(|image| image.blobs.keys()).any(was_sent));
    assert!(theirs.bundles.values().chain(theirs.operators.values()).all(|image| site.has(image)));
    assert_eq!(site.inside.digest(&format!("mirror/{bare_tag}.keep")), Some(operator.digest()));
    assert_eq!(site.inside.manifest(&format!("mirror/{bare_tag}")).unwrap().children()[0].digest, referrer.digest());

    // From now on the catalog is ferry's, and loses no bundle unasked.
    site.offer(Catalog::new().versions("beta", &["1.0.0"]));
    site.ferry(TO_DISK).succeeds();
    site.disk_to_mirror("out").exits(1).stderr_has("--allow-removal");
}

#[test]
fn layers_of_docker_hub_are_mounted_from_oc_mirrors_shorter_path() {
    let image = Image::made_up("nginx");
    let Some(site) = Site::with(&[("library/nginx:1", &image)]) else { return };
    site.inside.push("mirror/nginx:1", &image);
    site.configure("additionalImages: [{name: 'docker.io/nginx:1'}]");
    let in_its_place = format!("[[registry]]\nprefix = 'docker.io'\nlocation = '{}'\n", site.host());
    fs::write(site.path("registries.conf"), in_its_place).unwrap();
    site.ferry(TO_DISK).env("CONTAINERS_REGISTRIES_CONF", "registries.conf").succeeds();
    site.disk_to_mirror("out").succeeds();
    assert!(site.inside.pull("mirror/library/nginx:1").is_some());
    assert!(image.blobs.keys().all(|blob| site.proxy.requests("PUT", &blob.hex()).is_empty()));
}

#[test]
fn a_template_crosses_in_the_lock_and_the_inside_can_replace_it() {
    let Some(site) = Site::with(&[]) else { return };
    site.offer(Catalog::new().versions("alpha", &["1.0.0"]));
    let template = |spec: Value| {
        let head = json!({"apiVersion": "operators.coreos.com/v1alpha1", "kind": "CatalogSource", "spec": spec});
        fs::write(site.path("cs.yaml"), head.to_string()).unwrap();
    };
    site.configure(&format!(
        "operators: [{{catalog: 'HOST/{CATALOG}', targetCatalog: my/index, targetTag: '4.18', \
         targetCatalogSourceTemplate: cs.yaml}}]"
    ));
    template(json!({"sourceType": "configmap"}));
    site.ferry(TO_DISK).exits(2).stderr_has("another `sourceType`");
    let extract = json!({"catalogDir": "/configs", "cacheDir": "/tmp/cache"});
    template(json!({"image": "old", "priority": 7, "grpcPodConfig": {"extractContent": extract}}));
    site.ferry(TO_DISK).succeeds();

    fs::remove_file(site.path("cs.yaml")).unwrap();
    site.import("out").succeeds();
    let image =
        format!("{}/mirror/my/index@{}", site.proxy.host(), site.inside.digest("mirror/my/index:4.18").unwrap());
    let pod = json!({"extractContent": {"catalogDir": "/configs"}});
    let spec = json!({"sourceType": "grpc", "image": image, "priority": 7, "grpcPodConfig": pod});
    assert_eq!(site.resources("cs-index-4-18.yaml")[0]["spec"], spec);

    template(json!({"priority": 9}));
    site.disk_to_mirror("out").succeeds().never_says("another config");
    assert_eq!(site.object("out/working-dir/cluster-resources/cs-index-4-18.yaml")["spec"]["priority"], 9);
}

#[test]
fn a_v1_config_runs_and_says_what_differs() {
    let Some(site) = Site::with(&[]) else { return };
    let upstream = site.offer(Catalog::new().versions("alpha", &["1.0.0", "1.1.0", "1.2.0"]));
    let packages = json!([{"name": "alpha", "minBundle": "alpha.v1.1.0"}]);
    let config = json!({
        "apiVersion": "mirror.openshift.io/v1alpha2", "kind": "ImageSetConfiguration", "archiveSize": 2,
        "storageConfig": {"local": {"path": "state"}},
        "mirror": {"operators": [{"catalog": upstream.catalog, "targetName": "mine", "packages": packages}]},
    });
    fs::write(site.path("imageset.yaml"), config.to_string()).unwrap();
    site.ferry(TO_DISK).succeeds().stderr_has("`storageConfig` has no effect").stderr_has("`minVersion: 1.1.0`");
    assert_eq!(site.archive("out").lock().archive.as_ref().unwrap().volume_size, 2 << 30);
    site.disk_to_mirror("out").succeeds();
    assert_eq!(Vec::from_iter(upstream.bundles.values().map(|image| site.has(image))), [false, true, true]);
    assert!(site.inside.pull("mirror/catalogs/mine:v1").is_some());
}

#[test]
fn list_shows_operators_and_releases() {
    let Some(mut publisher) = crate::update_service::Publisher::start() else { return };
    let versions = ["4.18.2", "4.18.10"];
    versions.iter().for_each(|version| _ = publisher.release(version, "amd64", 1));
    publisher.channel("stable-4.18", "amd64", &versions, &[(0, 1)]);
    publisher.ferry("list releases --version=4.18").succeeds().stdout_has("4.18.2\n4.18.10");
    assert_eq!(publisher.ferry("--v2 list releases --channels --version 4.18").succeeds().stdout, "stable-4.18\n");
    publisher.ferry("list releases --channel fast-4.18").exits(2).stderr_has("no channel `fast-4.18`");

    let catalog = Catalog::new().versions("alpha", &["1.0.0", "1.1.0"]).versions("beta", &["2.0.0"]);
    let catalog = catalog.publish(&publisher.bastion.upstream, CATALOG).catalog;
    let list = publisher.ferry(format!("list operators --catalog={catalog} --v2"));
    list.succeeds().stdout_has("beta.v2.0.0");
    list.clone().line("--package alpha --channel stable").succeeds().stdout_has("1.1.0").never_says("beta");
    list.line("--package alpha --channel stabel").exits(2).stderr_has("did you mean `stable`");
    publisher.ferry("list operators --catalogs --version 4.18").succeeds().stdout_has("redhat-operator-index:v4.18");
}
