//! Tells from their first bytes which blobs resemble each other.

use crate::inflate::Unpacker;

/// The smallest hashes of each kind stand for all of them.
const KEPT: usize = 256;
const TAR_BLOCK: usize = 512;

/// A summary of a blob's head, of at most 2 KiB. It is no part of the format.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sketch {
    names: Vec<u32>,
    content: Vec<u32>,
}

impl Sketch {
    /// How many bytes of a blob, as stored, a sketch looks at.
    pub const HEAD: usize = 256 << 10;

    pub fn of(head: &[u8]) -> Self {
        let head = &head[..head.len().min(Self::HEAD)];
        let mut unpacker = Unpacker::new(head, head.len() as u64);
        // A head ends early, and what came before that is enough.
        let _ = unpacker.advance();
        Self { names: smallest(names(unpacker.content())), content: smallest(samples(unpacker.content())) }
    }

    /// From 0, for blobs that share nothing, to 1000.
    pub fn resemblance(&self, other: &Self) -> u32 {
        let (names, content) = (shared(&self.names, &other.names), shared(&self.content, &other.content));
        // Any two executables or licences share a little.
        let content = if content < 20 { 0 } else { content };
        if self.names.is_empty() && other.names.is_empty() { content } else { (names + content) / 2 }
    }
}

fn mix(value: u64) -> u64 {
    let value = value.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (value ^ value >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

/// Hashes of the names of a tar's regular files, without digits and dots, in which versions differ.
fn names(content: &[u8]) -> Vec<u32> {
    let starts = memchr::memmem::find_iter(content, b"ustar").filter_map(|magic| magic.checked_sub(257));
    let headers = starts.filter_map(|start| content.get(start..start + TAR_BLOCK));
    let hash = |header: &[u8]| {
        let name = header[..100].iter().take_while(|&&byte| byte != 0);
        let letters = name.filter(|byte| byte.is_ascii_alphabetic() || !byte.is_ascii());
        (letters.fold(1, |hash, &byte| mix(hash ^ u64::from(byte))) >> 32) as u32
    };
    headers.filter(|header| matches!(header[156], b'0' | 0)).map(hash).collect()
}

/// Hashes of runs of 16 bytes, which are short enough to fit between the addresses that change in an executable.
fn samples(content: &[u8]) -> Vec<u32> {
    let runs = content.array_windows::<16>().map(|run| u128::from_le_bytes(*run));
    let hashes = runs.map(|run| (mix(mix(run as u64 ^ 1) ^ (run >> 64) as u64) >> 32) as u32);
    // Only the smallest are kept, so most need no sorting.
    let bound = u64::from(u32::MAX) * 64 * KEPT as u64 / content.len().max(1) as u64;
    hashes.filter(|&hash| u64::from(hash) <= bound).collect()
}

fn smallest(mut hashes: Vec<u32>) -> Vec<u32> {
    hashes.sort_unstable();
    hashes.dedup();
    hashes[..hashes.len().min(KEPT)].to_vec()
}

/// The Jaccard index in thousandths, estimated from the smallest hashes of the union.
fn shared(mut a: &[u32], mut b: &[u32]) -> u32 {
    let (mut both, mut either) = (0, 0);
    while either < KEPT as u32
        && let Some(least) = a.first().into_iter().chain(b.first()).min()
    {
        let (in_a, in_b) = (a.first() == Some(least), b.first() == Some(least));
        (a, b) = (&a[usize::from(in_a)..], &b[usize::from(in_b)..]);
        both += u32::from(in_a && in_b);
        either += 1;
    }
    1000 * both / either.max(1)
}
