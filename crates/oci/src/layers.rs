//! The files of an image, streamed from its layers. Nothing is unpacked to disk.

use std::cell::Cell;
use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read};

use tar::EntryType;

use crate::{Descriptor, Digest, Manifest, Store, StoreError, VerifyingReader};

/// A layer may expand to this many times its size, plus [`EXPANSION_ALLOWANCE`]. Real catalogs stay under 50.
const MAX_EXPANSION: u64 = 200;
const EXPANSION_ALLOWANCE: u64 = 64 << 20;
/// What a layer may hold on top of that in files that are only passed over. Base images have files of zeros.
const PASSED_OVER_ALLOWANCE: u64 = 8 << 30;
/// The tar reader holds long names and PAX records in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_PATH_BYTES: usize = 4096;
/// Wanted files and whiteouts, whose paths are remembered.
const MAX_ENTRIES: usize = 200_000;
const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..wh..opq";

/// What to read. Folders are written without a leading or trailing `/`; the empty one is the whole image.
#[derive(Clone, Copy, Debug)]
pub struct Wanted<'a> {
    /// The files below these folders are visited.
    pub folders: &'a [&'a str],
    /// Not visited, but counted with `folders` for the layers that [`walk`] gives.
    pub beside: &'a [&'a str],
    pub max_file_bytes: u64,
    pub max_total_bytes: u64,
}

/// A regular file of the image.
pub struct File<'a> {
    /// From the image's root, with no `.`, `..` or leading `/`.
    pub path: &'a str,
    pub size: u64,
    pub content: &'a mut dyn Read,
}

#[derive(Debug, thiserror::Error)]
pub enum LayerError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot read layer {}", .0.short())]
    Unreadable(Digest, #[source] io::Error),
    #[error("layer {} expands to over {MAX_EXPANSION} times its size", .0.short())]
    Expands(Digest),
    #[error("the path `{0}` in a layer leaves the image's root, or is too long")]
    BadPath(String),
    #[error("`{0}` is a link or a device; only regular files can be read here")]
    NotAFile(String),
    #[error("`{path}` has {size} bytes, over the limit of {limit}")]
    FileTooLarge { path: String, size: u64, limit: u64 },
    #[error("the files have more than the limit of {0} bytes together")]
    TooLarge(u64),
    #[error("there are more than the limit of {MAX_ENTRIES} files")]
    TooManyFiles,
}

/// Visits the wanted files as a container would see them, top layer first, with whiteouts applied. Gives the layers
/// that were read and hold nothing outside the wanted folders and those beside them.
///
/// Lower layers are not opened once the wanted folders are hidden from them. A path that one layer holds twice is
/// visited twice, and the later visit counts. A layer's digest is checked after its files were visited, so what was
/// seen is sound only if the walk succeeds.
pub fn walk<E: From<LayerError>>(
    store: &dyn Store,
    image: &Manifest,
    wanted: Wanted<'_>,
    mut visit: impl FnMut(File<'_>) -> Result<(), E>,
) -> Result<Vec<Digest>, E> {
    let mut walk = Walk { wanted, above: Cover::default(), total_bytes: 0, confined_layers: Vec::new() };
    for layer in image.layers().iter().rev() {
        if wanted.folders.iter().all(|folder| walk.above.hides(&format!("{folder}/"))) {
            break;
        }
        walk.layer(store, layer, &mut visit)?;
    }
    Ok(walk.confined_layers)
}

/// What upper layers hide of the lower ones.
#[derive(Default)]
struct Cover {
    /// Removed or replaced, with all below them.
    gone: HashSet<String>,
    /// Folders whose lower content is gone.
    opaque: HashSet<String>,
    /// Folders, which replace a lower file of their name.
    folders: HashSet<String>,
}

impl Cover {
    fn hides(&self, path: &str) -> bool {
        let mut parents = std::iter::once("").chain(path.match_indices('/').map(|(end, _)| &path[..end]));
        self.gone.contains(path) || parents.any(|parent| self.gone.contains(parent) || self.opaque.contains(parent))
    }

    fn len(&self) -> usize {
        self.gone.len() + self.opaque.len() + self.folders.len()
    }
}

struct Walk<'a> {
    wanted: Wanted<'a>,
    above: Cover,
    total_bytes: u64,
    confined_layers: Vec<Digest>,
}

