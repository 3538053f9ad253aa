//! `--platform` into a registry that refuses sparse indexes.

use ferry_oci::{Descriptor, Digest, build, media_type};
use ferry_testkit::{Bundle, Catalog, Image, Registry};
use serde_json::json;

use super::{Site, collect_garbage};

const FOUR: [&str; 4] = ["linux/amd64", "linux/arm64", "linux/ppc64le", "linux/s390x"];

fn four(seed: &str) -> Image {
    Image::index(FOUR.map(|platform| (platform, Image::sized(&format!("{seed} {platform}"), 200_000))))
}

fn cross(site: &Site, archive: &str, flags: &str) {
    site.mirror(archive).line(flags).succeeds();
    site.import(archive).succeeds();
    site.on_registry("audit").succeeds();
}

fn tagged(registry: &Registry) -> Vec<Digest> {
    let image = registry.pull("mirror/app:1").unwrap();
    if image.children.is_empty() { vec![image.digest()] } else { image.children.iter().map(Image::digest).collect() }
}

#[test]
fn the_plan_tells_what_a_platform_saves_and_that_is_what_it_saves() {
    let Some(site) = Site::with(&[("app:1", &four("app")), ("plain:1", &Image::made_up("plain"))]) else { return };
    let plan = |flags: &str| site.ferry(format!("plan -c imageset.yaml {flags}")).succeeds();
    plan("").stdout_has("--platform linux/s390x would save");
    let (whole, one) = (plan("--json").json(), plan("--json --platform linux/amd64").json());
    let bytes = |plan: &serde_json::Value| plan["bytes"].as_u64().unwrap();
    assert_eq!(whole["platformSavings"]["linux/amd64"], bytes(&whole) - bytes(&one));
    assert!(bytes(&one) * 10 < bytes(&whole) * 3 && one["platformSavings"] == json!({}));
    plan("--platform linux/amd64").stderr_has("stock OLM").stdout_has("must accept sparse indexes");
}

#[test]
fn tags_follow_the_choice_of_platforms_over_the_months() {
    let (first, second) = (four("january"), four("february"));
    let Some(site) = Site::with(&[("app:1", &first)]) else { return };
    let child = |image: &Image, at: usize| image.children[at].digest();
    cross(&site, "a", "--platform linux/arm64");
    site.ferry("verify a --allow-unsigned").succeeds().stdout_has("must accept sparse indexes");
    assert_eq!(
        (tagged(&site.inside), site.inside.pull(&format!("mirror/app@{}", first.digest())).is_some()),
        (vec![child(&first, 1)], false)
    );
    site.import("a").succeeds().stdout_has("uploaded 0 blobs");

    cross(&site, "b", "--since a --platform linux/amd64,linux/arm64");
    assert_eq!(tagged(&site.inside), [child(&first, 0), child(&first, 1)]);
    site.write("running.txt", format!("{}/mirror/app@{}", site.proxy.host(), first.digest()));
    site.ask_for(&[("app:1", &second)]);
    cross(&site, "c", "--since b --platform linux/amd64");
    assert_eq!(tagged(&site.inside), [child(&second, 0)]);

    // A list may name the publisher's digest.
    site.on_registry("prune --keep running.txt --yes").succeeds();
    site.on_registry("audit --keep running.txt").succeeds();
    assert!(site.has(&format!("x/app@{}", child(&first, 1))));
    site.on_registry("prune --no-clusters --yes").succeeds();
    collect_garbage(&site.inside);
    assert!(!site.has(&format!("x/app@{}", child(&first, 1))));
    assert!(site.inside.tags("mirror/app").iter().all(|tag| !tag.contains(&first.digest().hex())));
    site.on_registry("audit").succeeds();

    cross(&site, "d", "--since c");
    site.on_registry("prune --no-clusters --yes").succeeds();
    site.on_registry("audit").succeeds();
    assert_eq!(site.inside.pull("mirror/app:1").unwrap().digest(), second.digest());
}

