//! The only module that names `sigstore-verify`, whose API changes between releases.

use std::fmt;
use std::io::Read;
use std::path::Path;

use aws_lc_rs::signature::{ECDSA_P521_SHA256_ASN1, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use ferry_oci::{Algorithm, Digest};
use ferry_report::{Code, Exit, Failure, Finding, OrFail, read_text};
use serde_json::json;
use sigstore_verify::crypto::{KeyAlgorithm, SigningScheme, VerificationKey, validate_raw_public_key};
use sigstore_verify::trust_root::{self, SIGSTORE_PRODUCTION_TRUSTED_ROOT};
use sigstore_verify::types::{
    self, Artifact, ArtifactDigest, DerPublicKey, DigestBytes, HashAlgorithm, SignatureBytes, SignatureContent,
};
use sigstore_verify::{
    Error, PublicKeyVerificationPolicy, SubjectAltName, VerificationPolicy, VerificationResult, Verifier,
};

pub(crate) use sigstore_verify::types::pae;

/// A public key, prepared for each way in which cosign and key services sign with its kind.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Key {
    der: DerPublicKey,
    schemes: Vec<VerificationKey>,
}

impl Key {
    pub fn from_der(der: &[u8]) -> Result<Self, String> {
        use SigningScheme::*;
        let der = DerPublicKey::from_bytes(der);
        // cosign 2 hashes with SHA-256 whatever the curve; cosign 3 goes by the key.
        let schemes: &[SigningScheme] = match KeyAlgorithm::from_spki(&der).map_err(text)? {
            KeyAlgorithm::EcdsaP256 => &[EcdsaP256Sha256],
            KeyAlgorithm::EcdsaP384 => &[EcdsaP384Sha384, EcdsaP384Sha256],
            KeyAlgorithm::EcdsaP521 => &[EcdsaP521Sha512],
            KeyAlgorithm::Rsa => &[RsaPkcs1Sha256, RsaPssSha256, RsaPkcs1Sha512, RsaPssSha512],
            KeyAlgorithm::Ed25519 => &[Ed25519, Ed25519Ph],
            other => return Err(format!("it is a {other:?} key, and ferry reads ECDSA, RSA and Ed25519 keys")),
        };
        let prepare = |&scheme| {
            let key = VerificationKey::from_spki_with_scheme(&der, scheme)?;
            validate_raw_public_key(scheme, key.as_bytes()).map(|()| key)
        };
        Ok(Self { schemes: schemes.iter().map(prepare).collect::<Result<_, _>>().map_err(text)?, der })
    }

    pub fn der(&self) -> &[u8] {
        self.der.as_bytes()
    }

    pub fn is_p256(&self) -> bool {
        self.schemes.iter().any(|key| key.scheme() == SigningScheme::EcdsaP256Sha256)
    }

    pub fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        let signature = SignatureBytes::from_bytes(signature);
        // sigstore-verify has no scheme for this pair.
        let p521_with_sha256 = |key: &VerificationKey| {
            key.scheme() == SigningScheme::EcdsaP521Sha512
                && UnparsedPublicKey::new(&ECDSA_P521_SHA256_ASN1, key.as_bytes())
                    .verify(message, signature.as_bytes())
                    .is_ok()
        };
        self.schemes.iter().any(|key| key.verify(message, &signature).is_ok() || p521_with_sha256(key))
    }

    /// Whether it has a way of signing that [`Self::signed_hash`] cannot check.
    pub fn may_need_content(&self) -> bool {
        self.schemes.iter().any(|key| matches!(key.scheme(), SigningScheme::Ed25519 | SigningScheme::EcdsaP521Sha512))
    }

    /// Whether it signed the content that has this hash.
    pub fn signed_hash(&self, hash: &[u8], signature: &[u8]) -> bool {
        let signature = SignatureBytes::from_bytes(signature);
        self.schemes.iter().any(|key| key.verify_prehashed(hash, &signature).is_ok())
    }

    /// The hashes that [`Self::signed_hash`] may be given.
    pub fn hashes(&self, content: impl Read) -> std::io::Result<Vec<Vec<u8>>> {
        let mut algorithms: Vec<_> = self.schemes.iter().filter_map(|key| key.scheme().hash_algorithm()).collect();
        algorithms.dedup();
        let hashers = algorithms.into_iter().map(sigstore_verify::crypto::ArtifactHasher::new);
        let mut hashers = hashers.collect::<Result<Vec<_>, _>>().map_err(std::io::Error::other)?;
        sigstore_verify::crypto::hash_reader(content, &mut hashers)?;
        Ok(hashers.into_iter().map(|hasher| hasher.finalize().as_bytes().to_vec()).collect())
    }
}

