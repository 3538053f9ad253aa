//! Writes the OpenPGP signatures that crossed as a store for podman and CRI-O, which do not read referrers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use ferry_archive::Transfer;
use ferry_oci::Digest;
use ferry_openpgp::MAX_MESSAGE_BYTES;
use ferry_report::{Exit, Failure, OrFail};
use ferry_trust::lookaside_path;

use crate::Destination;

const FOLDER: &str = "lookaside";

/// podman looks a signature up by the name that it pulls from, which is the mirror's. Signatures that are in the folder
/// already stay.
pub fn export(out: &Path, Transfer { lock, store }: &Transfer, destination: &Destination) -> Result<(), Failure> {
    let mut signatures: BTreeMap<_, BTreeSet<Digest>> = BTreeMap::new();
    for image in &lock.images {
        for attached in &image.attachments {
            let attachment = store.manifest(&attached.digest).or_fail(Exit::Damaged, "cannot read a signature")?;
            let Some(subject) = attachment.subject() else { continue };
            for layer in ferry_trust::openpgp_layers(&attachment) {
                signatures.entry((destination.name(&image.path)?, subject.digest)).or_default().insert(layer.digest);
            }
        }
    }
    for ((repository, subject), mut missing) in signatures {
        let path = |number| out.join(FOLDER).join(lookaside_path(&repository, subject, number));
        let mut next = 1;
        while let Ok(written) = fs::read(path(next)) {
            missing.remove(&Digest::of(&written));
            next += 1;
        }
        for (digest, number) in missing.iter().zip(next..) {
            let signature = store.bytes(digest, MAX_MESSAGE_BYTES).or_fail(Exit::Damaged, "cannot read a signature")?;
            let path = path(number);
            ferry_report::replace_file(&path, &signature)
                .or_fail(Exit::Failed, format!("cannot write `{}`", path.display()))?;
        }
    }
    Ok(())
}
