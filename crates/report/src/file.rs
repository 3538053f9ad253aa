//! Writing a small file whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

/// Makes the folder if need be. A reader sees the old content or the new.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder_of(path))?;
    swap_in(path, content, 0o666)
}

fn swap_in(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    Ok(stage_file(path, content, mode)?.persist(path).map(drop)?)
}

/// As [`replace_file`], for a path that the user gave. Its folder must exist, and it may be a link or a device.
pub fn write_output(path: &Path, content: &[u8]) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if !found.is_file() => fs::write(path, content),
        // A private file stays private.
        Ok(found) => swap_in(path, content, found.permissions().mode() & 0o777),
        Err(_) => swap_in(path, content, 0o666),
    }
}

/// Fails if the name is taken. The umask applies to `mode`.
pub fn create_file(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let staged = stage_file(path, content, mode)?;
    // The name is claimed first, since exFAT can neither link nor rename without replacing.
    File::create_new(path)?;
    staged.persist(path).map(drop).or_else(|failed| fs::remove_file(path).and(Err(failed.error)))
}

/// Puts `content` on the disk beside `path`, under a temporary name.
fn stage_file(path: &Path, content: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder_of(path))?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_that_was_private_stays_so() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("report.html");
        create_file(&path, b"old", 0o600).unwrap();
        write_output(&path, b"new").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}
