//! Keeps a version with its Catalog when that gets another name or another registry. Nothing here does I/O.

use std::collections::BTreeMap;

use crate::api::{Access, ExtensionSpec, Record, Revision};
use crate::catalog::{Known, succession};
use crate::mirrors;

type Catalogs = BTreeMap<String, Known>;

impl Revision {
    /// A version keeps its digests, but its Catalog says where they are found today. If that has gone, so does any
    /// other that has the same bundle.
    pub(super) fn follow_catalog(&mut self, catalogs: &Catalogs, spec: &ExtensionSpec) {
        let Some(name) = &self.catalog else { return };
        let has_it = |(_, known): &(&String, &Known)| {
            let bundle = known.content.as_ref().and_then(|it| it.catalog.bundle(&self.package, &self.bundle));
            bundle.is_some_and(|bundle| self.is_build(&bundle.image) == Some(true))
        };
        let source = succession::find(catalogs, name);
        let source = source.or_else(|| succession::allowed(catalogs, &spec.catalogs).into_iter().find(has_it));
        if let Some((_, known)) = source.filter(|(_, known)| known.content.is_some() && known.problem.is_none()) {
            self.move_to(known.spec.access.clone());
        }
    }

    /// A change obeys the policy that its Catalog names today, even while that Catalog cannot be loaded.
    pub(super) fn follow_policy(&mut self, catalogs: &Catalogs) {
        let home = self.catalog.as_ref().and_then(|name| succession::find(catalogs, name));
        if let Some((_, known)) = home.filter(|(_, known)| known.content.is_some() || known.problem.is_some()) {
            self.access.signature_policy.clone_from(&known.spec.access.signature_policy);
        }
    }

    pub(super) fn move_to(&mut self, mut access: Access) {
        let names = Vec::from_iter(self.images.keys().chain([&self.image]).filter_map(|it| mirrors::parse(it).ok()));
        access.mirrors.extend(mirrors::still_needed(&self.access.mirrors, &access.mirrors, &names));
        self.access = access;
    }

    /// Whether `image` is this version's bundle. `None` if it is named by a tag.
    pub(super) fn is_build(&self, image: &str) -> Option<bool> {
        Some(mirrors::parse(image).ok()?.digest()? == mirrors::parse(&self.image).ok()?.digest()?)
    }
}

impl Record {
    /// Names the Catalogs by their names of today. The versions that do not run also follow them at once.
    pub(super) fn follow_catalogs(&mut self, catalogs: &Catalogs, spec: &ExtensionSpec) {
        self.history.iter_mut().for_each(|earlier| earlier.follow_catalog(catalogs, spec));
        let all = self.installed.iter_mut().chain(&mut self.target).chain(&mut self.history);
        for name in all.filter_map(|revision| revision.catalog.as_mut()) {
            // One that cannot be loaded may be a mistake, and be deleted again.
            if let Some((heir, _)) = succession::find(catalogs, name).filter(|(_, known)| known.content.is_some()) {
                name.clone_from(heir);
            }
        }
    }
}
