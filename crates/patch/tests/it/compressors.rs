//! Round trips of what real compressors write.

use std::fs;
use std::path::Path;

use ferry_patch::inspect;
use ferry_testkit::tool;

use crate::{Dice, base, gzip, program, round_trip, tar};

fn release(number: u32) -> Vec<u8> {
    tar(&[("bin/app", &program(1, 1_200_000, number)), ("noise", &Dice(2).bytes(100_000)), ("hole", &[0; 100_000])])
}

/// `compress` gets a folder that has `layer.tar`.
fn is_predicted_by(predictor: u8, compress: impl Fn(&Path) -> Vec<u8>) {
    let (folder, new) = (tempfile::tempdir().unwrap(), release(2));
    fs::write(folder.path().join("layer.tar"), &new).unwrap();
    let (blob, old) = (compress(folder.path()), base(&gzip(&release(1), 1)));
    let patch = round_trip(&blob, &[&old]);
    assert_eq!(inspect(&patch[..], blob.len() as u64).unwrap().predictors, [predictor]);
    assert!(patch.len() < blob.len() / 40, "{} of {} bytes", patch.len(), blob.len());
    let for_deflate = patch.len().saturating_sub(round_trip(&new, &[&old]).len());
    assert!(for_deflate < blob.len() / 500, "{for_deflate} of {} bytes", blob.len());
}

#[test]
fn gnu_gzip_is_predicted() {
    let Some(gzip) = tool("gzip") else { return };
    for level in [1, 6] {
        is_predicted_by(level, |folder| {
            gzip.clone().dir(folder).line(format!("-{level} layer.tar")).succeeds();
            fs::read(folder.join("layer.tar.gz")).unwrap()
        });
    }
}

#[test]
fn crane_is_predicted() {
    let Some(crane) = tool("crane") else { return };
    is_predicted_by(11, |folder| {
        crane.clone().dir(folder).line("append -f layer.tar -t localhost/layer -o image.tar").succeeds();
        tar::Archive::new(fs::File::open(folder.join("image.tar")).unwrap()).unpack(folder.join("image")).unwrap();
        largest(&folder.join("image"))
    });
}

#[test]
fn skopeo_is_predicted() {
    let Some(skopeo) = tool("skopeo") else { return };
    is_predicted_by(25, |folder| {
        skopeo.clone().dir(folder).line("--insecure-policy copy tarball:layer.tar oci:image:1").succeeds();
        largest(&folder.join("image/blobs/sha256"))
    });
}

fn largest(folder: &Path) -> Vec<u8> {
    fs::read_dir(folder).unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap()).max_by_key(Vec::len).unwrap()
}

#[test]
fn a_compressor_with_no_predictor_still_round_trips() {
    let old = base(&program(1, 100_000, 1));
    for level in 0..=9 {
        let blob = gzip(&program(1, 100_000, 2), level);
        assert!(round_trip(&blob, &[&old]).len() < blob.len());
    }
}

#[test]
fn content_comes_from_several_bases_in_any_order_and_across_frames() {
    let parts = [1, 2, 3].map(|seed| Dice(seed).bytes(3 << 20));
    let bases = [base(&parts[2]), base(b""), base(&gzip(&parts[0], 0)), base(&parts[1])];
    let (blob, bases) = (parts.concat(), bases.each_ref());
    assert!(round_trip(&blob, &bases).len() < 1000);
    assert!(round_trip(&gzip(&blob, 0), &bases).len() < 3000);
}

#[test]
fn small_and_empty_blobs_round_trip_with_or_without_bases() {
    let old = base(b"some older content, long enough to copy from");
    for blob in [&b""[..], b"x", b"\x1f\x8b", b"some older content, long enough to copy fro!", &gzip(b"", 6)] {
        round_trip(blob, &[]);
        round_trip(blob, &[&old]);
    }
}

#[test]
fn more_members_than_a_frame_has_records() {
    let blob = gzip(b"the same again, the same again", 6).repeat(9000);
    assert!(round_trip(&blob, &[&base(&blob)]).len() < 2000);
}

#[test]
fn the_same_inputs_give_the_same_patch_on_any_thread() {
    let (old, blob) = (base(&gzip(&release(1), 1)), gzip(&release(2), 1));
    let [first, second] = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| round_trip(&blob, &[&old]))).map(|thread| thread.join().unwrap())
    });
    assert!(first == second);
}
