//! Who may sign, and the proof that one of them did.

use std::fmt;
use std::sync::Arc;

use ferry_oci::Digest;
use ferry_report::some_of;
use regex::Regex;

use crate::evidence::Evidence;
use crate::sigstore::{Certified, Checks};
use crate::verdict::{Signature, Signer};
use crate::{PublicKey, TrustedRoot};

/// Any one of the keys and identities will do.
#[derive(Clone, Default)]
pub(crate) struct Signers {
    pub keys: Vec<PublicKey>,
    /// The root whose log must hold a key's signature. Only the policy waives the log, never a signature's lack of it.
    pub key_log: Option<Arc<TrustedRoot>>,
    pub keyless: Option<Keyless>,
}

#[derive(Clone)]
pub(crate) struct Keyless {
    pub identities: Vec<Identity>,
    pub root: Arc<TrustedRoot>,
    pub checks: Checks,
}

#[derive(Clone)]
pub(crate) struct Identity {
    pub subject: Matcher,
    pub issuer: Matcher,
    pub must_be_email: bool,
}

#[derive(Clone)]
pub(crate) enum Matcher {
    Exact(String),
    Pattern { written: String, whole: Regex },
}

impl Matcher {
    /// A pattern must match the whole text, so that `.*@example\.com` does not let in `a@example.com.evil.test`.
    pub fn pattern(written: &str) -> Result<Self, regex::Error> {
        // Alone first, or an unbalanced `a)|(b` would slip out of the anchors.
        Regex::new(written)?;
        Ok(Self::Pattern { written: written.to_owned(), whole: Regex::new(&format!(r"\A(?:{written})\z"))? })
    }

    fn matches(&self, text: &str) -> bool {
        match self {
            Self::Exact(expected) => expected == text,
            Self::Pattern { whole, .. } => whole.is_match(text),
        }
    }
}

impl Identity {
    fn matches(&self, found: &Certified) -> bool {
        self.subject.matches(&found.subject)
            && self.issuer.matches(&found.issuer)
            && (found.is_email || !self.must_be_email)
    }
}

impl Signers {
    /// Checks that one of them made this evidence about `digest`. The error says what was found instead.
    pub fn verify(&self, evidence: &Evidence, digest: Digest) -> Result<Signature, String> {
        let proven = |signer, logged, signed_at| {
            Ok(Signature { signer, format: evidence.format, openpgp: false, predicate_type: None, logged, signed_at })
        };
        if let Some(key) = self.keys.iter().find(|key| key.0.signed(&evidence.message, &evidence.signature)) {
            let signer = Signer::Key { key: key.fingerprint() };
            let Some(root) = &self.key_log else { return proven(signer, false, None) };
            let bundle = evidence.bundle.as_ref().map_err(String::clone);
            return match bundle.and_then(|bundle| root.verify_logged(bundle, evidence.content(digest), &key.0)) {
                Ok(signed_at) => proven(signer, true, signed_at),
                Err(cause) => Err(format!("{signer} made it, but {cause}")),
            };
        }
        let keyless = match (&self.keyless, evidence.has_certificate) {
            (Some(keyless), true) => keyless,
            (None, true) => return Err("it is keyless, and the rule names only keys".to_owned()),
            (_, false) if self.keys.is_empty() => return Err("it was made with a key, not by an identity".to_owned()),
            (_, false) => return Err("it was made with another key, or has been altered".to_owned()),
        };
        let found =
            keyless.root.verify_certified(evidence.bundle.as_ref()?, evidence.content(digest), keyless.checks)?;
        let is_listed = keyless.identities.iter().any(|identity| identity.matches(&found));
        let signer = Signer::Identity { identity: found.subject, issuer: found.issuer };
        if !is_listed {
            return Err(format!("it was made by {signer}"));
        }
        proven(signer, keyless.checks.signature_log, found.signed_at)
    }
}

impl fmt::Display for Signers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = self.keys.iter().map(|key| format!("key {}", key.fingerprint()));
        let identities = self.keyless.iter().flat_map(|keyless| &keyless.identities);
        let all: Vec<_> =
            keys.chain(identities.map(|identity| format!("{} of {}", identity.subject, identity.issuer))).collect();
        write!(f, "{}{}", if all.len() > 1 { "one of " } else { "" }, some_of(all, 5))
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(text) => write!(f, "`{text}`"),
            Self::Pattern { written, .. } => write!(f, "a match for `{written}`"),
        }
    }
}
