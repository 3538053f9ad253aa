//! The signatures, attestations and SBOMs of images.

use std::collections::{BTreeSet, HashMap};

use ferry_archive::lock::{Attachment, Lock};
use ferry_oci::{Descriptor, Digest, MAX_INDEX_DEPTH, Reference};
use ferry_registry::{Error, ErrorKind};
use ferry_trust::ImageSignature;
use futures::FutureExt;
use futures::future::{BoxFuture, join, try_join, try_join_all};

use super::{Fetched, Tree, Upstream, is_in_layout, too_deep};

/// A larger blob of an attachment travels as a layer, which a delta can leave out, unless a policy could ask for it.
const SMALL_ATTACHMENT_BYTES: u64 = 1 << 20;

impl Upstream {
    /// What is attached to one manifest. What an earlier transfer carried stands in if upstream has withdrawn it.
    pub async fn attachments(&self, repository: &Reference, subject: Digest) -> Fetched<Tree> {
        if is_in_layout(repository) {
            return Ok(Tree::default());
        }
        let fetch = async {
            let earlier = self.earlier_attachments.get(&(repository.name(), subject));
            let attachments = match (self.found_attachments(repository, subject).await, earlier) {
                (Ok(found), Some(earlier)) if found.is_empty() => earlier.clone(),
                // A deleted repository usually answers "denied".
                (Err(error), Some(earlier)) if error.kind() == ErrorKind::Denied => earlier.clone(),
                (found, _) => {
                    let keep = async |found: ferry_registry::Attachment| {
                        self.keep_manifest(repository, &found.manifest).await?;
                        Fetched::Ok(Attachment {
                            subject: found.subject,
                            digest: found.manifest.digest(),
                            tag: found.tag,
                        })
                    };
                    try_join_all(found?.into_iter().map(keep)).await?
                }
            };
            let contents = attachments.iter().map(|attached| self.attached_content(repository, attached.digest, 0));
            let attached_layers = try_join_all(contents).await?.into_iter().flatten().collect();
            Fetched::Ok(Tree { attachments: attachments.into_iter().collect(), attached_layers, ..Tree::default() })
        };
        fetch.await.map_err(|fault| fault.in_part("its signatures"))
    }

    /// Fetches an attachment's metadata blobs, and lists its other blobs.
    fn attached_content<'a>(
        &'a self,
        repository: &'a Reference,
        digest: Digest,
        depth: usize,
    ) -> BoxFuture<'a, Fetched<Vec<(Digest, u64)>>> {
        async move {
            if depth > MAX_INDEX_DEPTH {
                return Err(too_deep());
            }
            let manifest = self.manifest(repository, digest).await?;
            self.check_lost_layers(repository, &manifest).await?;
            let (small, large): (Vec<_>, Vec<_>) = manifest.blobs().partition(|blob| is_small_attachment(blob));
            let blobs = try_join_all(small.into_iter().map(|blob| self.metadata_blob(repository, blob)));
            let children =
                manifest.children().iter().map(|child| self.attached_content(repository, child.digest, depth + 1));
            let (_, below) = try_join(blobs, try_join_all(children)).await?;
            Ok(large.iter().map(|blob| (blob.digest, blob.size)).chain(below.into_iter().flatten()).collect())
        }
        .boxed()
    }

    /// The registry's, and one that wraps the OpenPGP signatures of the lookaside store.
    async fn found_attachments(
        &self,
        repository: &Reference,
        subject: Digest,
    ) -> Result<Vec<ferry_registry::Attachment>, Error> {
        let (found, signatures) = join(
            self.client.attachments(repository, &subject),
            self.lookaside.signatures(repository, subject, &self.web, self.observer),
        )
        .await;
        let mut found = found?;
        if !signatures.is_empty() {
            let image = self.manifest(repository, subject).await.map_err(|fault| fault.error)?.descriptor();
            let wrapped = ImageSignature::openpgp(&image, signatures)
                .map_err(|error| Error::new(ErrorKind::Refused, error.to_string()))?;
            wrapped
                .blobs
                .iter()
                .try_for_each(|blob| self.write(&Digest::of(blob), blob))
                .map_err(|fault| fault.error)?;
            found.push(ferry_registry::Attachment {
                subject,
                tag: None,
                stored: wrapped.manifest.digest(),
                manifest: wrapped.manifest,
            });
        }
        Ok(found)
    }

    /// For an image that ferry builds another from. No repository receives these, so they cross as metadata blobs.
    pub async fn whole_attachments(&self, repository: &Reference, subject: Digest) -> Fetched<Vec<Attachment>> {
        let tree = self.attachments(repository, subject).await?;
        let large = tree.attached_layers.iter().map(|(digest, size)| Descriptor::new("", *digest, *size));
        try_join_all(large.map(|blob| async move { self.metadata_blob(repository, &blob).await })).await?;
        Ok(tree.attachments.into_iter().collect())
    }
}

fn is_small_attachment(blob: &Descriptor) -> bool {
    blob.size <= SMALL_ATTACHMENT_BYTES || ferry_trust::is_signature_layer(blob)
}

/// For each image of a lock and each of its signed children, what is attached to it, directly or not.
pub(super) fn by_subject(lock: &Lock) -> HashMap<(String, Digest), Vec<Attachment>> {
    let mut by_subject = HashMap::new();
    for image in &lock.images {
        let attached: BTreeSet<Digest> = image.attachments.iter().map(|attachment| attachment.digest).collect();
        let subjects = image.attachments.iter().map(|attachment| attachment.subject);
        for root in subjects.filter(|subject| !attached.contains(subject)).chain([image.digest]) {
            let (mut below, mut pending, mut seen) = (Vec::new(), vec![root], BTreeSet::from([root]));
            while let Some(subject) = pending.pop() {
                for attachment in image.attachments.iter().filter(|attachment| attachment.subject == subject) {
                    pending.extend(seen.insert(attachment.digest).then_some(attachment.digest));
                    below.push(attachment.clone());
                }
            }
            by_subject.insert((image.reference.name(), root), below);
        }
    }
    by_subject
}
