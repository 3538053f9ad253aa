#![allow(clippy::unwrap_used, clippy::panic)]

mod compressors;
mod hostile;
mod odd_streams;
mod samples;
mod sketches;

use std::cell::Cell;
use std::fs::File;
use std::io::Write;

use ferry_patch::{Base, MakeError, PatchError, inspect, make, rebuild};
use flate2::Compression;
use flate2::write::GzEncoder;

fn file(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn base(bytes: &[u8]) -> Base {
    Base::open(file(bytes), &std::env::temp_dir()).unwrap()
}

fn try_make(blob: &[u8], bases: &[&Base]) -> Result<Vec<u8>, MakeError> {
    let (mut patch, done) = (Vec::new(), Cell::new(0));
    make(&file(blob), bases, &mut patch, &|bytes| done.set(done.get() + bytes))?;
    assert_eq!(done.get(), blob.len() as u64);
    Ok(patch)
}

fn try_rebuild(patch: &[u8], bases: &[&Base], size: usize) -> Result<Vec<u8>, PatchError> {
    let mut blob = Vec::new();
    let result = rebuild(patch, bases, size as u64, &mut blob);
    assert!(blob.len() == size || result.is_err() && blob.len() <= size);
    result.map(|()| blob)
}

/// Returns the patch.
fn round_trip(blob: &[u8], bases: &[&Base]) -> Vec<u8> {
    let patch = try_make(blob, bases).unwrap();
    assert_eq!(inspect(&patch[..], blob.len() as u64).unwrap().base_sizes.len(), bases.len());
    assert!(try_rebuild(&patch, bases, blob.len()).unwrap() == blob, "the rebuilt blob differs");
    patch
}

fn gzip(bytes: &[u8], level: u32) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(level));
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    fn bytes(&mut self, count: usize) -> Vec<u8> {
        (0..count).map(|_| self.below(256) as u8).collect()
    }
}

/// Like an executable: instructions that recur, and addresses that move from one `release` to the next.
fn program(seed: u64, size: usize, release: u32) -> Vec<u8> {
    let (mut dice, mut bytes) = (Dice(seed), Vec::new());
    let instructions: Vec<_> = (0..2000).map(|number| dice.bytes(2 + number % 9)).collect();
    for step in 0..size / 7 {
        let common = 1 + dice.below(instructions.len());
        bytes.extend(&instructions[dice.below(common)]);
        if step % 40 == 0 {
            bytes.extend((dice.below(1 << 20) as u32 + 0x1c0 * release).to_le_bytes());
        }
        if step % 20_000 == 0 {
            bytes.extend(Dice(step as u64 + u64::from(release)).bytes(30 * release as usize));
        }
    }
    bytes
}

fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        builder.append_data(&mut header, name, *content).unwrap();
    }
    builder.into_inner().unwrap()
}