/// Sigstore's `trusted_root.json`: the certificate authorities, logs and timestamp authorities that a verifier trusts.
pub struct TrustedRoot {
    verifier: Verifier,
    checks_timestamps: bool,
    summary: String,
}

impl TrustedRoot {
    /// The root in a file, and the file's text.
    pub(crate) fn read(path: &Path) -> Result<(Self, String), Failure> {
        let what = format!("cannot use the trusted root `{}`", path.display());
        let json = read_text(path).or_fail(Exit::Usage, &what)?;
        Ok((Self::parse(&json).map_err(|cause| Failure::new(Exit::Usage, Self::fault(what, cause)))?, json))
    }

    pub(crate) fn fault(what: String, cause: String) -> Finding {
        Finding::error(Code::TrustedRootInvalid, what)
            .cause(cause)
            .hint("`ferry trust-root` fetches a trusted_root.json")
    }

    /// The error says what is wrong with the text.
    pub fn parse(json: &str) -> Result<Self, String> {
        let root = trust_root::TrustedRoot::from_json(json).map_err(text)?;
        if !root.media_type.starts_with("application/vnd.dev.sigstore.trustedroot") {
            return Err(format!("its mediaType is `{}`, which is not that of a trusted root", root.media_type));
        }
        let summary = format!(
            "{}, {}, {} and {}",
            ferry_report::count(root.certificate_authorities.len(), "certificate authority"),
            ferry_report::count(root.tlogs.len(), "signature log"),
            ferry_report::count(root.ctlogs.len(), "certificate log"),
            ferry_report::count(root.timestamp_authorities.len(), "timestamp authority"),
        );
        let checks_timestamps = !root.timestamp_authorities.is_empty();
        Ok(Self { verifier: Verifier::new(&root).map_err(text)?, checks_timestamps, summary })
    }

    /// The root of the public Sigstore service, as it was when this program was built.
    pub(crate) fn built_in() -> Result<Self, String> {
        Self::parse(SIGSTORE_PRODUCTION_TRUSTED_ROOT)
    }

    /// A root of the loose certificates (DER) and log keys that `policy.json` gives.
    pub(crate) fn assemble<'a>(
        authorities: &[Vec<u8>],
        log_keys: impl IntoIterator<Item = &'a Key>,
    ) -> Result<Self, String> {
        let encode = |bytes: &[u8]| BASE64_STANDARD.encode(bytes);
        let log_keys: std::collections::BTreeSet<_> = log_keys.into_iter().map(Key::der).collect();
        let logs = log_keys.into_iter().map(|der| {
            json!({
                "baseUrl": "",
                "hashAlgorithm": "SHA2_256",
                "publicKey": {"rawBytes": encode(der), "keyDetails": "PUBLIC_KEY_DETAILS_UNSPECIFIED"},
                "logId": {"keyId": encode(Digest::of(der).as_bytes())},
            })
        });
        let authorities = authorities
            .iter()
            .map(|der| json!({"uri": "", "certChain": {"certificates": [{"rawBytes": encode(der)}]}}));
        let root = json!({
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "tlogs": logs.collect::<Vec<_>>(),
            "certificateAuthorities": authorities.collect::<Vec<_>>(),
        });
        Self::parse(&root.to_string())
    }

    fn verify(
        &self,
        bundle: &Bundle,
        content: Content<'_>,
        policy: &dyn sigstore_verify::Policy,
    ) -> Result<VerificationResult, String> {
        // A timestamp that this root cannot check proves nothing, and must not spoil a signature that its log vouches for.
        let without_timestamps = (!self.checks_timestamps).then(|| {
            let mut bundle = bundle.0.clone();
            bundle.verification_material.timestamp_verification_data.rfc3161_timestamps.clear();
            bundle
        });
        let bundle = without_timestamps.as_ref().unwrap_or(&bundle.0);
        let result = match content {
            Content::Bytes(bytes) => self.verifier.verify(bytes, bundle, policy),
            Content::Digest(digest) => self.verifier.verify(artifact(digest)?, bundle, policy),
            Content::Stream(reader) => self.verifier.verify_reader(reader, bundle, policy),
        };
        result.map_err(|error| match error {
            Error::ArtifactMismatch { .. } => "it was made for other content".to_owned(),
            other => text(other),
        })
    }

    /// Checks a key's signature and the proof that it was logged. Gives the time of signing, if one is proven.
    pub(crate) fn verify_logged(
        &self,
        bundle: &Bundle,
        content: Content<'_>,
        key: &Key,
    ) -> Result<Option<String>, String> {
        if bundle.0.verification_material.tlog_entries.is_empty() {
            return Err(NOT_LOGGED.to_owned());
        }
        self.verify(bundle, content, &PublicKeyVerificationPolicy::new(key.der.clone()))
            .map(|result| signed_at(&result))
    }

    /// Checks a keyless signature and says who made it. Whether that signer is acceptable is the caller's question.
    pub(crate) fn verify_certified(
        &self,
        bundle: &Bundle,
        content: Content<'_>,
        checks: Checks,
    ) -> Result<Certified, String> {
        let mut policy = VerificationPolicy::any_identity();
        if !checks.signature_log {
            policy = policy.skip_tlog_unsafe();
        } else if bundle.0.verification_material.tlog_entries.is_empty() {
            return Err(NOT_LOGGED.to_owned());
        }
        if !checks.certificate_log {
            policy = policy.skip_sct();
        }
        let result = self.verify(bundle, content, &policy)?;
        let (Some(subject), Some(issuer)) = (result.identity(), result.issuer()) else {
            return Err("its certificate does not name both an identity and an issuer".to_owned());
        };
        Ok(Certified {
            subject: subject.to_string(),
            is_email: matches!(subject, SubjectAltName::Email(_)),
            issuer: issuer.to_owned(),
            signed_at: signed_at(&result),
        })
    }
}

