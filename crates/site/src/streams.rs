//! The model of a site: which stream each import belongs to, and what each stream and catalog tag has now.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use ferry_archive::lock::{Lock, Place, Stream, StreamId};
use ferry_oci::Digest;
use ferry_registry::blocking;
use ferry_report::{Exit, Failure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::inventory::{INVENTORY_FILE, Inventory, TagName, Target};
use crate::placement::Placed;
use crate::record::RecordedCatalog;
use crate::{Import, Ledger};

pub struct Site {
    pub ledger: Ledger,
    pub(crate) inventory: Inventory,
}

/// What an import's lock says of its place among the others.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Lineage {
    /// The import's tag in the ledger.
    pub tag: String,
    /// The name or id under which the site knows its stream.
    pub stream: String,
    pub is_named: bool,
    pub content: Option<Digest>,
    /// As the lock has it. `absorbs` stays only in the newest import of a stream.
    pub claimed: Stream,
    pub config: StreamId,
    /// In the order of the record's.
    pub catalogs: Vec<CatalogLineage>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CatalogLineage {
    /// As the lock has it, before any joining of deep paths.
    pub place: Place,
    pub replaces: BTreeSet<Place>,
    /// Its `targetCatalogSourceTemplate`.
    pub template: Map<String, Value>,
}

/// What became of a place at which a catalog was imported.
pub struct CatalogState<'a> {
    /// The newest finished import that has it.
    pub import: usize,
    pub recorded: &'a RecordedCatalog,
    pub lineage: &'a CatalogLineage,
    /// Its stream has moved it there.
    pub successor: Option<Place>,
    pub is_retired: bool,
}

impl CatalogState<'_> {
    /// Clusters are to have it.
    pub fn is_current(&self) -> bool {
        self.successor.is_none() && !self.is_retired
    }
}

impl Lineage {
    fn of(lock: &Lock) -> Self {
        let entries = lock.request["mirror"]["operators"].as_array().map(Vec::as_slice).unwrap_or_default();
        let catalogs = lock.catalogs.iter().enumerate().map(|(at, catalog)| {
            let is_its = |entry: &&Value| {
                let is = |key: &str, value: Option<&str>| entry.get(key).is_none_or(|given| given.as_str() == value);
                entry["catalog"] == catalog.reference.to_string()
                    && is("targetCatalog", Some(&catalog.mirrored.path))
                    && is("targetTag", catalog.mirrored.tag.as_deref())
            };
            // A lock has one catalog for each entry, unless some were left out.
            let entry =
                if entries.len() == lock.catalogs.len() { entries.get(at) } else { entries.iter().find(is_its) };
            let template = entry.and_then(|entry| entry["targetCatalogSourceTemplate"].as_object()).cloned();
            let (place, replaces) = (catalog.place(), catalog.replaces.clone());
            CatalogLineage { place, replaces, template: template.unwrap_or_default() }
        });
        let (claimed, config) = (lock.stream.clone(), StreamId::of_request(&lock.request));
        Self { claimed, config, catalogs: catalogs.collect(), ..Self::default() }
    }

