//! Finding the programs that tests need, and skipping tests that lack them.

use std::env;
use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::Program;

/// An installed program such as `skopeo` or `cosign`. Where it is missing, see [`unavailable`].
#[must_use]
pub fn tool(name: &str) -> Option<Program> {
    let found = env::split_paths(&search_path()).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.map(Program::new).or_else(|| unavailable(format!("`{name}` is not installed; scripts/test installs it")))
}

/// For a test that this machine cannot run: fails it when `CI` is set, and otherwise says that it was skipped.
pub fn unavailable<T>(reason: impl Display) -> Option<T> {
    assert!(env::var_os("CI").is_none_or(|value| value.is_empty()), "CI must run every test, but {reason}");
    skip(reason)
}

pub(crate) fn skip<T>(reason: impl Display) -> Option<T> {
    let thread = std::thread::current();
    // Not `eprintln!`: the test runner hides that for a test that passes.
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", thread.name().unwrap_or("a test"));
    None
}

/// `XDG_CACHE_HOME`, below which scripts/lib/tools.sh installs programs.
pub(crate) fn cache_home() -> PathBuf {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    set("XDG_CACHE_HOME").unwrap_or_else(|| set("HOME").unwrap_or_else(env::temp_dir).join(".cache"))
}

/// `PATH` as scripts/lib/tools.sh sets it.
pub(crate) fn search_path() -> OsString {
    let ours = ["tools/bin", "debian/usr/bin", "debian/bin"].map(|folder| cache_home().join("ferry").join(folder));
    let path = env::var_os("PATH").unwrap_or_default();
    env::join_paths(ours.into_iter().chain(env::split_paths(&path)).chain(["/usr/sbin".into(), "/sbin".into()]))
        .unwrap()
}

/// A path below the root of the repository, such as `testdata/formats`.
pub fn repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

/// The folder with the binaries of the profile that this test was built in, such as `target/debug`.
pub(crate) fn build_folder() -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}
