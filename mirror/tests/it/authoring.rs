//! `ferry bundle` and `ferry catalog build`, from a folder to a verified archive.

use std::fs;

use ferry_testkit::{Bundle, Image, Program, Registry, ferry};
use serde_json::json;
use tempfile::TempDir;

struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, path: &str, text: impl AsRef<[u8]>) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn bundle(&self, folder: &str, bundle: Bundle) {
        bundle.files().iter().for_each(|(path, text)| self.write(&format!("{folder}/{path}"), text));
    }

    fn ferry(&self, line: impl AsRef<str>) -> Program {
        ferry().line(line).dir(&self.0)
    }
}

fn app(version: &str) -> Bundle {
    Bundle::new("app", version).runs("quay.io/acme/app:1").provides_api("Thing")
}

#[test]
fn a_folder_is_validated_searched_and_rendered() {
    let desk = Desk::new();
    desk.bundle("app", app("1.0.0").env("RELATED_IMAGE_DB", "postgres:16").env("MARK", "on\u{202e}\u{200b}"));
    desk.ferry("bundle validate app").succeeds().stdout_has("is valid").stderr_has("postgres:16");
    assert_eq!(desk.ferry("bundle validate app --strict --json").exits(12).json()["valid"], false);
    desk.ferry("bundle images app")
        .succeeds()
        .stdout_has("quay.io/acme/app:1\tcontainer")
        .stdout_has("postgres:16\tvariable");

    let yaml = desk.ferry("bundle render app --namespace ops").succeeds().stdout;
    let json = desk.ferry("bundle render app --namespace ops --json").succeeds().json();
    assert_eq!(json!(ferry_olm::yaml::parse_all(yaml.as_bytes()).unwrap()), json);
    desk.ferry("bundle render app --namespace Ops").exits(2);
    desk.ferry("bundle validate absent").exits(2).stderr_has("does not exist");

    desk.write("app/manifests/broken.yaml", "a: [");
    desk.ferry("bundle validate app").exits(12).stderr_has("manifests/broken.yaml");
    desk.ferry("bundle render app --namespace ops").exits(12);
}

#[test]
fn an_upgrade_is_checked_between_bundles_or_files() {
    let crd = |kind: &str| {
        let schema = json!({"type": "object", "properties": {"size": {"type": kind}}});
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}]);
        let spec = json!({"group": "example.com", "scope": "Namespaced", "names": {"plural": "jars", "kind": "Jar"}, "versions": versions});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "jars.example.com"}, "spec": spec})
    };
    let desk = Desk::new();
    desk.bundle("old", app("1.0.0").crd(crd("string")));
    desk.bundle("new", app("2.0.0").crd(crd("integer")));
    desk.write("old.yaml", crd("string").to_string());
    desk.ferry("bundle check-upgrade old new").exits(12).stderr_has("`.size` changes its type");
    desk.ferry("bundle check-upgrade old.yaml new").exits(12);
    desk.ferry("bundle check-upgrade old.yaml old").succeeds().stdout_has("safe: 1 CRD");
    desk.ferry("bundle check-upgrade old.yaml absent.yaml").exits(2);
    desk.write("jars.yaml", "{apiVersion: example.com/v1, kind: Jar, metadata: {name: jam}, size: large}");
    desk.ferry("bundle check-upgrade old new --resources jars.yaml").exits(12).stderr_has("`Jar/jam` does not fit");
    desk.ferry("bundle check-upgrade old old --resources jars.yaml").succeeds().stdout_has("1 resource validated");
    desk.ferry("bundle check-upgrade old old --resources old.yaml").exits(2).stderr_has("no old CRD serves");
}

