//! Archives and locks that the first release wrote. They never change, and every release must pass these tests.

use std::fs;

use ferry_archive::{Archive, Signer, lock_file, write_all};
use ferry_oci::Store;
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
fn a_version_1_lock_opens_with_its_small_things() {
    let path = repository_path("testdata/formats/lock-v1/ferry.lock");
    let (lock, store) = (lock_file::load(&path).unwrap(), lock_file::store(&path));
    assert_eq!(lock.to_json(), fs::read(&path).unwrap());
    assert_eq!(Vec::from_iter(lock.catalogs[0].bundles.iter().map(|bundle| &bundle.version)), ["1.0.0"]);
    for (digest, size) in lock.small_things(&store).unwrap() {
        store.bytes(&digest, size).unwrap();
    }
}
