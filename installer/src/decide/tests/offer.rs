//! What one Extension is offered, and why not.

use ferry_oci::Digest;
use serde_json::json;

use super::model::Model;

const LINE: &str = "a 1; a 2 replaces=1; a 3 replaces=2";

fn at_the_first(catalog: &str) -> Model {
    let mut model = Model::new(catalog);
    model.write("a", json!({"version": "1.0.0"}));
    assert!(model.settle().starts_with("a 1"));
    model
}

#[test]
fn an_update_takes_one_edge_unless_it_is_forced() {
    let mut model = at_the_first(LINE);
    model.write("a", json!({}));
    assert_eq!(model.next("a"), "to 2.0.0");
    model.write("a", json!({"force": ["UpgradeGraph"]}));
    assert_eq!(model.next("a"), "to 3.0.0");
}

#[test]
fn a_manual_update_goes_as_far_as_its_approval() {
    let mut model = at_the_first(LINE);
    model.write("a", json!({"version": ">=2.0.0", "updates": {"policy": "Manual"}}));
    assert_eq!(model.next("a"), "ApprovalNeeded");
    model.write("a", json!({"updates": {"policy": "Manual", "approved": "2.0.0"}}));
    assert_eq!(model.settle(), "a 2");
}

#[test]
fn each_refusal_has_its_reason() {
    let mut model = Model::new(LINE);
    for (spec, reason) in [
        (json!({"package": "b"}), "PackageNotFound"),
        (json!({"version": "9.0.0"}), "Unresolvable"),
        (json!({"version": "one"}), "InvalidSpec"),
    ] {
        model.write("a", spec);
        assert_eq!((model.settle(), model.next("a")), ("a -".into(), reason.into()));
    }
}

#[test]
fn a_provider_is_applied_before_the_version_that_needs_it() {
    let mut model = at_the_first("a 1; a 2 replaces=1 needs=b; b 1");
    model.write("a", json!({}));
    model.pass("a");
    for provider in ["is created", "is half applied"] {
        assert_eq!(model.next("a"), "DependencyPending", "while b {provider}");
        model.pass("b");
    }
    assert_eq!(model.next("a"), "to 2.0.0");
}

#[test]
fn going_back_does_not_take_away_what_another_needs() {
    let mut model = at_the_first("a 1; a 2 replaces=1; b 1 needs=a:>=2.0.0");
    model.write("a", json!({}));
    model.write("b", json!({}));
    assert_eq!(model.settle(), "a 2, b 1");
    model.write("a", json!({"version": "1.0.0"}));
    assert_eq!(model.next("a"), "StillNeeded");
    model.delete("b");
    assert_eq!(model.settle(), "a 1");
}

#[test]
fn a_rebuilt_bundle_is_taken_once() {
    let mut model = at_the_first("a 1");
    let build = |content: &str| format!("example.com/bundles/a@{}", Digest::of(content.as_bytes()));
    model.record("a").installed.as_mut().unwrap().image = build("first");
    for (offered, next) in [("first", "keep"), ("second", "to 1.0.0"), ("first", "keep")] {
        model.offer("main", &format!("a 1 image={}", build(offered)), 0);
        assert_eq!(model.next("a"), next, "{offered}");
        model.settle();
    }
}
