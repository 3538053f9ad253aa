//! Passes in random order, with a watch that lags.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use ferry_olm::resolve::Resolver;
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::model::Model;
use crate::api::{Extension, Revision};
use crate::decide::decision::Action;
use crate::decide::simulation::Given;

/// Less than the pause that ends a set of manifests.
const LONGEST_LAG: SignedDuration = SignedDuration::from_secs(2);

type Extensions = BTreeMap<String, Arc<Extension>>;

/// The records are the controller's own and never lag. Of the Extensions, a pass reads only its own afresh.
pub struct Run {
    pub model: Model,
    /// What the preflight holds, and which CRDs have resources.
    pub given: Given,
    store: Extensions,
    /// The Extensions after each write that the watch has yet to bring.
    events: VecDeque<(Timestamp, Extensions)>,
    pub dice: TestRng,
}

impl Run {
    pub fn new(model: Model, seed: [u8; 32]) -> Self {
        let (store, dice) = (model.0.extensions.clone(), TestRng::from_seed(RngAlgorithm::ChaCha, &seed));
        Self { model, given: Given::default(), store, events: VecDeque::new(), dice }
    }

    pub fn change(&mut self, write: impl FnOnce(&mut Model)) {
        let before = self.model.0.extensions.clone();
        write(&mut self.model);
        let now = &self.model.0.extensions;
        if before.len() != now.len() || before.values().zip(now.values()).any(|(a, b)| !Arc::ptr_eq(a, b)) {
            self.events.push_back((self.model.0.now, now.clone()));
        }
    }

    fn pass(&mut self, name: &str) {
        self.model.record(name);
        let mut seen = Model(self.model.0.clone());
        seen.0.extensions.clone_from(&self.store);
        seen.0.extensions.insert(name.to_owned(), self.model.0.extensions[name].clone());
        let mut decision = seen.decide(name);
        decision.actions.retain(|action| match action {
            Action::DeleteIfUnused(crds) => self.given.keeps(crds).is_none(),
            Action::RollOut(rollout) => self.given.holds_of(name, rollout).is_empty(),
            _ => true,
        });
        decision.rollout().inspect(|rollout| self.check(name, &rollout.revision));
        self.change(|model| model.carry_out(name, decision));
    }

    /// No version goes down, and none begins before what it needs is there or goes with it.
    fn check(&self, name: &str, next: &Revision) {
        let (records, state) = (&self.model.0.records, self.model.state());
        assert!(
            records[name].installed.as_ref().is_none_or(|it| it.version < next.version),
            "{}: {state}",
            next.bundle
        );
        let catalog = &self.model.0.catalogs["main"].content.as_ref().unwrap().catalog;
        let installed = records.values().filter_map(|it| it.newest()).map(|it| (&it.package, &it.version));
        let bundles =
            installed.chain(&next.together).filter_map(|(it, version)| catalog.bundle(it, &format!("{it}.v{version}")));
        let bundles = Vec::from_iter(bundles);
        for need in next.catalog_entry().unwrap().requires {
            assert!(
                bundles.iter().any(|it| Resolver::new([]).passes(it, &need)),
                "{} lacks {need}: {state}",
                next.bundle
            );
        }
    }

    /// Runs until nothing has changed for longer than anything waits on purpose.
    pub fn converge(&mut self) -> String {
        let (mut last_change, start) = (self.model.0.now, self.model.0.now);
        let mut unvisited = BTreeSet::from_iter(self.model.0.extensions.keys().cloned());
        while self.model.0.now.duration_since(last_change).as_secs() < 5 || !unvisited.is_empty() {
            assert!(self.model.0.now.duration_since(start).as_secs() < 300, "it never rests: {}", self.model.state());
            self.model.wait(self.dice.random_range(0..300));
            let now = self.model.0.now;
            while let Some((_, seen)) = self
                .events
                .pop_front_if(|(at, _)| now.duration_since(*at) > LONGEST_LAG || self.dice.random_ratio(1, 6))
            {
                self.store = seen;
            }
            let names =
                Vec::from_iter(self.store.keys().filter(|it| self.model.0.extensions.contains_key(*it)).cloned());
            let before = self.model.0.records.clone();
            if let Some(name) = names.get(self.dice.random_range(0..names.len().max(1))) {
                if self.dice.random() {
                    self.model.become_ready(name);
                    unvisited.remove(name);
                }
                self.pass(name);
            }
            if before != self.model.0.records || !self.events.is_empty() {
                (last_change, unvisited) = (now, self.model.0.extensions.keys().cloned().collect());
            }
        }
        self.model.state()
    }
}
