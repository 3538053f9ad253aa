//! A channel's upgrade graph, and paths through it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::sync::Arc;

use super::{Bundle, Channel, Package};

/// How a channel allows an upgrade. Where it does so in several ways, the first of these counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Edge {
    Replaces,
    Skips,
    SkipRange,
}

/// The steps of [`Package::upgrades`] between the bundles of one channel, which are known by their position in
/// [`Graph::bundles`].
#[derive(Debug)]
pub struct Graph<'a> {
    bundles: Vec<&'a Arc<Bundle>>,
    positions: HashMap<&'a str, usize>,
    /// For each bundle, those that upgrade to it.
    sources: Vec<BTreeMap<usize, Edge>>,
}

impl Package {
    pub fn graph<'a>(&'a self, channel: &Channel) -> Graph<'a> {
        let bundles = self.bundles_in(channel);
        let positions: HashMap<_, _> = bundles.iter().enumerate().map(|(at, b)| (b.name.as_str(), at)).collect();
        let entries: Vec<_> = bundles.iter().filter_map(|bundle| channel.entry(&bundle.name)).collect();
        let mut sources = vec![BTreeMap::new(); bundles.len()];
        for (to, entry) in entries.iter().enumerate() {
            let skips = entry.skips.iter().map(|name| (name, Edge::Skips));
            let named = skips.chain(entry.replaces.iter().map(|name| (name, Edge::Replaces)));
            sources[to].extend(named.filter_map(|(name, edge)| Some((*positions.get(name.as_str())?, edge))));
        }
        let named = Graph { bundles, positions, sources: sources.clone() };
        // Only a named edge that points to an older version lets a bundle supersede one that may also follow it.
        let descends = sources.iter().enumerate().any(|(to, sources)| sources.keys().any(|from| *from >= to));
        for (to, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.skip_range.is_some()) {
            for (from, older) in named.bundles[..to].iter().enumerate() {
                if entry.spans(&older.version) && older.cmp_version(named.bundles[to]).is_lt() {
                    sources[to].entry(from).or_insert(Edge::SkipRange);
                }
            }
        }
        if descends {
            for from in 0..sources.len() {
                let superseded = named.routes(from, |_| Some(0));
                (0..sources.len()).filter(|to| superseded[*to].is_some()).for_each(|to| _ = sources[to].remove(&from));
            }
        }
        Graph { sources, ..named }
    }
}

impl<'a> Graph<'a> {
    /// Oldest first.
    pub fn bundles(&self) -> &[&'a Arc<Bundle>] {
        &self.bundles
    }

    pub fn position(&self, bundle: &str) -> Option<usize> {
        self.positions.get(bundle).copied()
    }

    /// Every step, as `(from, to, how)`.
    pub fn edges(&self) -> impl Iterator<Item = (usize, usize, Edge)> {
        let into = |to: usize| self.sources[to].iter().map(move |(from, edge)| (*from, to, *edge));
        (0..self.bundles.len()).flat_map(into)
    }

    /// For each bundle, whether upgrades lead from it to `target`.
    pub fn reaches(&self, target: usize) -> Vec<bool> {
        self.routes(target, |_| Some(0)).iter().map(Option::is_some).collect()
    }

    pub(crate) fn has_edge(&self, from: usize, to: usize) -> bool {
        self.sources[to].contains_key(&from)
    }

    /// For each bundle, the next stop on its cheapest way to `target`.
    ///
    /// `toll` is the price of stopping at a bundle, or `None` where the bundle may not be used.
    pub(crate) fn routes(&self, target: usize, toll: impl Fn(usize) -> Option<usize>) -> Vec<Option<usize>> {
        let mut routes: Vec<Option<usize>> = vec![None; self.bundles.len()];
        routes[target] = Some(target);
        // The cheapest stop is taken first, and of equally cheap ones the newest.
        let mut pending = BinaryHeap::from([(Reverse(0), target)]);
        while let Some((Reverse(cost), next)) = pending.pop() {
            for &from in self.sources[next].keys() {
                if let (None, Some(toll)) = (routes[from], toll(from)) {
                    routes[from] = Some(next);
                    pending.push((Reverse(cost + toll), from));
                }
            }
        }
        routes
    }

    /// The bundle that all of `members` can be upgraded to: one of them if possible, else the oldest that will do.
    pub(crate) fn summit(&self, members: &[usize]) -> Option<usize> {
        let mut own = members.to_vec();
        own.sort_unstable_by(|a, b| b.cmp(a));
        let others = (0..self.bundles.len()).filter(|at| !members.is_empty() && !members.contains(at));
        own.into_iter().chain(others).find(|candidate| {
            let reaches = self.reaches(*candidate);
            members.iter().all(|member| reaches[*member])
        })
    }
}