    /// The stream of `earlier` that this import continues. When in doubt it is none, since an import that joins a
    /// stream ends the protection of the one before.
    fn continues<'a>(&self, earlier: &'a [Self]) -> Option<&'a Self> {
        let newest = |is: &dyn Fn(&Self) -> bool| earlier.iter().rev().find(|other| is(other));
        let is_parent = |other: &Self| other.content.is_some_and(|content| self.claimed.follows.contains(&content));
        let has_its_id = |other: &Self| other.claimed.id == self.claimed.id;
        let by_config = || {
            let mut seen = HashSet::new();
            let mut heads = earlier.iter().rev().filter(|other| seen.insert(&other.stream));
            heads.find(|head| !head.is_named && head.config == self.config)
        };
        newest(&|other| other.content == self.content).or_else(|| match self.claimed {
            Stream { name: Some(_), .. } => newest(&has_its_id),
            // The bases of an old delta may be all that a receipt listed, so only a shared catalog proves a parent.
            Stream { number: 0, .. } => {
                let is_its = |theirs: &CatalogLineage| self.catalogs.iter().any(|own| own.place == theirs.place);
                newest(&|other| is_parent(other) && other.catalogs.iter().any(is_its)).or_else(by_config)
            }
            // An id comes from a stream's first config, with which another team may begin a year later.
            Stream { number: 1, .. } if self.claimed.follows.is_empty() => by_config(),
            _ => newest(&|other| is_parent(other) && has_its_id(other)).or_else(|| newest(&has_its_id)),
        })
    }

    /// Gives it its stream, and returns the streams of `earlier` that are that one from now on.
    fn join(&mut self, earlier: &[Self], number: u32) -> BTreeSet<String> {
        let continued = self.continues(earlier);
        let mut joined: BTreeSet<_> = continued.iter().map(|other| other.stream.clone()).collect();
        let had = earlier.iter().filter(|other| joined.contains(&other.stream));
        let had: HashSet<_> = had.flat_map(|other| other.claimed.absorbs.iter().chain([&other.claimed.id])).collect();
        for id in self.claimed.absorbs.iter().filter(|id| !had.contains(id)) {
            let mut with_id = earlier.iter().filter(|other| other.claimed.id == *id);
            let parent = with_id.clone().rfind(|it| it.content.is_some_and(|it| self.claimed.follows.contains(&it)));
            joined.extend(parent.or(with_id.next()).map(|other| other.stream.clone()));
        }
        let id = self.claimed.id.to_string();
        (self.stream, self.is_named) = match (&self.claimed.name, continued) {
            (_, Some(other)) if other.is_named => (other.stream.clone(), true),
            (Some(name), _) => (name.clone(), true),
            (None, Some(other)) => (other.stream.clone(), false),
            _ if earlier.iter().any(|other| other.stream == id) => (format!("{id}-{number}"), false),
            _ => (id, false),
        };
        joined
    }
}

impl Site {
    pub async fn open(ledger: Ledger) -> Result<Self, Failure> {
        let inventory = stored_inventory(&ledger).await?;
        let mut site = Self { ledger, inventory };
        site.catch_up().await?;
        Ok(site)
    }

    /// As [`Self::open`], believing only the locks.
    pub async fn rebuild(ledger: Ledger) -> Result<Self, Failure> {
        let mut site = Self { ledger, inventory: Inventory::default() };
        site.catch_up().await?;
        Ok(site)
    }

    /// Reads what other writers have done since, and returns whether they have.
    pub(crate) async fn refresh(&mut self) -> Result<bool, Failure> {
        if !self.ledger.refresh().await? {
            return Ok(false);
        }
        if !covers_start(&self.inventory, &self.ledger) {
            self.inventory = stored_inventory(&self.ledger).await?;
        }
        self.catch_up().await.map(|()| true)
    }

    async fn catch_up(&mut self) -> Result<(), Failure> {
        let left = self.ledger.imports.len() - self.inventory.imports.len();
        let step =
            (left > 10).then(|| self.ledger.observer.items(format!("reading the locks of {left} imports"), left));
        while let Some(import) = self.ledger.imports.get(self.inventory.imports.len()).cloned() {
            match self.ledger.stored(&import).await {
                Ok(stored) => {
                    let placed = self.ledger.placed(&import, &stored)?;
                    self.take_in(&import, &stored.lock, &placed);
                }
                // Nothing is known of it, so it is its own stream, and `prune` stops at it.
                Err(failure) if failure.exit == Exit::Damaged => {
                    let unknown = |catalog: &RecordedCatalog| CatalogLineage {
                        place: catalog.place(),
                        replaces: BTreeSet::new(),
                        template: Map::new(),
                    };
                    let (tag, stream) = (import.tag, format!("import-{}", import.number));
                    let catalogs = import.record.catalogs.iter().map(unknown).collect();
                    self.inventory.imports.push(Lineage { tag, stream, catalogs, ..Lineage::default() });
                }
                Err(failure) => return Err(failure),
            }
            step.iter().for_each(|step| step.advance(1));
        }
        Ok(())
    }

    /// Where a transfer would stand if it were imported now, with the streams that would be its own.
    pub(crate) fn lineage_of(&self, lock: &Lock, content: Digest, number: u32) -> (Lineage, BTreeSet<String>) {
        let mut lineage = Lineage { content: Some(content), ..Lineage::of(lock) };
        let joined = lineage.join(&self.inventory.imports, number);
        (lineage, joined)
    }

    fn take_in(&mut self, import: &Import, lock: &Lock, placed: &[Placed]) {
        let (mut lineage, joined) = self.lineage_of(lock, import.record.content, import.number);
        for earlier in self.inventory.imports.iter_mut().filter(|earlier| joined.contains(&earlier.stream)) {
            (earlier.stream, earlier.is_named) = (lineage.stream.clone(), lineage.is_named);
            lineage.claimed.absorbs.append(&mut earlier.claimed.absorbs);
        }
        self.inventory.imports.push(Lineage { tag: import.tag.clone(), ..lineage });
        self.inventory.add(lock, placed);
    }

