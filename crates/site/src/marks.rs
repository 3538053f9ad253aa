//! Tags in the ledger that hold for a time. Registries may refuse to delete a tag or to overwrite one, so a mark is
//! never changed, and where it cannot be deleted a second tag ends it.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use ferry_oci::{
    Manifest, Platform,
    build::{ImageBuilder, LayerBuilder},
};
use ferry_registry::{Error, ErrorKind, Repository, Result};
use tokio::sync::OnceCell;

const TAG_ANNOTATION: &str = "airgap.ferry.mark";
const NOTE_ANNOTATION: &str = "airgap.ferry.note";
/// After a mark's tag, this makes the tag that ends it.
const ENDED: &str = ".ended";

#[derive(Clone)]
pub struct Marks {
    repository: Repository,
    has_blobs: Arc<OnceCell<()>>,
}

impl Marks {
    pub fn new(repository: &Repository) -> Self {
        Self { repository: repository.clone().for_push(), has_blobs: Arc::default() }
    }

    pub async fn tags(&self) -> Result<BTreeSet<String>> {
        crate::survey::tags(&self.repository).await.map(BTreeSet::from_iter)
    }

    /// Those of `tags` that start with `prefix` and that no other ends. Some registries list deleted tags too.
    pub fn listed<'a>(tags: &'a BTreeSet<String>, prefix: &'a str) -> impl Iterator<Item = &'a String> {
        tags.iter().filter(move |tag| {
            tag.starts_with(prefix) && !tag.ends_with(ENDED) && !tags.contains(&format!("{tag}{ENDED}"))
        })
    }

    /// The note of a mark, or `None` if it has been deleted.
    pub async fn note(&self, tag: &str) -> Result<Option<String>> {
        match self.repository.tagged_manifest(tag).await {
            Err(error) if error.is_not_found() => Ok(None),
            read => Ok(Some(read?.annotations().get(NOTE_ANNOTATION).cloned().unwrap_or_default())),
        }
    }

    pub async fn stands(&self, tag: &str) -> Result<bool> {
        let ended = format!("{tag}{ENDED}");
        let (set, ended) = futures::try_join!(self.repository.resolve_tag(tag), self.repository.resolve_tag(&ended))?;
        Ok(set.is_some() && ended.is_none())
    }

    pub async fn set(&self, tag: &str, note: &str) -> Result<()> {
        let (image, blobs) = image(tag, note).map_err(|error| Error::new(ErrorKind::Refused, error.to_string()))?;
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
        let Some(digest) = self.repository.resolve_tag(tag).await? else { return Ok(true) };
        if self.repository.delete_manifest(&digest).await.is_err() {
            return Ok(false);
        }
        // Most registries delete a manifest's tags with it, but Nexus and crane's do not.
        Ok(self.repository.resolve_tag(tag).await?.is_none() || self.repository.delete_tag(tag).await.is_ok())
    }

    pub async fn end(&self, tag: &str) -> Result<()> {
        if self.delete(tag).await? { Ok(()) } else { self.set(&format!("{tag}{ENDED}"), "").await }
    }
}

/// An ordinary image, since every registry takes those. No two tags share one, so deleting it takes no other along.
fn image(tag: &str, note: &str) -> std::result::Result<(Manifest, [Bytes; 2]), Box<dyn std::error::Error>> {
    let (layer, bytes) = LayerBuilder::new(Vec::new()).finish()?;
    let image = ImageBuilder::new(Platform::new("linux", "amd64")).layer(layer);
    let image = image.annotation(TAG_ANNOTATION, tag).annotation(NOTE_ANNOTATION, note).build()?;
    Ok((image.manifest, [image.config, bytes.into()]))
}
