//! An unfinished archive whose layers upstream no longer gives. The next run plans anew, and reuses what was fetched.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use ferry_archive::Archive;
use ferry_oci::Digest;
use ferry_registry::{Blob, ByteStream, Result, Source, blocking};
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::endpoints::read_layer;

pub(crate) const UNFINISHED_LOCK: &str = "ferry.lock.partial";
/// The digest of each such layer, one a line.
const LOST: &str = "ferry.lost";
/// The volumes of abandoned archives, until the folder has a finished one.
const SALVAGE: &str = "ferry.salvage";

/// The layers that earlier runs into `dir` could not get.
pub fn lost_layers(dir: &Path) -> BTreeSet<Digest> {
    fs::read_to_string(dir.join(LOST)).unwrap_or_default().lines().filter_map(|line| line.parse().ok()).collect()
}

pub(crate) fn note_lost(dir: &Path, layers: &BTreeSet<Digest>) -> io::Result<()> {
    let text: String = lost_layers(dir).union(layers).map(|layer| format!("{layer}\n")).collect();
    ferry_report::replace_file(&dir.join(LOST), text.as_bytes())
}

/// Makes room for another archive, if the unfinished one in `dir` has lost layers. Says whether it did.
pub fn set_aside(dir: &Path) -> io::Result<bool> {
    let lock = dir.join(UNFINISHED_LOCK);
    if !dir.join(LOST).exists() || !lock.exists() {
        return Ok(false);
    }
    fs::create_dir_all(dir.join(SALVAGE))?;
    for entry in fs::read_dir(dir)? {
        let name = entry?.file_name();
        let finished = name.to_str().and_then(|name| name.strip_suffix(".partial"));
        if let Some(finished) = finished.filter(|name| name.starts_with("ferry-") && name.ends_with(".tar")) {
            fs::rename(dir.join(&name), dir.join(SALVAGE).join(finished))?;
        }
    }
    // Its metadata blobs stay until the next lock is saved, which removes those that it does not name.
    fs::remove_file(lock).map(|()| true)
}

pub(crate) fn unless_absent(removed: io::Result<()>) -> io::Result<()> {
    removed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

pub(crate) fn remove(dir: &Path) -> io::Result<()> {
    unless_absent(fs::remove_dir_all(dir.join(SALVAGE)))?;
    unless_absent(fs::remove_file(dir.join(LOST)))
}

/// Gives a layer from the salvaged volumes if one of them has it whole, and from `source` otherwise.
pub(crate) fn before(source: Arc<dyn Source>, dir: &Path) -> Arc<dyn Source> {
    match Archive::open_all(&[dir.join(SALVAGE)]) {
        Ok(sets) => Arc::new(Salvaged { sets, source }),
        Err(_) => source,
    }
}

struct Salvaged {
    sets: Vec<Archive>,
    source: Arc<dyn Source>,
}

impl Source for Salvaged {
    fn open<'a>(&'a self, blob: &'a Blob, offset: u64) -> BoxFuture<'a, Result<ByteStream>> {
        async move {
            for set in &self.sets {
                let Ok(mut reader) = set.read_blob(&blob.digest, 0) else { continue };
                if blocking(move || io::copy(&mut reader, &mut io::sink())).await.is_ok() {
                    return read_layer(set, &blob.digest, offset);
                }
            }
            self.source.open(blob, offset).await
        }
        .boxed()
    }
}
