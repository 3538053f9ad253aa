//! A plan, against what passes in random order then do.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::{TestCaseResult, TestRng};
use serde_json::json;

use super::model::Model;
use super::run::Run;
use crate::api::{Problem, Reason};
use crate::decide::{simulation, timing};

const PACKAGES: [&str; 4] = ["a", "b", "c", "d"];

/// By Extension, the versions that it has had, oldest first.
fn paths(model: &Model) -> BTreeMap<String, String> {
    let path = |name| {
        let record = model.0.records.get(name)?;
        let all = record.history.iter().rev().chain(&record.installed);
        Some(String::from_iter(all.map(|it| it.version.trim_end_matches(".0"))))
    };
    model.0.extensions.keys().map(|name| (name.clone(), path(name).unwrap_or_default())).collect()
}

/// The cluster that the plan ends with, and the Extensions whose way it is unsure of.
fn plan(run: &Run) -> (Model, BTreeSet<String>) {
    let mut start = run.model.0.clone();
    simulation::settle(&mut start);
    let mut end = start.clone();
    let outcome = simulation::run(&mut end, &run.given);
    (Model(end), timing::sensitive(&start, &run.given, &outcome))
}

fn foretell(run: &mut Run, story: &str) -> TestCaseResult {
    let (planned, unsure) = plan(run);
    prop_assume!(unsure.is_empty());
    run.converge();
    prop_assert_eq!(paths(&run.model), paths(&planned), "{}", story);
    Ok(())
}

fn add_resource(run: &mut Run, name: &str) {
    let crd = run.model.record(name).crds()[0].clone();
    run.given.in_use.insert((name.to_owned(), crd), Problem::new(Reason::HasResources, ""));
}

/// One line for each bundle, the first versions first.
fn bundles(dice: &mut TestRng) -> Vec<String> {
    let mut lines = Vec::new();
    for major in 1..=3 {
        for (at, package) in PACKAGES.iter().enumerate() {
            let mut line = format!("{package} {major}");
            line.extend((major > 1).then(|| format!(" replaces={}", major - 1)));
            for provider in &PACKAGES[at + 1..] {
                let ranges = [format!(">={major}.0.0"), format!("{major}.0.0"), ">=1.0.0".to_owned()];
                line.extend(ranges.get(dice.random_range(0..10)).map(|range| format!(" needs={provider}:{range}")));
            }
            line.extend((major == 3 && dice.random_ratio(3, 10)).then_some(" range=<3.0.0"));
            lines.push(line);
        }
    }
    lines
}

/// Installs the first versions, and then offers the others, with holds, resources and approvals.
fn play(seed: [u8; 32]) -> TestCaseResult {
    let mut run = Run::new(Model::new(""), seed);
    let bundles = bundles(&mut run.dice);
    let mut specs = Vec::new();
    for package in PACKAGES {
        if package == "a" || run.dice.random_ratio(2, 5) {
            specs.push((
                package,
                json!({"updates": {"policy": if run.dice.random() { "Manual" } else { "Automatic" }}}),
            ));
        }
    }
    let mut story = bundles.join("; ");
    run.model.offer("main", &bundles[..PACKAGES.len()].join(";"), 0);
    run.change(|model| specs.iter().for_each(|(name, spec)| model.write(name, spec.clone())));
    foretell(&mut run, &format!("{story}, with {}", json!(specs)))?;

    for name in Vec::from_iter(run.model.0.records.keys().cloned()) {
        if !run.model.record(&name).crds().is_empty() && run.dice.random_ratio(2, 3) {
            add_resource(&mut run, &name);
            story += &format!(", {name} has resources");
            for major in (2..=3).filter(|_| run.dice.random_ratio(1, 4)) {
                let image = format!("example.com/bundles/{name}:v{major}.0.0");
                run.given.holds.insert((name.clone(), image), Problem::new(Reason::UnsafeCRDChange, "").into());
                story += &format!(", {name} {major} is held");
            }
        }
    }
    for (_, spec) in &mut specs {
        spec["updates"]["approved"] = json!(format!("{}.0.0", run.dice.random_range(1..=4).min(3)));
    }
    run.change(|model| specs.iter().for_each(|(name, spec)| model.write(name, spec.clone())));
    run.converge();
    run.model.offer("main", &bundles.join(";"), 0);
    foretell(&mut run, &format!("{story}, with {}", json!(specs)))
}

proptest! {
    #![proptest_config(ferry_testkit::seeded(40))]

    #[test]
    fn a_sure_plan_is_what_happens_in_any_order(seed in any::<[u8; 32]>().no_shrink()) {
        play(seed)?;
    }
}

/// `a` is installed from `first`, and then the Catalog gets `later` too.
fn updating(first: &str, later: &str) -> Run {
    let mut model = Model::new(first);
    model.write("a", json!({}));
    model.settle();
    model.offer("main", &format!("{first}; {later}"), 0);
    Run::new(model, [0; 32])
}

#[test]
fn a_dependency_that_stays_for_its_resources_goes_on_updating() {
    let later = "a 2 replaces=1; b 2 replaces=1; b 3 replaces=2 needs=c; c 1";
    let mut run = updating("a 1 needs=b:1.0.0; b 1", later);
    assert_eq!(plan(&run).0.state(), "a 2");
    add_resource(&mut run, "b");
    let (planned, unsure) = plan(&run);
    assert_eq!((planned.state(), unsure), ("a 2, b 3, c 1".into(), BTreeSet::new()));
    assert_eq!(run.converge(), planned.state());
}

#[test]
fn a_plan_is_unsure_of_a_version_that_a_fast_dependency_lets_it_skip() {
    let later = "a 2 replaces=1; a 3 replaces=2 range=<3.0.0 needs=b:3.0.0; b 2 replaces=1; b 3 replaces=2";
    let (planned, unsure) = plan(&updating("a 1 needs=b; b 1", later));
    assert_eq!((&*paths(&planned)["a"], Vec::from_iter(unsure)), ("123", vec!["a".to_owned()]));
}
