//! Quay removes each tag of an image that has the label `quay.expires-after`, and then collects the image.
//!
//! An index inherits the label only if all its children have it. So a single image gets a *holder* under its tag: an
//! index of it and an empty image. No index can hold another. Up to 3.15, one that is first pushed by digest escapes.

use ferry_oci::{
    Descriptor, Digest, ImageConfig, Manifest, MemoryStore, Platform, QUAY_EXPIRY_LABEL, build, media_type,
};
use futures::future::try_join_all;
use serde_json::json;

use crate::repository::found;
use crate::{Error, Repository, Result};

/// The tag that a holder is for. No two tags share one, so deleting it takes no other along.
const TAG_ANNOTATION: &str = "airgap.ferry.holds-under";

impl Repository {
    /// What to put under `tag` in place of `manifest`, so that the tag lasts.
    pub(crate) async fn lasting(&self, manifest: &Manifest, tag: &str) -> Result<Manifest> {
        let Some(platform) = self.expiring_platform(manifest).await? else { return Ok(manifest.clone()) };
        self.put(manifest, None).await?;
        if manifest.is_index() {
            return Ok(manifest.clone());
        }
        let is_docker = manifest.media_type() == media_type::DOCKER_MANIFEST;
        let (empty, blobs) = build::empty_image(is_docker)?;
        try_join_all(blobs.map(|blob| self.put_blob(blob))).await?;
        self.put(&empty, None).await?;
        let child = |image: &Manifest, platform| Descriptor { platform: Some(platform), ..image.descriptor() };
        let holder = build::manifest(json!({
            "schemaVersion": 2,
            "mediaType": if is_docker { media_type::DOCKER_LIST } else { media_type::OCI_INDEX },
            "manifests": [child(manifest, platform), child(&empty, Platform::unknown())],
            "annotations": {TAG_ANNOTATION: tag},
        }));
        holder.map_err(|error| Error::refused(error.to_string()))
    }

    /// Whether the registry may remove the tags of this stored manifest, in spite of [`Self::lasting`].
    pub async fn may_expire(&self, manifest: &Manifest) -> Result<bool> {
        Ok(manifest.is_index()
            && self.host.is_quay().await?
            && self.expiring_platform(manifest).await?.is_some()
            && self.has_referrers_api(&manifest.digest()).await?)
    }

    /// For an index, that of its last child, if each has the label.
    async fn expiring_platform(&self, manifest: &Manifest) -> Result<Option<Platform>> {
        let mut platform = self.labelled_platform(manifest).await?;
        for child in manifest.children() {
            let Some(child) = found(self.manifest(&child.digest).await)? else { continue };
            let Some(own) = self.labelled_platform(&child).await? else { return Ok(None) };
            platform = Some(own);
        }
        Ok(platform)
    }

    /// The platform of an image that has the label. No client looks for a signature or a chart in an index.
    async fn labelled_platform(&self, image: &Manifest) -> Result<Option<Platform>> {
        let is_image = image.subject().is_none() && image.layers().iter().all(|it| media_type::is_tar(&it.media_type));
        let Some(config) = image.config().filter(|it| is_image && it.size <= ImageConfig::MAX_BYTES) else {
            return Ok(None);
        };
        // If it is missing, the push says so.
        let Some(bytes) = found(self.read_blob(&config.digest, config.size).await)? else { return Ok(None) };
        let store = MemoryStore::new();
        store.insert(config.digest, bytes);
        let expires = |config: &ImageConfig| {
            config.labels.contains_key(QUAY_EXPIRY_LABEL) || image.annotations().contains_key(QUAY_EXPIRY_LABEL)
        };
        Ok(ImageConfig::read(&store, image).ok().filter(expires).map(|config| config.platform))
    }

    /// The image that `index` holds, if it is a holder.
    pub(crate) async fn held_by(&self, index: &Digest) -> Result<Option<Digest>> {
        if !self.host.is_quay().await? {
            return Ok(None);
        }
        let holder = found(self.manifest(index).await)?.filter(|it| it.annotations().contains_key(TAG_ANNOTATION));
        Ok(holder.and_then(|holder| Some(holder.children().first()?.digest)))
    }
}
