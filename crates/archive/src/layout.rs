//! Where every byte of a set goes: a pure function of its table.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};

use ferry_oci::{Digest, StoreError};
use ferry_report::Size;

use crate::entry::{self, BLOCK, Part, padded};
use crate::label::{CLOSING_BYTES, Edition, Label, MAX_VOLUMES, OPENING_BYTES, SetId, Signature};
use crate::table::{Item, Kind, MAX_TABLE_BYTES, Table};

/// Below the 4 GiB that FAT32 allows a file.
pub const DEFAULT_VOLUME_SIZE: u64 = 4_000_000_000;
pub const MIN_VOLUME_SIZE: u64 = 16 << 10;
pub const MAX_VOLUME_SIZE: u64 = 1 << 60;

#[derive(Debug, thiserror::Error)]
pub enum LayoutError {
    #[error("the lock has no `archive` section")]
    NoSettings,
    #[error("a volume has between {} and {}", Size(MIN_VOLUME_SIZE), Size(MAX_VOLUME_SIZE))]
    VolumeSize,
    #[error("it would take more than {MAX_VOLUMES} volumes; choose a larger volume size")]
    TooManyVolumes,
    #[error("its lock, its table or one of its blobs is larger than the format allows")]
    TooLarge,
    #[error("`{0}` cannot name a tool: use up to 64 letters, digits, `.`, `_` and `-`")]
    ToolName(String),
    #[error("the lock names another signing key")]
    OtherSigner,
    #[error("the signature is not ECDSA P-256 in DER with a low S")]
    Signature,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// An item, or one part of a split item, as a tar entry.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub volume: u32,
    /// From 1, if the item is split.
    pub part: Option<u32>,
    /// Where the entry's header starts in the volume.
    pub offset: u64,
    /// Where its content starts.
    pub content: u64,
    pub size: u64,
}

impl Piece {
    pub fn header(&self, item: &Item, crc: u32) -> Vec<u8> {
        entry::header(&item.path(), self.part.map(|number| Part { number, crc }), self.size)
    }

    pub fn padding(&self) -> Range<u64> {
        self.content + self.size..self.content + padded(self.size)
    }
}

/// Fills volumes in order, and never goes back.
pub struct Packer {
    /// Where the closing label starts at the latest.
    limit: u64,
    volume: u32,
    offset: u64,
}

impl Packer {
    pub fn at(volume_size: u64, volume: u32, offset: u64) -> Result<Self, LayoutError> {
        if !(MIN_VOLUME_SIZE..=MAX_VOLUME_SIZE).contains(&volume_size) {
            return Err(LayoutError::VolumeSize);
        }
        let limit = (volume_size - 1) / BLOCK * BLOCK - CLOSING_BYTES;
        Ok(Self { limit, volume, offset: offset.min(limit) / BLOCK * BLOCK })
    }

    pub fn place(&mut self, item: &Item, pieces: &mut Vec<Piece>) -> Result<(), LayoutError> {
        let header = entry::header_length(&item.path());
        let whole = header + padded(item.size);
        if OPENING_BYTES + whole <= self.limit {
            self.make_room(whole)?;
            pieces.push(self.take(header, item.size, None));
            return Ok(());
        }
        let (mut left, mut part) = (item.size, 0);
        while left > 0 {
            self.make_room(header + BLOCK)?;
            let size = left.min(self.limit - self.offset - header);
            (left, part) = (left - size, part + 1);
            pieces.push(self.take(header, size, Some(part)));
        }
        Ok(())
    }

    fn make_room(&mut self, length: u64) -> Result<(), LayoutError> {
        if self.offset + length > self.limit {
            (self.volume, self.offset) = (self.volume.saturating_add(1), OPENING_BYTES);
        }
        if self.volume > MAX_VOLUMES { Err(LayoutError::TooManyVolumes) } else { Ok(()) }
    }

    fn take(&mut self, header: u64, size: u64, part: Option<u32>) -> Piece {
        let piece = Piece { volume: self.volume, part, offset: self.offset, content: self.offset + header, size };
        self.offset = piece.padding().end;
        piece
    }
}

pub struct Layout {
    pub table: Vec<u8>,
    pub signature: Option<Signature>,
    /// In the order in which they lie in the volumes. An item is known by its index here.
    pub items: Vec<Item>,
    pieces: Vec<Piece>,
    /// Where the pieces of each item start, and where those of the last one end.
    starts: Vec<usize>,
    by_digest: HashMap<Digest, u32>,
    /// Where each volume's closing label starts.
    ends: Vec<u64>,
    first_label: Label,
}

