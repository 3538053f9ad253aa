//! Records, which divide a frame's content into raw bytes and deflate blocks.

use crate::deflate::{BitWriter, predict_lengths, predict_precode, write_table};
use crate::error::{PatchError, ensure};
use crate::huffman::{Lengths, Match};
use crate::inflate::BitReader;
use crate::predict::CHUNK;
use crate::wire::{Cursor, put_size};

/// `T` is a dynamic block's header: a [`Table`] as the blob has it, or a [`StoredTable`] as the patch has it.
pub struct Record<T> {
    pub kind: Kind<T>,
    pub length: usize,
    pub end: End,
}

pub enum Kind<T> {
    /// Bytes outside any deflate stream.
    Raw,
    Stored {
        padding: u8,
    },
    Fixed {
        is_final: bool,
    },
    Dynamic {
        is_final: bool,
        table: Box<T>,
    },
    /// More of the block that the record before left open.
    Continued,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Open,
    Closed,
    /// The stream's final block ends, and `padding` fills the byte.
    Stream {
        padding: u8,
    },
}

#[derive(Clone)]
pub struct Table {
    pub lengths: Lengths,
    pub precode: [u8; 19],
    pub bits: BitWriter,
}

pub enum StoredTable {
    Verbatim(Box<Table>),
    Predicted {
        listing: Listing,
        /// The code was made for the block's first chunk and then kept, as klauspost's encoder does.
        first_chunk: bool,
        /// The index and the true value of each length that the prediction gets wrong.
        changes: Vec<(usize, u8)>,
    },
}

/// How a header lists its code lengths.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    /// A run may go on from the literal lengths into the distance lengths, as in Go.
    Joined,
    /// It may not, as in zlib.
    Apart,
    /// Joined, and with the zeros at each end, as in older versions of klauspost's encoder.
    Full,
}

const LISTINGS: [Listing; 3] = [Listing::Joined, Listing::Apart, Listing::Full];

/// Indexes of `changes` run through the literal lengths, the distance lengths and the precode's.
const DISTANCES: usize = 288;
const PRECODES: usize = DISTANCES + 32;
const LENGTHS: usize = PRECODES + 19;
const VERBATIM: u8 = 6;
const MAX_VERBATIM_BYTES: usize = 600;

/// A block's part of a frame.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    /// The frame's content, up to the end of the block.
    pub content: &'a [u8],
    pub start: usize,
    pub matches: &'a [Match],
}

/// Pairs each record with its content and the matches that start in it.
pub fn spans<'a, T>(
    records: &'a [Record<T>],
    content: &'a [u8],
    mut matches: &'a [Match],
) -> impl Iterator<Item = (&'a Record<T>, Span<'a>)> {
    let mut end = 0;
    records.iter().map(move |record| {
        let start = end;
        end += record.length;
        let own;
        (own, matches) = matches.split_at(matches.partition_point(|it| it.start() < end));
        (record, Span { content: &content[..end], start, matches: own })
    })
}

impl StoredTable {
    fn of(table: &Table, span: Span) -> Self {
        let writes = |listing| write_table(&table.lengths, &table.precode, listing).as_ref() == Some(&table.bits);
        let Some(listing) = LISTINGS.into_iter().find(|&it| writes(it)) else {
            return Self::Verbatim(Box::new(table.clone()));
        };
        let precode = predict_precode(&table.lengths, listing);
        let changes = |first_chunk| {
            let predicted = predict_lengths(span, first_chunk);
            let predicted = predicted.literal.iter().chain(&predicted.distance).chain(&precode);
            let real = table.lengths.literal.iter().chain(&table.lengths.distance).chain(&table.precode);
            let wrong = predicted.zip(real).enumerate().filter(|(_, (predicted, real))| predicted != real);
            (wrong.map(|(index, (_, &real))| (index, real)).collect::<Vec<_>>(), first_chunk)
        };
        let mut best = changes(false);
        if span.content.len() - span.start > CHUNK && best.0.len() > 1 {
            best = std::cmp::min_by_key(best, changes(true), |(changes, _)| changes.len());
        }
        Self::Predicted { listing, first_chunk: best.1, changes: best.0 }
    }

