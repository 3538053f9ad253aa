//! The Catalogs' content, and which Catalog stands for a name, given that one can take the place of others.
use std::collections::BTreeMap;
use std::sync::Arc;

use ferry_oci::{Digest, Reference};
use jiff::Timestamp;

use super::mirrors;
use crate::api::{Access, Catalog, CatalogSpec, ExtensionSpec, Problem, Record, Revision};

/// By name.
pub type Catalogs = BTreeMap<String, CatalogState>;

#[derive(Clone)]
pub struct Content {
    /// By digest.
    pub image: Reference,
    pub digest: Digest,
    pub catalog: Arc<ferry_olm::catalog::Catalog>,
    /// When it was first loaded.
    pub since: Timestamp,
    /// Why the blobs are not on disk. The model is enough to install.
    pub unspooled: Option<String>,
    pub accepted: TrustInputs,
    /// Whether the policy asked for its signature.
    pub is_signed: bool,
    /// The Catalog's `signaturePolicy` when it was accepted.
    pub policy_name: Option<String>,
}

/// All that the verdict on a catalog depends on, but for the signatures in the registry.
#[derive(Clone, PartialEq)]
pub struct TrustInputs {
    /// As the spec had it, with its tag. Its signatures are read from here.
    pub image: Reference,
    pub digest: Digest,
    pub policy: Option<Digest>,
    /// What the policy knows it by, which follows from the mirrors.
    pub names: Vec<Reference>,
}

/// A Catalog that exists.
#[derive(Clone, Default)]
pub struct CatalogState {
    pub uid: String,
    pub created: Option<Timestamp>,
    pub spec: CatalogSpec,
    pub content: Option<Content>,
    /// Why the content is not what the spec asks for.
    pub problem: Option<Problem>,
    /// Whether its first load is under way, and still worth waiting for.
    pub is_loading: bool,
}

impl CatalogState {
    pub fn of(catalog: &Catalog, content: Option<Content>, problem: Option<Problem>) -> Self {
        let uid = catalog.metadata.uid.clone().unwrap_or_default();
        let created = catalog.metadata.creation_timestamp.as_ref().map(|time| time.0);
        Self { uid, created, spec: catalog.spec.clone(), content, problem, is_loading: false }
    }
}

/// `all` without those that are replaced. Their names are then in the `spec.replaces` of the one that stands for them.
///
/// One that has never been loaded replaces none that exists, so that a wrong Catalog ends nobody's updates.
pub fn in_force(mut all: Catalogs) -> Catalogs {
    let mut heirs = Vec::from_iter(all.iter().filter(|(_, it)| it.content.is_some()).map(|(name, _)| name.clone()));
    // Of two that name each other, the newer stays.
    heirs.sort_by_key(|name| std::cmp::Reverse(all.get(name).and_then(|known| known.created)));
    for heir in heirs {
        let Some(mut known) = all.remove(&heir) else { continue };
        let mut pending = known.spec.replaces.clone();
        while let Some(name) = pending.pop() {
            let earlier = all.remove(&name).map(|replaced| replaced.spec.replaces).unwrap_or_default();
            known.spec.replaces.extend(earlier.iter().cloned());
            pending.extend(earlier);
        }
        all.insert(heir, known);
    }
    all
}

/// The Catalog of this name among those [`in_force`], or the one that has taken its place.
pub fn find<'a>(catalogs: &'a Catalogs, name: &str) -> Option<(&'a String, &'a CatalogState)> {
    let heirs = catalogs.iter().filter(|(_, known)| known.spec.replaces.iter().any(|it| it == name));
    catalogs.get_key_value(name).or_else(|| heirs.max_by_key(|(_, known)| (known.content.is_some(), known.created)))
}

/// The name that stands for `name` today.
pub fn current(catalogs: &Catalogs, name: &str) -> String {
    find(catalogs, name).map_or(name, |(current, _)| current).to_owned()
}

/// Those that an Extension's `spec.catalogs` allows, the most preferred first.
pub fn allowed<'a>(catalogs: &'a Catalogs, names: &[String]) -> Vec<(&'a String, &'a CatalogState)> {
    let names = Vec::from_iter(names.iter().map(|name| current(catalogs, name)));
    let mut allowed = Vec::from_iter(catalogs.iter().filter(|(name, _)| names.is_empty() || names.contains(name)));
    allowed.sort_by_key(|(_, known)| std::cmp::Reverse(known.spec.priority));
    allowed
}

impl Revision {
    /// A version keeps its digests, but its Catalog says where they are found today. If that has gone, so does any
    /// other that has the same bundle.
    pub fn follow_catalog(&mut self, catalogs: &Catalogs, spec: &ExtensionSpec) {
        let Some(name) = &self.catalog else { return };
        let has_it = |(_, known): &(&String, &CatalogState)| {
            let bundle = known.content.as_ref().and_then(|it| it.catalog.bundle(&self.package, &self.bundle));
            bundle.is_some_and(|bundle| self.is_build(&bundle.image) == Some(true))
        };
        let source = find(catalogs, name);
        let source = source.or_else(|| allowed(catalogs, &spec.catalogs).into_iter().find(has_it));
        if let Some((_, known)) = source.filter(|(_, known)| known.content.is_some() && known.problem.is_none()) {
            self.move_to(known.spec.access.clone());
        }
    }

    /// A change obeys the policy that its Catalog names today, even while that Catalog cannot be loaded.
    pub fn follow_policy(&mut self, catalogs: &Catalogs) {
        let home = self.catalog.as_ref().and_then(|name| find(catalogs, name));
        if let Some((_, known)) = home.filter(|(_, known)| known.content.is_some() || known.problem.is_some()) {
            self.access.signature_policy.clone_from(&known.spec.access.signature_policy);
        }
    }

    pub fn move_to(&mut self, mut access: Access) {
        let names = Vec::from_iter(self.images.keys().chain([&self.image]).filter_map(|it| mirrors::parse(it).ok()));
        access.mirrors.extend(mirrors::still_needed(&self.access.mirrors, &access.mirrors, &names));
        self.access = access;
    }

    /// Whether `image` is this version's bundle. `None` if it is named by a tag.
    pub fn is_build(&self, image: &str) -> Option<bool> {
        Some(mirrors::parse(image).ok()?.digest()? == mirrors::parse(&self.image).ok()?.digest()?)
    }
}

impl Record {
    /// Names the Catalogs by their names of today. The versions that do not run also follow them at once.
    pub fn follow_catalogs(&mut self, catalogs: &Catalogs, spec: &ExtensionSpec) {
        self.history.iter_mut().for_each(|earlier| earlier.follow_catalog(catalogs, spec));
        let all = self.installed.iter_mut().chain(&mut self.target).chain(&mut self.history);
        for name in all.filter_map(|revision| revision.catalog.as_mut()) {
            // One that cannot be loaded may be a mistake, and be deleted again.
            if let Some((heir, _)) = find(catalogs, name).filter(|(_, known)| known.content.is_some()) {
                name.clone_from(heir);
            }
        }
    }
}
