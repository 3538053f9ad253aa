//! What an Extension's status says of the versions to come. Nothing here does I/O.

use std::collections::BTreeMap;

use ferry_olm::catalog::Package;
use ferry_olm::range::Version;

use super::offer::{View, catalog_problem};
use super::solution::{Solution, followed_channels};
use crate::api::{AvailableUpdate, ObjectId, Problem, Revision};
use crate::catalog::Known;

impl<'a> View<'a> {
    fn package(&self) -> Option<&'a Package> {
        self.home()?.1.content.as_ref()?.catalog.packages.get(&self.facts.standing()?.package)
    }

    /// The Extensions that it needs, and that someone has deleted.
    fn leaving_providers(&self, solution: &Solution) -> Vec<Problem> {
        let is_deleted = |name: &&String| {
            self.world.extensions.get(*name).is_some_and(|it| it.metadata.deletion_timestamp.is_some())
        };
        let message = "it was deleted, and runs only for as long as it is needed.";
        let used = solution.ties.uses.get(self.name).into_iter().flatten().filter(is_deleted);
        used.map(|name| Problem::new("DependencyDeleted", message).on(ObjectId::ferry("Extension", name))).collect()
    }

    /// What keeps updates away, or is about to go.
    pub fn warnings(&self, solution: &Solution) -> Vec<Problem> {
        let Some(installed) = self.facts.standing().filter(|_| self.facts.spec.package.is_some()) else {
            return Vec::new();
        };
        let lost = |what: String| Some(Problem::new("NoUpdates", format!("{what}, so no updates come.")));
        let channels = followed_channels(self.facts.spec, Some(installed));
        let source = match (self.home(), self.package()) {
            (Some(home), _) if home.1.problem.is_some() => Some(catalog_problem(home)),
            (Some((name, _)), None) => lost(format!("Catalog {name} no longer has the package")),
            (Some((name, _)), Some(package)) => channels
                .iter()
                .find(|channel| !package.channels.contains_key(*channel))
                .and_then(|channel| lost(format!("Catalog {name} has no channel {channel} to follow"))),
            (None, _) => {
                let has_it = |known: &Known| {
                    known.content.as_ref().is_some_and(|it| it.catalog.packages.contains_key(&installed.package))
                };
                lost("no Catalog has the package".to_owned())
                    .filter(|_| !self.catalogs().iter().any(|(_, known)| has_it(known)))
            }
        };
        let against = [self.held(solution), self.passed_over(), source];
        against.into_iter().flatten().chain(self.leaving_providers(solution)).collect()
    }

    pub fn available_updates(&self) -> Vec<AvailableUpdate> {
        let installed = self.facts.record.installed.as_ref().and_then(Revision::catalog_entry);
        let (Some(package), Some(installed)) = (self.package(), installed) else { return Vec::new() };
        let mut versions = BTreeMap::<&Version, Vec<String>>::new();
        for channel in package.channels.values() {
            for bundle in package.upgrades(channel, &installed) {
                versions.entry(&bundle.version).or_default().push(channel.name.clone());
            }
        }
        versions
            .into_iter()
            .rev()
            .map(|(version, channels)| AvailableUpdate { version: version.to_string(), channels })
            .collect()
    }

    pub fn deprecations(&self) -> Option<Vec<String>> {
        let (notices, installed) = (&self.package()?.deprecations, self.facts.record.installed.as_ref()?);
        let channels = followed_channels(self.facts.spec, Some(installed));
        let of_channels = channels.iter().filter_map(|channel| notices.channels.get(channel));
        Some(notices.package.iter().chain(of_channels).chain(notices.bundles.get(&installed.bundle)).cloned().collect())
    }
}
