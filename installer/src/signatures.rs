//! Holds images in the mirror to a signature policy.

use ferry_oci::{Digest, MemoryStore, Reference};
use ferry_trust::{Image, Policy, Verdict};

use crate::api::Problem;
use crate::objects::each;
use crate::settings::{Registries, registry_problem};

pub const NOT_TRUSTED: &str = "NotTrusted";

/// An image to judge.
pub struct Subject {
    /// The name that the policy knows it by.
    pub original: Reference,
    pub mirrored: Reference,
    pub digest: Digest,
}

/// Lists every image that the policy refuses. A registry's failure is a failure too, never an absence of signatures.
pub async fn check(policy: Policy, registries: &Registries, subjects: &[Subject]) -> Result<(), Vec<Problem>> {
    let store = MemoryStore::new();
    let fetched = each(subjects.iter().map(|subject| fetch(&policy, registries, subject, &store)).collect()).await;
    let images: Vec<_> = fetched.into_iter().collect::<Result<_, _>>()?;
    let verdicts = crate::blocking(move || policy.check_all(&images, &store)).await;
    let refusals = verdicts.iter().filter_map(Verdict::refusal);
    let problems: Vec<_> = refusals.map(|refusal| Problem::new(NOT_TRUSTED, refusal.one_line())).collect();
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

/// Puts what the policy will read of an image into `store`.
async fn fetch(
    policy: &Policy,
    registries: &Registries,
    subject: &Subject,
    store: &MemoryStore,
) -> Result<Image, Problem> {
    let Subject { original, mirrored, digest } = subject;
    let mut image = Image { reference: original.clone(), digest: *digest, attachments: Vec::new() };
    if !policy.needs_attachments(original, *digest) {
        return Ok(image);
    }
    let (client, failed) = (registries.client(mirrored), |error| registry_problem(mirrored, &error));
    // An index's signature covers its children, which its manifest names.
    store.insert(*digest, client.manifest(&mirrored.with_digest(*digest)).await.map_err(failed)?.bytes().clone());
    for attachment in client.attachments(mirrored, digest).await.map_err(failed)? {
        for blob in policy.blobs_needed(&attachment.manifest) {
            store.insert(blob.digest, client.read_blob(mirrored, &blob.digest, blob.size).await.map_err(failed)?);
        }
        store.insert(attachment.manifest.digest(), attachment.manifest.bytes().clone());
        image.attachments.push(attachment.manifest.digest());
    }
    Ok(image)
}
