//! Rewriting the images in the text of plain manifests.

use std::collections::HashMap;

use ferry_olm::images::{Role, manifests};
use ferry_olm::yaml;
use ferry_testkit::seeded;
use proptest::prelude::*;
use serde_json::Value;

const OLD: &str = "quay.io/a/b:1";
const NEW: &str = "inside.test/m/a/b:1";

fn rewritten(text: &str) -> String {
    let targets = HashMap::from([OLD, "nginx"].map(|old| (old.to_owned(), NEW.parse().unwrap())));
    manifests::rewrite(text, &targets).unwrap()
}

/// `@@` stands where the image must change.
#[track_caller]
fn only_the_image_changes(template: &str, old: &str) {
    assert_eq!(rewritten(&template.replace("@@", old)), template.replace("@@", NEW));
}

#[test]
fn comments_quotes_and_order_stay() {
    for template in [
        "# é quay.io/a/b:1\n---\nkind: Pod\nspec:\n  containers:\n  - image: @@ # quay.io/a/b:1\n    name: z\n...\n---\n# end\n",
        "kind: Pod\r\nspec: {containers: [{name: 'é', image: '@@'}, {image: \"@@\"}]}\r\n",
        "kind: ConfigMap\ndata:\n  a: |\n    other: quay.io/a/b:10\n    image: @@\n  b: >-\n    run\n    @@ now\n",
        "kind: List\nitems:\n- {kind: Pod, spec: {initContainers: [{image: &i @@}], containers: [{image: *i}]}}\n",
        "kind: List\nitems:\n- {kind: PodList, items: [{kind: Pod}, {kind: Pod, spec: {containers: [{image: @@}]}}]}\n",
        "kind: Pod\nspec:\n  containers:\n  - &base {image: @@}\n  - <<: *base\n    name: b\n",
        "{\"kind\": \"Pod\", \"spec\": {\"containers\": [{\"image\": \"@@\"}]}}\n{\"kind\": \"Job\", \"a\": \"@@\"}",
    ] {
        only_the_image_changes(template, OLD);
    }
    let template =
        "kind: Rollout\nmetadata: {name: nginx}\nspec: {template: {spec: {containers: [{name: nginx, image: @@}]}}}";
    only_the_image_changes(template, "nginx");
    for template in [
        "kind: Template\nobjects: [{kind: Pod, spec: {containers: [{image: @@}]}}]",
        "kind: ScaledJob\nspec: {jobTargetRef: {template: {spec: {initContainers: [{image: @@}]}}}}",
        "kind: Workflow\nspec: {templates: [{container: {image: @@}}, {script: {image: @@}}]}",
        "kind: Task\nspec: {steps: [{image: @@}]}",
        "[{\"kind\": \"Pod\", \"spec\": {\"ephemeralContainers\": [{\"image\": \"@@\"}]}}]",
    ] {
        only_the_image_changes(template, "nginx");
    }
    for text in [
        "kind: Template\nobjects: [{spec: {triggers: [{imageChangeParams: {containerNames: [a]}}], template: {spec: {containers: [{name: a, image: nginx}]}}}}]",
        "kind: ClusterPolicy\nspec: {rules: [{validate: {pattern: {spec: {containers: [{image: nginx}]}}}}]}",
    ] {
        assert_eq!(rewritten(text), text);
    }
    let from_a_stream =
        yaml::parse_all(b"{kind: DeploymentConfig, spec: {template: {spec: {containers: [{image: ' '}]}}}}");
    assert_eq!(manifests::find(&from_a_stream.unwrap()).findings, []);
}

#[test]
fn an_anchor_that_also_means_something_else_keeps_that_meaning() {
    let text = "kind: Pod # ours\nspec: {containers: [{name: &n nginx, image: *n}]}\n";
    assert_eq!(rewritten(text), text.replace("*n", &format!("\"{NEW}\"")));
    let text = "a: 1\n---\nkind: Pod\nspec: {containers: [{image: &n nginx, name: *n}]}\n---\nb: 2 # stays\n";
    let documents = yaml::parse_all(rewritten(text).as_bytes()).unwrap();
    assert_eq!(documents[1]["spec"]["containers"][0], serde_json::json!({"image": NEW, "name": "nginx"}));
    assert!(documents.len() == 3 && rewritten(text).ends_with("# stays\n"));
    let escaped = rewritten(r#"{"kind": "Pod", "spec": {"containers": [{"image": "quay.io\/a\/b:1"}]}} {"a": 1}"#);
    assert_eq!(yaml::parse_all(escaped.as_bytes()).unwrap()[0]["spec"]["containers"][0]["image"], NEW);
}

#[test]
fn a_test_hook_and_an_injected_image_are_not_needed() {
    let text = "kind: Pod\nspec: {containers: [{image: auto}, {image: a}]}\n---\n\
        kind: Pod\nmetadata: {annotations: {helm.sh/hook: test}}\nspec: {containers: [{image: b}, {image: a}]}";
    let found = manifests::find(&yaml::parse_all(text.as_bytes()).unwrap()).found;
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| (&*it.spelling, it.role))),
        [("a", Role::Container), ("b", Role::Candidate)]
    );
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn any_document_keeps_its_value_but_for_the_image(
        words in prop::collection::vec(prop_oneof![Just(OLD.to_owned()), "[ -~é\n]{0,6}"], 1..6),
        key in "[ -~]{1,6}",
    ) {
        let text = words.iter().map(|word| word.replace(OLD, "@@@@")).collect::<Vec<_>>().join(" ");
        let document = |image: &str| serde_json::json!({"kind": "A", "data": {&key: [text.replace("@@@@", image)]}});
        prop_assume!(key != "<<");
        for written in [yaml::to_string(&document(OLD)).unwrap(), format!("{:#}", document(OLD))] {
            let read: Vec<Value> = yaml::parse_all(rewritten(&written).as_bytes()).unwrap();
            prop_assert_eq!(read, [document(NEW)]);
        }
    }
}
