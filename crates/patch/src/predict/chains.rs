//! Hash chains with lazy matching: zlib, GNU gzip, and the levels 4 to 9 of Go's `compress/flate`.

use super::{History, Output, Parser, WINDOW, slide};
use crate::wire::load32;

/// In zlib's terms: `good_length`, `max_lazy`, `nice_length` and `max_chain`, for the levels 1 to 9.
const LEVELS: [[usize; 4]; 9] = [
    [4, 4, 8, 4],
    [4, 5, 16, 8],
    [4, 6, 32, 32],
    [4, 4, 16, 16],
    [8, 16, 32, 32],
    [8, 16, 128, 128],
    [8, 32, 128, 256],
    [32, 128, 258, 1024],
    [32, 258, 258, 4096],
];
/// Beyond this distance, a match of the least length costs more than its literals.
const TOO_FAR: usize = 4096;

/// `MIN` is the least length of a match: 3 in zlib and 4 in Go.
pub struct Chains<const MIN: usize> {
    good: usize,
    lazy: usize,
    nice: usize,
    tries: usize,
    is_greedy: bool,
    head: Vec<u32>,
    previous: Box<[u32; WINDOW]>,
    /// The first position that is yet to be chained.
    chained: usize,
}

impl Chains<3> {
    pub fn zlib(level: u8) -> Self {
        Self::new(level)
    }
}

impl Chains<4> {
    pub fn go(level: u8) -> Self {
        Self { good: usize::MAX, ..Self::new(level) }
    }
}

impl<const MIN: usize> Chains<MIN> {
    const HASH_BITS: usize = if MIN == 3 { 15 } else { 17 };
    const MAX_DISTANCE: usize = if MIN == 3 { WINDOW - 262 } else { WINDOW };

    fn new(level: u8) -> Self {
        let [good, lazy, nice, tries] = LEVELS[usize::from(level) - 1];
        let (head, previous) = (vec![0; 1 << Self::HASH_BITS], Box::new([0; WINDOW]));
        Self { good, lazy, nice, tries, is_greedy: level < 4, head, previous, chained: 0 }
    }

    #[inline(always)]
    fn hash(word: u32) -> usize {
        let hash = match MIN {
            3 => (word << 10) ^ ((word >> 8 & 0xff) << 5) ^ (word >> 16 & 0xff),
            _ => word.swap_bytes().wrapping_mul(0x1e35_a7bd) >> 15,
        };
        hash as usize % (1 << Self::HASH_BITS)
    }

    /// The length and distance of the best match at `at` that is longer than `to_beat`.
    #[inline(always)]
    fn search(&mut self, history: &History, at: usize, to_beat: usize) -> Option<(usize, usize)> {
        let bytes = &history.bytes[..];
        let longest = (bytes.len() - at).min(258);
        if longest <= to_beat {
            return None;
        }
        for position in self.chained..at {
            let head = &mut self.head[Self::hash(load32(bytes, position))];
            self.previous[position % WINDOW] = std::mem::replace(head, position as u32);
        }
        self.chained = at;
        let mut from = self.head[Self::hash(load32(bytes, at))] as usize;
        if !history.reaches(at, from, Self::MAX_DISTANCE) {
            return None;
        }
        // zlib lets only the first candidate lie at the greatest distance.
        let floor = history.floor.max((at + usize::from(MIN == 3)).saturating_sub(Self::MAX_DISTANCE));
        let (mut best, mut distance, nice) = (to_beat, 0, self.nice.min(longest));
        // A longer match has to agree in the bytes that end just past the best one.
        let mask = if MIN == 3 { 0xff_ffff } else { u32::MAX };
        let mut tail = load32(bytes, at + best + 1 - MIN);
        for _ in 0..if to_beat >= self.good { self.tries / 4 } else { self.tries } {
            if (load32(bytes, from + best + 1 - MIN) ^ tail) & mask == 0 {
                let length = history.equal(at, from, at + longest);
                if length > best {
                    (best, distance) = (length, at - from);
                    if length >= nice {
                        break;
                    }
                    tail = load32(bytes, at + best + 1 - MIN);
                }
            }
            from = self.previous[from % WINDOW] as usize;
            if from < floor {
                break;
            }
        }
        (distance > 0 && (best > MIN || distance <= TOO_FAR || self.is_greedy)).then_some((best, distance))
    }
}

impl<const MIN: usize> Parser for Chains<MIN> {
    fn parse(&mut self, history: &mut History, start: usize, out: &mut Output) {
        self.chained = self.chained.max(history.floor);
        let mut at = start;
        while at < history.bytes.len() {
            let Some((mut length, mut distance)) = self.search(history, at, MIN - 1) else {
                at += 1;
                continue;
            };
            while !self.is_greedy
                && length < self.lazy
                && let Some(better) = self.search(history, at + 1, length)
            {
                (length, distance) = better;
                at += 1;
            }
            out.push(at, length, distance);
            if self.is_greedy && length > self.lazy {
                let head = &mut self.head[Self::hash(load32(&history.bytes, at))];
                self.previous[at % WINDOW] = std::mem::replace(head, at as u32);
                self.chained = at + length;
            }
            at += length;
        }
    }

    fn slide(&mut self, count: u32) {
        slide(&mut self.head, count);
        slide(&mut self.previous[..], count);
        self.chained = self.chained.saturating_sub(count as usize);
    }
}
