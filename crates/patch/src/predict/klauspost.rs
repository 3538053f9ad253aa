//! klauspost's encoder: level 5 as pgzip drives it in skopeo, buildah and podman, and level 6.

use super::{History, Output, Parser, WINDOW, slide};
use crate::wire::{load32, load64};

/// After a flush, pgzip starts a new encoder with this much of the content before as its dictionary.
const TAIL: usize = 16 << 10;

pub struct Klauspost<const LEVEL: u8> {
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

#[derive(Clone, Copy)]
struct Found {
    at: usize,
    from: usize,
    length: usize,
}

impl Found {
    fn or_longer(self, other: Self) -> Self {
        if other.length > self.length { other } else { self }
    }
}

impl<const LEVEL: u8> Klauspost<LEVEL> {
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

    /// Looks for a match at `at`, or a better one a little later. Its length is counted up to 258.
    #[inline(always)]
    fn probe(&mut self, history: &History, at: usize, next: usize, end: usize, repeat: usize) -> Option<Found> {
        let check = |at: usize, from: usize| {
            (history.reaches(at, from, WINDOW - 1) && load32(&history.bytes, from) == load32(&history.bytes, at))
                .then(|| Found { at, from, length: history.equal(at, from, end.min(at + 258)) })
        };
        let (short, long) = self.enter(history, at);
        if let Some(found) = long.into_iter().filter_map(|from| check(at, from as usize)).reduce(Found::or_longer) {
            self.enter(history, next);
            return Some(found);
        }
        let found = check(at, short as usize)?;
        let later = self.enter(history, next).1.into_iter().filter_map(|from| check(next, from as usize));
        let mut longer = later.filter(|later| later.length > found.length);
        let better = match LEVEL {
            5 => longer.next(),
            _ => (check(at + 1, at + 1 - repeat).filter(|repeated| repeated.length > found.length))
                .or_else(|| longer.reduce(Found::or_longer)),
        };
        better.or(Some(found))
    }

    /// A match may give way to one that its end points to, and which starts two bytes later.
    #[inline(always)]
    fn improve(&self, history: &History, mut found: Found, end: usize) -> Found {
        let (at, entries) = (found.at + 2, self.long[long_hash(history, found.at + found.length)]);
        for &entry in &entries[..if LEVEL == 5 { 1 } else { 2 }] {
            let from = (entry as usize + 2).saturating_sub(found.length);
            if history.reaches(at, from, WINDOW - 1) {
                found = found.or_longer(Found { at, from, length: history.equal(at, from, end) });
            }
        }
        found
    }

    fn chunk(&mut self, history: &History, start: usize, end: usize, out: &mut Output) {
        let (limit, mut at, mut emitted, mut repeat) = (end - 11, start, start, 1);
        loop {
            let next = at + 1 + (at - emitted) / if LEVEL == 5 { 64 } else { 128 };
            if next > limit {
                return;
            }
            let Some(mut found) = self.probe(history, at, next, end, repeat) else {
                at = next;
                continue;
            };
            if found.length == 258 {
                found.length = history.equal(found.at, found.from, end);
            }
            if (LEVEL == 6 || found.length < 30) && found.at + found.length < limit {
                found = self.improve(history, found, end);
            }
            let Found { at: mut first, mut from, mut length } = found;
            while from > history.floor && first > emitted && history.bytes[from - 1] == history.bytes[first - 1] {
                (first, from, length) = (first - 1, from - 1, length + 1);
            }
            (emitted, repeat) = (first + length, first - from);
            while first < emitted {
                let part = match emitted - first {
                    262.. => 258,
                    259.. => 255,
                    rest => rest,
                };
                out.push(first, part, repeat);
                first += part;
            }
            at = emitted.max(next + 1);
            if at >= limit {
                if LEVEL == 6 {
                    (next + 1..end - 8).step_by(2).for_each(|position| _ = self.enter(history, position));
                }
                return;
            }
            self.enter_covered(history, if LEVEL == 5 { at - length + 1 } else { next + 1 }, at - 1);
        }
    }

    /// Enters some of the positions that a match has passed over.
    #[inline(always)]
    fn enter_covered(&mut self, history: &History, first: usize, last: usize) {
        if LEVEL == 5 {
            self.enter(history, first);
            self.enter_long(history, first + 1);
            self.enter_short(history, first + 2);
            for position in (first + 4..last).step_by(3) {
                self.enter_long(history, position);
                self.enter_short(history, position + 1);
            }
            self.enter(history, last);
        } else {
            for position in (first..last).step_by(2) {
                self.enter(history, position);
                self.enter_long(history, position + 1);
            }
        }
    }
}

impl<const LEVEL: u8> Parser for Klauspost<LEVEL> {
    fn parse(&mut self, history: &mut History, start: usize, out: &mut Output) {
        history.in_chunks(start, |history, start, end| self.chunk(history, start, end, out));
    }

    fn slide(&mut self, count: u32) {
        slide(&mut self.short, count);
        slide(self.long.as_flattened_mut(), count);
    }

    fn flush(&mut self, history: &mut History, written: usize) {
        if LEVEL == 6 {
            return;
        }
        let end = history.bytes.len();
        history.floor = end;
        if written > TAIL {
            // A second copy of the tail puts all that the tables hold out of reach.
            history.bytes.extend_from_within(end - TAIL..);
            self.chunk(history, end, end + TAIL, &mut Output { matches: &mut Vec::new(), shift: 0 });
        }
    }
}
