//! `signedBy`, against signatures that the real gpg makes.

use base64::prelude::{BASE64_STANDARD, Engine};
use ferry_openpgp::Keyring;
use ferry_testkit::{Gpg, Image};
use ferry_trust::{ImageSignature, Policy};
use serde_json::{Value, json};

use crate::support::{Folder, REPOSITORY, assert_accepted, assert_refused, judge, judge_as};

fn wrapped(image: &Image, signatures: Vec<Vec<u8>>) -> Image {
    let wrapped = ImageSignature::openpgp(&image.manifest.descriptor(), signatures).unwrap();
    Image::from_parts(wrapped.manifest, wrapped.blobs)
}

fn signed(gpg: &Gpg, tag: &str, image: &Image) -> Image {
    wrapped(image, vec![gpg.sign_image(&format!("{REPOSITORY}:{tag}"), image.digest())])
}

fn signed_by(folder: &Folder, mut keys: Value) -> Policy {
    (keys["type"], keys["keyType"]) = ("signedBy".into(), "GPGKeys".into());
    folder.load(json!({"default": [keys]}).to_string()).unwrap()
}

#[test]
fn binds_key_digest_and_name() {
    let (Some(gpg), Some(stranger)) = (Gpg::new_key(), Gpg::with_key("", "ed25519 sign never")) else { return };
    let (folder, image, other) = (Folder::new(), Image::made_up("app"), Image::made_up("other"));
    let armored = String::from_utf8(gpg.public_key()).unwrap();
    let both = format!("Our keys:\n{}\nand\n{armored}", String::from_utf8(stranger.public_key()).unwrap());
    folder.write("armored", &armored);
    folder.write("binary", gpg.output("--export", b""));
    folder.write("windows", format!("\u{feff}{}", both.replace('\n', "\r\n")));
    for keys in [
        json!({"keyPath": "armored"}),
        json!({"keyPaths": ["binary"]}),
        json!({"keyPath": "windows"}),
        json!({"keyData": BASE64_STANDARD.encode(gpg.output("--export", b""))}),
    ] {
        let stored = Policy::from_document(&signed_by(&folder, keys).to_document()).unwrap();
        let verdict = judge(&stored, &image, &[signed(&gpg, "1", &image)]);
        assert_eq!(verdict.signatures()[0].signer.to_string(), format!("key {}", gpg.fingerprint));
    }

    let policy = signed_by(&folder, json!({"keyPath": "armored"}));
    let name = format!("{REPOSITORY}:1");
    assert_refused(&judge(&policy, &image, &[]), "as `lookaside`");
    assert_refused(&judge(&policy, &image, &[signed(&stranger, "1", &image)]), "another key");
    assert_refused(&judge(&policy, &image, &[signed(&gpg, "2", &image)]), "`signedIdentity` does not allow");
    let by_digest = format!("{REPOSITORY}@{}", image.digest());
    assert_accepted(&judge_as(&policy, &by_digest, &image, &[signed(&gpg, "2", &image)]));
    let critical = json!({
        "type": "atomic container signature",
        "image": {"docker-manifest-digest": image.digest()},
        "identity": {"docker-reference": name},
    });
    for (signature, reason) in [
        (gpg.sign(json!({"critical": critical, "optional": {}, "void": true}).to_string().as_bytes()), "`void`"),
        (gpg.sign_image(&name, other.digest()), "another image"),
        (gpg.sign(b"{}"), "payload is not valid"),
        (gpg.output("--store", b"{}"), "not an OpenPGP signed message"),
        (gpg.output("--digest-algo SHA1 --sign", b"{}"), "broken hash"),
        (gpg.sign(&vec![0; 5 << 20]), "expands to more than"),
    ] {
        assert_refused(&judge(&policy, &image, &[wrapped(&image, vec![signature])]), reason);
    }

    folder.write("secret", gpg.output("--export-secret-keys", b""));
    let policy = signed_by(&folder, json!({"keyPath": "secret"}));
    assert_refused(&judge(&policy, &image, &[signed(&gpg, "1", &image)]), "holds a secret key");
    assert!(!policy.to_document().contains("BEGIN"));
}