    /// Adds an import to the model. Nothing is written.
    pub(crate) fn add(&mut self, import: Import, lock: &Lock, placed: &[Placed]) {
        self.take_in(&import, lock, placed);
        self.ledger.imports.push(import);
    }

    /// The name or id of the stream of the import at this position in the ledger.
    pub fn stream_of(&self, import: usize) -> &str {
        self.inventory.imports.get(import).map_or("", |lineage| &lineage.stream)
    }

    pub fn is_retired(&self, import: usize) -> bool {
        let tag = &self.ledger.imports[import].tag;
        self.ledger.removals.iter().any(|(removal, _)| removal.retired_imports.contains(tag))
    }

    /// For each stream that is not retired, its newest finished import and the unfinished ones since; newest first.
    pub(crate) fn streams(&self) -> BTreeMap<&str, Vec<usize>> {
        let (mut streams, mut closed) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
        for (at, import) in self.ledger.imports.iter().enumerate().rev() {
            let stream = self.stream_of(at);
            if !closed.contains(stream) {
                let is_retired = self.is_retired(at);
                streams.entry(stream).or_default().extend((!is_retired).then_some(at));
                closed.extend((is_retired || !import.unfinished).then_some(stream));
            }
        }
        streams.retain(|_, imports| !imports.is_empty());
        streams
    }

    /// The newest finished import of each stream that is not retired, newest first.
    pub fn heads(&self) -> Vec<usize> {
        let imports = self.streams().into_values().flatten();
        let mut heads: Vec<_> = imports.filter(|at| !self.ledger.imports[*at].unfinished).collect();
        heads.sort_by(|one, other| other.cmp(one));
        heads
    }

    /// The stream that has this name or id, or had it.
    pub(crate) fn stream_called(&self, text: &str) -> Option<&str> {
        let all = || self.inventory.imports.iter().rev();
        let found = all().find(|it| it.stream == text).or_else(|| all().find(|it| it.claimed.is_called(text)));
        found.map(|lineage| lineage.stream.as_str())
    }

    /// Whether the catalog that `import` put at `place` has been retired since.
    pub(crate) fn is_catalog_retired(&self, import: usize, place: &Place) -> bool {
        let number = self.ledger.imports[import].number;
        self.ledger.removals.iter().any(|(it, _)| it.after >= number && it.retired_catalogs.contains(place))
    }

    /// Every place that has had a catalog. A stream replaces only what it put there itself.
    pub(crate) fn catalogs(&self) -> BTreeMap<Place, CatalogState<'_>> {
        let mut states = BTreeMap::<Place, CatalogState<'_>>::new();
        for (at, (import, lineage)) in self.ledger.imports.iter().zip(&self.inventory.imports).enumerate() {
            for (recorded, catalog) in
                import.record.catalogs.iter().zip(&lineage.catalogs).filter(|_| !import.unfinished)
            {
                for old in
                    states.values_mut().filter(|old| old.import < at && self.stream_of(old.import) == lineage.stream)
                {
                    if old.lineage.place == catalog.place || catalog.replaces.contains(&old.lineage.place) {
                        old.successor = Some(recorded.place());
                    }
                }
                let state = CatalogState { import: at, recorded, lineage: catalog, successor: None, is_retired: false };
                states.insert(recorded.place(), state);
            }
        }
        for (place, state) in &mut states {
            state.is_retired = self.is_catalog_retired(state.import, place);
        }
        states
    }

    /// The content ids of all that a transfer is known to follow.
    pub(crate) fn ancestors(&self, lineage: &Lineage) -> HashSet<Digest> {
        let mut ancestors: HashSet<_> = lineage.claimed.follows.iter().copied().collect();
        for other in self.inventory.imports.iter().rev() {
            if other.content.is_some_and(|content| ancestors.contains(&content)) {
                ancestors.extend(&other.claimed.follows);
            }
        }
        ancestors
    }

    /// What a tag may point to: what a finished import last gave it, and then what unfinished ones were to.
    pub(crate) fn holders(&self, tag: &TagName) -> &[Target] {
        let targets = self.inventory.tags.get(tag).map(Vec::as_slice).unwrap_or_default();
        &targets[targets.iter().rposition(|target| self.is_settled(target)).unwrap_or(0)..]
    }

    pub(crate) fn is_settled(&self, target: &Target) -> bool {
        !self.ledger.imports[target.first].unfinished || !self.ledger.imports[target.last].unfinished
    }
}

