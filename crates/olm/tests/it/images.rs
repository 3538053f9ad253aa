//! Finding images, and rewriting them to a mirror.

use std::collections::BTreeMap;

use ferry_oci::Digest;
use ferry_olm::images::{self, Mirror, Rewriter, Role};
use ferry_testkit::seeded;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::made_up::{bundle, csv, pod, said};

fn config_map(text: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"text": text}})
}

fn deployment(container: Value) -> Value {
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}, "spec": {"template": {"spec": {"containers": [container]}}}})
}

fn spellings(object: &Value) -> Vec<String> {
    images::find_in([object]).found.into_iter().map(|found| found.spelling).collect()
}

fn digest() -> Digest {
    Digest::of(b"image")
}

fn rewriter(pinned: &[&str]) -> Rewriter {
    let rules = [
        ("quay.io", "inside.example/m"),
        ("quay.io/acme/special", "other.example/s"),
        ("docker.io", "inside.example/m"),
    ];
    let rules = rules.map(|(source, mirror)| Mirror { source: source.into(), mirror: mirror.into() });
    Rewriter::new(&rules, &pinned.iter().map(|&spelling| (spelling.to_owned(), digest())).collect::<BTreeMap<_, _>>())
}

#[test]
fn candidates_are_found_inside_longer_text() {
    let by_digest = format!("quay.io/a/b:1@{}", digest());
    let cases = [
        ("--solver-image=quay.io/a/b:v1.2", "quay.io/a/b:v1.2"),
        ("3.9.0=quay.io/a/b:0.45-kafka-3.9.0\n", "quay.io/a/b:0.45-kafka-3.9.0"),
        (r#"[{"image":"127.0.0.1:5000/quay.io/x/y:1"}]"#, "127.0.0.1:5000/quay.io/x/y:1"),
        (r#"{"text": "first\nquay.io/a/b:1"}"#, "quay.io/a/b:1"),
        ("${IMAGE:-quay.io/a/b:1}", "quay.io/a/b:1"),
        ("image:registry.example:5000/b:1", "registry.example:5000/b:1"),
        ("Use oci://quay.io/a/b:1.", "quay.io/a/b:1"),
        ("é localhost/b:1 é", "localhost/b:1"),
        (&by_digest, &by_digest),
    ];
    for (text, expected) in cases {
        assert_eq!(spellings(&config_map(text)), [expected], "{text}");
    }
}

#[test]
fn other_text_with_colons_is_not() {
    let texts = [
        "https://example.com/a/b:1",
        "postgres://db.example:5432/app",
        "db.example:5432/app",
        "quay.io/a/b",
        "quay.io/a/b:v${VERSION}",
        "redis:6379",
        "app.kubernetes.io/name: demo",
        "v1.2/b:1",
        "user@example.com:a/b.git",
    ];
    for text in texts {
        assert_eq!(spellings(&config_map(text)), [""; 0], "{text}");
    }
}

#[test]
fn declared_images_may_be_short_and_bad_ones_are_warnings() {
    let mut csv = csv();
    let variables = [
        ("DB", "postgres:16"),
        ("WASM", "oci://quay.io/a/wasm:1"),
        ("NONE", ""),
        ("BAD", "No Image"),
        ("VERSION", "1.2"),
    ];
    pod(&mut csv)["containers"][0]["env"] =
        variables.map(|(name, value)| json!({"name": format!("RELATED_IMAGE_{name}"), "value": value})).into();
    csv["spec"]["relatedImages"] = json!([{"image": "quay.io/acme/demo:1"}, {"image": "quay.io/a/listed"}]);
    csv["spec"]["description"] = json!("Try quay.io/a/prose:1");
    let images = images::find(&bundle(&csv, ""));
    let found: Vec<_> = images.found.iter().map(|found| (found.reference.to_string(), found.role)).collect();
    let expected = [
        ("docker.io/library/postgres:16", Role::Variable),
        ("quay.io/a/listed", Role::RelatedImage),
        ("quay.io/a/wasm:1", Role::Variable),
        ("quay.io/acme/demo:1", Role::Container),
    ];
    assert_eq!(found, expected.map(|(name, role)| (name.to_owned(), role)));
    assert!(images.found[0].places[0].field.ends_with("containers[manager].env[RELATED_IMAGE_DB].value"));
    assert_eq!(said(&images.findings).matches("warning:").count(), 3, "{}", said(&images.findings));
}

#[test]
fn settings_that_are_called_images_may_be_short_or_give_away_assembled_names() {
    let args = ["--backup-image=acme/backup:1", "--upstream=acme/other:1", "--image-registry=gcr.io", "--image-tag="];
    let images = images::find_in([&deployment(json!({"name": "a", "image": "a", "args": args}))]);
    assert_eq!(images.found.iter().map(|found| &found.spelling).collect::<Vec<_>>(), ["a", "acme/backup:1"]);
    assert_eq!(images.findings[0].causes, ["it is given --image-registry=gcr.io"]);
}

#[test]
fn in_a_crd_only_defaults_count_and_constrained_ones_stay() {
    let properties = json!({
        "default": {"description": "quay.io/a/prose:1"},
        "free": {"default": "quay.io/a/b:1"},
        "fixed": {"default": "quay.io/a/b:1", "enum": ["quay.io/a/b:1"]},
    });
    let schema = json!({"schema": {"openAPIV3Schema": {"properties": properties}}});
    let mut crd = [json!({"kind": "CustomResourceDefinition", "spec": {"versions": [schema]}})];
    assert_eq!(spellings(&crd[0]), ["quay.io/a/b:1"]);
    rewriter(&["quay.io/a/b:1"]).rewrite(&mut crd);
    let after = &crd[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    assert_eq!(after["free"]["default"], format!("inside.example/m/a/b:1@{}", digest()));
    assert_eq!(after["fixed"], properties["fixed"]);
}

#[test]
fn whole_references_are_rewritten_by_the_longest_rule() {
    let env = json!([
        {"name": "RELATED_IMAGE_WASM", "value": "oci://quay.io/acme/special/w:1"},
        {"name": "LIST", "value": "quay.io/acme/specialist:1,quay.io/acme/specialist:10 docker.io/library/busybox:1"},
    ]);
    let mut objects = [deployment(json!({"name": "busybox", "image": "busybox", "env": env}))];
    let done = rewriter(&["busybox", "busybox:1", "quay.io/acme/special/w:1", "quay.io/acme/specialist:1"])
        .rewrite(&mut objects);
    let (container, digest) = (&objects[0]["spec"]["template"]["spec"]["containers"][0], digest());
    assert_eq!(
        [&container["name"], &container["image"]],
        ["busybox", &format!("inside.example/m/library/busybox@{digest}")]
    );
    assert_eq!(container["env"][0]["value"], format!("oci://other.example/s/w:1@{digest}"));
    assert_eq!(
        container["env"][1]["value"],
        format!(
            "inside.example/m/acme/specialist:1@{digest},quay.io/acme/specialist:10 inside.example/m/library/busybox:1@{digest}"
        ),
    );
    assert_eq!((done.replaced.len(), done.unmapped.len()), (4, 0));
}

#[test]
fn a_container_with_no_digest_or_no_rule_is_reported() {
    for image in ["quay.io/a/unpinned:1", "ghcr.io/a/no-rule:1"] {
        let mut objects = [deployment(json!({"name": "a", "image": image}))];
        let before = objects.clone();
        let unmapped = rewriter(&["ghcr.io/a/no-rule:1"]).rewrite(&mut objects).unmapped;
        assert_eq!((unmapped[0].spelling.as_str(), unmapped[0].role), (image, Role::Container));
        assert_eq!(objects, before);
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn what_is_found_is_what_is_rewritten(text in r#"(quay\.io/a|/b|:1|:v2|[ =,"\\.:@-]|n|é|oci://){0,14}"#) {
        let mut objects = [config_map(&text)];
        let found = spellings(&objects[0]);
        let found: Vec<_> = found.iter().map(String::as_str).filter(|spelling| spelling.starts_with("quay.io/")).collect();
        let replaced = rewriter(&found).rewrite(&mut objects).replaced;
        prop_assert_eq!(replaced.keys().collect::<Vec<_>>(), found);
        prop_assert!(!spellings(&objects[0]).iter().any(|spelling| spelling.starts_with("quay.io/")));
    }
}

#[test]
fn a_setting_that_is_called_an_image_needs_no_host() {
    let of_variable =
        |name: &str, value: &str| spellings(&deployment(json!({"env": [{"name": name, "value": value}]})));
    assert_eq!(of_variable("REDIS_IMAGE", "redis:7"), ["redis:7"]);
    assert_eq!(spellings(&deployment(json!({"args": ["--init-image=busybox:1.36"]}))), ["busybox:1.36"]);
    assert_eq!(spellings(&json!({"kind": "ConfigMap", "data": {"cache.image": "redis:7"}})), ["redis:7"]);
    for (name, value) in [
        ("REDIS", "redis:6379"),
        ("IMAGE_REGISTRY", "mirror:5000"),
        ("IMAGE_SERVER", "pictures:80"),
        ("IMAGE_RATIO", "16:9"),
    ] {
        assert_eq!(of_variable(name, value), [""; 0], "{name}");
    }
}
