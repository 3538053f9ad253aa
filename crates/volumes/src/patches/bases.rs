//! Which of a site's layers a new layer is patched against. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ferry_archive::Transfer;
use ferry_oci::{Digest, Manifest, Platform, Reference, media_type};
use ferry_patch::Sketch;
use ferry_registry::Blob;

/// A smaller layer is not worth its entry in the lock.
const MIN_LAYER_BYTES: u64 = 16 << 10;
/// A rebuilt layer keeps about its size. So only this many, the nearest in size, are compared with a new one.
const COMPARED: usize = 256;
const MAX_SIZE_RATIO: u64 = 8;
/// In thousandths. Below it, only a common repository speaks for a base.
const MIN_RESEMBLANCE: u32 = 50;

#[derive(Clone, Debug)]
pub struct Layer {
    pub digest: Digest,
    pub size: u64,
    pub repositories: BTreeSet<Reference>,
    platform: Option<Platform>,
}

impl Layer {
    pub fn blob(&self) -> Blob {
        let sources = self.repositories.iter().cloned().collect();
        Blob { digest: self.digest, size: self.size, sources, destinations: Vec::new() }
    }

    pub fn is_beside(&self, other: &Self) -> bool {
        !self.repositories.is_disjoint(&other.repositories)
    }

    /// Programs for two processors have the same names, and little else in common.
    fn could_build_on(&self, old: &Self) -> bool {
        self.size.max(old.size) / MAX_SIZE_RATIO < self.size.min(old.size)
            && self.platform.as_ref().zip(old.platform.as_ref()).is_none_or(|(new, old)| new == old)
    }
}

/// The file systems' layers and the files of these transfers, as far as their manifests are at hand.
pub fn layers<'a>(transfers: impl IntoIterator<Item = &'a Transfer>) -> BTreeMap<Digest, Layer> {
    let mut layers = BTreeMap::new();
    for Transfer { lock, store } in transfers {
        for image in lock.all_images() {
            let manifests = image.own_manifests(&**store).unwrap_or_default();
            let children = manifests.iter().flat_map(Manifest::children);
            let platforms: HashMap<_, _> = children.filter_map(|it| Some((it.digest, it.platform.as_ref()?))).collect();
            for (manifest, blob) in manifests.iter().flat_map(|it| it.layers().iter().map(move |blob| (it, blob))) {
                if blob.size >= MIN_LAYER_BYTES
                    && media_type::is_tar(&blob.media_type)
                    && lock.layers.contains_key(&blob.digest)
                {
                    let platform = platforms.get(&manifest.digest()).copied().cloned();
                    let new = Layer { digest: blob.digest, size: blob.size, repositories: BTreeSet::new(), platform };
                    layers.entry(blob.digest).or_insert(new).repositories.insert(image.reference.bare());
                }
            }
        }
    }
    layers
}

/// The layers that a site has, sorted by size: all of them, and those of each repository.
pub struct Candidates<'a> {
    all: Vec<&'a Layer>,
    by_repository: HashMap<&'a Reference, Vec<&'a Layer>>,
}

impl<'a> Candidates<'a> {
    pub fn new(mut all: Vec<&'a Layer>) -> Self {
        all.sort_by_key(|layer| (layer.size, layer.digest));
        let mut by_repository = HashMap::<_, Vec<_>>::new();
        for layer in &all {
            layer.repositories.iter().for_each(|name| by_repository.entry(name).or_default().push(*layer));
        }
        Self { all, by_repository }
    }

    /// Those that are worth comparing with `new`.
    pub fn near(&self, new: &Layer) -> Vec<&'a Layer> {
        let lists = new.repositories.iter().filter_map(|name| self.by_repository.get(name)).take(1).chain([&self.all]);
        let near = lists.flat_map(|sorted| {
            let at = sorted.partition_point(|old| old.size < new.size);
            let fits = |old: &&&Layer| new.could_build_on(old);
            let (smaller, larger) = (sorted[..at].iter().rev().filter(fits), sorted[at..].iter().filter(fits));
            smaller.take(COMPARED / 2).chain(larger.take(COMPARED / 2))
        });
        BTreeMap::from_iter(near.map(|old| (old.digest, *old))).into_values().collect()
    }
}

/// The likest layer anywhere, and the likest of the same repository. One with no sketch cannot be had.
pub fn choose<'a>(new: &Layer, near: &[&'a Layer], sketches: &HashMap<Digest, Sketch>) -> Vec<&'a Layer> {
    let Some(own) = sketches.get(&new.digest) else { return Vec::new() };
    let rate = |old: &&'a Layer| Some((own.resemblance(sketches.get(&old.digest)?), *old));
    let mut rated = Vec::from_iter(near.iter().filter_map(rate));
    rated.sort_by_key(|(resemblance, old)| (u32::MAX - resemblance, !new.is_beside(old), old.size.abs_diff(new.size)));
    let likest = rated.first().filter(|(resemblance, _)| *resemblance >= MIN_RESEMBLANCE);
    let mut chosen =
        Vec::from_iter(likest.into_iter().chain(rated.iter().find(|(_, old)| new.is_beside(old))).map(|it| it.1));
    chosen.dedup_by_key(|layer| layer.digest);
    chosen
}
