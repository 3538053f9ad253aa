//! Opens a signed message: what `gpg --sign` writes, and what podman and OpenShift use as a signature.

use std::io::Read;

use pgp::composed::Message;
use pgp::crypto::hash::HashAlgorithm;
use pgp::packet::Signature;
use pgp::types::Timestamp;

use crate::Keyring;

/// The limit of podman. It holds for a message and for what that expands to.
pub const MAX_MESSAGE_BYTES: u64 = 4 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureError {
    #[error("it is not an OpenPGP signed message")]
    Malformed,
    #[error("it expands to more than {MAX_MESSAGE_BYTES} bytes")]
    TooLarge,
    #[error("it was made with another key{}, or has been altered", .0.as_ref().map(|id| format!(" ({id})")).unwrap_or_default())]
    OtherKey(Option<String>),
    #[error("its key {0} is revoked")]
    KeyRevoked(String),
    #[error("its key {0} has expired")]
    KeyExpired(String),
    #[error("it has expired")]
    Expired,
    #[error("it uses the broken hash {0}")]
    WeakHash(String),
}

/// A message whose signature holds.
#[derive(Debug)]
pub struct Opened {
    pub payload: Vec<u8>,
    /// Of the primary key, also where a subkey signed.
    pub fingerprint: String,
}

impl Keyring {
    /// Opens a message that one of the keys signed.
    pub fn verify(&self, message: &[u8]) -> Result<Opened, SignatureError> {
        let read = Message::from_reader(message).and_then(|(message, _)| message.decompress());
        let mut message = read.ok().filter(Message::is_signed).ok_or(SignatureError::Malformed)?;
        // The signature covers what has been read, so nothing is known until the end.
        let mut payload = Vec::new();
        message.by_ref().take(MAX_MESSAGE_BYTES + 1).read_to_end(&mut payload).or(Err(SignatureError::Malformed))?;
        if payload.len() as u64 > MAX_MESSAGE_BYTES {
            return Err(SignatureError::TooLarge);
        }
        let parts = self.signing_parts();
        let made: Vec<_> = parts.iter().filter_map(|part| Some((part, message.verify(part.key).ok()?))).collect();
        let now = u64::from(Timestamp::now().as_secs());
        // Two copies of a key may differ in age: a revocation in either counts, and so does the later expiry.
        if let Some((part, _)) = made.iter().find(|(part, _)| part.is_revoked) {
            return Err(SignatureError::KeyRevoked(part.fingerprint.clone()));
        }
        let Some((part, signature)) = made.into_iter().max_by_key(|(part, _)| part.expires.unwrap_or(u64::MAX)) else {
            return Err(SignatureError::OtherKey(issuer(&message)));
        };
        match signature.hash_alg() {
            Some(hash @ (HashAlgorithm::Md5 | HashAlgorithm::Sha1 | HashAlgorithm::Ripemd160)) => {
                Err(SignatureError::WeakHash(hash.to_string()))
            }
            _ if part.expires.is_some_and(|end| end <= now) => {
                Err(SignatureError::KeyExpired(part.fingerprint.clone()))
            }
            _ if expiry(signature).is_some_and(|end| end <= now) => Err(SignatureError::Expired),
            _ => Ok(Opened { payload, fingerprint: part.fingerprint.clone() }),
        }
    }
}

fn expiry(signature: &Signature) -> Option<u64> {
    let created = signature.created().map_or(0, Timestamp::as_secs);
    Some(u64::from(created) + u64::from(signature.signature_expiration_time()?.as_secs()?))
}

/// The key that the message names, unproven.
fn issuer(message: &Message<'_>) -> Option<String> {
    let Message::Signed { reader, .. } = message else { return None };
    Some(reader.signature(0).ok()??.issuer_key_id().first()?.to_string().to_uppercase())
}
