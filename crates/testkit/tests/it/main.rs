//! Independent clients agree that the testkit's registries and images are what it says.

use ferry_testkit::{
    Auth, Bundle, Catalog, IDENTITY_TOKEN, Image, Registry, RegistryOptions, Tls, corpus, eventually, tool,
};
use serde_json::json;

#[test]
fn secured_registries_admit_the_login_and_nobody_else() {
    let Some(skopeo) = tool("skopeo") else { return };
    for (tls, auth) in [(Tls::Off, Auth::Basic), (Tls::PrivateCa, Auth::Token), (Tls::Mutual, Auth::Basic)] {
        let Some(registry) = Registry::with(RegistryOptions { tls, auth }) else { return };
        let index = Image::multi_arch("app", &["linux/amd64", "linux/arm64/v8"]);
        let image = registry.push("team/app:1", &index);
        let inspect = skopeo.clone().line(format!("inspect --raw docker://{image}"));
        let connected = match tls {
            Tls::Off => inspect.arg("--tls-verify=false"),
            _ => {
                inspect.exits(1);
                inspect.arg("--cert-dir").arg(registry.pki().ca().parent().unwrap())
            }
        };
        connected.exits(1);
        let read = connected.env("REGISTRY_AUTH_FILE", registry.auth_file()).succeeds();
        assert_eq!(read.stdout.as_bytes(), index.manifest.bytes());
    }
}

#[test]
fn a_public_registry_lets_anyone_pull_and_an_identity_token_push() {
    let options = RegistryOptions { auth: Auth::TokenPublicPull, ..RegistryOptions::default() };
    let (Some(skopeo), Some(registry)) = (tool("skopeo"), Registry::with(options)) else { return };
    let image = registry.push("team/app:1", &Image::made_up("app"));
    let copy = skopeo.line(format!("--insecure-policy copy --src-tls-verify=false docker://{image}"));
    copy.clone().arg("dir:pulled").succeeds();
    let tag = copy.line(format!("--dest-tls-verify=false docker://{}/team/app:2", registry.host()));
    tag.exits(1).stderr_has("denied");

    let config = tempfile::tempdir().unwrap();
    // As `docker login` stores it, under the user name `<token>`.
    let login = json!({"auths": {registry.host(): {"auth": "PHRva2VuPjo=", "identitytoken": IDENTITY_TOKEN}}});
    std::fs::write(config.path().join("config.json"), login.to_string()).unwrap();
    tag.env("REGISTRY_AUTH_FILE", config.path().join("config.json")).succeeds();
    assert_eq!(registry.tags("team/app"), ["1", "2"]);
    assert!(registry.token_requests().iter().any(|request| request.method == "POST" && request.logged_in));
    eventually("the log", || {
        registry.requests().contains(&"PUT /v2/team/app/manifests/2 201".into()).then_some(()).ok_or("no such line")
    });
}

#[test]
fn a_made_up_catalog_is_published_whole() {
    let Some(registry) = Registry::start() else { return };
    let upstream = Catalog::new()
        .versions("db", &["1.0.0", "1.1.0"])
        .bundle(Bundle::new("db", "2.0.0").replaces(None).skip_range("<2.0.0").provides_api("Database"))
        .publish(&registry, "catalogs/test:v1");
    assert_eq!(
        upstream.blobs[1]["entries"],
        json!([
            {"name": "db.v1.0.0"},
            {"name": "db.v1.1.0", "replaces": "db.v1.0.0"},
            {"name": "db.v2.0.0", "skipRange": "<2.0.0"},
        ])
    );
    assert_eq!(registry.repositories(), ["bundles/db", "catalogs/test", "operators/db"]);
    for (reference, image) in &upstream.images {
        assert_eq!(registry.pull(reference.split_once('/').unwrap().1).unwrap().blobs, image.blobs);
    }
    registry.delete("catalogs/test:v1");
    assert!(registry.pull("catalogs/test:v1").is_none());
}

#[test]
fn the_corpus_seeds_a_registry() {
    let Some(corpus) = corpus() else { return };
    let Some(registry) = Registry::start() else { return };
    assert!(corpus.path(corpus.rows("bundles")[0]["path"].as_str().unwrap()).join("manifests").is_dir());
    let seeded = corpus.seed(&registry, "--limit 2");
    assert!(seeded.declared.len() >= 4);
    for image in &seeded.declared {
        assert!(registry.pull(image.split_once('/').unwrap().1).is_some(), "{image}");
    }
}
