//! Public keys: ECDSA, RSA and Ed25519.

use std::fmt;
use std::path::Path;

use ferry_oci::Digest;
use ferry_report::{Code, Exit, Failure, Finding, read_text};

use crate::armor;
use crate::sigstore::Key;

#[derive(Clone, PartialEq, Eq)]
pub struct PublicKey(pub(crate) Key);

impl PublicKey {
    /// Every key in these files, which is what a repeated `--key` means. Each file that cannot be used is named.
    pub fn load_all(paths: &[impl AsRef<Path>]) -> Result<Vec<Self>, Failure> {
        let (mut keys, mut findings) = (Vec::new(), Vec::new());
        for path in paths.iter().map(AsRef::as_ref) {
            match read_text(path).map_err(|error| error.to_string()).and_then(|text| Self::parse_all(&text)) {
                Ok(found) => keys.extend(found),
                Err(cause) => findings.push(
                    Finding::error(Code::KeyInvalid, format!("cannot use `{}` as a public key", path.display()))
                        .cause(cause)
                        .hint("give the .pub file that `ferry keygen` or `cosign generate-key-pair` wrote"),
                ),
            }
        }
        Failure::if_errors(Exit::Usage, findings).map(|_| keys)
    }

    /// The keys in PEM text; at least one. The error says what is wrong with the text.
    pub fn parse_all(pem: &str) -> Result<Vec<Self>, String> {
        armor::only(armor::PUBLIC_KEY, pem)?.iter().map(|der| Key::from_der(der).map(Self)).collect()
    }

    pub fn to_pem(&self) -> String {
        armor::encode(armor::PUBLIC_KEY, self.0.der())
    }

    /// The SHA-256 digest of the key in DER, as `openssl pkey -pubin -outform der | sha256sum` gives it.
    pub fn digest(&self) -> Digest {
        Digest::of(self.0.der())
    }

    /// The first 16 hex digits of [`Self::digest`]. It names a key for people, and decides nothing.
    pub fn fingerprint(&self) -> String {
        self.digest().fingerprint()
    }

    /// Whether [`crate::SigningKey::sign`] made this signature of `message`.
    ///
    /// Anyone can turn an ECDSA signature into a second valid one by negating S. Only the low form passes here, so
    /// that not one bit of a signed archive is left to the courier's choice.
    pub fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        let is_low = p256::ecdsa::Signature::from_der(signature).is_ok_and(|parsed| parsed.normalize_s().is_none());
        self.0.is_p256() && is_low && self.0.signed(message, signature)
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({})", self.fingerprint())
    }
}
