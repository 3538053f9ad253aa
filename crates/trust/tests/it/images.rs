//! Judging images that are signed with keys.

use std::slice::from_ref;

use ferry_oci::{Descriptor, Digest, Manifest, MemoryStore, media_type};
use ferry_testkit::{CosignFormat, Image, Sigstore, seeded};
use ferry_trust::{Format, Signer, Verdict, summarize};
use proptest::prelude::*;
use serde_json::json;

use crate::support::*;

const FORMATS: [Format; 2] = [Format::Legacy, Format::Bundle];

#[test]
fn any_listed_key_will_do_and_the_verdict_names_it() {
    let (folder, image) = (Folder::new(), Image::made_up("app"));
    let (keys, stranger) = ([folder.key("old"), folder.key("new")], folder.key("stranger"));
    let policy = folder.rule("keys: [old.pub, new.pub]");
    for (key, format) in keys.iter().zip(FORMATS) {
        let attachments = [&stranger, key].map(|key| signed(key, format, REPOSITORY, &image));
        let verdict = judge(&policy, &image, &attachments);
        let [signature] = verdict.signatures() else { panic!("{verdict:#?}") };
        assert_eq!(
            (&signature.signer, signature.format),
            (&Signer::Key { key: key.public_key().fingerprint() }, format)
        );
        assert_eq!(serde_json::from_value::<Verdict>(json!(verdict)).unwrap(), verdict);
    }
}

#[test]
fn a_refusal_says_which_image_which_rule_what_was_found_and_what_to_do() {
    let (folder, image) = (Folder::new(), Image::made_up("app"));
    let fingerprint = folder.key("acme").public_key().fingerprint();
    let signature = signed(&folder.key("stranger"), Format::Legacy, REPOSITORY, &image);
    let verdict = judge(&folder.rule("keys: [acme.pub]"), &image, from_ref(&signature));
    let expected = format!(
        "error: {REPOSITORY}:1@{} is not trusted\n  \
         the policy's rule `quay.io/acme` requires a signature by key {fingerprint}\n  \
         found signature {}: it was made with another key, or has been altered\n  \
         hint: ask the publisher for what the rule requires, or change the rule",
        image.digest(),
        signature.manifest.layers()[0].digest.short(),
    );
    assert_eq!(verdict.refusal().unwrap().to_string(), expected);
    assert_eq!(summarize(Some(&[verdict])), "1 image refused");
}

#[test]
fn a_signature_binds_its_digest() {
    let (folder, image, other) = (Folder::new(), Image::made_up("app"), Image::made_up("other"));
    let (key, policy) = (folder.key("acme"), folder.rule("keys: [acme.pub]"));
    assert_refused(&judge(&policy, &image, &[]), "found no signature");
    for format in FORMATS {
        let moved = edited(&signed(&key, format, REPOSITORY, &other), |manifest| {
            manifest["subject"] = json!(image.manifest.descriptor());
        });
        assert_refused(&judge(&policy, &image, &[moved]), &format!("made for another image ({})", other.digest()));
    }
}

#[test]
fn a_stripped_or_lost_signature_is_no_signature() {
    let (folder, image) = (Folder::new(), Image::made_up("app"));
    let (key, policy) = (folder.key("acme"), folder.rule("keys: [acme.pub]"));
    let legacy = signed(&key, Format::Legacy, REPOSITORY, &image);
    let stripped = edited(&legacy, |manifest| manifest["layers"][0]["annotations"] = json!({}));
    assert_refused(&judge(&policy, &image, &[stripped]), "carries no signature");

    let bundle = signed(&key, Format::Bundle, REPOSITORY, &image);
    let mut content: serde_json::Value = serde_json::from_slice(&layer(&bundle)).unwrap();
    content["dsseEnvelope"]["signatures"] = json!([]);
    assert_refused(
        &judge(&policy, &image, &[with_layer(&bundle, content.to_string().into())]),
        "exactly one signature",
    );

    let oversized = edited(&legacy, |manifest| manifest["layers"][0]["size"] = json!(5 << 20));
    assert_eq!(policy.blobs_needed(&oversized.manifest), []);
    assert_refused(&judge(&policy, &image, &[oversized]), "the limit is 4.0 MiB");
    assert_refused(&judge(&policy, &image, &[Image::from_parts(legacy.manifest, [])]), "is missing");
}

