//! One layer, written as a stream: owned by root, with no timestamps.

use std::collections::HashSet;
use std::io::{self, Read, Write};

use tar::{EntryType, Header};

use super::stored_gzip::StoredGzip;
use crate::{Descriptor, Digest};

/// What a manifest and a config say of a layer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    pub descriptor: Descriptor,
    pub diff_id: Digest,
}

/// Entries stay in the order given. Paths have no leading `/`; missing parent folders are added with mode 0755.
pub struct LayerBuilder<W: Write> {
    tar: tar::Builder<StoredGzip<W>>,
    folders: HashSet<String>,
}

impl<W: Write> LayerBuilder<W> {
    pub fn new(out: W) -> Self {
        Self { tar: tar::Builder::new(StoredGzip::new(out)), folders: HashSet::new() }
    }

    pub fn folder(&mut self, path: &str, mode: u32) -> io::Result<()> {
        if self.folders.insert(path.to_owned()) {
            self.append(path, EntryType::Directory, mode, 0, io::empty())
        } else {
            Ok(())
        }
    }

    pub fn file(&mut self, path: &str, mode: u32, content: &[u8]) -> io::Result<()> {
        self.stream(path, mode, content.len() as u64, content)
    }

    /// Adds a file of exactly `size` bytes.
    pub fn stream(&mut self, path: &str, mode: u32, size: u64, content: impl Read) -> io::Result<()> {
        let mut content = content.take(size);
        self.append(path, EntryType::Regular, mode, size, &mut content)?;
        if content.limit() == 0 {
            Ok(())
        } else {
            Err(io::Error::other(format!("`{path}` is shorter than {size} bytes")))
        }
    }

    fn append(&mut self, path: &str, kind: EntryType, mode: u32, size: u64, content: impl Read) -> io::Result<()> {
        if let Some((parent, _)) = path.rsplit_once('/') {
            self.folder(parent, 0o755)?;
        }
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        self.tar.append_data(&mut header, path, content)
    }

    pub fn finish(self) -> io::Result<(Layer, W)> {
        self.tar.into_inner()?.finish()
    }
}
