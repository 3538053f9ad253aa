//! Both directions and both formats, against the real cosign and a real registry.

use std::fs;

use ferry_oci::{Manifest, media_type};
use ferry_testkit::{Cosign, CosignFormat, Image, PASSWORD, Registry, Sigstore};
use ferry_trust::{Blob, BlobSigner, Format, Policy, PublicKey, SigningKey, verify_blob};
use rcgen::{KeyPair, RsaKeySize};
use serde_json::json;

use crate::keyless::{ISSUER, WORKFLOW};
use crate::support::*;

/// What cosign stored in this format, in a registry that has no referrers API.
fn attachments(registry: &Registry, repository: &str, image: &Image, format: CosignFormat) -> Vec<Image> {
    let pull = |suffix: &str| registry.pull(&format!("{repository}:{}{suffix}", image.digest().as_tag()));
    match format {
        CosignFormat::Legacy => [".sig", ".att"].into_iter().filter_map(pull).collect(),
        CosignFormat::Bundle => pull("").unwrap().children,
    }
}

fn attach(registry: &Registry, repository: &str, image: &Image, signature: Image) {
    let tag = format!("{repository}:{}", image.digest().as_tag());
    if signature.manifest.subject().is_none() {
        registry.push(&format!("{tag}.sig"), &signature);
        return;
    }
    registry.push(repository, &signature);
    let index = json!({"schemaVersion": 2, "mediaType": media_type::OCI_INDEX, "manifests": [signature.manifest.referrer_descriptor()]});
    registry.push(&tag, &Image::from_parts(Manifest::parse(index.to_string()).unwrap(), []));
}

fn policy(cosign: &Cosign, fields: &str) -> Policy {
    let path = cosign.folder().join("policy.yaml");
    fs::write(&path, format!("rules: [{{images: ['*'], {fields}}}]")).unwrap();
    Policy::load(&path, None).unwrap()
}

#[test]
fn ferry_accepts_what_cosign_signs_and_attests() {
    let (Some(cosign), Some(registry)) = (Cosign::find(), Registry::start()) else { return };
    let image = Image::multi_arch("app", &["linux/amd64", "linux/arm64"]);
    let name = registry.push("app", &image);
    cosign.generate_key("acme");
    fs::write(cosign.folder().join("other.pub"), SigningKey::generate().unwrap().public_key().to_pem()).unwrap();
    let attested = policy(&cosign, &format!("keys: [acme.pub], attestations: [{{predicateType: '{PROVENANCE}'}}]"));
    for format in CosignFormat::BOTH {
        let judge = |policy| judge_as(policy, &name, &image, &attachments(&registry, "app", &image, format));
        cosign.sign("acme", format, &name);
        assert_refused(&judge(&attested), "found no attestation");
        cosign.attest("acme", format, PROVENANCE, &name);
        assert_eq!(judge(&attested).signatures().len(), 2);
        assert_refused(&judge(&policy(&cosign, "keys: [other.pub]")), "another key");
    }
}

#[test]
fn ferry_reads_every_kind_of_key_that_cosign_signs_with() {
    let (Some(cosign), Some(registry)) = (Cosign::find(), Registry::start()) else { return };
    let (image, file, bundle) =
        (Image::made_up("app"), cosign.folder().join("file"), cosign.folder().join("file.json"));
    for (kind, key) in [
        ("p384", KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384)),
        ("p521", KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512)),
        ("ed25519", KeyPair::generate_for(&rcgen::PKCS_ED25519)),
        ("rsa", KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, RsaKeySize::_2048)),
    ] {
        fs::write(cosign.folder().join("key.pem"), key.unwrap().serialize_pem()).unwrap();
        cosign.command(format!("import-key-pair --key key.pem --output-key-prefix {kind}")).succeeds();
        let (name, policy) = (registry.push(kind, &image), policy(&cosign, &format!("keys: [{kind}.pub]")));
        for format in CosignFormat::BOTH {
            cosign.sign(kind, format, &name);
            assert_accepted(&judge_as(&policy, &name, &image, &attachments(&registry, kind, &image, format)));
        }

        // cosign 3.0.4 crashes when it signs a blob with such a key.
        if kind == "ed25519" {
            continue;
        }
        fs::write(&file, "signed").unwrap();
        cosign.signing("sign-blob", kind, CosignFormat::Bundle).line("--bundle file.json file").succeeds();
        let keys = PublicKey::load_all(&[cosign.folder().join(format!("{kind}.pub"))]).unwrap();
        let verify = || verify_blob(Blob::File(&file), &bundle, BlobSigner::Keys(&keys), None);
        assert!(verify().is_ok(), "{kind}: {:?}", verify());
        fs::write(&file, "changed").unwrap();
        assert!(verify().is_err(), "{kind}");
    }
    let rsa = fs::read_to_string(cosign.folder().join("rsa.key")).unwrap();
    assert!(SigningKey::decrypt(&rsa, PASSWORD.as_bytes()).unwrap_err().message.contains("P-256"));
}

