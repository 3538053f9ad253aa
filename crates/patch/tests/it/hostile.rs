//! Patches that are damaged, or made to do harm.

use std::io::{self, Read};
use std::sync::LazyLock;

use ferry_patch::*;
use ferry_testkit::seeded;
use proptest::prelude::*;

use crate::{base, gzip, program, round_trip, try_make, try_rebuild};

fn numbers(all: &[u64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &(mut number) in all {
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
    }
    bytes
}

const COPIES: usize = 0;
const LITERALS: usize = 1;
const GAPS: usize = 2;
const DIFFERENCES: usize = 3;
const RECORDS: usize = 4;
const EDITS: usize = 5;
const INSERTS: usize = 6;
const DISTANCES: usize = 7;

/// A frame of one record and 4 bytes. Unless `changes` say otherwise, they are a raw copy from the base.
fn frame(changes: &[(usize, &[u64])]) -> Vec<u8> {
    let mut sections: [&[u64]; 8] = [&[0, 4, 0], &[], &[], &[], &[0, 4], &[], &[], &[]];
    changes.iter().for_each(|&(index, section)| sections[index] = section);
    let stored = sections.map(numbers).map(|bytes| [numbers(&[bytes.len() as u64; 2]), bytes].concat());
    [numbers(&[1, 4, 6]), stored.concat()].concat()
}

/// For a blob of 4 bytes and a base of 10.
fn patch(frames: &[u8]) -> Vec<u8> {
    [b"ferry-patch\x01\x04\x01\x0a", frames, &[0]].concat()
}

#[test]
fn a_patch_written_from_the_specification_rebuilds() {
    let patch = patch(&frame(&[(COPIES, &[1, 3, 8 << 2]), (LITERALS, &[120]), (GAPS, &[2]), (DIFFERENCES, &[2])]));
    assert_eq!(try_rebuild(&patch, &[&base(b"0123456789")], 4).unwrap(), b"x577");
}

#[test]
fn what_needs_no_bases_is_refused_by_both_readers() {
    let header = |fields: &[u64]| [b"ferry-patch\x01", &numbers(fields)[..]].concat();
    let cases = [
        (b"not a patch at all".to_vec(), "does not start as"),
        (b"ferry-patch\x02".to_vec(), "version 2"),
        (header(&[5]), "another size"),
        (header(&[1 << 60]), "number is too long"),
        (header(&[4, MAX_BASES as u64 + 1]), "too many bases"),
        (header(&[4, 1, MAX_UNPACKED_BYTES + 1]), "base is too large"),
        (header(&[4, 1, 10]), "ends early"),
        ([patch(&frame(&[])), vec![0]].concat(), "bytes follow"),
        (patch(&numbers(&[MAX_FRAME_RECORDS as u64 + 1])), "too many records"),
        (patch(&numbers(&[1, MAX_FRAME_BYTES as u64 + 1])), "frame is too large"),
        (patch(&frame(&[]).repeat(2)), "before the last is too small"),
        (patch(&numbers(&[1, 4, 10])), "predictor is unknown"),
        (patch(&numbers(&[1, 4, 6, max_section_bytes(4, 1) as u64 + 1])), "sections are too large"),
        (patch(&numbers(&[1, 4, 6, 3, 4])), "larger compressed"),
        (patch(&numbers(&[1, 4, 6, 3, 2, 0, 0])), "does not decompress"),
        (patch(&frame(&[(COPIES, &[0, 4, 14 << 2])])), "outside the bases"),
        (patch(&frame(&[(COPIES, &[0, 4, 1 << 2])])), "outside the bases"),
        (patch(&frame(&[(COPIES, &[0, 5, 0])])), "copies are longer"),
        (patch(&frame(&[(COPIES, &[0, 0, 0])])), "copy is empty"),
        (patch(&frame(&[(LITERALS, &[1])])), "do not fill"),
        (patch(&frame(&[(GAPS, &[4])])), "difference lies outside"),
        (patch(&frame(&[(RECORDS, &[0, 3])])), "shorter than their frame"),
        (patch(&frame(&[(RECORDS, &[0, 4, 0])])), "left over"),
        (patch(&frame(&[(RECORDS, &[4, 4])])), "out of place"),
        (patch(&frame(&[(RECORDS, &[3, 4, 0, 1, 339, 1])])), "header is damaged"),
        (patch(&frame(&[(EDITS, &[1, 0, 0])])), "changes nothing"),
        (patch(&frame(&[(EDITS, &[0, 0, 1]), (INSERTS, &[0, 257])])), "out of range"),
    ];
    let old = base(b"0123456789");
    for (patch, expected) in cases {
        for error in
            [inspect(&patch[..], 4).unwrap_err(), rebuild(&patch[..], &[&old], 4, &mut io::sink()).unwrap_err()]
        {
            assert!(error.to_string().contains(expected), "`{error}` lacks `{expected}`");
        }
    }
}

#[test]
fn the_rest_is_refused_while_rebuilding() {
    let one_match = |length| [(EDITS, &[0, 0, 1][..]), (INSERTS, length), (DISTANCES, &[0, 0])];
    let cases = [
        (vec![], "gives fewer bytes"),
        (frame(&[(RECORDS, &[10, 4, 0])]), "gives more bytes"),
        (frame(&[(EDITS, &[0, 1, 0])]), "do not fit the prediction"),
        (frame(&one_match(&[1, 1])), "do not fit the prediction"),
        (frame(&one_match(&[1, 0])), "outside its block"),
        (frame(&[(RECORDS, &[11, 4, 0, 1, 48, 0, 0])]), "has no code"),
        (frame(&[(RECORDS, &[11, 4, 0, 1, 0, 1, 0])]), "more codes"),
    ];
    let old = base(b"0123456789");
    for (frames, expected) in cases {
        inspect(&patch(&frames)[..], 4).unwrap();
        let error = try_rebuild(&patch(&frames), &[&old], 4).unwrap_err();
        assert!(error.to_string().contains(expected), "`{error}` lacks `{expected}`");
    }
    let error = try_rebuild(&patch(&frame(&[])), &[&base(b"short")], 4).unwrap_err();
    assert!(matches!(error, PatchError::WrongBases { .. }));
}

#[test]
fn a_patch_may_not_unpack_to_far_more_than_its_blob() {
    let length = MAX_FRAME_BYTES as u64;
    let stored = |all: &[u64]| [numbers(&[numbers(all).len() as u64; 2]), numbers(all)].concat();
    let frame =
        [numbers(&[1, length, 6]), stored(&[0, length, 0]), vec![0; 6], stored(&[0, length]), vec![0; 6]].concat();
    let patch = [b"ferry-patch\x01", &numbers(&[4, 1, length])[..], &frame, &frame, &[0]].concat();
    assert!(inspect(&patch[..], 4).unwrap_err().to_string().contains("more than the limit"));
}

#[test]
fn too_many_bases_cannot_be_used() {
    assert!(matches!(try_make(b"new", &[&base(b"old"); MAX_BASES + 1]), Err(MakeError::Unpatchable(_))));
}

#[test]
fn a_failure_to_read_or_write_is_not_the_fault_of_the_patch() {
    let (old, patch) = (base(b"0123456789"), patch(&frame(&[])));
    assert!(matches!(rebuild(&patch[..], &[&old], 4, &mut &mut [0; 3][..]), Err(PatchError::Io(_))));
    let unreadable = std::fs::File::open(std::env::temp_dir()).unwrap();
    assert!(matches!(inspect(patch[..20].chain(unreadable), 4), Err(PatchError::Io(_))));
}

/// Small enough that most sections are not compressed, so that damage reaches what reads them.
static SMALL: LazyLock<(Base, Vec<u8>, usize)> = LazyLock::new(|| {
    let (old, new) = (base(&program(1, 1500, 1)), program(1, 1500, 2));
    let blob = [gzip(&new, 6), gzip(&new[..99], 0), gzip(&new[..50].repeat(9), 1)].concat();
    let patch = round_trip(&blob, &[&old]);
    (old, patch, blob.len())
});

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn damage_gives_an_error_or_the_stated_size(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..3)) {
        let (old, patch, size) = &*SMALL;
        let mut patch = patch.clone();
        changes.iter().for_each(|(place, byte)| *place.get_mut(&mut patch) = *byte);
        let passes = inspect(&patch[..], *size as u64).is_ok();
        prop_assert!(try_rebuild(&patch, &[old], *size).is_err() || passes);
    }
}

#[test]
fn a_patch_that_is_cut_anywhere_is_refused() {
    let (old, patch, size) = &*SMALL;
    for end in 0..patch.len() {
        assert!(matches!(inspect(&patch[..end], *size as u64), Err(PatchError::Invalid(_))));
        assert!(matches!(try_rebuild(&patch[..end], &[old], *size), Err(PatchError::Invalid(_))));
    }
}
