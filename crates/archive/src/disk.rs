//! What writing needs of a file system.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

/// Waits until a file's content, or the names in a folder, are on the disk.
pub fn sync(path: &Path) -> io::Result<()> {
    match File::open(path).and_then(|file| file.sync_all()) {
        // Some network file systems cannot sync a folder, and do not need to.
        Err(error) if error.kind() == ErrorKind::InvalidInput && path.is_dir() => Ok(()),
        synced => synced,
    }
}

/// Waits until the file's name is on the disk.
pub fn sync_name(path: &Path) -> io::Result<()> {
    sync(ferry_report::folder_of(path))
}

pub fn has_holes(dir: &Path) -> io::Result<bool> {
    const PROBE_BYTES: u64 = 256 << 10;
    let path = dir.join(".ferry-probe");
    let file = File::create(&path)?;
    let taken = file.set_len(PROBE_BYTES).and_then(|()| file.metadata());
    drop(file);
    fs::remove_file(&path)?;
    Ok(taken?.blocks() * 512 < PROBE_BYTES)
}

/// Takes the room now, so that the disk cannot fill up later and parallel writes do not fragment the file.
pub fn reserve(file: &File, length: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, FallocateFlags::empty(), 0, length) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INVAL | Errno::INTR) => Ok(()),
        reserved => Ok(reserved?),
    }
}
