//! The imports and removals that a registry has seen, kept in the registry itself.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use ferry_archive::Transfer;
use ferry_archive::lock::{Lock, MAX_LOCK_BYTES};
use ferry_oci::{Digest, Manifest, MemoryStore, Reference};
use ferry_registry::{Client, Repository, blocking};
use ferry_report::{Code, Exit, Failure, Finding, Observer, OrFail};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use crate::lease::WRITER;
use crate::marks::Marks;
use crate::placement::{self, Placed};
use crate::record::{self, MAX_RECORD_BYTES, Record, StoredTransfer};
use crate::removal::{REMOVAL, Removal};
use crate::repositories::is_refusal;
use crate::{AT_ONCE, Destination, Key, OrExplain, artifacts, ask_all, is_absent_or_damaged, record_copies, stand_ins};

/// Below the prefix. Each import is the tag `NUMBER-CONTENT`, so none is ever overwritten and no clock decides the order.
const LEDGER_PATH: &str = "ferry-imports";
/// At the root of a registry whose names start with a project.
const TWO_PART_PATH: &str = "ferry/imports";

/// Before an import's tag, this makes the tag with which ferry 0.2 marked it as pruned.
pub const PRUNED: &str = "pruned.";
/// Before an import's tag, this makes the mark that stands until all of it is in place.
pub const UNFINISHED: &str = "unfinished.";

pub struct Ledger {
    pub client: Client,
    pub destination: Destination,
    pub repository: Repository,
    /// Oldest first.
    pub imports: Vec<Import>,
    /// Oldest first, each with its image once it is stored.
    pub(crate) removals: Vec<(Removal, Option<Manifest>)>,
    pub(crate) observer: &'static dyn Observer,
    pub(crate) marks: Marks,
    /// All but those of writers.
    tags: BTreeSet<String>,
    pushing: bool,
}

#[derive(Clone)]
pub struct Import {
    pub number: u32,
    pub tag: String,
    pub record: Record,
    /// `prune` or `delete` has taken some of its images, or was about to.
    pub pruned: bool,
    /// It has begun to change tags, and is still at work or was stopped.
    pub unfinished: bool,
    /// It was pruned with no record of what went, so nothing can be expected of it.
    pub(crate) is_written_off: bool,
    /// `None` until its record is stored.
    pub(crate) image: Option<Manifest>,
}

impl Ledger {
    /// As if the registry had no import. Nothing is contacted.
    pub fn empty(client: &Client, destination: &Destination, observer: &'static dyn Observer) -> Result<Self, Failure> {
        let repository = destination.open(client, LEDGER_PATH)?;
        let (client, destination, marks) = (client.clone(), destination.clone(), Marks::new(&repository));
        let (imports, removals, tags) = Default::default();
        Ok(Self { client, destination, repository, imports, removals, observer, marks, tags, pushing: false })
    }

    /// Makes every read ask for the right to push too.
    pub fn for_push(self) -> Self {
        Self { repository: self.repository.for_push(), pushing: true, ..self }
    }

    pub async fn open(self) -> Result<Self, Failure> {
        let what = self.unusable();
        let mut ledger = self.located().await.or_explain(what)?;
        ledger.refresh().await?;
        Ok(ledger)
    }

    fn unusable(&self) -> String {
        format!("cannot use the registry `{}`", self.destination)
    }

    /// Chooses between the two repositories that a ledger can have at a registry's root.
    pub(crate) async fn located(self) -> ferry_registry::Result<Self> {
        let Some(name) = self.destination.at(TWO_PART_PATH).ok().filter(|_| self.destination.prefix().is_empty())
        else {
            return Ok(self);
        };
        let other = self.repository_of(&name)?;
        let has_records = async |repository: &Repository| match self.marks.tags(repository).await {
            Err(error) if is_refusal(&error) => Ok(false),
            tags => tags.map(|tags| !tags.is_empty()),
        };
        let is_refused = async || self.pushing && self.repository.check_push().await.is_err_and(|it| is_refusal(&it));
        if has_records(&self.repository).await? || !(has_records(&other).await? || is_refused().await) {
            return Ok(self);
        }
        Ok(Self { marks: Marks::new(&other), repository: other, ..self })
    }

