//! The imports that a registry has seen, kept in the registry itself.

use std::collections::HashSet;

use ferry_archive::lock::MAX_LOCK_BYTES;
use ferry_oci::{Digest, Manifest, MemoryStore, Store};
use ferry_registry::{Client, Repository};
use ferry_report::{Exit, Failure, Finding, OrFail};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};

use super::{
    AT_ONCE, Destination, OrExplain,
    placement::{self, Placed},
    record::{MAX_PAPERS_BYTES, Papers, Record},
};
use crate::{blocking, content::Content};

/// Below the prefix. Each import is the tag `NUMBER-CONTENT`, so none is ever overwritten and no clock decides the order.
pub const LEDGER_PATH: &str = "ferry-imports";

/// Before an import's tag, this makes a second tag that marks it as pruned.
const PRUNED: &str = "pruned.";
const CANNOT_STORE: &str = "cannot store the record of this import";

pub struct Ledger {
    pub client: Client,
    pub destination: Destination,
    pub repository: Repository,
    /// Oldest first.
    pub imports: Vec<Import>,
    pushing: bool,
}

pub struct Import {
    pub number: u32,
    pub tag: String,
    pub record: Record,
    /// `ferry prune` has deleted some of its images, or was about to.
    pub pruned: bool,
    image: Manifest,
}

impl Ledger {
    /// For a command that only reads. A registry with no import is an error, since the prefix is probably wrong.
    pub async fn read(client: &Client, destination: &Destination) -> Result<Self, Failure> {
        let ledger = Self::open(client, destination, false).await?;
        if ledger.imports.is_empty() {
            let finding = Finding::error("no-imports", format!("ferry has imported nothing into `{destination}`"))
                .hint("give the same `docker://HOST/PREFIX` as to `ferry import`");
            return Err(Failure::new(Exit::Failed, finding));
        }
        Ok(ledger)
    }

    pub async fn open(client: &Client, destination: &Destination, pushing: bool) -> Result<Self, Failure> {
        let repository = destination.open(client, LEDGER_PATH)?;
        let repository = if pushing { repository.for_push() } else { repository };
        let what = format!("cannot use the registry `{destination}`");
        let tags = match repository.tags().await {
            Err(error) if error.is_not_found() => Vec::new(),
            listed => listed.or_explain(&what)?,
        };
        let pruned: HashSet<_> = tags.iter().filter_map(|tag| tag.strip_prefix(PRUNED).map(str::to_owned)).collect();
        let numbered = tags.into_iter().filter_map(|tag| Some((tag.split_once('-')?.0.parse().ok()?, tag)));
        let read = async |(number, tag): (u32, String)| {
            let image = match repository.tagged_manifest(&tag).await {
                // Some registries go on listing a deleted tag.
                Err(error) if error.is_not_found() => return Ok(None),
                read => read.or_explain(&what)?,
            };
            let record = Record::of(&image).map_err(|fault| {
                let message = format!("cannot read the record `{}:{tag}`", repository.name());
                Failure::new(Exit::Failed, Finding::error("record-unreadable", message).cause(fault))
            })?;
            Ok::<_, Failure>(record.map(|record| Import { number, pruned: pruned.contains(&tag), tag, record, image }))
        };
        let mut imports: Vec<_> = try_join_all(numbered.map(read)).await?.into_iter().flatten().collect();
        imports.sort_by_key(|import| (import.number, import.record.time));
        Ok(Self { client: client.clone(), destination: destination.clone(), repository, imports, pushing })
    }

    /// The destination, with the depth of paths that the last import chose.
    pub fn laid_out(&self) -> Result<Destination, Failure> {
        self.destination.with_max_depth(self.imports.last().and_then(|last| last.record.max_nested_paths))
    }

    /// The repository of an image that was placed here.
    pub fn repository_of(&self, name: &ferry_oci::Reference) -> ferry_registry::Result<Repository> {
        self.client.repository(name).map(|repository| if self.pushing { repository.for_push() } else { repository })
    }

    /// The newest import of each content, newest first.
    pub fn distinct(&self) -> impl Iterator<Item = &Import> {
        let mut seen = HashSet::new();
        self.imports
            .iter()
            .rev()
            .filter(move |import| seen.insert((import.record.content, import.record.max_nested_paths)))
    }

