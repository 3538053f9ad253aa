//! A frame's content as copies from the bases, literals, and differences to add.

use std::io;

use crate::base::Source;
use crate::error::{PatchError, ensure};
use crate::wire::{Cursor, common_prefix, load32, put, put_size, unzigzag, zigzag};

/// A stretch of a frame that resembles the bases.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub at: usize,
    pub length: usize,
    pub from: u64,
}

#[derive(Default)]
pub struct Content {
    pub copies: Vec<u8>,
    pub literals: Vec<u8>,
    pub gaps: Vec<u8>,
    pub differences: Vec<u8>,
}

/// The last few offsets from a frame to the bases. A copy names one and a change to it, so a return is cheap.
#[derive(Default)]
struct Recent([i64; 4]);

impl Recent {
    fn update(&mut self, index: usize, offset: i64) {
        let replaced = if self.0[index] == offset { index } else { 3 };
        self.0[..=replaced].rotate_right(1);
        self.0[0] = offset;
    }
}

impl Content {
    pub fn of(content: &[u8], stretches: &[Stretch], source: Source) -> io::Result<Self> {
        let (mut all, mut recent, mut end) = (Self::default(), Recent::default(), 0);
        let mut draft = content.to_vec();
        for &Stretch { at, length, from } in stretches {
            all.literals.extend_from_slice(&content[end..at]);
            let offset = from as i64 - at as i64;
            let index = (0..4).min_by_key(|&index| offset.abs_diff(recent.0[index])).unwrap_or(0);
            put_size(&mut all.copies, at - end);
            put_size(&mut all.copies, length);
            put(&mut all.copies, zigzag(offset - recent.0[index]) << 2 | index as u64);
            recent.update(index, offset);
            end = at + length;
            source.read(from, &mut draft[at..end])?;
        }
        all.literals.extend_from_slice(&content[end..]);
        // Whole words, since addresses that moved by the same amount then have the same difference, carry or not.
        let mut at = 0;
        while at < content.len() {
            let gap = common_prefix(&content[at..], &draft[at..]);
            at += gap;
            if at < content.len() {
                let difference = load32(content, at).wrapping_sub(load32(&draft, at));
                put_size(&mut all.gaps, gap);
                put(&mut all.differences, zigzag((difference as i32).into()));
                at += 4;
            }
        }
        Ok(all)
    }

    /// Passes on each copy with the literals before it, and returns the literals at the end.
    fn copies(
        &self,
        length: usize,
        source_size: u64,
        mut take: impl FnMut(&[u8], Stretch) -> Result<(), PatchError>,
    ) -> Result<&[u8], PatchError> {
        const LONG: &str = "the copies are longer than their frame";
        let (mut copies, mut literals) = (Cursor(&self.copies), Cursor(&self.literals));
        let (mut recent, mut end) = (Recent::default(), 0);
        while !copies.is_empty() {
            let before = literals.bytes(copies.up_to(length - end, LONG)?)?;
            let at = end + before.len();
            let (count, place) = (copies.up_to(length - at, LONG)?, copies.number()?);
            ensure(count > 0, "a copy is empty")?;
            let index = place as usize % 4;
            let from = at as i64 + recent.0[index] + unzigzag(place >> 2);
            ensure(from >= 0 && from as u64 + count as u64 <= source_size, "a copy lies outside the bases")?;
            recent.update(index, from - at as i64);
            take(before, Stretch { at, length: count, from: from as u64 })?;
            end = at + count;
        }
        ensure(end + literals.0.len() == length, "the literals do not fill their frame")?;
        Ok(literals.0)
    }

    fn differences(&self, length: usize, mut take: impl FnMut(usize, u32)) -> Result<(), PatchError> {
        const OUTSIDE: &str = "a difference lies outside its frame";
        let (mut gaps, mut differences, mut at) = (Cursor(&self.gaps), Cursor(&self.differences), 0);
        while !gaps.is_empty() {
            at += gaps.up_to(length, OUTSIDE)?;
            ensure(at < length, OUTSIDE)?;
            take(at, unzigzag(differences.number()?) as u32);
            at += 4;
        }
        differences.finish()
    }

    /// What can be checked with no bases.
    pub fn check(&self, length: usize, source_size: u64) -> Result<(), PatchError> {
        self.copies(length, source_size, |_, _| Ok(()))?;
        self.differences(length, |_, _| {})
    }

    pub fn restore(&self, length: usize, source: Source) -> Result<Vec<u8>, PatchError> {
        // The last word may pass the end.
        let mut content = vec![0; length + 3];
        let last = self.copies(length, source.size(), |literals, copy| {
            content[copy.at - literals.len()..copy.at].copy_from_slice(literals);
            Ok(source.read(copy.from, &mut content[copy.at..][..copy.length])?)
        })?;
        content[length - last.len()..length].copy_from_slice(last);
        self.differences(length, |at, difference| {
            let word = load32(&content, at).wrapping_add(difference);
            content[at..at + 4].copy_from_slice(&word.to_le_bytes());
        })?;
        content.truncate(length);
        Ok(content)
    }
}
