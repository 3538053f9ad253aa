//! What changes for each operator.

use std::collections::{BTreeMap, BTreeSet};

use ferry_archive::lock::{Lock, NeededBy};
use ferry_oci::{Digest, Reference, Store};
use ferry_olm::catalog::{CatalogImage, Keep};
use ferry_olm::crd_safety::Packed;
use ferry_olm::powers::{Danger, Kind, Power, Powers};
use ferry_olm::range::{Version, parse_lenient_version};
use rayon::prelude::*;
use serde::Serialize;

use super::Sides;
use super::sources::{Coverage, NewImages};
use crate::{bundles_alone, own_entry};

/// One line of a package's versions, from the newest that the site had. Channels that move apart make several.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PackageChange {
    pub package: String,
    /// `None` if the package is new.
    pub from: Option<String>,
    /// `None` if no version is new.
    pub to: Option<String>,
    /// The other new versions, which a cluster may run too.
    pub steps: Vec<String>,
    /// Why it needs a decision, in a word each. Empty if it needs none.
    pub flags: Vec<String>,
    pub gained: Vec<Power>,
    /// What only `steps` ask for.
    pub gained_on_the_way: Vec<Power>,
    pub lost: Vec<Power>,
    pub crds: CrdChanges,
    /// The versions that leave.
    pub removed: Vec<String>,
    /// Whether none stays.
    pub is_removed: bool,
    /// Of the layers that the site lacks. One that packages share counts for each.
    pub new_bytes: u64,
    pub sboms: Coverage,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CrdChanges {
    pub added: Vec<String>,
    pub removed: Vec<String>,
    pub changed: Vec<String>,
    /// The changes that can harm resources.
    pub harmful: Vec<String>,
}

struct Listed {
    version: Version,
    /// The other images that it needs.
    images: Vec<Digest>,
}

/// By package, and by the digest of the bundle's image.
type Bundles = BTreeMap<String, BTreeMap<Digest, Listed>>;

/// What a cluster is offered is the mirrored catalog, whatever the lock lists.
fn bundles_of(lock: &Lock, store: &dyn Store, all: &mut Bundles) {
    let mut add = |package: &str, version, image: Option<Digest>, images| {
        image.map(|image| all.entry(package.to_owned()).or_default().insert(image, Listed { version, images }));
    };
    for entry in &lock.catalogs {
        match CatalogImage::read(store, &entry.mirrored.digest, Keep::Nothing) {
            Ok(read) => read.catalog.bundles().for_each(|it| {
                let images = it.images.iter().flat_map(BTreeMap::values).copied().collect();
                add(
                    &it.package,
                    it.version.clone(),
                    it.image.parse::<Reference>().ok().and_then(|it| it.digest()),
                    images,
                );
            }),
            Err(_) => entry.bundles.iter().for_each(|it| {
                let version = parse_lenient_version(&it.version).unwrap_or(Version::new(0, 0, 0));
                add(&it.package, version, it.image.digest(), it.images.values().copied().collect());
            }),
        }
    }
    for image in bundles_alone(lock, store) {
        let entry = own_entry(store, &image.digest).and_then(Result::ok);
        let (package, version) =
            entry.map_or((image.reference.name(), Version::new(0, 0, 0)), |it| (it.package, it.version));
        let needed = lock.images.iter().filter(|it| it.needed_by.contains(&NeededBy::Bundle(image.digest)));
        add(&package, version, Some(image.digest), needed.map(|it| it.digest).collect());
    }
}

type Entry<'a> = (&'a Digest, &'a Listed);

/// The new versions that follow one earlier version, oldest first.
struct Line<'a> {
    package: &'a str,
    from: Option<Entry<'a>>,
    new: Vec<Entry<'a>>,
}