/// RHEL's key file also holds a version 6 key for ML-DSA, an algorithm that ferry does not know.
#[test]
fn a_post_quantum_key_does_not_spoil_the_others_in_its_file() {
    let Some(gpg) = Gpg::with_key("", "ed25519 sign never") else { return };
    let (folder, image) = (Folder::new(), Image::made_up("app"));
    let sized = |head: &[u8], body: &[u8]| [head, &(body.len() as u32).to_be_bytes(), body].concat();
    let packet = |tag: u8, body: &[u8]| sized(&[0xc0 | tag, 0xff], body);
    let signature = |kind: u8| {
        let hashed = sized(&[6, kind, 31, 10], &[5, 2, 0x68, 0, 0, 0]);
        packet(2, &[&hashed[..], &[0, 0, 0, 0, 1, 2, 32], &[7; 32 + 4741]].concat())
    };
    let key = packet(6, &sized(&[6, 0x68, 0, 0, 0, 31], &[7; 2649]));
    let encoded = BASE64_STANDARD.encode([key, signature(0x1f), packet(13, b"next"), signature(0x13)].concat());
    let block = format!("-----BEGIN PGP PUBLIC KEY BLOCK-----\n\n{encoded}\n-----END PGP PUBLIC KEY BLOCK-----\n");
    folder.write("keys", [gpg.public_key(), block.into_bytes()].concat());
    let stored = Policy::from_document(&signed_by(&folder, json!({"keyPath": "keys"})).to_document()).unwrap();
    assert_accepted(&judge(&stored, &image, &[signed(&gpg, "1", &image)]));
}

#[test]
fn an_index_needs_its_own_signature_or_one_for_each_image() {
    let Some(gpg) = Gpg::with_key("", "ed25519 sign never") else { return };
    let (folder, amd, arm) = (Folder::new(), Image::made_up("amd"), Image::made_up("arm"));
    let signatures = [signed(&gpg, "1", &amd), signed(&gpg, "1", &arm)];
    let index = Image::index([("linux/amd64", amd), ("linux/arm64", arm)]);
    folder.write("key", gpg.public_key());
    let policy = signed_by(&folder, json!({"keyPath": "key"}));
    assert_accepted(&judge(&policy, &index, &[signed(&gpg, "1", &index)]));
    assert_accepted(&judge(&policy, &index, &signatures));
    assert_refused(&judge(&policy, &index, &signatures[..1]), "do not cover the index");
}

#[test]
fn subkeys_sign_until_they_expire_or_their_key_is_revoked() {
    let past = "--faked-system-time 20200101T000000";
    let Some(gpg) = Gpg::with_key(past, "ed25519 cert never") else { return };
    let open = |message: &[u8]| {
        Keyring::parse(&gpg.public_key())
            .unwrap()
            .verify(message)
            .map(|opened| opened.payload)
            .map_err(|error| error.to_string())
    };
    let then = "--faked-system-time 20200102T000000";
    gpg.run(&format!("{then} --quick-add-key {} ed25519 sign 1y", gpg.fingerprint)).succeeds();
    let old = gpg.output("--faked-system-time 20200103T000000 --sign", b"old");
    assert_eq!(open(&old), Err(format!("its key {} has expired", gpg.fingerprint)));

    gpg.run(&format!("--faked-system-time 20220101T000000 --quick-add-key {} ed25519 sign never", gpg.fingerprint))
        .succeeds();
    let brief = gpg.output("--faked-system-time 20220102T000000 --default-sig-expire 1d --sign", b"brief");
    assert_eq!(open(&brief), Err("it has expired".to_owned()));
    let message = gpg.output("--compress-algo none --sign", b"payload");
    assert_eq!(open(&message), Ok(b"payload".to_vec()));
    let keys = Keyring::parse(&gpg.public_key()).unwrap();
    for at in 0..message.len() {
        let mut changed = message.clone();
        changed[at] ^= 1;
        // The file's name and date, and the issuer's hint, are not signed.
        assert!(keys.verify(&changed).ok().is_none_or(|opened| opened.payload == b"payload"), "byte {at}");
        assert!(keys.verify(&message[..at]).is_err(), "cut at {at}");
    }

    let certificate = std::fs::read_to_string(gpg.home().join(format!("openpgp-revocs.d/{}.rev", gpg.fingerprint)));
    gpg.run("--import").stdin(certificate.unwrap().replace(":-----BEGIN", "-----BEGIN")).succeeds();
    assert_eq!(open(&message), Err(format!("its key {} is revoked", gpg.fingerprint)));
}
