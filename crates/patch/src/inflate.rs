//! Unpacks a blob into frames, and keeps every choice that its compressor made.

use std::io::{self, Read};

use crate::deflate::BitWriter;
use crate::error::MakeError;
use crate::huffman::{END_OF_BLOCK, Lengths, Match, ODD_258, PRECODE_ORDER, codes};
use crate::limits::{MAX_FRAME_BYTES, MAX_FRAME_RECORDS, max_unpacked};
use crate::record::{End, Kind, Record, Table};
use crate::wire::load64;

const WINDOW: usize = 32 << 10;
/// A frame ends with the first block that passes this. Only a huge block is cut.
const FRAME_BYTES: usize = MAX_FRAME_BYTES / 2;
/// A longer gzip header does not count as one.
const MAX_GZIP_HEADER: usize = 128 << 10;
const DAMAGED: MakeError = MakeError::Unpatchable("its deflate stream is damaged");
const TRUNCATED: MakeError = MakeError::Unpatchable("its deflate stream ends early");

pub struct BitReader<R> {
    input: R,
    buffer: Vec<u8>,
    /// In bits. It passes the end of `buffer` only where the input ends early.
    at: usize,
    dropped: u64,
    is_drained: bool,
    read_size: usize,
}

impl<R: Read> BitReader<R> {
    pub fn new(input: R, read_size: usize) -> Self {
        Self { input, buffer: Vec::new(), at: 0, dropped: 0, is_drained: false, read_size }
    }

    /// Buffers `bytes` bytes, or all that are left.
    #[inline]
    fn want(&mut self, bytes: usize) -> Result<(), MakeError> {
        if self.at / 8 + bytes > self.buffer.len() { self.fill(bytes) } else { Ok(()) }
    }

    #[cold]
    fn fill(&mut self, bytes: usize) -> Result<(), MakeError> {
        if self.is_drained {
            return self.check();
        }
        self.buffer.drain(..self.at / 8);
        self.dropped += self.at as u64 / 8;
        self.at %= 8;
        let wanted = bytes.max(self.read_size);
        self.is_drained = self.input.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)? < wanted;
        Ok(())
    }

    fn check(&self) -> Result<(), MakeError> {
        if self.at > 8 * self.buffer.len() { Err(TRUNCATED) } else { Ok(()) }
    }

    /// At least 56 bits.
    #[inline(always)]
    fn peek(&self) -> u64 {
        load64(&self.buffer, self.at / 8) >> (self.at % 8)
    }

    fn bits(&mut self, count: usize) -> usize {
        let value = self.peek() & ((1 << count) - 1);
        self.at += count;
        value as usize
    }

    fn padding(&mut self) -> u8 {
        self.bits(self.at.wrapping_neg() % 8) as u8
    }

    /// Up to `count` bytes, from a byte boundary.
    fn ahead(&mut self, count: usize) -> Result<&[u8], MakeError> {
        self.want(count)?;
        let rest = self.buffer.get(self.at / 8..).ok_or(TRUNCATED)?;
        Ok(&rest[..count.min(rest.len())])
    }

    fn copy(&mut self, count: usize, out: &mut Vec<u8>) -> Result<usize, MakeError> {
        let bytes = self.ahead(count)?;
        let count = bytes.len();
        out.extend_from_slice(bytes);
        self.at += 8 * count;
        Ok(count)
    }

    /// Reads a dynamic block's header, from HLIT on.
    pub fn table(&mut self) -> Result<Table, MakeError> {
        self.want(1024)?;
        let start = self.at;
        let (literals, distances, precodes) = (self.bits(5) + 257, self.bits(5) + 1, self.bits(4) + 4);
        let mut precode = [0; 19];
        for &symbol in &PRECODE_ORDER[..precodes] {
            precode[symbol] = self.bits(3) as u8;
        }
        let decoder = Decoder::new(&precode)?;
        let mut all = Vec::with_capacity(512);
        while all.len() < literals + distances {
            let (symbol, bits) = decoder.decode(self.peek())?;
            self.at += bits;
            let (length, count) = match symbol {
                16 => (*all.last().ok_or(DAMAGED)?, 3 + self.bits(2)),
                17 => (0, 3 + self.bits(3)),
                18 => (0, 11 + self.bits(7)),
                length => (length as u8, 1),
            };
            all.resize(all.len() + count, length);
        }
        if all.len() > literals + distances {
            return Err(DAMAGED);
        }
        self.check()?;
        let mut lengths = Lengths { literal: [0; 288], distance: [0; 32] };
        lengths.literal[..literals].copy_from_slice(&all[..literals]);
        lengths.distance[..distances].copy_from_slice(&all[literals..]);
        let (end, mut bits) = (std::mem::replace(&mut self.at, start), BitWriter::default());
        while self.at < end {
            let count = (end - self.at).min(24);
            bits.put(self.bits(count) as u64, count as u32);
        }
        Ok(Table { lengths, precode, bits })
    }
}

