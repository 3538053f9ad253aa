//! Who made the archive, and who published its images. Keys and policy come from the verifier, never the archive.

use std::collections::{BTreeSet, HashMap};

use ferry_archive::lock::{Attachment, Bundle, Lock};
use ferry_archive::{Archive, OriginalLock};
use ferry_oci::{Digest, Reference, Store};
use ferry_report::{Code, Finding, some_of};
use ferry_trust::{Image, Policy, PublicKey, Verdict};
use serde::Serialize;

pub struct Trust {
    /// `None` accepts any archive. An empty list accepts none.
    keys: Option<Vec<PublicKey>>,
    policy: Option<Policy>,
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
        Self { keys: Some(keys), policy }
    }

    pub fn any_archive(policy: Option<Policy>) -> Self {
        Self { keys: None, policy }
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
    let images = lock.images.iter().map(|entry| image(&entry.reference, entry.digest, &entry.attachments));
    policy.check_all(&originals.chain(images).collect::<Vec<_>>(), store)
}

/// A cluster judges the images of one bundle together, and so never sees an index that only something else names.
pub fn unnamed_indexes(lock: &Lock, verdicts: &[Verdict]) -> Vec<Finding> {
    let covered: HashMap<_, _> =
        verdicts.iter().filter_map(|verdict| Some((verdict.digest, (&verdict.image, verdict.index?)))).collect();
    let check = |bundle: &Bundle| {
        let named: BTreeSet<_> = bundle.images.values().copied().chain(bundle.image.digest()).collect();
        let children = named.iter().filter_map(|digest| covered.get(digest));
        let causes: Vec<_> = children
            .filter(|(_, index)| !named.contains(index))
            .map(|(image, index)| format!("it names {image}, but not the index {index}, which alone is signed"))
            .collect();
        let message = format!("a cluster with this policy will refuse {} {}", bundle.package, bundle.version);
        let hint = "ask the publisher to sign with `cosign sign --recursive`, or give the cluster's policy a rule that \
                    accepts that digest";
        (!causes.is_empty()).then(|| Finding { causes, ..Finding::warning(Code::IndexUnnamed, message).hint(hint) })
    };
    lock.catalogs.iter().flat_map(|catalog| &catalog.bundles).filter_map(check).collect()
}
