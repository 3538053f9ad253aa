//! Follows a lock's digests through a store, to all the manifests and metadata blobs that they name.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use ferry_oci::{Digest, Manifest, Store, StoreError};

use super::{Catalog, Image, Lock, Original};

impl Lock {
    /// The digest and size of every metadata blob.
    pub fn metadata_blobs(&self, store: &dyn Store) -> Result<BTreeMap<Digest, u64>, StoreError> {
        let mut small = BTreeMap::new();
        let mut add = |manifests: Vec<Manifest>| {
            for manifest in manifests {
                small.insert(manifest.digest(), manifest.size());
                let blobs = manifest.blobs().filter(|blob| !self.layers.contains_key(&blob.digest));
                small.extend(blobs.map(|blob| (blob.digest, blob.size)));
            }
        };
        for image in self.all_images() {
            add(image.manifests(store)?);
        }
        for original in self.originals() {
            add(original.attachment_manifests(store)?);
        }
        for original in self.originals() {
            small.insert(original.digest, store.manifest(&original.digest)?.size());
        }
        Ok(small)
    }
}

impl Catalog {
    /// The manifests of the publisher's signatures, children before parents.
    pub fn attachment_manifests(&self, store: &dyn Store) -> Result<Vec<Manifest>, StoreError> {
        let Self { reference, digest, attachments, .. } = self;
        Original { reference, digest: *digest, attachments }.attachment_manifests(store)
    }
}

impl Original<'_> {
    /// The manifests of the publisher's signatures, children before parents.
    pub fn attachment_manifests(&self, store: &dyn Store) -> Result<Vec<Manifest>, StoreError> {
        closure(store, self.attachments.iter().map(|attachment| attachment.digest), &BTreeSet::new())
    }
}

impl Image {
    /// Its manifests, then its attachments', each once and children before parents: the order for pushing.
    pub fn manifests(&self, store: &dyn Store) -> Result<Vec<Manifest>, StoreError> {
        let attached = self.attachments.iter().map(|attachment| attachment.digest);
        closure(store, std::iter::once(self.digest).chain(attached), &self.absent)
    }

    /// As [`Self::manifests`], without the attachments.
    pub fn own_manifests(&self, store: &dyn Store) -> Result<Vec<Manifest>, StoreError> {
        closure(store, [self.digest], &self.absent)
    }
}

fn closure(
    store: &dyn Store,
    roots: impl IntoIterator<Item = Digest>,
    absent: &BTreeSet<Digest>,
) -> Result<Vec<Manifest>, StoreError> {
    enum Step {
        Open(Digest),
        Close(Manifest),
    }
    let mut steps: Vec<Step> = roots.into_iter().map(Step::Open).collect();
    steps.reverse();
    let (mut seen, mut ordered) = (HashSet::new(), Vec::new());
    while let Some(step) = steps.pop() {
        match step {
            Step::Close(manifest) => ordered.push(manifest),
            Step::Open(digest) if absent.contains(&digest) || !seen.insert(digest) => {}
            Step::Open(digest) => {
                let manifest = store.manifest(&digest)?;
                steps.push(Step::Close(manifest.clone()));
                steps.extend(manifest.children().iter().rev().map(|child| Step::Open(child.digest)));
            }
        }
    }
    Ok(ordered)
}
