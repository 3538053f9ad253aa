//! Turns the files of a catalog, from wherever they come, into the model.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ferry_oci::layers::LayerError;
use ferry_oci::{ManifestError, StoreError};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::assemble::assemble;
use super::blob::{Blob, Body};
use super::bundle::Shared;
use super::spool::Spool;
use super::stream::{self, Stop};
use super::{Catalog, Fault, FaultKind, Keep, Location};

/// The most memory that a model may take. A real bundle counts about 3 KiB.
const MAX_WEIGHT: usize = 384 << 20;
/// A file with more faults than this is no catalog, and the rest of it is not read.
const MAX_FAULTS_PER_FILE: usize = 10_000;
/// In one blob, counted by its commas. Tiny values take many times their length in memory.
const MAX_VALUES: usize = 250_000;
const MAX_IGNORE_BYTES: u64 = 64 << 10;
const IGNORE_FILE: &str = ".indexignore";

/// Why a catalog or its image cannot be used at all.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read `{}`", .0.display())]
    Unreadable(PathBuf, #[source] io::Error),
    #[error("cannot set the catalog's blobs aside on disk")]
    Spool(#[source] io::Error),
    #[error("the catalog would take more than the limit of {} MiB of memory", MAX_WEIGHT >> 20)]
    TooLarge,
    #[error("cannot use `{0}`: {1}")]
    IgnoreFile(String, String),
    #[error(
        "it is a SQLite index, which is not a file-based catalog; convert it with `opm migrate IMAGE DIR`, \
         and build an image from DIR"
    )]
    Sqlite,
    #[error(
        "it is a bundle image of the package `{0}`, not a catalog; list it under `additionalImages`, \
         or put it into a catalog with `ferry catalog build`"
    )]
    BundleImage(String),
    #[error("it is an ordinary image, not a catalog: it has no label `{}`", super::CONFIGS_LABEL)]
    OrdinaryImage,
    #[error("cannot build the catalog's image")]
    Manifest(#[from] ManifestError),
    #[error("the catalog's image has none of the platforms that were asked for")]
    NoPlatform,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Layer(#[from] LayerError),
}

impl Catalog {
    /// Reads one stream of JSON or YAML blobs. `name` stands for its file in faults.
    pub fn from_reader(name: &str, mut reader: impl Read, keep: Keep) -> Result<Self, LoadError> {
        let loader = Loader::new(keep);
        Ok(Parsed::into_catalog([loader.file(name, &mut reader)?]))
    }
}

/// What the files of one catalog share while they are read.
pub(super) struct Loader {
    spool: Spool,
    keeps_related_images: bool,
    shared: Shared,
    weight: AtomicUsize,
}

/// The content of one file.
#[derive(Default)]
pub(super) struct Parsed {
    blobs: Vec<Blob>,
    faults: Vec<Fault>,
}

impl Loader {
    pub fn new(keep: Keep) -> Self {
        let keeps_related_images = !matches!(keep, Keep::Minimum | Keep::MinimumInFile(_));
        Self { spool: Spool::new(keep), keeps_related_images, shared: Shared::default(), weight: AtomicUsize::new(0) }
    }

    pub fn file(&self, path: &str, reader: &mut dyn Read) -> Result<Parsed, LoadError> {
        let file: Arc<str> = path.into();
        let mut parsed = Parsed::default();
        let read = stream::blobs(reader, &mut |line, text, object| {
            if parsed.faults.len() >= MAX_FAULTS_PER_FILE {
                return Err(Stop::Syntax { line, message: "there are too many faults to read on".into() });
            }
            if text.len() > MAX_VALUES && memchr::memchr_iter(b',', text.as_bytes()).count() > MAX_VALUES {
                return Err(Stop::Syntax { line, message: format!("a blob has more than {MAX_VALUES} values") });
            }
            let known = parsed.faults.len();
            let blob = Blob::parse(object, Location { file: file.clone(), line }, &self.shared, &mut parsed.faults);
            let faults = parsed.faults[known..].iter().map(Fault::weight);
            let weight = faults.chain(blob.as_ref().map(|blob| blob.weight(text.len()))).sum();
            if self.weight.fetch_add(weight, Ordering::Relaxed) + weight > MAX_WEIGHT {
                return Err(Stop::Fatal(LoadError::TooLarge));
            }
            if let Some(mut blob) = blob {
                if let (Body::Bundle(Some(bundle)), false) = (&mut blob.body, self.keeps_related_images) {
                    bundle.related_images = Vec::new();
                }
                blob.raw = self.spool.put(&blob.package, text).map_err(|error| Stop::Fatal(LoadError::Spool(error)))?;
                parsed.blobs.push(blob);
            }
            Ok(())
        });
        match read {
            Ok(()) => {}
            Err(Stop::Io(error)) => return Err(LoadError::Unreadable(path.into(), error)),
            Err(Stop::Fatal(error)) => return Err(error),
            Err(Stop::Syntax { line, message }) => parsed.cut_short(&Location { file, line }, &message),
        }
        Ok(parsed)
    }
}

impl Parsed {
    /// The unread rest of a file may hold more of any package that the file has begun.
    fn cut_short(&mut self, location: &Location, message: &str) {
        let packages: BTreeSet<&str> = self.blobs.iter().map(|blob| blob.package.as_str()).collect();
        let packages = if packages.is_empty() { BTreeSet::from([""]) } else { packages };
        self.faults
            .extend(packages.into_iter().map(|package| Fault::new(FaultKind::Syntax, location, package, message)));
    }

    pub fn into_catalog(files: impl IntoIterator<Item = Self>) -> Catalog {
        let mut all = Self::default();
        for file in files {
            all.blobs.extend(file.blobs);
            all.faults.extend(file.faults);
        }
        assemble(all.blobs, all.faults)
    }
}

/// The `.indexignore` files of a catalog, by folder.
#[derive(Default)]
pub(super) struct Ignored(BTreeMap<PathBuf, Gitignore>);

impl Ignored {
    pub fn is_rules(path: &str) -> bool {
        Path::new(path).file_name().is_some_and(|name| name == IGNORE_FILE)
    }

    pub fn add_rules(&mut self, path: &str, reader: &mut dyn Read) -> Result<(), LoadError> {
        let invalid = |reason: &dyn std::fmt::Display| LoadError::IgnoreFile(path.into(), reason.to_string());
        let mut bytes = Vec::new();
        let length = reader.take(MAX_IGNORE_BYTES + 1).read_to_end(&mut bytes).map_err(|error| invalid(&error))?;
        if length as u64 > MAX_IGNORE_BYTES {
            return Err(invalid(&format!("it is larger than {MAX_IGNORE_BYTES} bytes")));
        }
        let text = crate::yaml::decode(&bytes).map_err(|error| invalid(&error))?;
        let mut rules = GitignoreBuilder::new(".");
        for line in text.lines() {
            rules.add_line(None, line).map_err(|error| invalid(&error))?;
        }
        let folder = Path::new(path).parent().unwrap_or(Path::new(""));
        self.0.insert(folder.into(), rules.build().map_err(|error| invalid(&error))?);
        Ok(())
    }

    /// The rules nearest to the file decide. Unlike in Git, they can take back a file of an ignored folder.
    pub fn ignores(&self, path: &str) -> bool {
        let path = Path::new(path);
        let verdict = |folder: &Path| {
            let verdict = self.0.get(folder)?.matched_path_or_any_parents(path.strip_prefix(folder).ok()?, false);
            (!verdict.is_none()).then(|| verdict.is_ignore())
        };
        path.ancestors().skip(1).find_map(verdict).unwrap_or(false)
    }
}