#[test]
fn an_audit_misses_the_carrier_and_an_export_brings_it_along() {
    let image = four("app");
    let (Some(site), Some(other)) = (Site::with(&[("app:1", &image)]), Registry::start()) else { return };
    cross(&site, "a", "--platform linux/amd64,linux/s390x");
    site.on_registry("export").arg(format!("docker://{}/mirror", other.host())).succeeds();
    assert_eq!(other.tags("mirror/app"), site.inside.tags("mirror/app"));
    site.on_registry("export").arg("file://backup").succeeds();
    site.ferry(format!("import --allow-unsigned backup docker://{}/again", other.host())).succeeds();

    site.inside.delete(&format!("mirror/app:{}.index", image.digest().as_tag()));
    site.on_registry("audit").exits(10);
    site.import("a").succeeds();
    site.on_registry("audit").succeeds();
}

#[test]
fn nothing_is_written_for_olm_or_nodes_that_would_not_work() {
    let Some(site) = Site::with(&[]) else { return };
    let operator = site.upstream.push("acme/operator", &four("operator"));
    site.offer(Catalog::new().bundle(Bundle::new("acme", "1.0.0").runs(&operator)));
    let files =
        || Vec::from_iter(site.snapshot("ferry-out/cluster-resources").into_keys().map(|it| it.display().to_string()));
    cross(&site, "whole", "");
    assert!(files().iter().any(|name| name.starts_with("cs-")));

    let newer = site.upstream.push("acme/operator", &four("newer"));
    site.offer(
        Catalog::new()
            .bundle(Bundle::new("acme", "1.0.0").runs(&operator))
            .bundle(Bundle::new("acme", "2.0.0").runs(&newer)),
    );
    site.mirror("one").line("--since whole --platform linux/amd64").succeeds();
    site.ferry("--v2 -c imageset.yaml --allow-unsigned --from file://one")
        .arg(site.destination())
        .exits(1)
        .stderr_has("OLM pull these");
    site.import("one").succeeds().stderr_has("no file for OLM");
    assert!(files().iter().all(|name| !name.starts_with("cs-") && !name.starts_with("cc-")), "{:?}", files());
    assert_eq!(site.resources("catalogs.yaml").len(), 1);
}

#[test]
fn no_rule_for_digests_leads_to_a_stand_in() {
    let Some(site) = Site::with(&[]) else { return };
    let (sparse, plain) =
        (site.upstream.push("acme/multi", &four("multi")), site.upstream.push("acme/plain", &Image::made_up("plain")));
    site.ask(&format!("additionalImages: [{{name: '{sparse}'}}, {{name: '{plain}'}}]"));
    cross(&site, "a", "--platform linux/amd64");
    let rule =
        json!({"source": plain.split('@').next(), "mirrors": [format!("{}/mirror/acme/plain", site.proxy.host())]});
    assert_eq!(site.resources("idms-oc-mirror.yaml")[0]["spec"]["imageDigestMirrors"], json!([rule]));
}

#[test]
fn an_index_crosses_without_its_windows_image_if_that_has_a_foreign_layer() {
    let Some(site) = Site::with(&[]) else { return };
    let (linux, stored) = (Image::made_up("linux"), Image::for_platform("windows", "windows/amd64"));
    let mut layer = Descriptor::of(media_type::OCI_LAYER_GZIP, b"from Microsoft");
    layer.urls.push("https://foreign.invalid/layer".to_owned());
    let windows = json!({"schemaVersion": 2, "mediaType": media_type::OCI_MANIFEST, "config": stored.manifest.config(), "layers": [layer]});
    let windows = Image::from_parts(build::manifest(windows).unwrap(), stored.blobs.into_values());
    // No registry here takes such a manifest, so a proxy has it.
    let index = Image::index([("linux/amd64", linux.clone()), ("windows/amd64", windows.clone())]);
    site.upstream.push("app", &linux);
    let proxy = ferry_testkit::Proxy::start(&site.upstream, move |request| {
        let own = [("/manifests/1".to_owned(), &index), (windows.digest().to_string(), &windows)];
        match own.iter().find(|(end, _)| request.path.ends_with(end) && request.path.contains("/manifests/")) {
            Some((_, it)) => ferry_testkit::Response::new(200)
                .header("content-type", it.manifest.media_type())
                .body(it.manifest.bytes().to_vec()),
            None => request.forward(),
        }
    });
    site.ask(&format!("additionalImages: [{{name: '{}/app:1'}}]", proxy.host()));
    site.mirror("windows").line("--platform windows/amd64").exits(2).stderr_has("foreign");
    cross(&site, "a", "");
    assert_eq!(tagged(&site.inside), [linux.digest()]);
}

