//! Writing a small file whole or not at all.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

/// Makes the folder if need be. A reader sees the old content or the new.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    Ok(stage_file(path, content, 0o666)?.persist(path).map(drop)?)
}

/// Puts `content` on the disk beside `path`, under a temporary name. The umask applies to `mode`.
pub fn stage_file(path: &Path, content: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    Ok(file)
}
