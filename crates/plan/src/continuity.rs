//! Holds a new lock against its stream: which catalog takes the place of which, and what a site would lose.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ferry_archive::lock::{self, Fingerprint, Image, LOCK_VERSION, Lock, NeededBy, Place, Removal};
use ferry_oci::Digest;
use ferry_report::{Code, Exit, Failure, Finding, count, some_of};

use crate::config::Operator;
use crate::lineage::{Earlier, Lineage};

const MOST_LISTED: usize = 200;

/// Where a catalog comes from, and where it lands.
#[derive(Clone, PartialEq, Eq)]
pub struct Route {
    /// The publisher's repository, with its host.
    pub source: String,
    pub place: Place,
}

/// A catalog of an earlier transfer of the stream.
#[derive(Clone)]
pub struct EarlierCatalog {
    pub route: Route,
    /// None if it is known only from a receipt.
    pub mirrored: Option<Digest>,
    pub bundles: Vec<lock::Bundle>,
    pub superseded: Vec<lock::Bundle>,
    pub retired: Vec<lock::Retired>,
    pub replaces: BTreeSet<Place>,
}

impl Route {
    pub fn of_entry(operator: &Operator) -> Self {
        Self { source: operator.catalog.value.name(), place: operator.place() }
    }

    fn of(catalog: &lock::Catalog) -> Self {
        Self { source: catalog.reference.name(), place: catalog.place() }
    }

    fn is_related(&self, other: &Self) -> bool {
        self.source == other.source || self.place.path == other.place.path
    }

    /// The one of `routes` that clusters on this one go on with: itself, or the next higher tag, or the highest.
    fn successor(&self, routes: &[Self]) -> Option<usize> {
        let related = routes.iter().enumerate().filter(|(_, route)| self.is_related(route));
        let own = self.place.version();
        let rank = |route: &Self| (route.place == self.place, route.place.path == self.place.path);
        let best = related.clone().map(|(_, route)| rank(route)).max()?;
        let nearest = related.filter(|(_, route)| rank(route) == best).map(|(at, route)| (route.place.version(), at));
        nearest.clone().filter(|(tag, _)| *tag >= own).min().or(nearest.max()).map(|(_, at)| at)
    }
}

impl EarlierCatalog {
    pub fn all_of(lineage: &Lineage) -> Vec<Self> {
        let catalogs = lineage.contents().flat_map(|content| &content.lock.catalogs);
        let earlier = |catalog: &lock::Catalog| Self {
            route: Route::of(catalog),
            mirrored: Some(catalog.mirrored.digest),
            bundles: catalog.bundles.clone(),
            superseded: catalog.superseded.clone(),
            retired: catalog.retired.clone(),
            replaces: catalog.replaces.clone(),
        };
        catalogs.map(earlier).collect()
    }
}

/// The catalogs whose bundles stay in the one at `routes[at]`, its own past first. A tag that is new beside a lower one
/// starts from that, so that clusters can move over.
pub fn predecessors<'a>(earlier: &'a [EarlierCatalog], routes: &[Route], at: usize) -> Vec<&'a EarlierCatalog> {
    let route = &routes[at];
    let is_new = earlier.iter().all(|catalog| catalog.route.place != route.place);
    let has_path = earlier.iter().any(|catalog| catalog.route.place.path == route.place.path);
    let is_kin = |old: &Route| if has_path { old.place.path == route.place.path } else { old.is_related(route) };
    let leads_here = |old: &Route| {
        old.successor(routes) == Some(at) || (is_new && is_kin(old) && old.place.version() <= route.place.version())
    };
    let mut found: Vec<_> = earlier.iter().filter(|catalog| leads_here(&catalog.route)).collect();
    found.sort_by_key(|catalog| catalog.route.place != route.place);
    found
}

