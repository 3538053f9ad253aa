//! Lines a frame up with the bases, as bsdiff does: an exact match gives an offset, and the stretch around it goes on
//! for as long as most bytes agree.

use std::io;

use crate::base::Source;
use crate::content::Stretch;
use crate::index::{Cache, Index, KEY};
use crate::wire::common_prefix;

/// Candidates are ranked by their exact match, up to this length.
const HORIZON: usize = 256;
/// Another offset must make [`MARGIN`] more bytes agree, of at least the next [`TRIAL`].
const MARGIN: usize = 11;
const TRIAL: usize = 64;
/// So many equal bytes confirm the offset in use, and fewer unequal ones do not end its stretch.
const RUN: usize = 16;
/// A shorter stretch costs more than its literals.
const MIN_STRETCH: usize = 24;

enum Step {
    Anchor { offset: i64, length: usize },
    Skip(usize),
}

pub struct Matcher<'a> {
    index: Index,
    cache: Cache<'a>,
    /// What to add to a position in the frame for one in the bases: the offset in use, then those before it.
    offsets: [i64; 4],
}

impl<'a> Matcher<'a> {
    pub fn new(source: Source<'a>) -> io::Result<Self> {
        Ok(Self { index: Index::new(source)?, cache: Cache::new(source), offsets: [0; 4] })
    }

    /// How many bytes from `at` on equal the bases at `offset`.
    fn exact(&mut self, content: &[u8], at: usize, offset: i64) -> io::Result<usize> {
        let mut end = at;
        loop {
            let old = self.cache.page_from(end as i64 + offset)?;
            let equal = common_prefix(&content[end..], old);
            end += equal;
            if equal < old.len() || equal == 0 {
                return Ok(end - at);
            }
        }
    }

    /// How many bytes from `at` to the end of `content` agree with the bases at `offset`.
    fn agreeing(&mut self, content: &[u8], mut at: usize, offset: i64) -> io::Result<usize> {
        let mut count = 0;
        while at < content.len() {
            let old = self.cache.page_from(at as i64 + offset)?;
            count += usize::from(content[at..].iter().zip(old).map(|(new, old)| u16::from(new == old)).sum::<u16>());
            at += old.len().max(1);
        }
        Ok(count)
    }

    /// How many of `positions` are cheaper as differences from the bases at `offset` than as literals.
    fn extent(&mut self, content: &[u8], positions: impl Iterator<Item = usize>, offset: i64) -> io::Result<usize> {
        let (mut score, mut best, mut recent_until) = (0, (0, 0), [0; 256]);
        for (count, at) in positions.enumerate() {
            let Some(&old) = self.cache.page_from(at as i64 + offset)?.first() else { break };
            let difference = content[at].wrapping_sub(old);
            // In a table of addresses half of the bytes may differ, but each entry by the same amount.
            let is_recent = count < std::mem::replace(&mut recent_until[usize::from(difference)], count + 25);
            score += match (difference, is_recent) {
                (0, _) => 2,
                (_, true) => 0,
                (_, false) => -3,
            };
            if score > best.0 {
                best = (score, count + 1);
            } else if score < best.0 - 4096 {
                break;
            }
        }
        Ok(best.1)
    }

    /// Looks for an exact match at `at`: at the offset in use, or at one that does clearly better.
    fn step(&mut self, content: &[u8], at: usize) -> io::Result<Step> {
        let run = self.exact(content, at, self.offsets[0])?;
        if run >= RUN {
            return Ok(Step::Anchor { offset: self.offsets[0], length: run });
        }
        let (near, current) = (&content[..content.len().min(at + HORIZON)], self.offsets[0]);
        let (mut best, mut longest) = (current, 0);
        if at.is_multiple_of(32) {
            self.index.prefetch(content, at..at + 32);
        }
        let indexed = self.index.candidates(content, at).map(|from| from as i64 - at as i64);
        for offset in self.offsets.into_iter().chain(indexed).filter(|&offset| offset != current) {
            let length = self.exact(near, at, offset)?;
            if length > longest || length == longest && offset.abs_diff(current) < best.abs_diff(current) {
                (best, longest) = (offset, length);
            }
        }
        if longest < KEY {
            return Ok(Step::Skip(1));
        }
        let near = &content[..content.len().min(at + longest.max(TRIAL))];
        let wins = self.agreeing(near, at, best)? > self.agreeing(near, at, current)? + MARGIN;
        Ok(if wins { Step::Anchor { offset: best, length: longest } } else { Step::Skip(1 + longest / 4) })
    }

    /// Where to change from one offset to the other, in a range that both stretches claim.
    fn divide(&mut self, content: &[u8], start: usize, offsets: [i64; 2]) -> io::Result<usize> {
        let (mut lead, mut best) = (0, (0, start));
        for end in start + 1..=content.len() {
            lead += self.agreeing(&content[..end], end - 1, offsets[0])? as i64;
            lead -= self.agreeing(&content[..end], end - 1, offsets[1])? as i64;
            best = best.max((lead, end));
        }
        Ok(best.1)
    }

    pub fn stretches(&mut self, content: &[u8]) -> io::Result<Vec<Stretch>> {
        let mut stretches = Vec::new();
        let mut keep = |at: usize, end: usize, offset: i64| {
            if end >= at + MIN_STRETCH {
                stretches.push(Stretch { at, length: end - at, from: (at as i64 + offset) as u64 });
            }
        };
        // The stretch under way begins at `start`, and is certain up to `sure`.
        let (mut start, mut sure, mut at) = (0, 0, 0);
        while at < content.len() {
            let current = self.offsets[0];
            let (offset, length) = match self.step(content, at)? {
                Step::Anchor { offset, length } => (offset, length),
                Step::Skip(count) => {
                    at += count;
                    continue;
                }
            };
            if offset != current || at - sure >= RUN {
                let mut end = sure + self.extent(content, sure..at, current)?;
                let floor = if offset == current { end } else { start };
                let mut next = at - self.extent(content, (floor..at).rev(), offset)?;
                if next < end {
                    end = self.divide(&content[..end], next, [current, offset])?;
                    next = end;
                }
                if offset != current || next - end >= RUN {
                    keep(start, end, current);
                    start = next;
                }
                let replaced = self.offsets.iter().position(|&it| it == offset).unwrap_or(3);
                self.offsets[..=replaced].rotate_right(1);
                self.offsets[0] = offset;
            }
            at += length;
            sure = at;
        }
        keep(start, sure + self.extent(content, sure..content.len(), self.offsets[0])?, self.offsets[0]);
        self.offsets = self.offsets.map(|offset| offset + content.len() as i64);

        // A stretch that proved too short may have stood in the way of the next one.
        let mut end = 0;
        for Stretch { at, length, from } in &mut stretches {
            let more = self.extent(content, (end..*at).rev(), *from as i64 - *at as i64)?;
            (*at, *length, *from) = (*at - more, *length + more, *from - more as u64);
            end = *at + *length;
        }
        Ok(stretches)
    }
}
