//! The one answer to "what must stay, and why?". `prune` and `delete` spare it, and `audit` looks for it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt,
    sync::Arc,
};

use ferry_archive::lock::{Lock, Place};
use ferry_oci::Reference;
use ferry_report::{Exit, Failure};

use crate::{Component, Keep, Key, Site, graph, inventory::TagName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It belongs to the newest import of this stream.
    Stream(Arc<str>),
    /// It belongs to the newest import that has this catalog, which no stream's newest import has.
    Catalog(Arc<Place>),
    /// It belongs to an import that may go on.
    Unfinished(u32),
    /// This file names it, or a catalog that came with it.
    Listed(Arc<str>),
    /// An image that stays runs or installs it.
    NeededBy(Reference),
    /// It has a tag that this stream pulls.
    Tag(String, Arc<str>),
    /// For `delete`: this was not named.
    UsedBy(Arc<str>),
}

pub struct Need {
    pub reason: Reason,
    /// The site's rules are broken without it. Other things stay only because they may be in use.
    pub is_required: bool,
    /// The import that it stays with, if it does not on its own.
    pub import: Option<usize>,
}

/// A stream's use of a tag.
pub struct Claim {
    pub import: usize,
    pub image: Key,
    /// The original repository, unless the image is named by its digest too.
    pub source: Option<Reference>,
}

pub struct Retention<'a> {
    site: &'a Site,
    pub images: HashMap<Key, Need>,
    /// The imports that stay whole, but for catalogs that are retired.
    pub imports: BTreeMap<usize, Need>,
    pub tags: BTreeMap<TagName, Vec<Claim>>,
}

impl<'a> Retention<'a> {
    pub fn new(site: &'a Site) -> Self {
        Self { site, images: HashMap::new(), imports: BTreeMap::new(), tags: BTreeMap::new() }
    }

    /// All that the streams, the catalog tags and the clusters of `keep` need.
    pub async fn of(site: &'a Site, keep: &Keep) -> Result<Self, Failure> {
        let mut retention = Self::new(site);
        retention.keep_all(keep).await?;
        Ok(retention)
    }

    pub async fn keep_all(&mut self, keep: &Keep) -> Result<(), Failure> {
        self.keep_streams().await?;
        self.keep_tags().await?;
        self.keep_listed(keep, true).await
    }

    async fn keep_streams(&mut self) -> Result<(), Failure> {
        let site = self.site;
        let mut imports: Vec<_> = site.streams().into_values().flatten().collect();
        imports.sort_by_key(|at| site.ledger.imports[*at].unfinished);
        for at in imports {
            let (import, (lock, all)) = (&site.ledger.imports[at], self.lock(at).await?);
            let keys = self.live_keys(at, &lock, &all);
            if import.unfinished {
                self.keep_import(at, keys, Reason::Unfinished(import.number), false);
            } else {
                self.claim_tags(at, &lock, &all, &keys);
                self.keep_import(at, keys, Reason::Stream(site.stream_of(at).into()), true);
            }
        }
        for (place, state) in site.catalogs().into_iter().filter(|(_, state)| !state.is_retired) {
            if !self.imports.contains_key(&state.import) {
                let (lock, all) = self.lock(state.import).await?;
                let keys = self.live_keys(state.import, &lock, &all);
                self.keep_import(state.import, keys, Reason::Catalog(Arc::new(place.clone())), true);
            }
            let name = site.ledger.destination.at(&place.path)?;
            let claim = Claim { import: state.import, image: (name.clone(), state.recorded.digest), source: None };
            if let Some(tag) = place.tag {
                self.tags.entry((name, tag)).or_default().push(claim);
            }
        }
        Ok(())
    }

    /// For `delete`, which keeps no import whole.
    pub async fn claim_streams_tags(&mut self) -> Result<(), Failure> {
        for at in self.site.heads() {
            let (lock, all) = self.lock(at).await?;
            self.claim_tags(at, &lock, &all, &self.live_keys(at, &lock, &all));
        }
        Ok(())
    }

    async fn lock(&self, at: usize) -> Result<(Arc<Lock>, Vec<Key>), Failure> {
        self.site.ledger.lock_and_keys(&self.site.ledger.imports[at]).await.map_err(|failure| match failure.exit {
            Exit::Damaged => failure.hint(format!(
                "what it needs is unknown: import its archive again, or end it with `ferry prune --retire {}`",
                self.site.stream_of(at)
            )),
            _ => failure,
        })
    }

    /// The images of an import, less those that only its retired catalogs need.
    pub fn live_keys(&self, at: usize, lock: &Lock, keys: &[Key]) -> HashSet<Key> {
        let import = &self.site.ledger.imports[at];
        let catalogs = lock.catalogs.iter().zip(&import.record.catalogs);
        let retired = catalogs.filter(|(_, recorded)| self.site.is_catalog_retired(at, &recorded.place()));
        let retired: Vec<_> = retired.map(|(catalog, _)| catalog.place()).collect();
        if retired.is_empty() {
            return keys.iter().cloned().collect();
        }
        let mut live = graph::components(lock, keys);
        live.retain(|component| component.catalog().is_none_or(|place| !retired.contains(place)));
        live.iter().flat_map(Component::images).cloned().collect()
    }

