//! A lock on disk: `PATH`, with its metadata blobs in `PATH.d`.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ferry_oci::{Digest, DirStore, Store, StoreError, VerifyingReader};
use ferry_report::{Exit, Failure, OrFail, Size, decode_text};
use rayon::prelude::*;

use crate::disk;
use crate::lock::{Lock, MAX_LOCK_BYTES};

/// The lock of a plan unless it is given another name, and always that beside volumes.
pub const NAME: &str = "ferry.lock";

/// Where the metadata blobs of the lock at `path` are kept.
pub fn store(path: &Path) -> DirStore {
    let mut root = path.as_os_str().to_owned();
    root.push(".d");
    DirStore::new(root)
}

pub fn load(path: &Path) -> Result<Lock, Failure> {
    let what = format!("cannot read the lock `{}`", path.display());
    Lock::parse(read(path, &what)?.as_bytes()).or_fail(Exit::Usage, &what)
}

/// The text of a file that may be as large as a lock.
pub fn read(path: &Path, what: &str) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_LOCK_BYTES + 1).read_to_end(&mut bytes))
        .or_fail(Exit::Usage, what)?;
    if bytes.len() as u64 > MAX_LOCK_BYTES {
        return Err(Failure::message(Exit::Usage, format!("{what}: it is larger than {}", Size(MAX_LOCK_BYTES))));
    }
    decode_text(&bytes).or_fail(Exit::Usage, what)
}

/// Writes the metadata blobs, then the lock, and then removes what only an earlier lock named. Whenever it is
/// stopped, even by a power cut, the lock at `path` has all its metadata blobs.
pub fn save(path: &Path, lock: &Lock, from: &dyn Store) -> Result<(), Failure> {
    stage(path, lock, from)?.commit()
}

/// The first half of [`save`]. After it, `from` is not needed any more.
pub fn stage<'a>(path: &'a Path, lock: &'a Lock, from: &dyn Store) -> Result<Staged<'a>, Failure> {
    let (what, to) = (cannot_write(path), store(path));
    let mut things = lock.metadata_blobs(from).or_fail(Exit::Failed, &what)?;
    things.extend(lock.archive.iter().flat_map(|archive| archive.tools.values()).map(|tool| (tool.digest, tool.size)));
    fs::create_dir_all(to.root()).or_fail(Exit::Failed, &what)?;
    things.par_iter().try_for_each(|(digest, &size)| keep(digest, size, from, &to)).or_fail(Exit::Failed, &what)?;
    Ok(Staged { path, lock, things })
}

#[must_use = "the lock is not written yet"]
pub struct Staged<'a> {
    path: &'a Path,
    lock: &'a Lock,
    things: BTreeMap<Digest, u64>,
}

impl Staged<'_> {
    pub fn commit(self) -> Result<(), Failure> {
        let saved = replace(self.path, &self.lock.to_json()).and_then(|()| prune(&store(self.path), &self.things));
        saved.or_fail(Exit::Failed, cannot_write(self.path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write the lock `{}`", path.display())
}

/// Moves the metadata blobs, replacing any at `to`, and then the lock.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let (from_store, to_store) = (store(from), store(to));
    if to_store.root().exists() {
        fs::remove_dir_all(to_store.root())?;
    }
    fs::rename(from_store.root(), to_store.root())?;
    fs::rename(from, to)?;
    disk::sync_name(to)
}

fn keep(digest: &Digest, size: u64, from: &dyn Store, to: &DirStore) -> io::Result<()> {
    let copy = |store: &dyn Store, mut into: &mut dyn Write| {
        let content = store.open(digest).map_err(io::Error::other::<StoreError>)?;
        io::copy(&mut VerifyingReader::new(content, *digest, size), &mut into)
    };
    if copy(to, &mut io::sink()).is_err() {
        let mut file = to.stage()?;
        copy(from, &mut file)?;
        to.commit(file, digest)?;
    }
    Ok(())
}

fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    // Staged among the metadata blobs, where the next save removes it if this one is killed.
    let root = store(path).root().to_owned();
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(&root)?;
    file.write_all(content)?;
    // One call for thousands of small files, which would otherwise wait for the disk one by one.
    rustix::fs::syncfs(file.as_file())?;
    file.persist(path)?;
    disk::sync_name(path)
}

fn prune(store: &DirStore, kept: &BTreeMap<Digest, u64>) -> io::Result<()> {
    let kept: HashSet<PathBuf> = kept.keys().map(|digest| store.path(digest)).collect();
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_staged = |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".tmp"));
    let staged = entries(store.root().to_owned()).filter(is_staged);
    let blobs = entries(store.root().join("blobs")).flat_map(entries).filter(|path| !kept.contains(path));
    staged.chain(blobs).filter(|path| path.is_file()).try_for_each(fs::remove_file)
}