#[test]
fn cosign_accepts_what_ferry_signs_with_a_key_of_cosign() {
    let (Some(cosign), Some(registry)) = (Cosign::find(), Registry::start()) else { return };
    let public = cosign.generate_key("acme");
    let key =
        SigningKey::decrypt(&fs::read_to_string(public.with_extension("key")).unwrap(), PASSWORD.as_bytes()).unwrap();
    assert_eq!(key.public_key().to_pem(), fs::read_to_string(&public).unwrap());
    let annotations = [("source".to_owned(), "upstream".to_owned())].into();
    for (ours, theirs) in [(Format::Legacy, CosignFormat::Legacy), (Format::Bundle, CosignFormat::Bundle)] {
        let image = Image::made_up(&ours.to_string());
        let name = registry.push("catalog", &image);
        let signature =
            key.sign_image(ours, &REPOSITORY.parse().unwrap(), &image.manifest.descriptor(), &annotations).unwrap();
        attach(&registry, "catalog", &image, Image::from_parts(signature.manifest, signature.blobs));
        let verify = |annotation| cosign.verifying("verify", &public, theirs).args(["-a", annotation, &name]);
        verify("source=upstream").succeeds().stdout_has(&image.digest().to_string());
        assert_ne!(verify("source=elsewhere").run().code, Some(0));
    }
}

#[test]
fn cosign_opens_a_key_of_ferry_and_checks_its_signature_of_bytes() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let Some(cosign) = Cosign::find() else { return };
    let key = SigningKey::generate().unwrap();
    let write = |name, content: String| fs::write(cosign.folder().join(name), content).unwrap();
    write("ferry.key", key.encrypt(PASSWORD.as_bytes()).unwrap());
    let public = cosign.command("public-key --key ferry.key").succeeds().stdout;
    assert_eq!(public, key.public_key().to_pem());

    write("ferry.pub", public);
    write("table", "the table".into());
    write("table.sig", BASE64_STANDARD.encode(key.sign(b"the table")));
    cosign
        .verifying("verify-blob", "ferry.pub".as_ref(), CosignFormat::Legacy)
        .line("--signature table.sig table")
        .succeeds();
}

/// This is what makes the miniature service a fair stand-in for the real one.
#[test]
fn cosign_accepts_the_keyless_signatures_of_these_tests() {
    let (Some(cosign), Some(registry)) = (Cosign::find(), Registry::start()) else { return };
    let service = Sigstore::generate();
    fs::write(cosign.folder().join("root.json"), service.trusted_root().to_string()).unwrap();
    for format in CosignFormat::BOTH {
        let image = Image::made_up(&format!("{format:?}"));
        let name = registry.push("app", &image);
        attach(&registry, "app", &image, service.identity(WORKFLOW, ISSUER).sign(format, REPOSITORY, &image));
        let flags = format!("--trusted-root root.json --new-bundle-format={}", format == CosignFormat::Bundle);
        let signer = format!("--certificate-identity {WORKFLOW} --certificate-oidc-issuer {ISSUER}");
        cosign.command(format!("verify {flags} {signer} {name}")).succeeds();
    }
}
