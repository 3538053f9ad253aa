//! Holds images in the mirror to a signature policy.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferry_oci::{Digest, MemoryStore, Reference, carrier};
use ferry_registry::ErrorKind;
use ferry_trust::{Image, Policy, Verdict};

use super::settings::{Registries, registry_problem};
use crate::api::{Mirror, Problem, Reason};
use crate::decide::mirrors;
use crate::sync::{blocking, each};

/// How many tags of a repository are searched for an index.
const MOST_TAGS: usize = 2000;

/// An image to judge.
pub struct Subject {
    /// The name that the policy knows it by.
    pub original: Reference,
    pub mirrored: Reference,
    pub digest: Digest,
    /// What the mirror has in its place. A site that signs by tag has signed that.
    pub stand_in: Option<Digest>,
}

/// Lists every image that the policy refuses. A registry's failure is a failure too, never an absence of signatures.
pub async fn check(policy: Arc<Policy>, registries: &Registries, subjects: &[Subject]) -> Result<(), Vec<Problem>> {
    let store = Arc::new(MemoryStore::new());
    let fetched = each(subjects.iter().map(|subject| fetch(&policy, registries, subject, &store)).collect()).await;
    let (mut images, mut failures) = (Vec::new(), Vec::new());
    for answer in fetched {
        match answer {
            Ok(image) => images.push(image),
            Err(failure) => failures.push(failure),
        }
    }
    let judge = |images: Vec<Image>| {
        let (policy, store) = (policy.clone(), store.clone());
        blocking(move || policy.check_all(&images, &*store))
    };
    let (mut verdicts, own) = (judge(images.clone()).await, images.len());
    let is_refused = |it: &&Subject| verdicts.iter().any(|verdict| verdict.digest == it.digest && verdict.is_refused());
    for subject in subjects.iter().filter(is_refused).filter(|it| policy.needs_attachments(&it.original, it.digest)) {
        for index in indexes_of(registries, subject).await? {
            images.push(fetch(&policy, registries, &index, &store).await?);
        }
    }
    if images.len() > own {
        verdicts = judge(images).await;
        verdicts.truncate(own);
    }
    for subject in subjects {
        let is_its_refusal =
            |it: &Verdict| it.digest == subject.digest && it.image == subject.original && it.is_refused();
        if let Some(digest) = subject.stand_in.filter(|_| verdicts.iter().any(is_its_refusal)) {
            let (original, mirrored) = (subject.original.clone(), subject.mirrored.clone());
            let image =
                fetch(&policy, registries, &Subject { original, mirrored, digest, stand_in: None }, &store).await?;
            let is_signed = judge(vec![image]).await.iter().all(|it| !it.is_refused() && !it.signatures().is_empty());
            verdicts.retain(|it| !(is_signed && is_its_refusal(it)));
        }
    }
    let refusals = verdicts.iter().filter_map(Verdict::refusal);
    let refusals = refusals.map(|refusal| Problem::new(Reason::NotTrusted, refusal.one_line()));
    let problems: Vec<_> = failures.into_iter().chain(refusals).collect();
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

/// The indexes that have an image as a child. `cosign sign` signs only the index, while a bundle may name the child.
///
/// `ferry import` gives each index a tag. This only finds them: the policy judges each.
async fn indexes_of(registries: &Registries, child: &Subject) -> Result<Vec<Subject>, Problem> {
    let (repository, failed) = (child.mirrored.bare(), |error| registry_problem(&child.mirrored, &error));
    let client = registries.client(&repository);
    // With no right to list tags, the refusal stands.
    let tags = match client.tags(&repository).await {
        Err(error) if error.kind() != ErrorKind::Unavailable => Vec::new(),
        tags => tags.map_err(failed)?,
    };
    let tagged = tags.iter().filter(|tag| !tag.ends_with(".sig") && !tag.ends_with(".att")).take(MOST_TAGS);
    let tagged = Vec::from_iter(tagged.filter_map(|tag| repository.with_tag(tag).ok()));
    let mut indexes = BTreeSet::new();
    for manifest in each(tagged.iter().map(|image| client.manifest(image)).collect()).await {
        match manifest.map(|found| carrier::open(&found).unwrap_or(found)) {
            Ok(index) if index.children().iter().any(|it| it.digest == child.digest) => {
                _ = indexes.insert(index.digest())
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(failed(error)),
            _ => {}
        }
    }
    let subject = |digest| Subject {
        original: child.original.bare().with_digest(digest),
        mirrored: repository.clone(),
        digest,
        stand_in: None,
    };
    Ok(indexes.into_iter().map(subject).collect())
}

/// Refuses an image that the mirror lacks, unless the policy accepts whatever may turn up under its name.
pub fn unseen(policy: &Policy, reference: &Reference) -> Option<Problem> {
    let verdict = policy.check_unseen(reference);
    let message = format!(
        "the mirror lacks {reference}, so it cannot be held to the policy's rule `{}`. Import an archive that has it.",
        verdict.rule
    );
    verdict.is_refused().then(|| Problem::new(Reason::NotTrusted, message))
}

/// The names to judge a catalog by, of which one has to pass. It is the name that it has, unless only `default: reject`
/// covers that. Then it is each original name whose rule asks for a signature.
pub fn catalog_names(policy: &Policy, image: &Reference, digest: Digest, rules: &[Mirror]) -> Vec<Reference> {
    let verdict = policy.check_unseen(&image.with_digest(digest));
    let is_uncovered = verdict.rule == "default" && verdict.is_refused() && !policy.needs_attachments(image, digest);
    let mut originals = mirrors::originals(rules, image);
    originals.retain(|original| is_uncovered && policy.needs_attachments(original, digest));
    if originals.is_empty() { vec![image.clone()] } else { originals }
}

/// Puts what the policy will read of an image into `store`.
async fn fetch(
    policy: &Policy,
    registries: &Registries,
    subject: &Subject,
    store: &MemoryStore,
) -> Result<Image, Problem> {
    let Subject { original, mirrored, digest, .. } = subject;
    let mut image = Image { reference: original.clone(), digest: *digest, attachments: Vec::new() };
    if !policy.needs_attachments(original, *digest) {
        return Ok(image);
    }
    let (client, failed) = (registries.client(mirrored), |error| registry_problem(mirrored, &error));
    // An index's signature covers its children, which its manifest names.
    let manifest = registries.published(&mirrored.with_digest(*digest)).await.map_err(failed)?.manifest;
    store.insert(*digest, manifest.bytes().clone());
    // Under an OpenPGP rule, an index also passes when each of its images is signed.
    let children = manifest.children().iter().map(|child| child.digest);
    let mut signed: Vec<_> = children.filter(|_| policy.needs_openpgp(original, *digest)).collect();
    signed.push(*digest);
    let mut attachments = Vec::new();
    for subject in signed {
        attachments.extend(client.attachments(mirrored, &subject).await.map_err(failed)?);
    }
    for attachment in attachments {
        for blob in policy.blobs_needed(&attachment.manifest) {
            store.insert(blob.digest, client.read_blob(mirrored, &blob.digest, blob.size).await.map_err(failed)?);
        }
        store.insert(attachment.manifest.digest(), attachment.manifest.bytes().clone());
        image.attachments.push(attachment.manifest.digest());
    }
    Ok(image)
}
