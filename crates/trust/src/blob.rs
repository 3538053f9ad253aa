//! Checks a sigstore bundle against a file, as `cosign verify-blob` does.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use ferry_oci::{Algorithm, Digest, Hasher};
use ferry_report::{Code, Exit, Failure, Finding, OrFail, Size};

use crate::evidence::MAX_ATTESTATION_LAYER;
use crate::format::{Format, Statement};
use crate::sigstore::{self, Bundle, Checks, Content, Key, Signed};
use crate::{PublicKey, Signature, Signer, TrustedRoot};

/// Pure Ed25519 signs the content itself and not a hash, so that it has to be held in memory.
const MAX_UNHASHED_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, Debug)]
pub enum Blob<'a> {
    File(&'a Path),
    /// A file that is known only by its digest.
    Digest(Digest),
}

/// Who must have signed a blob, and which logs must vouch for it.
#[derive(Clone, Copy, Debug)]
pub enum BlobSigner<'a> {
    /// One of these keys. No log is consulted.
    Keys(&'a [PublicKey]),
    /// One of these keys, with an entry in a log of the trusted root.
    LoggedKeys(&'a [PublicKey]),
    Identity {
        subject: &'a str,
        issuer: &'a str,
    },
}

/// Fails with [`Exit::Untrusted`] unless the bundle proves the signer. With no trusted root, the built-in root of the
/// public Sigstore service is used.
pub fn verify_blob(
    blob: Blob<'_>,
    bundle: &Path,
    signer: BlobSigner<'_>,
    trusted_root: Option<&Path>,
) -> Result<Signature, Failure> {
    let name = match blob {
        Blob::File(path) => format!("`{}`", path.display()),
        Blob::Digest(digest) => digest.to_string(),
    };
    if let Blob::File(path) = blob {
        let readable = File::open(path).and_then(|file| file.metadata());
        if readable.or_fail(Exit::Usage, format_args!("cannot read {name}"))?.is_dir() {
            return Err(Failure::message(Exit::Usage, format!("{name} is a folder, not a file")));
        }
    }
    let json = File::open(bundle).and_then(|file| read_up_to(file, MAX_ATTESTATION_LAYER));
    let json = json.or_fail(Exit::Usage, format_args!("cannot read the bundle `{}`", bundle.display()))?;
    let root = match trusted_root {
        Some(path) => Ok(TrustedRoot::read(path)?.0),
        None => TrustedRoot::built_in(),
    };
    let bundle = ferry_report::decode_text(&json)
        .map_err(|error| error.to_string())
        .and_then(|json| Bundle::parse(json.as_bytes()))
        .map_err(|cause| format!("`{}` is not a valid sigstore bundle: {cause}", bundle.display()));
    bundle.and_then(|bundle| judge(blob, &bundle, signer, &root?)).map_err(|cause| {
        Failure::new(
            Exit::Untrusted,
            Finding::error(Code::BlobUntrusted, format!("{name} is not trusted")).cause(cause),
        )
    })
}

fn judge(blob: Blob<'_>, bundle: &Bundle, signer: BlobSigner<'_>, root: &TrustedRoot) -> Result<Signature, String> {
    let statement = match bundle.signed()? {
        Signed::Envelope { payload_type, payload, .. } => Some(Statement::parse(payload_type, payload)?),
        Signed::Message { .. } => None,
    };
    let of_signature = |cause| format!("the signature does not verify: {cause}");
    let (signer, logged, signed_at) = match signer {
        BlobSigner::Keys(keys) | BlobSigner::LoggedKeys(keys) => {
            let key = signing_key(blob, bundle, keys)?;
            let logged = matches!(signer, BlobSigner::LoggedKeys(_));
            let signed_at = match logged {
                true => {
                    with_content(blob, |content| root.verify_logged(bundle, content, &key.0)).map_err(of_signature)?
                }
                false => None,
            };
            (Signer::Key { key: key.fingerprint() }, logged, signed_at)
        }
        BlobSigner::Identity { .. } if !bundle.has_certificate() => {
            return Err("the signature was made with a key, not by an identity".to_owned());
        }
        BlobSigner::Identity { subject, issuer } => {
            let checks = Checks { signature_log: true, certificate_log: true };
            let found =
                with_content(blob, |content| root.verify_certified(bundle, content, checks)).map_err(of_signature)?;
            let wanted = Signer::Identity { identity: subject.to_owned(), issuer: issuer.to_owned() };
            let signer = Signer::Identity { identity: found.subject, issuer: found.issuer };
            if signer != wanted {
                return Err(format!("it was signed by {signer}, not by {wanted}"));
            }
            (signer, true, found.signed_at)
        }
    };
    let predicate_type = statement.map(|statement| statement.predicate_type);
    Ok(Signature { signer, format: Format::Bundle, openpgp: false, predicate_type, logged, signed_at })
}

/// The key that signed the blob, or a statement about it.
fn signing_key<'a>(blob: Blob<'_>, bundle: &Bundle, keys: &'a [PublicKey]) -> Result<&'a PublicKey, String> {
    match bundle.signed()? {
        Signed::Envelope { payload_type, payload, signature } => {
            let subjects = Statement::parse(payload_type, payload)?.digests();
            if !is_among(blob, &subjects).map_err(unreadable)? {
                return Err("the bundle's statement is about other content".to_owned());
            }
            let message = sigstore::pae(payload_type, payload);
            keys.iter().find(|key| key.0.signed(&message, signature)).ok_or_else(|| "another key signed it".to_owned())
        }
        Signed::Message { signature } => {
            for key in keys {
                if signed_message(blob, &key.0, signature).map_err(unreadable)? {
                    return Ok(key);
                }
            }
            Err("another key signed it, or its content has changed".to_owned())
        }
    }
}

fn signed_message(blob: Blob<'_>, key: &Key, signature: &[u8]) -> io::Result<bool> {
    let path = match blob {
        Blob::Digest(digest) => return Ok(key.signed_hash(digest.as_bytes(), signature)),
        Blob::File(path) => path,
    };
    if key.hashes(File::open(path)?)?.iter().any(|hash| key.signed_hash(hash, signature)) {
        return Ok(true);
    }
    Ok(key.may_need_content() && key.signed(&read_up_to(File::open(path)?, MAX_UNHASHED_BYTES)?, signature))
}

fn is_among(blob: Blob<'_>, subjects: &[Digest]) -> io::Result<bool> {
    let path = match blob {
        Blob::Digest(digest) => return Ok(subjects.contains(&digest)),
        Blob::File(path) => path,
    };
    for algorithm in [Algorithm::Sha256, Algorithm::Sha512] {
        if subjects.iter().any(|subject| subject.algorithm() == algorithm) {
            let mut hasher = Hasher::new(algorithm);
            io::copy(&mut File::open(path)?, &mut hasher)?;
            if subjects.contains(&hasher.finish()) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn with_content<T>(blob: Blob<'_>, verify: impl FnOnce(Content<'_>) -> Result<T, String>) -> Result<T, String> {
    match blob {
        Blob::Digest(digest) => verify(Content::Digest(digest)),
        Blob::File(path) => verify(Content::Stream(&mut File::open(path).map_err(unreadable)?)),
    }
}

fn read_up_to(file: File, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is larger than the limit of {}", Size(limit))));
    }
    Ok(bytes)
}

fn unreadable(error: io::Error) -> String {
    format!("it cannot be read: {error}")
}
