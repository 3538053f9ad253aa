//! The third question, on transfers that are intact and would still not install.

use ferry_archive::lock::{Gap, GapKind};
use ferry_olm::facts::Cluster;
use ferry_testkit::{Bundle, Catalog};
use ferry_verify::{KnownFacts, installs};
use serde_json::json;

use crate::transfer::Transfer;

fn one(bundle: Bundle) -> Transfer {
    Transfer::of(Catalog::new().bundle(bundle))
}

fn app() -> Bundle {
    Bundle::new("app", "1.0.0")
}

/// The codes of the findings, with `!` before an error's.
fn codes(transfer: &Transfer) -> Vec<String> {
    let findings = installs(&transfer.lock, &transfer.store, &KnownFacts::new(), &Cluster::default()).findings;
    findings.iter().map(|finding| format!("{}{}", if finding.is_error() { "!" } else { "" }, finding.code)).collect()
}

fn gap(kind: GapKind, name: &str) -> Gap {
    Gap { kind, name: name.to_owned(), reason: "the config says so".to_owned() }
}

#[test]
fn an_image_that_only_a_variable_names_must_be_there_or_blocked() {
    let mut transfer = one(app().env("RELATED_IMAGE_DB", "postgres:16"));
    transfer.write("out", None);
    let output = transfer.verify("out --allow-unsigned").exits(12);
    output.stderr_has("`app 1.0.0` needs images").stderr_has("postgres:16, in").stderr_has("env[RELATED_IMAGE_DB]");

    transfer.lock.gaps = vec![gap(GapKind::Candidate, "postgres:16")];
    assert_eq!(codes(&transfer), ["!image-missing"]);
    transfer.lock.gaps = vec![gap(GapKind::Blocked, "docker.io/library/postgres:16")];
    assert_eq!(codes(&transfer), ["image-left-out"]);
}

#[test]
fn an_image_must_be_in_its_own_repository_and_pinned_for_the_installer() {
    let mut moved = one(app());
    let image = moved.lock.images.iter_mut().find(|image| image.path.starts_with("operators/")).unwrap();
    image.reference = "upstream.test/elsewhere".parse().unwrap();
    assert_eq!(codes(&moved), ["!image-missing"]);

    let unpinned = Transfer::edited(Catalog::new().bundle(app()), |catalog| catalog.pin(|_| Some(Default::default())));
    assert_eq!(codes(&unpinned), ["!image-missing"]);
}

#[test]
fn a_string_that_only_looks_like_an_image_is_a_warning() {
    assert_eq!(codes(&one(app().env("EXAMPLE", "quay.io/acme/sample:1"))), ["candidates-left-out"]);
}

#[test]
fn a_dependency_must_be_met_unless_the_config_skips_it() {
    let needy = || app().requires_api("Database");
    assert_eq!(
        codes(&Transfer::of(
            Catalog::new().bundle(needy()).bundle(Bundle::new("db", "1.0.0").provides_api("Database"))
        )),
        [""; 0]
    );
    let mut transfer = one(needy());
    assert_eq!(codes(&transfer), ["!unresolvable"]);
    transfer.lock.gaps.push(gap(GapKind::Dependencies, "upstream.test/catalog:v1"));
    assert_eq!(codes(&transfer), ["unresolvable"]);
}

#[test]
fn a_bundle_must_render() {
    let owns = json!({"owned": [{"name": "things.example.com", "version": "v1", "kind": "Thing"}]});
    assert_eq!(codes(&one(app().edit_csv(|csv| csv["spec"]["customresourcedefinitions"] = owns))), ["!bundle-invalid"]);
}

#[test]
fn the_catalog_must_be_valid_and_offer_what_the_lock_lists() {
    let mut transfer = one(app());
    transfer.lock.catalogs[0].bundles.clear();
    assert_eq!(codes(&transfer), ["!catalog-differs"]);

    let mut transfer = Transfer::of(Catalog::new().bundle(app()).bundle(Bundle::new("app", "2.0.0").replaces(None)));
    transfer.lock.catalogs[0].bundles[0].earlier = true;
    assert_eq!(codes(&transfer), ["!catalog-invalid", "!no-upgrade-path"]);
}

#[test]
fn a_bundle_outside_any_catalog_needs_its_images_too() {
    let mut transfer = one(app());
    transfer.lock.catalogs.clear();
    assert_eq!(codes(&transfer), [""; 0]);
    transfer.lock.images.retain(|image| image.path.starts_with("bundles/"));
    assert_eq!(codes(&transfer), ["!image-missing"]);
}

#[test]
fn an_unsafe_crd_change_on_the_way_from_an_earlier_bundle_is_a_warning() {
    let crd = |scope: &str| {
        let versions =
            json!([{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]);
        let spec = json!({"group": "example.com", "scope": scope, "names": {"plural": "jars", "kind": "Jar"}, "versions": versions});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "jars.example.com"}, "spec": spec})
    };
    let versions = [("1.0.0", "Namespaced"), ("2.0.0", "Namespaced"), ("3.0.0", "Cluster")];
    let catalog = versions
        .into_iter()
        .fold(Catalog::new(), |all, (version, scope)| all.bundle(Bundle::new("app", version).crd(crd(scope))));
    let mut transfer = Transfer::of(catalog);
    assert_eq!(codes(&transfer), [""; 0]);
    transfer.lock.catalogs[0].bundles[0].earlier = true;
    assert_eq!(codes(&transfer), ["crd-change"]);
}

#[test]
fn two_packages_with_one_crd_are_a_warning() {
    let catalog =
        Catalog::new().bundle(app().provides_api("Jar")).bundle(Bundle::new("fork", "1.0.0").provides_api("Jar"));
    assert_eq!(codes(&Transfer::of(catalog)), ["crd-clash"]);
}

#[test]
fn a_clusters_limits_are_judged_only_when_its_version_is_given() {
    let transfer = one(app().edit_csv(|csv| csv["spec"]["minKubeVersion"] = json!("1.31.0")));
    transfer.write("out", None);
    transfer.verify("out --allow-unsigned --kube-version 1.30").exits(12).stderr_has("minKubeVersion is 1.31.0");
    transfer.verify("out --allow-unsigned --openshift-version 4.18").succeeds().never_says("warning");
    transfer.verify("out --allow-unsigned").succeeds().never_says("warning");
    transfer.verify("out --allow-unsigned --kube-version latest").exits(2);
    transfer.verify("out --allow-unsigned --kube-version 4.18").exits(2).stderr_has("--openshift-version");
}

#[test]
fn limits_are_read_as_the_installer_reads_them() {
    let listed = app().property("olm.csv.metadata", json!({"minKubeVersion": "1.31.0"}));
    let transfer = one(listed.property("olm.maxOpenShiftVersion", json!("4.x")));
    transfer.write("out", None);
    transfer.verify("out --allow-unsigned --kube-version 1.30").exits(12).stderr_has("minKubeVersion is 1.31.0");
    transfer
        .verify("out --allow-unsigned --openshift-version 4.18")
        .succeeds()
        .stderr_has("olm.maxOpenShiftVersion is 4.x");
}
