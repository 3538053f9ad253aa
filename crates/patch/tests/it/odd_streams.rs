//! Valid deflate streams that no usual compressor writes, and damaged ones.

use ferry_patch::MakeError;
use ferry_testkit::seeded;
use proptest::prelude::*;

use crate::{Dice, base, gzip, program, round_trip, try_make, try_rebuild};

#[derive(Default)]
struct Bits(Vec<bool>);

impl Bits {
    fn number(&mut self, value: usize, count: usize) {
        self.0.extend((0..count).map(|bit| value >> bit & 1 == 1));
    }

    fn symbol(&mut self, lengths: &[usize], symbol: usize) {
        let length = lengths[symbol];
        let before = lengths.iter().enumerate().filter(|&(other, &its)| its > 0 && (its, other) < (length, symbol));
        let code: usize = before.map(|(_, its)| 1 << (length - its)).sum();
        self.0.extend((0..length).rev().map(|bit| code >> bit & 1 == 1));
    }

    fn pad(&mut self, dice: &mut Dice) {
        self.number(dice.below(256), self.0.len().wrapping_neg() % 8);
    }

    fn bytes(&self) -> Vec<u8> {
        self.0.chunks(8).map(|bits| bits.iter().rev().fold(0, |byte, &bit| byte << 1 | u8::from(bit))).collect()
    }
}

fn fixed_lengths() -> Vec<usize> {
    [vec![8; 144], vec![9; 112], vec![7; 24], vec![8; 8]].concat()
}

/// Codes that leave room over, some of them long, and often a single one for distances.
fn dynamic_header(out: &mut Bits, dice: &mut Dice) -> (Vec<usize>, Vec<usize>) {
    let literals: Vec<_> = (0..286 + dice.below(3)).map(|_| 9 + dice.below(7)).collect();
    let distances =
        if dice.below(2) == 0 { vec![1] } else { (0..=dice.below(32)).map(|_| 5 + dice.below(11)).collect() };
    out.number(literals.len() - 257, 5);
    out.number(distances.len() - 1, 5);
    out.number(15, 4);
    (0..19).for_each(|_| out.number(5, 3));
    literals.iter().chain(&distances).for_each(|&length| out.symbol(&[5; 19], length));
    (literals, distances)
}

/// A member with any header fields, blocks, tokens and padding. The format does not look at its checksums.
fn member(dice: &mut Dice) -> Vec<u8> {
    let flags = dice.below(32) as u8;
    let mut bytes = vec![0x1f, 0x8b, 8, flags, 0, 0, 0, 0, 0, 3];
    for (flag, field) in [(4, &b"\x03\0a\0c"[..]), (8, b"name\0"), (16, b"\0"), (2, b"xx")] {
        bytes.extend(field.iter().filter(|_| flags & flag != 0));
    }
    let (mut out, mut written) = (Bits::default(), 0);
    for left in (0..=dice.below(6)).rev() {
        let (kind, count) = (dice.below(3), [0, 1, 20, 400][dice.below(4)]);
        out.number(usize::from(left == 0) | kind << 1, 3);
        if kind == 0 {
            out.pad(dice);
            out.number(count | (count ^ 0xffff) << 16, 32);
            (0..count).for_each(|_| out.number(dice.below(3), 8));
            written += count;
            continue;
        }
        let (literals, distances) =
            if kind == 1 { (fixed_lengths(), vec![5; 30]) } else { dynamic_header(&mut out, dice) };
        for _ in 0..count {
            let far = dice.below(distances.len().min(30));
            let far_bits = (far / 2).saturating_sub(1);
            if dice.below(2) == 0 || (far - 2 * far_bits + 1) << far_bits > written {
                out.symbol(&literals, dice.below(3) * 100);
                written += 1;
                continue;
            }
            let long = dice.below(29);
            let long_bits = if long == 28 { 0 } else { (long / 4).saturating_sub(1) };
            out.symbol(&literals, 257 + long);
            out.number([0, 31][dice.below(2)], long_bits);
            out.symbol(&distances, far);
            out.number(dice.below(1 << 13), far_bits);
            written += 3 + ((long - 4 * long_bits) << long_bits);
        }
        out.symbol(&literals, 256);
    }
    out.pad(dice);
    [bytes, out.bytes(), dice.bytes(8)].concat()
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn any_valid_stream_round_trips(seed: u64, members in 1..4, trailing in 0..20usize) {
        let mut dice = Dice(seed);
        let mut blob: Vec<u8> = (0..members).flat_map(|_| member(&mut dice)).collect();
        let old = base(&blob[..blob.len() - trailing % 9]);
        blob.extend(dice.bytes(trailing));
        round_trip(&blob, &[&old]);
    }

    #[test]
    fn a_damaged_stream_round_trips_or_is_refused(seed: u64, place: prop::sample::Index, bit in 0..8u8, is_cut: bool) {
        let mut blob = if seed.is_multiple_of(2) { member(&mut Dice(seed)) } else { gzip(&program(seed, 3000, 1), 6) };
        let at = place.index(blob.len());
        if is_cut { blob.truncate(at) } else { blob[at] ^= 1 << bit }
        let old = base(&blob);
        match try_make(&blob, &[&old]) {
            Ok(patch) => prop_assert!(try_rebuild(&patch, &[&old], blob.len()).unwrap() == blob),
            Err(MakeError::Unpatchable(_)) => prop_assert_eq!(old.size(), blob.len() as u64),
            Err(error) => panic!("{error}"),
        }
    }
}

#[test]
fn a_gzip_bomb_is_neither_patched_nor_unpacked() {
    let blob = gzip(&vec![0; 1 << 20], 6).repeat(30);
    assert!(matches!(try_make(&blob, &[]), Err(MakeError::Unpatchable("it unpacks to more than the limit"))));
    assert_eq!(base(&blob).size(), blob.len() as u64);
}
