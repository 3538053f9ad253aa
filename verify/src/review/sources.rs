//! Where a transfer's new images come from, who has signed them, and which have an SBOM.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ferry_archive::lock::{FILES_HOST, FileSource, Image, Lock};
use ferry_oci::Digest;
use ferry_trust::{AttachmentKind, Policy};
use serde::Serialize;

use super::Sides;
use crate::{Attached, attached, publishers};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sources {
    pub new_registries: BTreeSet<String>,
    /// Those whose signatures the policy has proven. `None` with no policy.
    pub new_signers: Option<BTreeSet<String>>,
    /// The repositories whose new images have no signature, while their earlier ones had.
    pub no_longer_signed: BTreeSet<String>,
    /// Of all new images but bundles and charts.
    pub sboms: Coverage,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Coverage {
    pub images: usize,
    pub with_sbom: usize,
}

struct NewImage {
    /// The layers that no earlier transfer has.
    layers: BTreeMap<Digest, u64>,
    is_signed: bool,
    /// `None` for one with no software, such as a bundle.
    has_sbom: Option<bool>,
}

/// The images that no earlier transfer has.
pub(super) struct NewImages(HashMap<Digest, NewImage>);

fn is_signed(attached: &[Attached]) -> bool {
    attached.iter().any(|it| it.kind == AttachmentKind::Signature && it.subject.is_some())
}

impl NewImages {
    pub fn of(sides: &Sides) -> Self {
        let known: HashSet<_> = sides.old.iter().flat_map(|lock| &lock.images).map(|image| image.digest).collect();
        let describe = |image: &Image| {
            let (manifests, attached) = (
                image.own_manifests(sides.store).unwrap_or_default(),
                attached(image, sides.store).unwrap_or_default(),
            );
            let layers = manifests.iter().flat_map(|manifest| manifest.blobs());
            let layers = layers.filter(|blob| sides.old.iter().all(|lock| !lock.layers.contains_key(&blob.digest)));
            let has_sbom =
                crate::has_software(sides.new, image, sides.store).then(|| attached.iter().any(Attached::is_sbom));
            NewImage {
                layers: layers.map(|blob| (blob.digest, blob.size)).collect(),
                is_signed: is_signed(&attached),
                has_sbom,
            }
        };
        Self(
            sides
                .new
                .images
                .iter()
                .filter(|it| !known.contains(&it.digest))
                .map(|it| (it.digest, describe(it)))
                .collect(),
        )
    }

    /// The new bytes and the SBOMs of those of `digests` that are new.
    pub fn sum_up(&self, digests: impl IntoIterator<Item = Digest>) -> (u64, Coverage) {
        let images = Vec::from_iter(BTreeSet::from_iter(digests).iter().filter_map(|digest| self.0.get(digest)));
        let layers: BTreeMap<_, _> = images.iter().flat_map(|image| &image.layers).collect();
        let sboms = Vec::from_iter(images.iter().filter_map(|image| image.has_sbom));
        let coverage = Coverage { images: sboms.len(), with_sbom: sboms.iter().filter(|has| **has).count() };
        (layers.into_values().fold(0, |sum, size| size.saturating_add(sum)), coverage)
    }
}

impl Sources {
    pub(super) fn of(sides: &Sides, images: &NewImages, policy: Option<&Policy>) -> Self {
        let new_in = |list: &dyn Fn(&Lock) -> BTreeSet<String>| {
            sides.old.iter().fold(list(sides.new), |new, old| &new - &list(old))
        };
        let hosts = |lock: &Lock| {
            let registries = lock.all_images().map(|image| image.reference.host()).filter(|host| *host != FILES_HOST);
            let servers = lock.files.iter().filter_map(|set| match &set.source {
                FileSource::Url(url) => url.split('/').nth(2),
                FileSource::Path(_) => None,
            });
            registries.chain(servers).map(str::to_owned).collect()
        };
        let signers = |policy| {
            new_in(&|lock| {
                let verdicts = publishers(lock, sides.store, policy);
                verdicts.iter().flat_map(|it| it.signatures()).map(|it| it.signer.to_string()).collect()
            })
        };
        let unsigned =
            sides.new.images.iter().filter(|image| images.0.get(&image.digest).is_some_and(|it| !it.is_signed));
        let unsigned = BTreeSet::from_iter(unsigned.map(|image| image.reference.name()));
        let before = sides
            .old
            .iter()
            .flat_map(|lock| &lock.images)
            .filter(|it| !it.attachments.is_empty() && unsigned.contains(&it.reference.name()));
        let were_signed = before.filter(|image| attached(image, sides.store).is_none_or(|all| is_signed(&all)));
        Self {
            new_registries: new_in(&hosts),
            new_signers: policy.map(signers),
            no_longer_signed: were_signed.map(|image| image.reference.name()).collect(),
            sboms: images.sum_up(images.0.keys().copied()).1,
        }
    }
}

impl std::fmt::Display for Coverage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} of {}", self.with_sbom, self.images)
    }
}
