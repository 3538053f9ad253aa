//! `ferry list`, `why` and `diff`: questions about a lock or an archive. They check no signature.

pub mod diff;
pub mod list;
pub mod why;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferry_archive::Transfer;
use ferry_archive::lock::Lock;
use ferry_report::{Exit, Failure};
use ferry_verify::place_parser;

/// Which lock to look at.
#[derive(clap::Args)]
struct Subject {
    /// A lock, an archive's folder or one of its volumes [default: ferry.lock]
    #[arg(value_name = "LOCK", value_parser = place_parser())]
    path: Option<PathBuf>,
    /// The same, as `plan` and `mirror` spell it
    #[arg(long, value_name = "LOCK", conflicts_with = "path", value_parser = place_parser())]
    lock: Option<PathBuf>,
}

impl Subject {
    fn path(&self) -> &Path {
        self.path.as_deref().or(self.lock.as_deref()).unwrap_or(Path::new(ferry_archive::lock_file::NAME))
    }

    fn load(&self) -> Result<Lock, Failure> {
        let lock = Transfer::open(self.path())?.lock;
        Ok(Arc::unwrap_or_clone(lock))
    }
}

fn show(json: bool, result: &(impl std::fmt::Display + serde::Serialize), next: &str) -> Result<Exit, Failure> {
    if json { ferry_report::print_json(result) } else { ferry_report::print(result) }?;
    ferry_report::next(next);
    Ok(Exit::Done)
}
