//! What is attached to an image of a lock.

use ferry_archive::lock::Image;
use ferry_oci::{Descriptor, Digest, Store};
use ferry_trust::{AttachmentKind, holds_statement};

/// One signature, SBOM or the like.
pub struct Attached {
    pub kind: AttachmentKind,
    pub layer: Descriptor,
    /// The image, or the child of its index, that it is about. `None` for what belongs to another attachment.
    pub subject: Option<Digest>,
}

impl Attached {
    pub fn is_sbom(&self) -> bool {
        matches!(self.kind, AttachmentKind::Sbom(_))
    }
}

/// `None` if the store lacks the image's manifests.
pub fn attached(image: &Image, store: &dyn Store) -> Option<Vec<Attached>> {
    let (own, mut found) = (image.own_manifests(store).ok()?, Vec::new());
    for child in own.iter().flat_map(|index| index.children()) {
        let Some(manifest) = own.iter().find(|it| it.digest() == child.digest) else { continue };
        let subject =
            child.annotations.get("vnd.docker.reference.digest").and_then(|it| it.parse().ok()).or(Some(image.digest));
        let statements = manifest.layers().iter().filter(|layer| holds_statement(layer));
        found.extend(statements.map(|layer| Attached {
            kind: AttachmentKind::of(manifest, layer, store),
            layer: layer.clone(),
            subject,
        }));
    }
    for attachment in &image.attachments {
        let subject = Some(attachment.subject).filter(|subject| own.iter().any(|it| it.digest() == *subject));
        let manifest = store.manifest(&attachment.digest).ok()?;
        let below = manifest.children().iter().filter_map(|child| store.manifest(&child.digest).ok());
        for manifest in Vec::from_iter(below).into_iter().chain([manifest]) {
            let layers = manifest.layers().iter();
            found.extend(layers.map(|layer| Attached {
                kind: AttachmentKind::of(&manifest, layer, store),
                layer: layer.clone(),
                subject,
            }));
        }
    }
    Some(found)
}

/// Whether an SBOM would say anything of an image: a bundle or a chart holds only manifests.
pub fn has_software(lock: &ferry_archive::lock::Lock, image: &Image, store: &dyn Store) -> bool {
    !lock.charts.iter().any(|chart| chart.digest == image.digest)
        && !lock.manifests.iter().any(|set| set.digest == image.digest)
        && !crate::alone::is_bundle(lock, store, &image.digest)
}