/// What it holds, in a line.
impl fmt::Display for TrustedRoot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)
    }
}

const NOT_LOGGED: &str = "it has no transparency log entry";

/// The logs that must vouch for a keyless signature.
#[derive(Clone, Copy)]
pub(crate) struct Checks {
    pub signature_log: bool,
    pub certificate_log: bool,
}

/// What a certificate that chains to the root says of its holder.
pub(crate) struct Certified {
    pub subject: String,
    pub is_email: bool,
    pub issuer: String,
    pub signed_at: Option<String>,
}

/// What a bundle must be about: the signed bytes, or a subject of its statement.
pub(crate) enum Content<'a> {
    Bytes(&'a [u8]),
    Digest(Digest),
    Stream(&'a mut dyn Read),
}

/// A sigstore bundle, parsed and not yet believed.
pub(crate) struct Bundle(types::Bundle);

/// What a bundle's signature is made over.
pub(crate) enum Signed<'a> {
    /// Content that travels apart from the bundle.
    Message {
        signature: &'a [u8],
    },
    Envelope {
        payload_type: &'a str,
        payload: &'a [u8],
        signature: &'a [u8],
    },
}

impl Bundle {
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(json).map(Self).map_err(text)
    }

    pub fn has_certificate(&self) -> bool {
        self.0.signing_certificate().is_some()
    }

    pub fn signed(&self) -> Result<Signed<'_>, String> {
        match &self.0.content {
            SignatureContent::MessageSignature(message) => {
                Ok(Signed::Message { signature: message.signature.as_bytes() })
            }
            SignatureContent::DsseEnvelope(envelope) => Ok(Signed::Envelope {
                payload_type: &envelope.payload_type,
                payload: envelope.payload.as_bytes(),
                signature: envelope.signature.sig.as_bytes(),
            }),
            _ => Err("it holds neither a message signature nor an envelope".to_owned()),
        }
    }
}

fn artifact(digest: Digest) -> Result<Artifact<'static>, String> {
    let algorithm = match digest.algorithm() {
        Algorithm::Sha256 => HashAlgorithm::Sha2256,
        Algorithm::Sha512 => HashAlgorithm::Sha2512,
    };
    ArtifactDigest::new(algorithm, DigestBytes::new(digest.as_bytes().to_vec())).map(Artifact::from).map_err(text)
}

fn signed_at(result: &VerificationResult) -> Option<String> {
    result.verified_timestamps().iter().min().map(ToString::to_string)
}

fn text(error: impl fmt::Display) -> String {
    error.to_string()
}
