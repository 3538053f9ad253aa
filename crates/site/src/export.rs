//! Taking a site's content out again: into another registry, or as transfers for an archive.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use ferry_archive::Transfer;
use ferry_archive::lock::{Gap, GapKind, Lock};
use ferry_oci::{Digest, Manifest, Reference, stand_in};
use ferry_registry::{Blob, ByteStream, Client, Source, keep_alive_tag};
use ferry_report::{Code, Exit, Failure, Finding, count, some_of};
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::audit::{Deleted, needs};
use crate::import::{Upload, preflight};
use crate::inventory::{Image, Inventory};
use crate::lease::Lease;
use crate::ledger::{PRUNED, UNFINISHED};
use crate::placement::{self, Placed};
use crate::retention::{Reason, Retention};
use crate::{Keep, Key, Ledger, OrExplain, Origin, SignedLock, Site, artifacts, ask_all, resources, stand_ins, survey};

const UNREADABLE: &str = "cannot read the registry that is exported";

/// One import that a stream or a catalog tag needs.
pub struct Exported {
    pub number: u32,
    pub stream: String,
    pub content: Transfer,
    /// The lock as it came in, and what was checked then. `None` if an admin has removed some of its content since.
    pub original: Option<(SignedLock, Origin)>,
    pub layers: Arc<dyn Source>,
}

/// Reads each blob from the repositories that it was placed in.
struct Mirrored(Client, HashMap<Digest, Vec<Reference>>);

impl Mirrored {
    fn source(ledger: &Ledger, images: &[Placed]) -> Arc<dyn Source> {
        let places = placement::blobs(images).into_iter().map(|blob| (blob.digest, blob.destinations));
        Arc::new(Self(ledger.client.clone(), places.collect()))
    }
}

impl Source for Mirrored {
    fn open<'a>(&'a self, blob: &'a Blob, offset: u64) -> BoxFuture<'a, ferry_registry::Result<ByteStream>> {
        async move {
            let sources = self.1.get(&blob.digest).cloned().unwrap_or_default();
            self.0.open(&Blob { sources, destinations: Vec::new(), ..*blob }, offset).await
        }
        .boxed()
    }
}

/// The positions of the imports that make up the current content, oldest first.
pub async fn current(site: &Site, stream: Option<&str>) -> Result<Vec<usize>, Failure> {
    let streams = site.streams();
    let unknown = |name| {
        let finding =
            Finding::error(Code::StreamUnknown, format!("`{}` has no stream `{name}`", site.ledger.destination));
        Failure::new(Exit::Usage, finding.cause(format!("streams: {}", some_of(streams.keys(), 20))))
    };
    let called = |name| site.stream_called(name).filter(|it| streams.contains_key(it)).ok_or_else(|| unknown(name));
    let stream = stream.map(called).transpose()?;
    let retention = Retention::of(site, &Keep::default()).await?;
    let imports =
        retention.imports.iter().filter(|(_, need)| matches!(need.reason, Reason::Stream(_) | Reason::Catalog(_)));
    let imports = imports.map(|(at, _)| *at).filter(|at| stream.is_none_or(|stream| site.stream_of(*at) == stream));
    let mut imports: Vec<_> = imports.collect();
    resources::keep_catalog_names(site, &mut imports);
    if imports.is_empty() {
        return Err(Failure::message(Exit::Failed, "there is nothing to export: no stream has a finished import"));
    }
    Ok(imports)
}

/// Fails if the registry has lost something of it that no admin removed. `None` if they removed all.
pub async fn transfer(site: &Site, at: usize) -> Result<Option<Exported>, Failure> {
    let (ledger, import) = (&site.ledger, &site.ledger.imports[at]);
    let stored = ledger.stored(import).await?;
    let placed = ledger.placed(import, &stored)?;
    let keys = Vec::from_iter(placed.iter().map(Placed::key));
    let (live, deleted) = (Retention::new(site).live_keys(at, &stored.lock, &keys), Deleted::read(ledger).await?);
    let missing = survey::missing(ledger, &placed).await?;
    let lacks = |image: &Placed| survey::parts(image).any(|part| missing.contains(&part));
    let is_removed = |image: &Placed| {
        !live.contains(&image.key()) || (lacks(image) && (import.is_written_off || deleted.since(import, &image.key())))
    };
    let (removed, placed): (Vec<_>, Vec<_>) = placed.into_iter().partition(is_removed);
    refuse_damage(ledger, placed.iter().filter(|image| lacks(image)).map(|image| &image.reference))?;
    if placed.is_empty() {
        return Ok(None);
    }
    ledger.fetch_metadata_blobs(&stored, &placed).await?;

    let mut content = stored.content();
    if !removed.is_empty() {
        trim(Arc::make_mut(&mut content.lock), &keys, &removed, &placed);
    }
    Arc::make_mut(&mut content.lock).archive = None;
    Ok(Some(Exported {
        number: import.number,
        stream: site.stream_of(at).to_owned(),
        original: removed.is_empty().then(|| (stored.signed.clone(), import.record.origin.clone())),
        layers: Mirrored::source(ledger, &placed),
        content,
    }))
}

