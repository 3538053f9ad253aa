//! Deflate's alphabets and Huffman codes (RFC 1951), and the prediction of code lengths.

pub const END_OF_BLOCK: usize = 256;
/// Deflate can write the length 258 in two ways. This stands for the unusual one, symbol 284 with 31 added.
pub const ODD_258: u16 = 259;
pub const PRECODE_ORDER: [usize; 19] = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];

/// A deflate match. Every byte that is in no match is a literal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match {
    /// In the frame's content.
    pub at: u32,
    /// 3 to 258, or [`ODD_258`].
    pub length: u16,
    pub distance: u16,
}

impl Match {
    pub fn new(at: usize, length: usize, distance: usize) -> Self {
        Self { at: at as u32, length: length as u16, distance: distance as u16 }
    }

    pub fn start(self) -> usize {
        self.at as usize
    }

    pub fn end(self) -> usize {
        self.start() + usize::from(self.length.min(258))
    }

    /// The symbol, the number of extra bits, and their value.
    #[inline]
    pub fn length_symbol(self) -> (usize, u32, u32) {
        match self.length {
            258 => (285, 0, 0),
            ODD_258 => (284, 5, 31),
            length => {
                let value = u32::from(length) - 3;
                let extra = (value | 4).ilog2() - 2;
                ((257 + 4 * extra + (value >> extra)) as usize, extra, value & ((1 << extra) - 1))
            }
        }
    }

    #[inline]
    pub fn distance_symbol(self) -> (usize, u32, u32) {
        let value = u32::from(self.distance) - 1;
        let extra = (value | 2).ilog2() - 1;
        ((2 * extra + (value >> extra)) as usize, extra, value & ((1 << extra) - 1))
    }
}

/// The code lengths of a block. 0 means that a symbol has no code.
#[derive(Clone)]
pub struct Lengths {
    pub literal: [u8; 288],
    pub distance: [u8; 32],
}

impl Lengths {
    pub fn fixed() -> Self {
        let mut literal = [8; 288];
        literal[144..256].fill(9);
        literal[256..280].fill(7);
        Self { literal, distance: [5; 32] }
    }
}

/// Each symbol's canonical code, with its bits in the order of the stream. `None` if the lengths ask for more codes than
/// there are. Codes may be left over, as they are where a block has one distance.
pub fn codes<const N: usize>(lengths: &[u8; N]) -> Option<[u16; N]> {
    let mut counts = [0u32; 16];
    for &length in lengths {
        *counts.get_mut(usize::from(length))? += 1;
    }
    let (mut next, mut code) = ([0u32; 16], 0);
    for length in 1..16 {
        next[length] = code;
        code = (code + counts[length]) << 1;
    }
    (code <= 1 << 16).then(|| {
        lengths.map(|length| {
            let code = &mut next[usize::from(length)];
            *code += 1;
            (((*code - 1) as u16).reverse_bits() as u32 >> (16 - length)) as u16
        })
    })
}

/// The best code lengths of at most `limit` bits, by package-merge. Ties fall as they do in Go's encoders.
pub fn optimal_lengths<const N: usize>(counts: &[u32; N], limit: usize) -> [u8; N] {
    let mut leaves: Vec<(u64, usize)> = (0..N).filter(|&at| counts[at] > 0).map(|at| (counts[at].into(), at)).collect();
    leaves.sort_unstable();
    let mut lengths = [0; N];
    if leaves.len() <= 2 {
        leaves.iter().for_each(|&(_, symbol)| lengths[symbol] = 1);
        return lengths;
    }
    // Each row has weights, and whether each is a leaf's.
    let mut rows: Vec<Vec<(u64, bool)>> = Vec::new();
    for _ in 0..limit.min(leaves.len() - 1) {
        let mut row = Vec::with_capacity(2 * leaves.len());
        let mut weights = leaves.iter().map(|&(weight, _)| (weight, true)).peekable();
        for [(a, _), (b, _)] in rows.last().map_or(&[][..], |below| below.as_chunks().0) {
            row.extend(std::iter::from_fn(|| weights.next_if(|&(weight, _)| weight < a + b)));
            row.push((a + b, false));
        }
        row.extend(weights);
        rows.push(row);
    }
    let mut wanted = 2 * leaves.len() - 2;
    for row in rows.iter().rev() {
        let taken = row.iter().take(wanted).filter(|&&(_, is_leaf)| is_leaf).count();
        leaves[..taken].iter().for_each(|&(_, symbol)| lengths[symbol] += 1);
        wanted = 2 * (wanted - taken);
    }
    lengths
}
