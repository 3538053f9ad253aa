//! Where small things wait until a lock or an archive takes them.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use ferry_oci::DirStore;
use ferry_report::{Exit, Failure, OrFail};
use tempfile::TempDir;

const PREFIX: &str = ".ferry-scratch-";

/// A hidden folder, removed on drop. One that a killed run left is removed by the next run.
pub struct Scratch {
    folder: TempDir,
    _in_use: File,
}

impl Scratch {
    /// On the disk that `output` is for, since TMPDIR is often small; in TMPDIR only where that is read-only.
    pub fn near(output: &Path) -> Result<Self, Failure> {
        let parent = output.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("."));
        let made = Self::within(parent).or_else(|error| Self::within(&std::env::temp_dir()).map_err(|_| error));
        made.or_fail(Exit::Failed, format!("cannot write in {}", parent.display()))
    }

    fn within(parent: &Path) -> io::Result<Self> {
        let siblings = fs::read_dir(parent)?.flatten();
        for sibling in siblings.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)) {
            if File::open(sibling.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
                // Another user's leftovers are not ours to remove.
                let _ = fs::remove_dir_all(sibling.path());
            }
        }
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        let in_use = File::open(folder.path())?;
        // Where a file system has no locks, no other run can get one either, and so none removes this folder.
        let _ = in_use.lock();
        Ok(Self { folder, _in_use: in_use })
    }

    pub fn store(&self) -> DirStore {
        DirStore::new(self.folder.path())
    }
}
