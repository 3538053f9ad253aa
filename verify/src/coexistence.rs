//! Warnings about packages that each install alone, but get in one another's way in one cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferry_archive::lock::Lock;
use ferry_olm::catalog::Bundle;
use ferry_olm::resolve::{Member, Resolver};
use ferry_report::{Code, Finding, some_of};

/// A warning for each package that installs alone, but whose dependencies cannot be met beside those of the others.
pub(crate) fn incompatible<'a>(
    resolver: &Resolver<'_>,
    bundles: impl Iterator<Item = &'a Arc<Bundle>>,
) -> Vec<Finding> {
    let needy: BTreeSet<_> = bundles.filter(|bundle| !bundle.requires.is_empty()).map(|b| &b.package).collect();
    let mut members: Vec<_> = needy.into_iter().map(Member::new).collect();
    let mut conflicts = resolver.resolve(&members).conflicts;
    let refused = BTreeSet::from_iter(conflicts.iter().map(|(at, _)| members[*at].package.clone()));
    let (all, alone) = (members.len(), |member: &Member| resolver.resolve(std::slice::from_ref(member)).conflicts);
    members.retain(|member| !refused.contains(&member.package) || alone(member).is_empty());
    if members.len() < all {
        conflicts = resolver.resolve(&members).conflicts;
    }
    let clash = |(position, finding): (usize, Finding)| Finding {
        causes: finding.causes,
        ..Finding::warning(
            Code::DependencyClash,
            format!("`{}` installs alone, but not in one cluster with all the others", members[position].package),
        )
    };
    conflicts.into_iter().map(clash).collect()
}

/// One warning, with a line for each group of catalogs that offer the same packages.
pub(crate) fn offered_twice(lock: &Lock) -> Option<Finding> {
    let mut offers = BTreeMap::<_, BTreeSet<_>>::new();
    for (position, catalog) in lock.catalogs.iter().enumerate() {
        catalog.bundles.iter().for_each(|bundle| _ = offers.entry(&bundle.package).or_default().insert(position));
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (package, catalogs) in offers.into_iter().filter(|(_, catalogs)| catalogs.len() > 1) {
        groups.entry(catalogs).or_default().push(format!("`{package}`"));
    }
    let causes = groups.iter().map(|(catalogs, packages)| {
        let catalogs = catalogs.iter().map(|position| &lock.catalogs[*position].reference);
        format!("{} in {}", some_of(packages, 8), some_of(catalogs, 4))
    });
    let finding = Finding::warning(Code::PackageTwice, "some packages cross in more than one catalog").hint(
        "a cluster that has both takes the first by priority and name, whatever the versions; `catalogs` on the \
         Extension chooses",
    );
    (!groups.is_empty()).then(|| Finding { causes: causes.collect(), ..finding })
}
