//! Two operators whose versions only work with each other's.

use serde_json::json;

use super::model::Model;

/// Both at version 1, and free to update.
fn pair() -> Model {
    let mut model = Model::new(
        "a 1 needs=b:1.0.0; a 2 replaces=1 needs=b:2.0.0; a 3 replaces=2 needs=b:3.0.0
         b 1; b 2 replaces=1; b 3 replaces=2",
    );
    model.write("a", json!({"version": "1.0.0"}));
    model.write("b", json!({"updates": {"onFailure": "RollBack"}}));
    assert_eq!(model.settle(), "a 1, b 1");
    model.write("a", json!({}));
    model
}

/// Both have applied version 2, and only `a` is ready.
fn half_ready() -> Model {
    let mut model = pair();
    ["a", "b", "a", "b"].into_iter().for_each(|name| model.pass(name));
    model.become_ready("a");
    assert_eq!(model.state(), "a 2, b 2");
    model
}

#[test]
fn the_first_to_move_has_the_other_checked_too() {
    let companions = |model: &Model, name| {
        let decision = model.decide(name);
        Vec::from_iter(decision.rollout().unwrap().companions.iter().map(|it| it.revision.bundle.clone()))
    };
    let mut model = pair();
    assert_eq!(companions(&model, "a"), ["b.v2.0.0"]);
    model.pass("a");
    assert_eq!((model.next("b"), companions(&model, "b")), ("to 2.0.0".into(), Vec::new()));
}

#[test]
fn neither_moves_while_one_is_paused() {
    let mut model = pair();
    model.write("b", json!({"paused": true}));
    assert_eq!(model.settle(), "a 1, b 1");
}

#[test]
fn neither_goes_on_before_both_are_ready() {
    let mut model = half_ready();
    assert_eq!([model.next("a"), model.next("b")], ["keep", "keep"]);
    assert_eq!(model.settle(), "a 3, b 3");
}

#[test]
fn one_follows_the_rollback_of_the_other() {
    let mut model = half_ready();
    model.wait(600_000);
    assert_eq!(model.next("b"), "back to 1.0.0");
    model.pass("b");
    assert_eq!(model.next("a"), "back to 1.0.0");
    assert_eq!(model.settle(), "a 1, b 1");
}
