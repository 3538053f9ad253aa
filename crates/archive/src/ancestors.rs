//! Finds the earlier archives of a delta in the folders beside it, by the names of their volumes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::lock::Lock;
use crate::{Archive, Transfer};

/// The archives that `locks` were made against, and so on back to a full one, as far as they are there. Each of
/// `places` is the folder of an archive, or a file in it.
pub fn ancestors<'a>(locks: impl IntoIterator<Item = &'a Lock>, places: &[PathBuf]) -> Vec<Transfer> {
    let bases =
        |lock: &Lock| Vec::from_iter(lock.archive.iter().flat_map(|it| it.base_sets.values().map(ToString::to_string)));
    let (mut pending, mut volumes) = (Vec::from_iter(locks.into_iter().flat_map(bases)), volumes_near(places));
    let mut found = Vec::new();
    while let Some(set) = pending.pop() {
        if let Some(archive) = volumes.remove(&set).and_then(|volumes| Archive::open(&volumes).ok()) {
            pending.extend(bases(archive.lock()));
            found.push(Transfer::from(Arc::new(archive)));
        }
    }
    found
}

/// By set.
fn volumes_near(places: &[PathBuf]) -> BTreeMap<String, Vec<PathBuf>> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let places = places.iter().filter_map(|place| place.canonicalize().ok());
    let above =
        places.filter_map(|place| place.ancestors().nth(if place.is_dir() { 1 } else { 2 }).map(Path::to_owned));
    let mut volumes = BTreeMap::<_, Vec<_>>::new();
    for path in BTreeSet::from_iter(above).iter().flat_map(|above| entries(above)).flat_map(|folder| entries(&folder)) {
        let name = path.file_name().and_then(|name| name.to_str()?.strip_prefix("ferry-")?.strip_suffix(".tar"));
        if let Some((set, _)) = name.and_then(|name| name.split_once('-')) {
            volumes.entry(set.to_owned()).or_default().push(path);
        }
    }
    volumes
}