/// Makes `lock` the next transfer of its stream. `unnamed` is what leaves and is known only from a receipt.
/// The findings are errors if something would be lost that the admin has not allowed.
pub fn join(
    lock: &mut Lock,
    lineage: &Lineage,
    earlier: &[EarlierCatalog],
    unnamed: BTreeSet<Removal>,
    allow_removal: bool,
) -> Vec<Finding> {
    let routes: Vec<Route> = lock.catalogs.iter().map(Route::of).collect();
    let mut removals = unnamed;
    for old in earlier {
        let mut successor = old.route.successor(&routes).map(|at| &mut lock.catalogs[at]);
        if let Some(successor) = &mut successor {
            let places = old.replaces.iter().chain([&old.route.place]);
            successor
                .replaces
                .extend(places.filter(|place| routes.iter().all(|route| route.place != **place)).cloned());
        }
        let staying: HashSet<_> = successor.iter().flat_map(|it| &it.bundles).map(|bundle| &bundle.package).collect();
        let leaving = old.bundles.iter().filter(|bundle| !staying.contains(&bundle.package));
        removals.extend(
            leaving.map(|it| Removal::Package { catalog: old.route.place.clone(), package: it.package.clone() }),
        );
    }
    if lock.releases.is_empty() && lineage.own.iter().any(|earlier| !earlier.print.releases.is_empty()) {
        removals.insert(Removal::Releases);
    }
    let holders = tag_holders(lineage);
    for image in lock.all_images() {
        let holder = holders.get(&image.place()).filter(|holder| is_of_another_source(holder, image));
        removals.extend(holder.map(|holder| Removal::Tag { place: image.place(), from: holder.reference.clone() }));
    }
    removals.retain(|removal| !lock.removals.contains(removal));
    let findings = refusal(&removals, allow_removal).into_iter().chain(no_longer_listed(lock, lineage)).collect();
    lock.removals.extend(removals);
    (lock.version, lock.stream) = (LOCK_VERSION, lineage.stream.clone());
    if let [Earlier { content: Some(last), .. }] = &lineage.own[..]
        && is_repeat(lock, &last.lock)
    {
        lock.stream = last.lock.stream.clone();
    }
    findings
}

/// Whether only its place in the stream, and what is added after planning, would tell it from `last`.
fn is_repeat(lock: &Lock, last: &Lock) -> bool {
    if (lock.stream.id, &lock.images) != (last.stream.id, &last.images) {
        return false;
    }
    let mut last = Lock {
        stream: lock.stream.clone(),
        archive: lock.archive.clone(),
        warnings: lock.warnings.clone(),
        ..last.clone()
    };
    last.catalogs.iter_mut().for_each(|catalog| catalog.mirrored.attachments.clear());
    last == *lock
}

/// What each tag at the site leads to, as far as the bastion knows. The stream's own newest transfer counts first.
pub fn tag_holders(lineage: &Lineage) -> HashMap<Place, &Image> {
    let locks = lineage.own.iter().chain(&lineage.others).filter_map(|earlier| earlier.content.as_ref());
    let images = locks.rev().flat_map(|content| content.lock.all_images());
    images.filter(|image| image.tag.is_some()).map(|image| (image.place(), image)).collect()
}

fn is_of_another_source(holder: &Image, image: &Image) -> bool {
    holder.digest != image.digest && holder.reference.name() != image.reference.name()
}

fn refusal(removals: &BTreeSet<Removal>, is_allowed: bool) -> Vec<Finding> {
    let (mut packages, mut others, mut tags) = (BTreeMap::<_, Vec<_>>::new(), Vec::new(), Vec::new());
    for removal in removals {
        match removal {
            Removal::Package { catalog, package } => packages.entry(catalog).or_default().push(package),
            Removal::Tag { .. } => tags.push(removal.to_string()),
            Removal::Releases | Removal::Withdrawn { .. } => others.push(removal.to_string()),
        }
    }
    let leaving = packages.into_iter().map(|(catalog, names)| {
        format!("{} from the catalog `{catalog}`: {}", count(names.len(), "package"), some_of(names, MOST_LISTED))
    });
    let narrowed = Finding::error(Code::Removal, "this transfer takes content out of its stream")
        .some_causes(leaving.chain(others).collect::<Vec<_>>(), MOST_LISTED)
        .hint(
            "to move some packages and leave the rest, give `--only PACKAGE`; to remove these, `--allow-removal`; \
             another team's config needs its own `--stream` and `targetCatalog`",
        );
    let moved =
        Finding::error(Code::TagTaken, format!("{} would lead to another source's image", count(tags.len(), "tag")))
            .some_causes(&tags, MOST_LISTED)
            .hint("give the new image a `targetRepo` or `targetTag`, or move the tag with `--allow-removal`");
    let found = [narrowed, moved].into_iter().filter(|finding| !finding.causes.is_empty());
    found.map(|finding| if is_allowed { Finding { hint: None, ..finding.into_warning() } } else { finding }).collect()
}

/// Taking an image or a chart off the config is how an admin lets go of it, so that is no error.
fn no_longer_listed(lock: &Lock, lineage: &Lineage) -> Option<Finding> {
    let listed = |lock: &Lock| {
        let images = lock.images.iter().filter(|image| image.needed_by.contains(&NeededBy::AdditionalImages));
        let charts = lock.charts.iter().map(|chart| format!("the chart {} {}", chart.name, chart.version));
        let files = lock.file_sets().map(|set| format!("`{}`", set.name));
        images.map(|image| image.reference.to_string()).chain(charts).chain(files).collect::<BTreeSet<_>>()
    };
    let gone = &listed(&lineage.contents().next()?.lock) - &listed(lock);
    (!gone.is_empty()).then(|| {
        Finding::warning(Code::NoLongerListed, format!("the stream no longer carries {}", some_of(&gone, 20)))
            .cause("once this transfer is imported, `ferry prune` can delete them")
    })
}

