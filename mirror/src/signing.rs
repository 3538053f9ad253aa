//! Signs the catalogs that ferry has built.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferry_archive::lock::Attachment;
use ferry_oci::{MemoryStore, Overlay};
use ferry_olm::catalog::SOURCE_DIGEST_ANNOTATION;
use ferry_report::{Exit, Failure, OrFail};
use ferry_trust::{Format, SigningKey};

use crate::content::Content;

/// In both of cosign's forms: podman reads only the legacy one, and only a bundle holds under the mirror's name.
pub fn sign_catalogs(content: &mut Content, key: Option<&SigningKey>) -> Result<(), Failure> {
    // An archive that is made again keeps the very signatures that it had.
    let signer = key.map(|key| key.public_key().digest());
    if content.lock.archive.as_ref().is_some_and(|archive| archive.signer == signer) {
        return Ok(());
    }
    let signatures = MemoryStore::new();
    for catalog in &mut Arc::make_mut(&mut content.lock).catalogs {
        catalog.mirrored.attachments.clear();
        let Some(key) = key else { continue };
        let what = format!("cannot sign the mirrored catalog of {}", catalog.reference);
        let image = content.store.manifest(&catalog.mirrored.digest).or_fail(Exit::Failed, &what)?.descriptor();
        let annotations = BTreeMap::from([(SOURCE_DIGEST_ANNOTATION.to_owned(), catalog.digest.to_string())]);
        for format in [Format::Legacy, Format::Bundle] {
            let signature =
                key.sign_image(format, &catalog.reference.bare(), &image, &annotations).or_fail(Exit::Failed, &what)?;
            signature.add_to(&signatures);
            let attachment =
                Attachment { subject: image.digest, digest: signature.manifest.digest(), tag: signature.tag };
            catalog.mirrored.attachments.push(attachment);
        }
    }
    content.store = Arc::new(Overlay(vec![Arc::new(signatures), content.store.clone()]));
    Ok(())
}
