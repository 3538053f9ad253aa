//! What is resolved, and which Extensions that creates and removes.

use serde_json::json;

use super::model::Model;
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
