//! Level 1 of Go's `compress/flate`, which crane uses: one table, and greedy matches in the manner of Snappy.

use super::{History, Output, Parser, WINDOW, slide};
use crate::wire::load32;

pub struct GoFast {
    table: Vec<u32>,
}

impl GoFast {
    pub fn new() -> Self {
        Self { table: vec![0; 1 << 14] }
    }

    /// Enters `at` in the table, and returns the position that it replaces if a match can copy from there.
    #[inline(always)]
    fn probe(&mut self, history: &History, at: usize) -> Option<usize> {
        let word = load32(&history.bytes, at);
        let from = std::mem::replace(&mut self.table[(word.wrapping_mul(0x1e35_a7bd) >> 18) as usize], at as u32);
        Some(from as usize).filter(|&from| history.reaches(at, from, WINDOW) && load32(&history.bytes, from) == word)
    }

    fn chunk(&mut self, history: &History, mut at: usize, end: usize, out: &mut Output) {
        let (limit, mut skip) = (end - 15, 32);
        while at + skip / 32 <= limit {
            let mut found = self.probe(history, at);
            if found.is_none() {
                at += skip / 32;
                skip += skip / 32;
                continue;
            }
            while let Some(from) = found {
                let length = history.equal(at, from, end.min(at + 258));
                out.push(at, length, at - from);
                at += length;
                if at >= limit {
                    return;
                }
                self.probe(history, at - 1);
                found = self.probe(history, at);
            }
            (at, skip) = (at + 1, 32);
        }
    }
}

impl Parser for GoFast {
    fn parse(&mut self, history: &mut History, start: usize, out: &mut Output) {
        history.in_chunks(start, |history, start, end| self.chunk(history, start, end, out));
    }

    fn slide(&mut self, count: u32) {
        slide(&mut self.table, count);
    }
}
