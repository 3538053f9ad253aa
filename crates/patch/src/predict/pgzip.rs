//! The default level of klauspost's encoder, as pgzip drives it in skopeo, buildah and podman.

use super::{CHUNK, History, Output, Parser, WINDOW, slide};
use crate::wire::{load32, load64};

/// After a flush, pgzip starts a new encoder with this much of the content before as its dictionary.
const TAIL: usize = 16 << 10;

pub struct Pgzip {
    /// The last position of each hash of 4 bytes.
    short: Vec<u32>,
    /// The last two positions of each hash of 7 bytes.
    long: Vec<[u32; 2]>,
}

#[inline(always)]
fn short_hash(history: &History, at: usize) -> usize {
    (load32(&history.bytes, at).wrapping_mul(2_654_435_761) >> 17) as usize
}

#[inline(always)]
fn long_hash(history: &History, at: usize) -> usize {
    ((load64(&history.bytes, at) << 8).wrapping_mul(58_295_818_150_454_627) >> 49) as usize
}

/// A match: where it starts, where it copies from, and its length.
type Found = (usize, usize, usize);

impl Pgzip {
    pub fn new() -> Self {
        Self { short: vec![0; 1 << 15], long: vec![[0; 2]; 1 << 15] }
    }

    #[inline(always)]
    fn enter_short(&mut self, history: &History, at: usize) -> u32 {
        std::mem::replace(&mut self.short[short_hash(history, at)], at as u32)
    }

    #[inline(always)]
    fn enter_long(&mut self, history: &History, at: usize) -> [u32; 2] {
        let slot = &mut self.long[long_hash(history, at)];
        std::mem::replace(slot, [at as u32, slot[0]])
    }

    /// Enters `at` in both tables, and returns what they held.
    #[inline(always)]
    fn enter(&mut self, history: &History, at: usize) -> (u32, [u32; 2]) {
        (self.enter_short(history, at), self.enter_long(history, at))
    }

    /// Looks for a match at `at`, or a better one at `next`. Its length is counted up to 258.
    #[inline(always)]
    fn probe(&mut self, history: &History, at: usize, next: usize, end: usize) -> Option<Found> {
        let check = |at: usize, from: u32| {
            let from = from as usize;
            (history.reaches(at, from, WINDOW - 1) && load32(&history.bytes, from) == load32(&history.bytes, at))
                .then(|| (at, from, history.equal(at, from, end.min(at + 258))))
        };
        let (short, long) = self.enter(history, at);
        let found = match long.map(|from| check(at, from)) {
            [Some(newer), Some(older)] if older.2 > newer.2 => older,
            [Some(found), _] | [None, Some(found)] => found,
            [None, None] => {
                let found = check(at, short)?;
                let later = self.enter(history, next).1.into_iter().filter_map(|from| check(next, from));
                return later.into_iter().find(|later| later.2 > found.2).or(Some(found));
            }
        };
        self.enter(history, next);
        Some(found)
    }

    /// A short match may give way to one that its end points to, and which starts two bytes later.
    #[inline(always)]
    fn improve(&self, history: &History, (at, _, length): Found, end: usize) -> Option<Found> {
        let from = (self.long[long_hash(history, at + length)][0] as usize + 2).checked_sub(length)?;
        let better = history.reaches(at + 2, from, WINDOW - 1).then(|| history.equal(at + 2, from, end))?;
        (better > length).then_some((at + 2, from, better))
    }

    fn chunk(&mut self, history: &History, start: usize, end: usize, out: &mut Output) {
        let (limit, mut at, mut emitted) = (end - 11, start, start);
        loop {
            let next = at + 1 + (at - emitted) / 64;
            if next > limit {
                return;
            }
            let Some(mut found) = self.probe(history, at, next, end) else {
                at = next;
                continue;
            };
            if found.2 == 258 {
                found.2 = history.equal(found.0, found.1, end);
            } else if found.2 < 30 && found.0 + found.2 < limit {
                found = self.improve(history, found, end).unwrap_or(found);
            }
            let (mut first, mut from, mut length) = found;
            while from > history.floor && first > emitted && history.bytes[from - 1] == history.bytes[first - 1] {
                (first, from, length) = (first - 1, from - 1, length + 1);
            }
            let mut left = length;
            while left > 0 {
                let part = if left > 261 {
                    258
                } else if left > 258 {
                    255
                } else {
                    left
                };
                out.push(first + length - left, part, first - from);
                left -= part;
            }
            emitted = first + length;
            at = emitted.max(next + 1);
            if at >= limit {
                return;
            }
            let inside = at - length + 1;
            self.enter(history, inside);
            self.enter_long(history, inside + 1);
            self.enter_short(history, inside + 2);
            for position in (inside + 4..at - 1).step_by(3) {
                self.enter_long(history, position);
                self.enter_short(history, position + 1);
            }
            self.enter(history, at - 1);
        }
    }
}

impl Parser for Pgzip {
    fn parse(&mut self, history: &mut History, start: usize, out: &mut Output) {
        for start in (start..history.bytes.len()).step_by(CHUNK) {
            let end = history.bytes.len().min(start + CHUNK);
            if end - start < 128 {
                history.floor = end;
            } else {
                self.chunk(history, start, end, out);
            }
        }
    }

    fn slide(&mut self, count: u32) {
        slide(&mut self.short, count);
        slide(self.long.as_flattened_mut(), count);
    }

    fn flush(&mut self, history: &mut History, written: usize) {
        let end = history.bytes.len();
        history.floor = end;
        if written > TAIL {
            // A second copy of the tail puts all that the tables hold out of reach.
            history.bytes.extend_from_within(end - TAIL..);
            self.chunk(history, end, end + TAIL, &mut Output { matches: &mut Vec::new(), shift: 0 });
        }
    }
}
