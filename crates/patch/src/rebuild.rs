//! Reads a patch, which is untrusted.

use std::io::{Read, Write};

use crate::base::{Base, Source};
use crate::deflate::Packer;
use crate::error::{PatchError, ensure};
use crate::frame::FrameReader;
use crate::predict::Predictor;
use crate::record::spans;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// The unpacked size of each base, in order.
    pub base_sizes: Vec<u64>,
    /// The unpacked size of the blob.
    pub unpacked: u64,
    /// The predictors in use, by their numbers in the specification.
    pub predictors: Vec<u8>,
}

/// Checks all that needs no bases. A patch that passes may still fail to rebuild, or give other bytes.
pub fn inspect(patch: impl Read, size: u64) -> Result<Summary, PatchError> {
    let mut reader = FrameReader::new(patch, size)?;
    let mut summary = Summary { base_sizes: reader.base_sizes.clone(), unpacked: 0, predictors: Vec::new() };
    let mut records = 0;
    while let Some(frame) = reader.next()? {
        frame.content.check(frame.length, summary.base_sizes.iter().sum())?;
        frame.corrections.check(frame.length)?;
        // Each record writes at least one bit.
        records += frame.count as u64;
        ensure(records / 8 <= size, TOO_LONG)?;
        summary.unpacked += frame.length as u64;
        if !summary.predictors.contains(&frame.model.number()) {
            summary.predictors.push(frame.model.number());
        }
    }
    Ok(summary)
}

const TOO_LONG: &str = "it gives more bytes than the blob has";

/// Writes exactly `size` bytes, or fails with no more than that written. The caller must check their digest.
/// `bases` are those that [`make`](crate::make) had, in the same order.
pub fn rebuild(patch: impl Read, bases: &[&Base], size: u64, out: &mut dyn Write) -> Result<(), PatchError> {
    rebuild_from(&mut { patch }, bases, size, out)
}

/// Not generic, so that it is compiled here, with this crate's optimisation.
fn rebuild_from(patch: &mut dyn Read, bases: &[&Base], size: u64, out: &mut dyn Write) -> Result<(), PatchError> {
    let mut reader = FrameReader::new(patch, size)?;
    let found: Vec<u64> = bases.iter().map(|base| base.size()).collect();
    if found != reader.base_sizes {
        return Err(PatchError::WrongBases { expected: reader.base_sizes, found });
    }
    let (mut packer, mut kept, mut left) = (Packer::default(), None::<Predictor>, size);
    while let Some(frame) = reader.next()? {
        let content = frame.content.restore(frame.length, Source(bases))?;
        kept.take_if(|predictor| predictor.model != frame.model);
        let predicted = kept.get_or_insert_with(|| Predictor::new(frame.model)).predict(&frame.records, &content, 0);
        let matches = frame.corrections.apply(&predicted, frame.length)?;
        for (record, span) in spans(&frame.records, &content, &matches) {
            packer.write(record, span)?;
        }
        left = left.checked_sub(packer.out.bytes.len() as u64).ok_or(PatchError::Invalid(TOO_LONG))?;
        out.write_all(&packer.out.bytes)?;
        packer.out.bytes.clear();
    }
    ensure(left == 0, "it gives fewer bytes than the blob has")
}
