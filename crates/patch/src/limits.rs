//! The limits of the format. With them a reader's memory is bounded, and its time is linear in the blob's size.

pub const MAX_BASES: usize = 16;
/// The most that a blob or a base may unpack to.
pub const MAX_UNPACKED_BYTES: u64 = 64 << 30;
/// See [`max_unpacked`].
pub const MAX_EXPANSION: u64 = 100;
/// The most unpacked content in one frame.
pub const MAX_FRAME_BYTES: usize = 16 << 20;
/// Each frame but the last has this much content or [`MAX_FRAME_RECORDS`], since a frame has a fixed cost.
pub const MIN_FRAME_BYTES: usize = 64 << 10;
pub const MAX_FRAME_RECORDS: usize = 8192;

/// The most that a blob of `size` bytes may unpack to, as a layer or as a base.
pub fn max_unpacked(size: u64) -> u64 {
    size.saturating_mul(MAX_EXPANSION).saturating_add(16 << 20).min(MAX_UNPACKED_BYTES)
}

/// The most that a frame's sections hold together. Each is decompressed into its own buffer, with no other window.
pub const fn max_section_bytes(content: usize, records: usize) -> usize {
    6 * content + 1024 * records
}
