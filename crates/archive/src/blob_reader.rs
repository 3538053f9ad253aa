//! Streaming one blob out of the volumes, across its parts.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ferry_oci::Hasher;

use crate::piece::{Flaw, PieceReader};
use crate::report::VolumeName;
use crate::shelf::Shelf;

/// What an archive and its readers have in common.
pub struct Shared {
    pub shelf: Shelf,
    /// For each item, whether it was right when it was last read whole.
    pub proven: Vec<AtomicBool>,
}

impl Shared {
    pub fn name(&self, volume: u32) -> VolumeName {
        VolumeName { set: self.shelf.layout.set(), volume, volumes: self.shelf.layout.volume_count() }
    }
}

/// Content from the volumes. Damage is an `InvalidData` error that names the volume.
pub struct BlobReader {
    shared: Arc<Shared>,
    item: usize,
    position: u64,
    /// The piece being read, and where it starts in the item.
    piece: (usize, u64),
    reader: Option<PieceReader>,
    /// Only content that is read from its start can be proven.
    hasher: Option<Hasher>,
    /// Given again by every later read, which could otherwise pass for the end.
    flaw: Option<Flaw>,
}

impl BlobReader {
    pub(crate) fn new(shared: &Arc<Shared>, item: usize, position: u64) -> Self {
        let hasher = (position == 0).then(|| Hasher::new(shared.shelf.layout.items[item].digest.algorithm()));
        Self { shared: shared.clone(), item, position, piece: (0, 0), reader: None, hasher, flaw: None }
    }

    fn read_on(&mut self, buffer: &mut [u8]) -> Result<usize, Flaw> {
        let shelf = &self.shared.shelf;
        let (item, pieces) = (&shelf.layout.items[self.item], shelf.layout.pieces(self.item));
        let (index, start) = &mut self.piece;
        while *index + 1 < pieces.len() && self.position >= *start + pieces[*index].size {
            (*index, *start, self.reader) = (*index + 1, *start + pieces[*index].size, None);
        }
        let mut reader = match self.reader.take() {
            Some(reader) => reader,
            None => {
                let mut reader = PieceReader::open(shelf.file(pieces[*index].volume), item, &pieces[*index])?;
                reader.skip((self.position - *start).min(item.size));
                reader
            }
        };
        let length = reader.read(buffer)?;
        self.position += length as u64;
        if let Some(hasher) = &mut self.hasher {
            hasher.update(&buffer[..length]);
            if self.position == item.size {
                if hasher.clone().finish() != item.digest {
                    return Err(if pieces.len() == 1 { Flaw::Content } else { Flaw::SomePart });
                }
                self.shared.proven[self.item].store(true, Relaxed);
                self.hasher = None;
            }
        }
        self.reader = Some(reader);
        Ok(length)
    }
}

impl Read for BlobReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.flaw.clone().map_or_else(|| self.read_on(buffer), Err).map_err(|flaw| {
            self.flaw = Some(flaw.clone());
            self.shared.proven[self.item].store(false, Relaxed);
            let layout = &self.shared.shelf.layout;
            let volume = self.shared.name(layout.pieces(self.item)[self.piece.0].volume);
            io::Error::new(ErrorKind::InvalidData, format!("in {volume}, `{}` {flaw}", layout.items[self.item].path()))
        })
    }
}
