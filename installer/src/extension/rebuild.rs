//! A bundle that its publisher has built again under the same name, as for a security fix. The upgrade graph has no
//! edge for that. Nothing here does I/O.

use ferry_olm::range::parse_lenient_version;

use super::offer::{View, revision_of};
use super::solution::{Solution, limits};
use super::step::{self, Offer};
use crate::api::{Problem, Revision, UpdatePolicy};

impl View<'_> {
    /// The Catalog's build of the installed version, if that is one that has not run here before.
    fn rebuild(&self) -> Option<Revision> {
        let (installed, (catalog, known)) = (self.facts.record.installed.as_ref()?, self.source()?);
        let content = known.content.as_ref()?;
        let bundle = content.catalog.bundle(&installed.package, &installed.bundle)?;
        let mut builds = self.facts.record.history.iter().chain([installed]);
        let is_new = builds.all(|build| build.is_build(&bundle.image) == Some(false));
        (is_new && self.world.too_old_for(bundle).is_none()).then(|| Revision {
            catalog: Some(catalog.clone()),
            catalog_digest: Some(content.digest.to_string()),
            default_channel: installed.default_channel.clone(),
            access: known.spec.access.clone(),
            ..revision_of(bundle)
        })
    }

    /// The approval that installed the first build does not count for the next.
    fn may_rebuild(&self, rebuild: &Revision) -> bool {
        let (spec, installed) = (self.facts.spec, self.facts.record.installed.as_ref());
        let approved = limits(spec).ok().and_then(|(_, approved)| approved);
        spec.updates.policy == UpdatePolicy::Automatic
            || approved >= parse_lenient_version(&rebuild.version).ok()
                && installed.is_some_and(|it| it.chosen_by != step::choice(spec))
    }

    pub(super) fn offer_rebuild(&self, solution: &Solution) -> Offer {
        let rebuild = self.rebuild().filter(|it| self.may_rebuild(it));
        rebuild.map_or(Offer::Stay, |rebuild| self.offer_bundle(solution, rebuild))
    }

    pub(super) fn awaited_rebuild(&self) -> Option<Problem> {
        let Revision { version, catalog, .. } = self.rebuild().filter(|it| !self.may_rebuild(it))?;
        let field = self.facts.spec.field_to_ask_anew(&version);
        let advice = field.map_or("unset spec.version".to_owned(), |field| format!("set spec.{field} to {version}"));
        let message = format!("Catalog {} has a new build of {version}. To take it, {advice}.", catalog?);
        Some(Problem::new("Rebuilt", message))
    }
}
