//! Makes up for a lock's missing `ferry.lock.d`, from what upstream still has.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use ferry_archive::lock::{self, GapKind, Lock};
use ferry_oci::{Digest, Reference, Store};
use ferry_olm::catalog::{Bundle, Catalog, Images};
use ferry_olm::select::{BundleId, select};
use ferry_report::{Code, Exit, Failure, Finding, some_of};
use futures::future::try_join_all;
use futures::{StreamExt, stream};

use crate::catalogs::{UpstreamCatalog, read_mirrored};
use crate::continuity::EarlierCatalog;
use crate::faults::{COPY_THE_FOLDER, Faults};
use crate::gather::parse;
use crate::releases::graph;
use crate::upstream::layouts::Layouts;
use crate::upstream::{Fetched, Upstream, is_in_layout, is_whole};
use crate::{AT_ONCE, Request, additional, filters};

/// The content of an earlier catalog: as it was mirrored, or else as far as the publisher still has its bundles.
pub async fn earlier_catalog(
    upstream: &Upstream,
    earlier: &EarlierCatalog,
    source: &UpstreamCatalog,
) -> Result<Catalog, Failure> {
    let store = upstream.store();
    match earlier.mirrored.filter(|digest| store.manifest(digest).is_ok()) {
        Some(digest) => read_mirrored(store, digest, &upstream.scratch.files).await,
        None => as_locked(source.catalog(), earlier.bundles.iter()),
    }
}

/// The part of a publisher's catalog that a lock lists, pinned as the lock has it. A rebuilt bundle is not pinned.
fn as_locked<'a>(source: &Catalog, locked: impl Iterator<Item = &'a lock::Bundle>) -> Result<Catalog, Failure> {
    let locked = by_id(locked);
    let gone = locked.keys().filter(|id| source.bundle(&id.package, &id.name).is_none());
    let gone: BTreeSet<_> = gone.map(|id| &id.name).collect();
    if !gone.is_empty() {
        let finding = Finding::error(Code::LockIncomplete, "a lock names bundles that the publisher has withdrawn");
        return Err(Failure::new(Exit::Failed, finding.cause(some_of(gone, 20)).hint(COPY_THE_FOLDER)));
    }
    let mut catalog = source.clone();
    for package in catalog.packages.values_mut() {
        let find = |name: &str| locked.get(&BundleId { package: package.name.clone(), name: name.to_owned() });
        package.bundles.retain(|name, _| find(name).is_some());
        package.channels.retain(|channel, content| {
            content.entries.retain(|entry| find(&entry.name).is_some_and(|bundle| bundle.channels.contains(channel)));
            !content.entries.is_empty()
        });
    }
    catalog.packages.retain(|_, package| !package.bundles.is_empty());
    catalog.pin(|bundle| pins(bundle, &locked));
    Ok(catalog)
}

fn by_id<'a>(bundles: impl Iterator<Item = &'a lock::Bundle>) -> HashMap<BundleId, &'a lock::Bundle> {
    bundles.map(|bundle| (BundleId { package: bundle.package.clone(), name: bundle.name.clone() }, bundle)).collect()
}

/// None for a bundle that is pinned already, or that is another build.
fn pins(bundle: &Bundle, locked: &HashMap<BundleId, &lock::Bundle>) -> Option<Images> {
    let locked = locked.get(&BundleId::of(bundle)).filter(|_| bundle.images.is_none())?;
    parse(&bundle.image).ok().filter(|image| image.digest().is_none_or(|it| Some(it) == locked.image.digest()))?;
    let own = locked.image.digest().map(|digest| (bundle.image.clone(), digest));
    Some(locked.images.clone().into_iter().chain(own).collect())
}

/// Fetches, by digest, whichever metadata blobs of `lock` the upstream's store lacks, and rebuilds its catalogs.
pub async fn metadata_blobs(upstream: &Upstream, lock: &Lock) -> Result<(), Failure> {
    let attached = |attachments: &[lock::Attachment]| attachments.iter().map(|each| each.digest).collect::<Vec<_>>();
    let images = lock
        .images
        .iter()
        .map(|image| (&image.reference, [vec![image.digest], attached(&image.attachments)].concat(), Some(image)));
    let signatures = lock.originals().map(|original| (original.reference, attached(original.attachments), None));
    let mut fetched = stream::iter(images.chain(signatures))
        .map(|(reference, roots, image)| async move {
            let is_absent = |digest: &Digest| image.is_some_and(|image| image.absent.contains(digest));
            (reference, fetch_below(upstream, lock, reference, roots, is_absent).await)
        })
        .buffer_unordered(AT_ONCE);
    let mut faults = Faults::default();
    while let Some((reference, result)) = fetched.next().await {
        if let Err(fault) = result {
            faults.unavailable(reference, &fault, "an image of the lock".to_owned());
        }
    }
    faults.finish().map_err(|failure| failure.hint(COPY_THE_FOLDER))?;
    graph::restore(upstream, lock).await?;
    rebuild_catalogs(upstream, lock).await
}

