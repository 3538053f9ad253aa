//! No change to a volume goes unnoticed, and each is blamed on the right volume.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::slice;

use ferry_archive::{Archive, Flaw};
use ferry_oci::Store;
use ferry_testkit::{Image, seeded};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::fixture::{BIG, ONE_VOLUME, SMALL_VOLUMES, Transfer, codes, edit, relabel, spoil};

#[test]
fn a_flip_in_any_region_of_a_volume_is_blamed_on_it() {
    let transfer = || Transfer::empty(ONE_VOLUME).with("quay.io/acme/app:1", &Image::sized("app", 10));
    for written in [transfer().write(), transfer().signed().write()] {
        assert_eq!(written.findings(), []);
        let (set, bytes) = (written.open().set(), fs::read(&written.volumes[0]).unwrap());
        let file = File::options().write(true).open(&written.volumes[0]).unwrap();
        // Coprime to the block size, so that over the blocks it meets every field of a tar header.
        for at in (0..bytes.len()).step_by(37).chain([bytes.len() - 1]) {
            file.write_all_at(&[bytes[at] ^ 1], at as u64).unwrap();
            let findings = written.findings();
            assert_eq!(codes(&findings), ["volume-damaged"], "byte {at}");
            assert!(findings[0].message.starts_with(&format!("volume 1 of set {set} is damaged")));
            file.write_all_at(&bytes[at..=at], at as u64).unwrap();
        }
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn any_edit_is_blamed_on_its_volume_alone(
        volume: Index,
        at: Index,
        removed in prop_oneof![Just(0), 0..4usize, Just(512), 0..30_000usize],
        inserted in prop_oneof![prop::collection::vec(any::<u8>(), 0..4), Just(vec![0; 512]), Just(vec![0; 4096])],
        appends in prop::bool::weighted(0.1),
    ) {
        let written = Transfer::usual(SMALL_VOLUMES).write();
        let (set, index) = (written.open().set(), volume.index(written.volumes.len()));
        let before = fs::read(&written.volumes[index]).unwrap();
        let at = if appends { before.len() } else { at.index(before.len()) };
        edit(&written.volumes[index], |bytes| drop(bytes.splice(at..(at + removed).min(before.len()), inserted)));
        prop_assume!(fs::read(&written.volumes[index]).unwrap() != before);

        let errors: Vec<_> = written.findings().into_iter().filter(|finding| finding.is_error()).collect();
        prop_assert_eq!(errors.len(), 1, "{:#?}", errors);
        let name = format!("volume {} of set {set} is ", index + 1);
        prop_assert!(errors[0].message.starts_with(&name), "{:#?}", errors);
    }
}

#[test]
fn damage_names_each_volume_of_a_split_blob_that_has_some_and_the_images() {
    let transfer = Transfer::usual(SMALL_VOLUMES);
    let (written, layer) = (transfer.write(), transfer.largest_layer());
    let bytes = transfer.store.get(&layer).unwrap();
    let spoiled = [spoil(&written.volumes, &bytes[1000..1016]), spoil(&written.volumes, &bytes[49_000..49_016])];

    let report = written.open().check(&|_| ());
    assert_eq!(report.damage.iter().map(|place| place.volume).collect::<Vec<_>>(), spoiled);
    for (place, finding) in report.damage.iter().zip(&report.findings) {
        assert_eq!((place.blob, &place.flaw, &place.images[..]), (Some(layer), &Flaw::Content, &[BIG.to_owned()][..]));
        let text = finding.to_string();
        assert!(text.contains(BIG) && text.contains(&layer.to_string()), "{text}");
        assert!(text.contains(&format!("--volume {} ", place.volume)), "{text}");
    }
}

#[test]
fn a_damaged_manifest_names_its_image() {
    let transfer = Transfer::usual(ONE_VOLUME);
    let written = transfer.write();
    spoil(&written.volumes, &transfer.store.get(&transfer.lock.images[1].digest).unwrap());
    let report = written.open().check_all_but_layers();
    assert_eq!(codes(&report.findings), ["volume-damaged"]);
    assert_eq!(report.damage[0].images, [BIG]);
}

#[test]
fn a_reader_withholds_the_end_of_a_wrong_blob() {
    for volume_size in [ONE_VOLUME, SMALL_VOLUMES] {
        let transfer = Transfer::usual(volume_size);
        let (written, layer) = (transfer.write(), transfer.largest_layer());
        let bytes = transfer.store.get(&layer).unwrap();
        spoil(&written.volumes, &bytes[1000..1016]);
        let (mut reader, mut read) = (written.open().read_blob(&layer, 0).unwrap(), Vec::new());
        assert!(reader.read_to_end(&mut read).unwrap_err().to_string().contains("volume "));
        assert!(read.len() < bytes.len());
        assert!(reader.read(&mut [0; 1 << 16]).is_err(), "a second try must not pass for the end");
    }
}

#[test]
fn an_import_reads_each_layer_once_and_still_checks_all() {
    let transfer = Transfer::usual(SMALL_VOLUMES);
    let (written, layer) = (transfer.write(), transfer.largest_layer());
    let (archive, bytes) = (written.open(), transfer.store.get(&layer).unwrap());
    let all: u64 = transfer.lock.layers.values().sum();
    assert_eq!(archive.check_all_but_layers().bytes, written.open().check(&|_| ()).bytes - all);
    assert_eq!(archive.bytes(&layer, u64::MAX).unwrap(), bytes);
    assert_eq!(archive.check_unread_layers(&|_| ()).bytes, all - bytes.len() as u64);

    spoil(&written.volumes, &bytes[1000..1016]);
    let archive = written.open();
    assert!(archive.check_all_but_layers().is_intact());
    archive.read_blob(&layer, 30_000).unwrap().read_to_end(&mut Vec::new()).unwrap();
    assert!(!archive.check_unread_layers(&|_| ()).is_intact());
}

#[test]
fn a_blob_is_read_from_any_offset() {
    let transfer = Transfer::usual(SMALL_VOLUMES);
    let (written, layer) = (transfer.write(), transfer.largest_layer());
    let (archive, bytes) = (written.open(), transfer.store.get(&layer).unwrap());
    for offset in (0..bytes.len()).step_by(512).chain([bytes.len() - 1, bytes.len(), bytes.len() + 1]) {
        let mut rest = Vec::new();
        archive.read_blob(&layer, offset as u64).unwrap().read_to_end(&mut rest).unwrap();
        assert!(rest == bytes.get(offset..).unwrap_or_default(), "from {offset}");
    }
}

#[test]
fn a_label_that_lies_is_noticed() {
    let lies = [
        ("volumes", "99999"),
        ("volumeSize", "0"),
        ("volumeSize", "18446744073709551615"),
        ("tableSize", "18446744073709551615"),
        ("tableSize", "200000000"),
        ("copyVolume", "4294967295"),
        ("copyOffset", "18446744073709551615"),
        ("signature", "\"\""),
        ("needs", "\"ride along\""),
    ];
    let transfer = Transfer::usual(ONE_VOLUME).signed();
    for (key, value) in lies {
        let written = transfer.write();
        relabel(&written.volumes[0], |json| {
            let mut label: serde_json::Value = serde_json::from_str(json).unwrap();
            let field = |value: &dyn std::fmt::Display| format!("\"{key}\":{value}");
            json.replace(&field(&label[key].take()), &field(&value))
        });
        let opened = Archive::open(slice::from_ref(&written.volumes[0]));
        assert!(!opened.is_ok_and(|archive| archive.check(&|_| ()).is_intact()), "{key} {value}");
    }
}
