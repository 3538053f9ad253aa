//! Small things in one nameless file. A file for each costs more to make and to remove than to fetch, and more still once
//! a long run has let them reach the disk.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Digest, Store, StoreError};

pub struct Pack {
    file: File,
    index: Mutex<Index>,
}

/// Offsets have 32 bits, which also keeps the file within what FAT32 allows.
#[derive(Default)]
struct Index {
    /// Where each thing starts, and its length.
    places: HashMap<Digest, (u32, u32)>,
    end: u32,
}

impl Pack {
    pub fn within(folder: &Path) -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(folder)?, index: Mutex::default() })
    }

    pub fn contains(&self, digest: &Digest) -> bool {
        self.index().places.contains_key(digest)
    }

    /// Returns false if the pack is full.
    pub fn put(&self, digest: &Digest, content: &[u8]) -> io::Result<bool> {
        let mut index = self.index();
        if index.places.contains_key(digest) {
            return Ok(true);
        }
        let start = index.end;
        let length = u32::try_from(content.len()).ok();
        let Some(end) = length.and_then(|length| start.checked_add(length)) else { return Ok(false) };
        self.file.write_all_at(content, start.into())?;
        index.places.insert(*digest, (start, end - start));
        index.end = end;
        Ok(true)
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store for Pack {
    fn open(&self, digest: &Digest) -> Result<Box<dyn Read + Send + '_>, StoreError> {
        let (start, length) = self.index().places.get(digest).copied().ok_or(StoreError::Missing(*digest))?;
        let mut content = vec![0; length as usize];
        self.file.read_exact_at(&mut content, start.into()).map_err(|error| StoreError::Unreadable(*digest, error))?;
        Ok(Box::new(Cursor::new(content)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_back_what_it_took_and_declines_what_does_not_fit() {
        let folder = tempfile::tempdir().unwrap();
        let pack = Pack::within(folder.path()).unwrap();
        let put = |content: &[u8]| pack.put(&Digest::of(content), content).unwrap();
        let taken: [&[u8]; 4] = [b"one", b"", b"other", b"one"];
        assert!(taken.into_iter().all(put));
        assert_eq!(pack.index().end, 8);

        pack.index().end = u32::MAX - 2;
        assert!(!put(b"two"));
        assert!(matches!(pack.open(&Digest::of(b"two")), Err(StoreError::Missing(_))));
        for content in taken {
            assert_eq!(pack.bytes(&Digest::of(content), 8).unwrap(), content);
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
