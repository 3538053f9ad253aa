//! Keyless signatures and transparency logs, under a trusted root that the test makes.

use ferry_testkit::{CosignFormat, Image, Sigstore};
use ferry_trust::{Policy, Signer};
use serde_json::json;

use crate::support::*;

pub const WORKFLOW: &str = "https://github.com/acme/app/.github/workflows/release.yml@refs/tags/v1.2";
pub const ISSUER: &str = "https://issuer.test";
const EMAIL: &str = "release@acme.test";

fn policy(root: &serde_json::Value, fields: &str) -> Policy {
    let folder = Folder::new();
    let policy = folder.write("policy.yaml", format!("rules: [{{images: [quay.io/acme], {fields}}}]"));
    let loaded = Policy::load(&policy, Some(&folder.write("root.json", root.to_string()))).unwrap();
    // As the cluster gets it.
    Policy::from_document(&loaded.to_document()).unwrap()
}

fn workflow() -> String {
    format!("identities: [{{subject: '{WORKFLOW}', issuer: '{ISSUER}'}}]")
}

#[test]
fn the_verdict_names_the_identity_and_the_time() {
    let (service, image) = (Sigstore::generate(), Image::made_up("app"));
    let signer = service.identity(WORKFLOW, ISSUER);
    let policy =
        policy(&service.trusted_root(), &format!("{}, attestations: [{{predicateType: '{PROVENANCE}'}}]", workflow()));
    for format in CosignFormat::BOTH {
        let verdict = judge(
            &policy,
            &image,
            &[signer.sign(format, REPOSITORY, &image), signer.attest(format, PROVENANCE, &image)],
        );
        assert_eq!(verdict.signatures().len(), 2, "{verdict:#?}");
        for signature in verdict.signatures() {
            assert_eq!(signature.signer, Signer::Identity { identity: WORKFLOW.into(), issuer: ISSUER.into() });
            assert_eq!((signature.logged, signature.signed_at.as_deref()), (true, Some("2025-01-01T00:01:00Z")));
        }
    }
}

#[test]
fn every_link_of_the_chain_is_needed() {
    let (service, rogue, image) = (Sigstore::generate(), Sigstore::generate(), Image::made_up("app"));
    let policy = policy(&service.trusted_root(), &workflow());
    let ours = || service.identity(WORKFLOW, ISSUER);
    let (mut late, mut unlogged, mut logged_elsewhere, mut forged) =
        (ours(), ours(), ours(), rogue.identity(WORKFLOW, ISSUER));
    (late.logged_after, unlogged.log, logged_elsewhere.log, forged.log) = (601, None, Some(&rogue), Some(&service));
    for (signer, reason) in [
        (service.identity(EMAIL, ISSUER), "it was made by `release@acme.test`"),
        (service.identity(WORKFLOW, "https://other.test"), "of `https://other.test`"),
        (service.key_holder(), "made with a key"),
        (late, "certificate had expired"),
        (unlogged, "no transparency log entry"),
        (logged_elsewhere, "unknown transparency log"),
        (forged, "certificate chain is invalid"),
    ] {
        for format in CosignFormat::BOTH {
            assert_refused(&judge(&policy, &image, &[signer.sign(format, REPOSITORY, &image)]), reason);
        }
    }
}

#[test]
fn a_certificate_and_log_entry_cannot_be_borrowed() {
    let (service, image) = (Sigstore::generate(), Image::made_up("app"));
    let genuine = service.identity(WORKFLOW, ISSUER).sign(CosignFormat::Legacy, REPOSITORY, &Image::made_up("other"));
    let borrowed = edited(&service.key_holder().sign(CosignFormat::Legacy, REPOSITORY, &image), |manifest| {
        for name in ["dev.sigstore.cosign/certificate", "dev.sigstore.cosign/bundle"] {
            manifest["layers"][0]["annotations"][name] = json!(genuine.manifest.layers()[0].annotations[name]);
        }
    });
    assert_refused(
        &judge(&policy(&service.trusted_root(), &workflow()), &image, &[borrowed]),
        "invalid artifact signature",
    );
}

