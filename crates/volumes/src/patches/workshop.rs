//! Makes single patches, and keeps them in the archive's folder until the volumes have them.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferry_archive::lock::{Patch, PatchBase};
use ferry_archive::{Chain, Transfer, on_a_core, rebuild_layer};
use ferry_oci::{Digest, DirStore, hash};
use ferry_patch::{Base, MakeError, Sketch};
use ferry_registry::{Blob, Error, Result, blocking, copy, store_error};
use ferry_report::Step;
use futures::TryStreamExt;

use crate::Download;
use crate::endpoints::FileSink;

const FOLDER: &str = "ferry.patches";

pub struct Workshop {
    pub store: DirStore,
    /// The folders of earlier transfers, which spare downloads and have what upstream has dropped.
    earlier: Arc<Chain>,
    download: Download,
}

pub fn folder(dir: &Path) -> PathBuf {
    dir.join(FOLDER)
}

impl Workshop {
    pub fn open(dir: &Path, earlier: &[Transfer], download: &Download) -> io::Result<Self> {
        let root = folder(dir);
        fs::create_dir_all(&root)?;
        let earlier = Arc::new(Chain::new(earlier.to_vec(), &root));
        Ok(Self { store: DirStore::new(root), earlier, download: download.clone() })
    }

    fn note(&self, layer: &Digest) -> PathBuf {
        self.store.root().join(format!("{}.json", layer.as_tag()))
    }

    /// What a stopped run has found for a layer: a patch, or that none is worth it.
    pub fn recall(&self, layer: &Digest) -> Option<Option<Patch>> {
        let found: Option<Patch> = serde_json::from_slice(&fs::read(self.note(layer)).ok()?).ok()?;
        found.iter().all(|patch| self.has(patch)).then_some(found)
    }

    pub fn remember(&self, layer: &Digest, found: Option<&Patch>) -> io::Result<()> {
        fs::write(self.note(layer), serde_json::to_vec(&found)?)
    }

    /// A power cut may have left a part of it.
    pub fn has(&self, patch: &Patch) -> bool {
        File::open(self.store.path(&patch.digest)).and_then(hash).is_ok_and(|it| it == (patch.digest, patch.size))
    }

    /// `None` if the layer cannot be had.
    pub async fn sketch(&self, layer: &Blob) -> Option<Sketch> {
        let (earlier, digest) = (self.earlier.clone(), layer.digest);
        let (mut head, can_be_rebuilt) = blocking(move || {
            let mut head = Vec::new();
            let read =
                earlier.whole(&digest).next().map(|whole| whole.take(Sketch::HEAD as u64).read_to_end(&mut head));
            (if matches!(read, Some(Ok(_))) { head } else { Vec::new() }, earlier.has(&digest))
        })
        .await;
        if head.is_empty() {
            let fetch = async {
                let mut body = self.download.layers.open(layer, 0).await?;
                while head.len() < Sketch::HEAD
                    && let Some(chunk) = body.try_next().await?
                {
                    head.extend_from_slice(&chunk);
                }
                Ok::<_, Error>(())
            };
            if fetch.await.is_err() {
                return can_be_rebuilt.then(Sketch::default);
            }
        }
        head.truncate(Sketch::HEAD);
        Some(blocking(move || Sketch::of(&head)).await)
    }

    async fn fetch(&self, layer: &Blob) -> Result<File> {
        let (earlier, digest, size) = (self.earlier.clone(), layer.digest, layer.size);
        let from_earlier = async || {
            let earlier = earlier.clone();
            blocking(move || earlier.file(&digest, size).map_err(store_error)).await
        };
        if self.earlier.whole(&digest).next().is_some()
            && let Ok(file) = from_earlier().await
        {
            return Ok(file);
        }
        let file = Arc::new(tempfile::tempfile_in(self.store.root())?);
        let Download { layers, client, .. } = &self.download;
        let copied =
            copy(vec![layer.clone()], layers.clone(), Arc::new(FileSink(file.clone())), client.options(), None);
        match copied.await.failures.pop() {
            None => Ok(file.try_clone()?),
            Some((_, error)) => from_earlier().await.map_err(|_| error),
        }
    }

    /// Makes a patch, and proves it by rebuilding the layer. `None` if it has over `most` bytes or is not exact.
    pub async fn make(
        &self,
        layer: &Blob,
        bases: Vec<PatchBase>,
        most: u64,
        step: &Arc<dyn Step>,
    ) -> Result<Option<Patch>> {
        let blob = |base: &PatchBase| Blob {
            digest: base.digest,
            size: base.size,
            sources: vec![base.source.clone()],
            destinations: Vec::new(),
        };
        let wanted = Vec::from_iter(bases.iter().map(blob));
        let fetch = async |base: &Blob| {
            let named =
                |error: Error| Error::new(error.kind(), format!("its base {}: {}", base.digest.short(), error.cause()));
            self.fetch(base).await.map_err(named)
        };
        let old = futures::future::try_join_all(wanted.iter().map(fetch));
        let (new, old) = futures::try_join!(self.fetch(layer), old)?;
        let (store, step, digest, size) = (self.store.clone(), step.clone(), layer.digest, layer.size);
        let work = move || {
            let old = old.into_iter().map(|file| Base::open(file, store.root())).collect::<io::Result<Vec<_>>>()?;
            let (old, staged) = (Vec::from_iter(&old), store.stage()?);
            let mut out = BufWriter::new(staged.as_file());
            match ferry_patch::make(&new, &old, &mut out, &|bytes| step.advance(bytes)) {
                Err(MakeError::Unpatchable(_)) => return Ok(None),
                Err(MakeError::Io(error)) => return Err(error),
                Ok(()) => drop(out.into_inner()?),
            }
            let made = hash(staged.reopen()?)?;
            if made.1 > most {
                return Ok(None);
            }
            match rebuild_layer(staged.reopen()?, &old, &digest, size, io::sink()) {
                Ok(()) => store.commit(staged, &made.0).map(|()| Some(made)),
                Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(None),
                Err(error) => Err(error),
            }
        };
        Ok(blocking(|| on_a_core(work)).await?.map(|(digest, size)| Patch { digest, size, bases }))
    }
}
