//! Volumes as they arrive: renamed, spread, repeated, mixed up or missing.

use std::fs;

use ferry_archive::Archive;
use ferry_oci::{Store, StoreError};
use ferry_report::{Code, Exit};
use ferry_testkit::Image;

use crate::fixture::{BIG, ONE_VOLUME, SMALL_VOLUMES, Transfer, codes, edit, findings, relabel, spoil};

#[test]
fn volumes_may_be_renamed_and_spread_among_other_files() {
    let written = Transfer::usual(SMALL_VOLUMES).write();
    let other = tempfile::tempdir().unwrap();
    for (index, path) in written.volumes.iter().enumerate() {
        let folder = if index % 2 == 0 { other.path() } else { written.dir.path() };
        fs::rename(path, folder.join(format!("DISC~{}", 99 - index))).unwrap();
    }
    fs::write(other.path().join("._volume.tar"), "attributes").unwrap();
    fs::create_dir(other.path().join("lost+found")).unwrap();
    let places = [written.dir.path(), other.path(), other.path()].map(ToOwned::to_owned);
    assert_eq!(findings(&places), []);
}

#[test]
fn any_one_missing_volume_is_named_and_the_rest_is_checked() {
    let transfer = Transfer::usual(SMALL_VOLUMES).signed();
    let written = transfer.write();
    let (set, mut touched) = (written.open().set(), String::new());
    for missing in 0..written.volumes.len() {
        let mut others = written.volumes.clone();
        others.remove(missing);
        let archive = Archive::open(&others).unwrap();
        assert_eq!(archive.lock().images, transfer.lock.images);
        assert!(archive.signed().is_some());
        for report in [archive.check_all_but_layers(), archive.check(&|_| ())] {
            assert_eq!(codes(&report.findings), ["volume-missing"]);
            assert_eq!(report.findings[0].message, format!("volume {} of set {set} is missing", missing + 1));
            touched += &report.findings[0].to_string();
        }
    }
    assert!(touched.contains(BIG));
}

#[test]
fn with_both_ends_gone_every_missing_volume_is_still_named() {
    let written = Transfer::usual(SMALL_VOLUMES).write();
    let failure = Archive::open(&written.volumes[1..2]).err().unwrap();
    assert_eq!(failure.exit, Exit::Damaged);
    let missing = failure.findings.iter().filter(|finding| finding.code == Code::VolumeMissing);
    assert_eq!(missing.count(), written.volumes.len() - 1);
}

#[test]
fn of_a_repeated_volume_the_intact_copy_is_used() {
    let transfer = Transfer::usual(SMALL_VOLUMES);
    let (damaged, remade) = (transfer.write(), transfer.write());
    let volume = spoil(&damaged.volumes, &transfer.store.get(&transfer.largest_layer()).unwrap()[20_000..20_016]);
    let mut places = [damaged.dir.path().to_owned(), remade.volumes[volume as usize - 1].clone()];
    for _ in 0..2 {
        let findings = findings(&places);
        assert_eq!((codes(&findings), findings[0].is_error()), (vec!["volume-repeated"], false));
        assert!(findings[0].causes[0].starts_with(&format!("`{}", remade.dir.path().display())));
        places.reverse();
    }
}

#[test]
fn a_volume_of_another_set_or_key_is_foreign() {
    let written = Transfer::usual(SMALL_VOLUMES).write();
    let other = Transfer::usual(SMALL_VOLUMES).signed().write();
    fs::copy(&other.volumes[1], &written.volumes[1]).unwrap();
    let findings = written.findings();
    assert_eq!(codes(&findings), ["volume-missing", "volume-foreign"]);
    assert!(findings[1].message.ends_with(&format!("volume 2 of set {}", other.open().set())));
}

#[test]
fn unfinished_volumes_are_named_whatever_their_names() {
    let written = Transfer::usual(SMALL_VOLUMES).write();
    fs::rename(&written.volumes[1], written.volumes[1].with_added_extension("partial")).unwrap();
    edit(&written.volumes[2], |bytes| bytes[4096..].fill(0));
    let findings = written.findings();
    assert_eq!(codes(&findings), ["volume-unfinished", "volume-damaged"]);
    assert!(findings[1].to_string().contains("unfinished"));
}

#[test]
fn a_newer_format_names_the_release_that_reads_it() {
    let written = Transfer::usual(ONE_VOLUME).write();
    relabel(&written.volumes[0], |_| r#"{"format":"ferry-archive","version":9,"needs":"3.1.0","new":[]}"#.to_owned());
    let failure = Archive::open(&written.volumes).err().unwrap();
    assert_eq!(failure.exit, Exit::Failed);
    assert!(failure.to_string().contains("needs ferry 3.1.0 or later"), "{failure}");
}

#[test]
fn a_set_needs_the_oldest_release_that_reads_its_lock() {
    for (version, needs) in [(1, "0.1.0"), (2, "0.2.0")] {
        let mut transfer = Transfer::usual(ONE_VOLUME);
        transfer.lock.version = version;
        let written = transfer.write();
        let start = format!(r#"{{"format":"ferry-archive","version":{version},"needs":"{needs}","#);
        assert!(fs::read(&written.volumes[0]).unwrap()[512..].starts_with(start.as_bytes()));
        assert_eq!(written.findings(), []);
    }
}

#[test]
fn a_folder_without_volumes_says_what_it_holds() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("mirror_000001.tar"), [0; 10_240]).unwrap();
    let failure = Archive::open(&[dir.path().to_owned()]).err().unwrap();
    assert_eq!(failure.exit, Exit::Damaged);
    assert!(failure.to_string().contains("mirror_000001.tar` is not a ferry volume"), "{failure}");
    assert_eq!(Archive::open(&[dir.path().join("absent")]).err().unwrap().exit, Exit::Usage);
}

#[test]
fn a_delta_is_intact_without_the_layers_that_it_omits() {
    let full = Transfer::usual(ONE_VOLUME);
    let mut delta = Transfer::usual(ONE_VOLUME).with("quay.io/acme/new:1", &Image::made_up("new"));
    delta.settings().omitted = full.lock.layers.keys().copied().collect();
    let (written, base) = (delta.write(), full.write());
    assert_eq!(written.findings(), []);
    assert!(matches!(written.open().bytes(&full.largest_layer(), u64::MAX), Err(StoreError::Missing(_))));

    let both = Archive::open_all(&[base.dir.path().to_owned(), written.dir.path().to_owned()]).unwrap();
    assert_eq!(both.iter().map(Archive::set).collect::<Vec<_>>(), [base.open().set(), written.open().set()]);
}
