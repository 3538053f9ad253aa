//! Making uploaded images visible: their manifests, then their tags.

use std::cell::RefCell;
use std::sync::Arc;

use ferry_oci::{Digest, Manifest, QUAY_EXPIRY_LABEL};
use ferry_registry::{Blob, Error, ErrorKind, Repository, Result, copy, keep_alive_tag};
use ferry_report::{Code, Failure, Finding, Step};
use futures::future::join_all;
use futures::{StreamExt, stream};
use tokio::sync::Mutex;

use super::rounds::{Push, rounds};
use super::{Upload, signatures};
use crate::placement::{self, Placed};
use crate::{AT_ONCE, Ledger, grouped, is_absent_or_damaged};

pub struct Committer<'a> {
    pub ledger: &'a Ledger,
    pub upload: &'a Upload,
    /// Whether some lock names this list of signatures, which must then stay as it is too.
    pub is_in_a_lock: &'a dyn Fn(&Digest) -> bool,
    /// A tag moves only once, so its warning must outlast a failure: no later try would give it again.
    pub warnings: &'a RefCell<Vec<Finding>>,
}

impl Committer<'_> {
    /// No catalog is committed unless every other image is. `is_repair` sends their blobs again first.
    pub async fn commit_in_order(&self, images: &[Placed], is_repair: bool) -> Result<(), Failure> {
        let step = self.ledger.observer.items("committing manifests and tags".to_owned(), images.len());
        let (catalogs, others) = images.iter().partition(|image| image.is_catalog);
        let first =
            if is_repair { "run the same command again" } else { "no catalog has changed; run the same command again" };
        for (images, next_step) in [(others, first), (catalogs, "run the same command again")] {
            let failures = self.commit(images, is_repair, &*step).await;
            if !failures.is_empty() {
                return Err(grouped("cannot commit", failures, next_step));
            }
        }
        Ok(())
    }

    /// Commits each image on its own, so one that fails holds up no other. Failures have its original name.
    async fn commit(&self, mut images: Vec<&Placed>, is_repair: bool, progress: &dyn Step) -> Vec<(String, Error)> {
        // distribution keeps one file for a manifest in all repositories, and two writers of it disturb each other.
        images.sort_by_key(|image| &image.digest);
        let in_turn = images.chunk_by(|one, other| one.digest == other.digest).map(|alike| async move {
            let mut failures = Vec::new();
            for image in alike {
                let outcome = self.commit_image(image, is_repair).await;
                failures.extend(outcome.err().map(|error| (image.reference.to_string(), error)));
                progress.advance(1);
            }
            failures
        });
        stream::iter(in_turn).buffer_unordered(AT_ONCE).concat().await
    }

    async fn commit_image(&self, image: &Placed, is_repair: bool) -> Result<()> {
        let repository = self.ledger.repository_of(&image.repository)?;
        if !is_repair {
            match self.put_image(&repository, image).await {
                // A long upload gives the registry time to collect the blobs that came first.
                Err(error) if error.is_missing_reference() => {}
                outcome => return outcome,
            }
        }
        self.send_again(image).await?;
        self.put_image(&repository, image).await
    }

    async fn send_again(&self, image: &Placed) -> Result<()> {
        let Upload { blobs, source } = self.upload;
        let known = |digest| blobs.binary_search_by_key(&digest, |blob| blob.digest).ok().map(|at| &blobs[at]);
        let own = placement::blobs([image]).into_iter().map(|own| match known(own.digest) {
            Some(blob) => Blob { sources: [&blob.sources[..], &blob.destinations[..]].concat(), ..own },
            None => own,
        });
        let client = &self.ledger.client;
        let copied = copy(own.collect(), source.clone(), Arc::new(client.clone()), client.options(), None).await;
        copied.failures.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
    }

    async fn put_image(&self, repository: &Repository, image: &Placed) -> Result<()> {
        let keeping = Mutex::new(());
        let put_in_turn = async |lane: Vec<Push<'_>>| {
            for (manifest, tag) in lane {
                let Some(tag) = tag else {
                    repository.put_manifest(manifest, None).await?;
                    continue;
                };
                let is_attached = manifest.digest() != image.digest;
                let is_list = is_attached && signatures::is_list(tag);
                if is_list && add_to_list(repository, tag, manifest, self.is_in_a_lock, &keeping).await? {
                    continue;
                }
                let before = set_tag(repository, tag, manifest, &keeping).await?.filter(|_| is_attached);
                self.warnings.borrow_mut().extend(before.and_then(|old| dropped(repository, tag, &old, manifest)));
            }
            Ok(())
        };
        for round in rounds(image) {
            // Every lane runs to its end, so that none stops between moving a tag and warning of it.
            join_all(round.into_values().map(|lane| put_in_turn(lane))).await.into_iter().collect::<Result<()>>()?;
        }
        if let Some(top) = image.manifests.iter().find(|it| it.digest() == image.digest)
            && repository.may_expire(top).await?
        {
            let finding =
                Finding::warning(Code::ImageExpires, format!("Quay will remove `{}` by itself", image.reference))
                    .cause(format!("each of its platforms has the label `{QUAY_EXPIRY_LABEL}`"))
                    .hint(format!(
                        "in Quay's page for `{}`, change the expiration of its tags to never",
                        image.repository
                    ));
            self.warnings.borrow_mut().push(finding);
        }
        Ok(())
    }
}