/// The inventory in the newest record that has one, if it is whole and still fits the ledger.
async fn stored_inventory(ledger: &Ledger) -> Result<Inventory, Failure> {
    let mut images = ledger.imports.iter().rev().filter_map(|import| import.image.as_ref());
    let Some(image) = images.find(|image| image.layers().len() > 1) else { return Ok(Inventory::default()) };
    let bytes = match ledger.file(image, 1, INVENTORY_FILE, "cannot read the registry's inventory").await {
        Err(failure) if failure.exit == Exit::Damaged => return Ok(Inventory::default()),
        read => read?,
    };
    let destination = ledger.destination.clone();
    let inventory = blocking(move || Inventory::decode(&bytes, &destination).ok()).await;
    Ok(inventory.filter(|inventory| covers_start(inventory, ledger)).unwrap_or_default())
}

fn covers_start(inventory: &Inventory, ledger: &Ledger) -> bool {
    let tags = ledger.imports.iter().map(|import| &import.tag).take(inventory.imports.len());
    tags.eq(inventory.imports.iter().map(|lineage| &lineage.tag))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `CONTENT CONFIG ID NUMBER [<PARENT] [=NAME] [+ABSORBED] [@CATALOG]`, to the stream that each ends up in.
    fn streams(imports: &[&str]) -> Vec<String> {
        let mut earlier: Vec<Lineage> = Vec::new();
        for (text, position) in imports.iter().zip(1..) {
            let words: Vec<_> = text.split(' ').collect();
            let with = |sign| words.iter().filter_map(move |word| word.strip_prefix(sign));
            let claimed = Stream {
                id: StreamId::named(words[2]),
                name: with('=').next().map(str::to_owned),
                number: words[3].parse().unwrap(),
                follows: with('<').map(|parent| Digest::of(parent.as_bytes())).collect(),
                absorbs: with('+').map(StreamId::named).collect(),
            };
            let catalog = |path: &str| CatalogLineage {
                place: Place { path: path.to_owned(), tag: None },
                replaces: BTreeSet::new(),
                template: Map::new(),
            };
            let (content, config) = (Some(Digest::of(words[0].as_bytes())), StreamId::named(words[1]));
            let catalogs = with('@').map(catalog).collect();
            let mut lineage = Lineage { content, config, claimed, catalogs, ..Lineage::default() };
            let joined = lineage.join(&earlier, position);
            for other in earlier.iter_mut().filter(|other| joined.contains(&other.stream)) {
                (other.stream, other.is_named) = (lineage.stream.clone(), lineage.is_named);
            }
            earlier.push(lineage);
        }
        let first = |stream: &String| earlier.iter().position(|other| other.stream == *stream).unwrap() + 1;
        earlier.iter().map(|it| if it.is_named { it.stream.clone() } else { first(&it.stream).to_string() }).collect()
    }

    #[test]
    fn a_stream_goes_on_through_new_configs_skipped_months_and_full_archives() {
        assert_eq!(streams(&["jan x x 1", "mar y x 3 <feb", "apr y y 1", "may z y 2 <apr", "jan x x 1"]), ["1"; 5]);
    }

    #[test]
    fn a_team_that_begins_with_anothers_first_config_has_its_own_stream() {
        let imports = ["jan x x 1", "feb y x 2 <jan", "new x x 1", "mar y x 3 <feb", "next x x 2 <new"];
        assert_eq!(streams(&imports), ["1", "1", "3", "1", "3"]);
    }

    #[test]
    fn a_stream_that_gets_a_name_takes_only_its_own_past_along() {
        let imports = ["jan x x 1", "feb x ops 2 <jan =ops +x", "new x x 1", "mar x ops 3 <feb +x"];
        assert_eq!(streams(&imports), ["ops", "ops", "3", "ops"]);
    }

    #[test]
    fn an_old_record_joins_only_a_stream_that_is_sure_to_be_its_own() {
        let imports = ["a x x 0 @c", "b y y 0 <a", "c z z 0 <a <b @c", "d y y 0", "e w w 0 @c"];
        assert_eq!(streams(&imports), ["1", "2", "1", "2", "5"]);
    }
}
