//! What a registry still has of the images that were placed in it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use ferry_oci::{Digest, Manifest, Reference};
use ferry_registry::{Blob, ByteStream, Client, Error, ErrorKind, Need, Repository, Result, Sink, Source, copy};
use ferry_report::{Code, Failure, Finding, count, some_of};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::import::signatures;
use crate::placement::{self, Placed};
use crate::{AT_ONCE, Key, Ledger, OrExplain, ask_all, is_absent_or_damaged};

/// A manifest or blob in a repository.
pub type Part = (Reference, Digest);

/// Each part of an image, manifests first.
pub fn parts(image: &Placed) -> impl Iterator<Item = Part> {
    let blobs = image.manifests.iter().flat_map(Manifest::blobs).map(|blob| blob.digest);
    image.manifests.iter().map(Manifest::digest).chain(blobs).map(|digest| (image.repository.clone(), digest))
}

/// None for a repository that does not exist.
pub async fn tags(repository: &Repository) -> Result<Vec<String>> {
    match repository.tags().await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => listed,
    }
}

/// Those of these images whose top manifest is there.
pub async fn present<'a>(ledger: &Ledger, keys: impl Iterator<Item = &'a Key>) -> Result<BTreeSet<&'a Key>> {
    let look = async |key: &'a Key| Ok(ledger.repository_of(&key.0)?.has_manifest(&key.1).await?.then_some(key));
    let found: Result<Vec<_>> = stream::iter(keys).map(look).buffer_unordered(AT_ONCE).try_collect().await;
    Ok(found?.into_iter().flatten().collect())
}

/// The parts that the registry lacks. Manifests are fetched and checked; blobs are only asked for.
pub async fn missing(ledger: &Ledger, images: &[Placed]) -> Result<BTreeSet<Part>, Failure> {
    absent(ledger, images.iter().flat_map(parts_and_kinds).collect()).await
}

/// As [`missing`], for those who read every tag too: a manifest that has one is not asked for.
pub async fn missing_quickly(ledger: &Ledger, images: &[Placed]) -> Result<BTreeSet<Part>, Failure> {
    let untagged = images.iter().flat_map(|image| {
        let is_tagged = |digest: &Digest| image.tags.iter().any(|(tag, it)| it == digest && !signatures::is_list(tag));
        parts_and_kinds(image).filter(move |((_, digest), is_manifest)| !(*is_manifest && is_tagged(digest)))
    });
    absent(ledger, untagged.collect()).await
}

fn parts_and_kinds(image: &Placed) -> impl Iterator<Item = (Part, bool)> {
    parts(image).enumerate().map(|(index, part)| (part, index < image.manifests.len()))
}

/// Each part comes with whether it is a manifest.
pub async fn absent(ledger: &Ledger, wanted: BTreeSet<(Part, bool)>) -> Result<BTreeSet<Part>, Failure> {
    let step = ledger.observer.items(format!("looking for {}", count(wanted.len(), "part")), wanted.len());
    let look = async |((name, digest), is_manifest): (Part, bool)| {
        let repository = ledger.repository_of(&name)?;
        let present = match is_manifest {
            false => repository.has_blob(&digest).await?,
            true => match repository.manifest(&digest).await {
                Err(error) if is_absent_or_damaged(&error) => false,
                Err(error) if error.is_withheld() => true,
                read => read.map(|_| true)?,
            },
        };
        step.advance(1);
        Ok((!present).then_some((name, digest)))
    };
    let looked = stream::iter(wanted).map(look).buffer_unordered(AT_ONCE).try_filter_map(async |part| Ok(part));
    let looked: Result<_> = looked.try_collect().await;
    looked.or_explain("cannot read the registry")
}

/// For each image, what is wrong with those of its tags that count. A list of signatures may have gained entries.
pub async fn untagged(
    ledger: &Ledger,
    images: &[Placed],
    counts: impl Fn(&Placed, &str) -> bool,
) -> Result<Vec<Vec<String>>, Failure> {
    let check = async |image: &Placed, (tag, digest): &(String, Digest)| {
        let repository = ledger.repository_of(&image.repository)?;
        let found = match repository.resolve_tag(tag).await {
            Err(error) if error.is_withheld() => return Ok(None),
            found => found?,
        };
        let found = match found {
            None => return Ok(Some(format!("the tag `{tag}` is gone"))),
            // Another import may have brought another SBOM.
            Some(found) if found == *digest || (*digest != image.digest && !signatures::is_list(tag)) => {
                return Ok(None);
            }
            Some(found) => found,
        };
        let own = image.manifests.iter().find(|own| own.digest() == *digest && *digest != image.digest);
        let is_covered = match (own, repository.manifest(&found).await) {
            (Some(own), Ok(list)) => signatures::covers(&list, own),
            (_, Err(error)) if !is_absent_or_damaged(&error) => return Err(error),
            _ => false,
        };
        Ok((!is_covered).then(|| format!("the tag `{tag}` now points to {found}")))
    };
    let of_image = async |image: &Placed| {
        let checks = image.tags.iter().filter(|(tag, _)| counts(image, tag)).map(|tag| check(image, tag));
        Ok(futures::future::try_join_all(checks).await?.into_iter().flatten().collect())
    };
    ask_all(images.iter().map(of_image)).await.or_explain("cannot read the registry's tags")
}