impl Layout {
    /// `bytes` is the table's text.
    pub fn new(table: Table, bytes: Vec<u8>, signature: Option<Signature>) -> Result<Self, LayoutError> {
        if bytes.len() as u64 > MAX_TABLE_BYTES {
            return Err(LayoutError::TooLarge);
        }
        let Table { version, volume_size, mut items, .. } = table;
        let table = Item::of(Kind::Table, &bytes);
        let lock_copy = items.first().map(|lock| Item { kind: Kind::LockCopy, ..*lock });
        let signature_file = signature.as_ref().map(|signature| Item::of(Kind::Signature, &signature.to_file()));
        items.splice(..0, [table.clone()].into_iter().chain(signature_file));
        items.extend(lock_copy.into_iter().chain([Item { kind: Kind::TableCopy, ..table }]));

        let mut packer = Packer::at(volume_size, 1, OPENING_BYTES)?;
        let (mut pieces, mut starts) = (Vec::with_capacity(items.len()), vec![0]);
        for item in &items {
            packer.place(item, &mut pieces)?;
            starts.push(pieces.len());
        }
        let volumes = pieces.chunk_by(|one, next| one.volume == next.volume);
        let ends: Vec<u64> = volumes.filter_map(|pieces| Some(pieces.last()?.padding().end)).collect();
        let copy = pieces[starts[items.len() - 1]];
        let first_label = Label {
            edition: Edition::of(version),
            set: SetId(table.digest),
            volume: 1,
            volumes: ends.len() as u32,
            volume_size,
            table_size: table.size,
            copy_volume: copy.volume,
            copy_offset: copy.offset,
            signature: signature.as_ref().map(Signature::to_base64).unwrap_or_default(),
        };
        // Where a tool has the bytes of a layer, the layer comes later and wins.
        let stored = (0..).zip(&items).filter(|(_, item)| item.is_blob() || matches!(item.kind, Kind::Tool(_)));
        let by_digest = stored.map(|(index, item)| (item.digest, index)).collect();
        Ok(Self { table: bytes, signature, items, pieces, starts, by_digest, ends, first_label })
    }

    pub fn set(&self) -> SetId {
        self.first_label.set
    }

    pub fn volume_count(&self) -> u32 {
        self.first_label.volumes
    }

    pub fn volumes(&self) -> RangeInclusive<u32> {
        1..=self.volume_count()
    }

    pub fn label(&self, volume: u32) -> Label {
        Label { volume, ..self.first_label.clone() }
    }

    pub fn closing_offset(&self, volume: u32) -> u64 {
        self.ends[volume as usize - 1]
    }

    pub fn length(&self, volume: u32) -> u64 {
        self.closing_offset(volume) + CLOSING_BYTES
    }

    pub fn size(&self) -> u64 {
        self.volumes().fold(0, |total, volume| total.saturating_add(self.length(volume)))
    }

    pub fn pieces(&self, item: usize) -> &[Piece] {
        &self.pieces[self.starts[item]..self.starts[item + 1]]
    }

    /// The item that holds a blob or a tool.
    pub fn find(&self, digest: &Digest) -> Option<usize> {
        self.by_digest.get(digest).map(|&index| index as usize)
    }

    /// The items that have a piece in this volume.
    pub fn items_in(&self, volume: u32) -> Range<usize> {
        let first = self.starts[1..].partition_point(|&end| self.pieces[end - 1].volume < volume);
        first..self.starts[..self.items.len()].partition_point(|&start| self.pieces[start].volume <= volume)
    }

    /// The name that a volume is given. Readers do not depend on it.
    pub fn file_name(&self, volume: u32) -> String {
        let width = if self.volume_count() > 9999 { 5 } else { 4 };
        format!("ferry-{}-{volume:0width$}.tar", self.set())
    }
}

#[cfg(test)]
mod tests {
    use ferry_oci::Algorithm;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn layout(volume_size: u64, sizes: &[u64]) -> Result<Layout, LayoutError> {
        let layer = |&size: &u64| {
            let algorithm = if size % 5 == 0 { Algorithm::Sha512 } else { Algorithm::Sha256 };
            Item { kind: Kind::Layer, digest: Digest::with(algorithm, &size.to_be_bytes()), size }
        };
        let items = [Item::of(Kind::Lock, b"{}")].into_iter().chain(sizes.iter().map(layer)).collect();
        let table = Table { version: 1, volume_size, signer: None, items };
        let bytes = table.to_bytes();
        Layout::new(table, bytes, None)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn volumes_are_small_enough_and_have_no_gaps(
            volume_size in MIN_VOLUME_SIZE..40_000,
            sizes in prop::collection::vec(0..90_000u64, 0..20),
        ) {
            let layout = layout(volume_size, &sizes).unwrap();
            for volume in layout.volumes() {
                prop_assert!(layout.length(volume) < volume_size);
                let mut next = OPENING_BYTES;
                for item in layout.items_in(volume) {
                    let piece = layout.pieces(item).iter().find(|piece| piece.volume == volume).unwrap();
                    prop_assert_eq!(piece.offset, next);
                    next = piece.padding().end;
                }
                prop_assert_eq!(next, layout.closing_offset(volume));
            }
            for (index, item) in layout.items.iter().enumerate() {
                let pieces = layout.pieces(index);
                prop_assert_eq!(pieces.iter().map(|piece| piece.size).sum::<u64>(), item.size);
                let alone = OPENING_BYTES + entry::header_length(&item.path()) + padded(item.size) + CLOSING_BYTES;
                prop_assert_eq!(pieces.len() > 1, alone >= volume_size);
            }
        }
    }

    #[test]
    fn absurd_sizes_are_refused_quickly() {
        assert!(matches!(layout(MIN_VOLUME_SIZE, &[1 << 50]), Err(LayoutError::TooManyVolumes)));
        assert!(matches!(layout(0, &[]), Err(LayoutError::VolumeSize)));
        assert!(matches!(layout(u64::MAX, &[]), Err(LayoutError::VolumeSize)));
    }
}
