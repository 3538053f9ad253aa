//! Makes up for a lock's missing `ferry.lock.d`, from what upstream still has.

use std::collections::HashMap;

use ferry_archive::lock::{self, GapKind, Lock};
use ferry_oci::{Digest, DirStore, Reference};
use ferry_olm::catalog::{Bundle, Catalog, Images};
use ferry_olm::select::{BundleId, select};
use ferry_report::{Exit, Failure, Finding, some_of};
use futures::future::try_join_all;
use futures::{StreamExt, stream};

use super::catalogs::{Source, read_mirrored};
use super::faults::Faults;
use super::gather::parse;
use super::upstream::{Fetched, Upstream};
use super::{AT_ONCE, Request, filters};
use crate::config::Operator;
use crate::content::Content;

const COPY_THE_FOLDER: &str = "put the lock's `.d` folder beside it, or name its archive's folder instead";

/// What earlier transfers carried of this catalog. Catalogs are matched by repository, whatever their tag.
pub async fn earlier_catalogs(
    since: &[Content],
    operator: &Operator,
    source: &Source,
    scratch: &DirStore,
) -> Result<Vec<Catalog>, Failure> {
    let mut catalogs = Vec::new();
    for content in since {
        let same_source = |entry: &&lock::Catalog| entry.reference.name() == operator.catalog.value.name();
        let mut entries: Vec<_> = content.lock.catalogs.iter().filter(same_source).collect();
        // Where a config takes one repository several times, each entry follows its own past.
        if entries.iter().any(|entry| entry.mirrored.path == operator.path()) {
            entries.retain(|entry| entry.mirrored.path == operator.path());
        }
        if entries.iter().any(|entry| entry.mirrored.tag.as_deref() == operator.tag()) {
            entries.retain(|entry| entry.mirrored.tag.as_deref() == operator.tag());
        }
        for entry in entries {
            catalogs.push(match content.store.manifest(&entry.mirrored.digest) {
                Ok(_) => read_mirrored(content.store.clone(), entry.mirrored.digest, scratch).await?,
                Err(_) => as_locked(source.catalog(), entry.bundles.iter())?,
            });
        }
    }
    Ok(catalogs)
}

/// The part of a publisher's catalog that a lock lists, pinned as the lock has it.
fn as_locked<'a>(source: &Catalog, locked: impl Iterator<Item = &'a lock::Bundle>) -> Result<Catalog, Failure> {
    let locked = by_id(locked);
    let is_unchanged = |id: &BundleId, locked: &lock::Bundle| {
        let image = source.bundle(&id.package, &id.name).and_then(|bundle| parse(&bundle.image).ok());
        image.is_some_and(|image| image.digest().is_none_or(|digest| Some(digest) == locked.image.digest()))
    };
    let mut gone: Vec<_> =
        locked.iter().filter(|(id, locked)| !is_unchanged(id, locked)).map(|(id, _)| &id.name).collect();
    if !gone.is_empty() {
        gone.sort();
        let finding =
            Finding::error("lock-incomplete", "a lock names bundles that the publisher has withdrawn or changed");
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

/// None for a bundle that is pinned already.
fn pins(bundle: &Bundle, locked: &HashMap<BundleId, &lock::Bundle>) -> Option<Images> {
    let locked = locked.get(&BundleId::of(bundle)).filter(|_| bundle.images.is_none())?;
    let own = locked.image.digest().map(|digest| (bundle.image.clone(), digest));
    Some(locked.images.clone().into_iter().chain(own).collect())
}

/// Fetches, by digest, whichever small things of `lock` the upstream's store lacks, and rebuilds its catalogs.
pub async fn small_things(upstream: &Upstream, lock: &Lock) -> Result<(), Failure> {
    let attached = |attachments: &[lock::Attachment]| attachments.iter().map(|each| each.digest).collect::<Vec<_>>();
    let images = lock
        .images
        .iter()
        .map(|image| (&image.reference, [vec![image.digest], attached(&image.attachments)].concat(), Some(image)));
    let signatures = lock.catalogs.iter().map(|entry| (&entry.reference, attached(&entry.attachments), None));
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
    rebuild_catalogs(upstream, lock).await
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
        try_join_all(small.map(|blob| upstream.small_blob(repository, blob))).await?;
        let children = manifest.children().iter().map(|child| child.digest);
        pending.extend(children.filter(|child| !is_absent(child) && seen.insert(*child)));
    }
    Ok(())
}

/// Selects again from the very catalogs that the lock pins, and accepts the result only if its digests are the lock's.
async fn rebuild_catalogs(upstream: &Upstream, lock: &Lock) -> Result<(), Failure> {
    let store = upstream.store();
    let is_whole = |entry: &lock::Catalog| {
        let top_layer = store.image(&entry.mirrored.digest).ok().and_then(|image| image.layers().last().cloned());
        store.manifest(&entry.digest).is_ok() && top_layer.is_some_and(|layer| store.open(&layer.digest).is_ok())
    };
    if lock.catalogs.iter().all(is_whole) {
        return Ok(());
    }
    let request = Request::of(lock)?;
    let mut sources = Vec::new();
    for entry in &lock.catalogs {
        let source = Source::open(upstream, &entry.reference.with_digest(entry.digest), None).await;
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
    let requests = request.config.operators.iter().zip(&sources).map(|(operator, (source, earlier))| {
        let mut request = filters::request(operator, source.catalog(), earlier);
        request
            .leave_out
            .extend(source.catalog().bundles().filter(|bundle| is_left_out(bundle)).map(|bundle| BundleId::of(bundle)));
        request
    });
    let selection = select(&requests.collect::<Vec<_>>(), request.skip_missing);
    let entries = lock.catalogs.iter().zip(&request.config.operators).zip(&sources);
    for (((entry, operator), (source, _)), mut selected) in entries.zip(selection.catalogs) {
        let locked = by_id(entry.bundles.iter());
        selected.catalog.pin(|bundle| pins(bundle, &locked));
        let rebuilt = source.mirror(operator, selected.catalog, &request.platforms, &upstream.scratch).await?;
        if rebuilt.image.digest != entry.mirrored.digest {
            let message = format!("the lock alone does not give its mirrored catalog of {} again", entry.reference);
            return Err(Failure::new(Exit::Failed, Finding::error("lock-incomplete", message).hint(COPY_THE_FOLDER)));
        }
    }
    Ok(())
}
