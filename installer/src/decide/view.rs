//! One Extension in its cluster: the Catalogs that it may use, and what they have for it.

use std::collections::BTreeMap;

use ferry_olm::catalog::Package;
use ferry_olm::range::Version;

use super::catalogs::{self, CatalogState};
use super::joint;
use super::snapshot::{Operator, Snapshot};
use super::spec::{self, followed_channels, limits};
use super::step::ExtensionState;
use crate::api::{Extension, ObjectId, Problem, Reason, Revision};

pub struct View<'a> {
    pub snapshot: &'a Snapshot,
    pub name: &'a str,
    pub extension: &'a Extension,
    pub state: ExtensionState<'a>,
}

impl<'a> View<'a> {
    pub fn new(snapshot: &'a Snapshot, name: &'a str, extension: &'a Extension) -> Self {
        let state = ExtensionState { joint: joint::of(snapshot, name), ..snapshot.state(name, extension) };
        Self { snapshot, name, extension, state }
    }

    pub fn is_deleted(&self) -> bool {
        self.extension.metadata.deletion_timestamp.is_some()
    }

    /// `spec.bundle`, if the next step depends on what that image holds.
    pub fn bundle_to_read(&self) -> Option<&'a str> {
        let spec = self.state.spec;
        let is_known = self.state.standing().is_some_and(|it| it.chosen_by == spec::choice(spec));
        let may_step =
            !spec.paused && !self.is_deleted() && spec::refusal(spec, self.snapshot.requires_account).is_none();
        spec.bundle.as_deref().filter(|_| !is_known && may_step)
    }

    /// The operator that OLM runs in place of this Extension, which has installed nothing yet.
    pub fn rival(&self) -> Option<&'a Operator> {
        let package = self.state.spec.package.as_ref().filter(|_| self.state.standing().is_none())?;
        let same = self.snapshot.olm.iter().filter(|operator| operator.bundle.package == *package);
        same.max_by_key(|operator| operator.namespace == self.state.spec.namespace)
    }

    /// The Catalog that it came from, while that exists and is allowed.
    pub fn home(&self) -> Option<(&'a String, &'a CatalogState)> {
        let (home, _) = catalogs::find(&self.snapshot.catalogs, self.state.standing()?.catalog.as_ref()?)?;
        self.allowed().into_iter().find(|(name, _)| *name == home)
    }

    fn allowed(&self) -> Vec<(&'a String, &'a CatalogState)> {
        catalogs::allowed(&self.snapshot.catalogs, &self.state.spec.catalogs)
    }

    /// The Catalogs that its next version may come from.
    pub fn catalogs(&self) -> Vec<(&'a String, &'a CatalogState)> {
        match self.home() {
            _ if self.state.spec.package.is_none() => Vec::new(),
            Some(home) => vec![home],
            None => self.allowed(),
        }
    }

    /// Whether a Catalog that has a say has yet to be loaded for the first time.
    pub fn is_too_early(&self) -> bool {
        self.catalogs().iter().any(|(_, known)| known.is_loading)
    }

    /// The Catalog that its updates come from: its own, or with that gone, the first that has its package.
    pub fn source(&self) -> Option<(&'a String, &'a CatalogState)> {
        self.home().or_else(|| self.catalogs().into_iter().find(|(_, known)| self.package_in(known).is_some()))
    }

    pub fn package_in<'k>(&self, known: &'k CatalogState) -> Option<&'k Package> {
        known.content.as_ref()?.catalog.packages.get(&self.state.standing()?.package)
    }

    pub fn package(&self) -> Option<&'a Package> {
        self.package_in(self.source()?.1)
    }

    /// Why the first such version on the Extension's way is passed over.
    pub fn passed_over(&self) -> Option<Problem> {
        let (spec, standing) = (self.state.spec, self.state.standing());
        let (range, installed) = (limits(spec).ok()?.0, standing.and_then(Revision::catalog_entry));
        let (channels, mut later) = (followed_channels(spec, standing), BTreeMap::new());
        for content in self.catalogs().into_iter().filter_map(|(_, known)| known.content.as_ref()) {
            let Some(package) = content.catalog.packages.get(spec.package.as_ref()?) else { continue };
            let names = if channels.is_empty() { std::slice::from_ref(&package.default_channel) } else { &channels };
            let offered = names.iter().filter_map(|it| package.channels.get(it)).flat_map(|it| package.bundles_in(it));
            let offered = offered.filter(|it| installed.as_ref().is_none_or(|own| it.version > own.version));
            later.extend(offered.map(|it| (&it.version, it)));
        }
        let is_wanted = |version| range.as_ref().is_none_or(|range| range.contains(version));
        let goal = *later.keys().rfind(|version| is_wanted(version))?;
        // An update may have to pass through versions outside the range.
        let mut on_the_way =
            later.range::<&Version, _>(..=goal).filter(|(version, _)| installed.is_some() || is_wanted(version));
        on_the_way.find_map(|(_, bundle)| self.snapshot.too_old_for(bundle))
    }
}

pub fn catalog_problem((name, known): (&String, &CatalogState)) -> Problem {
    let why = known.problem.as_ref().map_or("it is still being loaded.".to_owned(), Problem::to_string);
    Problem::new(Reason::CatalogNotReady, why).on(ObjectId::ferry("Catalog", name))
}