/// An error that lists the images which the registry has and keeps from clusters.
pub async fn withheld<'a>(
    ledger: &Ledger,
    images: impl IntoIterator<Item = &'a Placed>,
) -> Result<Option<Finding>, Failure> {
    let look = async |image: &'a Placed| match ledger.repository_of(&image.repository)?.manifest(&image.digest).await {
        Err(error) if error.is_withheld() => Ok(Some((image, error))),
        Err(error) if !is_absent_or_damaged(&error) => Err(error),
        _ => Ok(None),
    };
    let looks = images.into_iter().filter(|_| ledger.repository.has_withheld()).map(look);
    let found = Vec::from_iter(ask_all(looks).await.or_explain("cannot read the registry")?.into_iter().flatten());
    Ok(found.first().map(|(_, error)| {
        let finding = error.finding(format!("the registry has {} that it will not serve", count(found.len(), "image")));
        Finding { code: Code::ImageWithheld, ..finding }.cause(some_of(found.iter().map(|(it, _)| &it.reference), 20))
    }))
}

/// An image as the registry has it, with its platforms and attachments but no tag of its own. It has no manifest if
/// it is not there. A stand-in also has the attachments of the indexes that it `stands_for`.
pub async fn read_image(ledger: &Ledger, original: &Reference, key: &Key, stands_for: &[Digest]) -> Result<Placed> {
    let repository = ledger.repository_of(&key.0)?;
    let (mut manifests, mut tags, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    let mut pending = vec![key.1];
    while let Some(next) = pending.pop() {
        let manifest = match repository.manifest(&next).await {
            Err(error) if error.is_not_found() => continue,
            read => read?,
        };
        let mut attached = repository.attachments(&next).await?;
        for index in stands_for.iter().filter(|_| next == key.1) {
            attached.extend(repository.attachments(index).await?);
        }
        tags.extend(attached.iter().filter_map(|each| Some((each.tag.clone()?, each.manifest.digest()))));
        let children = manifest.children().iter().map(|child| child.digest);
        let related = children.chain(attached.iter().map(|each| each.stored));
        pending.extend(related.filter(|digest| seen.insert(*digest)));
        manifests.push(manifest);
    }
    manifests.reverse();
    tags.sort();
    tags.dedup();
    Ok(Placed { tags, ..Placed::untagged(original, key, manifests) })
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
            Err(error) if error.is_withheld() => return Ok(Vec::new()),
            listed => listed?,
        };
        wanted.retain(|referrer| listed.iter().all(|found| found.stored != *referrer));
        Ok(wanted.into_iter().map(|referrer| (name.clone(), referrer)).collect::<Vec<_>>())
    };
    let looked: Result<Vec<_>> = stream::iter(referrers).map(look).buffer_unordered(AT_ONCE).try_concat().await;
    Ok(looked.or_explain("cannot read the registry's referrers")?.into_iter().collect())
}

/// Downloads each blob once, and returns those whose content is wrong.
pub async fn damaged(
    ledger: &Ledger,
    images: &[Placed],
    missing: &BTreeSet<Part>,
) -> Result<BTreeSet<Digest>, Failure> {
    let mut blobs = placement::blobs(images);
    for Blob { digest, destinations, .. } in &mut blobs {
        destinations.retain(|name| !missing.contains(&(name.clone(), *digest)));
    }
    blobs.retain(|blob| !blob.destinations.is_empty());
    let progress = ledger
        .observer
        .bytes(format!("hashing {}", count(blobs.len(), "blob")), blobs.iter().map(|blob| blob.size).sum());
    let reader = Arc::new(ReadBack(ledger.client.clone()));
    let read = copy(blobs, reader.clone(), reader, ledger.client.options(), Some(&progress)).await;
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
