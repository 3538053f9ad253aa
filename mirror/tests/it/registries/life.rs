//! A signed crossing, a delta, a prune and audits, with all that registries are known to stumble over.

use std::path::Path;

use ferry_oci::{QUAY_EXPIRY_LABEL, build};
use ferry_testkit::{Bundle, Catalog, CosignFormat, Emulated, Gitea, Image, Profile, Registry, Sigstore, USER, noise};
use serde_json::{Value, json};

use crate::trust::Site;

pub fn expiring(seed: &str) -> Image {
    Image::with_files([("seed", seed)], [(QUAY_EXPIRY_LABEL, "1h")])
}

fn publish(site: &Site, service: &Sigstore, month: &str) {
    let (publisher, host) = (service.key_holder(), site.upstream.host());
    let app = Image::multi_arch(month, &["linux/amd64", "linux/arm64"]);
    let (docker, blobs) = build::empty_image(true).unwrap();
    let images = [
        ("acme/app:1", app.clone()),
        ("acme/nightly:1", expiring(month)),
        (
            "acme/nightlies:1",
            Image::index(["linux/amd64", "linux/arm64"].map(|it| (it, expiring(&format!("{month} {it}"))))),
        ),
        ("acme/docker:1", Image::from_parts(docker, blobs.map(Vec::from))),
    ];
    images.iter().for_each(|(name, image)| _ = site.upstream.push(name, image));
    CosignFormat::BOTH.into_iter().for_each(|format| _ = site.sign(&publisher, format, "acme/app", &app));
    site.attach("acme/app", &app, &Image::referrer_of(&app, "application/spdx+json", month));
    site.write("acme.pub", publisher.public_key_pem());
    site.write(
        "policy.yaml",
        format!("{{default: accept, rules: [{{images: ['{host}/acme/app'], keys: [acme.pub]}}]}}"),
    );
    Catalog::new().bundle(Bundle::new("alpha", "1.0.0")).publish(&site.upstream, "catalogs/main:v1");
    std::fs::create_dir_all(site.path("tools")).unwrap();
    site.write("tools/empty", "");
    site.write("tools/oc", [noise("oc", 100_000), month.into()].concat());
    let mirror = json!({
        "files": [{"path": "tools"}],
        "operators": [{"catalog": format!("{host}/catalogs/main:v1")}],
        "additionalImages": Value::from_iter(images.iter().map(|(name, _)| json!({"name": format!("{host}/{name}")}))),
    });
    site.write("imageset.yaml", json!({"kind": "ImageSetConfiguration", "mirror": mirror}).to_string());
}

fn live(destination: &str, login: Option<&Path>, create: impl Fn(&str)) -> Option<Value> {
    live_with("", destination, login, create)
}