#[test]
fn the_certificate_log_is_checked_unless_the_rule_waives_it() {
    let (service, image) = (Sigstore::generate(), Image::made_up("app"));
    let mut root = service.trusted_root();
    root["ctlogs"] = Sigstore::generate().trusted_root()["ctlogs"].take();
    let signature = [service.identity(WORKFLOW, ISSUER).sign(CosignFormat::Bundle, REPOSITORY, &image)];
    assert_refused(&judge(&policy(&root, &workflow()), &image, &signature), "signed certificate timestamp");
    assert_accepted(&judge(&policy(&root, &format!("{}, requireSct: false", workflow())), &image, &signature));
}

#[test]
fn a_pattern_must_match_the_whole_identity() {
    let (service, image) = (Sigstore::generate(), Image::made_up("app"));
    let fields = r"identities: [{subjectPattern: '.*@acme\.test|nobody', issuerPattern: 'https://issuer\.test'}]";
    let policy = policy(&service.trusted_root(), fields);
    for (subject, issuer, refused) in [
        (EMAIL, ISSUER, false),
        ("a@acme.test.evil.test", ISSUER, true),
        (EMAIL, "https://issuer.test.evil.test", true),
    ] {
        let signature = service.identity(subject, issuer).sign(CosignFormat::Bundle, REPOSITORY, &image);
        assert_eq!(judge(&policy, &image, &[signature]).is_refused(), refused, "{subject} of {issuer}");
    }
}

#[test]
fn policy_json_brings_its_own_authority_and_log_key() {
    let (folder, service, image) = (Folder::new(), Sigstore::generate(), Image::made_up("app"));
    folder.write("ca.pem", service.authority_pem());
    folder.write("rekor.pub", service.log_key_pem());
    let policy = |subject: &str| {
        let fulcio = json!({"caPath": "ca.pem", "oidcIssuer": ISSUER, "subjectEmail": subject});
        let rule = json!({
            "type": "sigstoreSigned",
            "fulcio": fulcio,
            "rekorPublicKeyPath": "rekor.pub",
            "signedIdentity": {"type": "matchRepository"},
        });
        folder.load(json!({"default": [rule]}).to_string()).unwrap()
    };
    for format in CosignFormat::BOTH {
        let by = |service: &Sigstore, subject| [service.identity(subject, ISSUER).sign(format, REPOSITORY, &image)];
        assert_accepted(&judge(&policy(EMAIL), &image, &by(&service, EMAIL)));
        assert_refused(&judge(&policy(EMAIL), &image, &by(&Sigstore::generate(), EMAIL)), "unknown transparency log");
        assert_refused(&judge(&policy(WORKFLOW), &image, &by(&service, WORKFLOW)), "it was made by");
    }
}

