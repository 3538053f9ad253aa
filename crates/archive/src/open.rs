//! From the files of one set to its layout and lock, believing nothing that a digest has not confirmed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferry_report::{Code, Exit, Failure, Finding, OrFail};

use crate::label::{Label, OPENING_BYTES, SetId, Signature};
use crate::layout::{Layout, Packer, Piece};
use crate::lock::{Lock, LockError, MAX_LOCK_BYTES};
use crate::media::{Found, is_unfinished};
use crate::piece::{self, Flaw};
use crate::report;
use crate::shelf::Shelf;
use crate::table::{Item, Kind, MAX_TABLE_BYTES, Table};

/// The files that claim to be volumes of one set.
pub struct Candidates {
    pub set: SetId,
    /// What most labels say.
    label: Label,
    finished: BTreeMap<u32, Vec<PathBuf>>,
    pub unfinished: BTreeMap<u32, PathBuf>,
}

impl Candidates {
    pub fn new(found: Vec<Found>) -> Option<Self> {
        let mut votes: BTreeMap<Vec<u8>, (usize, &Label)> = BTreeMap::new();
        for Found { label, .. } in &found {
            votes.entry(Label { volume: 1, ..label.clone() }.opening()).or_insert((0, label)).0 += 1;
        }
        let label = votes.into_values().max_by_key(|(count, _)| *count)?.1.clone();
        let mut candidates = Self { set: label.set, label, finished: BTreeMap::new(), unfinished: BTreeMap::new() };
        for file in found {
            if is_unfinished(&file.path) {
                candidates.unfinished.insert(file.label.volume, file.path);
            } else {
                candidates.finished.entry(file.label.volume).or_default().push(file.path);
            }
        }
        Some(candidates)
    }

    /// Orders sets by how likely they are the one that was meant: by the volumes at hand, then whole ones.
    pub fn rank(&self) -> (usize, bool) {
        (self.finished.len(), self.finished.len() == self.label.volumes as usize)
    }

    /// `2 of 5`.
    pub fn presence(&self) -> String {
        format!("{} of {}", self.finished.len(), self.label.volumes)
    }

    /// Every file, with the number of its volume.
    pub fn files(&self) -> impl Iterator<Item = (u32, &Path)> {
        let finished = self.finished.iter().flat_map(|(volume, paths)| paths.iter().map(move |path| (volume, path)));
        finished.chain(&self.unfinished).map(|(volume, path)| (*volume, path.as_path()))
    }

    /// Adds a finding to `strangers` for each file that is not used.
    pub fn open(&self, strangers: &mut Vec<Finding>) -> Result<(Shelf, Lock), Failure> {
        let layout = Arc::new(self.read_layout()?);
        let copies = self.finished.iter().filter(|(volume, _)| layout.volumes().contains(volume));
        let files = copies.map(|(volume, paths)| (*volume, paths[0].clone())).collect();
        let mut shelf = Shelf { layout, files };
        let warnings = self.choose_among_repeats(&mut shelf);
        let lock = self.read_lock(&shelf.layout)?;
        strangers.extend(warnings);
        Ok((shelf, lock))
    }

    fn read_layout(&self) -> Result<Layout, Failure> {
        let label = &self.label;
        let places = [(Kind::Table, 1, OPENING_BYTES), (Kind::TableCopy, label.copy_volume, label.copy_offset)];
        let copies =
            places.into_iter().filter(|_| label.table_size <= MAX_TABLE_BYTES).filter_map(|(kind, volume, offset)| {
                let (item, mut pieces) = (Item { kind, digest: self.set.0, size: label.table_size }, Vec::new());
                Packer::at(label.volume_size, volume, offset)
                    .and_then(|mut packer| packer.place(&item, &mut pieces))
                    .ok()?;
                Some((item, pieces))
            });
        let bytes = self.read_either("table", copies)?;

        let invalid = |why: &str| {
            let finding = Finding::error(Code::ArchiveInvalid, format!("set {} was not made by ferry", self.set));
            Failure::new(Exit::Damaged, finding.cause(why))
        };
        let table = Table::parse(&bytes).ok_or_else(|| invalid("its table does not follow the format"))?;
        let signature = table.signer.map(|_| Signature::from_base64(&label.signature));
        let signature = signature.map(|read| read.ok_or_else(|| invalid("its signature was removed or rewritten")));
        Layout::new(table, bytes, signature.transpose()?).map_err(|error| invalid(&error.to_string()))
    }

