//! Hands a [`Problem`] to resolvo.
//!
//! Each node is a solvable and also a version set of its own, so a requirement is simply a list of nodes, best first.
//! "One provider of an API" is a made-up package with a version for each real package that provides it.

use std::any::Any;
use std::cell::Cell;
use std::collections::HashMap;
use std::fmt::Display;

use resolvo::{
    Candidates, Condition, ConditionId, ConditionalRequirement, DenseIndex, Dependencies, DependencyProvider, Interner,
    KnownDependencies, NameId, SolvableId, Solver, SolverCache, StringId, UnsolvableOrCancelled, VersionSetId,
    VersionSetUnionId,
};

use super::problem::{Fact, Node, Problem};

/// Resolution is NP-complete, but real problems take a few rounds of propagation for each fact. Those are free.
const FREE_ROUNDS: usize = 10;
/// The further rounds that one group of packages gets, over all of its runs.
pub(super) const BUDGET: usize = 10_000;

impl Problem<'_> {
    /// The nodes of the best solution under `facts`. `None` if there is none, or none within the budget.
    pub fn solve(&self, facts: &[Fact]) -> Option<Vec<Node>> {
        let unbound = |fact: &Fact| match *fact {
            Fact::Wanted(member) => self.members[member].nodes.first().copied(),
            _ => None,
        };
        if let Some(best) = facts.iter().map(unbound).collect::<Option<Vec<Node>>>() {
            return Some(best);
        }
        let mut encoding = Encoding::default();
        let mut root = Vec::new();
        for fact in facts {
            match *fact {
                Fact::Wanted(member) => root.push(encoding.require(self, &self.members[member].nodes)?),
                Fact::Pinned(node) => root.push(encoding.require(self, &[node])?),
                Fact::Need(need) => {
                    let requirement = encoding.require(self, &self.needs[need].providers);
                    self.needs[need].holders.iter().for_each(|node| encoding.bind(self, *node, requirement));
                }
                Fact::OneProvider(api) => {
                    let (name, mut versions) = (encoding.add_name(), HashMap::new());
                    for &node in &self.contested[api].1 {
                        let added = Some(self.package(node)).filter(|package| self.seat(package).is_none());
                        let version = *versions.entry(added).or_insert_with(|| encoding.add_solvable(name, None));
                        encoding.bind(self, node, Some(VersionSetId::from_index(version).into()));
                    }
                }
            }
        }
        encoding.rounds_left.set(FREE_ROUNDS * (facts.len() + 20) + self.budget.get());
        let mut solver = Solver::new(encoding);
        let solution = solver.solve(resolvo::Problem::new().requirements(root));
        self.budget.update(|budget| budget.min(solver.provider().rounds_left.get()));
        self.given_up.update(|runs| runs + usize::from(matches!(solution, Err(UnsolvableOrCancelled::Cancelled(_)))));
        Some(solution.ok()?.into_iter().filter_map(|solvable| solver.provider().nodes[solvable.to_index()]).collect())
    }
}

#[derive(Default)]
struct Encoding<'a> {
    packages: HashMap<&'a str, usize>,
    solvables: HashMap<Node, usize>,
    /// The node of each solvable, unless it is made up.
    nodes: Vec<Option<Node>>,
    /// The solvables of each name.
    names: Vec<Vec<SolvableId>>,
    /// The name of each solvable.
    name_of: Vec<NameId>,
    /// The requirements of each solvable. `None` is one that nothing meets.
    requires: Vec<Vec<Option<ConditionalRequirement>>>,
    unions: Vec<Vec<VersionSetId>>,
    rounds_left: Cell<usize>,
}

impl<'a> Encoding<'a> {
    fn add_name(&mut self) -> usize {
        self.names.push(Vec::new());
        self.names.len() - 1
    }

    fn add_solvable(&mut self, name: usize, node: Option<Node>) -> usize {
        self.nodes.push(node);
        self.names[name].push(SolvableId::from_index(self.name_of.len()));
        self.name_of.push(NameId::from_index(name));
        self.requires.push(Vec::new());
        self.name_of.len() - 1
    }

    /// Nodes are added as facts mention them, so a small group costs little in a large problem.
    fn solvable(&mut self, problem: &Problem<'a>, node: Node) -> usize {
        if let Some(known) = self.solvables.get(&node) {
            return *known;
        }
        let name = self.packages.get(problem.package(node)).copied().unwrap_or_else(|| self.add_name());
        let solvable = self.add_solvable(name, Some(node));
        self.packages.insert(problem.package(node), name);
        self.solvables.insert(node, solvable);
        solvable
    }

    fn require(&mut self, problem: &Problem<'a>, any_of: &[Node]) -> Option<ConditionalRequirement> {
        (!any_of.is_empty()).then(|| {
            let sets = any_of.iter().map(|node| VersionSetId::from_index(self.solvable(problem, *node))).collect();
            self.unions.push(sets);
            VersionSetUnionId::from_index(self.unions.len() - 1).into()
        })
    }

    fn bind(&mut self, problem: &Problem<'a>, node: Node, requirement: Option<ConditionalRequirement>) {
        let solvable = self.solvable(problem, node);
        self.requires[solvable].push(requirement);
    }
}

/// Failures are explained from the facts, so resolvo's own wording is never shown.
impl Interner for Encoding<'_> {
    type NameId = NameId;
    type SolvableId = SolvableId;

    fn display_solvable(&self, solvable: SolvableId) -> impl Display + '_ {
        solvable.to_index()
    }

    fn display_name(&self, name: NameId) -> impl Display + '_ {
        name.to_index()
    }

    fn display_version_set(&self, set: VersionSetId) -> impl Display + '_ {
        set.to_index()
    }

    fn display_string(&self, _: StringId) -> impl Display + '_ {
        "a dependency has no provider"
    }

    fn version_set_name(&self, set: VersionSetId) -> NameId {
        self.name_of[set.to_index()]
    }

    fn solvable_name(&self, solvable: SolvableId) -> NameId {
        self.name_of[solvable.to_index()]
    }

    fn version_sets_in_union(&self, union: VersionSetUnionId) -> impl Iterator<Item = VersionSetId> {
        self.unions[union.to_index()].iter().copied()
    }

    fn resolve_condition(&self, _: ConditionId) -> Condition {
        unreachable!("no requirement has a condition")
    }
}

impl DependencyProvider for Encoding<'_> {
    async fn filter_candidates(&self, candidates: &[SolvableId], set: VersionSetId, inverse: bool) -> Vec<SolvableId> {
        candidates.iter().copied().filter(|solvable| (solvable.to_index() == set.to_index()) != inverse).collect()
    }

    async fn get_candidates(&self, name: NameId) -> Option<Candidates> {
        Some(Candidates { candidates: self.names[name.to_index()].clone(), ..Candidates::default() })
    }

    async fn sort_candidates(&self, _: &SolverCache<Self>, _: &mut [SolvableId]) {}

    async fn get_dependencies(&self, solvable: SolvableId) -> Dependencies {
        match self.requires[solvable.to_index()].iter().copied().collect() {
            Some(requirements) => Dependencies::Known(KnownDependencies { requirements, constrains: Vec::new() }),
            None => Dependencies::Unknown(StringId(0)),
        }
    }

    fn should_cancel_with_value(&self) -> Option<Box<dyn Any>> {
        self.rounds_left.update(|left| left.saturating_sub(1));
        (self.rounds_left.get() == 0).then(|| Box::new(()) as Box<dyn Any>)
    }
}
