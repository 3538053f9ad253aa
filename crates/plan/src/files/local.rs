//! The files at a path on the bastion.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ferry_oci::files::Entry;
use ferry_report::{Code, Exit, Failure, Finding};

/// They are the layers of one manifest, which registries limit to 4 MiB.
pub const MAX_FILES: usize = 10_000;
const MAX_DEPTH: usize = 64;
pub const PACK_IT: &str = "pack it with tar, and carry that file";

pub struct Listed {
    /// It starts with the entry's name.
    pub title: String,
    pub path: PathBuf,
    pub size: u64,
    is_executable: bool,
}

impl Listed {
    /// Reads it once. `content` is the file, or its bytes.
    pub fn entry(&self, content: impl std::io::Read) -> Result<Entry, Failure> {
        let (digest, size) = ferry_oci::hash(content).map_err(|error| unreadable(&self.path, &error))?;
        Ok(Entry { path: self.title.clone(), digest, size, is_executable: self.is_executable })
    }

    pub fn open(&self) -> Result<File, Failure> {
        File::open(&self.path).map_err(|error| unreadable(&self.path, &error))
    }
}

pub fn invalid(message: String, hint: &str) -> Failure {
    Failure::new(Exit::Usage, Finding::error(Code::FileInvalid, message).hint(hint))
}

pub fn unreadable(path: &Path, error: &std::io::Error) -> Failure {
    let message = format!("cannot read `{}`: {}", path.display(), error.kind());
    let finding = match error.kind() {
        std::io::ErrorKind::NotFound => Finding::error(Code::FileMissing, format!("there is no `{}`", path.display()))
            .hint("a relative path starts in the current folder, or else beside the config"),
        _ => Finding::error(Code::FileUnavailable, message),
    };
    Failure::new(Exit::Usage, finding)
}

/// The file `root`, or the files below that folder, sorted. Only names that are `wanted` are looked at.
///
/// A link counts as what it leads to. One that leaves the folder is refused, since it could carry any secret.
pub fn list(root: &Path, name: &str, mut wanted: impl FnMut(&Path, bool) -> bool) -> Result<Vec<Listed>, Failure> {
    let real_root = root.canonicalize().map_err(|error| unreadable(root, &error))?;
    let (mut pending, mut files, mut visited) = (vec![(name.to_owned(), root.to_owned(), 0)], Vec::new(), 0);
    while let Some((title, path, depth)) = pending.pop() {
        if depth > 0 && !wanted(&path, path.is_dir()) {
            continue;
        }
        let failed = |error| unreadable(&path, &error);
        let (real, shown) = (path.canonicalize().map_err(failed)?, path.display());
        let metadata = real.metadata().map_err(failed)?;
        visited += 1;
        if !real.starts_with(&real_root) {
            let hint = "copy what it leads to into the folder, or list that as an entry of its own";
            return Err(invalid(format!("the link `{shown}` leads out of `{}`", root.display()), hint));
        } else if depth > MAX_DEPTH || (metadata.is_dir() && depth > 0 && holds_itself(&real, &path)) {
            return Err(invalid(format!("`{shown}` links to its own folder, or lies over {MAX_DEPTH} deep"), PACK_IT));
        } else if files.len() >= MAX_FILES || visited > 10 * MAX_FILES {
            return Err(invalid(format!("`{}` has more than the limit of {MAX_FILES} files", root.display()), PACK_IT));
        } else if metadata.is_file() {
            let is_executable = metadata.permissions().mode() & 0o111 != 0;
            files.push(Listed { title, path, size: metadata.len(), is_executable });
        } else if metadata.is_dir() {
            for entry in fs::read_dir(&path).map_err(failed)? {
                let entry = entry.map_err(failed)?;
                let own = entry.file_name().into_string();
                let own = own
                    .map_err(|_| invalid(format!("the name of `{}` is not UTF-8", entry.path().display()), PACK_IT))?;
                pending.push((format!("{title}/{own}"), entry.path(), depth + 1));
            }
        } else {
            return Err(invalid(format!("`{shown}` is neither a file nor a folder"), "remove it"));
        }
    }
    files.sort_by(|one, other| one.title.cmp(&other.title));
    Ok(files)
}

fn holds_itself(real: &Path, path: &Path) -> bool {
    path.parent().and_then(|parent| parent.canonicalize().ok()).is_some_and(|parent| parent.starts_with(real))
}
