//! Writes deflate blocks from records and matches. It makes no choice of its own.

use crate::error::{PatchError, ensure};
use crate::huffman::{END_OF_BLOCK, Lengths, PRECODE_ORDER, codes, optimal_lengths};
use crate::predict::CHUNK;
use crate::record::{End, Kind, Listing, Record, Span, StoredTable};

#[derive(Clone, Default, PartialEq, Eq)]
pub struct BitWriter {
    pub bytes: Vec<u8>,
    /// Fewer than 32 bits.
    pending: u64,
    count: u32,
}

impl BitWriter {
    /// Takes up to 32 bits.
    #[inline(always)]
    pub fn put(&mut self, value: u64, count: u32) {
        self.pending |= value << self.count;
        self.count += count;
        if self.count >= 32 {
            self.bytes.extend_from_slice(&(self.pending as u32).to_le_bytes());
            self.pending >>= 32;
            self.count -= 32;
        }
    }

    fn append(&mut self, other: &Self) {
        other.bytes.iter().for_each(|&byte| self.put(byte.into(), 8));
        self.put(other.pending, other.count);
    }

    /// Fills the last byte with the low bits of `padding`, so that `bytes` has everything.
    fn pad(&mut self, padding: u8) {
        let count = self.count.wrapping_neg() % 8;
        self.put(u64::from(padding) & ((1 << count) - 1), count);
        self.bytes.extend_from_slice(&self.pending.to_le_bytes()[..self.count as usize / 8]);
        (self.pending, self.count) = (0, 0);
    }

    pub fn into_padded(mut self) -> Vec<u8> {
        self.pad(0);
        self.bytes
    }
}

pub fn predict_lengths(span: Span, first_chunk: bool) -> Lengths {
    let end = if first_chunk { span.content.len().min(span.start + CHUNK) } else { span.content.len() };
    let (mut literal, mut distance, mut at) = ([0; 288], [0; 32], span.start);
    for found in span.matches.iter().take_while(|it| it.start() < end) {
        span.content[at..found.start()].iter().for_each(|&byte| literal[usize::from(byte)] += 1);
        literal[found.length_symbol().0] += 1;
        distance[found.distance_symbol().0] += 1;
        at = found.end();
    }
    span.content[at.min(end)..end].iter().for_each(|&byte| literal[usize::from(byte)] += 1);
    literal[END_OF_BLOCK] = 1;
    Lengths { literal: optimal_lengths(&literal, 15), distance: optimal_lengths(&distance, 15) }
}

fn trimmed(lengths: &[u8], at_least: usize) -> &[u8] {
    &lengths[..lengths.iter().rposition(|&length| length > 0).map_or(0, |last| last + 1).max(at_least)]
}

/// The literal and the distance lengths that a header lists.
fn listed(lengths: &Lengths, listing: Listing) -> (&[u8], &[u8]) {
    let (literals, distances) = if listing == Listing::Full { (286, 30) } else { (257, 1) };
    (trimmed(&lengths.literal, literals), trimmed(&lengths.distance, distances))
}

/// The lengths as precode symbols, each with the number and the value of its extra bits.
fn run_lengths(lengths: &Lengths, listing: Listing) -> Vec<(usize, u32, usize)> {
    let (literal, distance) = listed(lengths, listing);
    let all = [literal, distance].concat();
    let (first, second) = all.split_at(if listing == Listing::Apart { literal.len() } else { 0 });
    let mut symbols = Vec::new();
    for run in first.chunk_by(u8::eq).chain(second.chunk_by(u8::eq)) {
        let mut left = run.len();
        while left > 0 {
            let (symbol, count) = match (run[0], left) {
                (0, 11..) => ((18, 7, left.min(138) - 11), left.min(138)),
                (0, 3..) => ((17, 3, left - 3), left),
                (1.., 3..) if left < run.len() => ((16, 2, left.min(6) - 3), left.min(6)),
                (length, _) => ((length.into(), 0, 0), 1),
            };
            symbols.push(symbol);
            left -= count;
        }
    }
    symbols
}

pub fn predict_precode(lengths: &Lengths, listing: Listing) -> [u8; 19] {
    let mut counts = [0; 19];
    run_lengths(lengths, listing).into_iter().for_each(|(symbol, ..)| counts[symbol] += 1);
    optimal_lengths(&counts, 7)
}