    /// Catalogs' tags are claimed by whoever has them now.
    fn claim_tags(&mut self, at: usize, lock: &Lock, keys: &[Key], live: &HashSet<Key>) {
        for (image, key) in lock.all_images().zip(keys).take(keys.len() - lock.catalogs.len()) {
            if let Some(tag) = image.tag.clone().filter(|_| live.contains(key)) {
                let source = crate::placement::is_pulled_by_tag(&image.reference, &tag).then(|| image.reference.bare());
                let claim = Claim { import: at, image: key.clone(), source };
                self.tags.entry((key.0.clone(), tag)).or_default().push(claim);
            }
        }
    }

    fn keep_import(&mut self, at: usize, keys: impl IntoIterator<Item = Key>, reason: Reason, is_required: bool) {
        let import = &self.site.ledger.imports[at];
        let is_required = is_required && !import.unfinished && !import.is_written_off;
        let need = || Need { reason: reason.clone(), is_required, import: Some(at) };
        keys.into_iter().for_each(|key| self.images.entry(key).or_insert_with(need).is_required |= is_required);
        self.imports.entry(at).or_insert_with(need).is_required |= is_required;
    }

    pub fn keep(&mut self, key: Key, reason: &Reason, is_required: bool) {
        let need = || Need { reason: reason.clone(), is_required, import: None };
        self.images.entry(key).or_insert_with(need).is_required |= is_required;
    }

    /// Keeps an image with all that it needs. A catalog needs the import that brought it, if `with_offers`.
    pub async fn keep_working(
        &mut self,
        key: &Key,
        reason: Reason,
        is_required: bool,
        with_offers: bool,
    ) -> Result<(), Failure> {
        let site = self.site;
        let (mut pending, mut seen) = (vec![(key, reason, is_required)], HashSet::new());
        while let Some((key, reason, is_required)) = pending.pop() {
            let Some(image) = site.inventory.images.get(key).filter(|_| seen.insert(key)) else {
                self.keep(key.clone(), &reason, is_required);
                continue;
            };
            let by = Reason::NeededBy(key.0.with_digest(key.1));
            for needed in &image.needs {
                // What a tag meant for it in earlier imports may be gone for good reasons.
                let is_newest = site.inventory.images.get(needed).is_some_and(|needed| needed.last >= image.last);
                pending.push((needed, by.clone(), is_required && is_newest));
            }
            if image.is_catalog && with_offers {
                let import = &site.ledger.imports[image.last];
                let has_retired =
                    import.record.catalogs.iter().any(|it| site.is_catalog_retired(image.last, &it.place()));
                if has_retired || self.imports.get(&image.last).is_none_or(|need| is_required && !need.is_required) {
                    let (_, keys) = self.lock(image.last).await?;
                    // Its other catalogs may have been retired and pruned.
                    self.keep_import(image.last, keys, reason.clone(), is_required && !has_retired);
                }
            }
            self.keep(key.clone(), &reason, is_required);
        }
        Ok(())
    }

    /// A tag goes with its image, so whatever holds a claimed tag stays, even if another stream brought it.
    pub async fn keep_tags(&mut self) -> Result<(), Failure> {
        let site = self.site;
        let mut holders = Vec::new();
        for (tag, claims) in &self.tags {
            let Some(claim) = claims.first() else { continue };
            for holder in site.holders(tag).iter().filter(|holder| holder.digest != claim.image.1) {
                let reason = Reason::Tag(tag.1.clone(), site.stream_of(claim.import).into());
                let is_required = site.is_settled(holder) && !site.ledger.imports[holder.last].is_written_off;
                holders.push(((tag.0.clone(), holder.digest), reason, is_required));
            }
        }
        for (key, reason, is_required) in holders {
            self.keep_working(&key, reason, is_required, true).await?;
        }
        Ok(())
    }

    pub async fn keep_listed(&mut self, keep: &Keep, with_offers: bool) -> Result<(), Failure> {
        let site = self.site;
        // A copy in another repository stays too, but a cluster that names its repository does not pull that one.
        let is_named = keep.names_place();
        let named: HashSet<_> =
            site.inventory.images.iter().filter(|(key, image)| is_named(key, image)).map(|(key, _)| key.1).collect();
        // `--platform` gives one index several forms. A lock names the index, and means the form that came last.
        let mut last_form = HashMap::new();
        for ((name, digest), image) in &site.inventory.images {
            for index in image.stands_for.iter().chain([digest]) {
                last_form.entry((name, index)).and_modify(|last| *last = image.last.max(*last)).or_insert(image.last);
            }
        }
        for (key, image) in &site.inventory.images {
            let has_tag =
                |tag: &str| site.holders(&(key.0.clone(), tag.to_owned())).first().is_some_and(|it| it.digest == key.1);
            if let Some((file, tag)) = keep.find(key, image) {
                let mut indexes = image.stands_for.iter().chain([&key.1]);
                let is_outdated = indexes.any(|index| last_form[&(&key.0, index)] > image.last) && !keep.pulls(&key.1);
                let is_pulled = tag.map_or(!is_outdated && (is_named(key, image) || !named.contains(&key.1)), has_tag);
                self.keep_working(key, Reason::Listed(file), is_pulled, with_offers).await?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stream(stream) => write!(f, "the stream `{stream}` has nothing newer"),
            Self::Catalog(place) => write!(f, "the catalog `{place}` is not retired"),
            Self::Unfinished(number) => write!(f, "import {number} is unfinished"),
            Self::Listed(file) => write!(f, "`{file}` needs it"),
            Self::NeededBy(image) => write!(f, "{image} needs it"),
            Self::Tag(tag, stream) => write!(f, "the stream `{stream}` pulls it by the tag `{tag}`"),
            Self::UsedBy(user) => write!(f, "{user} uses it"),
        }
    }
}
