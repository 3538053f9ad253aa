//! Downloading the layers of an archive into their places.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use ferry_archive::lock::is_made_up;
use ferry_archive::{Transfer, WantedLayer, Writer};
use ferry_oci::{Digest, Hasher, Manifest, Reference, StoreError};
use ferry_registry::{Blob, Client, Error, ErrorKind, Source, blocking, copy};
use ferry_report::{Exit, Failure, Finding, Observer, OrFail, Size, count, some_of};
use futures::{StreamExt, stream};

use crate::endpoints::ArchiveSink;

/// Without holes, layers this close together are still fetched at once: the zeros between them never leave memory.
const WINDOW_BYTES: u64 = 32 << 20;

/// Where an archive's layers come from.
#[derive(Clone)]
pub struct Download {
    pub layers: Arc<dyn Source>,
    /// Its limits apply.
    pub client: Client,
    pub observer: &'static dyn Observer,
}

/// The images that have each layer.
type Users = HashMap<Digest, Vec<Reference>>;

/// A layer that fails does not stop the others. `lost` gets those that trying again is unlikely to bring.
pub(crate) async fn fetch(
    writer: &Arc<Writer>,
    content: &Arc<Transfer>,
    Download { layers: source, client, observer }: &Download,
    lost: &mut BTreeSet<Digest>,
) -> Result<(), Failure> {
    let wanted = writer.wanted_layers();
    if wanted.is_empty() {
        return Ok(());
    }
    let sink = Arc::new(ArchiveSink(writer.clone()));
    let (content, digests) = (content.clone(), wanted.iter().map(|layer| layer.digest).collect());
    let users = blocking(move || users(&content, digests)).await.or_fail(Exit::Failed, "cannot read a manifest")?;
    let total = wanted.iter().map(|layer| layer.size).sum();
    let progress = observer.bytes(format!("downloading {} ({})", count(wanted.len(), "layer"), Size(total)), total);

    let blob = |layer: &WantedLayer| {
        let sources: BTreeSet<Reference> = users[&layer.digest].iter().map(|image| image.bare()).collect();
        Blob {
            digest: layer.digest,
            size: layer.size,
            sources: sources.into_iter().collect(),
            destinations: Vec::new(),
        }
    };
    let run_lane = async |batches: Vec<Vec<WantedLayer>>| {
        let mut failures = Vec::new();
        for batch in batches {
            let blobs = batch.iter().map(blob).collect();
            let copied = copy(blobs, source.clone(), sink.clone(), client.options(), Some(&progress)).await;
            failures.extend(copied.failures);
            if failures.iter().any(|(_, error)| error.kind() == ErrorKind::Storage) {
                break;
            }
        }
        failures
    };
    let lanes = stream::iter(schedule(wanted, writer.has_holes())).map(run_lane);
    let failures = lanes.buffer_unordered(client.options().parallel_blobs.max(1)).concat().await;
    let is_lasting =
        |error: &Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied | ErrorKind::Corrupt);
    lost.extend(failures.iter().filter(|(_, error)| is_lasting(error)).map(|(blob, _)| blob.digest));
    if failures.is_empty() { Ok(()) } else { Err(Failure { exit: Exit::Failed, findings: explain(&failures, &users) }) }
}

/// Whether upstream gives each of these layers of `content` again, with the right bytes.
pub async fn are_back(layers: &BTreeSet<Digest>, content: &Transfer, client: &Client) -> bool {
    let is_whole = async |image: &Reference, digest: &Digest, size: u64| {
        let (mut body, mut hasher) =
            (client.blob(image, digest, Some(size), 0).await.ok()?, Hasher::new(digest.algorithm()));
        while let Some(chunk) = body.next().await.filter(|_| hasher.size() <= size) {
            hasher.update(&chunk.ok()?);
        }
        hasher.check(digest, size).ok()
    };
    let wanted: Vec<_> = layers.iter().copied().filter(|layer| content.lock.layers.contains_key(layer)).collect();
    if wanted.is_empty() {
        return true;
    }
    let Ok(users) = users(content, wanted) else { return false };
    for (layer, images) in &users {
        let Some(image) = images.first() else { continue };
        if is_made_up(image.host()) || is_whole(image, layer, content.lock.layers[layer]).await.is_none() {
            return false;
        }
    }
    true
}

