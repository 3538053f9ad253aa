//! tar, skopeo and cosign read an archive without ferry.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ferry_archive::lock::{Attachment, Tool};
use ferry_oci::{Algorithm, Digest, DirStore, Store};
use ferry_testkit::{Image, Program, noise, tool};
use tempfile::TempDir;

use crate::fixture::{ONE_VOLUME, SMALL_VOLUMES, Transfer, Written, edit};

/// With the commands that the format's page gives.
fn untar(written: &Written) -> TempDir {
    const SCRIPT: &str = r#"set -e
for volume in "$1"/*.tar; do tar xf "$volume"; done
find . -name '*.part00001.*' | while read -r first; do
  whole=${first%.part00001.*}; cat "$whole".part* > "$whole"; rm "$whole".part*
done"#;
    let out = tempfile::tempdir().unwrap();
    let run = Program::new("sh").args(["-c", SCRIPT, "sh"]).arg(written.dir.path()).dir(&out).succeeds();
    assert_eq!(run.stderr, "");
    out
}

#[test]
fn skopeo_copies_each_image_from_the_untarred_volumes_by_its_original_name() {
    let Some(skopeo) = tool("skopeo") else { return };
    let (pinned, odd, old, signature) =
        (Image::made_up("pinned"), Image::made_up("odd"), Image::made_up("old"), Image::made_up("signature"));
    let by_digest = format!("registry.example:5000/pinned:1@{}", pinned.digest());
    let mut transfer = Transfer::usual(SMALL_VOLUMES)
        .with(&by_digest, &pinned)
        .with("quay.io/under__scores:1", &odd)
        .with("quay.io/acme/app:1", &old)
        .with("quay.io/signature", &signature);
    transfer.lock.images.pop();
    transfer.lock.images[5].tag = None;
    let (subject, tag) = (pinned.digest(), format!("{}.sig", pinned.digest().as_tag()));
    transfer.lock.images[3].attachments.push(Attachment {
        subject,
        digest: signature.digest(),
        tag: Some(tag.clone()),
    });
    transfer.lock.images.rotate_right(1);
    let out = untar(&transfer.write());

    let usual = transfer.lock.images[1..5].iter().map(|image| (image.reference.to_string(), image.digest));
    let unusual = [
        (odd.digest().to_string(), odd.digest()),
        (format!("quay.io/acme/app:1@{}", old.digest()), old.digest()),
        (format!("registry.example:5000/pinned:{tag}"), signature.digest()),
    ];
    for (name, digest) in usual.chain(unusual) {
        let copy = tempfile::tempdir().unwrap();
        let (from, to) = (format!("oci:{}:{name}", out.path().display()), format!("dir:{}", copy.path().display()));
        skopeo.clone().line("--insecure-policy copy --all --preserve-digests").args([from, to]).succeeds();
        assert_eq!(Digest::of(&fs::read(copy.path().join("manifest.json")).unwrap()), digest, "{name}");
    }
}

#[test]
fn tar_extracts_tools_and_sha512_blobs() {
    let mut transfer = Transfer::empty(SMALL_VOLUMES);
    let blobs =
        [noise("whole", 100), noise("split", 40_000)].map(|bytes| (Digest::with(Algorithm::Sha512, &bytes), bytes));
    for (digest, bytes) in &blobs {
        transfer.store.insert(*digest, bytes.clone().into());
        transfer.lock.layers.insert(*digest, bytes.len() as u64);
    }
    let tool = Tool { digest: transfer.store.add("#!/bin/sh\n"), size: 10 };
    transfer.settings().tools.insert("ferry-verify".to_owned(), tool);
    let written = transfer.write();
    assert_eq!(written.findings(), []);

    let out = untar(&written);
    for (digest, bytes) in &blobs {
        assert_eq!(DirStore::new(out.path()).bytes(digest, u64::MAX).unwrap(), bytes);
    }
    let file = fs::metadata(out.path().join("tools/ferry-verify")).unwrap();
    assert_eq!((file.len(), file.permissions().mode() & 0o100), (10, 0o100));
}

#[test]
fn cosign_checks_the_signature() {
    let Some(cosign) = tool("cosign") else { return };
    let transfer = Transfer::usual(ONE_VOLUME).signed();
    let (written, key) = (transfer.write(), transfer.key.as_ref().unwrap().public_key());
    let (archive, out) = (written.open(), untar(&written));
    let signed = archive.signed().unwrap();
    assert!(key.verify(signed.bytes, signed.signature));

    fs::write(out.path().join("ferry.pub"), key.to_pem()).unwrap();
    let verify = cosign
        .line("verify-blob --key ferry.pub --insecure-ignore-tlog --signature ferry/table.sig ferry/table")
        .dir(&out);
    verify.succeeds();
    edit(&out.path().join("ferry/table"), |bytes| bytes[0] ^= 1);
    assert_ne!(verify.run().code, Some(0));
}