    /// A registry with no import is an error, since the prefix is probably wrong.
    pub async fn open_existing(self) -> Result<Self, Failure> {
        let ledger = self.open().await?;
        if ledger.imports.is_empty() {
            let message = format!("ferry has imported nothing into `{}`", ledger.destination);
            let hint = "give the same `docker://HOST/PREFIX` as to `ferry import`";
            return Err(Failure::new(Exit::Failed, Finding::error(Code::NoImports, message).hint(hint)));
        }
        Ok(ledger)
    }

    /// Reads what is new, and returns whether there was anything.
    pub(crate) async fn refresh(&mut self) -> Result<bool, Failure> {
        let what = self.unusable();
        let tags = self.marks.tags(&self.repository).await.or_explain(&what)?;
        let tags: BTreeSet<_> = tags.into_iter().filter(|tag| !tag.starts_with(WRITER)).collect();
        if tags == self.tags && !tags.iter().any(|tag| tag.starts_with(UNFINISHED)) {
            return Ok(false);
        }
        let mut known: HashMap<_, _> = self.imports.drain(..).filter_map(|it| Some((it.tag, it.image?))).collect();
        known.extend(self.removals.drain(..).filter_map(|(removal, image)| Some((removal.tag(), image?))));
        let number = |tag: &str| tag.split_once('-')?.0.parse::<u32>().ok();
        let wanted = tags.iter().filter(|tag| number(tag).is_some() || tag.starts_with(REMOVAL));
        let read = async |tag: &String| match known.get(tag) {
            Some(image) => Ok(Some((tag.clone(), image.clone()))),
            None => Ok(self.read_record(&tags, tag).await?.map(|image| (tag.clone(), image))),
        };
        // Some registries go on listing a deleted tag.
        let stands =
            async |tag: &String| Ok(self.repository.has_tag(tag).await?.then(|| tag[UNFINISHED.len()..].to_owned()));
        let read = futures::try_join!(ask_all(wanted.map(read)), ask_all(Marks::listed(&tags, UNFINISHED).map(stands)));
        let (images, unfinished) = read.or_explain(&what)?;
        let (images, unfinished) =
            (Vec::from_iter(images.into_iter().flatten()), HashSet::<_>::from_iter(unfinished.into_iter().flatten()));

        for (tag, image) in &images {
            let unreadable = |fault| {
                let message = format!("cannot read the record `{}:{tag}`", self.repository.name());
                Failure::new(Exit::Failed, Finding::error(Code::RecordUnreadable, message).cause(fault))
            };
            let Some(number) = number(tag) else {
                self.removals
                    .extend(Removal::of(image).map_err(unreadable)?.map(|removal| (removal, Some(image.clone()))));
                continue;
            };
            let (pruned, unfinished) = (tags.contains(&format!("{PRUNED}{tag}")), unfinished.contains(tag.as_str()));
            let (tag, image, record) = (tag.clone(), Some(image.clone()), Record::of(image).map_err(unreadable)?);
            let import = |record| Import { number, tag, record, pruned, unfinished, is_written_off: pruned, image };
            self.imports.extend(record.map(import));
        }
        let pruned: HashSet<_> = self.removals.iter().flat_map(|(removal, _)| &removal.pruned).collect();
        self.imports.iter_mut().for_each(|import| import.pruned |= pruned.contains(&import.number));
        self.imports.sort_by_key(|import| (import.number, import.record.time));
        self.tags = tags;
        Ok(true)
    }

