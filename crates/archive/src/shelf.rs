//! A layout with the files that hold its volumes. The reader and a resuming writer judge them alike.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use crate::label::{CLOSING_BYTES, OPENING_BYTES};
use crate::layout::Layout;
use crate::piece::{self, Flaw, Flaws, PieceReader, read_at};

const SEEK_BYTES: u64 = 16 << 20;

/// Told of each number of bytes as they are checked, from several threads.
pub type OnBytes<'a> = &'a (dyn Fn(u64) + Sync);

#[derive(Clone)]
pub struct Shelf {
    pub layout: Arc<Layout>,
    pub files: BTreeMap<u32, PathBuf>,
}

/// A flaw of a volume outside its items.
pub struct EndFlaw {
    pub offset: u64,
    pub what: &'static str,
    pub flaw: Flaw,
}

impl Shelf {
    pub fn file(&self, volume: u32) -> Option<&Path> {
        self.files.get(&volume).map(PathBuf::as_path)
    }

    /// Checks the length and both labels of a volume that is there.
    pub fn check_ends(&self, volume: u32) -> Vec<EndFlaw> {
        let of_file = |flaw| EndFlaw { offset: 0, what: "the file", flaw };
        let Some(path) = self.file(volume) else { return Vec::new() };
        let (found, file) = match File::open(path).and_then(|file| Ok((file.metadata()?.len(), file))) {
            Ok(opened) => opened,
            Err(error) => return vec![of_file(error.into())],
        };
        let (label, expected) = (self.layout.label(volume), self.layout.length(volume));
        let mut flaws = Vec::from_iter((found != expected).then(|| of_file(Flaw::Length { expected, found })));
        for (what, offset, length, expected) in [
            ("the opening label", 0, OPENING_BYTES, label.opening()),
            ("the closing label", self.layout.closing_offset(volume), CLOSING_BYTES, label.closing()),
        ] {
            let flaw = match read_at(&file, offset, length) {
                Ok(found) if found == expected => continue,
                Ok(found) if offset > 0 && found.iter().all(|&byte| byte == 0) => Flaw::Unfinished,
                Ok(_) => Flaw::Content,
                Err(error) => error.into(),
            };
            flaws.push(EndFlaw { offset, what, flaw });
        }
        flaws
    }

    /// Checks an item's tar headers and padding only.
    pub fn check_frames(&self, index: usize) -> Flaws {
        let item = &self.layout.items[index];
        let pieces = self.layout.pieces(index).iter();
        pieces
            .filter_map(|piece| Some((*piece, PieceReader::open(self.file(piece.volume), item, piece).err()?)))
            .collect()
    }

    /// Checks every byte of these items on all cores, and gives those that have flaws, in order.
    pub fn check_items(&self, mut items: Vec<usize>, on_bytes: OnBytes<'_>) -> BTreeMap<usize, Flaws> {
        // One blob is hashed by one core, so the largest go first and all cores end together. Those too small to be
        // worth a seek are read as they lie on the medium.
        items.sort_by_key(|&index| Reverse(self.layout.items[index].size.max(SEEK_BYTES)));

        let check = |index: usize| {
            let (item, pieces) = (&self.layout.items[index], self.layout.pieces(index));
            let flaws =
                piece::read_item(item, pieces, |volume| self.file(volume), |bytes| on_bytes(bytes.len() as u64));
            (!flaws.is_empty()).then_some((index, flaws))
        };
        items.into_iter().par_bridge().filter_map(check).collect()
    }

    /// Whether all that can be checked of a volume is right.
    pub fn is_intact(&self, volume: u32) -> bool {
        let is_here = |flaws: &Flaws| flaws.iter().any(|(piece, _)| piece.volume == volume);
        self.check_ends(volume).is_empty()
            && !self.check_items(self.layout.items_in(volume).collect(), &|_| ()).values().any(is_here)
    }
}
