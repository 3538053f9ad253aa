//! The installer against a real API server and real registries.
#![allow(clippy::unwrap_used, clippy::panic)]

/// Pairs each function with its name, for a module's `SCENARIOS` or `ALONE`.
macro_rules! scenarios {
    ($($function:ident),* $(,)?) => {
        &[$((concat!(module_path!(), "::", stringify!($function)), $function)),*]
    };
}

mod access;
mod accounts;
mod adoption;
mod bootstrap;
mod convert;
mod corpus;
mod dependencies;
mod discovery;
mod failover;
mod groups;
mod histories;
mod install;
mod keeping;
mod leaving;
mod lifecycle;
mod logins;
mod platform;
mod pods;
mod random_history;
mod recovery;
mod replicas;
mod shuffled;
mod site;
mod succession;
mod tenants;
mod update;
mod validation;

use site::{Alone, Scenario, Site, is_chosen, passes};

#[rustfmt::skip]
const TOGETHER: &[&[Scenario]] = &[
    access::SCENARIOS,
    accounts::SCENARIOS,
    adoption::SCENARIOS,
    convert::SCENARIOS,
    dependencies::SCENARIOS,
    groups::SCENARIOS,
    install::SCENARIOS,
    keeping::SCENARIOS,
    lifecycle::SCENARIOS,
    platform::SCENARIOS,
    discovery::SCENARIOS,
    recovery::SCENARIOS,
    succession::SCENARIOS,
    tenants::SCENARIOS,
    update::SCENARIOS,
    validation::SCENARIOS,
];

/// In this order. `bootstrap` stores defaults that would apply to those after it.
#[rustfmt::skip]
const ALONE: &[&[Alone]] = &[
    dependencies::ALONE,
    install::ALONE,
    accounts::ALONE,
    tenants::ALONE,
    keeping::ALONE,
    shuffled::ALONE,
    platform::ALONE,
    discovery::ALONE,
    access::ALONE,
    replicas::ALONE,
    bootstrap::ALONE,
    leaving::LAST,
];

/// A cluster takes long to start, so the scenarios share one. `FERRY_SCENARIO` chooses some by name.
#[test]
fn on_a_crowded_api_server() {
    run(TOGETHER, &[recovery::ALONE, keeping::LAST]);
}

/// These restart the installer, which takes long in a crowded cluster.
#[test]
fn on_an_api_server_one_at_a_time() {
    run(&[], ALONE);
}

fn run(together: &[&[Scenario]], alone: &[&[Alone]]) {
    let together = Vec::from_iter(together.concat().into_iter().filter(|(name, _)| is_chosen(name)));
    let alone = Vec::from_iter(alone.concat().into_iter().filter(|(name, _)| is_chosen(name)));
    if together.is_empty() && alone.is_empty() {
        return eprintln!("SKIPPED: FERRY_SCENARIO matches no scenario of this cluster");
    }
    let Some(mut site) = Site::start() else { return };
    let mut failed = site.run_together(&together);
    for (name, scenario) in alone {
        failed.extend((!passes(name, || scenario(&mut site))).then_some(name));
    }
    assert!(failed.is_empty(), "failed: {}", failed.join(", "));
}