/// Adds to the signatures under `tag`, if it has some that `new` lacks. Returns false if the tag is still to be set.
async fn add_to_list(
    repository: &Repository,
    tag: &str,
    new: &Manifest,
    is_in_a_lock: &dyn Fn(&Digest) -> bool,
    keeping: &Mutex<()>,
) -> Result<bool> {
    let old = match repository.tagged_manifest(tag).await {
        Err(error) if error.is_not_found() => return repository.put_manifest(new, Some(tag)).await.map(|()| true),
        // It may have signatures that were made on the inside.
        Err(error) if error.is_withheld() => {
            return set_tag(repository, &keep_alive_tag(&new.digest()), new, keeping).await.map(|_| true);
        }
        Err(error) if is_unusable(&error) => return Ok(false),
        read => read?,
    };
    if old.digest() == new.digest() || signatures::covers(new, &old) {
        return Ok(old.digest() == new.digest());
    }
    let Some((merged, config)) = signatures::merge(&old, new) else { return Ok(false) };
    // The lock names this very manifest, so it stays beside the merged one.
    set_tag(repository, &keep_alive_tag(&new.digest()), new, keeping).await?;
    if signatures::covers(&old, new) {
        return Ok(true);
    }
    if is_in_a_lock(&old.digest()) {
        let _turn = keeping.lock().await;
        keep_alive(repository, &old.digest()).await?;
    }
    repository.put_blob(config).await?;
    match repository.put_manifest(&merged, Some(tag)).await {
        // The registry has lost a signature of the old list.
        Err(error) if error.is_missing_reference() => Ok(false),
        put => put.map(|()| true),
    }
}

/// Points `tag` at `manifest`. What it held before gets a keep-alive tag first, and is returned. Several tags
/// may have held one manifest, so they take turns at `keeping` it.
async fn set_tag(
    repository: &Repository,
    tag: &str,
    manifest: &Manifest,
    keeping: &Mutex<()>,
) -> Result<Option<Manifest>> {
    let current = match repository.resolve_tag(tag).await {
        // No cluster can pull what it holds, and ferry cannot keep that.
        Err(error) if error.is_withheld() => None,
        current => current?,
    };
    let before = match current {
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
        Err(error) if is_unusable(&error) => return Ok(None),
        read => read?,
    };
    let tag = keep_alive_tag(digest);
    if !repository.has_tag(&tag).await? {
        match repository.put_manifest(&manifest, Some(&tag)).await {
            Err(error) if error.is_missing_reference() => {}
            put => put?,
        }
    }
    Ok(Some(manifest))
}

fn is_unusable(error: &Error) -> bool {
    is_absent_or_damaged(error) || error.kind() == ErrorKind::Refused
}

/// For an attachment that could not be merged, such as an SBOM that was replaced on the inside.
fn dropped(repository: &Repository, tag: &str, old: &Manifest, new: &Manifest) -> Option<Finding> {
    let hidden = old.layers().iter().filter(|layer| !new.layers().contains(layer)).count();
    let name = repository.name();
    (hidden > 0).then(|| {
        Finding::warning(
            Code::AttachmentReplaced,
            format!("`{name}:{tag}` held {} that this transfer lacks", ferry_report::count(hidden, "entry")),
        )
        .cause(format!("what it held is now `{name}:{}`", keep_alive_tag(&old.digest())))
        .hint("if you attached that on the inside, attach it again")
    })
}