    pub fn restore(&self, span: Span) -> Result<Table, PatchError> {
        let (listing, first_chunk, changes) = match self {
            Self::Verbatim(table) => return Ok(Table::clone(table)),
            Self::Predicted { listing, first_chunk, changes } => (*listing, *first_chunk, changes),
        };
        let change = |lengths: &mut [u8], first: usize| {
            let own = first..first + lengths.len();
            changes.iter().filter(|(at, _)| own.contains(at)).for_each(|&(at, real)| lengths[at - first] = real);
        };
        let mut lengths = predict_lengths(span, first_chunk);
        change(&mut lengths.literal, 0);
        change(&mut lengths.distance, DISTANCES);
        let mut precode = predict_precode(&lengths, listing);
        change(&mut precode, PRECODES);
        let bits = write_table(&lengths, &precode, listing);
        Ok(Table { bits: bits.ok_or(PatchError::Invalid("a block's header cannot be written"))?, lengths, precode })
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Verbatim(table) => {
                let bytes = table.bits.clone().into_padded();
                out.push(VERBATIM);
                put_size(out, bytes.len());
                out.extend(bytes);
            }
            Self::Predicted { listing, first_chunk, changes } => {
                out.push(2 * *listing as u8 + u8::from(*first_chunk));
                put_size(out, changes.len());
                let mut next = 0;
                for &(index, length) in changes {
                    put_size(out, index - next);
                    out.push(length);
                    next = index + 1;
                }
            }
        }
    }

    fn read(input: &mut Cursor) -> Result<Self, PatchError> {
        const BAD: &str = "a block's header is damaged";
        let form = input.byte()?;
        ensure(form <= VERBATIM, BAD)?;
        if form == VERBATIM {
            let size = input.up_to(MAX_VERBATIM_BYTES, BAD)?;
            let table = BitReader::new(input.bytes(size)?, 0).table();
            return table.map(Box::new).map(Self::Verbatim).map_err(|_| PatchError::Invalid(BAD));
        }
        let (mut changes, mut next) = (Vec::new(), 0);
        for _ in 0..input.up_to(LENGTHS, BAD)? {
            let (index, length) = (next + input.up_to(LENGTHS, BAD)?, input.byte()?);
            ensure(index < LENGTHS && length <= if index < PRECODES { 15 } else { 7 }, BAD)?;
            changes.push((index, length));
            next = index + 1;
        }
        Ok(Self::Predicted { listing: LISTINGS[usize::from(form / 2)], first_chunk: form % 2 == 1, changes })
    }
}

const FINAL: u8 = 8;
const OPEN: u8 = 16;

impl Record<Table> {
    pub fn write(&self, span: Span, out: &mut Vec<u8>) {
        let (kind, is_final) = match self.kind {
            Kind::Raw => (0, false),
            Kind::Stored { .. } => (1, self.end != End::Closed),
            Kind::Fixed { is_final } => (2, is_final),
            Kind::Dynamic { is_final, .. } => (3, is_final),
            Kind::Continued => (4, false),
        };
        out.push(kind | (u8::from(is_final) * FINAL) | (u8::from(self.end == End::Open) * OPEN));
        put_size(out, self.length);
        match &self.kind {
            Kind::Stored { padding } => out.push(*padding),
            Kind::Dynamic { table, .. } => StoredTable::of(table, span).write(out),
            _ => {}
        }
        if let End::Stream { padding } = self.end {
            out.push(padding);
        }
    }
}

/// Reads the records of a patch, and checks that each may follow the one before.
#[derive(Default)]
pub struct RecordReader {
    pub is_in_stream: bool,
    /// Whether the block that is open, if any, is its stream's final one.
    open: Option<bool>,
}

impl RecordReader {
    pub fn read(&mut self, input: &mut Cursor, room: usize) -> Result<Record<StoredTable>, PatchError> {
        let tag = input.byte()?;
        let length = input.up_to(room, "the records are longer than their frame")?;
        let (is_final, is_open) = (tag & FINAL != 0, tag & OPEN != 0);
        let kind = match (tag & !(FINAL | OPEN), self.open) {
            (0, None) if tag == 0 && length > 0 && !self.is_in_stream => {
                return Ok(Record { kind: Kind::Raw, length, end: End::Closed });
            }
            (1, None) if !is_open && length <= 0xffff => Kind::Stored { padding: input.byte()? },
            (2, None) => Kind::Fixed { is_final },
            (3, None) => Kind::Dynamic { is_final, table: Box::new(StoredTable::read(input)?) },
            (4, Some(_)) if !is_final => Kind::Continued,
            _ => return Err(PatchError::Invalid("a record is unknown or out of place")),
        };
        ensure(!is_open || length > 0, "an open block is empty")?;
        let is_final = self.open.unwrap_or(is_final);
        let end = match (is_open, is_final) {
            (true, _) => End::Open,
            (false, false) => End::Closed,
            (false, true) => End::Stream { padding: input.byte()? },
        };
        self.open = is_open.then_some(is_final);
        self.is_in_stream = is_open || !is_final;
        Ok(Record { kind, length, end })
    }
}
