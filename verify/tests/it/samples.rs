//! A lock and an archive of version 2, with a release, a graph image and a chart. They never change.

use std::fs;

use ferry_archive::lock_file;
use ferry_olm::facts::Cluster;
use ferry_testkit::{binary, repository_path};
use ferry_verify::{KnownFacts, installs};

#[test]
fn a_version_2_archive_passes() {
    let verify =
        binary("ferry-verify").line("releases --key ferry.pub").env("OCP_SIGNATURE_VERIFICATION_PK", "release.asc");
    let output = verify.dir(repository_path("testdata/formats/archive-v2")).succeeds();
    output.stdout_has("releases with a proven signature: 1 of 1").stdout_has("with every component: 4.18.1 (amd64)");
    output.stdout_has("1 chart: hello 1.0.0");
}

#[test]
fn a_version_2_lock_opens_and_its_chart_and_release_need_their_images() {
    let path = repository_path("testdata/formats/lock-v2/ferry.lock");
    let (mut lock, store) = (lock_file::load(&path).unwrap(), lock_file::store(&path));
    assert_eq!((lock.version, lock.to_json()), (2, fs::read(&path).unwrap()));
    assert_eq!(installs(&lock, &store, &KnownFacts::new(), &Cluster::default()).findings, []);

    lock.images.retain(|image| image.reference.repository() != "ocp/parts");
    let findings = installs(&lock, &store, &KnownFacts::new(), &Cluster::default()).findings;
    assert_eq!(
        Vec::from_iter(findings.iter().map(|finding| &finding.message)),
        ["release 4.18.1 (amd64) lacks 1 image", "chart `hello 1.0.0` needs images that are not mirrored"]
    );
}