pub(super) fn changes(sides: &Sides, images: &NewImages) -> Vec<PackageChange> {
    let (mut old, mut new, none) = (Bundles::new(), Bundles::new(), BTreeMap::new());
    sides.old.iter().for_each(|lock| bundles_of(lock, sides.store, &mut old));
    bundles_of(sides.new, sides.store, &mut new);
    let by_version = |bundles| {
        let mut all: Vec<Entry> = Vec::from_iter::<&BTreeMap<_, _>>(bundles);
        all.sort_by_key(|(_, listed)| &listed.version);
        all
    };
    let mut lines = Vec::new();
    for (package, bundles) in &new {
        let had = old.get(package).unwrap_or(&none);
        let (before, mut after) = (by_version(had), BTreeMap::<_, Vec<_>>::new());
        for entry in by_version(bundles).into_iter().filter(|(digest, _)| !had.contains_key(digest)) {
            let from = before.iter().rposition(|(_, it)| it.version <= entry.1.version).unwrap_or(0);
            after.entry(from).or_default().push(entry);
        }
        lines.extend(after.into_iter().map(|(from, new)| Line { package, from: before.get(from).copied(), new }));
        // With its newest version gone, installs get an older one, and the rights that it had.
        let heads = before.last().copied().zip(by_version(bundles).pop());
        let fallen = heads.filter(|(was, is)| is.1.version < was.1.version && had.contains_key(is.0));
        lines.extend(fallen.map(|(was, is)| Line { package, from: Some(was), new: vec![is] }));
    }
    let compare = || lines.par_iter().with_max_len(1).map(|line| compare(line, sides.store, images)).collect();
    let mut changes: Vec<PackageChange> = crate::installs::with_few_threads(compare);
    for (package, had) in &old {
        let has = new.get(package).unwrap_or(&none);
        let versions = |all: &BTreeMap<Digest, Listed>| BTreeSet::from_iter(all.values().map(|it| it.version.clone()));
        let (had, has) = (versions(had), versions(has));
        let removed = Vec::from_iter(had.difference(&has).map(Version::to_string));
        match changes.iter_mut().rfind(|change| change.package == *package) {
            _ if removed.is_empty() => {}
            Some(change) => change.removed = removed,
            None => {
                let from = had.last().map(Version::to_string);
                changes.push(PackageChange {
                    package: package.clone(),
                    from,
                    removed,
                    is_removed: has.is_empty(),
                    ..PackageChange::default()
                });
            }
        }
    }
    changes.iter_mut().for_each(PackageChange::flag);
    changes.sort_by_cached_key(|change| {
        let worst = change.gained.iter().chain(&change.gained_on_the_way).filter_map(|power| power.danger).min();
        (change.flags.is_empty(), worst.is_none(), worst, change.package.clone())
    });
    changes
}

