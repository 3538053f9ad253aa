//! Finds the signatures and attestations in an image's attachments, and reads what each claims. Nothing is believed here.

use base64::prelude::{BASE64_STANDARD, Engine};
use ferry_oci::{Descriptor, Digest, Manifest, Store};
use ferry_report::{Size, error_line};
use serde::Deserialize;
use serde_json::json;

use crate::format::{
    BUNDLE_FAMILY, ENVELOPE_LAYER, Format, PAYLOAD_LAYER, PAYLOAD_TYPE, PREDICATE_ANNOTATION, Payload,
    SIGNATURE_ANNOTATION, SIGNATURE_PREDICATE, Statement,
};
use crate::legacy;
use crate::sigstore::{self, Bundle, Content, Signed};

/// The limit of podman.
const MAX_SIGNATURE_LAYER: u64 = 4 << 20;
/// An attestation can hold a whole SBOM.
pub(crate) const MAX_ATTESTATION_LAYER: u64 = 128 << 20;

/// One signature or attestation.
pub(crate) struct Evidence {
    pub format: Format,
    pub claim: Claim,
    /// The bytes that `signature` is made over, and from which the claim was read.
    pub message: Vec<u8>,
    pub signature: Vec<u8>,
    pub has_certificate: bool,
    /// With its certificate and log entries. A rule that asks only for a key does not need these to be readable.
    pub bundle: Result<Bundle, String>,
    in_envelope: bool,
}

pub(crate) struct Claim {
    pub digests: Vec<Digest>,
    pub predicate_type: String,
    /// The image's name, which only a legacy signature has.
    pub name: Option<String>,
}

/// The layers of an attachment that may hold a statement of this type. Labels only spare the reading of the others:
/// what counts is the type inside the signed bytes.
pub(crate) fn layers<'a>(attachment: &'a Manifest, predicate_type: &'a str) -> impl Iterator<Item = &'a Descriptor> {
    let may_be = move |label: Option<&String>| label.is_none_or(|label| label == predicate_type);
    let wants_signature = predicate_type == SIGNATURE_PREDICATE;
    attachment.layers().iter().filter(move |layer| match layer.media_type.as_str() {
        PAYLOAD_LAYER => wants_signature,
        ENVELOPE_LAYER => !wants_signature && may_be(layer.annotations.get("predicateType")),
        other => other.starts_with(BUNDLE_FAMILY) && may_be(attachment.annotations().get(PREDICATE_ANNOTATION)),
    })
}

pub(crate) fn size_limit(predicate_type: &str) -> u64 {
    if predicate_type == SIGNATURE_PREDICATE { MAX_SIGNATURE_LAYER } else { MAX_ATTESTATION_LAYER }
}

impl Evidence {
    /// Reads one of [`layers`]. The error completes the sentence "it cannot be used: …".
    pub fn read(attachment: &Manifest, layer: &Descriptor, limit: u64, store: &dyn Store) -> Result<Self, String> {
        if layer.size > limit {
            return Err(format!("it has {}, and the limit is {}", Size(layer.size), Size(limit)));
        }
        let content = store.bytes(&layer.digest, limit).map_err(|error| error_line(&error))?;
        match layer.media_type.as_str() {
            PAYLOAD_LAYER => Self::legacy_signature(layer, &content),
            ENVELOPE_LAYER => Self::legacy_attestation(layer, &content),
            _ => Self::from_bundle(attachment, &content, store),
        }
    }

    /// What the verifier is to match the bundle with, given the digest that is being judged.
    pub fn content(&self, digest: Digest) -> Content<'_> {
        if self.in_envelope { Content::Digest(digest) } else { Content::Bytes(&self.message) }
    }

    fn legacy_signature(layer: &Descriptor, payload: &[u8]) -> Result<Self, String> {
        let critical = Payload::parse(payload, PAYLOAD_TYPE)?;
        let signature = layer.annotations.get(SIGNATURE_ANNOTATION).filter(|signature| !signature.is_empty());
        let signature = decode("signature", signature.ok_or("its layer carries no signature")?)?;
        Ok(Self {
            format: Format::Legacy,
            claim: Claim {
                digests: vec![critical.image.digest],
                predicate_type: SIGNATURE_PREDICATE.to_owned(),
                name: Some(critical.identity.reference),
            },
            bundle: legacy::signature_as_bundle(layer, payload, &signature),
            has_certificate: legacy::has_certificate(layer),
            message: payload.to_vec(),
            signature,
            in_envelope: false,
        })
    }

    fn legacy_attestation(layer: &Descriptor, content: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Envelope {
            payload_type: String,
            payload: String,
            signatures: [EnvelopeSignature; 1],
        }
        #[derive(Deserialize)]
        struct EnvelopeSignature {
            sig: String,
        }
        let Envelope { payload_type, payload, signatures: [EnvelopeSignature { sig }] } =
            serde_json::from_slice(content)
                .map_err(|error| format!("it is not an envelope with one signature: {error}"))?;
        let statement = decode("payload", &payload)?;
        Ok(Self {
            format: Format::Legacy,
            claim: Claim::of_statement(&payload_type, &statement)?,
            message: sigstore::pae(&payload_type, &statement),
            signature: decode("signature", &sig)?,
            has_certificate: legacy::has_certificate(layer),
            bundle: legacy::attestation_as_bundle(
                layer,
                json!({"payloadType": payload_type, "payload": payload, "signatures": [{"sig": sig}]}),
            ),
            in_envelope: true,
        })
    }

    fn from_bundle(attachment: &Manifest, content: &[u8], store: &dyn Store) -> Result<Self, String> {
        let bundle = Bundle::parse(content).map_err(|cause| format!("it is not a valid sigstore bundle: {cause}"))?;
        let (claim, message, signature, in_envelope) = match bundle.signed()? {
            Signed::Envelope { payload_type, payload, signature } => {
                (Claim::of_statement(payload_type, payload)?, sigstore::pae(payload_type, payload), signature, true)
            }
            // A plain signature of the manifest's own bytes.
            Signed::Message { signature } => {
                let subject = attachment.subject().ok_or("it does not say what it signs")?;
                let manifest = store.manifest(&subject.digest).map_err(|error| error_line(&error))?;
                let predicate_type = SIGNATURE_PREDICATE.to_owned();
                let claim = Claim { digests: vec![subject.digest], predicate_type, name: None };
                (claim, manifest.bytes().to_vec(), signature, false)
            }
        };
        let (signature, has_certificate) = (signature.to_vec(), bundle.has_certificate());
        Ok(Self { format: Format::Bundle, claim, message, signature, has_certificate, bundle: Ok(bundle), in_envelope })
    }
}

impl Claim {
    fn of_statement(payload_type: &str, payload: &[u8]) -> Result<Self, String> {
        let statement = Statement::parse(payload_type, payload)?;
        Ok(Self { digests: statement.digests(), predicate_type: statement.predicate_type, name: None })
    }
}

fn decode(what: &str, base64: &str) -> Result<Vec<u8>, String> {
    BASE64_STANDARD.decode(base64.trim()).map_err(|_| format!("its {what} is not base64"))
}
