//! Streaming one blob into its place. Its tar headers are written last, once its digest is right.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use ferry_oci::Mismatch;
use rustix::fs::Advice;

use crate::WriteError;
use crate::layout::Piece;
use crate::piece::buffer_for;
use crate::shelf::Shelf;
use crate::table::Item;

/// The disk is set to work after this many bytes, so that little is left for the final sync.
const WRITEBACK_BYTES: u64 = 8 << 20;
const LEAST_WRITEBACK_BYTES: u64 = 256 << 10;

/// What a writer and its blob writers have in common.
pub struct Target {
    pub shelf: Shelf,
    /// The parts of a split blob that lie in other volumes are hashed and dropped.
    pub to_write: BTreeSet<u32>,
    pub items: BTreeMap<usize, ItemState>,
}

pub struct ItemState {
    /// How many of its first bytes are in the volumes, as far as is known.
    pub kept: AtomicU64,
    pub done: AtomicBool,
}

impl Target {
    /// Reads the first `length` bytes of an item, whose headers may not be there yet. No chunk spans two pieces.
    pub fn read_back(&self, item: usize, mut length: u64, mut sink: impl FnMut(&[u8])) -> Result<(), WriteError> {
        let mut buffer = buffer_for(length);
        for piece in self.shelf.layout.pieces(item) {
            let (mut position, end) = (piece.content, piece.content + piece.size.min(length));
            let Some(path) = self.shelf.file(piece.volume).filter(|_| length > 0) else { break };
            let file = File::open(path).map_err(WriteError::at(path))?;
            while position < end {
                let chunk = (end - position).min(buffer.len() as u64);
                file.read_exact_at(&mut buffer[..chunk as usize], position).map_err(WriteError::at(path))?;
                sink(&buffer[..chunk as usize]);
                (position, length) = (position + chunk, length - chunk);
            }
        }
        Ok(())
    }

    fn open(&self, volume: u32) -> Result<Option<(File, &Path)>, WriteError> {
        let path = self.shelf.file(volume).filter(|_| self.to_write.contains(&volume));
        path.map(|path| Ok((File::options().write(true).open(path).map_err(WriteError::at(path))?, path))).transpose()
    }
}

/// It does not hash: whoever feeds it must check the digest before [`Self::finish`].
pub struct BlobWriter {
    target: Arc<Target>,
    item: usize,
    offset: u64,
    /// One for each piece that was begun; the last is being written.
    crcs: Vec<crc32fast::Hasher>,
    /// How much of that piece is written, and how much of it was handed to the disk.
    written: u64,
    flushed: u64,
    file: Option<File>,
    /// Whether all that it was given so far can be read back.
    is_stored: bool,
}

impl BlobWriter {
    pub(crate) fn new(target: &Arc<Target>, item: usize, offset: u64) -> Result<Self, WriteError> {
        let crcs = vec![crc32fast::Hasher::new()];
        let mut writer =
            Self { target: target.clone(), item, offset: 0, crcs, written: 0, flushed: 0, file: None, is_stored: true };
        if offset > writer.state().kept.fetch_min(offset, Relaxed) {
            return Err(WriteError::Incomplete(writer.item().digest));
        }
        if target.shelf.layout.pieces(item).len() == 1 {
            (writer.offset, writer.written) = (offset, offset);
        } else {
            target.read_back(item, offset, |bytes| {
                let piece = writer.piece_with_room();
                writer.advance(&piece, bytes);
            })?;
        }
        Ok(writer)
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> Result<(), WriteError> {
        let (Item { digest, size, .. }, found) = (self.item(), self.offset + bytes.len() as u64);
        if found > *size {
            return Err(Mismatch::Size { digest: *digest, expected: *size, found }.into());
        }
        let target = self.target.clone();
        while !bytes.is_empty() {
            let piece = self.piece_with_room();
            let (now, rest) = bytes.split_at((piece.size - self.written).min(bytes.len() as u64) as usize);
            if self.file.is_none() {
                self.file = target.open(piece.volume)?.map(|(file, _)| file);
            }
            match (&self.file, target.shelf.file(piece.volume)) {
                (Some(file), Some(path)) => {
                    file.write_all_at(now, piece.content + self.written).map_err(WriteError::at(path))?;
                }
                _ => self.is_stored = false,
            }
            self.advance(&piece, now);
            self.start_writeback(&piece);
            if self.is_stored {
                self.state().kept.store(self.offset, Relaxed);
            }
            bytes = rest;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(), WriteError> {
        let item = self.item();
        if self.offset != item.size {
            return Err(Mismatch::Size { digest: item.digest, expected: item.size, found: self.offset }.into());
        }
        for (piece, crc) in self.target.shelf.layout.pieces(self.item).iter().zip(&self.crcs) {
            if let Some((file, path)) = self.target.open(piece.volume)? {
                write_frame(&file, item, piece, crc.clone().finalize()).map_err(WriteError::at(path))?;
            }
        }
        self.state().done.store(true, Relaxed);
        Ok(())
    }

    fn item(&self) -> &Item {
        &self.target.shelf.layout.items[self.item]
    }

    fn state(&self) -> &ItemState {
        &self.target.items[&self.item]
    }

    /// Only called while the item lacks bytes, so there is one.
    fn piece_with_room(&mut self) -> Piece {
        let pieces = self.target.shelf.layout.pieces(self.item);
        if self.written == pieces[self.crcs.len() - 1].size {
            self.crcs.push(crc32fast::Hasher::new());
            (self.written, self.flushed, self.file) = (0, 0, None);
        }
        pieces[self.crcs.len() - 1]
    }

    fn advance(&mut self, piece: &Piece, bytes: &[u8]) {
        self.offset += bytes.len() as u64;
        if let Some(crc) = self.crcs.last_mut().filter(|_| piece.part.is_some()) {
            crc.update(bytes);
        }
        self.written += bytes.len() as u64;
    }

    fn start_writeback(&mut self, piece: &Piece) {
        let waiting = self.written - self.flushed;
        let is_due = waiting >= if self.written == piece.size { LEAST_WRITEBACK_BYTES } else { WRITEBACK_BYTES };
        if let Some(file) = self.file.as_ref().filter(|_| is_due) {
            // On Linux this advice starts writing dirty pages without waiting for them. It is only advice.
            let _ = rustix::fs::fadvise(file, piece.content + self.flushed, NonZeroU64::new(waiting), Advice::DontNeed);
            self.flushed = self.written;
        }
    }
}

fn write_frame(file: &File, item: &Item, piece: &Piece, crc: u32) -> io::Result<()> {
    let padding = piece.padding();
    file.write_all_at(&vec![0; (padding.end - padding.start) as usize], padding.start)?;
    file.write_all_at(&piece.header(item, crc), piece.offset)
}
