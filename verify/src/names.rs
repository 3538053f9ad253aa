//! Objects of one name in the bundles of several packages.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ferry_olm::claims::{Claim, ObjectName, is_optional};
use ferry_olm::facts::Cluster;
use ferry_report::{Code, Finding, some_of};

use crate::bundle::{Judged, closure, dependants};

/// The names over which each set of packages clashes.
type Groups<'a> = BTreeMap<BTreeSet<String>, Vec<&'a ObjectName>>;

/// Only the claims to names that more than one package has, by the position of the bundle.
pub(crate) struct Names {
    claims: Vec<Vec<Claim>>,
    /// The bundles whose installs have any of those.
    concerned: BTreeSet<usize>,
    cluster: Cluster,
}

impl Names {
    pub fn new(all: &[Judged], cluster: &Cluster) -> Self {
        let mut packages = HashMap::<_, BTreeSet<_>>::new();
        for bundle in all {
            claims(bundle).for_each(|it| _ = packages.entry(&it.name).or_default().insert(&bundle.verdict.package));
        }
        let contested = |bundle| Vec::from_iter(claims(bundle).filter(|it| packages[&it.name].len() > 1).cloned());
        let claims = Vec::from_iter(all.iter().map(contested));
        let concerned = dependants(all, (0..all.len()).filter(|at| !claims[*at].is_empty()));
        Self { claims, concerned, cluster: *cluster }
    }

    /// The installer skips an optional object where its API is missing.
    fn is_surely_applied(&self, claim: &Claim) -> bool {
        !is_optional(&claim.name.group) || self.cluster.serves(&claim.name.group)
    }

    /// The installer puts a bundle's dependencies into its namespace.
    pub fn within_install(&self, all: &[Judged], at: usize) -> Option<Finding> {
        if all[at].skips_dependencies || all[at].providers.is_empty() || !self.concerned.contains(&at) {
            return None;
        }
        let members = closure(all, [at]);
        let causes = self.clashes(all, &members, &members);
        let message = format!("{} will not install together with its dependencies", all[at].label());
        let hint = "select other versions; or if the object is in a namespace, list both packages, set \
                    `skipDependencies`, and give each Extension a namespace of its own";
        (!causes.is_empty()).then(|| Finding::warning(Code::NameClash, message).some_causes(causes, 8).hint(hint))
    }

    /// The new version's dependencies are applied while the old version runs, and the old one's go only after it.
    pub fn within_step(&self, all: &[Judged], from: usize, to: usize) -> Option<Finding> {
        if all[to].skips_dependencies || !self.concerned.contains(&from) || !self.concerned.contains(&to) {
            return None;
        }
        let (before, after) = (closure(all, [from]), closure(all, [to]));
        // What clashes within either install is reported as that.
        let known = self.clashes(all, &after, &after);
        let stays = |at: &usize| after.iter().any(|it| all[*it].verdict.package == all[*at].verdict.package);
        let dropped = before.iter().copied().filter(|at| !stays(at)).collect();
        let causes = &self.clashes(all, &[from].into(), &after) | &self.clashes(all, &dropped, &after);
        let message = format!("the update from {} to {} would be held for good", all[from].label(), all[to].label());
        let hint = "stay below that version with `maxVersion`; or to remove the operator with `KeepData` and install it \
                    again, mirror the new version in a stream of its own";
        (known.is_empty() && !causes.is_empty())
            .then(|| Finding::error(Code::UpdateClash, message).some_causes(causes, 8).hint(hint))
    }

    /// A line for each object that a bundle of `ours` and one of another package in `theirs` cannot both have.
    fn clashes(&self, all: &[Judged], ours: &BTreeSet<usize>, theirs: &BTreeSet<usize>) -> BTreeSet<String> {
        let holders = self.holders(ours.iter().copied());
        let mut lines = BTreeSet::new();
        for (at, claim) in theirs.iter().flat_map(|at| self.claims[*at].iter().map(move |claim| (*at, claim))) {
            let others = holders.get(&claim.name).into_iter().flatten().filter(|_| self.is_surely_applied(claim));
            for (other, _) in others.filter(|(other, its)| !is_one_package(all, at, *other) && claim.clashes_with(its))
            {
                let (first, second) = (all[at.min(*other)].label(), all[at.max(*other)].label());
                let how = if claim.content.is_some() { "different ones" } else { "it, which cannot be shared" };
                lines.insert(format!("{}: {first} and {second} ship {how}", claim.name));
            }
        }
        lines
    }

    fn holders(&self, bundles: impl Iterator<Item = usize>) -> BTreeMap<&ObjectName, Vec<(usize, &Claim)>> {
        let mut holders = BTreeMap::<_, Vec<_>>::new();
        bundles
            .for_each(|at| self.claims[at].iter().for_each(|it| holders.entry(&it.name).or_default().push((at, it))));
        holders
    }

    /// Warns of packages that install alone and get in one another's way, and notes that in their verdicts.
    pub fn alternatives(&self, all: &mut [Judged]) -> Vec<Finding> {
        let mut groups = [(); 3].map(|()| BTreeMap::<_, Vec<_>>::new());
        for (name, holders) in self.holders(0..all.len()) {
            let (mut anywhere, mut in_one_namespace) = (BTreeSet::new(), BTreeSet::new());
            // A name in a namespace matters less, so history is not compared for it.
            let holders =
                Vec::from_iter(holders.iter().filter(|(at, it)| !it.is_namespaced || all[*at].verdict.chosen));
            for ((at, claim), (other, its)) in holders.iter().flat_map(|one| holders.iter().map(move |it| (*one, *it)))
            {
                if is_one_package(all, *at, *other) {
                    continue;
                }
                if claim.clashes_across_namespaces(its) {
                    let name = all[*other].verdict.name.clone();
                    all[*at].verdict.alternatives.extend(self.is_surely_applied(claim).then_some(name));
                    anywhere.insert(all[*at].verdict.package.clone());
                } else if claim.clashes_with(its) {
                    in_one_namespace.insert(all[*at].verdict.package.clone());
                }
            }
            for (group, packages) in [(usize::from(!name.is_crd()), anywhere), (2, in_one_namespace)] {
                groups[group].entry(packages).or_default().push(name);
            }
        }
        let kinds = [
            (Code::CrdClash, "some packages ship the same CRD, so one cluster cannot have them both"),
            (
                Code::NameShared,
                "some packages ship different objects of one name, so one cluster cannot have them both",
            ),
            (
                Code::NameShared,
                "some packages ship different objects of one name, so each needs a namespace of its own",
            ),
        ];
        let warning = |((code, message), groups): ((Code, &str), Groups)| {
            let groups = groups.into_iter().filter(|(packages, _)| !packages.is_empty());
            let lines = groups.map(|(packages, names)| format!("{} ship {}", some_of(packages, 8), some_of(names, 2)));
            Some(Finding { causes: lines.collect(), ..Finding::warning(code, message) })
                .filter(|it| !it.causes.is_empty())
        };
        kinds.into_iter().zip(groups).filter_map(warning).collect()
    }
}

fn claims<'a>(bundle: &'a Judged) -> impl Iterator<Item = &'a Claim> {
    bundle.facts.iter().flat_map(|facts| &facts.claims)
}

fn is_one_package(all: &[Judged], one: usize, other: usize) -> bool {
    all[one].verdict.package == all[other].verdict.package
}