#[test]
fn only_the_policy_waives_the_log_for_a_key() {
    let (folder, service, image) = (Folder::new(), Sigstore::generate(), Image::made_up("app"));
    let mut signer = service.key_holder();
    folder.write("acme.pub", signer.public_key_pem());
    folder.write("rekor.pub", service.log_key_pem());
    folder.write("root.json", service.trusted_root().to_string());
    let rule =
        r#""keyPath": "acme.pub", "rekorPublicKeyPaths": ["rekor.pub"], "signedIdentity": {"type": "matchRepository"}"#;
    let strict = [
        folder.load(format!(r#"{{"default": [{{"type": "sigstoreSigned", {rule}}}]}}"#)).unwrap(),
        folder.load("trustedRoot: root.json\nrules: [{images: ['*'], keys: [acme.pub], requireLog: true}]").unwrap(),
    ];
    for format in CosignFormat::BOTH {
        signer.log = Some(&service);
        let logged = [signer.sign(format, REPOSITORY, &image)];
        signer.log = None;
        let unlogged = [signer.sign(format, REPOSITORY, &image)];
        for policy in &strict {
            let verdict = judge(policy, &image, &logged);
            assert!(verdict.signatures().first().is_some_and(|signature| signature.logged), "{verdict:#?}");
            assert_refused(&judge(policy, &image, &unlogged), "no transparency log entry");
        }
        assert!(!judge(&folder.rule("keys: [acme.pub]"), &image, &logged).signatures()[0].logged);
    }
}

#[test]
fn a_log_entry_of_an_old_kind_is_named() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let (service, image) = (Sigstore::generate(), Image::made_up("app"));
    let signature = service.identity(WORKFLOW, ISSUER).sign(CosignFormat::Legacy, REPOSITORY, &image);
    let body = BASE64_STANDARD.encode(r#"{"apiVersion": "0.0.1", "kind": "rekord"}"#);
    let entry =
        json!({"SignedEntryTimestamp": "", "Payload": {"body": body, "integratedTime": 1, "logIndex": 1, "logID": ""}});
    let old = edited(&signature, |manifest| {
        manifest["layers"][0]["annotations"]["dev.sigstore.cosign/bundle"] = json!(entry.to_string());
    });
    assert_refused(&judge(&policy(&service.trusted_root(), &workflow()), &image, &[old]), "`rekord` 0.0.1");
}

/// openssl is the timestamp authority, and it stamps the present, when the test's certificate is long past.
#[test]
fn a_legacy_timestamp_is_checked_and_dates_the_signature() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let Some(openssl) = ferry_testkit::tool("openssl") else { return };
    let (folder, service, image) = (Folder::new(), Sigstore::generate(), Image::made_up("app"));
    let (key, mut params) =
        (rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(), rcgen::CertificateParams::default());
    let mut only_timestamping =
        rcgen::CustomExtension::from_oid_content(&[2, 5, 29, 37], hex::decode("300a06082b06010505070308").unwrap());
    only_timestamping.set_criticality(true);
    params.custom_extensions.push(only_timestamping);
    let certificate = params.self_signed(&key).unwrap();
    folder.write("tsa.pem", certificate.pem() + &key.serialize_pem());
    let settings = "[tsa]\ndefault_tsa=it\n[it]\nserial=serial\nsigner_cert=tsa.pem\nsigner_key=tsa.pem\n\
                    signer_digest=sha256\ndefault_policy=1.2.3.4.1\ndigests=sha256\ness_cert_id_alg=sha256\n";
    let directory = folder.write("tsa.conf", settings).with_file_name("");
    let stamp = |content: &[u8]| {
        folder.write("content", content);
        for line in ["-query -data content -sha256 -cert -out query", "-reply -queryfile query -out reply"] {
            ferry_testkit::Program::new(openssl.path())
                .line(format!("ts {line} -config tsa.conf"))
                .dir(&directory)
                .succeeds();
        }
        json!({"SignedRFC3161Timestamp": BASE64_STANDARD.encode(std::fs::read(directory.join("reply")).unwrap())})
    };
    let mut root = service.trusted_root();
    root["timestampAuthorities"] =
        json!([{"certChain": {"certificates": [{"rawBytes": BASE64_STANDARD.encode(certificate.der())}]}}]);

    let signer = service.key_holder();
    let rule = format!("keys: [{}], requireLog: true", json!(signer.public_key_pem()));
    let logged = policy(&root, &rule);
    let stamped = |attachment: Image, content: Option<&[u8]>| {
        let signature = &attachment.manifest.layers()[0].annotations["dev.cosignproject.cosign/signature"];
        let stamp = stamp(content.unwrap_or(&BASE64_STANDARD.decode(signature).unwrap())).to_string();
        [edited(&attachment, |manifest| {
            manifest["layers"][0]["annotations"]["dev.sigstore.cosign/rfc3161timestamp"] = json!(stamp)
        })]
    };
    let by_key = signer.sign(CosignFormat::Legacy, REPOSITORY, &image);
    let well_stamped = stamped(by_key.clone(), None);
    assert_accepted(&judge(&logged, &image, &well_stamped));
    // A root with no timestamp authority, which is all that policy.json can describe, goes by the log alone.
    assert_accepted(&judge(&policy(&service.trusted_root(), &rule), &image, &well_stamped));
    assert_refused(&judge(&logged, &image, &stamped(by_key, Some(b"other"))), "invalid RFC 3161 timestamp");

    let mut unlogged = service.identity(WORKFLOW, ISSUER);
    unlogged.log = None;
    let by_identity = stamped(unlogged.sign(CosignFormat::Legacy, REPOSITORY, &image), None);
    assert_refused(
        &judge(&policy(&root, &format!("{}, requireLog: false", workflow())), &image, &by_identity),
        "had expired",
    );
}