impl Walk<'_> {
    fn layer<E: From<LayerError>>(
        &mut self,
        store: &dyn Store,
        layer: &Descriptor,
        visit: &mut impl FnMut(File<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let unreadable = |error| LayerError::Unreadable(layer.digest, error);
        let stored = store.open(&layer.digest).map_err(LayerError::from)?;
        let mut stored = BufReader::with_capacity(64 << 10, VerifyingReader::new(stored, layer.digest, layer.size));
        let mut ceiling = layer.size.saturating_mul(MAX_EXPANSION).saturating_add(EXPANSION_ALLOWANCE);
        let limit = Cell::new(MAX_HEADER_BYTES);
        let (mut cover, mut confined, mut allowance) = (Cover::default(), true, PASSED_OVER_ALLOWANCE);

        let unpacked = decompress(&mut stored).map_err(unreadable)?;
        let mut archive = tar::Archive::new(Bounded { inner: unpacked, position: 0, limit: &limit });
        for entry in archive.entries().map_err(unreadable)? {
            let mut entry = entry.map_err(unreadable)?;
            let kind = entry.header().entry_type();
            let stored_size =
                if kind.is_gnu_sparse() { entry.header().entry_size().map_err(unreadable)? } else { entry.size() };
            let path = (!kind.is_pax_global_extensions()).then(|| clean_path(&entry.path_bytes())).transpose()?;
            let visited = match path {
                Some(path) if self.note(&path, kind, &mut cover, &mut confined)? => Some(path),
                _ => None,
            };
            let excused = if visited.is_some() { 0 } else { stored_size.min(allowance) };
            (allowance, ceiling) = (allowance - excused, ceiling.saturating_add(excused));
            // The header tells, so a bomb is refused before it is unpacked.
            let end = entry.raw_file_position().saturating_add(stored_size);
            if end > ceiling {
                return Err(LayerError::Expands(layer.digest).into());
            }
            limit.set(end.saturating_add(MAX_HEADER_BYTES));
            if let Some(path) = visited {
                let size = entry.size();
                self.spend(&path, size)?;
                visit(File { path: &path, size, content: &mut entry })?;
            }
        }
        drop(archive);
        io::copy(&mut stored, &mut io::sink()).map_err(unreadable)?;

        self.above.gone.extend(cover.gone);
        self.above.opaque.extend(cover.opaque);
        self.above.folders.extend(cover.folders);
        if confined {
            self.confined_layers.push(layer.digest);
        }
        Ok(())
    }

    /// Records what an entry does to lower layers, and says whether it is a file to visit.
    fn note(&self, path: &str, kind: EntryType, cover: &mut Cover, confined: &mut bool) -> Result<bool, LayerError> {
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        let (target, whiteout) = match name.strip_prefix(WHITEOUT) {
            Some(_) if name == OPAQUE => (parent.to_owned(), true),
            Some(removed) => (format!("{}{removed}", &path[..path.len() - name.len()]), true),
            None => (path.to_owned(), false),
        };
        let Wanted { folders, beside, .. } = self.wanted;
        let known = || folders.iter().chain(beside);
        *confined &= known().any(|folder| within(&target, folder) || (kind.is_dir() && within(folder, &target)));
        if !folders.iter().any(|folder| within(&target, folder) || within(folder, &target)) || self.above.hides(path) {
            return Ok(false);
        }
        if self.above.len() + cover.len() >= MAX_ENTRIES {
            return Err(LayerError::TooManyFiles);
        }
        let is_file = !whiteout && !kind.is_dir();
        match () {
            () if name == OPAQUE => cover.opaque.insert(target),
            () if kind.is_dir() && !whiteout => cover.folders.insert(target),
            () => cover.gone.insert(target),
        };
        if !is_file || self.above.folders.contains(path) {
            return Ok(false);
        }
        if !matches!(kind, EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse) {
            return Err(LayerError::NotAFile(path.to_owned()));
        }
        Ok(folders.iter().any(|folder| within(path, folder)))
    }

    fn spend(&mut self, path: &str, size: u64) -> Result<(), LayerError> {
        if size > self.wanted.max_file_bytes {
            return Err(LayerError::FileTooLarge { path: path.to_owned(), size, limit: self.wanted.max_file_bytes });
        }
        self.total_bytes = self.total_bytes.saturating_add(size);
        if self.total_bytes > self.wanted.max_total_bytes {
            return Err(LayerError::TooLarge(self.wanted.max_total_bytes));
        }
        Ok(())
    }
}

fn within(path: &str, folder: &str) -> bool {
    folder.is_empty() || path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn clean_path(raw: &[u8]) -> Result<String, LayerError> {
    let text = String::from_utf8_lossy(raw);
    let bad = || LayerError::BadPath(text.chars().take(200).collect());
    if raw.len() > MAX_PATH_BYTES {
        return Err(bad());
    }
    let mut parts = Vec::new();
    for part in text.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop().ok_or_else(bad)?),
            name => parts.push(name),
        }
    }
    Ok(parts.join("/"))
}

/// Goes by the first bytes, as runtimes do: media types are often wrong about compression.
fn decompress<'a>(stored: &'a mut impl BufRead) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    stored.take(4).read_to_end(&mut magic)?;
    let (gzip, zstd) = (magic.starts_with(&[0x1f, 0x8b]), magic == [0x28, 0xb5, 0x2f, 0xfd]);
    let whole = io::Cursor::new(magic).chain(stored);
    Ok(match () {
        () if gzip => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
        () if zstd => Box::new(zstd::Decoder::with_buffer(whole)?),
        () => Box::new(whole),
    })
}

/// Refuses to read past a position that its owner moves along.
struct Bounded<'a, R> {
    inner: R,
    position: u64,
    limit: &'a Cell<u64>,
}

impl<R: Read> Read for Bounded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position > self.limit.get() {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it has a header over 1 MiB"));
        }
        let read = self.inner.read(buffer)?;
        self.position += read as u64;
        Ok(read)
    }
}