#[test]
fn signed_identity_binds_a_legacy_signature_and_a_bundle_says_that_it_cannot() {
    let (folder, image) = (Folder::new(), Image::made_up("app"));
    let key = folder.key("acme");
    let [legacy, bundle] = FORMATS.map(|format| [signed(&key, format, "staging.test/app", &image)]);
    let policy = folder.rule("keys: [acme.pub]");
    assert_refused(&judge(&policy, &image, &legacy), r#""dockerRepository": "staging.test/app""#);
    assert!(judge(&policy, &image, &bundle).notes()[0].contains("names no repository"));
    for name_rule in ["{type: exactRepository, dockerRepository: staging.test/app}", "{type: any}"] {
        assert_accepted(&judge(
            &folder.rule(&format!("keys: [acme.pub], signedIdentity: {name_rule}")),
            &image,
            &legacy,
        ));
    }

    // podman's default does not accept the bare repository that cosign signs.
    let podman = folder.load(r#"{"default": [{"type": "sigstoreSigned", "keyPath": "acme.pub"}]}"#).unwrap();
    assert_refused(&judge(&podman, &image, &[signed(&key, Format::Legacy, REPOSITORY, &image)]), "matchRepository");
    assert_accepted(&judge(&podman, &image, &[signed(&key, Format::Legacy, &format!("{REPOSITORY}:1"), &image)]));
}

#[test]
fn an_index_covers_its_children_but_they_do_not_cover_it() {
    let (folder, index) = (Folder::new(), Image::multi_arch("app", &["linux/amd64", "linux/arm64"]));
    let (key, policy) = (folder.key("acme"), folder.rule("keys: [acme.pub]"));
    let of_children: Vec<_> =
        index.children.iter().map(|child| signed(&key, Format::Bundle, REPOSITORY, child)).collect();
    assert_refused(&judge(&policy, &index, &of_children), "do not cover the index");

    let store = MemoryStore::new();
    let images = [
        subject(REPOSITORY, &index, &[signed(&key, Format::Legacy, REPOSITORY, &index)], &store),
        subject(REPOSITORY, &index.children[1], &[], &store),
        subject("quay.io/acme/elsewhere", &index.children[1], &[], &store),
        subject(REPOSITORY, &Image::made_up("unrelated"), &[], &store),
    ];
    let verdicts = policy.check_all(&images, &store);
    assert_eq!(verdicts.iter().map(Verdict::is_refused).collect::<Vec<_>>(), [false, false, true, true]);
    assert!(verdicts[1].notes()[0].contains(&index.digest().to_string()));
}

#[test]
fn an_attestation_is_not_a_signature_and_its_label_proves_nothing() {
    let (folder, image, service) = (Folder::new(), Image::made_up("app"), Sigstore::generate());
    let (publisher, builder) = (service.key_holder(), service.key_holder());
    folder.write("acme.pub", publisher.public_key_pem());
    folder.write("builder.pub", builder.public_key_pem());
    let attested = format!("attestations: [{{predicateType: '{PROVENANCE}'}}]");
    let by_builder =
        format!("keys: [acme.pub], attestations: [{{predicateType: '{PROVENANCE}', keys: [builder.pub]}}]");
    for format in CosignFormat::BOTH {
        let (signature, provenance) =
            (publisher.sign(format, REPOSITORY, &image), publisher.attest(format, PROVENANCE, &image));
        let both = [signature.clone(), provenance.clone()];
        assert_refused(&judge(&folder.rule("keys: [acme.pub]"), &image, from_ref(&provenance)), "found no signature");
        let unsigned = folder.rule(&format!("keys: [acme.pub], requireSignature: false, {attested}"));
        assert_accepted(&judge(&unsigned, &image, &[provenance]));

        let policy = folder.rule(&format!("keys: [acme.pub], {attested}"));
        assert_eq!(judge(&policy, &image, &both).signatures()[1].predicate_type.as_deref(), Some(PROVENANCE));
        let mislabelled = edited(&publisher.attest(format, "https://spdx.dev/Document", &image), |manifest| {
            manifest["annotations"] = json!({"dev.sigstore.bundle.predicateType": PROVENANCE});
            manifest["layers"][0]["annotations"]["predicateType"] = json!(PROVENANCE);
        });
        assert_refused(&judge(&policy, &image, &[signature.clone(), mislabelled]), "found no attestation of that type");

        assert_refused(&judge(&folder.rule(&by_builder), &image, &both), "another key");
        assert_accepted(&judge(
            &folder.rule(&by_builder),
            &image,
            &[signature, builder.attest(format, PROVENANCE, &image)],
        ));
    }
}

#[test]
fn a_bundle_may_sign_the_manifest_itself() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let (folder, image) = (Folder::new(), Image::made_up("app"));
    let (key, policy) = (folder.key("acme"), folder.rule("keys: [acme.pub]"));
    let over = |content: &[u8]| {
        let bundle = json!({
            "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
            "verificationMaterial": {"publicKey": {}},
            "messageSignature": {"signature": BASE64_STANDARD.encode(key.sign(content))},
        });
        [with_layer(&signed(&key, Format::Bundle, REPOSITORY, &image), bundle.to_string().into())]
    };
    assert_accepted(&judge(&policy, &image, &over(image.manifest.bytes())));
    assert_refused(&judge(&policy, &image, &over(b"something else")), "altered");
}

#[test]
fn only_what_a_rule_reads_needs_fetching() {
    let (folder, image, service) = (Folder::new(), Image::made_up("app"), Sigstore::generate());
    let signature = signed(&folder.key("acme"), Format::Bundle, REPOSITORY, &image);
    let attestation = service.key_holder().attest(CosignFormat::Legacy, PROVENANCE, &image);
    let config = Descriptor::of(media_type::OCI_EMPTY, b"{}");
    let sbom = json!({"schemaVersion": 2, "config": config, "layers": [Descriptor::of("text/spdx", b"")]});
    let policy = folder.rule("keys: [acme.pub]");
    assert_eq!(policy.blobs_needed(&signature.manifest), signature.manifest.layers());
    assert_eq!(policy.blobs_needed(&attestation.manifest), []);
    assert_eq!(policy.blobs_needed(&Manifest::parse(sbom.to_string()).unwrap()), []);
    assert!(policy.needs_attachments(&REPOSITORY.parse().unwrap(), image.digest()));
    assert!(!policy.needs_attachments(&"quay.io/other/app".parse().unwrap(), image.digest()));
}

/// A change here changes the bytes of every archive that is made again from an old lock.
#[test]
fn signing_gives_the_same_bytes_in_every_release() {
    let stored = std::fs::read_to_string(ferry_testkit::repository_path("testdata/formats/key-v1/ferry.key")).unwrap();
    let key = ferry_trust::SigningKey::decrypt(&stored, b"sample").unwrap();
    let image = Descriptor::new(media_type::OCI_MANIFEST, Digest::of(b"catalog"), 7);
    let annotations = [("source".to_owned(), "somewhere".to_owned())].into();
    let sign = |format| {
        key.sign_image(format, &REPOSITORY.parse().unwrap(), &image, &annotations).unwrap().manifest.digest().short()
    };
    assert_eq!(FORMATS.map(sign), ["sha256:e9fb1ed2351e", "sha256:f962e5833c79"]);
}

proptest! {
    #![proptest_config(seeded(64))]

    /// A bundle has bytes that carry no meaning, such as its key hint, so only what it proves is held fixed.
    #[test]
    fn a_changed_signature_never_covers_another_image(at: prop::sample::Index, byte: u8, as_bundle: bool) {
        let (folder, image) = (Folder::new(), Image::made_up("app"));
        let signature = signed(&folder.key("acme"), FORMATS[usize::from(as_bundle)], REPOSITORY, &image);
        let mut content = layer(&signature);
        prop_assume!(*at.get(&content) != byte);
        *at.get_mut(&mut content) = byte;
        let (policy, changed) = (folder.rule("keys: [acme.pub]"), [with_layer(&signature, content)]);
        prop_assert!(judge(&policy, &image, &changed).is_refused() || as_bundle);
        prop_assert!(judge(&policy, &Image::made_up("other"), &changed).is_refused());
    }
}
