//! Files that cross under `tools/`, such as ferry's own executables.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use ferry_archive::lock::Tool;
use ferry_oci::{Digest, Hasher, Store, StoreError};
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
            let mut hasher = Hasher::default();
            let size = File::open(&path).and_then(|mut file| io::copy(&mut file, &mut hasher));
            let size = size.or_fail(Exit::Failed, format_args!("cannot read `{}`", path.display()))?;
            let digest = hasher.finish();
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
