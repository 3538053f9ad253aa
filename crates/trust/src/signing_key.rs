//! Private keys in cosign's encrypted file format, and signing with them.

use std::fmt;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use crypto_secretbox::aead::{Aead, KeyInit};
use crypto_secretbox::{Nonce, XSalsa20Poly1305};
use ferry_report::{Code, Exit, Failure, Finding, OrFail, read_text};
use p256::ecdsa::Signature;
use p256::ecdsa::signature::Signer;
use p256::elliptic_curve::zeroize::Zeroizing;
use p256::pkcs8::{DecodePrivateKey, EncodePrivateKey, EncodePublicKey};
use serde::{Deserialize, Serialize};

use crate::sigstore::Key;
use crate::{PublicKey, armor};

/// The environment variable that holds a key's password, as for cosign.
pub const PASSWORD_VARIABLE: &str = "COSIGN_PASSWORD";

const LABEL: &str = "ENCRYPTED SIGSTORE PRIVATE KEY";
const LABEL_OF_COSIGN_1: &str = "ENCRYPTED COSIGN PRIVATE KEY";
const KDF: &str = "scrypt";
const CIPHER: &str = "nacl/secretbox";

/// The only costs that cosign reads. They take 32, 64 and 128 MiB; any other could be made to exhaust memory.
const COSTS: [Cost; 3] =
    [Cost { n: 1 << 15, r: 8, p: 1 }, Cost { n: 1 << 16, r: 8, p: 1 }, Cost { n: 1 << 17, r: 8, p: 1 }];
/// The lightest, because opening the key is otherwise the peak of a mirror run's memory.
const OWN_COST: Cost = COSTS[0];

/// An ECDSA P-256 key, the kind that `cosign generate-key-pair` makes.
#[derive(Clone)]
pub struct SigningKey {
    secret: p256::ecdsa::SigningKey,
    public: PublicKey,
}

impl SigningKey {
    /// Whether a file is such a key, whatever its password.
    pub fn is_at(path: &std::path::Path) -> bool {
        let pem = std::fs::read(path).ok().and_then(|content| pem::parse(content).ok());
        pem.is_some_and(|pem| [LABEL, LABEL_OF_COSIGN_1].contains(&pem.tag()))
    }

    pub fn generate() -> Result<Self, Failure> {
        loop {
            // About one value in 2^32 is too large to be a key.
            if let Ok(secret) = p256::ecdsa::SigningKey::from_slice(Zeroizing::new(random::<32>()?).as_slice()) {
                return Self::new(secret).map_err(|cause| Failure::message(Exit::Failed, cause));
            }
        }
    }

    fn new(secret: p256::ecdsa::SigningKey) -> Result<Self, String> {
        let der = p256::PublicKey::from(secret.verifying_key()).to_public_key_der().map_err(|e| e.to_string())?;
        Ok(Self { public: PublicKey(Key::from_der(der.as_bytes())?), secret })
    }

    /// The password in [`PASSWORD_VARIABLE`], if it is set.
    pub fn password_from_environment() -> Option<Vec<u8>> {
        std::env::var_os(PASSWORD_VARIABLE).map(OsStringExt::into_vec)
    }

    /// Opens a key file with the password from the environment; an unset one is the empty password.
    pub fn load(path: &Path) -> Result<Self, Failure> {
        let what = format!("cannot use `{}` as a signing key", path.display());
        let text = read_text(path).or_fail(Exit::Usage, &what)?;
        Self::decrypt(&text, &Self::password_from_environment().unwrap_or_default())
            .map_err(|fault| Failure::new(Exit::Usage, Finding { message: what, causes: vec![fault.message], ..fault }))
    }

    pub fn decrypt(pem: &str, password: &[u8]) -> Result<Self, Finding> {
        let invalid = |message: String| Finding::error(Code::KeyInvalid, message);
        let blocks = armor::blocks(pem).map_err(invalid)?;
        let Some(block) = blocks.iter().find(|block| [LABEL, LABEL_OF_COSIGN_1].contains(&block.tag())) else {
            return Err(wrong_kind(blocks.last().map_or("", pem::Pem::tag)));
        };
        let file: KeyFile = serde_json::from_slice(block.contents()).map_err(|_| damaged())?;
        let secret = p256::ecdsa::SigningKey::from_pkcs8_der(&file.open(password)?).map_err(|_| {
            invalid("it is not an ECDSA P-256 key, the only kind that ferry signs with".into())
                .hint("make one with `ferry keygen`")
        })?;
        Self::new(secret).map_err(invalid)
    }

