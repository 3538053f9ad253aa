//! The layers of several transfers as one store. A layer that crossed as a patch is rebuilt from its bases.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferry_oci::{Digest, Store, StoreError, VerifyingReader, VerifyingWriter};
use ferry_patch::{Base, PatchError};

use crate::Transfer;
use crate::lock::Patch;

pub struct Chain {
    transfers: Vec<Transfer>,
    /// Bases that a registry has.
    pub at_site: HashMap<Digest, Arc<dyn Store>>,
    /// For files with no name, which go with the process.
    scratch: PathBuf,
}

/// Waits for a free core. So the memory of such work grows with the cores, however many threads ask.
pub fn on_a_core<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    rayon::join(work, || ()).0
}

impl Chain {
    pub fn new(transfers: Vec<Transfer>, scratch: &Path) -> Self {
        Self { transfers, at_site: HashMap::new(), scratch: scratch.to_owned() }
    }

    /// Whether it has a layer, or a patch for it with all the bases.
    pub fn has(&self, layer: &Digest) -> bool {
        self.has_without(layer, &[])
    }

    /// No patch builds on a patch of its own transfer, so `used` ends any circle.
    fn has_without(&self, layer: &Digest, used: &[usize]) -> bool {
        self.whole(layer).next().is_some() || self.at_site.contains_key(layer) || self.patch(layer, used).is_some()
    }

    /// A reader from each transfer that has the layer whole. It is not checked.
    pub fn whole(&self, layer: &Digest) -> impl Iterator<Item = Box<dyn Read + Send + '_>> {
        self.transfers.iter().filter_map(move |transfer| transfer.store.open(layer).ok())
    }

    fn patch(&self, layer: &Digest, used: &[usize]) -> Option<(usize, &Patch)> {
        let mut unused = self.transfers.iter().enumerate().filter(|(at, _)| !used.contains(at));
        unused.find_map(|(at, Transfer { lock, store })| {
            let patch = lock.archive.as_ref()?.patches.get(layer).filter(|patch| store.open(&patch.digest).is_ok())?;
            let used = [used, &[at]].concat();
            patch.bases.iter().all(|base| self.has_without(&base.digest, &used)).then_some((at, patch))
        })
    }

    /// A layer in a file of its own, checked and ready to read.
    pub fn file(&self, layer: &Digest, size: u64) -> Result<File, StoreError> {
        self.file_without(layer, size, &[])
    }

    fn file_without(&self, layer: &Digest, size: u64, used: &[usize]) -> Result<File, StoreError> {
        let mut failure = StoreError::Missing(*layer);
        let at_site = self.at_site.get(layer).into_iter().map(|store| store.open(layer));
        for reader in self.whole(layer).map(Ok).chain(at_site) {
            let copy = |reader| {
                self.spool(layer, |file| io::copy(&mut VerifyingReader::new(reader, *layer, size), file).map(drop))
            };
            match reader.and_then(copy) {
                Ok(file) => return Ok(file),
                Err(error) => failure = error,
            }
        }
        let (at, patch) = self.patch(layer, used).ok_or(failure)?;
        self.spool(layer, |file| self.apply(layer, size, (at, patch), used, file))
    }

    fn spool(
        &self,
        layer: &Digest,
        fill: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
    ) -> Result<File, StoreError> {
        let spool = || {
            let mut out = BufWriter::with_capacity(256 << 10, tempfile::tempfile_in(&self.scratch)?);
            fill(&mut out)?;
            let mut file = out.into_inner()?;
            file.rewind().map(|()| file)
        };
        spool().map_err(|error| StoreError::Unreadable(*layer, error))
    }

    /// Writes what the patch for `layer` gives. It fails with `InvalidData` if that is not the layer.
    pub fn rebuild(&self, layer: &Digest, size: u64, out: &mut (dyn Write + Send)) -> io::Result<()> {
        self.apply(layer, size, self.patch(layer, &[]).ok_or(ErrorKind::NotFound)?, &[], out)
    }

    fn apply(
        &self,
        layer: &Digest,
        size: u64,
        (at, patch): (usize, &Patch),
        used: &[usize],
        out: &mut (dyn Write + Send),
    ) -> io::Result<()> {
        let used = [used, &[at]].concat();
        let files = patch.bases.iter().map(|base| self.file_without(&base.digest, base.size, &used));
        let files = files.collect::<Result<Vec<_>, _>>().map_err(|error| match error {
            StoreError::Unreadable(base, error) if error.kind() == ErrorKind::InvalidData => {
                io::Error::other(format!("its base {base} is damaged: {error}"))
            }
            StoreError::Unreadable(_, error) => error,
            error => io::Error::new(ErrorKind::NotFound, format!("its base {error}")),
        })?;
        let reader = self.transfers[at].store.open(&patch.digest).map_err(io::Error::other)?;
        on_a_core(|| {
            let bases =
                files.into_iter().map(|file| Base::open(file, &self.scratch)).collect::<io::Result<Vec<_>>>()?;
            let mut out = VerifyingWriter::new(out, layer.algorithm());
            let rebuilt = ferry_patch::rebuild(BufReader::new(reader), &Vec::from_iter(&bases), size, &mut out);
            let invalid = |why: String| io::Error::new(ErrorKind::InvalidData, why);
            rebuilt
                .map_err(|error| if let PatchError::Io(error) = error { error } else { invalid(error.to_string()) })?;
            out.check(layer, size).map_err(|wrong| invalid(format!("its patch gives other bytes: {wrong}")))
        })
    }
}
