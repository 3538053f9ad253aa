//! The same lock gives the same bytes, however the writing went.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use ferry_archive::lock::Tool;
use ferry_archive::{Blueprint, LayoutError, Survey, WriteError, Writer, lock_file};
use ferry_oci::{Digest, Store};
use ferry_testkit::{Image, seeded};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::fixture::{ONE_VOLUME, SMALL_VOLUMES, Transfer, codes, edit, findings, snapshot};

fn survey(transfer: &Transfer, dir: &Path, only: &[u32]) -> Survey {
    let blueprint = Blueprint::new(&transfer.lock, &transfer.store, None).unwrap();
    Survey::new(blueprint, dir, &only.iter().copied().collect(), &|_| ()).unwrap()
}

/// Feeds the writer as a download would, last layer first, until `budget` bytes are spent. Gives the bytes fed.
fn run(transfer: &Transfer, dir: &Path, only: &[u32], budget: usize) -> usize {
    let writer = Writer::begin(survey(transfer, dir, only), &transfer.store).unwrap();
    let mut fed = 0;
    for layer in writer.wanted_layers().iter().rev() {
        let (bytes, kept) = (transfer.store.get(&layer.digest).unwrap(), writer.kept(&layer.digest).unwrap());
        let size = kept.size() as usize;
        let offset = if kept.finish() == Digest::of(&bytes[..size]) { size } else { 0 };
        let (mut blob, length) = (writer.layer(&layer.digest, offset as u64).unwrap(), bytes.len() - offset);
        blob.write(&bytes[offset..][..length.min(budget - fed)]).unwrap();
        if length > budget - fed {
            assert!(matches!(writer.finish(&transfer.store), Err(WriteError::Incomplete(_))));
            return budget;
        }
        fed += length;
        blob.finish().unwrap();
    }
    writer.finish(&transfer.store).unwrap();
    fed
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn a_stopped_run_is_continued_to_the_same_bytes(budget in 0..55_000usize, is_split: bool, damage: Option<(Index, Index)>) {
        let transfer = Transfer::usual(if is_split { SMALL_VOLUMES } else { ONE_VOLUME });
        let dir = tempfile::tempdir().unwrap();
        let first = run(&transfer, dir.path(), &[], budget);
        let stopped: Vec<_> = snapshot(dir.path()).into_keys().collect();
        prop_assert!(stopped.iter().all(|name| name.extension().unwrap() == "partial"));
        prop_assert!(codes(&findings(&[dir.path().to_owned()])).contains(&"volume-unfinished"));
        if let Some((file, at)) = damage {
            edit(&dir.path().join(file.get(&stopped)), |bytes| *at.get_mut(bytes) ^= 0x55);
        }

        let second = run(&transfer, dir.path(), &[], usize::MAX);
        prop_assert_eq!(snapshot(dir.path()), snapshot(transfer.write().dir.path()));
        let total = transfer.lock.layers.values().sum::<u64>() as usize;
        // Zeros at the end of what was written cannot be told from what was not.
        prop_assert!(damage.is_some() || first + second <= total + 16, "{first} + {second} of {total}");
    }
}

#[test]
fn each_volume_can_be_made_alone() {
    let transfer = Transfer::usual(SMALL_VOLUMES);
    for (volume, expected) in (1..).zip(snapshot(transfer.write().dir.path())) {
        let dir = tempfile::tempdir().unwrap();
        run(&transfer, dir.path(), &[volume], 1000);
        run(&transfer, dir.path(), &[volume], usize::MAX);
        assert_eq!(snapshot(dir.path()), [expected].into());
        assert!(survey(&transfer, dir.path(), &[volume]).is_complete());
    }
}

#[test]
fn a_finished_folder_is_mended_where_it_is_damaged() {
    let transfer = Transfer::usual(SMALL_VOLUMES);
    let written = transfer.write();
    let (dir, expected) = (written.dir.path(), snapshot(written.dir.path()));
    assert!(survey(&transfer, dir, &[]).is_complete());
    edit(&written.volumes[0], |bytes| bytes.push(0));
    edit(&written.volumes[1], |bytes| bytes.truncate(100));
    fs::remove_file(&written.volumes[2]).unwrap();
    run(&transfer, dir, &[], usize::MAX);
    assert_eq!(snapshot(dir), expected);
}

