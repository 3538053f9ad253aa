//! What a registry still has of the images that were placed in it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ferry_oci::{Digest, Reference};
use ferry_registry::{Blob, ByteStream, Client, Error, ErrorKind, Need, Result, Sink, Source, copy};
use ferry_report::{Failure, count};
use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream};

use super::{
    AT_ONCE, OrExplain, is_absent_or_damaged,
    placement::{self, Placed},
};
use crate::progress::Progress;

/// A manifest or blob in a repository.
pub type Part = (Reference, Digest);

/// Each part of an image, manifests first.
pub fn parts(image: &Placed) -> impl Iterator<Item = Part> {
    let blobs = image.manifests.iter().flat_map(|manifest| manifest.blobs()).map(|blob| blob.digest);
    image
        .manifests
        .iter()
        .map(|manifest| manifest.digest())
        .chain(blobs)
        .map(|digest| (image.repository.clone(), digest))
}

/// The parts that the registry lacks. Manifests are fetched and checked; blobs are only asked for.
pub async fn missing(client: &Client, images: &[Placed]) -> Result<BTreeSet<Part>, Failure> {
    let mut wanted = BTreeSet::new();
    for image in images {
        wanted.extend(parts(image).enumerate().map(|(index, part)| (part, index < image.manifests.len())));
    }
    let progress = Progress::items(format!("looking for {}", count(wanted.len(), "part")), wanted.len());
    let look = async |((name, digest), is_manifest): (Part, bool)| {
        let repository = client.repository(&name)?;
        let present = match is_manifest {
            false => repository.has_blob(&digest).await?,
            true => match repository.manifest(&digest).await {
                Err(error) if is_absent_or_damaged(&error) => false,
                read => read.map(|_| true)?,
            },
        };
        progress.advance(1);
        Ok((!present).then_some((name, digest)))
    };
    let looked: Result<Vec<_>> = stream::iter(wanted).map(look).buffer_unordered(AT_ONCE).try_collect().await;
    Ok(looked.or_explain("cannot read the registry")?.into_iter().flatten().collect())
}

/// The referrers that their subject does not lead to. Such a signature may be there, but nobody finds it.
pub async fn unlisted(client: &Client, images: &[Placed]) -> Result<BTreeSet<Part>, Failure> {
    let mut referrers = BTreeMap::<Part, BTreeSet<Digest>>::new();
    for image in images {
        // An image that was asked for by name may refer to something that never crossed.
        let attached = image.manifests.iter().filter(|manifest| manifest.digest() != image.digest);
        for (subject, referrer) in attached.filter_map(|manifest| Some((manifest.subject()?.digest, manifest.digest())))
        {
            referrers.entry((image.repository.clone(), subject)).or_default().insert(referrer);
        }
    }
    let look = async |((name, subject), mut wanted): (Part, BTreeSet<Digest>)| {
        let listed = match client.attachments(&name, &subject).await {
            Err(error) if is_absent_or_damaged(&error) => Vec::new(),
            listed => listed?,
        };
        wanted.retain(|referrer| listed.iter().all(|found| found.manifest.digest() != *referrer));
        Ok(wanted.into_iter().map(|referrer| (name.clone(), referrer)).collect::<Vec<_>>())
    };
    let looked: Result<Vec<_>> = stream::iter(referrers).map(look).buffer_unordered(AT_ONCE).try_concat().await;
    Ok(looked.or_explain("cannot read the registry's referrers")?.into_iter().collect())
}

/// Downloads each blob once, and returns those whose content is wrong.
pub async fn damaged(
    client: &Client,
    images: &[Placed],
    missing: &BTreeSet<Part>,
) -> Result<BTreeSet<Digest>, Failure> {
    let mut blobs = placement::blobs(images);
    for Blob { digest, destinations, .. } in &mut blobs {
        destinations.retain(|name| !missing.contains(&(name.clone(), *digest)));
    }
    blobs.retain(|blob| !blob.destinations.is_empty());
    let progress =
        Progress::bytes(format!("hashing {}", count(blobs.len(), "blob")), blobs.iter().map(|blob| blob.size).sum());
    let reader = Arc::new(ReadBack(client.clone()));
    let read = copy(blobs, reader.clone(), reader, &progress.copy_options(client)).await;
    let damage = |(blob, error): (Blob, Error)| if is_absent_or_damaged(&error) { Ok(blob.digest) } else { Err(error) };
    read.failures.into_iter().map(damage).collect::<Result<_>>().or_explain("cannot read the registry")
}

/// Reads blobs from where they were put, and keeps nothing. The copy routine does the hashing.
struct ReadBack(Client);

impl Source for ReadBack {
    fn open<'a>(&'a self, blob: &'a Blob, offset: u64) -> BoxFuture<'a, Result<ByteStream>> {
        async move {
            let name =
                blob.destinations.first().ok_or_else(|| Error::new(ErrorKind::NotFound, "no repository has it"))?;
            self.0.repository(name)?.blob(&blob.digest, Some(blob.size), offset).await
        }
        .boxed()
    }
}

impl Sink for ReadBack {
    fn need<'a>(&'a self, _: &'a Blob) -> BoxFuture<'a, Result<Need>> {
        async { Ok(Need::All) }.boxed()
    }

    fn write<'a>(&'a self, _: &'a Blob, _: u64, body: ByteStream) -> BoxFuture<'a, Result<()>> {
        body.try_for_each(async |_| Ok(())).boxed()
    }
}
