//! Restates a layer of a `.sig` or `.att` tag as a sigstore bundle, so that one verifier judges both formats.

use base64::prelude::{BASE64_STANDARD, Engine};
use ferry_oci::{Descriptor, Digest};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::armor;
use crate::sigstore::Bundle;

const CERTIFICATE: &str = "dev.sigstore.cosign/certificate";
const CHAIN: &str = "dev.sigstore.cosign/chain";
const LOG_ENTRY: &str = "dev.sigstore.cosign/bundle";
const TIMESTAMP: &str = "dev.sigstore.cosign/rfc3161timestamp";

pub(crate) fn has_certificate(layer: &Descriptor) -> bool {
    annotation(layer, CERTIFICATE).is_some()
}

pub(crate) fn signature_as_bundle(layer: &Descriptor, payload: &[u8], signature: &[u8]) -> Result<Bundle, String> {
    let content = json!({
        "messageDigest": {"algorithm": "SHA2_256", "digest": BASE64_STANDARD.encode(Digest::of(payload).as_bytes())},
        "signature": BASE64_STANDARD.encode(signature),
    });
    let timestamp = annotation(layer, TIMESTAMP).map(timestamp).transpose()?;
    bundle(layer, "messageSignature", content, timestamp)
}

/// cosign stamps a legacy attestation's whole envelope, where a bundle stamps the signature, so that stamp is of no use.
pub(crate) fn attestation_as_bundle(layer: &Descriptor, envelope: Value) -> Result<Bundle, String> {
    bundle(layer, "dsseEnvelope", envelope, None)
}

fn bundle(layer: &Descriptor, kind: &str, content: Value, timestamp: Option<Value>) -> Result<Bundle, String> {
    let entry = annotation(layer, LOG_ENTRY).map(log_entry).transpose()?;
    // Version 0.1 is the one that takes a log's promise as proof, and it cannot do without one.
    let version = if entry.is_some() { "0.1" } else { "0.2" };
    let mut material = json!({
        "tlogEntries": Vec::from_iter(entry),
        "timestampVerificationData": {"rfc3161Timestamps": Vec::from_iter(timestamp)},
    });
    match annotation(layer, CERTIFICATE) {
        Some(leaf) => material["x509CertificateChain"] = chain(leaf, annotation(layer, CHAIN))?,
        None => material["publicKey"] = json!({}),
    }
    let bundle = json!({
        "mediaType": format!("application/vnd.dev.sigstore.bundle+json;version={version}"),
        "verificationMaterial": material,
        kind: content,
    });
    Bundle::parse(bundle.to_string().as_bytes())
}

fn annotation<'a>(layer: &'a Descriptor, name: &str) -> Option<&'a str> {
    layer.annotations.get(name).map(String::as_str).filter(|value| !value.is_empty())
}

/// The certificates after the first only help to build a path; none of them is trusted.
fn chain(leaf: &str, issuers: Option<&str>) -> Result<Value, String> {
    let certificates = armor::only(armor::CERTIFICATE, &format!("{leaf}\n{}", issuers.unwrap_or_default()))
        .map_err(|cause| format!("its certificate cannot be read: {cause}"))?;
    let certificates = certificates.iter().map(|der| json!({"rawBytes": BASE64_STANDARD.encode(der)}));
    Ok(json!({"certificates": certificates.collect::<Vec<_>>()}))
}

fn timestamp(annotation: &str) -> Result<Value, String> {
    #[derive(Deserialize)]
    struct Stamp {
        #[serde(rename = "SignedRFC3161Timestamp")]
        signed: String,
    }
    let stamp: Stamp =
        serde_json::from_str(annotation).map_err(|error| format!("its timestamp cannot be read: {error}"))?;
    Ok(json!({"signedTimestamp": stamp.signed}))
}

fn log_entry(annotation: &str) -> Result<Value, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Promise {
        signed_entry_timestamp: String,
        payload: LogEntry,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct LogEntry {
        body: String,
        integrated_time: i64,
        log_index: i64,
        #[serde(rename = "logID")]
        log_id: String,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        kind: String,
        api_version: String,
    }
    fn unreadable(error: impl std::fmt::Display) -> String {
        format!("its transparency log entry cannot be read: {error}")
    }

    let Promise { signed_entry_timestamp, payload: entry } = serde_json::from_str(annotation).map_err(unreadable)?;
    let Body { kind, api_version } =
        serde_json::from_slice(&BASE64_STANDARD.decode(&entry.body).map_err(unreadable)?).map_err(unreadable)?;
    if !matches!((kind.as_str(), api_version.as_str()), ("hashedrekord" | "dsse", "0.0.1") | ("intoto", "0.0.2")) {
        return Err(format!(
            "its transparency log entry is of the kind `{kind}` {api_version}, which is not supported"
        ));
    }
    Ok(json!({
        "logIndex": entry.log_index.to_string(),
        "logId": {"keyId": BASE64_STANDARD.encode(hex::decode(&entry.log_id).map_err(unreadable)?)},
        "kindVersion": {"kind": kind, "version": api_version},
        "integratedTime": entry.integrated_time.to_string(),
        "inclusionPromise": {"signedEntryTimestamp": signed_entry_timestamp},
        "canonicalizedBody": entry.body,
    }))
}
