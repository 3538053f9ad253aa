//! The two ways in which cosign stores a signature beside an image, and the documents that it signs.

use std::collections::BTreeMap;
use std::fmt;

use ferry_oci::{Descriptor, Digest};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

pub(crate) const PAYLOAD_LAYER: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
pub(crate) const ENVELOPE_LAYER: &str = "application/vnd.dsse.envelope.v1+json";
pub const BUNDLE_LAYER: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
/// The referrer's artifact type, and the media type of its layers.
pub(crate) const OPENPGP_LAYER: &str = "application/vnd.ferry.openpgp-signature.v1";
/// What the media types of all bundle versions start with.
pub(crate) const BUNDLE_FAMILY: &str = "application/vnd.dev.sigstore.bundle";
pub(crate) const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";
pub(crate) const PAYLOAD_TYPE: &str = "cosign container image signature";
/// The predicate type that makes a statement a signature rather than an attestation.
pub(crate) const SIGNATURE_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
pub(crate) const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";
pub(crate) const PREDICATE_ANNOTATION: &str = "dev.sigstore.bundle.predicateType";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Format {
    /// Layers under a `.sig` or `.att` tag: what cosign 2 writes, and all that podman and CRI-O read.
    /// OpenPGP signatures count here too, since they sign the same payload.
    Legacy,
    /// A sigstore bundle that refers to the image: what cosign 3 writes.
    Bundle,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Legacy => "legacy",
            Self::Bundle => "bundle",
        })
    }
}

/// What a legacy signature signs.
#[derive(Deserialize)]
pub(crate) struct Payload {
    critical: Critical,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

impl Payload {
    /// cosign and OpenPGP signatures sign the same document, but state different types.
    pub fn parse(payload: &[u8], kind: &str) -> Result<Critical, String> {
        let Self { critical, others } =
            serde_json::from_slice(payload).map_err(|error| format!("its payload is not valid: {error}"))?;
        // containers-signature(5) allows only these two members, where cosign takes any.
        if let Some(member) = others.keys().find(|member| kind != PAYLOAD_TYPE && *member != "optional") {
            return Err(format!("its payload has the unknown member `{member}`"));
        }
        match critical.kind == kind {
            true => Ok(critical),
            false => Err(format!("its payload is a `{}`, not a `{kind}`", critical.kind)),
        }
    }
}

/// The format demands that a reader refuse what it does not understand here.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Critical {
    pub identity: PayloadIdentity,
    pub image: PayloadImage,
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PayloadIdentity {
    #[serde(rename = "docker-reference")]
    pub reference: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PayloadImage {
    /// cosign reads either case, and the example in its specification has the capital.
    #[serde(rename = "docker-manifest-digest", alias = "Docker-manifest-digest")]
    pub digest: Digest,
}

/// An in-toto statement, without its predicate, which can be as large as an SBOM.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Statement {
    subject: Vec<StatementSubject>,
    pub predicate_type: String,
}

#[derive(Deserialize)]
struct StatementSubject {
    digest: BTreeMap<String, String>,
}

impl Statement {
    pub fn parse(payload_type: &str, payload: &[u8]) -> Result<Self, String> {
        if payload_type != STATEMENT_TYPE {
            return Err(format!("its envelope holds `{payload_type}`, not an in-toto statement"));
        }
        serde_json::from_slice(payload).map_err(|error| format!("its statement is not valid: {error}"))
    }

    /// Its subjects, less those named by an algorithm that no image digest uses.
    pub fn digests(&self) -> Vec<Digest> {
        let named = self.subject.iter().flat_map(|subject| &subject.digest);
        named.filter_map(|(algorithm, hex)| format!("{algorithm}:{hex}").parse().ok()).collect()
    }
}

/// Whether a layer of an attachment is a signature or an attestation, which some policy may have to read.
pub fn is_signature_layer(layer: &Descriptor) -> bool {
    [PAYLOAD_LAYER, ENVELOPE_LAYER, OPENPGP_LAYER].contains(&layer.media_type.as_str())
        || layer.media_type.starts_with(BUNDLE_FAMILY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_names_its_digest_once_in_either_spelling() {
        let digest = Digest::of(b"image");
        let parse = |keys: &[&str]| {
            let image = Vec::from_iter(keys.iter().map(|key| format!(r#""{key}": "{digest}""#))).join(",");
            let critical = format!(r#""identity": {{"docker-reference": "a"}}, "image": {{{image}}}"#);
            let payload = format!(r#"{{"critical": {{{critical}, "type": "{PAYLOAD_TYPE}"}}}}"#);
            Payload::parse(payload.as_bytes(), PAYLOAD_TYPE).map(|critical| critical.image.digest)
        };
        assert_eq!(parse(&["docker-manifest-digest"]), Ok(digest));
        assert_eq!(parse(&["Docker-manifest-digest"]), Ok(digest));
        assert!(parse(&["docker-manifest-digest", "Docker-manifest-digest"]).unwrap_err().contains("duplicate"));
    }
}
