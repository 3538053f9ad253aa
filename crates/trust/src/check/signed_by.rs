//! Holds an image to a `signedBy` requirement.

use std::collections::BTreeSet;

use ferry_oci::{Descriptor, Digest, Manifest};
use ferry_openpgp::{Keyring, MAX_MESSAGE_BYTES};
use ferry_report::{error_line, some_of};

use super::{Miss, Search};
use crate::format::{Format, SIGNATURE_PREDICATE};
use crate::openpgp::{OpenPgpClaim, openpgp_layers};
use crate::policy::NameRule;
use crate::verdict::{Fault, Signature, Signer};

impl Search<'_> {
    /// podman checks the image that it takes from an index, so publishers may sign only those. Then each must be signed.
    pub(super) fn meet_openpgp(&self, keys: &Keyring, name: Option<&NameRule>) -> Result<Signature, Fault> {
        let (mut claims, mut misses) = (Vec::new(), Vec::new());
        for digest in self.signed.attachments.iter().collect::<BTreeSet<_>>() {
            match self.store.manifest(digest) {
                Err(error) => misses.push((*digest, Miss::Invalid(error_line(&error)))),
                Ok(attachment) => {
                    for layer in openpgp_layers(&attachment) {
                        match self.claim(layer, keys, name) {
                            Ok(claim) => claims.push((layer.digest, claim)),
                            Err(miss) => misses.push((layer.digest, miss)),
                        }
                    }
                }
            }
        }
        let about = |digest: Digest| claims.iter().map(|(_, claim)| claim).find(|claim| claim.digest == digest);
        let index = self.store.manifest(&self.signed.digest).ok();
        let children = index.as_ref().map(Manifest::children).unwrap_or_default();
        let of_children = || children.iter().map(|child| about(child.digest)).collect::<Option<Vec<_>>>()?.pop();
        if let Some(claim) = about(self.signed.digest).or_else(of_children) {
            return Ok(Signature {
                signer: Signer::Key { key: claim.fingerprint.clone() },
                format: Format::Legacy,
                openpgp: true,
                predicate_type: None,
                logged: false,
                signed_at: None,
            });
        }
        let has_none = claims.is_empty() && misses.is_empty();
        misses.extend(claims.into_iter().map(|(layer, claim)| (layer, Miss::OtherImage(vec![claim.digest]))));
        let signers = format!("the OpenPGP key {}", some_of(keys.fingerprints(), 5));
        let mut fault = self.fault(SIGNATURE_PREDICATE, &signers, misses);
        if has_none {
            fault.fix = format!(
                "name the publisher's store of signatures as `lookaside` for `{}` in the bastion's registries.d, and plan again",
                self.reference.name()
            );
        }
        Err(fault)
    }

    fn claim(&self, layer: &Descriptor, keys: &Keyring, name: Option<&NameRule>) -> Result<OpenPgpClaim, Miss> {
        let signature = self.store.bytes(&layer.digest, MAX_MESSAGE_BYTES).map_err(|error| error_line(&error));
        let claim = signature.and_then(|signature| OpenPgpClaim::open(keys, &signature)).map_err(Miss::Invalid)?;
        match name {
            Some(rule) if !rule.accepts(self.reference, &claim.name) => Err(Miss::OtherName(claim.name)),
            _ => Ok(claim),
        }
    }
}
