//! Gives a lock of version 1 or 2 the fields of version 3. This is the only code that reads `reasons`.

use std::collections::{BTreeSet, HashMap};

use ferry_oci::{Digest, Reference};

use super::{Image, Lock, NeededBy, Stream, StreamId};

/// The keys that [`fill`] sets in an image or a catalog. They are left out again when such a lock is written.
pub(super) const FILLED_KEYS: [&str; 2] = ["neededBy", "fallsBack"];

const LISTED: &str = "listed in additionalImages";

pub(super) fn has_newer_keys(lock: &Lock) -> bool {
    lock.stream != Stream::default()
        || !lock.removals.is_empty()
        || !lock.warnings.is_empty()
        || lock.file_sets().next().is_some()
        || lock.patches().next().is_some()
        || lock.all_images().any(|image| !image.needed_by.is_empty())
        || lock.catalogs.iter().any(|it| it.falls_back || !it.replaces.is_empty() || !it.superseded.is_empty())
        || lock.catalogs.iter().any(|it| !it.retired.is_empty() || !it.stranded.is_empty())
        || lock.archive.as_ref().is_some_and(|archive| !archive.base_sets.is_empty())
}

pub(super) fn fill(lock: &mut Lock) {
    let follows = lock.archive.iter().flat_map(|archive| &archive.bases).copied().collect();
    lock.stream = Stream { id: StreamId::of_request(&lock.request), follows, ..Stream::default() };
    for catalog in &mut lock.catalogs {
        let mut reasons = catalog.bundles.iter().flat_map(|bundle| &bundle.reasons);
        catalog.falls_back = reasons.any(|reason| reason.starts_with("newest whole bundle of channel "));
    }
    let users = Users::of(lock);
    let edges: Vec<_> = lock.images.iter().map(|image| users.of_image(image)).collect();
    lock.images.iter_mut().zip(edges).for_each(|(image, edges)| image.needed_by = edges);
}

/// What uses images, by the name that `reasons` give it. Two catalogs can each have a bundle of one name, so each
/// user comes with the digests that the lock says it has.
struct Users(HashMap<String, Vec<User>>);

struct User {
    edge: NeededBy,
    /// None for a bundle under `additionalImages`, whose images only `reasons` tell.
    images: Option<BTreeSet<Digest>>,
}

impl Users {
    fn of(lock: &Lock) -> Self {
        let mut users = HashMap::<_, Vec<_>>::new();
        let mut add = |name: String, edge, images| users.entry(name).or_default().push(User { edge, images });
        for bundle in lock.catalogs.iter().flat_map(|catalog| &catalog.bundles) {
            let Some(own) = bundle.image.digest() else { continue };
            add(bundle.name.clone(), NeededBy::Bundle(own), Some(bundle.images.values().copied().collect()));
        }
        for release in &lock.releases {
            let name = format!("release {} ({})", release.version, release.architecture);
            add(name, NeededBy::Release(release.digest), Some(release.images.clone()));
        }
        for chart in &lock.charts {
            let name = format!("chart {} {}", chart.name, chart.version);
            add(name, NeededBy::Chart(chart.digest), Some(chart.images.values().copied().collect()));
        }
        for image in lock.images.iter().filter(|image| image.reasons.iter().any(|reason| reason == LISTED)) {
            add(Reference::to_string(&image.reference), NeededBy::Bundle(image.digest), None);
        }
        Self(users)
    }

    fn of_image(&self, image: &Image) -> BTreeSet<NeededBy> {
        let mut edges = BTreeSet::new();
        for reason in &image.reasons {
            let name = match reason.split_once(' ') {
                Some(("needed" | "named", rest)) => rest.strip_prefix("by ").and_then(|by| by.split(" in ").next()),
                Some(("related" | "component", rest)) => rest.split_once(" of ").map(|(_, name)| name),
                Some(("listed", _)) => root(&mut edges, NeededBy::AdditionalImages),
                Some(("bundle", _)) => root(&mut edges, NeededBy::Operators),
                Some(("payload", _)) => root(&mut edges, NeededBy::Platform),
                Some(("chart", _)) => root(&mut edges, NeededBy::Helm),
                _ => None,
            };
            let users = name.and_then(|name| self.0.get(name)).into_iter().flatten();
            let users = users.filter(|user| user.images.as_ref().is_none_or(|all| all.contains(&image.digest)));
            edges.extend(users.map(|user| user.edge));
        }
        // When in doubt, it is wanted for its own sake.
        if edges.is_empty() {
            edges.insert(NeededBy::AdditionalImages);
        }
        edges
    }
}

fn root(edges: &mut BTreeSet<NeededBy>, section: NeededBy) -> Option<&'static str> {
    edges.insert(section);
    None
}
