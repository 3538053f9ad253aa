//! Files that cross under `tools/`, such as ferry's own executables.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use ferry_archive::lock::Tool;
use ferry_oci::{Digest, Store, StoreError, hash};
use ferry_report::{Exit, Failure, OrFail};

/// The default is none.
#[derive(Clone, Default)]
pub struct Tools {
    pub by_name: BTreeMap<String, Tool>,
    paths: HashMap<Digest, PathBuf>,
}

impl Tools {
    /// Reads these files on this machine.
    pub fn of(found: Vec<(&str, PathBuf)>) -> Result<Self, Failure> {
        let mut tools = Self::default();
        for (name, path) in found {
            let hashed = File::open(&path).and_then(hash);
            let (digest, size) = hashed.or_fail(Exit::Failed, format_args!("cannot read `{}`", path.display()))?;
            tools.by_name.insert(name.to_owned(), Tool { digest, size });
            tools.paths.insert(digest, path);
        }
        Ok(tools)
    }
}

impl Store for Tools {
    fn open(&self, digest: &Digest) -> Result<Box<dyn Read + Send + '_>, StoreError> {
        let file = File::open(self.paths.get(digest).ok_or(StoreError::Missing(*digest))?);
        Ok(Box::new(file.map_err(|error| StoreError::Unreadable(*digest, error))?))
    }
}
