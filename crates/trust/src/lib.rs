//! Keys, signature policies, and the checking and making of cosign's signatures. Synchronous, and uses no network.
//!
//! [`Policy::check`] is the one place where an image is judged, on both sides of the gap and in the cluster.
//! [`SigningKey`] signs archives and catalogs, and [`PublicKey`] checks an archive's signature.

mod armor;
mod attachment;
mod blob;
mod check;
mod evidence;
mod format;
mod legacy;
mod openpgp;
mod policy;
mod public_key;
mod sign;
mod signing_key;
mod sigstore;
mod verdict;

pub use attachment::{AttachmentKind, MAX_SBOM, SbomFormat, holds_statement, sbom_in};
pub use blob::{Blob, BlobSigner, verify_blob};
pub use check::Image;
pub use format::{BUNDLE_LAYER, Format, is_signature_layer};
pub use openpgp::{OpenPgpClaim, lookaside_path, openpgp_layers};
pub use policy::Policy;
pub use policy::scope::covering as covering_scopes;
pub use public_key::PublicKey;
pub use sign::ImageSignature;
pub use signing_key::{PASSWORD_VARIABLE, SigningKey};
pub use sigstore::TrustedRoot;
pub use verdict::{Fault, Outcome, Signature, Signer, Verdict, summarize};