/// Lanes run side by side, the batches of a lane one after the other, and the layers of a batch at once.
fn schedule(mut wanted: Vec<WantedLayer>, has_holes: bool) -> Vec<Vec<Vec<WantedLayer>>> {
    if has_holes {
        // The largest first, so that the run does not end with one connection at work.
        wanted.sort_by_key(|layer| std::cmp::Reverse(layer.size));
        return vec![vec![wanted]];
    }
    let batches = |lane: &[WantedLayer]| {
        let mut before = 0;
        let same_batch = |last: &WantedLayer, _next: &WantedLayer| {
            before = if before + last.size > WINDOW_BYTES { 0 } else { before + last.size };
            before > 0
        };
        lane.chunk_by(same_batch).map(<[_]>::to_vec).collect()
    };
    wanted.chunk_by(|one, next| one.lane == next.lane).map(batches).collect()
}

fn users(content: &Transfer, layers: Vec<Digest>) -> Result<Users, StoreError> {
    let mut users: Users = layers.into_iter().map(|layer| (layer, Vec::new())).collect();
    let mut add = |reference: &Reference, manifests: Vec<Manifest>| {
        for blob in manifests.iter().flat_map(Manifest::blobs) {
            let crossing = content.lock.blob_for(&blob.digest);
            users.entry(crossing).and_modify(|images| images.push(reference.clone()));
        }
    };
    for image in content.lock.all_images() {
        add(&image.reference, image.manifests(&*content.store)?);
    }
    for original in content.lock.originals() {
        add(original.reference, original.attachment_manifests(&*content.store)?);
    }
    Ok(users)
}

/// One finding for each cause, with the layers and images that it hit.
fn explain(failures: &[(Blob, Error)], users: &Users) -> Vec<Finding> {
    let mut by_cause: BTreeMap<&str, (&Error, Vec<Digest>)> = BTreeMap::new();
    for (blob, error) in failures {
        by_cause.entry(error.cause()).or_insert((error, Vec::new())).1.push(blob.digest);
    }
    let finding = |(error, layers): (&Error, Vec<Digest>)| {
        if error.kind() == ErrorKind::Storage {
            return error.finding("cannot write the archive");
        }
        let images: BTreeSet<&Reference> = layers.iter().flat_map(|layer| &users[layer]).collect();
        let needed_by = format!("needed by {}: {}", count(images.len(), "image"), some_of(images, 20));
        error.finding(format!("cannot download {}", count(layers.len(), "layer"))).cause(needed_by)
    };
    by_cause.into_values().map(finding).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(has_holes: bool) -> Vec<Vec<Vec<u64>>> {
        let layer = |(lane, mib): (u32, u64)| WantedLayer { digest: Digest::of(b""), size: mib << 20, lane };
        let layers = [(1, 1), (1, 2), (1, 900), (1, 40), (1, 3), (2, 4), (2, 5)].map(layer);
        let batch = |batch: &Vec<WantedLayer>| batch.iter().map(|layer| layer.size >> 20).collect();
        schedule(layers.to_vec(), has_holes).iter().map(|lane| lane.iter().map(batch).collect()).collect()
    }

    #[test]
    fn without_holes_no_write_lands_far_beyond_the_end_of_a_volume() {
        assert_eq!(sizes(false), [vec![vec![1, 2, 900], vec![40], vec![3]], vec![vec![4, 5]]]);
        assert_eq!(sizes(true), [[[900, 40, 5, 4, 3, 2, 1]]]);
    }
}
