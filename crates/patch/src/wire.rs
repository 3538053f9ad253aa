//! Numbers as a patch stores them, and comparisons of bytes.

use crate::error::{PatchError, ensure};

pub fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub fn put_size(out: &mut Vec<u8>, size: usize) {
    put(out, size as u64);
}

pub fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

pub fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

/// Unsigned LEB128 of up to 56 bits, so that sums of a few numbers cannot overflow.
pub fn number(mut next: impl FnMut() -> Result<u8, PatchError>) -> Result<u64, PatchError> {
    let mut number = 0;
    for shift in (0..56).step_by(7) {
        let byte = next()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(PatchError::Invalid("a number is too long"))
}

/// What is left to read of a section.
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], PatchError> {
        self.0.split_off(..count).ok_or(PatchError::Invalid("a section ends early"))
    }

    pub fn byte(&mut self) -> Result<u8, PatchError> {
        Ok(self.bytes(1)?[0])
    }

    pub fn number(&mut self) -> Result<u64, PatchError> {
        number(|| self.byte())
    }

    pub fn up_to(&mut self, max: usize, otherwise: &'static str) -> Result<usize, PatchError> {
        let number = self.number()?;
        ensure(number <= max as u64, otherwise)?;
        Ok(number as usize)
    }

    pub fn finish(self) -> Result<(), PatchError> {
        ensure(self.is_empty(), "a section has bytes left over")
    }
}

/// Little-endian. Bytes past the end count as zeros.
#[inline(always)]
pub fn load64(bytes: &[u8], at: usize) -> u64 {
    #[cold]
    fn padded(bytes: &[u8], at: usize) -> u64 {
        bytes.iter().skip(at).rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
    }
    match bytes.get(at..at + 8).and_then(|word| word.try_into().ok()) {
        Some(word) => u64::from_le_bytes(word),
        None => padded(bytes, at),
    }
}

#[inline(always)]
pub fn load32(bytes: &[u8], at: usize) -> u32 {
    match bytes.get(at..at + 4).and_then(|word| word.try_into().ok()) {
        Some(word) => u32::from_le_bytes(word),
        None => load64(bytes, at) as u32,
    }
}

#[inline]
pub fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let mut equal = 0;
    for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
        let difference = u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b);
        if difference != 0 {
            return equal + difference.trailing_zeros() as usize / 8;
        }
        equal += 8;
    }
    equal + a[equal..].iter().zip(&b[equal..]).take_while(|(a, b)| a == b).count()
}
