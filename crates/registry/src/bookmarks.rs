//! Where each unfinished upload is, so that a later try, or a later run, goes on with it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use ferry_http::{Url, lock};
use ferry_oci::{Digest, Reference};

const PREFIX: &str = ".ferry-upload-";
/// distribution purges an upload after this long, and others sooner.
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_LOCATION_BYTES: u64 = 64 << 10;

/// Losing a bookmark only costs an upload from the start, so no failure here is an error.
#[derive(Default)]
pub(crate) struct Bookmarks {
    folder: OnceLock<PathBuf>,
    /// Left by earlier tries of this run.
    left: Mutex<HashMap<Digest, Url>>,
}

/// The place of one blob's upload to one repository. It stays when dropped, unless it was cleared.
pub(crate) struct Bookmark<'a> {
    owner: &'a Bookmarks,
    key: Digest,
    location: Option<Url>,
    /// Locked, so that two runs never write to one upload.
    file: Option<(File, PathBuf)>,
}

impl Bookmarks {
    pub(crate) fn keep_in(&self, folder: &Path) {
        let is_stale = |entry: &fs::DirEntry| {
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            entry.file_name().to_string_lossy().starts_with(PREFIX) && age().is_some_and(|age| age > LIFETIME)
        };
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().filter(is_stale) {
            let _ = fs::remove_file(entry.path());
        }
        self.folder.get_or_init(|| folder.to_owned());
    }

    pub(crate) fn take(&self, repository: &Reference, blob: &Digest) -> Bookmark<'_> {
        let key = Digest::of(repository.with_digest(*blob).to_string().as_bytes());
        let file = self.folder.get().and_then(|folder| claim(folder, &key).ok());
        let stored = || {
            let mut text = String::new();
            (&file.as_ref()?.0).take(MAX_LOCATION_BYTES).read_to_string(&mut text).ok()?;
            text.split_once('\n')?.0.parse().ok()
        };
        let left = lock(&self.left).remove(&key);
        Bookmark { owner: self, key, location: left.or_else(stored), file }
    }
}

fn claim(folder: &Path, key: &Digest) -> io::Result<(File, PathBuf)> {
    fs::create_dir_all(folder)?;
    let path = folder.join(format!("{PREFIX}{}", &key.hex()[..32]));
    // A location can be signed, and then lets its holder write to the upload.
    let file = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(&path)?;
    file.try_lock()?;
    Ok((file, path))
}

impl Bookmark<'_> {
    pub(crate) fn location(&self) -> Option<&Url> {
        self.location.as_ref()
    }

    pub(crate) fn set(&mut self, location: &Url) {
        if let Some((file, _)) = &self.file {
            // Only the first line is read, so one write replaces a longer location too.
            let _ = file.write_all_at(format!("{location}\n").as_bytes(), 0);
        }
        self.location = Some(location.clone());
    }

    pub(crate) fn clear(&mut self) {
        self.location = None;
    }
}

impl Drop for Bookmark<'_> {
    fn drop(&mut self) {
        match (self.location.take(), &self.file) {
            (Some(location), _) => _ = lock(&self.owner.left).insert(self.key, location),
            (None, Some((_, path))) => _ = fs::remove_file(path),
            (None, None) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bookmark_reaches_a_later_run_but_not_one_beside_it() {
        let folder = tempfile::tempdir().unwrap();
        let [first, beside, later] = [(); 3].map(|()| Bookmarks::default());
        [&first, &beside, &later].iter().for_each(|run| run.keep_in(folder.path()));
        let (name, blob) = ("registry.test/app".parse().unwrap(), Digest::of(b"blob"));
        let location = Url::parse("https://registry.test/upload?state=1").unwrap();

        let mut held = first.take(&name, &blob);
        held.set(&location.join("?state=a-longer-one").unwrap());
        held.set(&location);
        assert_eq!(beside.take(&name, &blob).location(), None);
        drop(held);
        let mut found = later.take(&name, &blob);
        assert_eq!(found.location(), Some(&location));
        found.clear();
        drop(found);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
