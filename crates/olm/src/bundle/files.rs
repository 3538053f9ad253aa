//! The files of a bundle, one at a time, from a folder or an image.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use ferry_oci::layers::{self, LayerError, Wanted};
use ferry_oci::{Digest, ImageConfig, Store};
use ferry_report::{Code, Finding};

/// The largest published manifests have about 3 MB, and the largest bundles about 10 MB.
const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_TOTAL_BYTES: u64 = 128 << 20;
/// Stops a cycle of links.
const MAX_FOLDER_DEPTH: usize = 8;
pub(crate) const FOLDERS: [&str; 2] = ["manifests", "metadata"];

pub(crate) type Visit<'a> = &'a mut dyn FnMut(&str, &[u8]);

/// Visits the files below the named subfolders, sorted by path.
pub(crate) fn of_folder(root: &Path, folders: &[&str], visit: Visit<'_>) -> Result<(), Finding> {
    if !root.join(FOLDERS[0]).is_dir() {
        let why = if root.exists() { "it has no `manifests` folder" } else { "it does not exist" };
        return Err(Finding::error(Code::BundleUnreadable, format!("`{}` is not a bundle", root.display()))
            .cause(why)
            .hint("name the folder that holds `manifests/` and `metadata/`, or an image as docker://IMAGE"));
    }
    let mut left = MAX_TOTAL_BYTES;
    let mut present = folders.iter().filter(|folder| root.join(folder).exists());
    present.try_for_each(|folder| descend(root, folder, &mut left, visit))
}

fn descend(root: &Path, relative: &str, left: &mut u64, visit: Visit<'_>) -> Result<(), Finding> {
    let path = root.join(relative);
    let unreadable = |error: io::Error| {
        Finding::error(Code::BundleUnreadable, format!("cannot read `{}`", path.display())).caused_by(&error)
    };
    let metadata = fs::metadata(&path).map_err(unreadable)?;
    if metadata.is_dir() && relative.matches('/').count() < MAX_FOLDER_DEPTH {
        let names = fs::read_dir(&path).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<_> = names.map_err(unreadable)?;
        names.sort();
        return names.iter().try_for_each(|name| descend(root, &format!("{relative}/{}", name.display()), left, visit));
    }
    if !metadata.is_file() {
        return Err(unreadable(io::Error::other("it is not a regular file, or lies too many folders deep")));
    }
    if metadata.len() > MAX_FILE_BYTES.min(*left) {
        let limits = format!("a file may have {} MiB and a bundle {} MiB", MAX_FILE_BYTES >> 20, MAX_TOTAL_BYTES >> 20);
        return Err(unreadable(io::Error::other(limits)));
    }
    let mut content = Vec::with_capacity(metadata.len() as usize);
    File::open(&path).and_then(|file| file.take(metadata.len()).read_to_end(&mut content)).map_err(unreadable)?;
    *left -= metadata.len();
    visit(relative, &content);
    Ok(())
}

/// Visits the files of a bundle image, and returns its labels.
pub(crate) fn of_image(
    store: &dyn Store,
    digest: &Digest,
    visit: Visit<'_>,
) -> Result<BTreeMap<String, String>, Finding> {
    let mut read = || {
        let image = store.image(digest)?;
        let wanted =
            Wanted { folders: &FOLDERS, beside: &[], max_file_bytes: MAX_FILE_BYTES, max_total_bytes: MAX_TOTAL_BYTES };
        layers::walk(store, &image, wanted, |file| {
            let mut content = Vec::with_capacity(file.size as usize);
            file.content.read_to_end(&mut content).map_err(|error| LayerError::Unreadable(*digest, error))?;
            visit(file.path, &content);
            Ok::<_, LayerError>(())
        })?;
        // The labels only repeat the annotations, so a bundle can do without them.
        Ok(ImageConfig::read(store, &image).map(|config| config.labels).unwrap_or_default())
    };
    read().map_err(|error: LayerError| {
        // Anything else is a fault of the image itself, which another try will not mend.
        let may_pass = matches!(error, LayerError::Store(_) | LayerError::Unreadable(..));
        let code = if may_pass { Code::BundleUnreadable } else { Code::BundleInvalid };
        Finding::error(code, "cannot read the bundle image").caused_by(&error)
    })
}
