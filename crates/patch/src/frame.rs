//! The outer layout of a patch: a header, then frames of compressed sections.

use std::io::{self, BufReader, ErrorKind, Read, Write};

use crate::content::Content;
use crate::corrections::Corrections;
use crate::error::{PatchError, ensure};
use crate::limits::*;
use crate::predict::Model;
use crate::record::{Record, RecordReader, StoredTable};
use crate::wire::{Cursor, number, put, put_size};

const MAGIC: &[u8] = b"ferry-patch";
const VERSION: u8 = 1;
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

pub fn write_header(size: u64, base_sizes: &[u64], out: &mut dyn Write) -> io::Result<()> {
    let mut header = [MAGIC, &[VERSION]].concat();
    put(&mut header, size);
    put_size(&mut header, base_sizes.len());
    base_sizes.iter().for_each(|&size| put(&mut header, size));
    out.write_all(&header)
}

pub fn write_end(out: &mut dyn Write) -> io::Result<()> {
    out.write_all(&[0])
}

/// `R` is the records: written out for the writer, and parsed for the reader.
pub struct Frame<R> {
    pub count: usize,
    pub length: usize,
    pub model: Model,
    pub content: Content,
    pub records: R,
    pub corrections: Corrections,
}

impl Frame<Vec<u8>> {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Content { copies, literals, gaps, differences } = &self.content;
        let Corrections { edits, inserts, distances } = &self.corrections;
        let mut bytes = Vec::new();
        put_size(&mut bytes, self.count);
        put_size(&mut bytes, self.length);
        bytes.push(self.model.number());
        for section in [copies, literals, gaps, differences, &self.records, edits, inserts, distances] {
            // The slow level is worth its time only where there is little to compress.
            let level = if section.len() <= self.length / 8 { 19 } else { 9 };
            let packed = if section.is_empty() { Vec::new() } else { zstd::bulk::compress(section, level)? };
            let stored = if packed.len() < section.len() { &packed } else { section };
            put_size(&mut bytes, section.len());
            put_size(&mut bytes, stored.len());
            bytes.extend_from_slice(stored);
        }
        out.write_all(&bytes)
    }
}

/// Reads frames, and holds them to the limits.
pub struct FrameReader<R> {
    input: BufReader<R>,
    records: RecordReader,
    allowance: u64,
    was_short: bool,
    pub base_sizes: Vec<u64>,
}

const TRUNCATED: PatchError = PatchError::Invalid("it ends early");

impl<R: Read> FrameReader<R> {
    pub fn new(patch: R, size: u64) -> Result<Self, PatchError> {
        let mut reader = Self {
            input: BufReader::new(patch),
            records: RecordReader::default(),
            allowance: max_unpacked(size),
            was_short: false,
            base_sizes: Vec::new(),
        };
        ensure(reader.bytes(MAGIC.len())? == MAGIC, "it does not start as a patch does")?;
        match reader.byte()? {
            VERSION => {}
            other => return Err(PatchError::Version(other)),
        }
        ensure(reader.number()? == size, "it is for a blob of another size")?;
        for _ in 0..reader.up_to(MAX_BASES, "it has too many bases")? {
            let size = reader.number()?;
            ensure(size <= MAX_UNPACKED_BYTES, "a base is too large")?;
            reader.base_sizes.push(size);
        }
        Ok(reader)
    }

    fn byte(&mut self) -> Result<u8, PatchError> {
        let mut byte = [0];
        match self.input.read_exact(&mut byte) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(TRUNCATED),
            result => Ok(result.map(|()| byte[0])?),
        }
    }

    fn bytes(&mut self, count: usize) -> Result<Vec<u8>, PatchError> {
        let mut bytes = Vec::new();
        if self.input.by_ref().take(count as u64).read_to_end(&mut bytes)? < count { Err(TRUNCATED) } else { Ok(bytes) }
    }

    fn number(&mut self) -> Result<u64, PatchError> {
        number(|| self.byte())
    }

    fn up_to(&mut self, max: usize, otherwise: &'static str) -> Result<usize, PatchError> {
        let number = self.number()?;
        ensure(number <= max as u64, otherwise).map(|()| number as usize)
    }

    fn section(&mut self, room: &mut usize) -> Result<Vec<u8>, PatchError> {
        let size = self.up_to(*room, "a frame's sections are too large")?;
        *room -= size;
        let stored = self.up_to(size, "a section is larger compressed than plain")?;
        let stored = self.bytes(stored)?;
        if stored.len() == size {
            return Ok(stored);
        }
        let is_one_frame =
            stored.starts_with(&ZSTD_MAGIC) && zstd::zstd_safe::find_frame_compressed_size(&stored) == Ok(stored.len());
        let plain = is_one_frame.then(|| zstd::bulk::decompress(&stored, size).ok()).flatten();
        plain.filter(|plain| plain.len() == size).ok_or(PatchError::Invalid("a section does not decompress"))
    }

    pub fn next(&mut self) -> Result<Option<Frame<Vec<Record<StoredTable>>>>, PatchError> {
        let count = self.up_to(MAX_FRAME_RECORDS, "a frame has too many records")?;
        if count == 0 {
            ensure(!self.records.is_in_stream, "it ends inside a deflate stream")?;
            ensure(self.input.by_ref().take(1).read_to_end(&mut Vec::new())? == 0, "bytes follow its end")?;
            return Ok(None);
        }
        let length = self.up_to(MAX_FRAME_BYTES, "a frame is too large")?;
        ensure(!self.was_short, "a frame before the last is too small")?;
        self.was_short = length < MIN_FRAME_BYTES && count < MAX_FRAME_RECORDS;
        self.allowance = (self.allowance.checked_sub(length as u64))
            .ok_or(PatchError::Invalid("it unpacks to more than the limit for a blob of this size"))?;
        let model = Model::from_number(self.byte()?).ok_or(PatchError::Invalid("a predictor is unknown"))?;

        let mut room = max_section_bytes(length, count);
        let mut section = || self.section(&mut room);
        let content = Content { copies: section()?, literals: section()?, gaps: section()?, differences: section()? };
        let listed = section()?;
        let corrections = Corrections { edits: section()?, inserts: section()?, distances: section()? };

        let (mut listed, mut records, mut left) = (Cursor(&listed), Vec::new(), length);
        for _ in 0..count {
            let record = self.records.read(&mut listed, left)?;
            left -= record.length;
            records.push(record);
        }
        ensure(left == 0, "the records are shorter than their frame")?;
        listed.finish()?;
        Ok(Some(Frame { count, length, model, content, records, corrections }))
    }
}
