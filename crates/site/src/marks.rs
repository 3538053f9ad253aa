//! Tags in the ledger that hold for a time. Registries may refuse to delete a tag or to overwrite one, so a mark is
//! never changed, and where it cannot be deleted a second tag ends it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use ferry_oci::{
    Manifest, Platform,
    build::{ImageBuilder, LayerBuilder},
};
use ferry_registry::{Error, Repository, Result};
use tokio::sync::{Mutex, OnceCell};

const TAG_ANNOTATION: &str = "airgap.ferry.mark";
const NOTE_ANNOTATION: &str = "airgap.ferry.note";
/// After a mark's tag, this makes the tag that ends it.
const ENDED: &str = ".ended";
/// The one mark that is overwritten, and only on Quay. Its note is the tag of the newest record.
const NEWEST: &str = "newest";

#[derive(Clone)]
pub struct Marks {
    repository: Repository,
    has_blobs: Arc<OnceCell<()>>,
    /// The mark with which this process has last asked to be the writer.
    witness: Arc<Mutex<Option<String>>>,
    /// The notes that it has set, by tag. They give the digest of a mark that the registry withholds.
    notes: Arc<Mutex<BTreeMap<String, String>>>,
}

impl Marks {
    pub fn new(repository: &Repository) -> Self {
        Self {
            repository: repository.clone().for_push(),
            has_blobs: Arc::default(),
            witness: Arc::default(),
            notes: Arc::default(),
        }
    }

    /// The tags of the ledger, as `reader` lists them. Where lists are cached, this one is newer than a writer's own
    /// mark, or else than the newest record.
    pub async fn tags(&self, reader: &Repository) -> Result<BTreeSet<String>> {
        let mut witness = None;
        if reader.caches_tags().await? {
            witness.clone_from(&*self.witness.lock().await);
            if witness.is_none() {
                witness = note(reader, NEWEST).await?;
            }
        }
        let tags = match witness {
            Some(witness) => reader.tags_since(&witness).await,
            None => crate::survey::tags(reader).await,
        };
        tags.map(BTreeSet::from_iter)
    }

    /// Until the next call, every list of tags has to show this mark.
    pub async fn expect(&self, tag: Option<&str>) {
        *self.witness.lock().await = tag.map(str::to_owned);
    }

    /// Lets readers tell a cached list of tags from one that has this record.
    pub async fn announce(&self, record: &str) -> Result<()> {
        if self.repository.caches_tags().await? { self.set(NEWEST, record).await } else { Ok(()) }
    }

    /// Those of `tags` that start with `prefix` and that no other ends. Some registries list deleted tags too.
    pub fn listed<'a>(tags: &'a BTreeSet<String>, prefix: &'a str) -> impl Iterator<Item = &'a String> {
        tags.iter().filter(move |tag| {
            tag.starts_with(prefix) && !tag.ends_with(ENDED) && !tags.contains(&format!("{tag}{ENDED}"))
        })
    }

    pub async fn note(&self, tag: &str) -> Result<Option<String>> {
        note(&self.repository, tag).await
    }

    pub async fn stands(&self, tag: &str) -> Result<bool> {
        let ended = format!("{tag}{ENDED}");
        let (set, ended) = futures::try_join!(self.repository.has_tag(tag), self.repository.has_tag(&ended))?;
        Ok(set && !ended)
    }

    pub async fn set(&self, tag: &str, note: &str) -> Result<()> {
        let (image, blobs) = image(tag, note)?;
        if !note.is_empty() {
            self.notes.lock().await.insert(tag.to_owned(), note.to_owned());
        }
        let put_blobs = async || {
            let [config, layer] = blobs.clone().map(|blob| self.repository.put_blob(blob));
            futures::try_join!(config, layer).map(drop)
        };
        self.has_blobs.get_or_try_init(put_blobs).await?;
        match self.repository.put_manifest(&image, Some(tag)).await {
            // No image has these blobs between two writers, so the registry's collector takes them.
            Err(error) if error.is_missing_reference() => {
                put_blobs().await?;
                self.repository.put_manifest(&image, Some(tag)).await
            }
            // Immutable tags refuse a second write, as after an answer that was lost.
            Err(_) if self.repository.resolve_tag(tag).await.is_ok_and(|set| set == Some(image.digest())) => Ok(()),
            put => put,
        }
    }

    /// Returns whether the tag is gone.
    pub async fn delete(&self, tag: &str) -> Result<bool> {
        let digest = match self.repository.resolve_tag(tag).await {
            Ok(None) => return Ok(true),
            Ok(Some(digest)) => digest,
            Err(error) if error.is_withheld() => {
                image(tag, self.notes.lock().await.get(tag).map_or("", String::as_str))?.0.digest()
            }
            Err(error) => return Err(error),
        };
        if self.repository.delete_manifest(&digest).await.is_err() {
            return Ok(false);
        }
        // Most registries delete a manifest's tags with it, but Nexus and crane's do not.
        Ok(!self.repository.has_tag(tag).await? || self.repository.delete_tag(tag).await.is_ok())
    }

    pub async fn end(&self, tag: &str) -> Result<()> {
        if self.delete(tag).await? { Ok(()) } else { self.set(&format!("{tag}{ENDED}"), "").await }
    }
}

/// The note of a mark, or `None` if it has been deleted. A withheld mark has an empty one.
async fn note(repository: &Repository, tag: &str) -> Result<Option<String>> {
    match repository.tagged_manifest(tag).await {
        Err(error) if error.is_not_found() => Ok(None),
        Err(error) if error.is_withheld() => Ok(Some(String::new())),
        read => Ok(Some(read?.annotations().get(NOTE_ANNOTATION).cloned().unwrap_or_default())),
    }
}

/// An ordinary image, since every registry takes those. No two tags share one, so deleting it takes no other along.
fn image(tag: &str, note: &str) -> Result<(Manifest, [Bytes; 2])> {
    let (layer, bytes) = LayerBuilder::new(Vec::new()).finish()?;
    let image = ImageBuilder::new(Platform::new("linux", "amd64")).layer(layer);
    let image = image.annotation(TAG_ANNOTATION, tag).annotation(NOTE_ANNOTATION, note).build();
    let image = image.map_err(|error| Error::refused(error.to_string()))?;
    Ok((image.manifest, [image.config, bytes.into()]))
}
