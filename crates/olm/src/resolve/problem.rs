//! The bundles that members can lead to, and the rules between them, as plain numbered lists.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use petgraph::unionfind::UnionFind;

use super::offers::Offer;
use super::{Dependencies, Member, Movement, Resolver, Standing};
use crate::catalog::{Dependency, Gvk};

/// A position in [`Problem::nodes`].
pub(super) type Node = usize;

/// A rule that can be switched off, to learn which rules clash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fact {
    /// This entry of [`Problem::needs`] holds.
    Need(usize),
    /// This entry of [`Problem::contested`] has one provider, all members counting as one.
    OneProvider(usize),
    /// This entry of [`Problem::members`] is in the solution.
    Wanted(usize),
    /// This node is in the solution.
    Pinned(Node),
}

#[derive(Default)]
pub(super) struct Problem<'a> {
    /// By package.
    pub members: Vec<Seat<'a>>,
    pub nodes: Vec<Offer<'a>>,
    pub needs: Vec<Need<'a>>,
    /// The APIs that an added package would share with another package, each with its providers.
    pub contested: Vec<(&'a Gvk, Vec<Node>)>,
    /// The rounds that the solver has left for a hard search.
    pub budget: Cell<usize>,
    /// How many of its runs have ended at their limit rather than with an answer.
    pub given_up: Cell<usize>,
}

pub(super) struct Seat<'a> {
    /// Its position among the caller's members.
    pub position: usize,
    pub member: &'a Member,
    /// Best first. Those of an installed member end with `stay`.
    pub nodes: Vec<Node>,
    pub stay: Option<Node>,
}

/// One dependency, shared by the versions of a package that state it.
pub(super) struct Need<'a> {
    pub dependency: &'a Dependency,
    pub holders: Vec<Node>,
    /// Best first.
    pub providers: Vec<Node>,
}

