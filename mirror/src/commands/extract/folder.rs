//! Writes files below one folder, and nowhere else.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use ferry_oci::files::Entry;
use ferry_oci::{VerifyingReader, hash};
use ferry_report::folder_of;

#[derive(PartialEq)]
pub enum Present {
    Nothing,
    Same,
    /// A file with other content.
    Other,
    /// A link, which could lead anywhere, or a folder where a file belongs, or the reverse. It has this path.
    Obstacle(String),
}

pub fn look(out: &Path, entry: &Entry) -> io::Result<Present> {
    let folders = entry.path.match_indices('/').map(|(at, _)| (&entry.path[..at], true));
    for (path, is_folder) in folders.chain([(entry.path.as_str(), false)]) {
        match out.join(path).symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Present::Nothing),
            Ok(found) if if is_folder { !found.is_dir() } else { !found.is_file() } => {
                return Ok(Present::Obstacle(path.to_owned()));
            }
            found => _ = found?,
        }
    }
    let file = File::open(out.join(&entry.path))?;
    let is_same = file.metadata()?.len() == entry.size && hash(file)?.0 == entry.digest;
    Ok(if is_same { Present::Same } else { Present::Other })
}

/// The file gets its name only once it has its digest.
pub fn write(out: &Path, entry: &Entry, content: impl Read) -> io::Result<()> {
    let path = out.join(&entry.path);
    fs::create_dir_all(folder_of(&path))?;
    let mode = Permissions::from_mode(if entry.is_executable { 0o777 } else { 0o666 });
    let mut staged = tempfile::Builder::new().prefix(".ferry-").permissions(mode).tempfile_in(folder_of(&path))?;
    io::copy(
        &mut BufReader::with_capacity(256 << 10, VerifyingReader::new(content, entry.digest, entry.size)),
        &mut staged,
    )?;
    // The admin may have restricted the file that this replaces.
    if let Ok(old) = path.metadata() {
        staged.as_file().set_permissions(Permissions::from_mode(old.permissions().mode() & 0o777))?;
    }
    staged.as_file().sync_all()?;
    staged.persist(path)?;
    set_executable(out, entry)
}

/// For a file that has the right content already. Whoever may read it may then run it.
pub fn set_executable(out: &Path, entry: &Entry) -> io::Result<()> {
    let path = out.join(&entry.path);
    match path.metadata()?.permissions().mode() {
        mode if entry.is_executable && mode & 0o111 == 0 => {
            fs::set_permissions(path, Permissions::from_mode(mode | (mode & 0o444) >> 2))
        }
        _ => Ok(()),
    }
}
