//! What is resolved, and which Extensions that creates and removes.

use serde_json::json;

use super::model::Model;
use crate::api::{Subscribed, UpdatePolicy};
use crate::decide::simulation;
use crate::decide::solution::fingerprint;

#[test]
fn dependencies_come_and_go_with_their_dependant() {
    let mut model = Model::new("a 1 needs=b; b 1 wants=C; c 1 api=C; d 1");
    model.write("a", json!({}));
    assert_eq!(model.settle(), "a 1, b 1, c 1");
    model.delete("c");
    assert_eq!((model.settle(), model.next("c")), ("a 1, b 1, c 1".into(), "StillNeeded".into()));
    model.delete("a");
    assert_eq!(model.settle(), "");
}

#[test]
fn a_dependency_stays_for_a_later_update_that_is_allowed() {
    let catalog = "a 1 needs=b; a 2 replaces=1; a 3 replaces=2 needs=c; b 1; c 1 needs=b";
    for (version, after) in [("2.0.0", "a 2"), ("3.0.0", "a 2, b 1")] {
        let mut model = Model::new(catalog);
        model.write("a", json!({"version": "1.0.0"}));
        assert_eq!(model.settle(), "a 1, b 1");
        model.write("a", json!({"version": version}));
        ["a", "a", "b", "b"].into_iter().for_each(|name| model.pass(name));
        assert_eq!(model.state(), after);
    }
}

#[test]
fn a_dependency_follows_the_policy_of_its_creator() {
    let (mut model, manual) = (Model::new("a 1 needs=c; b 1 needs=c; c 1"), json!({"updates": {"policy": "Manual"}}));
    ["a", "b"].into_iter().for_each(|name| model.write(name, manual.clone()));
    model.settle();
    model.offer("main", "a 1 needs=c; b 1 needs=c; c 1; c 2 replaces=1", 0);
    model.write("a", json!({}));
    assert_eq!(model.settle(), "a 1, b 1, c 1", "b is still Manual");
    model.write("b", json!({}));
    assert_eq!(model.settle(), "a 1, b 1, c 2");
    model.write("a", manual);
    model.settle();
    model.offer("main", "a 1 needs=c; b 1 needs=c; c 2; c 3 replaces=2", 0);
    assert_eq!(model.settle(), "a 1, b 1, c 2");
}

#[test]
fn a_dependency_keeps_the_policy_that_its_subscription_has_given_it() {
    let mut model = Model::new("a 1 needs=b; b 1");
    model.write("a", json!({}));
    model.settle();
    let subscribed = Subscribed { namespace: "operators".into(), name: "b".into(), package: "b".into() };
    model.record("a").subscriptions.push(subscribed);
    simulation::edit(&mut model.0, "b", |spec| spec.updates.policy = UpdatePolicy::Manual);
    model.offer("main", "a 1 needs=b; b 1; b 2 replaces=1", 0);
    assert_eq!(model.settle(), "a 1, b 1");
}

#[test]
fn the_available_updates_are_the_steps_that_it_can_take() {
    let mut model = Model::new("a 1; a 2 replaces=1; a 3 replaces=2");
    model.write("a", json!({"version": "1.0.0"}));
    model.settle();
    let available =
        |model: &Model| Vec::from_iter(model.decide("a").updates.available.into_iter().map(|it| it.version));
    assert_eq!(available(&model), ["2.0.0"]);
    model.write("a", json!({"version": "1.0.0", "force": ["UpgradeGraph"]}));
    assert_eq!(available(&model), ["3.0.0", "2.0.0"]);
}

#[test]
fn a_required_dependency_is_not_created() {
    let mut model = Model::new("a 1 needs=b; b 1");
    model.write("a", json!({"dependencies": "Require"}));
    assert_eq!((model.settle(), model.next("a")), ("a -".into(), "DependencyPending".into()));
    model.write("b", json!({}));
    assert_eq!(model.settle(), "a 1, b 1");
}

#[test]
fn a_dependant_holds_its_provider_and_is_named() {
    let mut model = Model::new("a 1 needs=b:<2.0.0; b 1; b 2 replaces=1");
    model.write("a", json!({}));
    model.write("b", json!({}));
    assert_eq!(model.settle(), "a 1, b 1");
    assert_eq!(Vec::from_iter(&model.solve().relations.held_by["b"]), ["a"]);
    model.write("b", json!({"force": ["Dependencies"]}));
    assert_eq!(model.settle(), "a 1, b 2");
}

#[test]
fn a_written_extension_takes_the_place_of_a_dependency() {
    let mut model = Model::new("a 1 needs=b; b 1");
    model.write("a", json!({}));
    assert_eq!(model.settle(), "a 1, b 1");
    model.write("mine", json!({"package": "b"}));
    assert_eq!(model.settle(), "a 1, mine 1");
}

#[test]
fn an_operator_stays_with_its_catalog_even_in_an_outage() {
    let mut model = Model::new("a 1");
    model.write("a", json!({}));
    model.settle();
    model.offer("other", "a 1; a 2 replaces=1", 9);
    assert_eq!(model.settle(), "a 1");
    model.0.catalogs.get_mut("main").unwrap().content = None;
    assert_eq!(model.settle(), "a 1");
    model.0.catalogs.remove("main");
    assert_eq!(model.settle(), "a 2");
}

#[test]
fn the_fingerprint_follows_the_records_and_not_the_time() {
    let mut model = Model::new("a 1");
    model.write("a", json!({}));
    let before = fingerprint(&model.0);
    model.wait(5000);
    assert_eq!(fingerprint(&model.0), before);
    model.settle();
    assert_ne!(fingerprint(&model.0), before);
}
