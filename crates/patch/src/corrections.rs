//! The edits that turn a frame's predicted matches into its real ones.

use crate::error::{PatchError, ensure};
use crate::huffman::{Match, ODD_258};
use crate::wire::{Cursor, put_size};

#[derive(Default)]
pub struct Corrections {
    /// How many predicted matches to keep, how many to drop, and how many to insert.
    pub edits: Vec<u8>,
    /// The place and length of each match to insert.
    pub inserts: Vec<u8>,
    pub distances: Vec<u8>,
}

impl Corrections {
    pub fn between(mut predicted: &[Match], mut real: &[Match]) -> Self {
        let (mut all, mut end) = (Self::default(), 0);
        while !predicted.is_empty() || !real.is_empty() {
            let keep = predicted.iter().zip(real).take_while(|(a, b)| a == b).count();
            end = real[..keep].last().map_or(end, |last| last.end());
            (predicted, real) = (&predicted[keep..], &real[keep..]);
            let (mut drop, mut insert) = (0, 0);
            loop {
                match (predicted.get(drop), real.get(insert)) {
                    (a, b) if a == b => break,
                    (Some(a), b) if b.is_none_or(|b| a.at <= b.at) => drop += 1,
                    _ => insert += 1,
                }
            }
            if drop + insert > 0 {
                [keep, drop, insert].into_iter().for_each(|count| put_size(&mut all.edits, count));
            }
            for found in &real[..insert] {
                put_size(&mut all.inserts, found.start() - end);
                put_size(&mut all.inserts, usize::from(found.length) - 3);
                all.distances.extend((found.distance - 1).to_be_bytes());
                end = found.end();
            }
            (predicted, real) = (&predicted[drop..], &real[insert..]);
        }
        all
    }

    pub fn size(&self) -> usize {
        self.edits.len() + self.inserts.len() + self.distances.len()
    }

    /// Reads the edits of a frame of `length` bytes.
    fn walk(&self, length: usize, mut take: impl FnMut(Edit) -> Result<(), PatchError>) -> Result<(), PatchError> {
        const BAD: &str = "a correction is out of range";
        let (mut edits, mut inserts) = (Cursor(&self.edits), Cursor(&self.inserts));
        let mut distances = Cursor(&self.distances);
        while !edits.is_empty() {
            let (keep, drop) = (edits.up_to(length / 3, BAD)?, edits.up_to(length / 3, BAD)?);
            let insert = edits.up_to(length / 3, BAD)?;
            ensure(drop + insert > 0, "a correction changes nothing")?;
            take(Edit::Pass { keep, drop })?;
            for _ in 0..insert {
                let (gap, length) = (inserts.up_to(length, BAD)?, 3 + inserts.up_to(usize::from(ODD_258) - 3, BAD)?);
                let distance = 1 + usize::from(u16::from_be_bytes([distances.byte()?, distances.byte()?]));
                ensure(distance <= 32 << 10, BAD)?;
                take(Edit::Insert { gap, length, distance })?;
            }
        }
        inserts.finish().and(distances.finish())
    }

    /// What can be checked with no prediction.
    pub fn check(&self, length: usize) -> Result<(), PatchError> {
        self.walk(length, |_| Ok(()))
    }

    /// The matches that result are in order, do not overlap, and lie within the frame's `length` bytes.
    pub fn apply(&self, mut predicted: &[Match], length: usize) -> Result<Vec<Match>, PatchError> {
        const MISFIT: &str = "the corrections do not fit the prediction";
        let mut real = Vec::with_capacity(predicted.len());
        let end = |real: &[Match]| real.last().map_or(0, |last| last.end());
        let extend = |real: &mut Vec<Match>, more: &[Match]| {
            ensure(more.first().is_none_or(|first| first.start() >= end(real)), MISFIT)?;
            real.extend_from_slice(more);
            ensure(end(real) <= length, MISFIT)
        };
        self.walk(length, |edit| match edit {
            Edit::Pass { keep, drop } => {
                extend(&mut real, &predicted.split_off(..keep + drop).ok_or(PatchError::Invalid(MISFIT))?[..keep])
            }
            Edit::Insert { gap, length, distance } => {
                let found = Match::new(end(&real) + gap, length, distance);
                extend(&mut real, &[found])
            }
        })?;
        extend(&mut real, predicted)?;
        Ok(real)
    }
}

enum Edit {
    Pass { keep: usize, drop: usize },
    Insert { gap: usize, length: usize, distance: usize },
}
