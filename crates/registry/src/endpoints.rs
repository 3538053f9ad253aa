//! The sources and sinks of this crate: registries, and any [`Store`].

use std::collections::HashSet;
use std::io::{self, Read};
use std::sync::Arc;

use ferry_oci::{Digest, Hasher, Manifest, Reference, Store, StoreError};
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::copy::{checked, copy};
use crate::upload::Mount;
use crate::{
    Blob, ByteStream, Client, Error, ErrorKind, Need, Repository, Result, Sink, Source, blocking, read_stream,
};

/// How many repositories are asked about one blob at once. The host's own limit applies too.
const FAN_OUT: usize = 64;

/// Reads a blob from the first of its `sources` that gives it.
impl Source for Client {
    fn open<'a>(&'a self, blob: &'a Blob, offset: u64) -> BoxFuture<'a, Result<ByteStream>> {
        // A base layer is in hundreds of repositories. If a few on one host have failed, so will the rest.
        const TRIES_A_HOST: usize = 3;
        async move {
            let mut failures: Vec<(&str, Error)> = Vec::new();
            for source in &blob.sources {
                let failed = failures.iter().filter(|(host, error)| *host == source.host() && !error.is_not_found());
                if failed.count() < TRIES_A_HOST {
                    match self.blob(source, &blob.digest, Some(blob.size), offset).await {
                        Ok(body) => return Ok(body),
                        Err(error) => failures.push((source.host(), error)),
                    }
                }
            }
            let telling = failures.into_iter().map(|(_, error)| error).min_by_key(Error::is_not_found);
            Err(telling.unwrap_or_else(|| Error::new(ErrorKind::NotFound, "no repository has it").about(blob.digest)))
        }
        .boxed()
    }
}

/// Puts a blob in each of its `destinations`, which must be on one host. It is uploaded once at most and mounted
/// elsewhere, and not uploaded at all if a destination, or one of its `sources` on that host, has it.
impl Sink for Client {
    fn need<'a>(&'a self, blob: &'a Blob) -> BoxFuture<'a, Result<Need>> {
        async move {
            let (mut holder, mut lacking) = (None, Vec::new());
            for destinations in self.repositories(&blob.destinations)?.chunks(FAN_OUT) {
                let present = try_join_all(destinations.iter().map(|at| at.has_blob(&blob.digest))).await?;
                for (repository, present) in destinations.iter().cloned().zip(present) {
                    if present { holder = holder.or(Some(repository)) } else { lacking.push(repository) }
                }
            }
            let Some(first) = lacking.first() else { return Ok(Need::Nothing) };
            if holder.is_none() {
                holder = self.neighbour_with(blob, first.name().host()).await;
            }
            match holder {
                Some(holder) => spread(blob, &holder, &lacking).await.map(|()| Need::Nothing),
                None => Ok(Need::All),
            }
        }
        .boxed()
    }

    fn write<'a>(&'a self, blob: &'a Blob, _offset: u64, body: ByteStream) -> BoxFuture<'a, Result<()>> {
        async move {
            let destinations = self.repositories(&blob.destinations)?;
            let Some((first, rest)) = destinations.split_first() else { return Ok(()) };
            first.upload(&blob.digest, blob.size, body, None).await?;
            spread(blob, first, rest).await
        }
        .boxed()
    }
}

impl Client {
    /// Makes each destination's token cover the mounts of these blobs too, which spares a login for each source.
    pub fn expect_mounts(&self, blobs: &[Blob]) -> Result<()> {
        for (first, rest) in blobs.iter().filter_map(|blob| blob.destinations.split_first()) {
            for repository in self.repositories(rest)? {
                repository.host.auth.expect_mount(repository.name.repository(), first.repository());
            }
        }
        Ok(())
    }

