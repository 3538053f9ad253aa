//! A Sigstore service in miniature: a certificate authority, a certificate log and a signature log, for keyless
//! signatures under a trusted root of the test's own. It shares no code with ferry's verifier.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferry_oci::{Descriptor, Digest, Manifest, media_type};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DistinguishedName, ExtendedKeyUsagePurpose,
    IsCa, KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SigningKey, date_time_ymd,
};
use serde_json::{Value, json};

use crate::{CosignFormat, Image};

/// 2025-01-01T00:00:00Z, when each certificate starts. It lasts ten minutes, as Fulcio's do.
const ISSUED: u64 = 1_735_689_600;
const LIFETIME: u64 = 600;
const LOG_HOST: &str = "log.sigstore.test";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
const STATEMENT: &str = "application/vnd.in-toto+json";
const SIGNATURE_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

pub struct Sigstore {
    authority: CertifiedIssuer<'static, KeyPair>,
    certificate_log: KeyPair,
    signature_log: KeyPair,
}

/// Someone who signs, with the service that logs it. Tests set the fields to make faulty signatures.
pub struct SigstoreSigner<'a> {
    key: KeyPair,
    certificate: Option<rcgen::Certificate>,
    /// With none, signatures have no log entry.
    pub log: Option<&'a Sigstore>,
    /// When the log sees the signature, in seconds after the certificate's start.
    pub logged_after: u64,
}

impl Sigstore {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(params, new_key()).unwrap();
        Self { authority, certificate_log: new_key(), signature_log: new_key() }
    }

    pub fn trusted_root(&self) -> Value {
        let always = json!({"start": "2020-01-01T00:00:00Z"});
        let log = |key: &KeyPair| {
            let raw = encode(key.subject_public_key_info());
            json!([{
                "baseUrl": format!("https://{LOG_HOST}"),
                "hashAlgorithm": "SHA2_256",
                "publicKey": {"rawBytes": raw, "keyDetails": "PKIX_ECDSA_P256_SHA_256", "validFor": always},
                "logId": {"keyId": encode(key_id(key).as_bytes())},
            }])
        };
        json!({
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "certificateAuthorities": [{
                "uri": "https://ca.sigstore.test",
                "certChain": {"certificates": [{"rawBytes": encode(self.authority.der())}]},
                "validFor": always,
            }],
            "tlogs": log(&self.signature_log),
            "ctlogs": log(&self.certificate_log),
        })
    }

    pub fn authority_pem(&self) -> String {
        self.authority.pem()
    }

    pub fn log_key_pem(&self) -> String {
        self.signature_log.public_key_pem()
    }

    /// A signer with a key and no certificate.
    pub fn key_holder(&self) -> SigstoreSigner<'_> {
        SigstoreSigner { key: new_key(), certificate: None, log: Some(self), logged_after: 60 }
    }

    /// A signer with a certificate for an e-mail address or a URI.
    pub fn identity(&self, subject: &str, issuer: &str) -> SigstoreSigner<'_> {
        let signer = self.key_holder();
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.serial_number = Some(1.into());
        params.not_before = date_time_ymd(1970, 1, 1) + Duration::from_secs(ISSUED);
        params.not_after = params.not_before + Duration::from_secs(LIFETIME);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning];
        let name = subject.try_into().unwrap();
        params.subject_alt_names =
            vec![if subject.contains("://") { SanType::URI(name) } else { SanType::Rfc822Name(name) }];
        params.custom_extensions =
            vec![CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 57264, 1, 1], issuer.into())];
        let timestamps = self.certificate_timestamps(params.signed_by(&signer.key, &self.authority).unwrap().der());
        params
            .custom_extensions
            .push(CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 11129, 2, 4, 2], timestamps));
        SigstoreSigner { certificate: Some(params.signed_by(&signer.key, &self.authority).unwrap()), ..signer }
    }

    /// The extension of RFC 6962, section 3.3, for a certificate that does not have it yet.
    fn certificate_timestamps(&self, certificate: &[u8]) -> Vec<u8> {
        let sized = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
        // Both the certificate and its signed part are sequences with a length of two bytes.
        assert_eq!([&certificate[..2], &certificate[4..6]], [[0x30, 0x82]; 2]);
        let signed_part = &certificate[4..8 + usize::from(u16::from_be_bytes([certificate[6], certificate[7]]))];
        let time = (ISSUED * 1000).to_be_bytes();
        let issuer = key_id(self.authority.key());
        let message = [&[0, 0][..], &time, &[0, 1], issuer.as_bytes(), &[0], &sized(signed_part), &[0, 0]].concat();
        let signature = sized(&self.certificate_log.sign(&message).unwrap());
        let stamp = [&[0][..], key_id(&self.certificate_log).as_bytes(), &time, &[0, 0], &[4, 3], &signature].concat();
        let list = sized(&sized(&stamp));
        [vec![0x04, list.len() as u8], list].concat()
    }

    /// What the log promises for an entry, and its signature of that.
    fn promise(&self, body: &Value, time: u64) -> (Value, String) {
        let log = key_id(&self.signature_log).hex();
        let mut entry = json!({"body": encode(body.to_string()), "integratedTime": time, "logID": log, "logIndex": 0});
        entry.sort_all_objects();
        let signature = encode(self.signature_log.sign(entry.to_string().as_bytes()).unwrap());
        (entry, signature)
    }

    /// A bundle's entry, with the proof of a log that holds nothing else.
    fn proven_entry(&self, body: &Value, time: u64) -> Value {
        let root = encode(Digest::of(&[&[0], body.to_string().as_bytes()].concat()).as_bytes());
        let (note, id) = (format!("{LOG_HOST} - 1\n1\n{root}\n"), key_id(&self.signature_log));
        let signature = encode([&id.as_bytes()[..4], &self.signature_log.sign(note.as_bytes()).unwrap()].concat());
        json!({
            "logIndex": "0",
            "logId": {"keyId": encode(id.as_bytes())},
            "kindVersion": {"kind": body["kind"], "version": body["apiVersion"]},
            "integratedTime": time.to_string(),
            "inclusionPromise": {"signedEntryTimestamp": self.promise(body, time).1},
            "inclusionProof": {
                "logIndex": "0",
                "rootHash": root,
                "treeSize": "1",
                "checkpoint": {"envelope": format!("{note}\n\u{2014} {LOG_HOST} {signature}\n")},
            },
            "canonicalizedBody": encode(body.to_string()),
        })
    }
}

