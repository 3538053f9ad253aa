//! Finds places in the bases by content, in bounded memory: the larger the bases, the fewer places it knows.

use std::io;

use crate::base::Source;
use crate::wire::{load32, load64};

/// The number of bytes that a place is known by.
pub const KEY: usize = 12;
/// An entry has a sample's number in these low bits, and more of its hash in the others. That makes 128 MiB at most.
const SAMPLE_BITS: u32 = 25;
const MIN_STRIDE: u64 = 4;
const WAYS: usize = 8;

pub struct Index {
    buckets: Vec<[u32; WAYS]>,
    stride: u64,
}

#[inline(always)]
fn hash(bytes: &[u8], at: usize) -> u64 {
    let first = load64(bytes, at).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (first.rotate_left(32) ^ u64::from(load32(bytes, at + 8))).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

impl Index {
    pub fn new(source: Source) -> io::Result<Self> {
        let size = source.size();
        let stride = size.div_ceil((1 << SAMPLE_BITS) - 2).max(MIN_STRIDE);
        let mut index = Self { buckets: vec![[0; WAYS]; (size / stride) as usize / WAYS + 1], stride };
        let step = ((1 << 20) / stride + 1) * stride;
        let (mut buffer, mut sample) = (vec![0; step.min(size) as usize + KEY], 0);
        for start in (0..size).step_by(step as usize) {
            source.read(start, &mut buffer)?;
            for at in (0..step.min(size - start) as usize).step_by(stride as usize) {
                sample += 1;
                index.insert(hash(&buffer, at), sample);
            }
        }
        Ok(index)
    }

    #[inline(always)]
    fn locate(&self, hash: u64) -> (usize, u32) {
        ((((hash >> 32) * self.buckets.len() as u64) >> 32) as usize, hash as u32 >> SAMPLE_BITS)
    }

    #[inline(always)]
    fn insert(&mut self, hash: u64, sample: u32) {
        let (bucket, check) = self.locate(hash);
        let old = self.buckets[bucket];
        self.buckets[bucket] =
            std::array::from_fn(|way| if way == 0 { check << SAMPLE_BITS | sample } else { old[way - 1] });
    }

    /// Touches the buckets of these positions. The waits for memory then overlap, where look-ups would wait in turn.
    pub fn prefetch(&self, bytes: &[u8], positions: impl Iterator<Item = usize>) {
        let firsts = positions.map(|at| self.buckets[self.locate(hash(bytes, at)).0][0]);
        std::hint::black_box(firsts.fold(0, |all, entry| all ^ entry));
    }

    /// Places that may have the same [`KEY`] bytes as `bytes` has at `at`.
    #[inline(always)]
    pub fn candidates(&self, bytes: &[u8], at: usize) -> impl Iterator<Item = u64> + use<> {
        let ((bucket, check), stride) = (self.locate(hash(bytes, at)), self.stride);
        let entries =
            self.buckets[bucket].into_iter().filter(move |&entry| entry >> SAMPLE_BITS == check && entry != 0);
        entries.map(move |entry| u64::from(entry % (1 << SAMPLE_BITS) - 1) * stride)
    }
}

const PAGE: usize = 4096;
const PAGES: usize = 16 << 10;

/// Keeps up to 64 MiB of the bases, for the many small reads of a search.
pub struct Cache<'a> {
    source: Source<'a>,
    size: u64,
    numbers: Vec<u64>,
    pages: Vec<u8>,
}

impl<'a> Cache<'a> {
    pub fn new(source: Source<'a>) -> Self {
        let size = source.size();
        let count = size.div_ceil(PAGE as u64).min(PAGES as u64) as usize;
        Self { source, size, numbers: vec![u64::MAX; count], pages: vec![0; count * PAGE] }
    }

    /// The bytes from `at` to the end of its page. None, if it lies outside the bases.
    #[inline]
    pub fn page_from(&mut self, at: i64) -> io::Result<&[u8]> {
        let at = at as u64;
        if at >= self.size {
            return Ok(&[]);
        }
        let number = at / PAGE as u64;
        let (slot, start) = (number as usize % PAGES, number * PAGE as u64);
        let page = &mut self.pages[slot * PAGE..][..(self.size - start).min(PAGE as u64) as usize];
        if self.numbers[slot] != number {
            self.source.read(start, page)?;
            self.numbers[slot] = number;
        }
        Ok(&page[(at - start) as usize..])
    }
}
