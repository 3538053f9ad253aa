//! Reading entries from volume files, and noticing what is wrong with them.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

use ferry_oci::Hasher;
use serde::Serialize;

use crate::entry;
use crate::layout::Piece;
use crate::table::Item;

/// Fits a core's cache, so that hashing does not wait for memory.
const CHUNK_BYTES: u64 = 256 << 10;

/// What is wrong at one place in a volume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(rename_all = "camelCase", tag = "flaw", content = "detail")]
pub enum Flaw {
    #[error("is not there")]
    Absent,
    #[error("has a damaged tar header")]
    Header,
    #[error("has wrong bytes")]
    Content,
    /// The whole is wrong, though each part agrees with its own checksum.
    #[error("has wrong bytes, here or in another of its parts")]
    SomePart,
    #[error("is followed by damaged padding")]
    Padding,
    #[error("is cut off")]
    Short,
    #[error("was never written: the volume, or the copying of it, is unfinished")]
    Unfinished,
    #[error("has {found} bytes instead of {expected}")]
    Length { expected: u64, found: u64 },
    #[error("cannot be read: {0}")]
    Unreadable(String),
}

impl From<io::Error> for Flaw {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::UnexpectedEof { Self::Short } else { Self::Unreadable(error.to_string()) }
    }
}

pub fn read_at(file: &File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

pub fn buffer_for(size: u64) -> Vec<u8> {
    vec![0; size.clamp(1, CHUNK_BYTES) as usize]
}

/// The content of one entry, whose header and padding are right.
pub struct PieceReader {
    file: File,
    position: u64,
    end: u64,
    /// For a part that is read from its start: the checksum so far, and the one in its name.
    crc: Option<(crc32fast::Hasher, u32)>,
}

impl PieceReader {
    pub fn open(volume: Option<&Path>, item: &Item, piece: &Piece) -> Result<Self, Flaw> {
        let file = File::open(volume.ok_or(Flaw::Absent)?)?;
        let header = read_at(&file, piece.offset, piece.content - piece.offset)?;
        let crc = piece.part.map(|_| entry::stated_crc(&item.path(), &header).ok_or(Flaw::Header)).transpose()?;
        if header != piece.header(item, crc.unwrap_or_default()) {
            return Err(Flaw::Header);
        }
        let padding = piece.padding();
        if read_at(&file, padding.start, padding.end - padding.start)?.iter().any(|&byte| byte != 0) {
            return Err(Flaw::Padding);
        }
        let crc = crc.map(|stated| (crc32fast::Hasher::new(), stated));
        Ok(Self { file, position: piece.content, end: padding.start, crc })
    }

    pub fn skip(&mut self, bytes: u64) {
        if bytes > 0 {
            (self.position, self.crc) = (self.end.min(self.position + bytes), None);
        }
    }

    /// Gives 0 at the end.
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Flaw> {
        let length = (self.end - self.position).min(buffer.len() as u64);
        let buffer = &mut buffer[..length as usize];
        self.file.read_exact_at(buffer, self.position)?;
        self.position += length;
        if let Some((crc, stated)) = &mut self.crc {
            crc.update(buffer);
            if self.position == self.end && crc.clone().finalize() != *stated {
                return Err(Flaw::Content);
            }
        }
        Ok(buffer.len())
    }
}

/// The flaws of an item, each with its piece.
pub type Flaws = Vec<(Piece, Flaw)>;

/// Reads a whole item into `sink`, going on past flaws to find them all. With none, it has the right digest.
pub fn read_item<'a>(
    item: &Item,
    pieces: &[Piece],
    volume: impl Fn(u32) -> Option<&'a Path>,
    mut sink: impl FnMut(&[u8]),
) -> Flaws {
    let (mut hasher, mut buffer) = (Hasher::new(item.digest.algorithm()), buffer_for(item.size));
    let mut read = |piece: &Piece| {
        let mut reader = PieceReader::open(volume(piece.volume), item, piece)?;
        while let length @ 1.. = reader.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
            sink(&buffer[..length]);
        }
        Ok(())
    };
    let flaws: Flaws = pieces.iter().filter_map(|piece| Some((*piece, read(piece).err()?))).collect();
    if !flaws.is_empty() || hasher.finish() == item.digest {
        return flaws;
    }
    let flaw = if pieces.len() == 1 { Flaw::Content } else { Flaw::SomePart };
    pieces.iter().map(|piece| (*piece, flaw.clone())).collect()
}