#[test]
fn folders_become_a_catalog_that_crosses() {
    let Some(registry) = Registry::start() else { return };
    let (desk, host) = (Desk::new(), registry.host());
    let operator = registry.push("app:1", &Image::made_up("app"));
    for version in ["1.0.0", "1.1.0"] {
        desk.bundle(version, app(version).runs(&operator));
    }
    let build = |version: &str| desk.ferry(format!("bundle build {version} docker://{host}/bundle")).succeeds().stdout;
    let first = build("1.0.0");
    assert_eq!(first.trim(), format!("{host}/bundle:1.0.0@{}", registry.digest("bundle:1.0.0").unwrap()));
    assert_eq!(build("1.0.0"), first);
    build("1.1.0");
    desk.ferry(format!("bundle validate docker://{host}/bundle:1.1.0")).succeeds();

    desk.ferry(format!("catalog build docker://{host}/bundle:1.0.0 --out fbc")).succeeds();
    desk.ferry(format!("catalog build docker://{host}/bundle:1.1.0 --out fbc")).exits(2).stderr_has("--from");
    desk.ferry(format!("catalog build docker://{host}/bundle:1.1.0 --from fbc --out fbc")).succeeds();
    desk.ferry(format!("catalog build --from fbc --out docker://{host}/catalog:v1")).succeeds();
    let listed = desk.ferry(format!("catalog list docker://{host}/catalog:v1 --json")).succeeds().json();
    assert_eq!(listed[0]["channels"][0]["head"], "app.v1.1.0");

    let operators = json!({"operators": [{"catalog": format!("{host}/catalog:v1"), "full": true}]});
    let config =
        json!({"apiVersion": "mirror.openshift.io/v2alpha1", "kind": "ImageSetConfiguration", "mirror": operators});
    desk.write("imageset.yaml", config.to_string());
    desk.ferry("mirror -c imageset.yaml file://out").succeeds();
    desk.ferry("verify out --allow-unsigned").succeeds().stdout_has("2 bundles of 1 package");

    let template = |tags: [&str; 2]| json!({"schema": "olm.semver", "stable": {"bundles": tags.map(|tag| json!({"image": format!("{host}/bundle:{tag}")}))}});
    desk.write("semver.yaml", template(["1.0.0", "1.1.0"]).to_string());
    desk.ferry("catalog build semver.yaml --out semver").succeeds();
    assert_eq!(desk.ferry("catalog list semver --json").succeeds().json()[0]["defaultChannel"], "stable-v1.1");
    desk.write("semver.yaml", template(["7.0.0", "8.0.0"]).to_string());
    desk.ferry("catalog build semver.yaml --out none").exits(1).stderr_has("bundle:7.0.0").stderr_has("bundle:8.0.0");
}

#[test]
fn a_push_drops_nothing_unless_forced() {
    let Some(registry) = Registry::start() else { return };
    let (desk, host) = (Desk::new(), registry.host());
    let run = |line: &str| desk.ferry(line.replace('@', &format!("docker://{host}/")));
    for (folder, bundle) in [("1", app("1.0.0")), ("2", app("2.0.0")), ("other", Bundle::new("other", "1.0.0"))] {
        desk.bundle(folder, bundle.runs("quay.io/acme/app:1"));
        run(&format!("bundle build {folder} @bundle:{folder}")).succeeds();
    }
    run("catalog build @bundle:other --out fbc").succeeds();
    run("catalog build @bundle:1 --out @catalog").succeeds();
    let digests = || ["catalog:latest", "bundle:1"].map(|name| registry.digest(name).unwrap());
    let before = digests();
    for (line, cause) in [
        ("catalog build @bundle:other --out @catalog", "lacks `app`"),
        ("catalog build @bundle:2 --out @catalog:latest", "lacks bundle `app.v1.0.0`"),
        ("catalog build @bundle:1 --channel beta --out @catalog", "lacks bundle `app.v1.0.0`"),
        ("catalog build --from fbc --out @catalog", "lacks `app`"),
        ("catalog build @bundle:1 --out @bundle:1", "no valid catalog"),
        ("bundle build 1 @catalog:latest", "no bundle"),
        ("bundle build other @bundle:1", "the bundle `app.v1.0.0`"),
    ] {
        run(line).exits(2).stderr_has(cause).stderr_has("--force");
        assert_eq!(digests(), before, "{line}");
    }
    let bundles = |line: &str| run(line).arg("--json").succeeds().json()["bundles"].clone();
    assert_eq!(bundles("catalog build @bundle:1 --out @catalog"), 1);
    assert_eq!(bundles("catalog build @bundle:1 @bundle:2 --out @catalog"), 2);
    assert_eq!(bundles("catalog build @bundle:other --from @catalog --out @catalog"), 3);

    let template = json!({"schema": "olm.semver", "stable": {"bundles": [{"image": format!("{host}/bundle:2")}]}});
    desk.write("semver.yaml", template.to_string());
    run("catalog build semver.yaml --from @catalog --out @catalog").succeeds().stderr_has("drops bundle `app.v1.0.0`");
    assert_eq!(bundles("catalog build @bundle:other --out @catalog --force"), 1);
    run("bundle build other @bundle:1 --force").succeeds();
}