/// A dynamic block's header from HLIT on, or `None` if the precode cannot express it.
pub fn write_table(lengths: &Lengths, precode: &[u8; 19], listing: Listing) -> Option<BitWriter> {
    let (mut out, codes, ordered) = (BitWriter::default(), codes(precode)?, PRECODE_ORDER.map(|at| precode[at]));
    let (ordered, (literal, distance)) = (trimmed(&ordered, 4), listed(lengths, listing));
    out.put(literal.len() as u64 - 257, 5);
    out.put(distance.len() as u64 - 1, 5);
    out.put(ordered.len() as u64 - 4, 4);
    ordered.iter().for_each(|&length| out.put(length.into(), 3));
    for (symbol, count, extra) in run_lengths(lengths, listing) {
        out.put(codes[symbol].into(), Some(precode[symbol].into()).filter(|&length| length > 0)?);
        out.put(extra as u64, count);
    }
    Some(out)
}

struct Encoder {
    lengths: Lengths,
    literal: [u16; 288],
    distance: [u16; 32],
}

impl Encoder {
    fn new(lengths: Lengths) -> Result<Self, PatchError> {
        let both = codes(&lengths.literal).zip(codes(&lengths.distance));
        let (literal, distance) = both.ok_or(PatchError::Invalid("a block has more codes than its lengths allow"))?;
        Ok(Self { lengths, literal, distance })
    }

    fn write(&self, span: Span, is_closed: bool, out: &mut BitWriter) -> Result<(), PatchError> {
        let mut lacks_code = false;
        let mut put = |codes: &[u16], lengths: &[u8], (symbol, count, extra): (usize, u32, u32)| {
            let length = u32::from(lengths[symbol]);
            lacks_code |= length == 0;
            out.put(u64::from(codes[symbol]) | u64::from(extra) << length, length + count);
        };
        let mut at = span.start;
        for found in span.matches {
            for &byte in &span.content[at..found.start()] {
                put(&self.literal, &self.lengths.literal, (byte.into(), 0, 0));
            }
            put(&self.literal, &self.lengths.literal, found.length_symbol());
            put(&self.distance, &self.lengths.distance, found.distance_symbol());
            at = found.end();
        }
        for &byte in &span.content[at..] {
            put(&self.literal, &self.lengths.literal, (byte.into(), 0, 0));
        }
        if is_closed {
            put(&self.literal, &self.lengths.literal, (END_OF_BLOCK, 0, 0));
        }
        ensure(!lacks_code, "a block uses a symbol that has no code")
    }
}

#[derive(Default)]
pub struct Packer {
    pub out: BitWriter,
    /// Of the block that is open.
    encoder: Option<Encoder>,
}

impl Packer {
    pub fn write(&mut self, record: &Record<StoredTable>, span: Span) -> Result<(), PatchError> {
        let is_huffman = !matches!(record.kind, Kind::Raw | Kind::Stored { .. });
        let fits = span.matches.last().is_none_or(|last| is_huffman && last.end() <= span.content.len());
        ensure(fits, "a match lies outside its block")?;
        let out = &mut self.out;
        match &record.kind {
            Kind::Raw => out.bytes.extend_from_slice(&span.content[span.start..]),
            Kind::Stored { padding } => {
                out.put((record.end != End::Closed).into(), 3);
                out.pad(*padding);
                out.put((record.length | (record.length ^ 0xffff) << 16) as u64, 32);
                out.bytes.extend_from_slice(&span.content[span.start..]);
            }
            Kind::Fixed { is_final } => {
                out.put(2 | u64::from(*is_final), 3);
                self.encoder = Some(Encoder::new(Lengths::fixed())?);
            }
            Kind::Dynamic { is_final, table } => {
                let table = table.restore(span)?;
                out.put(4 | u64::from(*is_final), 3);
                out.append(&table.bits);
                self.encoder = Some(Encoder::new(table.lengths)?);
            }
            Kind::Continued => {}
        }
        if let Some(encoder) = &self.encoder {
            encoder.write(span, record.end != End::Open, out)?;
        }
        if record.end != End::Open {
            self.encoder = None;
        }
        if let End::Stream { padding } = record.end {
            out.pad(padding);
        }
        Ok(())
    }
}