impl SigstoreSigner<'_> {
    pub fn public_key_pem(&self) -> String {
        self.key.public_key_pem()
    }

    /// The attachment that signs `image`. A legacy one states `repository` and belongs at the tag `sha256-<hex>.sig`.
    pub fn sign(&self, format: CosignFormat, repository: &str, image: &Image) -> Image {
        if format == CosignFormat::Bundle {
            return self.attest(format, SIGNATURE_PREDICATE, image);
        }
        let critical = json!({
            "identity": {"docker-reference": repository},
            "image": {"docker-manifest-digest": image.digest()},
            "type": "cosign container image signature",
        });
        let payload = json!({"critical": critical, "optional": null}).to_string();
        let signature = encode(self.key.sign(payload.as_bytes()).unwrap());
        let spec = json!({
            "data": {"hash": hash(&payload)},
            "signature": {"content": signature, "publicKey": {"content": encode(self.verifier_pem())}},
        });
        let body = json!({"apiVersion": "0.0.1", "kind": "hashedrekord", "spec": spec});
        self.legacy("application/vnd.dev.cosign.simplesigning.v1+json", payload, signature, &body)
    }

    /// The attachment that attests an empty predicate. A legacy one belongs at the tag `sha256-<hex>.att`.
    pub fn attest(&self, format: CosignFormat, predicate_type: &str, image: &Image) -> Image {
        let statement = json!({
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"digest": {"sha256": image.digest().hex()}}],
            "predicateType": predicate_type,
            "predicate": {},
        })
        .to_string();
        let message = format!("DSSEv1 {} {STATEMENT} {} {statement}", STATEMENT.len(), statement.len());
        let signature = encode(self.key.sign(message.as_bytes()).unwrap());
        let envelope =
            json!({"payloadType": STATEMENT, "payload": encode(&statement), "signatures": [{"sig": signature}]});
        let spec = json!({
            "envelopeHash": hash(&envelope.to_string()),
            "payloadHash": hash(&statement),
            "signatures": [{"signature": signature, "verifier": encode(self.verifier_pem())}],
        });
        let body = json!({"apiVersion": "0.0.1", "kind": "dsse", "spec": spec});
        if format == CosignFormat::Legacy {
            return self.legacy("application/vnd.dsse.envelope.v1+json", envelope.to_string(), String::new(), &body);
        }
        let mut material = match &self.certificate {
            Some(certificate) => json!({"certificate": {"rawBytes": encode(certificate.der())}}),
            None => json!({"publicKey": {"hint": encode(key_id(&self.key).as_bytes())}}),
        };
        material["tlogEntries"] =
            self.log.iter().map(|log| log.proven_entry(&body, ISSUED + self.logged_after)).collect();
        let bundle =
            json!({"mediaType": BUNDLE, "verificationMaterial": material, "dsseEnvelope": envelope}).to_string();
        let referrer = json!({"artifactType": BUNDLE, "subject": image.manifest.descriptor()});
        attachment(referrer, media_type::OCI_EMPTY, &Descriptor::of(BUNDLE, bundle.as_bytes()), bundle)
    }

    fn legacy(&self, layer_type: &str, content: String, signature: String, body: &Value) -> Image {
        let mut layer = Descriptor::of(layer_type, content.as_bytes());
        layer.annotations.insert("dev.cosignproject.cosign/signature".into(), signature);
        if let Some(certificate) = &self.certificate {
            layer.annotations.insert("dev.sigstore.cosign/certificate".into(), certificate.pem());
        }
        if let Some(log) = self.log {
            let (entry, signature) = log.promise(body, ISSUED + self.logged_after);
            let promise = json!({"SignedEntryTimestamp": signature, "Payload": entry});
            layer.annotations.insert("dev.sigstore.cosign/bundle".into(), promise.to_string());
        }
        attachment(json!({}), media_type::OCI_CONFIG, &layer, content)
    }

    fn verifier_pem(&self) -> String {
        self.certificate.as_ref().map_or_else(|| self.key.public_key_pem(), rcgen::Certificate::pem)
    }
}

fn attachment(mut manifest: Value, config_type: &str, layer: &Descriptor, content: String) -> Image {
    manifest["schemaVersion"] = json!(2);
    manifest["mediaType"] = json!(media_type::OCI_MANIFEST);
    manifest["config"] = json!(Descriptor::of(config_type, b"{}"));
    manifest["layers"] = json!([layer]);
    Image::from_parts(Manifest::parse(manifest.to_string()).unwrap(), [b"{}".to_vec(), content.into_bytes()])
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

fn key_id(key: &KeyPair) -> Digest {
    Digest::of(&key.subject_public_key_info())
}

fn hash(content: &str) -> Value {
    json!({"algorithm": "sha256", "value": Digest::of(content.as_bytes()).hex()})
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}
