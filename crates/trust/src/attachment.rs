//! What an attachment says that it is, and the SBOM in it. No signature is checked here.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferry_oci::{Descriptor, Manifest, Store};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::evidence::MAX_ATTESTATION_LAYER;
use crate::format::{
    BUNDLE_FAMILY, ENVELOPE_LAYER, OPENPGP_LAYER, PAYLOAD_LAYER, PREDICATE_ANNOTATION, SIGNATURE_PREDICATE,
    STATEMENT_TYPE,
};
use crate::sigstore::{Bundle, Signed};

/// The most bytes of an SBOM that are read.
pub const MAX_SBOM: u64 = 4 * MAX_ATTESTATION_LAYER;
/// Notation's.
const NOTARY: &str = "application/vnd.cncf.notary.signature";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SbomFormat {
    Spdx,
    CycloneDx,
    Syft,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AttachmentKind {
    Signature,
    Sbom(SbomFormat),
    /// With its predicate type.
    Attestation(String),
    /// With its media type.
    Other(String),
}

impl SbomFormat {
    /// From a media type or a predicate type.
    fn named_by(name: &str) -> Option<Self> {
        let formats = [("spdx", Self::Spdx), ("cyclonedx", Self::CycloneDx), ("syft", Self::Syft)];
        // CycloneDX has a type for statements on vulnerabilities too.
        let name = name.to_lowercase();
        formats.into_iter().find(|(word, _)| name.contains(word) && !name.contains("vex")).map(|(_, format)| format)
    }
}

impl AttachmentKind {
    /// What one layer of an attachment is. Its bytes are read only where no label says so.
    pub fn of(manifest: &Manifest, layer: &Descriptor, store: &dyn Store) -> Self {
        let (media_type, artifact_type) = (layer.media_type.as_str(), manifest.artifact_type().unwrap_or_default());
        if [PAYLOAD_LAYER, OPENPGP_LAYER].contains(&media_type) || artifact_type == NOTARY {
            return Self::Signature;
        }
        if !holds_statement(layer) {
            let format = SbomFormat::named_by(media_type).or(SbomFormat::named_by(artifact_type));
            return format
                .map_or_else(|| Self::Other(manifest.artifact_type().unwrap_or(media_type).to_owned()), Self::Sbom);
        }
        let labels = ["predicateType", "in-toto.io/predicate-type"].map(|key| layer.annotations.get(key));
        let label = labels.into_iter().flatten().next().or(manifest.annotations().get(PREDICATE_ANNOTATION)).cloned();
        let read = || {
            let content = store.bytes(&layer.digest, MAX_ATTESTATION_LAYER).ok()?;
            let Some(statement) = statement(layer, &content).ok()? else { return Some(SIGNATURE_PREDICATE.to_owned()) };
            Some(serde_json::from_slice::<Statement>(&statement).ok()?.predicate_type)
        };
        match label.or_else(read) {
            Some(predicate) if predicate == SIGNATURE_PREDICATE => Self::Signature,
            Some(predicate) => SbomFormat::named_by(&predicate).map_or(Self::Attestation(predicate), Self::Sbom),
            None => Self::Other(media_type.to_owned()),
        }
    }
}

/// Whether a layer is an in-toto statement, signed or not. BuildKit puts unsigned ones into an image's index.
pub fn holds_statement(layer: &Descriptor) -> bool {
    [ENVELOPE_LAYER, STATEMENT_TYPE].contains(&layer.media_type.as_str()) || layer.media_type.starts_with(BUNDLE_FAMILY)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Statement<'a> {
    predicate_type: String,
    #[serde(borrow)]
    predicate: Option<&'a RawValue>,
}

/// `None` for a bundle that signs no statement.
fn statement(layer: &Descriptor, content: &[u8]) -> Result<Option<Vec<u8>>, String> {
    #[derive(Deserialize)]
    struct Envelope {
        payload: String,
    }
    match layer.media_type.as_str() {
        STATEMENT_TYPE => Ok(Some(content.to_vec())),
        ENVELOPE_LAYER => {
            let envelope: Envelope = serde_json::from_slice(content).map_err(|error| error.to_string())?;
            BASE64_STANDARD.decode(envelope.payload.trim()).map(Some).map_err(|error| error.to_string())
        }
        _ => Ok(match Bundle::parse(content)?.signed()? {
            Signed::Envelope { payload, .. } => Some(payload.to_vec()),
            Signed::Message { .. } => None,
        }),
    }
}

/// The document in a layer that is an [`AttachmentKind::Sbom`], as a scanner reads it.
pub fn sbom_in(layer: &Descriptor, content: &[u8]) -> Result<Vec<u8>, String> {
    /// How cosign 1 wraps a predicate.
    #[derive(Deserialize)]
    struct Wrapped<'a> {
        #[serde(borrow, rename = "Data")]
        data: &'a RawValue,
    }
    if !holds_statement(layer) {
        return Ok(content.to_vec());
    }
    let statement = statement(layer, content)?.ok_or("it holds no statement")?;
    let parsed: Statement = serde_json::from_slice(&statement).map_err(|error| error.to_string())?;
    let predicate = parsed.predicate.ok_or("its statement has no predicate")?.get();
    let document = serde_json::from_str::<Wrapped>(predicate).map_or(predicate, |wrapped| wrapped.data.get());
    // A document that is no JSON is a string there.
    Ok(serde_json::from_str::<String>(document).unwrap_or_else(|_| document.to_owned()).into_bytes())
}

impl fmt::Display for SbomFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Spdx => "SPDX",
            Self::CycloneDx => "CycloneDX",
            Self::Syft => "Syft",
        })
    }
}

impl fmt::Display for AttachmentKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signature => f.write_str("signature"),
            Self::Sbom(format) => write!(f, "SBOM ({format})"),
            Self::Attestation(predicate) => write!(f, "attestation ({predicate})"),
            Self::Other(media_type) => f.write_str(media_type),
        }
    }
}
