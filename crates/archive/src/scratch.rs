//! Where metadata blobs wait until a lock or an archive takes them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use ferry_oci::{Digest, DirStore, Pack, Store, StoreError};
use ferry_report::{Exit, Failure, OrFail};
use tempfile::TempDir;

/// A larger thing gets a file of its own. Manifests and configs are nearly always smaller.
pub const MAX_PACKED_BYTES: u64 = 64 << 10;
const PREFIX: &str = ".ferry-scratch-";

/// A hidden folder, removed on drop. One that a killed run left is removed by the next run.
pub struct Scratch {
    folder: TempDir,
    pack: Arc<Pack>,
    _in_use: File,
}

impl Scratch {
    /// On the disk that `output` is for, since TMPDIR is often small; in TMPDIR only where that is read-only.
    pub fn near(output: &Path) -> Result<Self, Failure> {
        let parent = folder_near(output);
        // The killed run may have begun before its output folder existed.
        remove_leftovers(&parent.join(".."));
        let made = Self::within(parent).or_else(|error| Self::within(&std::env::temp_dir()).map_err(|_| error));
        made.or_fail(Exit::Failed, format!("cannot write in {}", parent.display()))
    }

    fn within(parent: &Path) -> io::Result<Self> {
        remove_leftovers(parent);
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        let in_use = File::open(folder.path())?;
        // Where a file system has no locks, no other run can get one either, and so none removes this folder.
        let _ = in_use.lock();
        // Beside the folder, since NFS cannot remove one that holds an open file.
        Ok(Self { folder, pack: Arc::new(Pack::within(parent)?), _in_use: in_use })
    }

    pub fn store(&self) -> ScratchStore {
        ScratchStore { pack: self.pack.clone(), files: DirStore::new(self.folder.path()) }
    }
}

/// The nearest folder that exists, on the way to `output`.
pub fn folder_near(output: &Path) -> &Path {
    output.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("."))
}

fn remove_leftovers(folder: &Path) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)) {
        if File::open(entry.path()).is_ok_and(|scratch| scratch.try_lock().is_ok()) {
            // Another user's leftovers are not ours to remove.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// Its files go with the [`Scratch`]. What is packed stays for as long as any clone does.
#[derive(Clone)]
pub struct ScratchStore {
    pack: Arc<Pack>,
    pub files: DirStore,
}

impl ScratchStore {
    pub fn contains(&self, digest: &Digest) -> bool {
        self.pack.contains(digest) || self.files.contains(digest)
    }

    pub fn put(&self, digest: &Digest, content: &[u8]) -> io::Result<()> {
        let is_packed = content.len() as u64 <= MAX_PACKED_BYTES && self.pack.put(digest, content)?;
        if is_packed { Ok(()) } else { self.files.put(digest, content) }
    }
}

impl Store for ScratchStore {
    fn open(&self, digest: &Digest) -> Result<Box<dyn Read + Send + '_>, StoreError> {
        match self.pack.open(digest) {
            Err(StoreError::Missing(_)) => self.files.open(digest),
            opened => opened,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_killed_run_left_beside_the_output_goes_and_a_live_runs_stays() {
        let parent = tempfile::tempdir().unwrap();
        let output = parent.path().join("out");
        let (live, left) = (Scratch::near(&output).unwrap(), parent.path().join(format!("{PREFIX}killed")));
        [&output, &left].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
        let _resumed = Scratch::near(&output).unwrap();
        assert!(!left.exists() && live.folder.path().exists());
    }
}