#[test]
fn a_stream_never_takes_a_tag_from_the_nodes_of_another() {
    let image = four("shared");
    let Some(site) = Site::with(&[("app:1", &image)]) else { return };
    let mirror = |name: &str, flags: &str| drop(site.mirror(name).line(format!("--stream {name} {flags}")).succeeds());
    mirror("x86", "--platform linux/amd64");
    mirror("arm", "--platform linux/arm64");
    mirror("all", "");
    site.import("x86").succeeds();
    site.import("arm").exits(1).stderr_has("is for linux/amd64");
    assert_eq!(tagged(&site.inside), [image.children[0].digest()]);
    for archive in ["all", "arm", "x86"] {
        site.import(archive).succeeds();
        assert_eq!(tagged(&site.inside).len(), 4);
        site.on_registry("audit").succeeds();
    }
    site.upstream.push("app:1", &four("next"));
    site.mirror("next").line("--since x86 --platform linux/amd64").succeeds();
    site.import("next").exits(1).stderr_has("the same --platform");
}

#[test]
fn variants_of_one_processor_are_platforms_of_their_own() {
    let Some(site) = Site::with(&[("app:1", &Image::multi_arch("app", &["linux/arm/v6", "linux/arm/v7"]))]) else {
        return;
    };
    for variant in ["v6", "v7"] {
        site.mirror(variant).line(format!("--stream {variant} --platform linux/arm/{variant}")).succeeds();
    }
    site.import("v6").succeeds();
    site.import("v7").exits(1).stderr_has("is for linux/arm");
}

#[test]
fn a_platform_that_stops_crossing_is_reviewed_and_can_be_pruned() {
    let image = four("app");
    let Some(site) = Site::with(&[("app:1", &image)]) else { return };
    cross(&site, "whole", "");
    let child = image.children[0].digest();
    site.ask(&format!("additionalImages: [{{name: HOST/app:1}}, {{name: 'HOST/app@{child}'}}]"));
    site.mirror("one")
        .line("--since whole --platform linux/amd64,linux/arm46")
        .succeeds()
        .stderr_has("for linux/arm46");
    site.ferry("diff whole one").succeeds().stdout_has("no longer cross: linux/arm64").stdout_has("only linux/amd64");
    site.import("one").succeeds();
    assert_eq!(site.resources("idms-oc-mirror.yaml").len(), 1);
    site.on_registry("prune --no-clusters --yes").succeeds();
    collect_garbage(&site.inside);
    site.on_registry("audit").line("--keep one").succeeds();
    site.write("pulled.txt", format!("{}/mirror/app@{}", site.proxy.host(), image.digest()));
    site.on_registry("audit").line("--keep pulled.txt").exits(10);
}

#[test]
fn one_platform_in_four_is_a_quarter_of_an_operator() {
    let Some(site) = Site::with(&[]) else { return };
    let image = Image::index(FOUR.map(|platform| (platform, Image::sized(platform, 2_000_000))));
    let operator = site.upstream.push("acme/operator", &image);
    site.offer(Catalog::new().bundle(Bundle::new("acme", "1.0.0").runs(&operator)));
    site.mirror("whole").succeeds();
    cross(&site, "one", "--platform linux/amd64");
    let share = site.archive("one").size() as f64 / site.archive("whole").size() as f64;
    println!("the archive has {share:.3} of the bytes");
    assert!(share <= 0.3);
}