impl<'a> Problem<'a> {
    /// `members` come with their positions, are sorted by package and name each package once.
    /// `home` is the catalog that installed bundles count as their own, if they name none.
    pub fn new<'r: 'a>(resolver: &Resolver<'r>, members: &[(usize, &'a Member)], home: Option<usize>) -> Self {
        let mut problem = Self::default();
        for &(position, member) in members {
            let first = problem.nodes.len();
            if member.installed.is_none() || member.movement != Movement::Stay {
                problem.nodes.extend(resolver.options(member));
            }
            let stay = member.installed.as_ref().map(|installed| {
                problem.nodes.push(Offer { bundle: &installed.bundle, source: None, channel: None });
                problem.nodes.len() - 1
            });
            problem.members.push(Seat { position, member, nodes: (first..problem.nodes.len()).collect(), stay });
        }
        problem.add_needs(resolver, home);
        problem.add_contested();
        problem
    }

    pub fn package(&self, node: Node) -> &'a str {
        &self.nodes[node].bundle.package
    }

    pub fn seat(&self, package: &str) -> Option<&Seat<'a>> {
        self.members.binary_search_by(|seat| seat.member.package.as_str().cmp(package)).ok().map(|at| &self.members[at])
    }

    /// Whether the node is an installed bundle.
    pub fn stays(&self, node: Node) -> bool {
        self.nodes[node].source.is_none()
    }

    /// Follows dependencies from the members' nodes, adding nodes as it goes.
    fn add_needs<'r: 'a>(&mut self, resolver: &Resolver<'r>, home: Option<usize>) {
        let mut known_needs: HashMap<_, Vec<usize>> = HashMap::new();
        let mut known_nodes = HashMap::new();
        let mut holder = 0;
        while let Some(&Offer { bundle, source, .. }) = self.nodes.get(holder) {
            let member = self.seat(&bundle.package).map(|seat| seat.member);
            let ignores = member.is_some_and(|member| member.dependencies == Dependencies::Ignore);
            // As in OLM, a bundle may meet its own dependency.
            for dependency in bundle.requires.iter().filter(|test| !ignores && !resolver.passes(bundle, test)) {
                let siblings = known_needs.entry((bundle.package.as_str(), source)).or_default();
                if let Some(&shared) = siblings.iter().find(|need| self.needs[**need].dependency == dependency) {
                    self.needs[shared].holders.push(holder);
                    continue;
                }
                let mut providers = self.member_providers(resolver, dependency);
                let installed_from = member.and_then(|member| member.installed.as_ref()?.catalog.as_deref());
                let own = source.or(resolver.sources.iter().position(|s| Some(s.name) == installed_from)).or(home);
                for offer in self.added_providers(resolver, dependency, member, own) {
                    let key = (offer.source, offer.bundle.package.as_str(), offer.bundle.name.as_str());
                    providers.push(*known_nodes.entry(key).or_insert_with(|| {
                        self.nodes.push(offer);
                        self.nodes.len() - 1
                    }));
                }
                providers.retain(|node| self.package(*node) != bundle.package);
                siblings.push(self.needs.len());
                self.needs.push(Need { dependency, holders: vec![holder], providers });
            }
            holder += 1;
        }
    }

    fn member_providers(&self, resolver: &Resolver, dependency: &Dependency) -> Vec<Node> {
        let seats = match dependency {
            Dependency::Package { name, .. } => self.seat(name).map_or(&[][..], std::slice::from_ref),
            _ => &self.members,
        };
        let nodes = seats.iter().flat_map(|seat| &seat.nodes).copied();
        nodes.filter(|node| resolver.passes(self.nodes[*node].bundle, dependency)).collect()
    }

    /// The bundles of other packages than the members' that could be added to meet a dependency, best first.
    fn added_providers<'r>(
        &self,
        resolver: &Resolver<'r>,
        dependency: &Dependency,
        dependant: Option<&Member>,
        own_source: Option<usize>,
    ) -> Vec<Offer<'r>> {
        if dependant.is_some_and(|member| member.dependencies != Dependencies::Install) {
            return Vec::new();
        }
        let preference = |offer: &Offer| {
            let source = &resolver.sources[offer.source?];
            let standing = resolver.standing(offer);
            let is_allowed = self.seat(&offer.bundle.package).is_none()
                && dependant.is_none_or(|member| member.allows_catalog(source.name))
                && !matches!(standing, Standing::Barred(_));
            let default_channel = source.catalog.packages.get(&offer.bundle.package)?.default_channel.as_str();
            let catalog = (Reverse(source.priority), offer.source != own_source, source.name);
            is_allowed.then_some((standing != Standing::Preferred, catalog, offer.channel != Some(default_channel)))
        };
        let mut offers: Vec<_> =
            resolver.matching(dependency).iter().filter_map(|o| Some((preference(o)?, *o))).collect();
        offers.sort_by_key(|(preference, _)| *preference);
        offers.into_iter().map(|(_, offer)| offer).collect()
    }

    /// Only what is added has to keep clear of other packages' APIs. Two members that share one were both asked for,
    /// and it is for the installer to say who owns it.
    fn add_contested(&mut self) {
        let added = &self.nodes[self.members.iter().map(|seat| seat.nodes.len()).sum()..];
        let apis = added.iter().flat_map(|offer| &offer.bundle.provides);
        let mut providers: BTreeMap<&Gvk, Vec<Node>> = apis.map(|gvk| (&**gvk, Vec::new())).collect();
        for (node, offer) in self.nodes.iter().enumerate() {
            for gvk in &offer.bundle.provides {
                providers.entry(gvk).and_modify(|nodes| nodes.push(node));
            }
        }
        // APIs with the same providers make the same rule.
        let mut seen = HashSet::new();
        let is_shared = |nodes: &[Node]| nodes.iter().any(|node| self.package(*node) != self.package(nodes[0]));
        self.contested =
            providers.into_iter().filter(|(_, nodes)| is_shared(nodes) && seen.insert(nodes.clone())).collect();
    }

    /// All facts, split into groups that share no package and so can be solved apart.
    pub fn groups(&self) -> Vec<Vec<Fact>> {
        // A package stands as the last of its nodes.
        let packages: HashMap<_, _> = (0..self.nodes.len()).map(|node| (self.package(node), node)).collect();
        let mut tied = UnionFind::new(self.nodes.len() + self.members.len());
        let mut tie = |first: Node, others: &[Node]| {
            let first = packages[self.package(first)];
            others.iter().for_each(|other| _ = tied.union(first, packages[self.package(*other)]));
            first
        };
        let mut facts = Vec::new();
        facts.extend(self.needs.iter().enumerate().map(|(at, it)| (Fact::Need(at), tie(it.holders[0], &it.providers))));
        facts.extend(self.contested.iter().enumerate().map(|(at, (_, all))| (Fact::OneProvider(at), tie(all[0], all))));
        let mut members = Vec::from_iter(self.members.iter().enumerate());
        members.sort_by_key(|(_, seat)| seat.member.is_dependency);
        for (at, seat) in members {
            facts.push((Fact::Wanted(at), seat.nodes.first().map_or(self.nodes.len() + at, |node| tie(*node, &[]))));
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        facts.into_iter().for_each(|(fact, package)| groups.entry(tied.find_mut(package)).or_default().push(fact));
        groups.into_values().collect()
    }
}
