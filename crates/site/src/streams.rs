//! The model of a site: which stream each import belongs to, and what each stream and catalog tag has now.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use ferry_archive::lock::{Lock, Place};
use ferry_oci::Digest;
use ferry_registry::blocking;
use ferry_report::{Exit, Failure};
use serde_json::Map;

use crate::inventory::{Inventory, TagName, Target};
use crate::lineage::{CatalogLineage, Lineage};
use crate::placement::Placed;
use crate::record::{INVENTORY_FILE, RecordedCatalog};
use crate::{Import, Ledger};

pub struct Site {
    pub ledger: Ledger,
    pub(crate) inventory: Inventory,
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
        self.inventory.add(lock, placed, |at| self.ledger.imports.get(at).is_some_and(|it| !it.unfinished));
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

    /// For each stream, the import that its next transfer goes on from, newest first. One that was stopped counts, since
    /// it may have set its catalogs' tags.
    pub(crate) fn newest(&self) -> Vec<usize> {
        let mut newest: Vec<_> = self.streams().values().filter_map(|imports| imports.first().copied()).collect();
        newest.sort_by(|one, other| other.cmp(one));
        newest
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
        // Clusters go back to a catalog once all that have followed it are retired.
        let has_heir = |state: &CatalogState<'_>| {
            let later = std::iter::successors(Some(state), |state| states.get(state.successor.as_ref()?));
            let mut later = later.skip(1).take(states.len());
            later.any(|later| !later.is_retired || self.next_higher(&states, &later.recorded.place()).is_some())
        };
        let last: Vec<_> =
            states.iter().filter(|(_, state)| !has_heir(state)).map(|(place, _)| place.clone()).collect();
        last.into_iter().for_each(|place| _ = states.entry(place).and_modify(|state| state.successor = None));
        states
    }

    /// A retired tag is followed by the next higher one of its repository, unless that is another team's.
    pub(crate) fn next_higher<'a>(
        &self,
        states: &'a BTreeMap<Place, CatalogState<'_>>,
        retired: &Place,
    ) -> Option<&'a Place> {
        let own = &self.inventory.imports[states.get(retired)?.import];
        // Streams with no name may be one admin's changing config.
        let is_another_teams = |other: &Lineage| own.stream != other.stream && (own.is_named || other.is_named);
        let later = states.iter().filter(|(other, state)| {
            state.is_current()
                && other.path == retired.path
                && other.version() > retired.version()
                && !is_another_teams(&self.inventory.imports[state.import])
        });
        later.map(|(other, _)| other).min_by_key(|other| other.version())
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
        target.was_set || !self.ledger.imports[target.first].unfinished || !self.ledger.imports[target.last].unfinished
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
