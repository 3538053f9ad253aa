//! Volumes, deltas and repair, as a user meets them.

use std::fs;

use ferry_testkit::{Image, Registry, seeded};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;

use crate::bastion::{Bastion, spoil, top_layer};

#[test]
fn a_layer_larger_than_a_volume_crosses_in_renamed_and_scattered_volumes() {
    let big = Image::sized("big", 3_000_000);
    let (Some(bastion), Some(inside)) = (Bastion::with(&[("acme/big:1", &big)]), Registry::start()) else { return };
    bastion.mirror("out").line("--volume-size 1MB").succeeds();
    let (volumes, set) = (bastion.files("out", "tar"), bastion.archive("out").set());
    assert_eq!(volumes.len(), 4);
    assert!(volumes.iter().all(|volume| fs::metadata(volume).unwrap().len() < 1_000_000));

    fs::create_dir(bastion.path("disc")).unwrap();
    fs::rename(&volumes[1], bastion.path("disc/B")).unwrap();
    let lacking = bastion.ferry("verify out --allow-unsigned").exits(10);
    lacking.stderr_has(&format!("volume 2 of set {set} is missing")).stderr_has("acme/big:1");
    bastion.ferry("verify disc out --allow-unsigned").succeeds();
    bastion.ferry(format!("import disc out docker://{}/in --allow-unsigned", inside.host())).succeeds();
    assert_eq!(inside.pull("in/acme/big:1").unwrap().digest(), big.digest());
}

#[test]
fn a_damaged_volume_is_made_again_from_the_lock_and_the_key_alone() {
    let (big, other) = (Image::sized("big", 300_000), Image::sized("other", 60_000));
    let Some(bastion) = Bastion::with(&[("acme/big:1", &big), ("acme/other:1", &other)]) else { return };
    bastion.ferry("keygen").succeeds();
    bastion.mirror("out").line("--volume-size 100kB --sign-key ferry.key").succeeds();
    let (volumes, intact) = (bastion.files("out", "tar"), bastion.snapshot("out"));
    let number = spoil(&volumes, &top_layer(&big).1[150_000..]) + 1;
    let damaged = bastion.ferry("verify out --key ferry.pub").exits(10);
    damaged.stderr_has(&format!("volume {number} of set {}", bastion.archive("out").set()));
    damaged.stderr_has("acme/big:1").never_says("acme/other:1");

    bastion.upstream.push("acme/big:1", &Image::made_up("moved"));
    fs::remove_file(bastion.upstream.blob_path(&top_layer(&other).0)).unwrap();
    let remake = bastion.ferry(format!("mirror --lock out/ferry.lock --volume {number} file://repair"));
    remake.exits(2).stderr_has("--sign-key");
    remake.line("--sign-key ferry.key").succeeds();
    let remade = Vec::from_iter(bastion.snapshot("repair"));
    assert_eq!(remade, [intact.into_iter().find(|(name, _)| volumes[number - 1].ends_with(name)).unwrap()]);
    bastion.ferry("verify out repair --key ferry.pub").succeeds().stderr_has("repeated");
}

#[test]
fn a_finished_folder_is_left_alone_or_refused() {
    let Some(bastion) = Bastion::with(&[("acme/app:1", &Image::made_up("app"))]) else { return };
    bastion.mirror("out").succeeds();
    let modified = || fs::metadata(&bastion.files("out", "tar")[0]).unwrap().modified().unwrap();
    let (before, time) = (bastion.snapshot("out"), modified());
    bastion.mirror("out").succeeds();
    bastion.mirror("out").line("--volume-size 1MB").exits(2).stderr_has("--volume-size 4000000000");
    bastion.upstream.push("acme/app:1", &Image::made_up("moved"));
    bastion.mirror("out").exits(2).stderr_has("other content");
    assert_eq!((bastion.snapshot("out"), modified()), (before, time));
}

