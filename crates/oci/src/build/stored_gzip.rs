//! gzip that does not compress. Every registry and runtime takes it, and no compressor's version can change its bytes.

use std::io::{self, Write};

use super::Layer;
use crate::{Descriptor, Hasher, media_type};

const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const BLOCK_BYTES: usize = u16::MAX as usize;

pub(super) struct StoredGzip<W> {
    out: W,
    block: Vec<u8>,
    crc: flate2::Crc,
    plain: Hasher,
    packed: Hasher,
}

impl<W: Write> StoredGzip<W> {
    pub fn new(out: W) -> Self {
        Self { out, block: Vec::new(), crc: flate2::Crc::new(), plain: Hasher::default(), packed: Hasher::default() }
    }

    fn emit(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.packed.update(bytes);
        self.out.write_all(bytes)
    }

    fn emit_block(&mut self, last: bool) -> io::Result<()> {
        if self.packed.size() == 0 {
            self.emit(&HEADER)?;
        }
        let mut block = std::mem::take(&mut self.block);
        let [low, high] = (block.len() as u16).to_le_bytes();
        self.emit(&[u8::from(last), low, high, !low, !high])?;
        self.emit(&block)?;
        self.crc.update(&block);
        self.plain.update(&block);
        block.clear();
        self.block = block;
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<(Layer, W)> {
        self.emit_block(true)?;
        // gzip keeps the length modulo 2^32.
        self.emit(&[self.crc.sum().to_le_bytes(), (self.plain.size() as u32).to_le_bytes()].concat())?;
        self.out.flush()?;
        let size = self.packed.size();
        let descriptor = Descriptor::new(media_type::OCI_LAYER_GZIP, self.packed.finish(), size);
        Ok((Layer { descriptor, diff_id: self.plain.finish() }, self.out))
    }
}

impl<W: Write> Write for StoredGzip<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(BLOCK_BYTES - self.block.len());
        self.block.extend_from_slice(&bytes[..taken]);
        if self.block.len() == BLOCK_BYTES {
            self.emit_block(false)?;
        }
        Ok(taken)
    }

    /// Keeps the open block: where blocks end must not depend on the caller.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
