//! The optional corpus of real bundles and catalogs, with upstream's answers.

use std::fs;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use serde_json::Value;

use crate::Program;
use crate::tool::{build_folder, skip};

/// The folder that `FERRY_CORPUS` names.
pub struct Corpus {
    folder: PathBuf,
}

/// The corpus. Without one the test is skipped, in CI too.
#[must_use]
pub fn corpus() -> Option<Corpus> {
    let Some(folder) = std::env::var_os("FERRY_CORPUS").filter(|value| !value.is_empty()) else {
        return skip("FERRY_CORPUS is not set");
    };
    let folder = fs::canonicalize(&folder).unwrap_or_else(|error| panic!("FERRY_CORPUS={}: {error}", folder.display()));
    Some(Corpus { folder })
}

impl Corpus {
    /// The folder `NAME` out of `NAME.tar.xz`, unpacked once under `target/`. Tests share it and must not write to it.
    pub fn folder(&self, name: &str) -> PathBuf {
        let archive = self.folder.join(format!("{name}.tar.xz"));
        let facts = fs::metadata(&archive).unwrap_or_else(|error| panic!("{}: {error}", archive.display()));
        let modified = facts.modified().unwrap().duration_since(UNIX_EPOCH).unwrap().as_secs();
        let cache = build_folder().with_file_name("corpus");
        let unpacked = cache.join(format!("{name}-{}-{modified}", facts.len()));
        fs::create_dir_all(&cache).unwrap();
        let lock = fs::File::create(cache.join(format!("{name}.lock"))).unwrap();
        lock.lock().unwrap();
        if !unpacked.exists() {
            let staging = tempfile::tempdir_in(&cache).unwrap();
            Program::new("tar").line("--no-same-owner -xJf").arg(&archive).dir(staging.path()).succeeds();
            fs::rename(staging.keep(), &unpacked).unwrap();
        }
        unpacked.join(name)
    }

    /// A path as the rows give it, such as `bundles/etcd/0.9.4`; its first part names the archive.
    pub fn path(&self, path: &str) -> PathBuf {
        match path.split_once('/') {
            Some((name, rest)) => self.folder(name).join(rest),
            None => self.folder(path),
        }
    }

    /// The rows of `NAME.jsonl` or `NAME.jsonl.xz`.
    pub fn rows(&self, name: &str) -> Vec<Value> {
        let plain = self.folder.join(format!("{name}.jsonl"));
        let text = fs::read_to_string(&plain)
            .unwrap_or_else(|_| Program::new("xz").arg("-dc").arg(plain.with_extension("jsonl.xz")).succeeds().stdout);
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
