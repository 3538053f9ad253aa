//! Who made the archive, and who published its images. Keys and policy come from the verifier, never the archive.

use ferry_archive::lock::{Attachment, GapKind, Lock};
use ferry_archive::{Archive, OriginalLock};
use ferry_oci::{Digest, Reference, Store};
use ferry_olm::facts::BundleFacts;
use ferry_report::{Code, Finding, some_of};
use ferry_trust::{Image, Policy, PublicKey, Verdict};
use serde::Serialize;

pub struct Trust {
    /// `None` accepts any archive. An empty list accepts none.
    keys: Option<Vec<PublicKey>>,
    policy: Option<Policy>,
    /// Whether a release passes that no trusted key has signed.
    pub waives_releases: bool,
}

/// The key whose signature on an archive was checked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Signer {
    pub fingerprint: String,
    /// Of the public key in DER.
    pub digest: Digest,
}

impl Trust {
    pub fn signed_by(keys: Vec<PublicKey>, policy: Option<Policy>) -> Self {
        Self { keys: Some(keys), policy, waives_releases: false }
    }

    pub fn any_archive(policy: Option<Policy>) -> Self {
        Self { keys: None, policy, waives_releases: false }
    }

    pub fn policy(&self) -> Option<&Policy> {
        self.policy.as_ref()
    }

    /// The key that signed the archive's table, which covers all else, or the lock that it was exported from.
    /// `None` where any archive is accepted.
    pub fn signer(&self, archive: &Archive) -> Result<Option<Signer>, Finding> {
        let Some(keys) = &self.keys else { return Ok(None) };
        let set = archive.set();
        let original = OriginalLock::of(archive);
        let signatures =
            Vec::from_iter(archive.signed().into_iter().chain(original.as_ref().map(OriginalLock::signed)));
        if signatures.is_empty() {
            return Err(Finding::error(Code::ArchiveUnsigned, format!("set {set} is not signed")).hint(
                "make it with `ferry mirror --sign-key`, or accept that anyone may have made it with --allow-unsigned",
            ));
        }
        let mut signers = signatures.iter().flat_map(|it| keys.iter().filter(|key| key.verify(it.bytes, it.signature)));
        if let Some(key) = signers.next() {
            return Ok(Some(Signer { fingerprint: key.fingerprint(), digest: key.digest() }));
        }
        let finding = Finding::error(Code::ArchiveUntrusted, format!("set {set} is not signed by a key that you gave"))
            .cause(format!("you gave {}", some_of(keys.iter().map(PublicKey::fingerprint), 10)));
        let claimed = archive.lock().archive.as_ref().and_then(|settings| settings.signer);
        Err(match claimed {
            Some(claimed) if keys.iter().any(|key| key.digest() == claimed) => finding
                .cause("its lock names one of them, but the signature does not match the content")
                .hint("the archive was changed after it was signed; do not import it"),
            _ => claimed
                .iter()
                .fold(finding, |finding, key| {
                    finding.cause(format!("its lock says, unproven, that the key is {}", key.fingerprint()))
                })
                .hint("get the sender's `ferry.pub` by another way than the archive took, and name it with --key"),
        })
    }
}

/// The policy's verdict on each source catalog, the graph image's base and each image, under their original names.
/// The images that ferry built are not among them: the archive's signature vouches for those.
pub fn publishers(lock: &Lock, store: &dyn Store, policy: &Policy) -> Vec<Verdict> {
    let image = |reference: &Reference, digest, attachments: &[Attachment]| Image {
        reference: reference.clone(),
        digest,
        attachments: attachments.iter().map(|attachment| attachment.digest).collect(),
    };
    let originals = lock.originals().map(|original| image(original.reference, original.digest, original.attachments));
    let images = lock.published_images().map(|entry| image(&entry.reference, entry.digest, &entry.attachments));
    policy.check_all(&originals.chain(images).collect::<Vec<_>>(), store)
}

/// With no catalog to say that an image is left out on purpose, a cluster holds even an absent one to its policy.
pub fn unseen(lock: &Lock, store: &dyn Store, policy: &Policy) -> Vec<Finding> {
    let blocked = lock.gaps.iter().filter(|gap| gap.kind == GapKind::Blocked);
    let blocked = Vec::from_iter(blocked.map(|gap| gap.name.as_str()));
    let alone = if blocked.is_empty() { Vec::new() } else { crate::bundles_alone(lock, store) };
    let named = alone.into_iter().flat_map(|bundle| BundleFacts::read_image(store, &bundle.digest).images);
    let absent = named.filter(|image| image.role.is_declared() && blocked.contains(&&*image.spelling));
    let refusal = |verdict: Verdict| {
        Finding::error(
            Code::ImageUntrusted,
            format!("a cluster with this policy refuses the bundle that names {}", verdict.image),
        )
        .cause(format!("`blockedImages` leaves it out, so it cannot be held to the rule `{}`", verdict.rule))
        .hint("mirror that image, or put the bundle into a catalog")
    };
    absent.map(|image| policy.check_unseen(&image.reference)).filter(Verdict::is_refused).map(refusal).collect()
}
