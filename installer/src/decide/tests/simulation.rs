//! Random dependency graphs, with passes in random order and a watch that lags.
//!
//! Each package has three versions. Among the first packages, in any direction, version N needs version N or at least
//! version N of another, so that the oldest can always move, if need be together. The last are providers of an API that
//! some versions need and others do not.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use ferry_olm::resolve::Resolver;
use jiff::{SignedDuration, Timestamp};
use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use proptest::test_runner::TestRng;
use serde_json::json;

use super::model::Model;
use crate::api::{Extension, Revision};

const TIED: [char; 5] = ['a', 'b', 'c', 'd', 'e'];
const PROVIDERS: [char; 2] = ['x', 'y'];
/// Less than the pause that ends a set of manifests.
const LONGEST_LAG: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Debug)]
struct Graph {
    /// Who needs whom, and whether at exactly its own version.
    needs: BTreeMap<(char, char), bool>,
    /// Which version of whom needs whose API.
    wants: BTreeSet<(char, u8, char)>,
    written: BTreeSet<char>,
}

fn graphs() -> impl Strategy<Value = Graph> {
    let (tied, provider) = (|| proptest::sample::select(&TIED), proptest::sample::select(&PROVIDERS));
    let needs = btree_map((tied(), tied()).prop_filter("itself", |(a, b)| a != b), any::<bool>(), 0..9);
    (needs, btree_set((tied(), 1..=3_u8, provider), 0..5), btree_set(tied(), 1..4))
        .prop_map(|(needs, wants, written)| Graph { needs, wants, written })
}

impl Graph {
    fn catalog(&self) -> String {
        let mut text = String::new();
        for (package, version) in
            TIED.iter().chain(&PROVIDERS).flat_map(|it| (1..=3).map(move |version| (*it, version)))
        {
            text += &format!("\n{package} {version} api={}", package.to_ascii_uppercase());
            text.extend((version > 1).then(|| format!(" replaces={}", version - 1)));
            for ((_, other), is_exact) in self.needs.iter().filter(|((user, _), _)| *user == package) {
                text += &format!(" needs={other}:{}{version}.0.0", if *is_exact { "" } else { ">=" });
            }
            let wanted = PROVIDERS.iter().filter(|it| self.wants.contains(&(package, version, **it)));
            text.extend(wanted.map(|it| format!(" wants={}", it.to_ascii_uppercase())));
        }
        text
    }

    /// The written packages at their heads, with all that those need and nothing else.
    fn heads(&self) -> String {
        let mut all = self.written.clone();
        for _ in TIED {
            all.extend(Vec::from_iter(self.needs.keys().filter(|(user, _)| all.contains(user)).map(|it| it.1)));
        }
        all.extend(Vec::from_iter(self.wants.iter().filter(|it| it.1 == 3 && all.contains(&it.0)).map(|it| it.2)));
        Vec::from_iter(all.iter().map(|package| format!("{package} 3"))).join(", ")
    }
}

type Extensions = BTreeMap<String, Arc<Extension>>;

/// The records are the controller's own and never lag. Of the Extensions, a pass reads only its own afresh.
struct Run {
    model: Model,
    store: Extensions,
    /// The Extensions after each write that the watch has yet to bring.
    events: VecDeque<(Timestamp, Extensions)>,
    dice: TestRng,
}

impl Run {
    fn change(&mut self, write: impl FnOnce(&mut Model)) {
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
        let decision = seen.decide(name);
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
    fn converge(&mut self) -> String {
        let (mut last_change, start) = (self.model.0.now, self.model.0.now);
        let mut unvisited = BTreeSet::new();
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
        for name in self.store.keys() {
            assert_eq!(self.model.next(name), "keep", "{name} in {}", self.model.state());
        }
        self.model.state()
    }
}

/// Installs the first versions, lets them update, and removes them. Returns the state after the first of these.
fn play(graph: &Graph, seed: [u8; 32]) -> String {
    let dice = TestRng::from_seed(proptest::test_runner::RngAlgorithm::ChaCha, &seed);
    let mut run = Run { model: Model::new(&graph.catalog()), store: Extensions::new(), events: VecDeque::new(), dice };
    let mut for_each_written = |write: fn(&mut Model, &str)| {
        let mut names = Vec::from_iter(graph.written.iter().map(char::to_string));
        names.sort_by_cached_key(|_| run.dice.random::<u8>());
        names.iter().for_each(|name| run.change(|model| write(model, name)));
        run.converge()
    };
    let first = for_each_written(|model, name| model.write(name, json!({"version": "1.0.0"})));
    assert!(graph.written.iter().all(|package| first.contains(&format!("{package} 1"))), "{first}");
    assert_eq!(for_each_written(|model, name| model.write(name, json!({}))), graph.heads());
    assert_eq!(for_each_written(Model::delete), "");
    first
}

proptest! {
    #![proptest_config(ferry_testkit::seeded(24))]

    #[test]
    fn every_solvable_set_converges_to_the_same_state(graph in graphs(), seeds in vec(any::<[u8; 32]>().no_shrink(), 2)) {
        prop_assert_eq!(play(&graph, seeds[0]), play(&graph, seeds[1]));
    }
}

#[test]
fn a_cycle_of_three_converges_in_any_order() {
    for (seed, is_exact) in (0..8).zip([true, false].into_iter().cycle()) {
        let needs = [('a', 'b'), ('b', 'c'), ('c', 'a')].map(|edge| (edge, is_exact)).into();
        let graph = Graph { needs, wants: BTreeSet::new(), written: ['a'].into() };
        assert_eq!(play(&graph, [seed; 32]), "a 1, b 1, c 1");
    }
}
