//! No patch makes its reader panic, hang, run out of memory or write too much. Any other input is taken as a layer,
//! which must be refused or come back exactly.

#![no_main]

use std::env::temp_dir;
use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;

use ferry_patch::{Base, inspect, make, rebuild};

/// The base of the samples, so that they are seeds.
static BASE: LazyLock<Base> = LazyLock::new(|| {
    let blob = file(include_bytes!("../../testdata/formats/patch-1/base.gz"));
    Base::open(blob, &temp_dir()).expect("a scratch file")
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match bytes.strip_prefix(b"ferry-patch\x01") {
    Some(header) => read(bytes, stated_size(header)),
    None => round_trip(bytes),
});

fn file(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().expect("a scratch file");
    file.write_all(bytes).expect("a scratch file");
    file
}

/// Up to 2 MiB, to keep each run short.
fn stated_size(header: &[u8]) -> u64 {
    let count = 1 + header.iter().take(2).take_while(|&&byte| byte >= 0x80).count();
    header.iter().take(count).rev().fold(0, |size, byte| size << 7 | u64::from(byte & 0x7f))
}

fn read(patch: &[u8], size: u64) {
    let (passes, mut blob) = (inspect(patch, size).is_ok(), Vec::new());
    match rebuild(patch, &[&BASE], size, &mut blob) {
        Ok(()) => assert!(passes && blob.len() as u64 == size),
        Err(_) => assert!(blob.len() as u64 <= size),
    }
}

fn round_trip(layer: &[u8]) {
    let (mut patch, mut blob) = (Vec::new(), Vec::new());
    if make(&file(layer), &[&BASE], &mut patch, &|_| ()).is_ok() {
        rebuild(&patch[..], &[&BASE], layer.len() as u64, &mut blob).expect("a patch of our own");
        assert!(blob == layer);
    }
}