    /// The text of a key file that cosign reads too.
    pub fn encrypt(&self, password: &[u8]) -> Result<String, Failure> {
        const WHAT: &str = "cannot encrypt the key";
        let (salt, nonce) = (random::<32>()?, random::<24>()?);
        let der = p256::SecretKey::from(&self.secret).to_pkcs8_der().or_fail(Exit::Failed, WHAT)?;
        let ciphertext = secretbox(password, &salt, OWN_COST)
            .and_then(|secretbox| secretbox.encrypt(&Nonce::from(nonce), der.as_bytes()).ok())
            .ok_or_else(|| Failure::message(Exit::Failed, WHAT))?;
        let file = KeyFile {
            kdf: Kdf { name: KDF.into(), params: OWN_COST, salt: BASE64_STANDARD.encode(salt) },
            cipher: Cipher { name: CIPHER.into(), nonce: BASE64_STANDARD.encode(nonce) },
            ciphertext: BASE64_STANDARD.encode(ciphertext),
        };
        Ok(armor::encode(LABEL, &serde_json::to_vec(&file).or_fail(Exit::Failed, WHAT)?))
    }

    pub fn public_key(&self) -> &PublicKey {
        &self.public
    }

    /// ECDSA over SHA-256, in ASN.1 DER as cosign writes it. The same key and message always give the same bytes
    /// (RFC 6979, low S).
    pub fn sign(&self, message: &[u8]) -> Vec<u8> {
        let signature: Signature = self.secret.sign(message);
        signature.normalize_s().unwrap_or(signature).to_der().as_bytes().to_vec()
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SigningKey({})", self.public.fingerprint())
    }
}

#[derive(Serialize, Deserialize)]
struct KeyFile {
    kdf: Kdf,
    cipher: Cipher,
    ciphertext: String,
}

#[derive(Serialize, Deserialize)]
struct Kdf {
    name: String,
    params: Cost,
    salt: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Cost {
    #[serde(rename = "N")]
    n: u64,
    r: u32,
    p: u32,
}

#[derive(Serialize, Deserialize)]
struct Cipher {
    name: String,
    nonce: String,
}

impl KeyFile {
    fn open(&self, password: &[u8]) -> Result<Zeroizing<Vec<u8>>, Finding> {
        if self.kdf.name != KDF || self.cipher.name != CIPHER || !COSTS.contains(&self.kdf.params) {
            return Err(Finding::error(Code::KeyInvalid, "it is encrypted with settings that cosign does not use"));
        }
        let decode = |text: &str| BASE64_STANDARD.decode(text).map_err(|_| damaged());
        let nonce: [u8; 24] = decode(&self.cipher.nonce)?.try_into().map_err(|_| damaged())?;
        let ciphertext = decode(&self.ciphertext)?;
        let secretbox = secretbox(password, &decode(&self.kdf.salt)?, self.kdf.params).ok_or_else(damaged)?;
        secretbox.decrypt(&Nonce::from(nonce), ciphertext.as_slice()).map(Zeroizing::new).map_err(|_| {
            if !password.is_empty() && self.open(b"").is_ok() {
                return Finding::error(Code::KeyPassword, "it has no password")
                    .hint(format!("unset {PASSWORD_VARIABLE}"));
            }
            let cause = if password.is_empty() { "it needs a password" } else { "the password is wrong" };
            Finding::error(Code::KeyPassword, cause).hint(format!("set {PASSWORD_VARIABLE} to the key's password"))
        })
    }
}

fn secretbox(password: &[u8], salt: &[u8], cost: Cost) -> Option<XSalsa20Poly1305> {
    let params = scrypt::Params::new(cost.n.ilog2() as u8, cost.r, cost.p).ok()?;
    let mut key = Zeroizing::new([0; 32]);
    scrypt::scrypt(password, salt, &params, key.as_mut_slice()).ok()?;
    XSalsa20Poly1305::new_from_slice(key.as_slice()).ok()
}

fn random<const N: usize>() -> Result<[u8; N], Failure> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).or_fail(Exit::Failed, "the system gives no random numbers")?;
    Ok(bytes)
}

fn damaged() -> Finding {
    Finding::error(Code::KeyInvalid, "the key file is damaged")
}

fn wrong_kind(label: &str) -> Finding {
    let (cause, hint) = match label {
        armor::PUBLIC_KEY => ("it is a public key".to_owned(), "give the .key file that belongs to it"),
        _ if label.contains("PRIVATE KEY") => {
            ("it is not in cosign's encrypted format".to_owned(), "convert it with `cosign import-key-pair --key FILE`")
        }
        _ => (format!("it holds a `{label}` block, not a private key"), "make a key with `ferry keygen`"),
    };
    Finding::error(Code::KeyInvalid, cause).hint(hint)
}