fn refuse_damage<'a>(ledger: &Ledger, images: impl Iterator<Item = &'a Reference>) -> Result<(), Failure> {
    let images: BTreeSet<_> = images.collect();
    let message = format!("`{}` has lost parts of {}", ledger.destination, count(images.len(), "image"));
    let finding =
        Finding::error(Code::ImageDamaged, message).cause(some_of(&images, 20)).hint("`ferry audit` says more");
    if images.is_empty() { Ok(()) } else { Err(Failure::new(Exit::Damaged, finding)) }
}

/// Takes `removed` out of a lock. What a remaining catalog still offers becomes a gap.
fn trim(lock: &mut Lock, keys: &[Key], removed: &[Placed], left: &[Placed]) {
    let gone: HashSet<_> = removed.iter().map(Placed::key).collect();
    let mut stays = keys.iter().map(|key| !gone.contains(key));
    lock.images.retain(|_| stays.next() == Some(true));
    lock.graph = lock.graph.take().filter(|_| stays.next() == Some(true));
    lock.catalogs.retain(|_| stays.next() == Some(true));
    let has: HashSet<_> = lock.images.iter().map(|image| image.digest).collect();
    lock.releases.retain(|release| has.contains(&release.digest));
    lock.charts.retain(|chart| has.contains(&chart.digest));
    [&mut lock.files, &mut lock.manifests].into_iter().for_each(|sets| sets.retain(|set| has.contains(&set.digest)));
    for catalog in &mut lock.catalogs {
        catalog.superseded.retain(|bundle| bundle.image.digest().is_some_and(|digest| has.contains(&digest)));
        let lacking = catalog.bundles.iter().filter(|it| it.image.digest().is_none_or(|digest| !has.contains(&digest)));
        let reason = || "an admin deleted it from the registry".to_owned();
        lock.gaps.extend(lacking.map(|bundle| Gap {
            kind: GapKind::Skipped,
            name: bundle.name.clone(),
            reason: reason(),
        }));
    }
    let blobs = |images: &[Placed]| HashSet::<_>::from_iter(images.iter().flat_map(survey::parts).map(|part| part.1));
    let (lost, kept) = (blobs(removed), blobs(left));
    lock.layers.retain(|layer, _| kept.contains(layer) || !lost.contains(layer));
}

/// Whether `target` can become a copy of `site`: it has no record of its own, and its paths come out the same.
pub fn can_copy(site: &Site, target: &Ledger) -> bool {
    let records = |ledger: &Ledger| HashSet::<_>::from_iter(ledger.records().map(|(_, image)| image.digest()));
    records(target).is_subset(&records(&site.ledger))
        && (target.destination.prefix_depth() == site.ledger.destination.prefix_depth()
            || site.ledger.imports.iter().all(|it| it.record.max_nested_paths.is_none()))
}

pub struct Copied {
    pub images: usize,
    pub blobs: ferry_registry::Copied,
}

