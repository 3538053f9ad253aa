//! Random dependency graphs, with passes in random order and a watch that lags.
//!
//! Each package has three versions. Among the first packages, in any direction, version N needs version N or at least
//! version N of another, so that the oldest can always move, if need be together. The last are providers of an API that
//! some versions need and others do not.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use serde_json::json;

use super::model::Model;
use super::run::Run;

const TIED: [char; 5] = ['a', 'b', 'c', 'd', 'e'];
const PROVIDERS: [char; 2] = ['x', 'y'];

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

/// Installs the first versions, lets them update, and removes them. Returns the state after the first of these.
fn play(graph: &Graph, seed: [u8; 32]) -> String {
    let mut run = Run::new(Model::new(&graph.catalog()), seed);
    let mut for_each_written = |write: fn(&mut Model, &str)| {
        let mut names = Vec::from_iter(graph.written.iter().map(char::to_string));
        names.sort_by_cached_key(|_| run.dice.random::<u8>());
        names.iter().for_each(|name| run.change(|model| write(model, name)));
        let state = run.converge();
        run.model.0.extensions.keys().for_each(|name| assert_eq!(run.model.next(name), "keep", "{name} in {state}"));
        state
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