    fn read_lock(&self, layout: &Layout) -> Result<Lock, Failure> {
        let copies =
            layout.items.iter().enumerate().filter(|(_, item)| matches!(item.kind, Kind::Lock | Kind::LockCopy));
        let copies = copies.filter(|(_, item)| item.size <= MAX_LOCK_BYTES);
        let bytes =
            self.read_either("lock", copies.map(|(index, item)| (item.clone(), layout.pieces(index).to_vec())))?;
        let lock = Lock::parse(&bytes);
        let exit = if matches!(lock, Err(LockError::TooNew(_))) { Exit::Failed } else { Exit::Damaged };
        lock.or_fail(exit, format!("cannot read the lock of set {}", self.set))
    }

    /// The content of the first copy that is intact. The failure names every volume that stood in the way.
    fn read_either(&self, what: &str, copies: impl Iterator<Item = (Item, Vec<Piece>)>) -> Result<Vec<u8>, Failure> {
        let repeats = self.finished.values().map(Vec::len).max().unwrap_or(1);
        let mut damaged: BTreeMap<u32, Vec<String>> = BTreeMap::new();
        for (item, pieces) in copies {
            for repeat in 0..repeats {
                let file = |volume| self.finished.get(&volume).map(|paths| paths[repeat % paths.len()].as_path());
                let mut bytes = Vec::new();
                let flaws = piece::read_item(&item, &pieces, file, |chunk| bytes.extend_from_slice(chunk));
                if flaws.is_empty() {
                    return Ok(bytes);
                }
                for (piece, flaw) in flaws.into_iter().filter(|(_, flaw)| repeat == 0 && *flaw != Flaw::Absent) {
                    damaged.entry(piece.volume).or_default().push(format!("`{}` {flaw}", item.path()));
                }
            }
        }
        let mut findings = Vec::new();
        for volume in 1..=self.label.volumes {
            let name = report::VolumeName { set: self.set, volume, volumes: self.label.volumes };
            match (self.finished.get(&volume), damaged.remove(&volume)) {
                (None, _) => findings.push(name.absent(self.unfinished.get(&volume))),
                (Some(paths), Some(causes)) => findings.push(name.damaged(&paths[0], causes)),
                (Some(_), None) => {}
            }
        }
        let message = format!("neither copy of the {what} of set {} can be read, so no more was checked", self.set);
        findings.push(Finding::error(Code::ArchiveUnreadable, message));
        Err(Failure { exit: Exit::Damaged, findings })
    }

    /// A volume that was made again may lie beside the damaged one, on a medium that cannot be changed.
    fn choose_among_repeats(&self, shelf: &mut Shelf) -> Vec<Finding> {
        let volumes = shelf.layout.volumes();
        for (&volume, paths) in self.finished.iter().filter(|(_, paths)| paths.len() > 1) {
            // If none is intact the last stays, and the check reports it.
            for path in paths.iter().filter(|_| volumes.contains(&volume)) {
                shelf.files.insert(volume, path.clone());
                if shelf.is_intact(volume) {
                    break;
                }
            }
        }
        let unused = self.files().filter_map(|(volume, path)| {
            let finding = match shelf.file(volume) {
                Some(used) if used == path => return None,
                Some(used) => {
                    Finding::warning(Code::VolumeRepeated, format!("volume {volume} of set {} is repeated", self.set))
                        .cause(format!("`{}` is used, and `{}` is not", used.display(), path.display()))
                }
                None if volumes.contains(&volume) => return None,
                None => report::foreign(path, volume, self.set).cause("the set's table has no such volume"),
            };
            Some(finding)
        });
        unused.collect()
    }
}
