//! Where a lock's content goes in a registry. Nothing here touches the network.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use ferry_archive::Transfer;
use ferry_archive::lock::{Image, Lock, Place};
use ferry_oci::{Descriptor, Digest, Manifest, Reference};
use ferry_registry::{Blob, keep_alive_tag};
use ferry_report::{Code, Exit, Failure, Finding, OrFail};

use crate::{Destination, Key};

/// One image of a lock, in its repository.
#[derive(Clone)]
pub struct Placed {
    /// Its original name.
    pub reference: Reference,
    pub repository: Reference,
    pub digest: Digest,
    /// Its own and its attachments', children before parents.
    pub manifests: Vec<Manifest>,
    /// In the order of setting them: a signature's comes before its image's.
    pub tags: Vec<(String, Digest)>,
    /// The one of `tags` that people chose.
    pub tag: Option<String>,
    pub is_catalog: bool,
    pub is_sparse: bool,
    /// The sparse index of the lock, if this is its stand-in.
    pub stands_for: Option<Digest>,
}

impl Placed {
    pub(crate) fn untagged(original: &Reference, (repository, digest): &Key, manifests: Vec<Manifest>) -> Self {
        let (reference, repository, digest) = (original.clone(), repository.clone(), *digest);
        Self {
            reference,
            repository,
            digest,
            manifests,
            tags: Vec::new(),
            tag: None,
            is_catalog: false,
            is_sparse: false,
            stands_for: None,
        }
    }

    /// The digest that the lock has for it.
    pub(crate) fn published(&self) -> Digest {
        self.stands_for.unwrap_or(self.digest)
    }

    pub(crate) fn key(&self) -> Key {
        (self.repository.clone(), self.digest)
    }
}

/// A name that has both a tag and a digest is pulled by the digest.
pub(crate) fn is_pulled_by_tag(original: &Reference, tag: &str) -> bool {
    original.digest().is_none() || original.tag() != Some(tag)
}

/// Gives the images that were to have one of these tags a keep-alive tag in its place.
pub(crate) fn leave_tags(images: &mut [Placed], left: &BTreeSet<Place>, destination: &Destination) {
    for image in images.iter_mut().filter(|_| !left.is_empty()) {
        if left.contains(&Place { path: destination.below(&image.repository).to_owned(), tag: image.tag.clone() }) {
            let own = image.tag.take();
            image.tags.retain(|(tag, _)| Some(tag) != own.as_ref());
            image.tags.push((keep_alive_tag(&image.digest), image.digest));
        }
    }
}

/// Every tag that an import sets, as the lock's path, the tag and the digest.
pub fn tags(lock: &Lock) -> Vec<(&str, String, Digest)> {
    let tags = with_kinds(lock).map(|(image, is_catalog)| (image, image_tags(image, is_catalog)));
    tags.flat_map(|(image, tags)| tags.into_iter().map(|(tag, digest)| (image.path.as_str(), tag, digest))).collect()
}

fn with_kinds(lock: &Lock) -> impl Iterator<Item = (&Image, bool)> {
    let first_catalog = lock.all_images().count() - lock.catalogs.len();
    lock.all_images().enumerate().map(move |(index, image)| (image, index >= first_catalog))
}

/// Registries collect what has no tag. A catalog always gets a permanent one, since clusters pin it by digest.
fn image_tags(image: &Image, is_catalog: bool) -> Vec<(String, Digest)> {
    let attached = image.attachments.iter().filter_map(|attachment| Some((attachment.tag.clone()?, attachment.digest)));
    let keep_alive = (is_catalog || image.tag.is_none()).then(|| keep_alive_tag(&image.digest));
    let own = keep_alive.into_iter().chain(image.tag.clone()).map(|tag| (tag, image.digest));
    let mut tags: Vec<_> = attached.chain(own).collect();
    tags.shrink_to_fit();
    tags
}

/// Every image of `content`, catalogs last. It reads the store, so it may block.
pub fn place(content: &Transfer, destination: &Destination) -> Result<Vec<Placed>, Failure> {
    let place = |(image, is_catalog): (&Image, bool)| {
        let what = format!("cannot read the manifests of `{}`", image.reference);
        Ok(Placed {
            reference: image.reference.clone(),
            repository: destination.name(&image.path)?,
            digest: image.digest,
            manifests: image.manifests(&*content.store).or_fail(Exit::Damaged, what)?,
            tags: image_tags(image, is_catalog),
            tag: image.tag.clone(),
            is_catalog,
            is_sparse: !image.absent.is_empty(),
            stands_for: None,
        })
    };
    let placed = with_kinds(&content.lock).map(place).collect::<Result<Vec<_>, Failure>>()?;
    Failure::if_errors(Exit::Usage, clashes(&placed))?;
    Ok(placed)
}

/// Flattened paths can bring two images under one tag.
fn clashes(placed: &[Placed]) -> Vec<Finding> {
    let mut owners = HashMap::new();
    let mut findings = Vec::new();
    for image in placed {
        for (tag, _) in image.tags.iter().filter(|(_, digest)| *digest == image.digest) {
            let owner: &Placed = owners.entry((&image.repository, tag)).or_insert(image);
            if owner.digest != image.digest {
                let (one, other, repository) = (&owner.reference, &image.reference, &image.repository);
                let message = format!("`{one}` and `{other}` would both be `{repository}:{tag}`");
                findings.push(Finding::error(Code::TagClash, message).hint("raise --max-nested-paths"));
            }
        }
    }
    findings
}

/// Each blob of these images once, sorted by digest as in an archive, with where it comes from and where it goes.
pub fn blobs<'a>(images: impl IntoIterator<Item = &'a Placed>) -> Vec<Blob> {
    let mut uses = Vec::new();
    for image in images {
        uses.extend(image.manifests.iter().flat_map(Manifest::blobs).map(|part| (part, image)));
    }
    uses.sort_by_key(|(part, _)| &part.digest);
    let blob = |uses: &[(&Descriptor, &Placed)]| Blob {
        digest: uses[0].0.digest,
        size: uses[0].0.size,
        sources: distinct(uses.iter().map(|(_, image)| image.reference.bare())),
        destinations: distinct(uses.iter().map(|(_, image)| image.repository.clone())),
    };
    uses.chunk_by(|(one, _), (other, _)| one.digest == other.digest).map(blob).collect()
}

fn distinct(names: impl Iterator<Item = Reference>) -> Vec<Reference> {
    let mut names: Vec<_> = names.collect();
    names.sort();
    names.dedup();
    names.shrink_to_fit();
    names
}

/// The blobs that could leave one connection at work alone go first. The rest keep the archive's order, which reads the
/// medium in one pass, and mixes sizes so that the registry stores some blobs while it receives others.
pub fn in_upload_order(blobs: &[Blob], connections: usize) -> Vec<Blob> {
    let share = blobs.iter().map(|blob| blob.size).sum::<u64>() / connections.max(1) as u64;
    let mut order: Vec<_> = blobs.iter().collect();
    order.sort_by_key(|blob| Reverse(blob.size.max(share / 2)));
    order.into_iter().cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_blobs_that_would_finish_alone_leave_the_archives_order() {
        let blob =
            |size: u64| Blob { digest: Digest::of(&size.to_be_bytes()), size, sources: vec![], destinations: vec![] };
        let order = in_upload_order(&[10, 30, 400, 20, 900, 40].map(blob), 4);
        assert_eq!(Vec::from_iter(order.iter().map(|blob| blob.size)), [900, 400, 10, 30, 20, 40]);
    }
}