/// Copies every image of ferry's that is still there, with the tags and signatures that it has now, and then the
/// records as they are. So the copy has the same history, and serves the same clusters.
pub async fn copy(site: &Site, target: &mut Ledger) -> Result<Copied, Failure> {
    let ledger = &site.ledger;
    let mut images = as_they_are(site).await?;
    let (retention, deleted) = (needs(site, &Keep::default()).await?, Deleted::read(ledger).await?);
    let missing = survey::missing(ledger, &images).await?;
    images.retain(|image| !survey::parts(image).any(|part| missing.contains(&part)));
    let whole: HashSet<_> = images.iter().map(Placed::key).collect();
    let lost = site.inventory.images.iter().filter(|(key, image)| {
        let is_required = retention.images.get(key).is_some_and(|need| need.is_required);
        is_required && !whole.contains(key) && !deleted.since(&ledger.imports[image.last], key)
    });
    refuse_damage(ledger, lost.flat_map(|(_, image)| image.sources.first()))?;

    let count = images.len();
    images.sort_by_key(|image| image.is_catalog);
    images.extend(records(ledger));
    let source = Mirrored::source(ledger, &images);
    for image in &mut images {
        // On one host, blobs are then mounted from there.
        image.reference = image.repository.clone();
        image.repository = match image.repository == *ledger.repository.name() {
            true => target.repository.name().clone(),
            false => target.destination.at(ledger.destination.below(&image.repository))?,
        };
    }
    // The records say how each manifest is stored, and are copied as they are.
    let refused = preflight::check_registry(target, &Inventory::default(), &images).await?;
    if preflight::refuses_sparse(target, &images).await? {
        let message = stand_ins::refusal(target.destination.host());
        let hint =
            format!("export each stream with --stream, which leaves the history behind; or {}", stand_ins::SPARSE_HINT);
        return Err(Failure::new(Exit::Failed, Finding::error(Code::SparseRefused, message).hint(hint)));
    }
    Failure::if_errors(Exit::Failed, artifacts::judge(&images, &refused, false)).map_err(|failure| {
        let cure = artifacts::cure(&refused);
        failure.hint(format!("export each stream with --stream, which leaves the history behind; or {cure}"))
    })?;
    let upload = Upload { blobs: placement::blobs(&images), source };
    let blobs = upload.send(Arc::new(target.client.clone()), target, &images).await?;

    let lease = Lease::take(target, "export").await?;
    let work = async {
        target.refresh().await?;
        if !can_copy(site, target) {
            let message = format!("something else was imported into `{}` meanwhile", target.destination);
            return Err(Failure::message(Exit::Failed, message).hint("run the same command again"));
        }
        let (content, records) = images.split_at(count);
        upload.commit(target, content, &|_| true).await?;
        let is_unfinished = |ledger: &Ledger, tag: &str| ledger.imports.iter().any(|it| it.tag == tag && it.unfinished);
        for import in ledger.imports.iter().filter(|import| import.unfinished && !is_unfinished(target, &import.tag)) {
            target.marks.set(&format!("{UNFINISHED}{}", import.tag), "").await.or_explain("cannot store a record")?;
        }
        target.keep_readable(ledger.records()).await.or_explain("cannot store a record")?;
        upload.commit(target, records, &|_| true).await?;
        // No list that is cached has a record that is new here.
        let held = Vec::from_iter(target.records().map(|(tag, _)| tag));
        if let Some((tag, _)) =
            records.iter().filter_map(|record| record.tags.last()).rfind(|(tag, _)| !held.contains(tag))
        {
            target.marks.announce(tag).await.or_explain("cannot store a record")?;
        }
        for import in target.imports.iter().filter(|import| import.unfinished && !is_unfinished(ledger, &import.tag)) {
            target.marks.end(&format!("{UNFINISHED}{}", import.tag)).await.or_explain("cannot store a record")?;
        }
        Ok(())
    };
    lease.hold(work).await?;
    Ok(Copied { images: count, blobs })
}

async fn as_they_are(site: &Site) -> Result<Vec<Placed>, Failure> {
    let all = &site.inventory.images;
    let step = site.ledger.observer.items(format!("looking for {}", count(all.len(), "image")), all.len());
    let read = all.iter().map(|(key, image)| as_it_is(&site.ledger, key, image).inspect(|_| step.advance(1)));
    Ok(ask_all(read).await.or_explain(UNREADABLE)?.into_iter().flatten().collect())
}

async fn as_it_is(ledger: &Ledger, key: &Key, known: &Image) -> ferry_registry::Result<Option<Placed>> {
    let original = known.sources.first().unwrap_or(&key.0);
    let mut image =
        survey::read_image(ledger, original, key, &Vec::from_iter(known.stands_for.iter().copied())).await?;
    if image.manifests.is_empty() {
        return Ok(None);
    }
    let repository = ledger.repository_of(&key.0)?;
    for (tag, _) in known.tags.iter().filter(|(tag, _)| stand_in::is_carrier_tag(tag)) {
        if let Some(carrier) = repository.resolve_tag(tag).await?.filter(|_| image.tags.iter().all(|it| it.0 != *tag)) {
            image.manifests.push(repository.manifest(&carrier).await?);
            image.tags.push((tag.clone(), carrier));
        }
    }
    // A signature of the lock's whose tag has since got more.
    for (_, digest) in known.tags.iter().filter(|(_, digest)| *digest != key.1) {
        if image.manifests.iter().all(|manifest| manifest.digest() != *digest)
            && repository.has_manifest(digest).await?
        {
            image.manifests.push(repository.manifest(digest).await?);
            image.tags.push((keep_alive_tag(digest), *digest));
        }
    }
    let mut own = Vec::new();
    for (tag, _) in known.tags.iter().filter(|(_, digest)| *digest == key.1) {
        own.extend((repository.resolve_tag(tag).await? == Some(key.1)).then(|| (tag.clone(), key.1)));
    }
    own.extend(own.is_empty().then(|| (keep_alive_tag(&key.1), key.1)));
    image.tags.extend(own);
    let has = |digest: &Digest| image.manifests.iter().any(|manifest| manifest.digest() == *digest);
    let is_sparse = image.manifests.iter().flat_map(Manifest::children).any(|child| !has(&child.digest));
    Ok(Some(Placed { is_catalog: known.is_catalog, is_sparse, ..image }))
}

fn records(ledger: &Ledger) -> impl Iterator<Item = Placed> {
    let name = ledger.repository.name();
    ledger.records().map(|(tag, image)| {
        let is_written_off = ledger.imports.iter().any(|import| import.tag == tag && import.is_written_off);
        let tags = is_written_off.then(|| format!("{PRUNED}{tag}")).into_iter().chain([tag]);
        let tags = tags.map(|tag| (tag, image.digest())).collect();
        Placed { tags, ..Placed::untagged(name, &(name.clone(), image.digest()), vec![image.clone()]) }
    })
}
