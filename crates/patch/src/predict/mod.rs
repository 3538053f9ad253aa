//! Predicts the matches that a compressor found, by choosing as it does.
//!
//! These are part of the format: a change to what any of them predicts breaks the patches that exist.

mod chains;
mod go_fast;
mod klauspost;

use crate::huffman::Match;
use crate::record::{End, Kind, Record};
use crate::wire::common_prefix;

/// The fast encoders of Go and klauspost take their input in chunks of this size.
pub const CHUNK: usize = 65535;
const WINDOW: usize = 32 << 10;

/// A predictor's number in the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Model(u8);

impl Model {
    /// For content that tells nothing yet. Go's fast encoder suffers most from a late start.
    pub const FIRST: Self = Self(11);

    /// The usual ones first.
    pub fn all() -> impl Iterator<Item = Self> {
        [11, 25, 26, 16, 6, 9, 1, 19, 5, 4, 7, 8, 2, 3, 15, 14, 17, 18].into_iter().map(Self)
    }

    pub fn from_number(number: u8) -> Option<Self> {
        Self::all().find(|model| model.0 == number)
    }

    pub fn number(self) -> u8 {
        self.0
    }
}

/// The recent content of a deflate stream. Tables hold positions in `bytes`, where 0 is always out of reach.
struct History {
    bytes: Vec<u8>,
    /// The first position that a match may copy.
    floor: usize,
}

impl History {
    /// Passes on the start and end of each chunk from `start` on. A short one is not searched, and nothing reaches past it.
    fn in_chunks(&mut self, start: usize, mut parse: impl FnMut(&Self, usize, usize)) {
        for start in (start..self.bytes.len()).step_by(CHUNK) {
            let end = self.bytes.len().min(start + CHUNK);
            if end - start < 128 {
                self.floor = end;
            } else {
                parse(self, start, end);
            }
        }
    }

    /// Whether a match at `at` may copy from `from`.
    #[inline(always)]
    fn reaches(&self, at: usize, from: usize, max_distance: usize) -> bool {
        from >= self.floor && at.wrapping_sub(from).wrapping_sub(1) < max_distance
    }

    /// The number of equal bytes at both places, up to the position `end`.
    #[inline(always)]
    fn equal(&self, at: usize, from: usize, end: usize) -> usize {
        common_prefix(&self.bytes[at..end], &self.bytes[from..])
    }
}

/// Takes matches by their position in the history.
struct Output<'a> {
    matches: &'a mut Vec<Match>,
    /// What to add for a position in the frame.
    shift: usize,
}

impl Output<'_> {
    #[inline(always)]
    fn push(&mut self, at: usize, length: usize, distance: usize) {
        self.matches.push(Match::new(at.wrapping_add(self.shift), length, distance));
    }
}

trait Parser {
    /// Finds the matches from `start` to the end of the history.
    fn parse(&mut self, history: &mut History, start: usize, out: &mut Output);

    /// The history has lost its first `count` bytes, a multiple of the window.
    fn slide(&mut self, count: u32);

    /// The compressor was flushed, `written` bytes after the last flush or the start of the stream.
    fn flush(&mut self, _history: &mut History, _written: usize) {}
}

fn slide(positions: &mut [u32], count: u32) {
    positions.iter_mut().for_each(|position| *position = position.saturating_sub(count));
}

pub struct Predictor {
    pub model: Model,
    parser: Box<dyn Parser>,
    history: History,
    since_flush: usize,
}

impl Predictor {
    pub fn new(model: Model) -> Self {
        let parser: Box<dyn Parser> = match model.0 {
            level @ 1..=9 => Box::new(chains::Chains::zlib(level)),
            11 => Box::new(go_fast::GoFast::new()),
            number @ 14..=19 => Box::new(chains::Chains::go(number - 10)),
            25 => Box::new(klauspost::Klauspost::<5>::new()),
            _ => Box::new(klauspost::Klauspost::<6>::new()),
        };
        Self { model, parser, history: History { bytes: vec![0], floor: 1 }, since_flush: 0 }
    }

    /// The matches of `records`, whose content begins at `start`. A sample may end before they do.
    pub fn predict<T>(&mut self, records: &[Record<T>], content: &[u8], mut start: usize) -> Vec<Match> {
        let (mut matches, mut end) = (Vec::new(), start);
        for record in records {
            end = content.len().min(end + record.length);
            match (&record.kind, record.end) {
                (Kind::Raw, _) => start = end,
                (_, End::Stream { .. }) => {
                    self.piece(&content[..end], std::mem::replace(&mut start, end), &mut matches);
                    (self.history.floor, self.since_flush) = (self.history.bytes.len(), 0);
                }
                (Kind::Stored { .. }, _) if record.length == 0 => {
                    self.piece(&content[..end], std::mem::replace(&mut start, end), &mut matches);
                    let written = std::mem::take(&mut self.since_flush);
                    self.parser.flush(&mut self.history, written);
                }
                _ => {}
            }
        }
        self.piece(&content[..end], start, &mut matches);
        matches
    }

    fn piece(&mut self, content: &[u8], start: usize, matches: &mut Vec<Match>) {
        let Self { parser, history, .. } = self;
        if history.bytes.len() > 1 << 20 {
            let count = (history.bytes.len() / WINDOW - 2) * WINDOW;
            history.bytes.drain(..count);
            history.floor = history.floor.saturating_sub(count).max(1);
            parser.slide(count as u32);
        }
        let from = history.bytes.len();
        history.bytes.extend_from_slice(&content[start..]);
        self.since_flush = self.since_flush.saturating_add(content.len() - start);
        parser.parse(history, from, &mut Output { matches, shift: start.wrapping_sub(from) });
    }
}
