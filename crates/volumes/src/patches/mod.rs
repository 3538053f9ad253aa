//! `--patch`: which new layers cross as patches. They are made before the volumes, whose layout needs their sizes.

mod bases;
mod workshop;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use ferry_archive::lock::{Patch, PatchBase};
use ferry_archive::{Transfer, Writer};
use ferry_oci::{Digest, DirStore};
use ferry_registry::{Blob, ByteStream, Error, Source, StoreSource, blocking};
use ferry_report::{Code, Exit, Failure, Finding, OrFail, Size, count};
use futures::future::BoxFuture;
use futures::{StreamExt, stream};

use self::bases::{Candidates, Layer};
use self::workshop::Workshop;
use crate::{Download, Options};

/// Some download while the others compute.
fn in_hand() -> usize {
    2 * rayon::current_num_threads()
}

/// A patch must save a quarter. It costs time on both sides, and hides files from a scanner.
fn most_bytes(layer: &Layer) -> u64 {
    layer.size / 4 * 3
}

fn open(dir: &Path, options: &Options, download: &Download) -> Result<Workshop, Failure> {
    Workshop::open(dir, &options.earlier, download)
        .or_fail(Exit::Failed, format!("cannot write to `{}`", dir.display()))
}

/// A layer whose patch fails crosses whole, so only a folder that cannot be written is an error.
pub async fn make(
    content: &Transfer,
    dir: &Path,
    options: &Options,
    download: &Download,
) -> Result<BTreeMap<Digest, Patch>, Failure> {
    let (workshop, transfers) =
        (open(dir, options, download)?, [std::slice::from_ref(content), &options.earlier].concat());
    let layers = blocking(move || bases::layers(&transfers)).await;
    let (old, mut new): (Vec<_>, Vec<_>) = layers.values().partition(|layer| options.site_has(&layer.digest));
    new.retain(|layer| content.lock.layers.contains_key(&layer.digest));

    let mut patches = BTreeMap::new();
    new.retain(|layer| match workshop.recall(&layer.digest) {
        Some(found) if found.iter().flat_map(|it| &it.bases).all(|base| options.site_has(&base.digest)) => {
            patches.extend(found.map(|patch| (layer.digest, patch)));
            false
        }
        _ => true,
    });
    let mut jobs = pair(new, old, &workshop, download).await;
    // The largest first, so that the cores end together.
    jobs.sort_by_key(|(layer, _)| Reverse(layer.size));
    let total = jobs.iter().map(|(layer, _)| layer.size).sum();
    let step =
        download.observer.bytes(format!("making patches for {} ({})", count(jobs.len(), "layer"), Size(total)), total);
    let made = stream::iter(jobs).map(async |(layer, bases)| {
        let made = workshop.make(&layer.blob(), bases, most_bytes(layer), &step).await;
        // A note that is lost only costs the work again.
        made.iter().for_each(|found| _ = workshop.remember(&layer.digest, found.as_ref()));
        (layer.digest, made)
    });
    let mut failures = Vec::new();
    for (layer, made) in made.buffer_unordered(in_hand()).collect::<Vec<_>>().await {
        match made {
            Ok(patch) => patches.extend(patch.map(|patch| (layer, patch))),
            Err(error) => failures.push(format!("{}: {}", layer.short(), error.cause())),
        }
    }
    if !failures.is_empty() {
        let message = format!("no patch could be made for {}, which will cross whole", count(failures.len(), "layer"));
        download.observer.warn(&[Finding::warning(Code::PatchNotMade, message).some_causes(failures, 5)]);
    }
    Ok(patches)
}

