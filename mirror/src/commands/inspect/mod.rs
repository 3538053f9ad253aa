//! `ferry list`, `why` and `diff`: questions about a lock or an archive. They check no signature.

pub mod diff;
pub mod list;
pub mod why;

use std::path::PathBuf;

use ferry_archive::lock::Lock;
use ferry_report::{Exit, Failure};

use crate::content::Content;

/// Which lock to look at.
#[derive(clap::Args)]
struct Subject {
    /// A lock, an archive's folder or one of its volumes [default: ferry.lock]
    #[arg(value_name = "LOCK")]
    path: Option<PathBuf>,
    /// The same, as `plan` and `mirror` spell it
    #[arg(long, value_name = "LOCK", conflicts_with = "path")]
    lock: Option<PathBuf>,
}

impl Subject {
    fn load(self) -> Result<Lock, Failure> {
        Ok(Content::load(&self.path.or(self.lock).unwrap_or_else(|| "ferry.lock".into()))?.lock)
    }
}

fn show(json: bool, result: &(impl std::fmt::Display + serde::Serialize)) -> Result<Exit, Failure> {
    if json { ferry_report::print_json(result) } else { ferry_report::print(result) }.map(|()| Exit::Done)
}