/// For a lock that is mirrored as it is. One that was planned without the transfers that it now builds on joins their
/// stream, unless it lacks what they carried.
pub fn adopt(lock: &mut Lock, lineage: &Lineage, allow_removal: bool) -> Result<Vec<Finding>, Failure> {
    let stream = &lock.stream;
    let is_same_line = |earlier: &Earlier| !stream.follows.is_empty() && stream.includes(earlier.print.stream.id);
    let is_followed = |earlier: &Earlier| {
        stream.follows.contains(&earlier.print.content)
            || (is_same_line(earlier) && earlier.print.stream.number < stream.number)
    };
    if lineage.own.iter().all(is_followed) {
        return Ok(Vec::new());
    }
    let mut finding =
        Finding::error(Code::LockBehind, "the lock was not planned from the transfer that it is to follow")
            .hint("plan again, and give `ferry plan` the same `--since` or `--have`");
    for earlier in lineage.own.iter().filter(|earlier| !is_followed(earlier)) {
        let number = earlier.print.stream.number;
        if is_same_line(earlier) && number > stream.number && stream.number > 0 {
            finding
                .causes
                .push(format!("it is transfer {} of its stream, and that is transfer {number}", stream.number));
        }
        finding.causes.extend(lacking(lock, earlier));
    }
    if !finding.causes.is_empty() {
        return Err(Failure::new(Exit::Usage, finding));
    }
    let findings = join(lock, lineage, &EarlierCatalog::all_of(lineage), BTreeSet::new(), allow_removal);
    Failure::if_errors(Exit::Usage, findings)
}

/// The bundles of `earlier` that `lock` neither has nor takes out on purpose, as a sentence.
pub fn lacking(lock: &Lock, earlier: &Earlier) -> Option<String> {
    let mut lacking = BTreeSet::new();
    for old in &earlier.print.catalogs {
        let has_path = |it: &&lock::Catalog| Fingerprint::hide(&it.mirrored.path) == old.path;
        let has_place =
            |it: &&lock::Catalog| has_path(it) && it.mirrored.tag.as_deref().map(Fingerprint::hide) == old.tag;
        let is_kept = lock.catalogs.iter().any(|it| has_place(&it));
        let is_related = |it: &&lock::Catalog| has_path(it) || Fingerprint::hide(&it.reference.name()) == old.source;
        let successors = lock.catalogs.iter().filter(|it| if is_kept { has_place(it) } else { is_related(it) });
        let names = successors.flat_map(|it| {
            it.bundles
                .iter()
                .map(|b| &b.name)
                .chain(it.removed.iter().map(|b| &b.name))
                .chain(it.retired.iter().map(|b| &b.name))
        });
        let names: HashSet<Digest> = names.map(|name| Fingerprint::hide(name)).collect();
        lacking.extend(old.bundles.iter().map(|bundle| bundle.name).filter(|name| !names.contains(name)));
    }
    let known = earlier.content.iter().flat_map(|content| &content.lock.catalogs).flat_map(|it| &it.bundles);
    let names: BTreeSet<_> =
        known.map(|it| &it.name).filter(|name| lacking.contains(&Fingerprint::hide(name))).collect();
    let list = if names.is_empty() { String::new() } else { format!(": {}", some_of(names, 20)) };
    (!lacking.is_empty()).then(|| format!("it lacks {} that crossed before{list}", count(lacking.len(), "bundle")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_catalog_is_succeeded_by_itself_or_the_next_tag_of_its_path() {
        let route = |text: &str| {
            let (path, tag) = text.split_once(':').unwrap();
            Route { source: "a.example/index".into(), place: Place { path: path.into(), tag: Some(tag.into()) } }
        };
        for (old, now, expected) in [
            ("x:v4.9", &["x:v4.11", "x:v4.10", "x:v4.8"][..], 1),
            ("x:v4.9", &["x:v4.10", "x:v4.9"], 1),
            ("x:v4.9", &["x:v4.7", "x:v4.8"], 1),
            ("x:v4.9", &["y:v4.9", "x:v4.10"], 1),
            ("x:v4.9", &["y:v4.9"], 0),
        ] {
            let routes: Vec<_> = now.iter().map(|text| route(text)).collect();
            assert_eq!(route(old).successor(&routes), Some(expected), "{old} among {now:?}");
        }
        assert_eq!(route("x:1").successor(&[Route { source: "b.example/other".into(), ..route("y:1") }]), None);
    }
}