    async fn read_record(&self, tags: &BTreeSet<String>, tag: &str) -> ferry_registry::Result<Option<Manifest>> {
        match self.repository.tagged_manifest(tag).await {
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) if error.is_withheld() => {
                let hint = "lift the registry's policy for one import, which then stores copies that ferry can read";
                record_copies::read(&self.repository, tags, tag).await?.ok_or_else(|| error.with_hint(hint)).map(Some)
            }
            read => read.map(Some),
        }
    }

    /// Every stored record, with its tag.
    pub(crate) fn records(&self) -> impl Iterator<Item = (String, &Manifest)> {
        let removals = self.removals.iter().filter_map(|(removal, image)| Some((removal.tag(), image.as_ref()?)));
        removals.chain(self.imports.iter().filter_map(|import| Some((import.tag.clone(), import.image.as_ref()?))))
    }

    /// Comes before `new` records are stored, so that none is ever there and cannot be read.
    pub(crate) async fn keep_readable<'a>(
        &'a self,
        new: impl IntoIterator<Item = (String, &'a Manifest)>,
    ) -> ferry_registry::Result<()> {
        let repository = self.repository.clone().for_push();
        for (tag, record) in self.records().chain(new).filter(|_| repository.may_withhold()) {
            record_copies::store(&repository, &self.tags, &tag, record).await?;
        }
        Ok(())
    }

    /// The destination, with the depth of paths that the last import chose.
    pub fn laid_out(&self) -> Result<Destination, Failure> {
        self.destination.with_max_depth(self.imports.last().and_then(|last| last.record.max_nested_paths))
    }

    /// The destination, with the depth of paths that `import` chose.
    pub(crate) fn layout_of(&self, import: &Import) -> Result<Destination, Failure> {
        self.destination.with_max_depth(import.record.max_nested_paths)
    }

    /// The repository of an image that was placed here.
    pub(crate) fn repository_of(&self, name: &Reference) -> ferry_registry::Result<Repository> {
        self.client.repository(name).map(|repository| if self.pushing { repository.for_push() } else { repository })
    }

    pub(crate) async fn resolve_tag(&self, name: &Reference, tag: &str) -> ferry_registry::Result<Option<Digest>> {
        self.repository_of(name)?.resolve_tag(tag).await
    }

    /// The newest import of each content, newest first.
    pub(crate) fn distinct(&self) -> impl Iterator<Item = &Import> {
        let mut seen = HashSet::new();
        let newest_first = self.imports.iter().rev();
        newest_first.filter(move |import| seen.insert((import.record.content, import.record.max_nested_paths)))
    }

    /// One layer of a record, as an image of its own with its store. Exit 10 says that it is gone or damaged.
    async fn layer(&self, image: &Manifest, position: usize, what: &str) -> Result<(Manifest, MemoryStore), Failure> {
        let lacking = || Failure::message(Exit::Damaged, format!("{what}: its record lacks a layer"));
        let (layer, alone) = record::only_layer(image, position).ok_or_else(lacking)?;
        let bytes = self.repository.read_blob(&layer.digest, layer.size.min(MAX_RECORD_BYTES)).await;
        let gone = bytes.as_ref().is_err_and(is_absent_or_damaged);
        let bytes =
            bytes.or_explain(what).map_err(|it| if gone { Failure { exit: Exit::Damaged, ..it } } else { it })?;
        let store = MemoryStore::new();
        store.insert(layer.digest, bytes);
        Ok((alone, store))
    }

    pub(crate) async fn file(
        &self,
        image: &Manifest,
        layer: usize,
        name: &str,
        what: &str,
    ) -> Result<Vec<u8>, Failure> {
        let ((image, store), name) = (self.layer(image, layer, what).await?, name.to_owned());
        blocking(move || record::file_of(&store, &image, &name)).await
    }

    pub(crate) async fn stored(&self, import: &Import) -> Result<StoredTransfer, Failure> {
        let what = format!("cannot read the lock of import {}", import.number);
        let image = import.image.as_ref().ok_or_else(|| Failure::message(Exit::Failed, &what))?;
        let (image, store) = self.layer(image, 0, &what).await?;
        blocking(move || StoredTransfer::unpack(&store, &image)).await
    }

    /// As [`Self::stored`], for those who need no manifest.
    pub(crate) async fn lock(&self, import: &Import) -> Result<Lock, Failure> {
        let what = format!("cannot read the lock of import {}", import.number);
        let image = import.image.as_ref().ok_or_else(|| Failure::message(Exit::Failed, &what))?;
        let json = self.file(image, 0, record::LOCK_FILE, &what).await?;
        blocking(move || Lock::parse(&json).or_fail(Exit::Damaged, what)).await
    }

    /// An import's lock, with the key of each of [`Lock::all_images`].
    pub(crate) async fn lock_and_keys(&self, import: &Import) -> Result<(Arc<Lock>, Vec<Key>), Failure> {
        // A stand-in's digest follows from manifests, which take far longer to read than the lock.
        if import.record.stand_ins {
            let stored = self.stored(import).await?;
            let keys = self.placed(import, &stored)?.iter().map(Placed::key).collect();
            return Ok((stored.lock, keys));
        }
        let (lock, layout) = (self.lock(import).await?, self.layout_of(import)?);
        let keys = lock.all_images().map(|image| Ok((layout.name(&image.path)?, image.digest)));
        let keys = keys.collect::<Result<_, Failure>>()?;
        Ok((Arc::new(lock), keys))
    }

    /// Where an import put its images.
    pub(crate) fn placed(&self, import: &Import, stored: &StoredTransfer) -> Result<Vec<Placed>, Failure> {
        let mut placed = self.as_stored(import, &stored.content())?;
        placement::leave_tags(&mut placed, &import.record.tags_left, &self.destination);
        Ok(placed)
    }

    /// The images of an import's content, in the layout and the forms that it gave them.
    pub(crate) fn as_stored(&self, import: &Import, content: &Transfer) -> Result<Vec<Placed>, Failure> {
        let mut placed = placement::place(content, &self.layout_of(import)?)?;
        if import.record.stand_ins {
            stand_ins::replace_sparse(&mut placed)?;
        }
        artifacts::carry(&mut placed, &import.record.carried)?;
        Ok(placed)
    }

    /// Adds the other metadata blobs to the transfer's store, from the repositories that hold them. What is gone or
    /// damaged there stays out.
    pub(crate) async fn fetch_metadata_blobs(&self, stored: &StoredTransfer, placed: &[Placed]) -> Result<(), Failure> {
        let blobs = placement::blobs(placed).into_iter().filter(|blob| !stored.lock.layers.contains_key(&blob.digest));
        let fetch = async |blob: ferry_registry::Blob| {
            for name in &blob.destinations {
                match self.repository_of(name)?.read_blob(&blob.digest, blob.size.min(MAX_LOCK_BYTES)).await {
                    Ok(bytes) => {
                        stored.store.insert(blob.digest, bytes);
                        break;
                    }
                    Err(error) if is_absent_or_damaged(&error) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        };
        let fetched = stream::iter(blobs).map(fetch).buffer_unordered(AT_ONCE).try_collect::<()>().await;
        fetched.or_explain(format!("cannot read an earlier transfer from `{}`", self.destination))
    }

    pub fn next_number(&self) -> u32 {
        self.imports.last().map_or(1, |last| last.number.saturating_add(1))
    }

    /// Stores a record's image, with those of its blobs that `store` has.
    pub(crate) async fn put(&self, tag: &str, image: &Manifest, store: &MemoryStore) -> ferry_registry::Result<()> {
        let repository = self.repository.clone().for_push();
        self.keep_readable([(tag.to_owned(), image)]).await?;
        let put = async || {
            let blobs = image.blobs().filter_map(|blob| store.get(&blob.digest));
            try_join_all(blobs.map(|blob| repository.put_blob(blob))).await?;
            repository.put_manifest(image, Some(tag)).await
        };
        match put().await {
            Err(error) if error.is_missing_reference() => put().await?,
            put => put?,
        }
        self.marks.announce(tag).await
    }
}
