//! What a site tells others of itself.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use ferry_archive::lock::Fingerprint;
use ferry_archive::{Receipt, Transfer};
use ferry_oci::{Digest, Reference, Store};
use ferry_report::Failure;

use crate::{Import, Ledger, OrExplain, SignedLock, Site, ask_all, export, survey};

/// The newest lock of each stream, newest first, with its metadata blobs.
pub async fn newest_locks(site: &Site) -> Result<Vec<Transfer>, Failure> {
    let (ledger, mut contents) = (&site.ledger, Vec::new());
    for at in site.newest() {
        let stored = ledger.stored(&ledger.imports[at]).await?;
        ledger.fetch_metadata_blobs(&stored, &ledger.placed(&ledger.imports[at], &stored)?).await?;
        contents.push(stored.content());
    }
    Ok(contents)
}

/// The original names of the images of an import that have this manifest, config or layer.
pub async fn holders(ledger: &Ledger, import: &Import, digest: Digest) -> Result<Vec<Reference>, Failure> {
    let placed = ledger.placed(import, &ledger.stored(import).await?)?;
    let holders = placed.into_iter().filter(|image| survey::parts(image).any(|(_, part)| part == digest));
    Ok(holders.map(|image| image.reference).collect())
}

/// For each of these layers that the registry still has, a store that gives it.
pub async fn layers(site: &Site, wanted: &BTreeSet<Digest>) -> Result<HashMap<Digest, Arc<dyn Store>>, Failure> {
    let mut places = HashMap::<_, Vec<_>>::new();
    for ((name, _), image) in site.inventory.images.iter().filter(|_| !wanted.is_empty()) {
        let own = image.blobs.iter().filter(|(layer, _)| wanted.contains(layer));
        own.for_each(|(layer, _)| places.entry(*layer).or_default().push((Reverse(image.last), name)));
    }
    let look = async |(layer, mut places): (Digest, Vec<(_, &Reference)>)| {
        places.sort();
        for (_, name) in places {
            if site.ledger.repository_of(name)?.has_blob(&layer).await? {
                return Ok(Some((layer, Arc::new(site.ledger.client.store(name)) as Arc<dyn Store>)));
            }
        }
        Ok(None)
    };
    let found = ask_all(places.into_iter().map(look)).await.or_explain("cannot look for layers in the registry")?;
    Ok(found.into_iter().flatten().collect())
}

/// The newest import of each stream, or of the one that is named: its number, and its lock with what proves it.
pub async fn signed_locks(site: &Site, stream: Option<&str>) -> Result<Vec<(u32, SignedLock, Transfer)>, Failure> {
    let (mut found, current) = (Vec::new(), export::current(site, stream).await?);
    for import in site.heads().into_iter().filter(|at| current.contains(at)).map(|at| &site.ledger.imports[at]) {
        let stored = site.ledger.stored(import).await?;
        found.push((import.number, stored.signed.clone(), stored.content()));
    }
    Ok(found)
}

/// What the registry is found to have.
pub async fn receipt(site: &Site) -> Result<Receipt, Failure> {
    let ledger = &site.ledger;
    let (mut contents, mut streams, mut known) = (BTreeSet::new(), Vec::new(), BTreeSet::new());
    let newest = site.newest();
    for at in BTreeSet::from_iter([site.heads(), newest.clone()].concat()).into_iter().rev() {
        let import = &ledger.imports[at];
        let stored = ledger.stored(import).await?;
        let placed = ledger.placed(import, &stored)?;
        let missing = survey::missing(ledger, &placed).await?;
        let is_whole =
            !import.unfinished && missing.is_empty() && survey::unlisted(&ledger.client, &placed).await?.is_empty();
        contents.extend(is_whole.then_some(import.record.content));
        streams.extend(newest.contains(&at).then(|| Fingerprint::of(&stored.lock)));
        let present = placed.iter().flat_map(survey::parts).filter(|part| !missing.contains(part));
        known.extend(present.map(|(_, digest)| digest).filter(|digest| stored.lock.layers.contains_key(digest)));
    }
    // Layers of older images count only while a manifest keeps the collector from them.
    let older =
        site.inventory.images.iter().filter(|(_, image)| image.blobs.iter().any(|(blob, _)| !known.contains(blob)));
    let older = survey::present(ledger, older.map(|(key, _)| key)).await.or_explain("cannot read the registry")?;
    let blobs = older
        .into_iter()
        .flat_map(|key| site.inventory.images[key].blobs.iter().map(|(blob, _)| (key.0.clone(), *blob)));
    let blobs: BTreeSet<_> = blobs.filter(|(_, blob)| !known.contains(blob)).collect();
    let missing = survey::absent(ledger, blobs.iter().map(|part| (part.clone(), false)).collect()).await?;
    known.extend(blobs.difference(&missing).map(|(_, blob)| *blob));
    Ok(Receipt::new(contents, known, streams))
}