    /// Pushes an image or an index with all that it names, under the tag of `destination` if that has one.
    pub async fn push(&self, store: Arc<dyn Store>, digest: &Digest, destination: &Reference) -> Result<()> {
        let (root, reader) = (*digest, store.clone());
        let manifests = blocking(move || parents_first(&*reader, root)).await?;
        let mut seen = HashSet::new();
        let blobs = manifests.iter().flat_map(Manifest::blobs).filter(|blob| seen.insert(blob.digest)).map(|blob| {
            Blob { digest: blob.digest, size: blob.size, sources: Vec::new(), destinations: vec![destination.bare()] }
        });
        let (source, sink) = (Arc::new(StoreSource(store)), Arc::new(self.clone()));
        let copied = copy(blobs.collect(), source, sink, self.options(), None).await;
        if let Some((_, error)) = copied.failures.into_iter().next() {
            return Err(error);
        }
        let repository = self.repository(destination)?.for_push();
        for manifest in manifests.iter().rev() {
            repository.put_manifest(manifest, destination.tag().filter(|_| manifest.digest() == root)).await?;
        }
        Ok(())
    }

    fn repositories(&self, names: &[Reference]) -> Result<Vec<Repository>> {
        names.iter().map(|name| self.repository(name).map(Repository::for_push)).collect()
    }

    /// A source on `host` that has the blob. Failing to find one only costs an upload, so errors count as "no".
    async fn neighbour_with(&self, blob: &Blob, host: &str) -> Option<Repository> {
        for source in blob.sources.iter().filter(|source| source.host() == host && !blob.destinations.contains(source))
        {
            if let Ok(repository) = self.repository(source)
                && repository.has_blob(&blob.digest).await.unwrap_or(false)
            {
                return Some(repository);
            }
        }
        None
    }
}

/// Every manifest below `root`. One that has several parents stands after each.
fn parents_first(store: &dyn Store, root: Digest) -> Result<Vec<Manifest>> {
    const MAX_MANIFESTS: usize = 10_000;
    let (mut manifests, mut pending) = (Vec::new(), vec![root]);
    while let Some(digest) = pending.pop() {
        let manifest = store.manifest(&digest).map_err(store_error)?;
        pending.extend(manifest.children().iter().map(|child| child.digest));
        manifests.push(manifest);
        if manifests.len() > MAX_MANIFESTS {
            return Err(Error::refused(format!("it holds more than {MAX_MANIFESTS} manifests")).about(root));
        }
    }
    Ok(manifests)
}

/// Mounts a blob into other repositories. Where that is declined, it is copied from `holder`, so that its real source
/// is still read only once.
async fn spread(blob: &Blob, holder: &Repository, others: &[Repository]) -> Result<()> {
    let give = |other| async move {
        let Mount::Declined(mut session) = Repository::mount(other, &blob.digest, holder).await else { return Ok(()) };
        let attempt = || {
            let session = session.take();
            async move {
                let body = holder.blob(&blob.digest, Some(blob.size), 0).await?;
                let body = checked(body, blob, 0, Some(Hasher::new(blob.digest.algorithm())));
                other.upload(&blob.digest, blob.size, body, session).await
            }
        };
        other.host.backoff().run(attempt).await
    };
    // A base layer goes to thousands of repositories, so the futures are made only as they are needed.
    stream::iter(0..others.len()).map(|index| give(&others[index])).buffer_unordered(FAN_OUT).try_collect().await
}

/// Reads blobs from a [`Store`], on threads that may block.
pub struct StoreSource(pub Arc<dyn Store>);

impl Source for StoreSource {
    fn open<'a>(&'a self, blob: &'a Blob, offset: u64) -> BoxFuture<'a, Result<ByteStream>> {
        let (store, digest) = (self.0.clone(), blob.digest);
        let body = read_stream(move |send| {
            let mut reader = store.open(&digest).map_err(store_error)?;
            io::copy(&mut reader.by_ref().take(offset), &mut io::sink())?;
            send(&mut reader)
        });
        async move { Ok(body) }.boxed()
    }
}

pub fn store_error(error: StoreError) -> Error {
    match error {
        StoreError::Unreadable(digest, error) => Error::from(error).about(digest),
        StoreError::Missing(_) => Error::new(ErrorKind::NotFound, error.to_string()),
        _ => Error::new(ErrorKind::Corrupt, error.to_string()),
    }
}
