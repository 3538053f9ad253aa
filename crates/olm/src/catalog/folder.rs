//! A catalog on disk.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use walkdir::WalkDir;

use super::load::{Ignored, Loader, Parsed};
use super::{Catalog, Keep, LoadError};

const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";

impl Catalog {
    /// Reads one file, or in parallel every file below a folder that no `.indexignore` excludes.
    pub fn from_path(path: &Path, keep: Keep) -> Result<Self, LoadError> {
        let files = if fs::metadata(path).map_err(unreadable(path))?.is_dir() {
            list(path)?
        } else {
            vec![(path.to_string_lossy().into_owned(), path.to_owned())]
        };
        let loader = Loader::new(keep);
        let read = |(name, path): &(String, PathBuf)| {
            let mut file = File::open(path).map_err(unreadable(path))?;
            let mut start = Vec::new();
            (&mut file).take(SQLITE_MAGIC.len() as u64).read_to_end(&mut start).map_err(unreadable(path))?;
            if start == SQLITE_MAGIC {
                return Err(LoadError::Sqlite);
            }
            loader.file(name, &mut start.chain(file))
        };
        Ok(Parsed::into_catalog(files.par_iter().map(read).collect::<Result<Vec<_>, _>>()?))
    }
}

/// The name within the catalog and the path of each of its files.
fn list(root: &Path) -> Result<Vec<(String, PathBuf)>, LoadError> {
    let (mut files, mut ignored) = (Vec::new(), Ignored::default());
    for entry in WalkDir::new(root).min_depth(1) {
        let entry = entry.map_err(|error| unreadable(root)(io::Error::other(error)))?;
        if entry.file_type().is_dir() {
            continue;
        }
        let path = entry.into_path();
        let name = path.strip_prefix(root).unwrap_or(&path).to_string_lossy().into_owned();
        if Ignored::is_rules(&name) {
            require_file(&path)?;
            ignored.add_rules(&name, &mut File::open(&path).map_err(unreadable(&path))?)?;
        } else {
            files.push((name, path));
        }
    }
    files.retain(|(name, _)| !ignored.ignores(name));
    files.iter().try_for_each(|(_, path)| require_file(path))?;
    Ok(files)
}

/// Opening a pipe would wait for ever.
fn require_file(path: &Path) -> Result<(), LoadError> {
    if fs::metadata(path).map_err(unreadable(path))?.is_file() {
        return Ok(());
    }
    Err(unreadable(path)(io::Error::other("it is not a regular file; name it in `.indexignore`")))
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> LoadError {
    |error| LoadError::Unreadable(path.to_owned(), error)
}
