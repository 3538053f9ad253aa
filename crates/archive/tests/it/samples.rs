//! Archives and locks that releases wrote. They never change, and every release must pass these tests.

use std::fs;

use ferry_archive::lock::{Fingerprint, Lock, NeededBy};
use ferry_archive::{Archive, Receipt, Signer, lock_file, write_all};
use ferry_oci::{Digest, Store};
use ferry_testkit::repository_path;
use ferry_trust::PublicKey;

use crate::fixture::snapshot;

fn open(name: &str) -> Archive {
    Archive::open(&[repository_path("testdata/formats/archive-v1").join(name)]).unwrap()
}

#[test]
fn version_1_archives_are_intact_and_signed() {
    let keys = PublicKey::load_all(&[repository_path("testdata/formats/archive-v1/ferry.pub")]).unwrap();
    let (full, delta) = (open("full"), open("delta"));
    for archive in [&full, &delta] {
        assert_eq!(archive.check(&|_| ()).findings, []);
        let signed = archive.signed().unwrap();
        assert!(keys[0].verify(signed.bytes, signed.signature));
    }
    let settings = delta.lock().archive.as_ref().unwrap();
    assert_eq!(settings.bases, [full.lock().content_id()].into());
    assert!(!settings.omitted.is_empty() && settings.omitted.iter().all(|layer| full.size_of(layer).is_some()));
    assert_eq!(delta.bytes(&settings.tools["hello"].digest, 100).unwrap(), "#!/bin/sh\necho hello\n");
}

#[test]
fn version_1_volumes_are_made_again_byte_for_byte() {
    for name in ["full", "delta"] {
        let (archive, dir) = (open(name), tempfile::tempdir().unwrap());
        let key = archive.lock().archive.as_ref().unwrap().signer.unwrap();
        let signer = Signer { key, sign: &|_| archive.signed().unwrap().signature.to_vec() };
        write_all(dir.path(), archive.lock(), &archive, Some(signer)).unwrap();
        assert_eq!(snapshot(dir.path()), snapshot(&repository_path("testdata/formats/archive-v1").join(name)));
    }
}

#[test]
fn a_version_1_lock_opens_with_its_metadata_blobs() {
    let path = repository_path("testdata/formats/lock-v1/ferry.lock");
    let (lock, store) = (lock_file::load(&path).unwrap(), lock_file::store(&path));
    assert_eq!(lock.to_json(), fs::read(&path).unwrap());
    assert_eq!(Vec::from_iter(lock.catalogs[0].bundles.iter().map(|bundle| &bundle.version)), ["1.0.0"]);
    for (digest, size) in lock.metadata_blobs(&store).unwrap() {
        store.bytes(&digest, size).unwrap();
    }
}

#[test]
fn a_version_2_lock_yields_typed_edges_and_keeps_its_bytes() {
    let path = repository_path("testdata/formats/lock-v2/ferry.lock");
    let lock = lock_file::load(&path).unwrap();
    assert_eq!(lock.to_json(), fs::read(&path).unwrap());
    let (release, chart) = (NeededBy::Release(lock.releases[0].digest), NeededBy::Chart(lock.charts[0].digest));
    let edges = Vec::from_iter(lock.images.iter().flat_map(|image| image.needed_by.clone()));
    assert_eq!(edges, [NeededBy::Helm, release, chart, NeededBy::Platform]);

    // What no content id covers must not count.
    let text = fs::read_to_string(&path).unwrap();
    for added in [r#""removals": [{"kind": "releases"}], "version": 2"#, r#""version": 3"#] {
        assert!(Lock::parse(text.replace(r#""version": 2"#, added).as_bytes()).is_err(), "{added}");
    }
}

#[test]
fn a_version_1_receipt_opens() {
    let receipt = Receipt::load(&repository_path("testdata/formats/receipt-v1.json")).unwrap();
    assert_eq!((receipt.layers, receipt.contents), ([Digest::of(b"layer")].into(), [Digest::of(b"content")].into()));
}

#[test]
fn version_3_opens_and_is_made_again_byte_for_byte() {
    let sample = |name: &str| repository_path("testdata/formats").join(name);
    let archive = Archive::open(&[sample("archive-v3/delta")]).unwrap();
    let (keys, signed) = (PublicKey::load_all(&[sample("archive-v3/ferry.pub")]).unwrap(), archive.signed().unwrap());
    assert!(archive.check(&|_| ()).findings.is_empty() && keys[0].verify(signed.bytes, signed.signature));
    let (lock, dir) = (archive.lock(), tempfile::tempdir().unwrap());
    let signer = Signer { key: lock.archive.as_ref().unwrap().signer.unwrap(), sign: &|_| signed.signature.to_vec() };
    write_all(dir.path(), lock, &archive, Some(signer)).unwrap();
    assert_eq!(snapshot(dir.path()), snapshot(&sample("archive-v3/delta")));

    assert_eq!(&lock_file::load(&sample("lock-v3/ferry.lock")).unwrap(), lock);
    assert!(lock.stream.is_called("shop") && lock.stream.is_called("d9185024e153"));
    let catalog = &lock.catalogs[0];
    let counts = [lock.removals.len(), catalog.replaces.len(), catalog.retired.len(), catalog.superseded.len()];
    assert_eq!((lock.stream.number, counts), (5, [1, 1, 2, 1]));
    assert_eq!(Receipt::load(&sample("receipt-v2.json")).unwrap().streams, [Fingerprint::of(lock)]);
}
