//! What a folder already holds of a set, and what is left to write. Nothing here writes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use ferry_report::{Code, Exit, Failure, Finding, count};

use crate::Blueprint;
use crate::media::{self, Media, UNFINISHED};
use crate::piece::Flaw;
use crate::shelf::{OnBytes, Shelf};

/// This many zeros in a row are taken for a place that was never written.
const UNWRITTEN_BYTES: u64 = 64 << 10;

pub struct Survey {
    pub(crate) blueprint: Blueprint,
    pub(crate) dir: PathBuf,
    pub(crate) wanted: BTreeSet<u32>,
    /// The wanted volumes that have a file.
    pub(crate) found: Shelf,
    /// The volumes that are absent, unfinished or damaged.
    pub(crate) to_write: BTreeSet<u32>,
    /// The items to write, each with how many of its first bytes seem to be there.
    pub(crate) items: BTreeMap<usize, u64>,
}

impl Survey {
    /// Checks every byte that `dir` has of the volumes in `only`, or of all volumes if that is empty.
    /// A folder with a volume of another set is refused.
    pub fn new(blueprint: Blueprint, dir: &Path, only: &BTreeSet<u32>, on_bytes: OnBytes<'_>) -> Result<Self, Failure> {
        let layout = blueprint.layout.clone();
        if let Some(volume) = only.iter().find(|volume| !layout.volumes().contains(volume)) {
            let volumes = count(layout.volume_count() as usize, "volume");
            let message = format!("there is no volume {volume}: set {} has {volumes}, numbered from 1", layout.set());
            return Err(Failure::message(Exit::Usage, message));
        }
        let wanted: BTreeSet<u32> =
            layout.volumes().filter(|volume| only.is_empty() || only.contains(volume)).collect();
        let mut files = find_files(&blueprint, dir)?;
        files.retain(|volume, _| wanted.contains(volume));
        let found = Shelf { layout: layout.clone(), files };

        let is_finished = |volume| found.file(volume).is_some_and(|path| !media::is_unfinished(path));
        let mut to_write: BTreeSet<u32> = wanted
            .iter()
            .copied()
            .filter(|&volume| !is_finished(volume) || !found.check_ends(volume).is_empty())
            .collect();
        let touched: BTreeSet<usize> = wanted.iter().flat_map(|&volume| layout.items_in(volume)).collect();
        let mut items = BTreeMap::new();
        for (item, mut flaws) in found.check_items(touched.into_iter().collect(), on_bytes) {
            flaws.retain(|(piece, _)| wanted.contains(&piece.volume));
            if !flaws.is_empty() {
                to_write.extend(flaws.iter().map(|(piece, _)| piece.volume));
                let is_wrong = flaws.iter().any(|(_, flaw)| matches!(flaw, Flaw::Content | Flaw::SomePart));
                items.insert(item, if is_wrong { 0 } else { written_prefix(&found, item) });
            }
        }
        Ok(Self { blueprint, dir: dir.to_owned(), wanted, found, to_write, items })
    }

    /// Whether every wanted volume is there, finished and intact.
    pub fn is_complete(&self) -> bool {
        self.to_write.is_empty()
    }

    /// How much more room the volumes will take than they do now.
    pub fn needed_bytes(&self) -> u64 {
        let taken = |volume| {
            self.found.file(volume).and_then(|path| fs::metadata(path).ok()).map_or(0, |file| file.blocks() * 512)
        };
        let needed = self.to_write.iter().map(|&volume| self.found.layout.length(volume).saturating_sub(taken(volume)));
        needed.fold(0, u64::saturating_add)
    }

    /// Where each wanted volume is or will be, and its size.
    pub fn volumes(&self) -> Vec<(PathBuf, u64)> {
        let layout = &self.found.layout;
        let path = |volume| match self.found.file(volume) {
            Some(path) if !self.to_write.contains(&volume) => path.to_owned(),
            _ => self.dir.join(layout.file_name(volume)),
        };
        self.wanted.iter().map(|&volume| (path(volume), layout.length(volume))).collect()
    }
}

fn find_files(blueprint: &Blueprint, dir: &Path) -> Result<BTreeMap<u32, PathBuf>, Failure> {
    let mut sets = Media::scan(&[dir.to_owned()])?.sets;
    let own = sets.remove(&blueprint.set()).unwrap_or_default();
    if let Some(other) = sets.values().flatten().next() {
        let (path, label) = (other.path.display(), &other.label);
        let finding = Finding::error(Code::FolderInUse, format!("`{}` already holds another archive", dir.display()))
            .cause(format!(
                "`{path}` is volume {} of set {}; this would be set {}",
                label.volume,
                label.set,
                blueprint.set()
            ))
            .hint("write to an empty folder");
        return Err(Failure::new(Exit::Usage, finding));
    }
    let mut files: BTreeMap<u32, PathBuf> = own.into_iter().map(|file| (file.label.volume, file.path)).collect();
    // A file of this name is the volume even if its labels are lost.
    for volume in blueprint.layout.volumes() {
        let finished = dir.join(blueprint.layout.file_name(volume));
        let unfinished = finished.with_added_extension(UNFINISHED);
        let is_another = |path: &PathBuf| files.iter().any(|(other, known)| *other != volume && known == path);
        if let Some(path) = [unfinished, finished].into_iter().find(|path| path.is_file()) {
            if files.get(&volume) != Some(&path) && is_another(&path) {
                let message = format!("`{}` has the name of volume {volume}, but is another volume", path.display());
                return Err(Failure::message(Exit::Usage, message).hint("remove it, or write to an empty folder"));
            }
            files.insert(volume, path);
        }
    }
    Ok(files)
}

/// How much of an item an earlier run seems to have written. No journal could be trusted more: either way, only the
/// digest of the whole decides. At least one byte is left to fetch, because no server answers an empty range.
fn written_prefix(found: &Shelf, item: usize) -> u64 {
    let (mut start, mut written) = (0, 0);
    'pieces: for piece in found.layout.pieces(item) {
        let Some(file) = found.file(piece.volume).and_then(|path| File::open(path).ok()) else { break };
        let (mut buffer, mut done) = (vec![0; UNWRITTEN_BYTES.min(piece.size) as usize], 0);
        while done < piece.size {
            let wanted = &mut buffer[..UNWRITTEN_BYTES.min(piece.size - done) as usize];
            let length = file.read_at(wanted, piece.content + done).unwrap_or(0);
            let Some(last) = wanted[..length].iter().rposition(|&byte| byte != 0) else { break 'pieces };
            written = start + done + last as u64 + 1;
            done += length as u64;
        }
        start += piece.size;
    }
    written.min(found.layout.items[item].size.saturating_sub(1))
}