#[test]
fn another_set_or_a_volume_beyond_the_last_is_refused() {
    let (transfer, other) = (Transfer::usual(SMALL_VOLUMES), Transfer::usual(ONE_VOLUME).write());
    for (only, text) in [(BTreeSet::new(), "already holds another archive"), ([99].into(), "there is no volume 99")] {
        let blueprint = Blueprint::new(&transfer.lock, &transfer.store, None).unwrap();
        let failure = Survey::new(blueprint, other.dir.path(), &only, &|_| ()).err().unwrap();
        assert!(failure.to_string().contains(text), "{failure}");
    }
}

#[test]
fn a_lock_larger_than_a_volume_is_split_too() {
    let mut transfer = Transfer::usual(SMALL_VOLUMES).signed();
    transfer.lock.images[0].reasons = vec!["because".repeat(10_000)];
    let written = transfer.write();
    assert_eq!(written.findings(), []);
    fs::remove_file(&written.volumes[1]).unwrap();
    assert_eq!(written.open().lock_bytes().unwrap(), written.open().lock().to_json());
}

#[test]
fn an_empty_lock_and_an_empty_layer_cross() {
    assert_eq!(Transfer::empty(ONE_VOLUME).write().findings(), []);
    let mut transfer = Transfer::empty(ONE_VOLUME);
    let empty = transfer.store.add(Vec::new());
    transfer.lock.layers.insert(empty, 0);
    let written = transfer.write();
    assert_eq!((written.findings(), written.open().bytes(&empty, 0).unwrap().len()), (Vec::new(), 0));
}

#[test]
fn a_tool_cannot_leave_its_folder() {
    let mut transfer = Transfer::empty(ONE_VOLUME);
    let tool = Tool { digest: transfer.store.add("x"), size: 1 };
    transfer.settings().tools.insert("../x".to_owned(), tool);
    assert!(matches!(Blueprint::new(&transfer.lock, &transfer.store, None), Err(LayoutError::ToolName(_))));
}

#[test]
fn a_saved_lock_keeps_exactly_its_metadata_blobs() {
    let dir = tempfile::tempdir().unwrap();
    let (path, store) = (dir.path().join("ferry.lock"), lock_file::store(&dir.path().join("ferry.lock")));
    let (old, new) =
        (Transfer::usual(ONE_VOLUME), Transfer::empty(ONE_VOLUME).with("a.io/app:1", &Image::made_up("app")));
    lock_file::save(&path, &old.lock, &old.store).unwrap();
    let kept = new.lock.images[0].digest;
    fs::write(store.path(&kept), "damaged").unwrap();
    lock_file::save(&path, &new.lock, &new.store).unwrap();

    assert_eq!(snapshot(&store.root().join("blobs/sha256")), [(kept.hex().into(), kept)].into());
    edit(&path, |bytes| *bytes = format!("\u{feff}{}", str::from_utf8(bytes).unwrap().replace('\n', "\r\n")).into());
    assert_eq!(lock_file::load(&path).unwrap(), new.lock);
}

#[test]
fn volumes_that_a_split_layer_joins_are_one_lane() {
    let lanes = |bytes| {
        let transfer = Transfer::empty(SMALL_VOLUMES)
            .with("a.io/app:1", &Image::sized("one", bytes))
            .with("a.io/app:2", &Image::sized("two", bytes));
        let dir = tempfile::tempdir().unwrap();
        let layers = Writer::begin(survey(&transfer, dir.path(), &[]), &transfer.store).unwrap().wanted_layers();
        layers.iter().filter(|layer| layer.size > 1000).map(|layer| layer.lane).collect::<BTreeSet<_>>().len()
    };
    assert_eq!([lanes(10_000), lanes(30_000)], [2, 1]);
}