/// Finds a symbol by the next bits of the stream. An entry is a symbol times 16, plus the length of its code.
struct Decoder {
    short: [u16; 1 << Self::SHORT],
    /// Longer codes are rare, and are searched: each code with its first bit at the top, and its entry.
    long: Vec<(u16, u16)>,
}

impl Decoder {
    const SHORT: u8 = 11;

    fn new<const N: usize>(lengths: &[u8; N]) -> Result<Self, MakeError> {
        let mut decoder = Self { short: [0; _], long: Vec::new() };
        for (symbol, (code, &length)) in codes(lengths).ok_or(DAMAGED)?.into_iter().zip(lengths).enumerate() {
            let entry = (symbol as u16) << 4 | u16::from(length);
            if length > Self::SHORT {
                decoder.long.push((code.reverse_bits(), entry));
            } else if length > 0 {
                decoder.short[code.into()..].iter_mut().step_by(1 << length).for_each(|slot| *slot = entry);
            }
        }
        decoder.long.sort_unstable();
        Ok(decoder)
    }

    /// The symbol, and the length of its code.
    #[inline(always)]
    fn decode(&self, bits: u64) -> Result<(usize, usize), MakeError> {
        let entry = match self.short[bits as usize % (1 << Self::SHORT)] {
            0 => self.search((bits as u16).reverse_bits()).ok_or(DAMAGED)?,
            entry => entry,
        };
        Ok((usize::from(entry >> 4), usize::from(entry & 15)))
    }

    #[cold]
    fn search(&self, bits: u16) -> Option<u16> {
        let (code, entry) = self.long[self.long.partition_point(|&(code, _)| code <= bits).checked_sub(1)?];
        ((code ^ bits) >> (16 - (entry & 15)) == 0).then_some(entry)
    }
}

/// The length of the gzip header (RFC 1952) that `bytes` starts with.
fn gzip_header(bytes: &[u8]) -> Option<usize> {
    let &[0x1f, 0x8b, 8, flags @ 0..32, ..] = bytes else { return None };
    let mut length = 10;
    if flags & 4 != 0 {
        length += 2 + usize::from(u16::from_le_bytes(*bytes.get(length..)?.first_chunk()?));
    }
    for text in [8, 16] {
        if flags & text != 0 {
            length += memchr::memchr(0, bytes.get(length..)?)? + 1;
        }
    }
    Some(length + usize::from(flags & 2)).filter(|&length| length <= bytes.len())
}

enum Next {
    Member,
    Block,
    /// The rest of a block that a frame has cut.
    Symbols(Box<[Decoder; 2]>),
    Trailer,
    Rest,
    Nothing,
}

pub struct Unpacker<R> {
    input: BitReader<R>,
    next: Next,
    is_final_block: bool,
    /// The end of the frames before, which matches may reach, and then this frame's content.
    bytes: Vec<u8>,
    frame_start: usize,
    stream_start: usize,
    allowance: u64,
    pub records: Vec<Record<Table>>,
    pub matches: Vec<Match>,
}

impl<R: Read> Unpacker<R> {
    pub fn new(blob: R, size: u64) -> Self {
        Self {
            input: BitReader::new(blob, 1 << 20),
            next: Next::Member,
            is_final_block: false,
            bytes: Vec::new(),
            frame_start: 0,
            stream_start: 0,
            allowance: max_unpacked(size),
            records: Vec::new(),
            matches: Vec::new(),
        }
    }

    pub fn is_gzip(&mut self) -> Result<bool, MakeError> {
        Ok(gzip_header(self.input.ahead(MAX_GZIP_HEADER)?).is_some())
    }

    /// The frame's part of the unpacked blob. After an error, as much as came before it.
    pub fn content(&self) -> &[u8] {
        &self.bytes[self.frame_start..]
    }

    /// How much of the blob has been unpacked.
    pub fn position(&self) -> u64 {
        self.input.dropped + self.input.at as u64 / 8
    }

    /// Unpacks the next frame, and tells whether there was one.
    pub fn advance(&mut self) -> Result<bool, MakeError> {
        let dropped = self.bytes.len().saturating_sub(WINDOW);
        self.bytes.drain(..dropped);
        self.stream_start = self.stream_start.saturating_sub(dropped);
        self.frame_start = self.bytes.len();
        self.records.clear();
        self.matches.clear();
        while self.content().len() < FRAME_BYTES && self.records.len() < MAX_FRAME_RECORDS {
            let start = self.bytes.len();
            let (kind, end) = match std::mem::replace(&mut self.next, Next::Nothing) {
                Next::Nothing => break,
                Next::Block => self.block()?,
                Next::Symbols(decoders) => (Kind::Continued, self.symbols(decoders)?),
                between => {
                    self.between_streams(&between)?;
                    (Kind::Raw, End::Closed)
                }
            };
            let length = self.bytes.len() - start;
            if length > 0 || !matches!(kind, Kind::Raw) {
                self.records.push(Record { kind, length, end });
            }
        }
        self.allowance = (self.allowance.checked_sub(self.content().len() as u64))
            .ok_or(MakeError::Unpatchable("it unpacks to more than the limit"))?;
        Ok(!self.records.is_empty())
    }

