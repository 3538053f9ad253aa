//! What a registry has, in a file that may be let out: it holds only digests, and no name.

use std::collections::BTreeSet;
use std::path::Path;

use ferry_oci::Digest;
use ferry_report::{Exit, Failure, OrFail};
use serde::{Deserialize, Serialize};

use crate::lock::Fingerprint;
use crate::lock_file;

const VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    version: u32,
    /// The transfers of which nothing is missing.
    pub contents: BTreeSet<Digest>,
    /// The layers that the registry was found to have.
    pub layers: BTreeSet<Digest>,
    /// The newest import of each stream, newest first. Version 1 has none.
    #[serde(default)]
    pub streams: Vec<Fingerprint>,
}

impl Receipt {
    pub fn new(contents: BTreeSet<Digest>, layers: BTreeSet<Digest>, streams: Vec<Fingerprint>) -> Self {
        Self { version: VERSION, contents, layers, streams }
    }

    pub fn load(path: &Path) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let what = format!("cannot use the receipt `{}`", path.display());
        let text = lock_file::read(path, &what)?;
        let parsed = serde_json::from_str(&text).or_fail(Exit::Usage, &what);
        let parsed = parsed
            .map_err(|failure| failure.hint("--have takes the output of `ferry receipt`; for a lock, use --since"));
        let is_lock = || crate::lock::Lock::parse(text.as_bytes()).is_ok();
        if serde_json::from_str::<Versioned>(&text).is_ok_and(|file| file.version > VERSION) && !is_lock() {
            return Err(Failure::message(Exit::Usage, format!("{what}: a newer ferry wrote it")));
        }
        parsed
    }
}
