//! What a transfer adds, removes and changes, item by item.

use std::collections::{BTreeMap, BTreeSet};

use ferry_archive::lock::{Gap, Image, Lock};
use ferry_oci::{Digest, Store, files, stand_in};
use ferry_report::{Size, count, some_of};
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    releases: Changes,
    catalogs: Changes,
    bundles: Changes,
    charts: Changes,
    files: Changes,
    images: Changes,
    attachments: Changes,
    gaps: Changes,
    pub new_layers: usize,
    pub new_layer_bytes: u64,
}

/// Things by name, each with what else an approver would want to see change.
type Described = BTreeMap<String, BTreeSet<String>>;

#[derive(Clone, Debug, Default, Serialize)]
struct Changes {
    added: Vec<Change>,
    removed: Vec<Change>,
    changed: Vec<Change>,
}

#[derive(Clone, Debug, Serialize)]
struct Change {
    name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    old: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    new: Vec<String>,
}

impl Contents {
    pub(super) fn between(old: &[&Lock], new: &Lock, store: &dyn Store) -> Self {
        let changes = |describe: &dyn Fn(&Lock) -> Described| {
            let before = old
                .iter()
                .flat_map(|lock| describe(lock))
                .flat_map(|(name, facts)| facts.into_iter().map(move |fact| (name.clone(), fact)));
            Changes::between(&described(before), &describe(new))
        };
        let new_layers =
            || new.layers.iter().filter(|(digest, _)| old.iter().all(|lock| !lock.layers.contains_key(digest)));
        Self {
            releases: changes(&releases),
            catalogs: changes(&catalogs),
            bundles: changes(&bundles),
            charts: changes(&charts),
            files: changes(&|lock| files(lock, store)),
            images: changes(&|lock| images(lock, store)),
            attachments: changes(&attachments),
            gaps: changes(&gaps),
            new_layers: new_layers().count(),
            new_layer_bytes: new_layers().fold(0, |sum, (_, size)| size.saturating_add(sum)),
        }
    }
}

fn described(facts: impl Iterator<Item = (String, String)>) -> Described {
    let mut described = Described::new();
    facts.for_each(|(name, fact)| _ = described.entry(name).or_default().insert(fact));
    described
}

fn releases(lock: &Lock) -> Described {
    let releases = lock.releases.iter().flat_map(|release| {
        let counts = [count(release.images.len() + 1, "image"), count(release.signatures.len(), "signature")];
        let facts = counts.into_iter().chain([release.digest.short()]);
        facts.map(|fact| (format!("{} ({})", release.version, release.architecture), fact))
    });
    described(releases.chain(lock.graph.iter().map(|graph| ("graph image".to_owned(), graph.mirrored.digest.short()))))
}

fn charts(lock: &Lock) -> Described {
    described(lock.charts.iter().flat_map(|chart| {
        [chart.digest.short(), count(chart.images.len(), "image")]
            .map(|fact| (format!("{} {}", chart.name, chart.version), fact))
    }))
}

/// Each file, or the whole entry if its manifest is not at hand.
fn files(lock: &Lock, store: &dyn Store) -> Described {
    described(lock.file_sets().flat_map(|set| {
        let entries = store.manifest(&set.digest).ok().and_then(|it| files::entries(&it, &set.name).ok());
        let mut facts = vec![(set.name.clone(), format!("from {}", set.source))];
        facts.extend(entries.is_none().then(|| (set.name.clone(), set.digest.short())));
        for entry in entries.unwrap_or_default() {
            facts.extend(entry.is_executable.then(|| (entry.path.clone(), "executable".to_owned())));
            facts.push((entry.path, format!("{} ({})", entry.digest, Size(entry.size))));
        }
        facts
    }))
}

fn catalogs(lock: &Lock) -> Described {
    described(lock.catalogs.iter().flat_map(|catalog| {
        let facts = [format!("source {}", catalog.digest), format!("mirrored {}", catalog.mirrored.digest)];
        facts.map(|fact| (catalog.reference.to_string(), fact))
    }))
}

fn bundles(lock: &Lock) -> Described {
    described(lock.catalogs.iter().flat_map(|catalog| &catalog.bundles).flat_map(|bundle| {
        let image = bundle.image.digest().as_ref().map(Digest::short).unwrap_or_default();
        [format!("in {}", bundle.channels.join(", ")), image]
            .map(|fact| (format!("{} {}", bundle.package, bundle.version), fact))
    }))
}