/// Returns what `check` found. `create` is what an admin does for each repository that it lists.
fn live_with(flags: &str, destination: &str, login: Option<&Path>, create: impl Fn(&str)) -> Option<Value> {
    let (site, service) = (Site::new()?, Sigstore::generate());
    let ferry = |line: &str| {
        let program = site.ferry(line.replace("SITE", &format!("docker://{destination}")));
        login.into_iter().fold(program, |program, login| program.env("REGISTRY_AUTH_FILE", login))
    };
    let audit = || ferry("audit SITE --key ferry.pub --policy policy.yaml").succeeds();

    publish(&site, &service, "january");
    site.mirror("january").line("--policy policy.yaml").line(flags).succeeds();
    ferry("check SITE january --json").run().json()["repositoriesToCreate"]
        .as_array()
        .unwrap()
        .iter()
        .for_each(|name| create(name.as_str().unwrap()));
    let abilities = ferry("check SITE january --json").succeeds().json();
    let depth = abilities["maxNestedPaths"].as_u64().unwrap_or(0);
    ferry(&format!("import january SITE --key ferry.pub --policy policy.yaml --max-nested-paths {depth}")).succeeds();
    audit();

    publish(&site, &service, "february");
    site.mirror("february")
        .line("--policy policy.yaml --since january --patch")
        .line(flags)
        .succeeds()
        .says("of patches");
    for _ in 0..2 {
        ferry("import february SITE --key ferry.pub --policy policy.yaml").succeeds();
    }
    let pruned = ferry("prune SITE --no-clusters --yes --json").succeeds().json();
    assert_eq!(pruned["images"].as_array().unwrap().len(), 4, "{pruned}");
    assert!(!pruned["warnings"].to_string().contains("for good"), "{pruned}");
    audit();
    ferry("extract SITE --out carried --key ferry.pub").succeeds();
    assert!(std::fs::read(site.path("carried/tools/oc")).unwrap().ends_with(b"february"));

    // Whoever reads the registry finds the publisher's bundle, as the installer does.
    let app = format!("{destination}/acme{}app", if depth == 0 { "/" } else { "-" });
    if !flags.is_empty() {
        // The tag leads to a stand-in, which only the installer and an audit can trace to its signed index.
        return Some(abilities);
    }
    site.select([format!("{app}:1")]);
    site.write("policy.yaml", format!("rules: [{{images: ['{app}'], keys: [acme.pub]}}]"));
    ferry("plan -c imageset.yaml --policy policy.yaml --lock onward.lock").succeeds().says("1 image signed by key");
    Some(abilities)
}

#[test]
fn in_gitea() {
    let Some(gitea) = Gitea::start() else { return };
    live(&format!("{}/{USER}", gitea.host), Some(&gitea.auth_file()), |name| panic!("{name} was refused"));
    live_with("--platform linux/arm64", &format!("{}/{USER}/one", gitea.host), Some(&gitea.auth_file()), |_| ());
}

#[test]
fn with_one_platform() {
    for profile in [Profile::OldQuay, Profile::Quay, Profile::Harbor] {
        let Some(inside) = Registry::start() else { return };
        let registry = Emulated::start(&inside, profile);
        live_with("--platform linux/arm64", &format!("{}/mirror", registry.host()), None, |_| ());
    }
}

/// `FERRY_REGISTRY` is an unused `HOST/PREFIX`, and `FERRY_REGISTRY_LOGIN` an auth file for it.
#[test]
#[ignore = "it needs a registry of your own"]
fn in_your_registry() {
    let [destination, login] = ["FERRY_REGISTRY", "FERRY_REGISTRY_LOGIN"].map(|name| std::env::var(name).expect(name));
    for (flags, below) in [("", ""), ("--platform linux/arm64", "/one")] {
        let (destination, login) = (format!("{destination}{below}"), Some(Path::new(&login)));
        eprintln!("{:?}", live_with(flags, &destination, login, |name| panic!("create {name} first")));
    }
}

#[test]
fn under_each_profile_of_which_check_tells_the_truth() {
    for (profile, differences) in [
        (Profile::OldQuay, json!({"artifacts": false})),
        (Profile::Quay, json!({"referrers": true})),
        (Profile::BusyQuay, json!({"referrers": true})),
        (Profile::FlatQuay, json!({"referrers": true, "maxNestedPaths": 2})),
        (Profile::Harbor, json!({"pull": false})),
        (Profile::Ecr, json!({"createsRepositories": false})),
        (Profile::Artifactory, json!({})),
    ] {
        eprintln!("{profile:?}");
        let Some(inside) = Registry::start() else { return };
        let registry = Emulated::start(&inside, profile);
        let destination = format!("{}/mirror", registry.host());
        let Some(found) = live(&destination, None, |name| registry.create(name)) else { return };
        let mut expected = json!({
            "destination": destination, "insecure": true, "push": true, "pull": true, "createsRepositories": true,
            "repositoriesToCreate": [], "maxNestedPaths": null, "dockerMediaTypes": true, "artifacts": true,
            "referrers": false, "sparseIndexes": false, "delete": true,
        });
        differences.as_object().unwrap().iter().for_each(|(key, value)| expected[key] = value.clone());
        assert_eq!(found, expected);
    }
}
