//! Random years at one site, against a real registry. After each step a plain model checks the six rules of
//! docs/site.md, and a history that breaks one is shrunk before it is shown.
//!
//! `FERRY_SEEDS=100..600` plays other years.

mod model;
mod steps;
mod world;

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use ferry_testkit::Profile;

use self::{steps::Step, world::World};

/// How often each outcome came about, or the rule that was broken.
fn play(profile: Option<Profile>, steps: &[Step]) -> Option<Result<BTreeMap<&'static str, usize>, String>> {
    let mut world = World::new(profile)?;
    let played = catch_unwind(AssertUnwindSafe(|| steps.iter().try_for_each(|step| world.take(*step))));
    Some(played.unwrap_or_else(|_| Err("panic: see above".to_owned())).map(|()| world.outcomes))
}

/// Drops ever smaller runs of steps, for as long as the history fails in the same way.
fn shrink<T: Clone>(mut steps: Vec<T>, mut fails: impl FnMut(&[T]) -> bool) -> Vec<T> {
    let mut length = steps.len().div_ceil(2);
    while length > 0 {
        let mut end = steps.len();
        while end > 0 {
            let start = end.saturating_sub(length);
            let shorter = [&steps[..start], &steps[end..]].concat();
            if fails(&shorter) {
                steps = shorter;
            }
            end = start;
        }
        length /= 2;
    }
    steps
}

#[test]
fn the_six_rules_hold_through_random_years() {
    hold(None, "0..4");
}

/// The model knows each image by its whole path, so `FlatQuay` has only the tests of `registries`.
#[test]
fn the_six_rules_hold_under_each_profile() {
    let profiles =
        [Profile::OldQuay, Profile::Quay, Profile::BusyQuay, Profile::Harbor, Profile::Ecr, Profile::Artifactory];
    for (profile, seed) in profiles.into_iter().zip(4..) {
        eprintln!("{profile:?}");
        hold(Some(profile), &format!("{seed}..{}", seed + 1));
    }
}

fn hold(profile: Option<Profile>, seeds: &str) {
    let seeds = std::env::var("FERRY_SEEDS").unwrap_or_else(|_| seeds.to_owned());
    let (first, end) = seeds.split_once("..").expect("FERRY_SEEDS is FIRST..END");
    let mut outcomes = BTreeMap::<_, usize>::new();
    for seed in first.parse::<u32>().unwrap()..end.parse().unwrap() {
        let steps = steps::history(seed);
        let broken = match play(profile, &steps) {
            None => return,
            Some(Ok(more)) => {
                eprintln!("seed {seed} holds: {more:?}");
                more.into_iter().for_each(|(outcome, times)| *outcomes.entry(outcome).or_default() += times);
                continue;
            }
            Some(Err(broken)) => broken,
        };
        eprintln!("seed {seed} breaks {broken}\nin {steps:?}");
        let (rule, mut last) = (broken.split(':').next().unwrap(), broken.clone());
        let short = shrink(steps, |steps| {
            let again = play(profile, steps).and_then(Result::err).filter(|again| again.starts_with(rule));
            again.map(|again| last = again).is_some()
        });
        panic!("seed {seed} breaks {last}\nafter these steps:\n{short:#?}");
    }
    assert!(outcomes.contains_key("imported") && outcomes.contains_key("audited"), "{outcomes:?}");
}

#[test]
fn a_tag_counts_as_set_by_a_finished_import_between_two_that_were_killed() {
    if let Some(played) = play(None, &steps::history(223)) {
        assert!(played.unwrap()["killed"] >= 2);
    }
}

#[test]
fn a_failing_history_shrinks_to_the_steps_that_matter() {
    assert_eq!(
        shrink(Vec::from_iter(0..40), |steps| [3, 17, 18, 39].iter().all(|it| steps.contains(it))),
        [3, 17, 18, 39]
    );
}
