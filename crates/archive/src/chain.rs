//! The layers of several transfers as one store. A layer that crossed as a patch is rebuilt from its bases.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ferry_oci::{Digest, Store, StoreError, VerifyingReader, VerifyingWriter};
use ferry_patch::{Base, PatchError};

use crate::Transfer;
use crate::lock::{Patch, PatchBase};

pub struct Chain {
    transfers: Vec<Transfer>,
    /// Bases that a registry has.
    pub at_site: HashMap<Digest, Arc<dyn Store>>,
    /// For files with no name, which go with the process.
    scratch: PathBuf,
    /// For each layer, a transfer whose patch for it has all its bases.
    usable: OnceLock<HashMap<Digest, usize>>,
}

/// Waits for a free core. So the memory of such work grows with the cores, however many threads ask.
pub fn on_a_core<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    rayon::join(work, || ()).0
}

/// Writes what `patch` gives. It fails with `InvalidData` if that is not the layer.
pub fn rebuild_layer(patch: impl Read, bases: &[&Base], layer: &Digest, size: u64, out: impl Write) -> io::Result<()> {
    let mut out = VerifyingWriter::new(out, layer.algorithm());
    let invalid = |why: String| io::Error::new(ErrorKind::InvalidData, why);
    match ferry_patch::rebuild(patch, bases, size, &mut out) {
        Ok(()) => out.check(layer, size).map_err(|wrong| invalid(format!("its patch gives other bytes: {wrong}"))),
        Err(PatchError::Io(error)) => Err(error),
        Err(error) => Err(invalid(error.to_string())),
    }
}

/// The rebuilding of one layer, whose bases may be patches too.
#[derive(Default)]
struct Work {
    /// How many patches still need each base.
    uses: HashMap<Digest, usize>,
    kept: HashMap<Digest, File>,
    /// Those in work. Damaged copies could lead in a circle.
    begun: HashSet<Digest>,
}

impl Chain {
    pub fn new(transfers: Vec<Transfer>, scratch: &Path) -> Self {
        Self { transfers, at_site: HashMap::new(), scratch: scratch.to_owned(), usable: OnceLock::new() }
    }

    /// Whether it has a layer, or a patch for it with all the bases.
    pub fn has(&self, layer: &Digest) -> bool {
        self.has_whole(layer) || self.patch(layer).is_some()
    }

    fn has_whole(&self, layer: &Digest) -> bool {
        self.whole(layer).next().is_some() || self.at_site.contains_key(layer)
    }

    /// A reader from each transfer that has the layer whole. It is not checked.
    pub fn whole(&self, layer: &Digest) -> impl Iterator<Item = Box<dyn Read + Send + '_>> {
        self.transfers.iter().filter_map(move |transfer| transfer.store.open(layer).ok())
    }

    fn patch(&self, layer: &Digest) -> Option<(&Transfer, &Patch)> {
        let transfer = &self.transfers[*self.usable.get_or_init(|| self.usable_patches()).get(layer)?];
        Some((transfer, transfer.lock.archive.as_ref()?.patches.get(layer)?))
    }

    fn usable_patches(&self) -> HashMap<Digest, usize> {
        let mut waiting = Vec::new();
        for (at, Transfer { lock, store }) in self.transfers.iter().enumerate() {
            for (layer, patch) in lock.patches().filter(|(_, patch)| store.open(&patch.digest).is_ok()) {
                let lacking = patch.bases.iter().map(|base| base.digest).filter(|base| !self.has_whole(base));
                waiting.push((at, *layer, Vec::from_iter(lacking)));
            }
        }
        let mut usable = HashMap::new();
        loop {
            let before = waiting.len();
            waiting.retain(|(at, layer, lacking)| {
                let is_ready = lacking.iter().all(|base| usable.contains_key(base));
                if is_ready {
                    usable.entry(*layer).or_insert(*at);
                }
                !is_ready
            });
            if waiting.len() == before {
                return usable;
            }
        }
    }

    /// A layer in a file of its own, checked and ready to read.
    pub fn file(&self, layer: &Digest, size: u64) -> Result<File, StoreError> {
        self.read(layer, size, &mut self.work_for(self.patch(layer).map(|(_, patch)| patch)))
    }

    fn work_for(&self, patch: Option<&Patch>) -> Work {
        let (mut work, mut pending) = (Work::default(), Vec::from_iter(patch));
        while let Some(patch) = pending.pop() {
            for base in &patch.bases {
                let uses = work.uses.entry(base.digest).or_default();
                *uses += 1;
                if *uses == 1 && !self.has_whole(&base.digest) {
                    pending.extend(self.patch(&base.digest).map(|(_, patch)| patch));
                }
            }
        }
        work
    }

    fn read(&self, layer: &Digest, size: u64, work: &mut Work) -> Result<File, StoreError> {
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
        let patch = self.patch(layer).filter(|_| work.begun.insert(*layer)).ok_or(failure)?;
        let rebuilt = self.spool(layer, |file| self.apply(layer, size, patch, work, file));
        work.begun.remove(layer);
        rebuilt
    }

    /// Each base is read once, however many patches on the way build on it.
    fn base(&self, PatchBase { digest, size, .. }: &PatchBase, work: &mut Work) -> Result<File, StoreError> {
        let file = match work.kept.remove(digest) {
            Some(file) => file,
            None => self.read(digest, *size, work)?,
        };
        if let Some(uses) = work.uses.get_mut(digest).filter(|uses| **uses > 1) {
            *uses -= 1;
            work.kept.insert(*digest, file.try_clone().map_err(|error| StoreError::Unreadable(*digest, error))?);
        }
        Ok(file)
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
        self.rebuild_with(self.patch(layer).ok_or(ErrorKind::NotFound)?, layer, size, out)
    }

    /// The same with one transfer's patch, though others may have one for that layer too.
    pub fn rebuild_with(
        &self,
        patch: (&Transfer, &Patch),
        layer: &Digest,
        size: u64,
        out: &mut (dyn Write + Send),
    ) -> io::Result<()> {
        self.apply(layer, size, patch, &mut self.work_for(Some(patch.1)), out)
    }

    fn apply(
        &self,
        layer: &Digest,
        size: u64,
        (transfer, patch): (&Transfer, &Patch),
        work: &mut Work,
        out: &mut (dyn Write + Send),
    ) -> io::Result<()> {
        let files = patch.bases.iter().map(|base| self.base(base, work));
        let files = files.collect::<Result<Vec<_>, _>>().map_err(|error| match error {
            StoreError::Unreadable(base, error) if error.kind() == ErrorKind::InvalidData => {
                io::Error::other(format!("its base {base} is damaged, so give the archive that has it too: {error}"))
            }
            StoreError::Unreadable(_, error) => error,
            error => io::Error::new(ErrorKind::NotFound, format!("its base {error}")),
        })?;
        let reader = transfer.store.open(&patch.digest).map_err(io::Error::other)?;
        on_a_core(|| {
            let bases =
                files.into_iter().map(|file| Base::open(file, &self.scratch)).collect::<io::Result<Vec<_>>>()?;
            rebuild_layer(reader, &Vec::from_iter(&bases), layer, size, out)
        })
    }
}
