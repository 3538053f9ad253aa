//! The folder that an archive is written to: who may write there, its locks, and its free space.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferry_archive::lock::Lock;
use ferry_archive::{Scratch, Transfer, lock_file};
use ferry_oci::Overlay;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, Size};

use crate::salvage::{self, UNFINISHED_LOCK};
use crate::settings::differences;

/// How `statfs` names FAT, and the largest file there.
const FAT: (u64, u64) = (0x4d44, u32::MAX as u64);

/// What an earlier run into `dir` was writing when it stopped. Going on with it keeps the bytes that it fetched, even
/// if tags have moved since.
pub fn unfinished(dir: &Path) -> Result<Option<Transfer>, Failure> {
    let path = dir.join(UNFINISHED_LOCK);
    path.exists()
        .then(|| Ok(Transfer { lock: lock_file::load(&path)?.into(), store: Arc::new(metadata_blobs(dir)) }))
        .transpose()
}

/// They get their final name just before the lock does, so a run can stop with them in either place.
pub(crate) fn metadata_blobs(dir: &Path) -> Overlay {
    Overlay(vec![
        Arc::new(lock_file::store(&dir.join(UNFINISHED_LOCK))),
        Arc::new(lock_file::store(&dir.join(lock_file::NAME))),
    ])
}

/// Held by one run at a time, until it is dropped or the process ends.
pub(crate) struct Folder {
    dir: PathBuf,
    handle: File,
    is_finished: bool,
}

impl Folder {
    /// Gives the lock that it has too, finished or not.
    pub fn claim(dir: &Path) -> Result<(Self, Option<Lock>), Failure> {
        let what = format!("cannot write to `{}`", dir.display());
        let handle = fs::create_dir_all(dir).and_then(|()| File::open(dir)).or_fail(Exit::Failed, &what)?;
        match handle.try_lock() {
            Err(TryLockError::WouldBlock) => {
                let finding =
                    Finding::error(Code::FolderBusy, format!("another run is writing to `{}`", dir.display()));
                return Err(Failure::new(Exit::Failed, finding.hint("wait for it to end, or write to another folder")));
            }
            locked => locked.or_fail(Exit::Failed, format!("cannot lock `{}` against other runs", dir.display()))?,
        }
        let path = [UNFINISHED_LOCK, lock_file::NAME].map(|name| dir.join(name)).into_iter().find(|path| path.exists());
        let lock = path.as_deref().map(lock_file::load).transpose()?;
        // A lock from `ferry plan` may lie where the archive's will.
        let is_finished =
            path == Some(dir.join(lock_file::NAME)) && lock.as_ref().is_some_and(|lock| lock.archive.is_some());
        Ok((Self { dir: dir.to_owned(), handle, is_finished }, lock))
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// Refuses to put `asked` where `held` is, unless they give the same volumes.
    pub fn admit(&self, held: &Lock, asked: &Lock) -> Result<(), Failure> {
        let causes = match (&held.archive, &asked.archive) {
            _ if held == asked => Vec::new(),
            // The key signs the mirrored catalogs too, so another key also gives other content.
            (Some(held), Some(asked)) if held.signer != asked.signer => differences(held, asked),
            _ if held.content_id() != asked.content_id() => vec!["it has other content".to_owned()],
            (Some(held), Some(asked)) => differences(held, asked),
            _ => Vec::new(),
        };
        if causes.is_empty() {
            return Ok(());
        }
        let dir = self.dir.display();
        let (what, hint) = match (self.is_finished, &held.archive) {
            (true, _) => (
                "another archive",
                format!("write to a new folder; `ferry mirror --since {dir}/{}` makes that a delta", lock_file::NAME),
            ),
            (false, None) => ("another lock", "write to a new folder".to_owned()),
            (false, Some(_)) => (
                "another, unfinished archive",
                "finish it with the command that began it, or write to a new folder".to_owned(),
            ),
        };
        let finding = Finding::error(Code::FolderInUse, format!("`{dir}` already holds {what}")).hint(hint);
        Err(Failure::new(Exit::Usage, causes.into_iter().fold(finding, Finding::cause)))
    }

    /// Gives up an unfinished archive that has lost layers. Says whether there was one.
    pub fn abandon(&self) -> Result<bool, Failure> {
        salvage::set_aside(&self.dir).or_fail(Exit::Failed, format!("cannot write to `{}`", self.dir.display()))
    }

    /// Refuses, before the first byte, what the file system could not hold.
    pub fn check_room(&self, needed: u64, largest_file: u64) -> Result<(), Failure> {
        let dir = self.dir.display();
        if largest_file > FAT.1 && rustix::fs::fstatfs(&self.handle).is_ok_and(|system| system.f_type as u64 == FAT.0) {
            let message = format!("`{dir}` is on FAT32, which cannot hold a volume of {}", Size(largest_file));
            return Err(Failure::message(Exit::Usage, message).hint("pass `--volume-size 4GB`"));
        }
        let system = rustix::fs::fstatvfs(&self.handle).or_fail(Exit::Failed, format!("cannot measure `{dir}`"))?;
        let free = system.f_bavail.saturating_mul(system.f_frsize);
        // Some network file systems report no size at all.
        if free >= needed || system.f_blocks == 0 {
            return Ok(());
        }
        let finding = Finding::error(Code::NoSpace, format!("there is not enough free space in `{dir}`"))
            .cause(format!("the archive needs {} more, and {} is free", Size(needed), Size(free)))
            .hint("make room or write elsewhere; `--volume N` writes a few volumes at a time");
        Err(Failure::new(Exit::Failed, finding))
    }

    pub fn is_begun(&self) -> bool {
        self.is_finished || self.dir.join(UNFINISHED_LOCK).exists()
    }

    /// Records what is being written, for a later run to go on with.
    pub fn begin(&self, content: &mut Transfer, scratch: Option<Scratch>) -> Result<(), Failure> {
        let path = self.dir.join(UNFINISHED_LOCK);
        let staged = lock_file::stage(&path, &content.lock, &*content.store)?;
        // The old store may be the very volumes that are about to be mended.
        content.store = Arc::new(lock_file::store(&path));
        // Files that have reached the disk are far slower to remove, and committing syncs them all.
        drop(scratch);
        staged.commit()
    }

    /// Gives the lock its name, which says that the archive is complete.
    pub fn finish(&self) -> Result<(), Failure> {
        let (from, to) = (self.dir.join(UNFINISHED_LOCK), self.dir.join(lock_file::NAME));
        let renamed = salvage::remove(&self.dir).and_then(|()| lock_file::rename(&from, &to));
        renamed.or_fail(Exit::Failed, format!("cannot write `{}`", to.display()))
    }
}
