//! Making uploaded images visible: their manifests, then their tags.

use std::sync::Arc;

use ferry_oci::{Digest, Manifest};
use ferry_registry::{Blob, CopyOptions, Error, Repository, Result, Source, copy, keep_alive_tag};
use ferry_report::Finding;
use futures::{StreamExt, future::join_all, stream};
use tokio::sync::Mutex;

use super::{
    AT_ONCE,
    ledger::Ledger,
    placement::Placed,
    rounds::{Push, rounds},
    untouched::Untouched,
};
use crate::progress::Progress;

pub struct Committer<'a> {
    pub ledger: &'a Ledger,
    /// Sorted by digest.
    pub blobs: &'a [Blob],
    pub source: Arc<dyn Source>,
    pub untouched: &'a Untouched,
}

#[derive(Default)]
pub struct Committed {
    pub warnings: Vec<Finding>,
    /// By the image's original name.
    pub failures: Vec<(String, Error)>,
}

impl Committer<'_> {
    /// Commits each image on its own, so one that fails holds up no other.
    pub async fn commit(&self, images: &[Placed], progress: &Progress) -> Committed {
        // distribution keeps one file for a manifest in all repositories, and two writers of it disturb each other.
        let mut images: Vec<_> = images.iter().collect();
        images.sort_by_key(|image| &image.digest);
        let in_turn = images.chunk_by(|one, other| one.digest == other.digest).map(|alike| async move {
            let mut outcomes = Vec::new();
            for image in alike {
                let mut warnings = Vec::new();
                let outcome = self.commit_image(image, &mut warnings).await;
                outcomes.push((image, warnings, outcome));
                progress.advance(1);
            }
            stream::iter(outcomes)
        });
        let mut outcomes = stream::iter(in_turn).buffer_unordered(AT_ONCE).flatten();

        let mut committed = Committed::default();
        while let Some((image, warnings, outcome)) = outcomes.next().await {
            committed.warnings.extend(warnings);
            committed.failures.extend(outcome.err().map(|error| (image.reference.to_string(), error)));
        }
        committed
    }

    /// A tag moves only once, so its warning must outlast a failure: no later try would give it again.
    async fn commit_image(&self, image: &Placed, warnings: &mut Vec<Finding>) -> Result<()> {
        let repository = self.ledger.repository_of(&image.repository)?;
        match put_image(&repository, image, self.untouched.includes(&image.repository).await, warnings).await {
            // A long upload gives the registry time to collect the blobs that came first.
            Err(error) if error.is_missing_reference() => {
                self.send_again(image).await?;
                put_image(&repository, image, false, warnings).await
            }
            outcome => outcome,
        }
    }

    async fn send_again(&self, image: &Placed) -> Result<()> {
        let known =
            |digest| self.blobs.binary_search_by_key(&digest, |blob| blob.digest).ok().map(|at| &self.blobs[at]);
        let own = super::placement::blobs([image]).into_iter().map(|own| match known(own.digest) {
            Some(blob) => Blob { sources: [&blob.sources[..], &blob.destinations[..]].concat(), ..own },
            None => own,
        });
        let client = &self.ledger.client;
        let copied =
            copy(own.collect(), self.source.clone(), Arc::new(client.clone()), &CopyOptions::from(client.options()))
                .await;
        copied.failures.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
    }
}

async fn put_image(
    repository: &Repository,
    image: &Placed,
    untouched: bool,
    warnings: &mut Vec<Finding>,
) -> Result<()> {
    let keeping = Mutex::new(());
    let put_in_turn = async |lane: Vec<Push<'_>>, warnings: &mut Vec<Finding>| {
        for (manifest, tag) in lane {
            match tag {
                Some(tag) if !untouched => {
                    let before = set_tag(repository, tag, manifest, &keeping).await?;
                    let before = before.filter(|_| manifest.digest() != image.digest);
                    warnings.extend(before.and_then(|old| dropped(repository, tag, &old, manifest)));
                }
                _ => repository.put_manifest(manifest, tag).await?,
            }
        }
        Ok(())
    };
    for round in rounds(image) {
        // Every lane runs to its end, so that none stops between moving a tag and warning of it.
        let mut of_lanes = vec![Vec::new(); round.len()];
        let lanes = round.into_values().zip(&mut of_lanes).map(|(lane, warnings)| put_in_turn(lane, warnings));
        let outcomes = join_all(lanes).await;
        warnings.extend(of_lanes.into_iter().flatten());
        outcomes.into_iter().collect::<Result<()>>()?;
    }
    Ok(())
}

/// Points `tag` at `manifest`. What it held before gets a keep-alive tag first, and is returned. Several tags
/// may have held one manifest, so they take turns at `keeping` it.
async fn set_tag(
    repository: &Repository,
    tag: &str,
    manifest: &Manifest,
    keeping: &Mutex<()>,
) -> Result<Option<Manifest>> {
    let before = match repository.resolve_tag(tag).await? {
        // Registries with immutable tags refuse even a write that changes nothing.
        Some(current) if current == manifest.digest() => return Ok(None),
        Some(current) => {
            let _turn = keeping.lock().await;
            keep_alive(repository, &current).await?
        }
        None => None,
    };
    repository.put_manifest(manifest, Some(tag)).await?;
    Ok(before)
}

/// An image that is already broken or unreadable cannot be kept, and must not hold up the new one.
async fn keep_alive(repository: &Repository, digest: &Digest) -> Result<Option<Manifest>> {
    let manifest = match repository.manifest(digest).await {
        Err(error) if super::is_absent_or_damaged(&error) || error.kind() == ferry_registry::ErrorKind::Refused => {
            return Ok(None);
        }
        read => read?,
    };
    let tag = keep_alive_tag(digest);
    if repository.resolve_tag(&tag).await?.is_none() {
        match repository.put_manifest(&manifest, Some(&tag)).await {
            Err(error) if error.is_missing_reference() => {}
            put => put?,
        }
    }
    Ok(Some(manifest))
}

/// cosign keeps all signatures of an image under one tag, so moving it can hide some that were added on the inside.
fn dropped(repository: &Repository, tag: &str, old: &Manifest, new: &Manifest) -> Option<Finding> {
    let hidden = old.layers().iter().filter(|layer| !new.layers().contains(layer)).count();
    let name = repository.name();
    (hidden > 0).then(|| {
        Finding::warning(
            "attachment-replaced",
            format!("`{name}:{tag}` held {} that this transfer lacks", ferry_report::count(hidden, "entry")),
        )
        .cause(format!("what it held is now `{name}:{}`", keep_alive_tag(&old.digest())))
        .hint("if you signed this image on the inside, sign it again")
    })
}
