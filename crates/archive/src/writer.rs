//! Writing a set in place. A volume has its final name only when all are complete and on the disk.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use ferry_oci::{Digest, Hasher, Mismatch, Store, StoreError, VerifyingReader};
use ferry_report::{Exit, Failure, OrFail};

use crate::blob_writer::{BlobWriter, ItemState, Target};
use crate::layout::DEFAULT_VOLUME_SIZE;
use crate::lock::{ArchiveSettings, Lock};
use crate::media::UNFINISHED;
use crate::piece::buffer_for;
use crate::table::Kind;
use crate::{Blueprint, Signer, Survey, disk};

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("cannot write `{}`", .0.display())]
    Io(PathBuf, #[source] io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
    #[error("{0} is not a layer that is left to write")]
    NotWanted(Digest),
    #[error("{0} was never written")]
    Incomplete(Digest),
}

impl WriteError {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io(path.to_owned(), error)
    }
}

/// A layer that the writer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WantedLayer {
    pub digest: Digest,
    pub size: u64,
    /// Layers of different lanes share no volume.
    pub lane: u32,
}

/// Safe to drop or kill at any point: a [`Survey`] of the folder finds what is left.
pub struct Writer {
    blueprint: Blueprint,
    target: Arc<Target>,
    dir: PathBuf,
    has_holes: bool,
}

impl Writer {
    /// Makes the files, and writes all that lies before the layers. `store` has the metadata blobs and the tools.
    pub fn begin(survey: Survey, store: &dyn Store) -> Result<Self, WriteError> {
        let Survey { blueprint, dir, mut found, to_write, items, .. } = survey;
        let has_holes = disk::has_holes(&dir).map_err(WriteError::at(&dir))?;
        for &volume in &to_write {
            let path = dir.join(found.layout.file_name(volume)).with_added_extension(UNFINISHED);
            let prepare = |earlier: Option<PathBuf>| {
                earlier.map_or(Ok(()), |earlier| fs::rename(earlier, &path))?;
                let file = File::options().write(true).create(true).truncate(false).open(&path)?;
                file.write_all_at(&found.layout.label(volume).opening(), 0)?;
                if has_holes { disk::reserve(&file, found.layout.length(volume)) } else { Ok(()) }
            };
            prepare(found.files.insert(volume, path.clone())).map_err(WriteError::at(&path))?;
        }
        sync(&dir)?;
        let state = |(item, kept)| (item, ItemState { kept: AtomicU64::new(kept), done: AtomicBool::new(false) });
        let target = Arc::new(Target { shelf: found, to_write, items: items.into_iter().map(state).collect() });
        let writer = Self { blueprint, target, dir, has_holes };
        writer.write_own(store, |kind| !matches!(kind, Kind::Layer | Kind::LockCopy | Kind::TableCopy))?;
        Ok(writer)
    }

    /// If not, as on FAT32, a write beyond the end of a file first fills the gap with zeros. Then the layers of a lane
    /// are best written one after the other.
    pub fn has_holes(&self) -> bool {
        self.has_holes
    }

    /// In the order in which they lie in the volumes.
    pub fn wanted_layers(&self) -> Vec<WantedLayer> {
        let layout = &self.target.shelf.layout;
        let (mut layers, mut lane, mut reached) = (Vec::new(), 0, 0);
        for (&index, state) in &self.target.items {
            let (item, pieces) = (&layout.items[index], layout.pieces(index));
            if item.kind == Kind::Layer && !state.done.load(Relaxed) {
                lane += u32::from(pieces[0].volume > reached);
                reached = pieces[pieces.len() - 1].volume;
                layers.push(WantedLayer { digest: item.digest, size: item.size, lane });
            }
        }
        layers
    }

    /// Hashes the first bytes of a layer that an earlier run or try has left. They may be wrong.
    pub fn kept(&self, digest: &Digest) -> Result<Hasher, WriteError> {
        let (index, mut hasher) = (self.wanted(digest)?, Hasher::new(digest.algorithm()));
        self.target.read_back(index, self.target.items[&index].kept.load(Relaxed), |bytes| hasher.update(bytes))?;
        Ok(hasher)
    }