/// Holds two bundles in memory at a time.
fn compare(line: &Line, store: &dyn Store, images: &NewImages) -> PackageChange {
    let read = |(digest, _): Entry| Packed::read(store, digest);
    let powers = |bundle: &Option<Packed>| {
        bundle.as_ref().map_or_else(
            || Powers::unknown("its bundle cannot be read, so what it asks for is not known"),
            |it| Powers::of_bundle(&it.bundle),
        )
    };
    let crds = |bundle: &Option<Packed>| bundle.as_ref().map(Packed::digests).unwrap_or_default();
    let mut last = line.from.and_then(read);
    let had_before = last.is_some();
    // Against a version that cannot be read, all counts as new.
    let (before, crds_before) =
        (last.as_ref().map(|it| Powers::of_bundle(&it.bundle)).unwrap_or_default(), crds(&last));
    let (mut now, mut on_the_way, mut stored) = (Powers::default(), Powers::default(), BTreeMap::new());
    let mut change = PackageChange { package: line.package.to_owned(), ..PackageChange::default() };
    for entry in &line.new {
        let next = read(*entry);
        on_the_way.absorb(std::mem::replace(&mut now, powers(&next)));
        // Nobody has resources of a package that is new.
        let findings = last
            .as_ref()
            .zip(next.as_ref())
            .filter(|_| line.from.is_some())
            .map(|(last, next)| last.changes_to(next, &mut stored));
        change.crds.harmful.extend(
            findings
                .iter()
                .flatten()
                .map(|it| format!("{}: {}", entry.1.version, crate::upgrades::brief(it).replace('\n', "; "))),
        );
        last = next;
    }
    let crds_now = crds(&last);
    let names = |of: &BTreeMap<String, Digest>, test: &dyn Fn(&String, &Digest) -> bool| {
        Vec::from_iter(of.iter().filter(|(name, digest)| test(name, digest)).map(|(name, _)| name.clone()))
    };
    change.crds.added = names(&crds_now, &|name, _| !crds_before.contains_key(name));
    change.crds.removed = names(&crds_before, &|name, _| last.is_some() && !crds_now.contains_key(name));
    change.crds.changed = names(&crds_now, &|name, digest| crds_before.get(name).is_some_and(|it| it != digest));
    (change.gained, change.lost) = (now.beyond(&before), before.beyond(&now));
    if now.is_unknown() {
        change.lost.clear();
    }
    if line.from.is_some() && !had_before {
        let why = "the earlier bundle cannot be read, so its CRDs were not compared";
        change.gained.splice(..0, Powers::unknown(why).beyond(&before));
    }
    now.absorb(before);
    change.gained_on_the_way = on_the_way.beyond(&now);
    change.from = line.from.map(|(_, listed)| listed.version.to_string());
    change.steps = line.new.iter().map(|(_, listed)| listed.version.to_string()).collect();
    change.to = change.steps.pop();
    let digests = line.new.iter().flat_map(|(digest, listed)| listed.images.iter().chain([*digest]).copied());
    (change.new_bytes, change.sboms) = images.sum_up(digests);
    change
}

impl PackageChange {
    fn flag(&mut self) {
        let gains = || self.gained.iter().chain(&self.gained_on_the_way);
        let dangers = BTreeSet::from_iter(gains().filter_map(|power| power.danger));
        let has = |kind| gains().any(|power| power.kind == kind && power.danger.is_none());
        let others = [
            (has(Kind::Role) || has(Kind::Grant), "bindings"),
            (has(Kind::Webhook), "webhooks"),
            (!self.crds.harmful.is_empty() || !self.crds.removed.is_empty(), "CRDs"),
            (self.is_removed, "removed"),
        ];
        let others = others.into_iter().filter(|(holds, _)| *holds).map(|(_, word)| word.to_owned());
        self.flags = dangers.iter().map(ToString::to_string).chain(others).collect();
    }

    /// `1.0.0 to 1.2.0`.
    pub fn versions(&self) -> String {
        match (&self.from, &self.to) {
            (Some(from), Some(to)) if from == to => format!("{to}, built again"),
            (Some(from), Some(to)) => format!("{from} to {to}"),
            (None, Some(to)) => format!("{to}, new"),
            (from, None) => format!(
                "{}, {}",
                from.as_deref().unwrap_or_default(),
                if self.is_removed { "removed" } else { "unchanged" }
            ),
        }
    }

    /// All else that there is to say, each under a word.
    pub fn details(&self) -> Vec<(&'static str, Vec<Detail>)> {
        let powers = |all: &[Power]| Vec::from_iter(all.iter().map(|power| (power.danger, power.text.clone())));
        let joined = |all: &[String]| Vec::from_iter((!all.is_empty()).then(|| (None, all.join(", "))));
        let all = [
            ("gains", powers(&self.gained)),
            ("steps", joined(&self.steps)),
            ("steps gain", powers(&self.gained_on_the_way)),
            ("can harm", self.crds.harmful.iter().map(|line| (None, line.clone())).collect()),
            ("CRDs dropped", joined(&self.crds.removed)),
            ("CRDs added", joined(&self.crds.added)),
            ("CRDs changed", joined(&self.crds.changed)),
            ("loses", self.lost.iter().map(|power| (None, power.text.clone())).collect()),
            ("removed", joined(&self.removed)),
        ];
        all.into_iter().filter(|(_, lines)| !lines.is_empty()).collect()
    }
}

/// A line of text, with why it needs a closer look.
type Detail = (Option<Danger>, String);
