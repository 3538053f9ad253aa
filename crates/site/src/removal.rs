//! What a registry keeps of one `prune` or `delete`. It is stored before anything goes, so that an audit after an
//! interruption does not take the loss for damage.

use std::collections::BTreeSet;

use ferry_archive::lock::Place;
use ferry_oci::{Digest, Manifest, MemoryStore, Platform, build::ImageBuilder};
use ferry_report::{Exit, Failure, OrFail};
use serde::{Deserialize, Serialize};

use crate::{Key, Ledger, OrExplain, record};

/// Before its number, this makes its tag.
pub const REMOVAL: &str = "removal.";
const ANNOTATION: &str = "airgap.ferry.removal";
const VERSION: u32 = 1;
const IMAGES_FILE: &str = "images.json";
const CANNOT_STORE: &str = "cannot store the record of this removal, so nothing was deleted";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Removal {
    version: u32,
    number: u32,
    /// The number of the newest import at that time. What later ones bring is not touched by it.
    pub after: u32,
    /// The tags of the imports with which retired streams ended.
    pub retired_imports: BTreeSet<String>,
    pub retired_catalogs: BTreeSet<Place>,
    /// The imports that were whole until now.
    pub pruned: BTreeSet<u32>,
    /// `ferry delete` made it, and not `ferry prune`.
    pub by_name: bool,
}

impl Removal {
    pub fn new(ledger: &Ledger, by_name: bool) -> Self {
        let number = ledger.removals.iter().map(|(earlier, _)| earlier.number).max().unwrap_or(0).saturating_add(1);
        Self { version: VERSION, number, after: ledger.next_number() - 1, by_name, ..Self::default() }
    }

    pub fn of(image: &Manifest) -> Result<Option<Self>, String> {
        record::annotation(image, ANNOTATION, VERSION)
    }

    pub fn tag(&self) -> String {
        format!("{REMOVAL}{:06}", self.number)
    }

    pub fn retires(&self) -> bool {
        !self.retired_imports.is_empty() || !self.retired_catalogs.is_empty()
    }

    /// `images` are, for `delete`, those that went; for `prune`, those that its lists kept.
    pub async fn store<'a>(&self, ledger: &Ledger, images: impl Iterator<Item = &'a Key>) -> Result<(), Failure> {
        let images = images.map(|(name, digest)| (ledger.destination.below(name).to_owned(), *digest));
        let images = serde_json::to_vec(&Vec::from_iter(images)).or_fail(Exit::Failed, CANNOT_STORE)?;
        let summary = serde_json::to_string(self).or_fail(Exit::Failed, CANNOT_STORE)?;
        let store = MemoryStore::new();
        let layer = record::layer_of(IMAGES_FILE, &images, &store).or_fail(Exit::Failed, CANNOT_STORE)?;
        let image = ImageBuilder::new(Platform::new("linux", "amd64")).layer(layer).annotation(ANNOTATION, &summary);
        let image = image.build().or_fail(Exit::Failed, CANNOT_STORE)?;
        store.add(image.config);
        ledger.put(&self.tag(), &image.manifest, &store).await.or_explain(CANNOT_STORE)
    }

    pub async fn images(&self, image: &Option<Manifest>, ledger: &Ledger) -> Result<Vec<Key>, Failure> {
        let what = format!("cannot read the record `{}:{}`", ledger.repository.name(), self.tag());
        let Some(image) = image else { return Ok(Vec::new()) };
        let json = ledger.file(image, 0, IMAGES_FILE, &what).await?;
        let images: Vec<(String, Digest)> = serde_json::from_slice(&json).or_fail(Exit::Damaged, &what)?;
        images.into_iter().map(|(path, digest)| Ok((ledger.destination.at(&path)?, digest))).collect()
    }
}
