//! What a policy says of one image. These types are part of `--json` output.

use std::collections::BTreeSet;
use std::fmt;

use ferry_oci::{Digest, Reference};
use ferry_report::{Code, Finding, count, some_of};
use serde::{Deserialize, Serialize};

use crate::Format;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub image: Reference,
    pub digest: Digest,
    /// The scope in the policy that applied, or `default`.
    pub rule: String,
    /// The index whose signatures it was judged by, where its own would not do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<Digest>,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "verdict", rename_all = "camelCase")]
pub enum Outcome {
    /// Each thing that the rule asks for was proven. The notes say what the proof leaves open.
    Accepted {
        signatures: Vec<Signature>,
        notes: Vec<String>,
    },
    /// The rule lets the image pass without a signature.
    Unchecked,
    Refused {
        faults: Vec<Fault>,
    },
}

/// One requirement of a rule that is not met.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// Completes the sentence "the rule …".
    pub required: String,
    pub found: Vec<String>,
    pub fix: String,
}

/// A signature or attestation that verified.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Signature {
    pub signer: Signer,
    pub format: Format,
    /// Whether the signer is an OpenPGP key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub openpgp: bool,
    /// Only an attestation has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predicate_type: Option<String>,
    /// Whether its entry in a transparency log was checked.
    pub logged: bool,
    /// The time that a log or a timestamp authority vouches for, in RFC 3339.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed_at: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Signer {
    /// The key's fingerprint.
    Key {
        key: String,
    },
    Identity {
        identity: String,
        issuer: String,
    },
}

impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key { key } => write!(f, "key {key}"),
            Self::Identity { identity, issuer } => write!(f, "`{identity}` of `{issuer}`"),
        }
    }
}

impl Verdict {
    pub fn is_refused(&self) -> bool {
        matches!(self.outcome, Outcome::Refused { .. })
    }

    pub fn signatures(&self) -> &[Signature] {
        match &self.outcome {
            Outcome::Accepted { signatures, .. } => signatures,
            _ => &[],
        }
    }

    pub fn notes(&self) -> &[String] {
        match &self.outcome {
            Outcome::Accepted { notes, .. } => notes,
            _ => &[],
        }
    }

    /// The error for a refused image: which image, which rule, what was found and what to do.
    pub fn refusal(&self) -> Option<Finding> {
        let Outcome::Refused { faults } = &self.outcome else { return None };
        let mut finding =
            Finding::error(Code::ImageUntrusted, format!("{} is not trusted", self.image.with_digest(self.digest)));
        let mut fixes = Vec::new();
        for fault in faults {
            finding.causes.push(format!("the policy's rule `{}` {}", self.rule, fault.required));
            finding.causes.extend(fault.found.iter().cloned());
            if !fixes.contains(&fault.fix.as_str()) {
                fixes.push(&fault.fix);
            }
        }
        Some(finding.hint(fixes.join("; ")))
    }
}

/// One sentence on what a run proved about publishers. `None` is a run with no policy.
pub fn summarize(verdicts: Option<&[Verdict]>) -> String {
    let Some(verdicts) = verdicts else {
        return "no publisher was checked, because no --policy was given".to_owned();
    };
    let refused = verdicts.iter().filter(|verdict| verdict.is_refused()).count();
    let unchecked = verdicts.iter().filter(|verdict| verdict.outcome == Outcome::Unchecked).count();
    let signers: BTreeSet<_> =
        verdicts.iter().flat_map(Verdict::signatures).map(|signature| &signature.signer).collect();
    let mut parts = Vec::new();
    match verdicts.len() - refused - unchecked {
        0 if refused == 0 => parts.push("no publisher was checked".to_owned()),
        0 => {}
        signed => parts.push(format!("{} signed by {}", count(signed, "image"), some_of(signers, 3))),
    }
    if unchecked > 0 {
        parts.push(format!("{} that the policy accepts unchecked", count(unchecked, "image")));
    }
    if refused > 0 {
        parts.push(format!("{} refused", count(refused, "image")));
    }
    parts.join("; ")
}