/// The layouts that a lock's images come from. Their layers are in no registry, so they must still be there.
pub fn layouts(lock: &Lock) -> Result<Layouts, Failure> {
    if !lock.all_images().any(|image| is_in_layout(&image.reference)) {
        return Ok(Layouts::default());
    }
    let layouts = Layouts::of(&Request::of(lock)?.config);
    let absent = |folder: &PathBuf| {
        Finding::error(
            Code::LayoutMissing,
            format!("the lock takes images from `{}`, which is not there", folder.display()),
        )
        .hint("put the layout back; a relative path starts in the current folder")
    };
    Failure::if_errors(Exit::Usage, layouts.absent_folders().iter().map(absent).collect()).map(|_| layouts)
}

async fn fetch_below(
    upstream: &Upstream,
    lock: &Lock,
    repository: &Reference,
    mut pending: Vec<Digest>,
    is_absent: impl Fn(&Digest) -> bool,
) -> Fetched<()> {
    let mut seen = std::collections::HashSet::new();
    while let Some(digest) = pending.pop() {
        let manifest = upstream.manifest(repository, digest).await?;
        let small = manifest.blobs().filter(|blob| !lock.layers.contains_key(&blob.digest));
        try_join_all(small.map(|blob| upstream.metadata_blob(repository, blob))).await?;
        let children = manifest.children().iter().map(|child| child.digest);
        pending.extend(children.filter(|child| !is_absent(child) && seen.insert(*child)));
    }
    Ok(())
}

/// Selects again from the very catalogs that the lock pins, and accepts the result only if its digests are the lock's.
async fn rebuild_catalogs(upstream: &Upstream, lock: &Lock) -> Result<(), Failure> {
    let store = upstream.store();
    if lock.catalogs.iter().all(|entry| is_whole(&*store, entry.digest, &entry.mirrored)) {
        return Ok(());
    }
    let request = Request::of(lock)?;
    let mut sources = Vec::new();
    for (entry, operator) in lock.catalogs.iter().zip(&request.config.operators) {
        let source = UpstreamCatalog::open(upstream, (&request.config, operator), Some(entry.digest), None).await;
        let source = source.map_err(|failure| failure.hint(COPY_THE_FOLDER))?;
        let earlier = as_locked(source.catalog(), entry.bundles.iter().filter(|bundle| bundle.earlier))?;
        sources.push((source, [earlier]));
    }
    let is_left_out = |bundle: &Bundle| {
        let is_about = |gap: &lock::Gap| match gap.kind {
            GapKind::Skipped => gap.name == bundle.name,
            GapKind::Blocked => gap.name == bundle.image,
            _ => false,
        };
        lock.gaps.iter().any(is_about)
    };
    // A lock of ferry 0.1 has none, even where a head was left out.
    let falls_back = lock.catalogs.iter().any(|entry| entry.falls_back);
    let requests = request.config.operators.iter().zip(&sources).zip(&lock.catalogs);
    let requests = requests.map(|((operator, (source, earlier)), entry)| {
        let mut request = filters::request(&request, operator, source.catalog(), earlier, entry.retired.iter());
        request.falls_back = falls_back;
        request
            .leave_out
            .extend(source.catalog().bundles().filter(|bundle| is_left_out(bundle)).map(|bundle| BundleId::of(bundle)));
        request
    });
    let selection = select(&requests.collect::<Vec<_>>(), &listed_bundles(lock, &*store), request.skip_missing);
    let entries = lock.catalogs.iter().zip(&request.config.operators).zip(&sources);
    for (((entry, operator), (source, _)), mut selected) in entries.zip(selection.catalogs) {
        let locked = by_id(entry.bundles.iter());
        selected.catalog.pin(|bundle| pins(bundle, &locked));
        let rebuilt = source
            .mirror(operator, selected.catalog, &request.platforms, &upstream.scratch.files, lock.version)
            .await?;
        if rebuilt.image.digest != entry.mirrored.digest {
            let message = format!("the lock alone does not give its mirrored catalog of {} again", entry.reference);
            return Err(Failure::new(
                Exit::Failed,
                Finding::error(Code::LockIncomplete, message).hint(COPY_THE_FOLDER),
            ));
        }
    }
    Ok(())
}

/// The bundles among a lock's additional images whose dependencies it has selected. Before version 3 it selected none.
pub fn listed_bundles(lock: &Lock, store: &dyn Store) -> Vec<Arc<Bundle>> {
    let listed = |image: &lock::Image| {
        let entry = ferry_verify::own_entry(store, &image.digest)?.ok()?;
        Some(additional::listed(entry, lock.version < 3 || ferry_verify::skips_dependencies(lock, &image.reference)))
    };
    ferry_verify::bundles_alone(lock, store).into_iter().filter_map(listed).collect()
}
