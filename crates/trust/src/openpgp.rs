//! OpenPGP signatures of images, as in containers-signature(5).
//!
//! Publishers keep them beside the registry, in a lookaside store. ferry wraps those of an image as one referrer,
//! so that they cross and are found like any other signature.

use ferry_oci::{Descriptor, Digest, Manifest, ManifestError, Reference};
use ferry_openpgp::Keyring;

use crate::ImageSignature;
use crate::format::{OPENPGP_LAYER, Payload};
use crate::sign::referrer;

const PAYLOAD_TYPE: &str = "atomic container signature";

/// What a valid signature says.
#[derive(Clone, Debug)]
pub struct OpenPgpClaim {
    pub digest: Digest,
    pub name: String,
    /// Of the key that made it.
    pub fingerprint: String,
}

impl OpenPgpClaim {
    /// The caller must still compare the digest with its image's.
    pub fn open(keys: &Keyring, signature: &[u8]) -> Result<Self, String> {
        let opened = keys.verify(signature).map_err(|error| error.to_string())?;
        let critical = Payload::parse(&opened.payload, PAYLOAD_TYPE)?;
        Ok(Self { digest: critical.image.digest, name: critical.identity.reference, fingerprint: opened.fingerprint })
    }
}

impl ImageSignature {
    /// Wraps signatures from a lookaside store, unchecked. The same signatures always give the same manifest.
    pub fn openpgp(image: &Descriptor, mut signatures: Vec<Vec<u8>>) -> Result<Self, ManifestError> {
        signatures.sort();
        signatures.dedup();
        referrer(image, OPENPGP_LAYER, signatures, None)
    }
}

/// The layers of an attachment that are OpenPGP signatures.
pub fn openpgp_layers(attachment: &Manifest) -> impl Iterator<Item = &Descriptor> {
    attachment.layers().iter().filter(|layer| layer.media_type == OPENPGP_LAYER)
}

/// Where a lookaside store has a signature. Signatures are numbered from 1, with no gaps.
pub fn lookaside_path(image: &Reference, digest: Digest, number: usize) -> String {
    format!("{}@{}={}/signature-{number}", image.repository(), digest.algorithm().name(), digest.hex())
}
