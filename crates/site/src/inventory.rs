//! Every image and tag that ferry has put in a site, over all its imports.
//!
//! It follows from the stored locks alone. Each lock is a whole transfer, so reading them all would cost the square
//! of a site's age: each record therefore carries the inventory so far, and only later records are read.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::error::Error;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};

use ferry_archive::lock::Lock;
use ferry_oci::{Digest, Manifest, Reference};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use crate::lineage::Lineage;
use crate::placement::Placed;
use crate::record::MAX_RECORD_BYTES;
use crate::{Destination, Key, graph};

/// One of another version is not read, but made again from the locks.
const VERSION: u32 = 1;

/// A repository in the registry, and a tag in it.
pub type TagName = (Reference, String);

/// Imports are named by their position, which is the same here and in the ledger.
#[derive(Default)]
pub struct Inventory {
    pub imports: Vec<Lineage>,
    pub images: BTreeMap<Key, Image>,
    /// Where each tag of an image's own has pointed, oldest first.
    pub tags: BTreeMap<TagName, Vec<Target>>,
}

/// One image in one repository, with all that any import attached to it. It may have been deleted since.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Image {
    /// Its original names.
    pub sources: Vec<Reference>,
    /// Children before parents, and attachments after both.
    pub manifests: Vec<Digest>,
    pub blobs: Vec<(Digest, u64)>,
    pub tags: Vec<(String, Digest)>,
    /// What it runs or installs. A catalog's bundles are not here, but in the lock of `last`.
    #[serde(skip)]
    pub needs: Vec<Key>,
    pub is_catalog: bool,
    /// The sparse indexes whose stand-in it is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stands_for: Vec<Digest>,
    /// The newest import that has it.
    pub last: usize,
}

/// A digest that a run of imports gave a tag.
#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    pub digest: Digest,
    pub first: usize,
    pub last: usize,
    /// Whether an import of the run, before its last, was finished.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_set: bool,
    /// The original repositories, each with the newest import that named it.
    pub sources: BTreeMap<Reference, usize>,
}

impl Image {
    pub fn add(&mut self, placed: &Placed) {
        add_new(&mut self.sources, [placed.reference.clone()]);
        add_new(&mut self.manifests, placed.manifests.iter().map(Manifest::digest));
        add_new(
            &mut self.blobs,
            placed.manifests.iter().flat_map(Manifest::blobs).map(|blob| (blob.digest, blob.size)),
        );
        add_new(&mut self.tags, placed.tags.iter().cloned());
        add_new(&mut self.stands_for, placed.stands_for);
        self.is_catalog |= placed.is_catalog;
    }

    /// Every digest by which a cluster or a lock may mean it.
    pub fn digests(&self) -> impl Iterator<Item = &Digest> {
        self.manifests.iter().chain(&self.stands_for)
    }
}

fn add_new<T: Ord + Clone>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    let mut known: BTreeSet<_> = list.iter().cloned().collect();
    list.extend(items.into_iter().filter(|item| known.insert(item.clone())));
    list.shrink_to_fit();
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Line<I, L, T> {
    Version(u32),
    Import(L),
    /// Its path below the prefix, so that the registry can get another name; and the lines of what it needs.
    Image(String, Digest, I, Vec<usize>),
    Tag(String, String, T),
}

impl Inventory {
    /// Adds the content of the newest of `self.imports`.
    pub fn add(&mut self, lock: &Lock, placed: &[Placed], is_finished: impl Fn(usize) -> bool) {
        let import = self.imports.len().saturating_sub(1);
        for image in placed {
            let known = self.images.entry(image.key()).or_default();
            known.add(image);
            known.last = import;
            let Some(tag) = &image.tag else { continue };
            let targets = self.tags.entry((image.repository.clone(), tag.clone())).or_default();
            if targets.last().is_none_or(|target| target.digest != image.digest) {
                targets.reserve_exact(1);
                targets.push(Target {
                    digest: image.digest,
                    first: import,
                    last: import,
                    was_set: false,
                    sources: BTreeMap::new(),
                });
            }
            if let Some(target) = targets.last_mut() {
                target.was_set |= target.last < import && is_finished(target.last);
                target.last = import;
                target.sources.insert(image.reference.bare(), import);
            }
        }
        let keys: Vec<_> = placed.iter().map(Placed::key).collect();
        for component in graph::components(lock, &keys) {
            if let Some(image) = self.images.get_mut(&component.own) {
                add_new(&mut image.needs, component.needs);
            }
        }
    }

    /// A line at a time, as a tree of the whole would take many times its size.
    pub fn encode(&self, destination: &Destination) -> std::io::Result<Vec<u8>> {
        let mut out = BufWriter::new(GzEncoder::new(Vec::new(), Compression::fast()));
        let mut write = |line: Line<&Image, &Lineage, &[Target]>| {
            out.write_all(&serde_json::to_vec(&line)?)?;
            out.write_all(b"\n")
        };
        write(Line::Version(VERSION))?;
        self.imports.iter().try_for_each(|import| write(Line::Import(import)))?;
        let keys: Vec<_> = self.images.keys().collect();
        for ((name, digest), image) in &self.images {
            let needs = image.needs.iter().filter_map(|key| keys.binary_search(&key).ok()).collect();
            write(Line::Image(destination.below(name).to_owned(), *digest, image, needs))?;
        }
        for ((name, tag), targets) in &self.tags {
            write(Line::Tag(destination.below(name).to_owned(), tag.clone(), targets))?;
        }
        out.into_inner()?.finish()
    }

    pub fn decode(bytes: &[u8], destination: &Destination) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let (mut imports, mut images, mut needs, mut tags) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut names = HashMap::<String, Reference>::new();
        let mut name = |path: String| match names.get(&path) {
            Some(name) => Ok(name.clone()),
            None => {
                let name = destination.at(&path).map_err(|_| "a path is not valid")?;
                Ok::<_, &str>(names.entry(path).or_insert(name).clone())
            }
        };
        for line in BufReader::new(GzDecoder::new(bytes).take(MAX_RECORD_BYTES)).lines() {
            match serde_json::from_str::<Line<Image, Lineage, Vec<Target>>>(&line?)? {
                Line::Version(VERSION) => {}
                Line::Version(_) => return Err("it has another version".into()),
                Line::Import(import) => imports.push(import),
                Line::Image(path, digest, mut image, lines) => {
                    image.sources.shrink_to_fit();
                    image.manifests.shrink_to_fit();
                    image.blobs.shrink_to_fit();
                    image.tags.shrink_to_fit();
                    images.push(((name(path)?, digest), image));
                    needs.push(lines);
                }
                Line::Tag(path, tag, mut targets) => {
                    targets.shrink_to_fit();
                    tags.push(((name(path)?, tag), targets));
                }
            }
        }
        for (at, lines) in needs.into_iter().enumerate() {
            let keys = lines.into_iter().map(|line| images.get(line).map(|(key, _)| key.clone()));
            images[at].1.needs = keys.collect::<Option<_>>().ok_or("an image needs one that is not listed")?;
        }
        let targets = tags.iter().flat_map(|(_, targets)| targets);
        let positions = targets.flat_map(|it| it.sources.values().chain([&it.first, &it.last]));
        if positions.chain(images.iter().map(|(_, image)| &image.last)).any(|import| *import >= imports.len()) {
            return Err("it names an import that it does not list".into());
        }
        Ok(Self { imports, images: images.into_iter().collect(), tags: tags.into_iter().collect() })
    }
}
