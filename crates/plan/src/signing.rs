//! Signs the catalogs that ferry has built.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferry_archive::Transfer;
use ferry_archive::lock::{Attachment, Lock};
use ferry_oci::{MemoryStore, Overlay};
use ferry_olm::catalog::SOURCE_DIGEST_ANNOTATION;
use ferry_report::{Code, Exit, Failure, Finding, OrFail};
use ferry_trust::{Format, SigningKey};

use crate::faults::COPY_THE_FOLDER;

/// A lock that was copied alone names its catalogs' signatures, which only the key can give again. This takes them out
/// of such a lock, for [`sign_catalogs`].
pub fn take_lost_signatures(content: &mut Transfer) -> Vec<Attachment> {
    let is_lost = |signature: &Attachment| content.store.manifest(&signature.digest).is_err();
    if !signatures(&content.lock).any(is_lost) {
        return Vec::new();
    }
    let catalogs = Arc::make_mut(&mut content.lock).catalogs.iter_mut();
    catalogs.flat_map(|catalog| std::mem::take(&mut catalog.mirrored.attachments)).collect()
}

fn signatures(lock: &Lock) -> impl Iterator<Item = &Attachment> {
    lock.catalogs.iter().flat_map(|catalog| &catalog.mirrored.attachments)
}

/// In both of cosign's forms: podman reads only the legacy one, and only a bundle holds under the mirror's name.
pub fn sign_catalogs(content: &mut Transfer, key: Option<&SigningKey>, lost: &[Attachment]) -> Result<(), Failure> {
    // An archive that is made again keeps the very signatures that it had.
    let signer = key.map(|key| key.public_key().digest());
    let is_remade = content.lock.archive.as_ref().is_some_and(|archive| archive.signer == signer);
    if is_remade && lost.is_empty() {
        return Ok(());
    }
    let made = MemoryStore::new();
    for catalog in &mut Arc::make_mut(&mut content.lock).catalogs {
        catalog.mirrored.attachments.clear();
        let Some(key) = key else { continue };
        let what = format!("cannot sign the mirrored catalog of {}", catalog.reference);
        let image = content.store.manifest(&catalog.mirrored.digest).or_fail(Exit::Failed, &what)?.descriptor();
        let annotations = BTreeMap::from([(SOURCE_DIGEST_ANNOTATION.to_owned(), catalog.digest.to_string())]);
        for format in [Format::Legacy, Format::Bundle] {
            let signature =
                key.sign_image(format, &catalog.reference.bare(), &image, &annotations).or_fail(Exit::Failed, &what)?;
            signature.add_to(&made);
            let attachment =
                Attachment { subject: image.digest, digest: signature.manifest.digest(), tag: signature.tag };
            catalog.mirrored.attachments.push(attachment);
        }
    }
    if is_remade && !signatures(&content.lock).eq(lost) {
        let finding =
            Finding::error(Code::LockIncomplete, "the lock alone does not give its catalogs' signatures again");
        return Err(Failure::new(Exit::Failed, finding.hint(COPY_THE_FOLDER)));
    }
    content.store = Arc::new(Overlay(vec![Arc::new(made), content.store.clone()]));
    Ok(())
}