    /// The newest import, and the newest of each catalog; newest first.
    pub fn current(&self) -> Vec<&Import> {
        let mut seen = HashSet::new();
        let mut is_current = |(age, import): &(usize, &'_ Import)| {
            let catalogs = import.record.catalogs.iter().map(|catalog| (catalog.path.clone(), catalog.tag.clone()));
            catalogs.filter(|catalog| seen.insert(catalog.clone())).count() > 0 || *age == 0
        };
        self.imports.iter().rev().enumerate().filter(|entry| is_current(entry)).map(|(_, import)| import).collect()
    }

    pub async fn papers(&self, import: &Import) -> Result<Papers, Failure> {
        let store = MemoryStore::new();
        for layer in import.image.layers() {
            let bytes = self.repository.read_blob(&layer.digest, layer.size.min(MAX_PAPERS_BYTES)).await;
            let gone = bytes.as_ref().is_err_and(super::is_absent_or_damaged);
            let bytes = bytes.or_explain(format!("cannot read the lock of import {}", import.number));
            store.insert(
                layer.digest,
                bytes.map_err(|failure| if gone { Failure { exit: Exit::Damaged, ..failure } } else { failure })?,
            );
        }
        let image = import.image.clone();
        blocking(move || Papers::unpack(&store, &image)).await
    }

    /// Where an import put its images.
    pub fn placed(&self, import: &Import, papers: &Papers) -> Result<Vec<Placed>, Failure> {
        placement::place(&papers.content(), &self.destination.with_max_depth(import.record.max_nested_paths)?)
    }

    /// Adds the other small things to the papers' store, from the repositories that hold them. What is gone or
    /// damaged there stays out.
    pub async fn fetch_small_things(&self, papers: &Papers, placed: &[Placed]) -> Result<(), Failure> {
        let blobs = placement::blobs(placed).into_iter().filter(|blob| !papers.lock.layers.contains_key(&blob.digest));
        let fetch = async |blob: ferry_registry::Blob| {
            for name in &blob.destinations {
                match self.repository_of(name)?.read_blob(&blob.digest, blob.size.min(MAX_LOCK_BYTES)).await {
                    Ok(bytes) => {
                        papers.store.insert(blob.digest, bytes);
                        break;
                    }
                    Err(error) if super::is_absent_or_damaged(&error) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        };
        let fetched = stream::iter(blobs).map(fetch).buffer_unordered(AT_ONCE).try_collect::<()>().await;
        fetched.or_explain(format!("cannot read an earlier transfer from `{}`", self.destination))
    }

    pub async fn mark_pruned(&self, import: &Import) -> Result<(), Failure> {
        let mark = format!("{PRUNED}{}", import.tag);
        self.repository.put_manifest(&import.image, Some(&mark)).await.or_explain("cannot mark an import as pruned")
    }

    pub fn next_number(&self) -> u32 {
        self.imports.last().map_or(1, |last| last.number.saturating_add(1))
    }

    /// Uploads the blobs of a record's image, which counts for nothing until it is appended.
    pub async fn stage(&self, image: Digest, store: MemoryStore) -> Result<Manifest, Failure> {
        let image = store.manifest(&image).or_fail(Exit::Failed, CANNOT_STORE)?;
        let blobs = image.blobs().filter_map(|blob| store.get(&blob.digest));
        try_join_all(blobs.map(|blob| self.repository.put_blob(blob))).await.or_explain(CANNOT_STORE)?;
        Ok(image)
    }

    /// Makes a staged image the next import's record, and returns its number.
    pub async fn append(&self, record: &Record, image: &Manifest) -> Result<u32, Failure> {
        let number = self.next_number();
        let tag = format!("{number:06}-{}", &record.content.hex()[..12]);
        self.repository.put_manifest(image, Some(&tag)).await.or_explain(CANNOT_STORE)?;
        Ok(number)
    }
}

/// What the destination holds now: the newest stored lock of each catalog, newest first, with its small things.
pub async fn stored(client: &Client, destination: &Destination) -> Result<Vec<Content>, Failure> {
    let ledger = Ledger::open(client, destination, true).await?;
    let mut contents = Vec::new();
    for import in ledger.current() {
        let papers = ledger.papers(import).await?;
        ledger.fetch_small_things(&papers, &ledger.placed(import, &papers)?).await?;
        contents.push(papers.content());
    }
    Ok(contents)
}
