//! What the catalogs have on offer, and which of it passes a dependency's test.

use std::cell::{OnceCell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use super::{Candidate, Rule, Source};
use crate::catalog::{Bundle, Channel, Dependency, Gvk, Package};

/// Resolves against a set of catalogs. It remembers what it has looked up, so reuse it while they stay the same.
pub struct Resolver<'a> {
    pub(super) sources: Vec<Source<'a>>,
    /// Positions in `sources`, by priority and then by name.
    pub(super) order: Vec<usize>,
    standing: Option<&'a Judge<'a>>,
    providers: OnceCell<HashMap<&'a Gvk, BTreeSet<&'a str>>>,
    matches: RefCell<HashMap<String, Rc<[Offer<'a>]>>>,
    rules: RefCell<HashMap<String, Option<Rule>>>,
}

type Judge<'a> = dyn Fn(usize, &Bundle) -> Standing + 'a;

/// How welcome a bundle of a source is as a dependency.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Standing {
    /// Taken before any other, whatever its catalog or channel.
    Preferred,
    Normal,
    /// Never taken.
    Barred(Obstacle),
}

/// What stands in the way of a need, worded to follow "but", and what to do about it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Obstacle {
    pub reason: String,
    pub hint: String,
}

/// A [`Candidate`] that borrows.
#[derive(Debug, Clone, Copy)]
pub(super) struct Offer<'a> {
    pub bundle: &'a Arc<Bundle>,
    pub source: Option<usize>,
    pub channel: Option<&'a str>,
}

impl Offer<'_> {
    pub fn candidate(&self) -> Candidate {
        Candidate { bundle: self.bundle.clone(), source: self.source, channel: self.channel.map(str::to_owned) }
    }
}

impl<'a> Resolver<'a> {
    pub fn new(sources: impl IntoIterator<Item = Source<'a>>) -> Self {
        let sources: Vec<_> = sources.into_iter().collect();
        let mut order: Vec<_> = (0..sources.len()).collect();
        order.sort_by_key(|at| (Reverse(sources[*at].priority), sources[*at].name));
        let (matches, rules) = Default::default();
        Self { sources, order, standing: None, providers: OnceCell::new(), matches, rules }
    }

    pub(crate) fn with_standing(self, standing: &'a Judge<'a>) -> Self {
        Self { standing: Some(standing), ..self }
    }

    pub(super) fn standing(&self, offer: &Offer) -> Standing {
        self.standing.zip(offer.source).map_or(Standing::Normal, |(judge, source)| judge(source, offer.bundle))
    }

    /// Every offer of a package: by catalog, then by channel, then by rank.
    pub(super) fn offers(&self, name: &str) -> Vec<Offer<'a>> {
        let mut offers = Vec::new();
        for &source in &self.order {
            let Some(package) = self.sources[source].catalog.packages.get(name) else { continue };
            let mut seen = HashSet::new();
            let all = package.channels_by_preference().flat_map(|channel| ranked(source, package, channel));
            offers.extend(all.filter(|offer| seen.insert(offer.bundle.name.as_str())));
        }
        offers
    }

    /// The offers that pass a test: by package, then as [`Self::offers`] has them.
    pub(super) fn matching(&self, test: &Dependency) -> Rc<[Offer<'a>]> {
        let key = format!("{test:?}");
        if let Some(known) = self.matches.borrow().get(&key) {
            return known.clone();
        }
        let offers = self.scope(test).into_iter().flat_map(|package| self.offers(package));
        let matching: Rc<[Offer]> = offers.filter(|offer| self.passes(offer.bundle, test)).collect();
        self.matches.borrow_mut().insert(key, matching.clone());
        matching
    }

    /// The packages in which a bundle might pass.
    pub(super) fn scope<'t>(&self, test: &'t Dependency) -> BTreeSet<&'t str>
    where
        'a: 't,
    {
        let everything = || self.sources.iter().flat_map(|s| s.catalog.packages.keys()).map(String::as_str).collect();
        match test {
            Dependency::Package { name, .. } => [name.as_str()].into(),
            Dependency::Api(gvk) => self.providers().get(gvk).cloned().unwrap_or_default(),
            Dependency::All(tests) => {
                tests.iter().map(|test| self.scope(test)).min_by_key(BTreeSet::len).unwrap_or_else(everything)
            }
            Dependency::Any(tests) => tests.iter().flat_map(|test| self.scope(test)).collect(),
            Dependency::Explained { test, .. } => self.scope(test),
            Dependency::Invalid(_) => BTreeSet::new(),
            Dependency::Label(_) | Dependency::Cel(_) | Dependency::Not(_) => everything(),
        }
    }

    fn providers(&self) -> &HashMap<&'a Gvk, BTreeSet<&'a str>> {
        self.providers.get_or_init(|| {
            let mut providers: HashMap<_, BTreeSet<_>> = HashMap::new();
            for package in self.sources.iter().flat_map(|source| source.catalog.packages.values()) {
                // Versions share their APIs, and an address is quicker to compare than three names.
                let mut apis: Vec<_> = package.bundles.values().flat_map(|bundle| &bundle.provides).collect();
                apis.sort_unstable_by_key(|gvk| Arc::as_ptr(gvk));
                apis.dedup_by_key(|gvk| Arc::as_ptr(gvk));
                apis.into_iter().for_each(|gvk| _ = providers.entry(&**gvk).or_default().insert(package.name.as_str()));
            }
            providers
        })
    }

    /// Whether `bundle` meets a dependency.
    pub fn passes(&self, bundle: &Bundle, test: &Dependency) -> bool {
        match test {
            Dependency::Package { name, range } => bundle.package == *name && range.contains(&bundle.version),
            Dependency::Api(gvk) => bundle.provides.iter().any(|provided| **provided == *gvk),
            Dependency::Label(label) => bundle.property("olm.label").any(|value| {
                serde_json::from_str::<serde_json::Value>(value).is_ok_and(|value| value["label"] == **label)
            }),
            Dependency::Cel(text) => {
                let mut rules = self.rules.borrow_mut();
                let rule = rules.entry(text.clone()).or_insert_with(|| Rule::compile(text).ok());
                rule.as_ref().is_some_and(|rule| rule.holds(bundle))
            }
            Dependency::All(tests) => tests.iter().all(|test| self.passes(bundle, test)),
            Dependency::Any(tests) => tests.iter().any(|test| self.passes(bundle, test)),
            Dependency::Not(tests) => !tests.iter().any(|test| self.passes(bundle, test)),
            Dependency::Explained { test, .. } => self.passes(bundle, test),
            Dependency::Invalid(_) => false,
        }
    }
}

/// What may be installed from a channel, best first.
pub(super) fn ranked<'a>(source: usize, package: &'a Package, channel: &'a Channel) -> Vec<Offer<'a>> {
    let head = package.head(channel).map(|head| &head.name);
    let mut bundles = package.bundles_in(channel);
    // Unlike a deprecation message, this older property forbids an install.
    bundles.retain(|bundle| !bundle.is_forbidden());
    bundles.reverse();
    bundles.sort_by_key(|bundle| (package.deprecations.bundles.contains_key(&bundle.name), Some(&bundle.name) != head));
    bundles.into_iter().map(|bundle| Offer { bundle, source: Some(source), channel: Some(&channel.name) }).collect()
}
