//! Getting placed images into a registry: their blobs, then their manifests and tags, then a look at the result.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use ferry_oci::Digest;
use ferry_registry::{Blob, Copied, Sink, Source, copy};
use ferry_report::{Code, Exit, Failure, Finding, count};

use super::commit::Committer;
use crate::placement::{self, Placed};
use crate::{Ledger, grouped, survey};

pub struct Upload {
    /// Sorted by digest.
    pub blobs: Vec<Blob>,
    pub source: Arc<dyn Source>,
}

impl Upload {
    pub async fn send(&self, sink: Arc<dyn Sink>, ledger: &Ledger, images: &[Placed]) -> Result<Copied, Failure> {
        let label = format!("uploading {}", count(self.blobs.len(), "blob"));
        let step = ledger.observer.bytes(label, self.blobs.iter().map(|blob| blob.size).sum());
        let options = ledger.client.options();
        let blobs = placement::in_upload_order(&self.blobs, options.parallel_blobs);
        let copied = copy(blobs, self.source.clone(), sink, options, Some(&step)).await;
        if copied.failures.is_empty() {
            return Ok(copied);
        }
        let errors: BTreeMap<_, _> = copied.failures.iter().map(|(blob, error)| (blob.digest, error)).collect();
        let touched = images.iter().flat_map(|image| {
            let blobs = image.manifests.iter().flat_map(|manifest| manifest.blobs());
            blobs.filter_map(|blob| Some((image.reference.to_string(), (*errors.get(&blob.digest)?).clone())))
        });
        let next_step = "no tag has changed; run the same command again to send only what is missing";
        Err(grouped("cannot upload", touched, next_step))
    }

    /// Images first, then the catalogs that offer them, which must be the last of `images`. `is_in_a_lock` tells the
    /// signatures that some lock names.
    pub async fn commit(
        &self,
        ledger: &Ledger,
        images: &[Placed],
        is_in_a_lock: &dyn Fn(&Digest) -> bool,
    ) -> Result<Vec<Finding>, Failure> {
        let warnings = RefCell::default();
        let committer = Committer { ledger, upload: self, is_in_a_lock, warnings: &warnings };
        let outcome = async {
            committer.commit_in_order(images, false).await?;
            // The registry's collector runs when it likes, and takes what it had marked before the manifest came.
            let broken: Vec<_> = faults(ledger, images).await?.into_iter().map(|(image, _)| image.clone()).collect();
            if broken.is_empty() {
                return Ok(());
            }
            committer.commit_in_order(&broken, true).await?;
            let findings = faults(ledger, &broken).await?.into_iter().map(|(image, faults)| {
                let finding =
                    Finding::error(Code::ImageNotKept, format!("the registry has not kept `{}`", image.reference));
                finding.some_causes(faults, 5).hint("stop its garbage collection, and run the same command again")
            });
            Failure::if_errors(Exit::Failed, findings.collect()).map(drop)
        };
        let (mut outcome, mut warnings) = (outcome.await, warnings.take());
        if outcome.is_ok() {
            outcome = survey::withheld(ledger, images)
                .await
                .map(|finding| warnings.extend(finding.map(Finding::into_warning)));
        }
        ledger.observer.warn(&warnings);
        outcome.map(|()| warnings)
    }
}

/// The images that are not whole or lack a tag.
pub(super) async fn faults<'a>(
    ledger: &Ledger,
    images: &'a [Placed],
) -> Result<Vec<(&'a Placed, Vec<String>)>, Failure> {
    let (missing, untagged) =
        futures::try_join!(survey::missing_quickly(ledger, images), survey::untagged(ledger, images, |_, _| true))?;
    let faults = images.iter().zip(untagged).map(|(image, mut faults)| {
        faults.extend(
            survey::parts(image).filter(|part| missing.contains(part)).map(|part| format!("{} is missing", part.1)),
        );
        (image, faults)
    });
    Ok(faults.filter(|(_, faults)| !faults.is_empty()).collect())
}
