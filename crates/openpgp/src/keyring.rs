//! Reads public keys, and works out which of their parts may sign.

use pgp::composed::{ArmorOptions, Deserializable, SignedPublicKey, SignedPublicSubKey};
use pgp::packet::{Signature, SignatureType};
use pgp::types::{KeyDetails, Tag, Timestamp, VerifyingKey};

const BEGIN: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";
const END: &str = "-----END PGP PUBLIC KEY BLOCK-----";

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("it holds no OpenPGP public key; `gpg --export` writes one")]
    NoKey,
    #[error("it holds a secret key; give the output of `gpg --export` instead")]
    Secret,
    #[error("its OpenPGP key cannot be read: {0}")]
    Unreadable(String),
}

/// Public keys, any of which may have signed a message.
#[derive(Clone, Debug, Default)]
pub struct Keyring {
    keys: Vec<SignedPublicKey>,
}

/// A primary key or a subkey that its owner meant for signing.
pub(crate) struct SigningPart<'a> {
    pub key: &'a dyn VerifyingKey,
    /// Of the primary key, which is how people know it.
    pub fingerprint: String,
    pub is_revoked: bool,
    /// In seconds since 1970.
    pub expires: Option<u64>,
}

impl Keyring {
    /// Reads binary keys, or armored ones with any text around them, as in `/etc/pki/rpm-gpg`.
    pub fn parse(file: &[u8]) -> Result<Self, KeyError> {
        let text = String::from_utf8_lossy(file);
        if text.contains("-----BEGIN PGP PRIVATE KEY BLOCK-----") {
            return Err(KeyError::Secret);
        }
        let mut keys = Vec::new();
        for block in text.split(BEGIN).skip(1) {
            let (body, _) = block.split_once(END).ok_or_else(|| unreadable("its block has no end"))?;
            let lines: Vec<_> = body.trim_end().lines().map(str::trim).collect();
            let block = format!("{BEGIN}{}\n{END}\n", lines.join("\n"));
            let (found, _) = SignedPublicKey::from_string_many(&block).map_err(unreadable)?;
            keys.extend(found.collect::<Result<Vec<_>, _>>().map_err(unreadable)?);
        }
        match file.first().map(|byte| first_tag(*byte)) {
            _ if !keys.is_empty() => {}
            Some(Tag::SecretKey) => return Err(KeyError::Secret),
            Some(Tag::PublicKey) => {
                let found = SignedPublicKey::from_bytes_many(file).map_err(unreadable)?;
                keys = found.collect::<Result<_, _>>().map_err(unreadable)?;
            }
            _ => {}
        }
        if keys.is_empty() { Err(KeyError::NoKey) } else { Ok(Self { keys }) }
    }

    pub fn extend(&mut self, other: Self) {
        self.keys.extend(other.keys);
    }

    /// Of the primary keys, in upper-case hex as gpg prints them.
    pub fn fingerprints(&self) -> Vec<String> {
        self.keys.iter().map(fingerprint).collect()
    }

    /// The keys and nothing else of the file that they came from.
    pub fn to_armor(&self) -> Result<String, KeyError> {
        self.keys.iter().map(|key| key.to_armored_string(ArmorOptions::default()).map_err(unreadable)).collect()
    }

    /// Only what a key says of itself counts. Others' certifications are ignored, since the file is the trust.
    pub(crate) fn signing_parts(&self) -> Vec<SigningPart<'_>> {
        let mut parts = Vec::new();
        for key in &self.keys {
            let (primary, details) = (&key.primary_key, &key.details);
            let is_own = |signature: &&Signature| signature.verify_key(primary).is_ok();
            let certifications = details.users.iter().flat_map(|user| {
                let all = user.signatures.iter().filter(|it| it.typ() != Some(SignatureType::CertRevocation));
                all.filter(|signature| signature.verify_certification(primary, Tag::UserId, &user.id).is_ok())
            });
            let terms = newest(certifications).or_else(|| newest(details.direct_signatures.iter().filter(is_own)));
            let Some(terms) = terms else { continue };
            let is_revoked = details.revocation_signatures.iter().any(|signature| is_own(&signature));
            let expires = expiry(primary.created_at(), terms);
            // Old keys state no uses, and may then have any.
            let flags = terms.key_flags();
            if flags.sign() || flags == Default::default() {
                parts.push(SigningPart { key: primary, fingerprint: fingerprint(key), is_revoked, expires });
            }
            for subkey in key.public_subkeys.iter().filter_map(|subkey| signing_subkey(key, subkey)) {
                parts.push(SigningPart {
                    is_revoked: is_revoked || subkey.is_revoked,
                    expires: subkey.expires.into_iter().chain(expires).min(),
                    ..subkey
                });
            }
        }
        parts
    }
}

fn signing_subkey<'a>(key: &SignedPublicKey, subkey: &'a SignedPublicSubKey) -> Option<SigningPart<'a>> {
    let (primary, own) = (&key.primary_key, &subkey.key);
    let stated = |kind| {
        let all = subkey.signatures.iter().filter(move |signature| signature.typ() == Some(kind));
        all.filter(|signature| signature.verify_subkey_binding(primary, own).is_ok())
    };
    let binding = newest(stated(SignatureType::SubkeyBinding)).filter(|binding| binding.key_flags().sign())?;
    // Without the subkey's own consent, a key could claim the signatures of another's subkey.
    binding.embedded_signature()?.verify_primary_key_binding(own, primary).ok()?;
    Some(SigningPart {
        key: own,
        fingerprint: fingerprint(key),
        is_revoked: stated(SignatureType::SubkeyRevocation).next().is_some(),
        expires: expiry(own.created_at(), binding),
    })
}

fn newest<'a>(signatures: impl Iterator<Item = &'a Signature>) -> Option<&'a Signature> {
    signatures.max_by_key(|signature| signature.created().map(Timestamp::as_secs))
}

fn expiry(created: Timestamp, terms: &Signature) -> Option<u64> {
    Some(u64::from(created.as_secs()) + u64::from(terms.key_expiration_time()?.as_secs()?))
}

fn fingerprint(key: &SignedPublicKey) -> String {
    key.primary_key.fingerprint().to_string().to_uppercase()
}

/// RFC 9580, 4.2: a packet's first byte holds its type, in one of two layouts.
fn first_tag(byte: u8) -> Tag {
    Tag::from(match byte >> 6 {
        0b11 => byte & 0x3f,
        0b10 => (byte >> 2) & 0x0f,
        _ => 0,
    })
}

fn unreadable(cause: impl ToString) -> KeyError {
    KeyError::Unreadable(cause.to_string())
}
