//! The old blobs that a patch copies from.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::error::MakeError;
use crate::inflate::{FromStart, Unpacker};

/// An old blob, unpacked. Several threads can use one at the same time.
#[derive(Debug)]
pub struct Base {
    file: File,
    size: u64,
}

impl Base {
    /// Unpacks gzip into an unnamed file in `scratch`. Any other blob is used as it is, and so is one whose gzip is
    /// damaged or unpacks to more than [`max_unpacked`](crate::max_unpacked). The file's cursor does not matter.
    pub fn open(blob: File, scratch: &Path) -> io::Result<Self> {
        let size = blob.metadata()?.len();
        match Self::unpack(&blob, size, scratch) {
            Ok(Some(base)) => Ok(base),
            Ok(None) | Err(MakeError::Unpatchable(_)) => Ok(Self { file: blob, size }),
            Err(MakeError::Io(error)) => Err(error),
        }
    }

    fn unpack(blob: &File, size: u64, scratch: &Path) -> Result<Option<Self>, MakeError> {
        let mut unpacker = Unpacker::new(FromStart(blob, 0), size);
        if !unpacker.is_gzip()? {
            return Ok(None);
        }
        let mut base = Self { file: tempfile::tempfile_in(scratch)?, size: 0 };
        while unpacker.advance()? {
            base.file.write_all(unpacker.content())?;
            base.size += unpacker.content().len() as u64;
        }
        Ok(Some(base))
    }

    /// Its unpacked size.
    pub fn size(&self) -> u64 {
        self.size
    }
}

/// The bases of a patch, one after another.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a>(pub &'a [&'a Base]);

impl Source<'_> {
    pub fn size(self) -> u64 {
        self.0.iter().map(|base| base.size).sum()
    }

    /// Leaves alone the part of `buffer` that lies past the end.
    pub fn read(self, mut at: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        for base in self.0 {
            let count = base.size.saturating_sub(at).min(buffer.len() as u64) as usize;
            let part;
            (part, buffer) = buffer.split_at_mut(count);
            base.file.read_exact_at(part, at)?;
            at = at.saturating_sub(base.size);
        }
        Ok(())
    }
}
