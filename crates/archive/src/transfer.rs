//! The one answer to "which lock does this path mean?".

use std::path::Path;
use std::sync::Arc;

use ferry_oci::{Overlay, Store};
use ferry_report::{Code, Exit, Failure};

use crate::lock::Lock;
use crate::table::{Item, Kind, Table};
use crate::{Archive, SetId, lock_file};

/// A lock with its metadata blobs. A lock that was copied alone has an empty store.
#[derive(Clone)]
pub struct Transfer {
    pub lock: Arc<Lock>,
    pub store: Arc<dyn Store>,
}

impl From<Arc<Archive>> for Transfer {
    fn from(archive: Arc<Archive>) -> Self {
        Self { lock: archive.lock.clone(), store: archive }
    }
}

impl Transfer {
    /// Whether `path` is a folder, a volume or a `ferry.lock`. Only its content tells what any other file is.
    pub fn is_named_by(path: &Path) -> bool {
        is_media(path) || path.ends_with(lock_file::NAME)
    }

    /// Opens a lock, a volume or a folder. In a folder the volumes win, since any plan can overwrite the lock beside
    /// them.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        if !is_media(path) {
            return Ok(Self { lock: lock_file::load(path)?.into(), store: Arc::new(lock_file::store(path)) });
        }
        let beside = path.join(lock_file::NAME);
        match Archive::open(&[path.to_owned()]) {
            Ok(archive) => {
                let lock = archive.lock.clone();
                Ok(Self {
                    lock,
                    store: Arc::new(Overlay(vec![Arc::new(lock_file::store(&beside)), Arc::new(archive)])),
                })
            }
            // The volumes have been carried away, or are to be mended from the lock that they were written with.
            Err(failure) if beside.is_file() => {
                let (loose, has_volumes) =
                    (Self::open(&beside)?, failure.findings.iter().any(|it| it.code != Code::NoVolumes));
                if has_volumes && loose.lock.archive.is_none() { Err(failure) } else { Ok(loose) }
            }
            Err(failure) => Err(failure),
        }
    }

    /// Opens what has crossed. Where a plan has overwritten `DIR/ferry.lock`, that name means the volumes beside it.
    pub fn open_earlier(path: &Path) -> Result<Self, Failure> {
        let opened = Self::open(path).and_then(|named| match path.is_file() && path.ends_with(lock_file::NAME) {
            true if named.lock.archive.is_none() => Self::open(&path.with_file_name(".")),
            _ => Ok(named),
        });
        opened.map_err(
            |failure| if failure.exit == Exit::Damaged { Failure { exit: Exit::Usage, ..failure } } else { failure },
        )
    }

    /// The set that it was written as. None for a plan's lock, and for one without its manifests.
    pub fn set(&self) -> Option<SetId> {
        self.lock.archive.as_ref()?;
        let (table, _) = Table::of(&self.lock, Item::of(Kind::Lock, &self.lock.to_json()), &*self.store).ok()?;
        Some(SetId(ferry_oci::Digest::of(&table.to_bytes())))
    }
}

fn is_media(path: &Path) -> bool {
    path.is_dir() || path.extension().is_some_and(|extension| extension == "tar")
}
