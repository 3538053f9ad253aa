//! What a lock brings for its own sake, and which images each of those things needs. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fmt,
};

use ferry_archive::lock::{self, Lock, NeededBy, Place};
use ferry_oci::{Digest, Reference};

/// An image in the registry: its repository there, and its digest.
pub type Key = (Reference, Digest);

/// Something that was mirrored for its own sake, and that can be named for deletion.
pub struct Component {
    pub kind: Kind,
    pub own: Key,
    /// The other images that it needs.
    pub needs: BTreeSet<Key>,
    /// The number of the last import that had it, or 0 if another tool put it there.
    pub import: u32,
}

pub enum Kind {
    Bundle(Offer, lock::Bundle),
    Release(lock::Release),
    Chart(lock::Chart),
    Files(lock::FileSet),
    /// Its original name, and its tag here.
    Image(Reference, Option<String>),
    Graph,
    Catalog(Place),
}

/// A mirrored catalog.
#[derive(Clone)]
pub struct Offer {
    pub source: Reference,
    pub place: Place,
    pub image: Key,
    /// No later import has replaced it, and it lists the bundle.
    pub is_current: bool,
}

/// Every image of the lock is the own or a needed one of some component. `keys` follows [`Lock::all_images`].
pub fn components(lock: &Lock, keys: &[Key]) -> Vec<Component> {
    let mut by_digest = HashMap::<_, Vec<_>>::new();
    let mut by_user = HashMap::<_, BTreeSet<_>>::new();
    for (image, key) in lock.images.iter().zip(keys) {
        by_digest.entry(image.digest).or_default().push((image, key));
        image.needed_by.iter().for_each(|user| _ = by_user.entry(*user).or_default().insert(key.clone()));
    }
    // Equal images may lie in several repositories. If the lock does not say which is meant, any may be.
    let find = |digest: &Digest, user: NeededBy| {
        let found = by_digest.get(digest).map(Vec::as_slice).unwrap_or_default();
        let is_told = found.iter().any(|(image, _)| image.needed_by.contains(&user));
        let meant = found.iter().filter(move |(image, _)| !is_told || image.needed_by.contains(&user));
        meant.map(|(_, key)| (*key).clone())
    };
    let needs = |user: NeededBy, named: &mut dyn Iterator<Item = &Digest>| {
        let mut needs = by_user.get(&user).cloned().unwrap_or_default();
        needs.extend(named.flat_map(|digest| find(digest, user)));
        needs
    };
    let spelled = |user, images: &BTreeMap<String, Digest>| needs(user, &mut images.values());

    let mut all = Vec::new();
    let mut add = |kind, own, needs| all.push(Component { kind, own, needs, import: 0 });
    let (graph, catalogs) = keys[lock.images.len()..].split_at(usize::from(lock.graph.is_some()));
    for (catalog, image) in lock.catalogs.iter().zip(catalogs) {
        add(Kind::Catalog(catalog.place()), image.clone(), BTreeSet::new());
        let bundles = catalog.bundles.iter().map(|bundle| (bundle, true));
        for (bundle, is_current) in bundles.chain(catalog.superseded.iter().map(|bundle| (bundle, false))) {
            let Some(digest) = bundle.image.digest() else { continue };
            let offer =
                Offer { source: catalog.reference.clone(), place: catalog.place(), image: image.clone(), is_current };
            for own in find(&digest, NeededBy::Operators) {
                add(
                    Kind::Bundle(offer.clone(), bundle.clone()),
                    own,
                    spelled(NeededBy::Bundle(digest), &bundle.images),
                );
            }
        }
    }
    graph.iter().for_each(|own| add(Kind::Graph, own.clone(), BTreeSet::new()));
    for release in &lock.releases {
        let mut needs = needs(NeededBy::Release(release.digest), &mut release.images.iter());
        needs.extend(graph.iter().cloned());
        find(&release.digest, NeededBy::Platform)
            .for_each(|own| add(Kind::Release(release.clone()), own, needs.clone()));
    }
    for chart in &lock.charts {
        let needs = spelled(NeededBy::Chart(chart.digest), &chart.images);
        find(&chart.digest, NeededBy::Helm).for_each(|own| add(Kind::Chart(chart.clone()), own, needs.clone()));
    }

    for set in lock.file_sets() {
        let needs = spelled(NeededBy::Manifests(set.digest), &set.images);
        find(&set.digest, NeededBy::Files).for_each(|own| add(Kind::Files(set.clone()), own, needs.clone()));
    }
    let image = |(image, key): (&lock::Image, &Key)| Component {
        kind: Kind::Image(image.reference.clone(), image.tag.clone()),
        own: key.clone(),
        needs: by_user.get(&NeededBy::Bundle(image.digest)).cloned().unwrap_or_default(),
        import: 0,
    };
    let listed =
        lock.images.iter().zip(keys).filter(|(image, _)| image.needed_by.contains(&NeededBy::AdditionalImages));
    all.extend(listed.map(image));
    let claimed: HashSet<_> = all.iter().flat_map(Component::images).cloned().collect();
    all.extend(lock.images.iter().zip(keys).filter(|(_, key)| !claimed.contains(key)).map(image));
    all
}

impl Component {
    pub fn images(&self) -> impl Iterator<Item = &Key> {
        [&self.own].into_iter().chain(&self.needs)
    }

    /// What makes components of different imports one and the same.
    pub fn identity(&self) -> (Key, u8, Option<Place>, Option<Reference>, Option<String>) {
        let (kind, source, name) = match &self.kind {
            Kind::Bundle(_, bundle) => (0, None, Some(bundle.name.clone())),
            Kind::Image(source, tag) => (1, Some(source.clone()), tag.clone()),
            Kind::Release(release) => (2, None, Some(release.architecture.clone())),
            Kind::Chart(_) | Kind::Files(_) | Kind::Graph | Kind::Catalog(_) => (3, None, None),
        };
        (self.own.clone(), kind, self.catalog().cloned(), source, name)
    }

    /// Where the lock has the catalog that this is, or that offers it.
    pub fn catalog(&self) -> Option<&Place> {
        match &self.kind {
            Kind::Catalog(place) | Kind::Bundle(Offer { place, .. }, _) => Some(place),
            _ => None,
        }
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Bundle(offer, bundle) => write!(f, "{} of the catalog {}", bundle.name, offer.place),
            Kind::Release(release) => write!(f, "the release {} for {}", release.version, release.architecture),
            Kind::Chart(chart) => write!(f, "the chart {} {}", chart.name, chart.version),
            Kind::Image(name, Some(tag)) if name.tag() != Some(tag) => write!(f, "the image {name} as `{tag}`"),
            Kind::Image(name, _) => write!(f, "the image {name}"),
            Kind::Files(set) => write!(f, "the file or folder `{}`", set.name),
            Kind::Graph => f.write_str("the graph image"),
            Kind::Catalog(_) => write!(f, "the catalog {}", self.own.0),
        }
    }
}