/// The new layers that have bases, each with those.
async fn pair<'a>(
    new: Vec<&'a Layer>,
    old: Vec<&'a Layer>,
    workshop: &Workshop,
    download: &Download,
) -> Vec<(&'a Layer, Vec<PatchBase>)> {
    let candidates = Candidates::new(old);
    let near = Vec::from_iter(new.into_iter().map(|it| (it, candidates.near(it))).filter(|(_, near)| !near.is_empty()));
    let wanted = near.iter().flat_map(|(new, near)| near.iter().chain([new]));
    let wanted = BTreeMap::from_iter(wanted.map(|layer| (layer.digest, *layer)));
    let step = download.observer.items(format!("comparing {}", count(wanted.len(), "layer")), wanted.len());
    let sketch = async |layer: &Layer| Some((layer.digest, workshop.sketch(&layer.blob()).await?));
    let sketches = stream::iter(wanted.into_values())
        .map(sketch)
        .buffer_unordered(download.client.options().parallel_blobs.max(1));
    let sketches: HashMap<_, _> = sketches.inspect(|_| step.advance(1)).filter_map(async |it| it).collect().await;

    let unread = near.iter().flat_map(|(new, near)| near.iter().filter(|old| new.is_beside(old)));
    let unread = unread.filter(|old| !sketches.contains_key(&old.digest)).filter_map(|old| old.repositories.first());
    let unread = BTreeSet::from_iter(unread);
    if !unread.is_empty() {
        let finding =
            Finding::warning(Code::PatchNotMade, "some earlier layers are gone upstream, so no patch builds on them");
        let finding = finding
            .some_causes(unread.iter().map(ToString::to_string), 5)
            .hint("keep the folders of the earlier archives side by side");
        download.observer.warn(&[finding]);
    }

    let base =
        |old: &Layer| Some(PatchBase { digest: old.digest, size: old.size, source: old.repositories.first()?.clone() });
    let chosen = near
        .iter()
        .map(|(new, near)| (*new, Vec::from_iter(bases::choose(new, near, &sketches).into_iter().filter_map(base))));
    chosen.filter(|(_, bases)| !bases.is_empty()).collect()
}

/// Makes again the patches that `writer` waits for and that are not at hand, and gives a source that has them too.
pub async fn provide(
    content: &Transfer,
    writer: &Writer,
    dir: &Path,
    options: &Options,
    download: &Download,
) -> Result<Arc<dyn Source>, Failure> {
    let wanted = BTreeSet::from_iter(writer.wanted_layers().iter().map(|layer| layer.digest));
    let mut lacking = Vec::from_iter(content.lock.patches().filter(|(_, patch)| wanted.contains(&patch.digest)));
    if lacking.is_empty() {
        return Ok(download.layers.clone());
    }
    let workshop = open(dir, options, download)?;
    lacking.retain(|(_, patch)| !workshop.has(patch));
    if !lacking.is_empty() {
        let layers = bases::layers([content]);
        let total = lacking.iter().filter_map(|(layer, _)| content.lock.layers.get(layer)).sum();
        let step = download.observer.bytes(format!("making {} again", count(lacking.len(), "patch")), total);
        let again = stream::iter(lacking).map(async |(layer, patch)| {
            let make = async {
                let blob = layers.get(layer).ok_or_else(|| Error::refused("no image has this layer"))?.blob();
                workshop.make(&blob, patch.bases.clone(), patch.size, &step).await
            };
            match make.await {
                Ok(made) if made.as_ref() == Some(patch) => None,
                Ok(_) => Some(format!("{}: this release of ferry makes another patch", layer.short())),
                Err(error) => Some(format!("{}: {}", layer.short(), error.cause())),
            }
        });
        let faults: Vec<_> = again.buffer_unordered(in_hand()).filter_map(async |it| it).collect().await;
        if !faults.is_empty() {
            let finding =
                Finding::error(Code::PatchNotMade, format!("cannot make {} again", count(faults.len(), "patch")));
            let hint = "use the ferry that made the archive, with the folders of the earlier archives beside its own; or \
                        make a new archive in another folder";
            return Err(Failure::new(Exit::Failed, finding.some_causes(faults, 10).hint(hint)));
        }
    }
    Ok(Arc::new(WithPatches(StoreSource(Arc::new(workshop.store.clone())), workshop.store, download.layers.clone())))
}

struct WithPatches(StoreSource, DirStore, Arc<dyn Source>);

impl Source for WithPatches {
    fn open<'a>(&'a self, blob: &'a Blob, offset: u64) -> BoxFuture<'a, ferry_registry::Result<ByteStream>> {
        if self.1.contains(&blob.digest) { self.0.open(blob, offset) } else { self.2.open(blob, offset) }
    }
}

pub fn clear(dir: &Path) -> io::Result<()> {
    crate::salvage::unless_absent(fs::remove_dir_all(workshop::folder(dir)))
}