    fn between_streams(&mut self, part: &Next) -> Result<(), MakeError> {
        let (count, next) = match part {
            Next::Trailer => (8, Next::Member),
            Next::Member => match gzip_header(self.input.ahead(MAX_GZIP_HEADER)?) {
                Some(length) => (length, Next::Block),
                None => (0, Next::Rest),
            },
            _ => (1 << 20, Next::Rest),
        };
        if self.input.copy(count, &mut self.bytes)? == count {
            self.next = next;
        }
        self.stream_start = self.bytes.len();
        Ok(())
    }

    fn block(&mut self) -> Result<(Kind<Table>, End), MakeError> {
        self.input.want(16)?;
        self.is_final_block = self.input.bits(1) == 1;
        let (lengths, table) = match self.input.bits(2) {
            0 => {
                let (padding, length) = (self.input.padding(), self.input.bits(16));
                if self.input.bits(16) != length ^ 0xffff {
                    return Err(DAMAGED);
                }
                if self.input.copy(length, &mut self.bytes)? < length {
                    return Err(TRUNCATED);
                }
                return Ok((Kind::Stored { padding }, self.close_block()?));
            }
            1 => (Lengths::fixed(), None),
            2 => self.input.table().map(|table| (table.lengths.clone(), Some(table)))?,
            _ => return Err(DAMAGED),
        };
        let end = self.symbols(Box::new([Decoder::new(&lengths.literal)?, Decoder::new(&lengths.distance)?]))?;
        let is_final = self.is_final_block;
        let kind = table.map_or(Kind::Fixed { is_final }, |table| Kind::Dynamic { is_final, table: Box::new(table) });
        Ok((kind, end))
    }

    fn close_block(&mut self) -> Result<End, MakeError> {
        self.input.check()?;
        self.next = if self.is_final_block { Next::Trailer } else { Next::Block };
        Ok(if self.is_final_block { End::Stream { padding: self.input.padding() } } else { End::Closed })
    }

    fn symbols(&mut self, decoders: Box<[Decoder; 2]>) -> Result<End, MakeError> {
        let [literals, distances] = &*decoders;
        let (input, bytes) = (&mut self.input, &mut self.bytes);
        while bytes.len() + 258 <= self.frame_start + MAX_FRAME_BYTES {
            input.want(16)?;
            let bits = input.peek();
            let (symbol, mut used) = literals.decode(bits)?;
            if symbol < END_OF_BLOCK {
                input.at += used;
                bytes.push(symbol as u8);
                continue;
            }
            let take = |used: &mut usize, count: usize| {
                *used += count;
                (bits >> (*used - count)) as usize & ((1 << count) - 1)
            };
            let (length, is_odd) = match symbol {
                END_OF_BLOCK => {
                    input.at += used;
                    return self.close_block();
                }
                257..=284 => {
                    let extra = ((symbol - 257) / 4).saturating_sub(1);
                    let length = 3 + ((symbol - 257 - 4 * extra) << extra) + take(&mut used, extra);
                    (length, length == 258)
                }
                285 => (258, false),
                _ => return Err(DAMAGED),
            };
            let (symbol, count) = distances.decode(bits >> used)?;
            used += count;
            let extra = (symbol / 2).saturating_sub(1);
            let distance = 1 + ((symbol - 2 * extra) << extra) + take(&mut used, extra);
            input.at += used;
            if distance > WINDOW.min(bytes.len() - self.stream_start) {
                return Err(DAMAGED);
            }
            let (from, end) = (bytes.len() - distance, bytes.len() + length);
            let stated = if is_odd { ODD_258.into() } else { length };
            self.matches.push(Match::new(bytes.len() - self.frame_start, stated, distance));
            if length <= 16 && distance >= 16 {
                // A copy of a fixed size needs no call.
                bytes.extend_from_within(from..from + 16);
                bytes.truncate(end);
            }
            while bytes.len() < end {
                bytes.extend_from_within(from..bytes.len().min(from + end - bytes.len()));
            }
        }
        self.next = Next::Symbols(decoders);
        Ok(End::Open)
    }
}

/// Reads a file from its start, and leaves its cursor alone.
pub struct FromStart<'a>(pub &'a std::fs::File, pub u64);

impl Read for FromStart<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = std::os::unix::fs::FileExt::read_at(self.0, buffer, self.1)?;
        self.1 += count as u64;
        Ok(count)
    }
}
