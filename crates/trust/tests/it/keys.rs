//! Key files, and the signature of an archive.

use base64::prelude::{BASE64_STANDARD, Engine};
use ferry_testkit::{Program, repository_path, seeded, tool};
use ferry_trust::{Blob, BlobSigner, PublicKey, SigningKey, verify_blob};
use p256::ecdsa::Signature;
use proptest::prelude::*;

use crate::support::Folder;

fn sample() -> String {
    std::fs::read_to_string(repository_path("testdata/formats/key-v1/ferry.key")).unwrap()
}

/// The sample holds the example key of RFC 6979, A.2.5, which gives the signature of "sample" there.
#[test]
fn a_stored_key_signs_as_rfc_6979_says_with_low_s() {
    let signature = SigningKey::decrypt(&sample(), b"sample").unwrap().sign(b"sample");
    let r = "efd48b2aacb6a8fd1140dd9cd45e81d69d2c877b56aaf991c34d0ea84eaf3716";
    let high_s = "f7cb1c942d657c41d436c7a1b6e29f65f3e900dbb9aff4064dc4ab2f843acda8";
    let published = Signature::from_slice(&hex::decode(format!("{r}{high_s}")).unwrap()).unwrap();
    assert_eq!(signature, published.normalize_s().unwrap().to_der().as_bytes());
}

#[test]
fn a_key_that_cannot_be_opened_says_why() {
    let public = SigningKey::generate().unwrap().public_key().to_pem();
    let file = String::from_utf8(pem::parse(sample()).unwrap().into_contents()).unwrap();
    let greedy = BASE64_STANDARD.encode(file.replace("32768", "1073741824"));
    let greedy = format!(
        "-----BEGIN ENCRYPTED SIGSTORE PRIVATE KEY-----\n{greedy}\n-----END ENCRYPTED SIGSTORE PRIVATE KEY-----"
    );
    for (text, password, reason) in [
        (sample(), "other", "the password is wrong"),
        (sample(), "", "set COSIGN_PASSWORD"),
        (SigningKey::generate().unwrap().encrypt(b"").unwrap().to_string(), "other", "unset COSIGN_PASSWORD"),
        (public, "", "it is a public key"),
        (rcgen::KeyPair::generate().unwrap().serialize_pem(), "", "cosign import-key-pair"),
        (sample()[..200].to_owned(), "", "cut short"),
        (greedy, "sample", "settings that cosign does not use"),
        (String::new(), "", "not PEM"),
    ] {
        let said = SigningKey::decrypt(&text, password.as_bytes()).unwrap_err().to_string();
        assert!(said.contains(reason), "expected `{reason}` in: {said}");
    }
}

#[test]
fn public_keys_load_however_they_were_saved() {
    let folder = Folder::new();
    let keys = [folder.key("a"), folder.key("b")].map(|key| key.public_key().clone());
    let both = format!("# ours\n{}\nand theirs\n{}", keys[0].to_pem(), keys[1].to_pem());
    let utf16 = format!("\u{feff}{both}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let pasted = both.replace('\n', " \n\n    ").into_bytes();
    for saved in [format!("\u{feff}{}", both.replace('\n', "\r\n")).into_bytes(), utf16, pasted] {
        assert_eq!(PublicKey::load_all(&[folder.write("keys", saved)]).unwrap(), keys);
    }
}

#[test]
fn every_unusable_public_key_is_named_and_no_secret_is_shown() {
    let folder = Folder::new();
    let private = folder.write("ferry.key", sample());
    let failure = PublicKey::load_all(&[private.clone(), private.with_file_name("absent.pub")]).unwrap_err();
    let said = failure.to_string();
    assert!(said.contains("holds a private key") && said.contains("absent.pub"), "{said}");
    assert!(!said.contains(sample().lines().nth(1).unwrap()));
}

/// cosign 2 and key services sign in ways that cosign 3 does not, so openssl stands in for them.
#[test]
fn other_ways_of_signing_with_a_key_verify_too() {
    let Some(openssl) = tool("openssl") else { return };
    let folder = Folder::new();
    let digest = "dgst -sign key.pem -out signature";
    for (algorithm, signing) in [
        ("ec -pkeyopt ec_paramgen_curve:P-384", format!("{digest} -sha256 file")),
        ("ec -pkeyopt ec_paramgen_curve:P-521", format!("{digest} -sha256 file")),
        ("rsa", format!("{digest} -sha256 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest file")),
        ("ed25519", "pkeyutl -sign -inkey key.pem -out signature -rawin -in file".to_owned()),
    ] {
        let file = folder.write("file", "signed");
        let run = |line: &str| Program::new(openssl.path()).line(line).dir(file.with_file_name("")).succeeds().stdout;
        run(&format!("genpkey -out key.pem -algorithm {algorithm}"));
        run(&signing);
        let signature = BASE64_STANDARD.encode(std::fs::read(file.with_file_name("signature")).unwrap());
        let bundle = serde_json::json!({
            "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
            "verificationMaterial": {"publicKey": {}},
            "messageSignature": {"signature": signature},
        });
        let (bundle, keys) = (
            folder.write("bundle", bundle.to_string()),
            PublicKey::parse_all(&run("pkey -in key.pem -pubout")).unwrap(),
        );
        let verify = || verify_blob(Blob::File(&file), &bundle, BlobSigner::Keys(&keys), None);
        assert!(verify().is_ok(), "{signing}: {:?}", verify());
        folder.write("file", "changed");
        assert!(verify().is_err(), "{signing}");
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn a_message_has_exactly_one_acceptable_signature(message: Vec<u8>, at: prop::sample::Index, bit in 0..8u8) {
        let key = SigningKey::generate().unwrap();
        let signature = key.sign(&message);
        prop_assert!(signature.len() <= 71 && key.public_key().verify(&message, &signature));

        let (r, s) = Signature::from_der(&signature).unwrap().split_scalars();
        let twin = Signature::from_scalars(r, -s).unwrap().to_der().as_bytes().to_vec();
        let mut flipped = signature.clone();
        *at.get_mut(&mut flipped) ^= 1u8 << bit;
        for other in [twin, flipped, [&signature[..], &[0]].concat()] {
            prop_assert!(!key.public_key().verify(&message, &other));
        }
    }
}