    /// Writes a layer from `offset` on, which is 0 or the size of what was [`Self::kept`].
    pub fn layer(&self, digest: &Digest, offset: u64) -> Result<BlobWriter, WriteError> {
        BlobWriter::new(&self.target, self.wanted(digest)?, offset)
    }

    fn wanted(&self, digest: &Digest) -> Result<usize, WriteError> {
        let index = self.target.shelf.layout.find(digest).filter(|index| self.target.items.contains_key(index));
        index.ok_or(WriteError::NotWanted(*digest))
    }

    /// Closes the volumes, waits for the disk, and gives them their names.
    pub fn finish(&self, store: &dyn Store) -> Result<(), WriteError> {
        if let Some(layer) = self.wanted_layers().first() {
            return Err(WriteError::Incomplete(layer.digest));
        }
        self.write_own(store, |kind| matches!(kind, Kind::LockCopy | Kind::TableCopy))?;
        let layout = &self.target.shelf.layout;
        let mut files = self.target.shelf.files.clone();
        files.retain(|volume, _| self.target.to_write.contains(volume));
        for (&volume, path) in &files {
            let close = |file: File| {
                file.write_all_at(&layout.label(volume).closing(), layout.closing_offset(volume))?;
                file.set_len(layout.length(volume))
            };
            File::options().write(true).open(path).and_then(close).map_err(WriteError::at(path))?;
        }
        files.values().try_for_each(|path| sync(path))?;
        for (&volume, path) in &files {
            fs::rename(path, self.dir.join(layout.file_name(volume))).map_err(WriteError::at(path))?;
        }
        sync(&self.dir)
    }

    fn write_own(&self, store: &dyn Store, is_due: impl Fn(&Kind) -> bool) -> Result<(), WriteError> {
        for &index in self.target.items.keys() {
            let item = &self.target.shelf.layout.items[index];
            if is_due(&item.kind) {
                let mut content = VerifyingReader::new(self.blueprint.content(item, store)?, item.digest, item.size);
                let (mut writer, mut buffer) = (BlobWriter::new(&self.target, index, 0)?, buffer_for(item.size));
                loop {
                    match content.read(&mut buffer) {
                        Ok(0) => break writer.finish()?,
                        Ok(length) => writer.write(&buffer[..length])?,
                        Err(error) if error.kind() == ErrorKind::Interrupted => {}
                        Err(error) => return Err(StoreError::Unreadable(item.digest, error).into()),
                    }
                }
            }
        }
        Ok(())
    }
}

/// Writes a whole archive from a store that has its layers too, and gives the volumes' paths.
/// The lock's `archive` section is made if it has none, and is given the signer.
pub fn write_all(
    dir: &Path,
    lock: &Lock,
    store: &dyn Store,
    signer: Option<Signer<'_>>,
) -> Result<Vec<PathBuf>, Failure> {
    let what = format!("cannot write an archive to `{}`", dir.display());
    let mut lock = lock.clone();
    lock.archive.get_or_insert_with(|| ArchiveSettings::new(DEFAULT_VOLUME_SIZE)).signer =
        signer.map(|signer| signer.key);
    let blueprint = Blueprint::new(&lock, store, signer).or_fail(Exit::Failed, &what)?;
    fs::create_dir_all(dir).or_fail(Exit::Failed, &what)?;
    let survey = Survey::new(blueprint, dir, &BTreeSet::new(), &|_| ())?;
    let paths = survey.volumes().into_iter().map(|(path, _)| path).collect();
    let write = |writer: Writer| {
        writer.write_own(store, |kind| *kind == Kind::Layer)?;
        writer.finish(store)
    };
    Writer::begin(survey, store).and_then(write).or_fail(Exit::Failed, &what)?;
    Ok(paths)
}

fn sync(path: &Path) -> Result<(), WriteError> {
    disk::sync(path).map_err(WriteError::at(path))
}