/// The platforms of an index that cross, or else those that are left out.
fn platforms(image: &Image, store: &dyn Store, crossing: bool) -> Vec<String> {
    let children = store.manifest(&image.digest).map(|index| stand_in::children(&index, |it| store.manifest(it).ok()));
    let chosen =
        children.into_iter().flatten().filter(|child| image.absent.contains(&child.descriptor.digest) != crossing);
    chosen.filter_map(|child| Some(child.descriptor.platform?.to_string())).collect()
}

/// The platforms that a repository had, and that `--platform` now leaves out.
pub(super) fn lost_platforms(old: &[&Lock], new: &Lock, store: &dyn Store) -> BTreeSet<String> {
    let named = |image: &Image, crossing| {
        Vec::from_iter(platforms(image, store, crossing).into_iter().map(|it| (image.reference.name(), it)))
    };
    let sparse = new.images.iter().filter(|image| !image.absent.is_empty());
    let absent = BTreeSet::from_iter(sparse.flat_map(|image| named(image, false)));
    let had = old.iter().filter(|_| !absent.is_empty()).flat_map(|lock| &lock.images).flat_map(|it| named(it, true));
    had.filter(|it| absent.contains(it)).map(|(_, platform)| platform).collect()
}

fn images(lock: &Lock, store: &dyn Store) -> Described {
    described(lock.published_images().flat_map(|image| {
        let usual = image.path == lock.keep_source_host().path(&image.reference)
            && image.tag.as_deref().is_none_or(|tag| image.reference.tag() == Some(tag));
        let place = (!usual).then(|| format!("at {}:{}", image.path, image.tag.as_deref().unwrap_or_default()));
        let sparse = (!image.absent.is_empty()).then(|| format!("only {}", some_of(platforms(image, store, true), 20)));
        let content = match image.reference.digest() {
            Some(_) => Size(image.size).to_string(),
            None => format!("{} ({})", image.digest, Size(image.size)),
        };
        let facts = std::iter::once(content).chain(place).chain(sparse);
        facts.map(|fact| (image.reference.to_string(), fact))
    }))
}

fn attachments(lock: &Lock) -> Described {
    described(lock.images.iter().flat_map(|image| {
        image.attachments.iter().map(|attachment| (image.reference.to_string(), attachment.digest.short()))
    }))
}

fn gaps(lock: &Lock) -> Described {
    described(lock.gaps.iter().map(|Gap { name, reason, .. }| (name.clone(), reason.clone())))
}

impl Changes {
    fn between(old: &Described, new: &Described) -> Self {
        let (mut changes, nothing) = (Self::default(), BTreeSet::new());
        for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let list = match (old.get(name), new.get(name)) {
                (old, new) if old == new => continue,
                (None, _) => &mut changes.added,
                (_, None) => &mut changes.removed,
                _ => &mut changes.changed,
            };
            let (old, new) = (old.get(name).unwrap_or(&nothing), new.get(name).unwrap_or(&nothing));
            let [old, new] = [old.difference(new), new.difference(old)].map(|facts| facts.cloned().collect());
            list.push(Change { name: name.clone(), old, new });
        }
        changes
    }

    fn lines(&self) -> Vec<String> {
        let added = self.added.iter().map(|Change { name, new, .. }| format!("+ {name}: {}", new.join(", ")));
        let removed = self.removed.iter().map(|Change { name, old, .. }| format!("- {name}: {}", old.join(", ")));
        let changed = self.changed.iter().map(|Change { name, old, new }| match (old.join(", "), new.join(", ")) {
            (old, new) if old.is_empty() => format!("~ {name}: gains {new}"),
            (old, new) if new.is_empty() => format!("~ {name}: loses {old}"),
            (old, new) => format!("~ {name}: {old} -> {new}"),
        });
        added.chain(removed).chain(changed).collect()
    }
}

impl Contents {
    /// Each kind of item that changes, with a line for each change.
    pub fn sections(&self) -> Vec<(&'static str, Vec<String>)> {
        let sections = [
            ("releases", &self.releases),
            ("catalogs", &self.catalogs),
            ("bundles", &self.bundles),
            ("charts", &self.charts),
            ("files and manifests", &self.files),
            ("images", &self.images),
            ("signatures and other attachments", &self.attachments),
            ("left out", &self.gaps),
        ];
        sections
            .into_iter()
            .map(|(title, changes)| (title, changes.lines()))
            .filter(|(_, lines)| !lines.is_empty())
            .collect()
    }
}