#[test]
fn a_delta_leaves_out_what_every_site_has() {
    let images = ["a", "b", "c"].map(|seed| Image::sized(seed, 50_000));
    let [a, b, c] = [("acme/a:1", &images[0]), ("acme/b:1", &images[1]), ("acme/c:1", &images[2])];
    let Some(bastion) = Bastion::with(&[a]) else { return };
    let carried = |name| images.each_ref().map(|image| bastion.archive(name).size_of(&top_layer(image).0).is_some());
    bastion.mirror("first").succeeds();
    bastion.mirror("none").line("--since first/ferry.lock").succeeds().says("nothing was written");
    assert!(!bastion.path("none").exists());

    bastion.ask_for(&[a, b]);
    bastion.mirror("second").line("--since first/ferry.lock").succeeds();
    bastion.ask_for(&[a, b, c]);
    bastion.mirror("third").line("--since second/ferry.lock").succeeds();
    bastion.mirror("both").line("--since second/ferry.lock --since first/ferry.lock").succeeds();
    bastion.mirror("full").line("--since second/ferry.lock --full").succeeds();
    assert_eq!(
        ["second", "third", "both", "full"].map(carried),
        [[false, true, false], [false, false, true], [false, true, true], [true; 3]]
    );
    bastion.ferry("mirror --lock third/ferry.lock file://again").succeeds();
    assert_eq!(bastion.snapshot("again"), bastion.snapshot("third"));

    bastion.ferry("verify third --allow-unsigned --base second/ferry.lock").succeeds();
    bastion.ferry("verify third --allow-unsigned --base first/ferry.lock").exits(10).stderr_has("acme/b:1");

    let Some(inside) = Registry::start() else { return };
    let import = |name| bastion.ferry(format!("import {name} docker://{}/in --allow-unsigned", inside.host()));
    import("first").succeeds();
    import("third").exits(10).stderr_has("acme/b:1");
    assert_eq!(inside.tags("in/acme/c"), [""; 0]);

    let receipt = bastion.ferry(format!("receipt docker://{}/in", inside.host())).succeeds();
    fs::write(bastion.path("receipt.json"), receipt.stdout).unwrap();
    bastion.mirror("exact").line("--have receipt.json").succeeds();
    assert_eq!(carried("exact"), [false, true, true]);
    import("exact").succeeds();
    assert_eq!(inside.pull("in/acme/c:1").unwrap().digest(), images[2].digest());
}

#[test]
fn no_edit_of_a_volume_passes_verify_or_moves_a_tag() {
    let images = [("acme/app:1", &Image::made_up("app")), ("acme/big:1", &Image::sized("big", 40_000))];
    let (Some(bastion), Some(inside)) = (Bastion::with(&images), Registry::start()) else { return };
    bastion.ferry("keygen").succeeds();
    bastion.mirror("signed").line("--volume-size 20kB --sign-key ferry.key").succeeds();
    bastion.mirror("unsigned").succeeds();
    let earlier = Image::made_up("earlier");
    inside.push("in/acme/app:1", &earlier);
    let tags = || Vec::from_iter(inside.repositories().iter().flat_map(|name| inside.tags(name)));
    let tags_before = tags();

    let inserted = prop_oneof![Just(Vec::new()), prop::collection::vec(any::<u8>(), 1..3), Just(vec![0; 512])];
    let removed = prop_oneof![0..3usize, Just(512), Just(usize::MAX)];
    let edits = (any::<bool>(), any::<Index>(), any::<Option<Index>>(), removed, inserted);
    let run = TestRunner::new(seeded(40)).run(&edits, |(is_signed, volume, at, removed, inserted)| {
        let (name, trust) = if is_signed { ("signed", "--key ferry.pub") } else { ("unsigned", "--allow-unsigned") };
        let volume = volume.get(&bastion.files(name, "tar")).clone();
        let intact = fs::read(&volume).unwrap();
        let (at, mut edited) = (at.map_or(intact.len(), |at| at.index(intact.len())), intact.clone());
        edited.splice(at..at.saturating_add(removed).min(intact.len()), inserted);
        prop_assume!(edited != intact);

        fs::write(&volume, edited).unwrap();
        let verified = bastion.ferry(format!("verify {name} {trust}")).run();
        let imported = bastion.ferry(format!("import {name} docker://{}/in {trust}", inside.host())).run();
        fs::write(&volume, intact).unwrap();
        prop_assert_eq!((verified.code, imported.code), (Some(10), Some(10)), "{}", imported.stderr);
        prop_assert_eq!((inside.digest("in/acme/app:1"), &tags()), (Some(earlier.digest()), &tags_before));
        Ok(())
    });
    run.unwrap();
    bastion.ferry(format!("import signed docker://{}/in --key ferry.pub", inside.host())).succeeds();
}
