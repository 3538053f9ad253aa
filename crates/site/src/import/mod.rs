//! Putting a transfer into a registry, from an archive, from upstream or from another site.
//!
//! The steps are [`Publication::plan`], which only reads and probes; [`Publication::upload`], which refuses what can be foreseen
//! and sends blobs that nothing names yet; and [`Publication::commit`], the only one that a cluster can see and that
//! keeps other writers out.

mod commit;
mod conflicts;
mod first;
mod mend;
mod platforms;
pub mod preflight;
mod rounds;
pub(crate) mod signatures;
mod source;
mod upload;

use std::collections::BTreeSet;
use std::sync::Arc;

use ferry_archive::Transfer;
use ferry_archive::lock::Lock;
use ferry_oci::{Digest, MemoryStore, Reference};
use ferry_registry::{Copied, Sink, Source, blocking};
use ferry_report::{Code, Exit, Failure, Finding, OrFail};
use serde::Serialize;

use self::conflicts::Conflicts;
use self::source::ContentSource;
use crate::artifacts::{self, Forms};
use crate::lease::Lease;
use crate::ledger::UNFINISHED;
use crate::placement::{self, Placed};
use crate::record::ALLOW_REMOVAL;
use crate::{Import, OrExplain, Origin, Record, SignedLock, Site, stand_ins};

pub use self::mend::mend;
pub(crate) use self::upload::Upload;

const CANNOT_STORE: &str = "cannot store the record of this import";

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub allow_removal: bool,
    /// A layout that earlier imports chose holds until it is changed, with 0 for none.
    pub max_nested_paths: Option<u8>,
    /// It is an oc-mirror script's: the clusters have OLM, and a catalog that another tool put under the same tag may
    /// lose bundles.
    pub is_for_olm: bool,
    /// The same command imports other transfers too, as a restore does. One may share a tag with a newer one.
    pub is_one_of_several: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Imported {
    pub destination: String,
    /// Its number in `ferry history`.
    pub import: u32,
    pub stream: String,
    pub content: Digest,
    #[serde(flatten)]
    pub origin: Origin,
    pub images: usize,
    pub file_sets: usize,
    pub catalogs: Vec<Reference>,
    pub blobs_uploaded: usize,
    pub bytes_uploaded: u64,
    pub blobs_present: usize,
    pub warnings: Vec<Finding>,
}

/// The order in which to import transfers: each after those that it follows, and otherwise as they are given.
pub fn in_order<T>(transfers: Vec<T>, lock: impl Fn(&T) -> &Lock) -> Vec<T> {
    let mut left: Vec<_> = transfers.into_iter().map(|transfer| (lock(&transfer).content_id(), transfer)).collect();
    let mut ordered = Vec::new();
    while !left.is_empty() {
        let is_ready = |(own, transfer): &(Digest, T)| {
            let Lock { stream, archive, .. } = lock(transfer);
            !left.iter().filter(|(content, _)| content != own).any(|(content, other)| {
                let other = &lock(other).stream;
                stream.follows.contains(content)
                    || archive.as_ref().is_some_and(|archive| archive.bases.contains(content))
                    || (stream.includes(other.id) && other.number < stream.number)
            })
        };
        ordered.push(left.remove(left.iter().position(is_ready).unwrap_or(0)).1);
    }
    ordered
}

impl Site {
    /// Whether its stream has gone on since this transfer, or beside it.
    pub fn has_superseded(&self, lock: &Lock) -> bool {
        let (lineage, own) = self.lineage_of(lock, lock.content_id(), self.ledger.next_number());
        let mut heads = self.heads().into_iter().filter(|head| own.contains(self.stream_of(*head)));
        conflicts::newer_import(self, &lineage, &own).is_some()
            || heads.any(|head| conflicts::is_beside(self, &lineage, head))
    }

    /// Adds an import to the model alone, to show what the site would be.
    pub fn suppose(&mut self, content: &Transfer, max_nested_paths: Option<u8>) -> Result<(), Failure> {
        self.lay_out(max_nested_paths)?;
        let placed = placement::place(content, &self.ledger.destination)?;
        let record = Record::new(content, &placed, &self.ledger.destination, Origin::default());
        self.add(Import { unfinished: false, ..self.next_import(record) }, &content.lock, &placed);
        Ok(())
    }

    fn lay_out(&mut self, max_nested_paths: Option<u8>) -> Result<(), Failure> {
        let depth = max_nested_paths.or(self.ledger.imports.last().and_then(|last| last.record.max_nested_paths));
        self.ledger.destination = self.ledger.destination.with_max_depth(depth.filter(|depth| *depth > 0))?;
        Ok(())
    }

    fn next_import(&self, record: Record) -> Import {
        let number = self.ledger.next_number();
        let tag = format!("{number:06}-{}", &record.content.hex()[..12]);
        Import { number, tag, record, pruned: false, unfinished: true, is_written_off: false, image: None }
    }

    /// Whether the newest import is a stopped run of the same, which nothing has touched since.
    fn resumes(&self, record: &Record) -> bool {
        self.ledger.imports.last().is_some_and(|last| {
            last.unfinished
                && last.record == Record { time: last.record.time, ..record.clone() }
                && self.ledger.removals.iter().all(|(removal, _)| removal.after < last.number)
        })
    }
}

pub struct Publication {
    site: Site,
    options: Options,
    content: Transfer,
    placed: Vec<Placed>,
    upload: Upload,
    conflicts: Conflicts,
    no_base: Option<Finding>,
    stand_ins: Option<Finding>,
    /// Whether it brings all its layers, to a site with no import.
    is_first: bool,
    /// What the registry refuses, and the warnings of that. Both are known once the upload begins.
    refused: (Forms, Vec<Finding>),
}

impl Publication {
    /// `layers` gives the blobs that the content's store does not have, but for `omitted`, which the registry must have.
    pub async fn plan(
        mut site: Site,
        options: Options,
        content: Transfer,
        layers: Arc<dyn Source>,
        omitted: &BTreeSet<Digest>,
    ) -> Result<Self, Failure> {
        site.lay_out(options.max_nested_paths)?;
        let (copy, destination) = (content.clone(), site.ledger.destination.clone());
        let mut placed = blocking(move || placement::place(&copy, &destination)).await?;
        if preflight::refuses_sparse(&site.ledger, &placed).await? {
            stand_ins::replace_sparse(&mut placed)?;
        }
        let mut blobs = placement::blobs(&placed);
        site.ledger.client.expect_mounts(&blobs).or_explain("cannot use the registry")?;
        preflight::add_oc_mirror_places(&site.ledger.destination, &mut blobs);
        let (no_base, conflicts) = futures::join!(
            preflight::check_base(&site, &content.lock, omitted, &mut blobs, &placed),
            Conflicts::find(&site, options, &content, &placed),
        );
        let upload = Upload { blobs, source: Arc::new(ContentSource::new(content.clone(), layers)) };
        let is_first = omitted.is_empty() && site.ledger.imports.is_empty();
        Ok(Self {
            refused: Default::default(),
            is_first,
            no_base: no_base?,
            stand_ins: stand_ins::judge(&content.lock, &placed, options.is_for_olm, site.ledger.destination.host()),
            conflicts: conflicts?,
            site,
            options,
            content,
            placed,
            upload,
        })
    }

    /// Warnings, or the reasons for which the import must not begin. `others` are the caller's own.
    pub fn objections(&self, others: impl IntoIterator<Item = Finding>) -> Result<Vec<Finding>, Failure> {
        // An old archive causes the other faults, so that is said first.
        let (old, rest): (Vec<_>, Vec<_>) =
            self.conflicts.findings.iter().partition(|it| it.code == Code::TransferOlder && it.is_error());
        let exit = if self.no_base.is_some() && old.is_empty() { Exit::Damaged } else { Exit::Failed };
        let findings = old.into_iter().chain(&self.no_base).chain(rest).chain(&self.stand_ins).cloned().chain(others);
        Failure::if_errors(exit, findings.collect())
    }

    pub async fn upload(&mut self) -> Result<Copied, Failure> {
        let Site { ledger, inventory } = &self.site;
        ledger.observer.warn(&self.objections([])?);
        let refused = preflight::check_registry(ledger, inventory, &self.placed).await?;
        let warnings = Failure::if_errors(Exit::Failed, artifacts::judge(&self.placed, &refused, true))?;
        ledger.observer.warn(&warnings);
        if !refused.is_empty() {
            artifacts::carry(&mut self.placed, &refused)?;
            let known = std::mem::replace(&mut self.upload.blobs, placement::blobs(&self.placed));
            for blob in &mut self.upload.blobs {
                if let Ok(at) = known.binary_search_by_key(&blob.digest, |it| it.digest) {
                    blob.sources.clone_from(&known[at].sources);
                }
            }
            ledger.client.expect_mounts(&self.upload.blobs).or_explain("cannot use the registry")?;
        }
        self.refused = (refused, warnings);
        let client = ledger.client.clone();
        let sink: Arc<dyn Sink> =
            if self.is_first { Arc::new(first::FirstImport::new(client)) } else { Arc::new(client) };
        self.upload.send(sink, ledger, &self.placed).await
    }

    /// Gives the site back, as it is with this import.
    pub async fn commit(
        mut self,
        uploaded: Copied,
        signed: SignedLock,
        origin: Origin,
    ) -> Result<(Site, Imported), Failure> {
        let lease = Lease::take(&self.site.ledger, "import").await?;
        let mut warnings = lease.hold(self.commit_alone(signed, origin)).await?;
        warnings.extend(self.conflicts.findings.into_iter().chain(self.refused.1).chain(self.stand_ins));
        let (site, at) = (self.site, self.placed.partition_point(|image| !image.is_catalog));
        let position = site.ledger.imports.len() - 1;
        let Import { number, record, .. } = &site.ledger.imports[position];
        let imported = Imported {
            destination: site.ledger.destination.to_string(),
            import: *number,
            stream: site.stream_of(position).to_owned(),
            content: record.content,
            origin: record.origin.clone(),
            images: record.images,
            file_sets: self.content.lock.file_sets().count(),
            catalogs: self.placed[at..].iter().map(|catalog| catalog.repository.with_digest(catalog.digest)).collect(),
            blobs_uploaded: uploaded.blobs,
            bytes_uploaded: uploaded.bytes,
            blobs_present: uploaded.present,
            warnings,
        };
        Ok((site, imported))
    }

    /// The record comes first, marked as unfinished, so that whatever a stopped run leaves behind is accounted for.
    async fn commit_alone(&mut self, signed: SignedLock, mut origin: Origin) -> Result<Vec<Finding>, Failure> {
        if self.site.refresh().await? {
            let said = std::mem::take(&mut self.conflicts.findings);
            self.conflicts = Conflicts::find(&self.site, self.options, &self.content, &self.placed).await?;
            let new = self.conflicts.findings.iter().filter(|finding| !said.contains(finding)).cloned().collect();
            self.site.ledger.observer.warn(&Failure::if_errors(Exit::Failed, new)?);
        }
        origin.allowed.extend(self.options.allow_removal.then(|| ALLOW_REMOVAL.to_owned()));
        let mut record = Record::new(&self.content, &self.placed, &self.site.ledger.destination, origin);
        record.tags_left.clone_from(&self.conflicts.tags_left);
        record.carried.clone_from(&self.refused.0);
        placement::leave_tags(&mut self.placed, &record.tags_left, &self.site.ledger.destination);
        if !self.site.resumes(&record) {
            self.store_record(record, signed).await?;
        }

        let Site { ledger, inventory } = &self.site;
        let attached =
            inventory.images.values().flat_map(|image| &image.tags).filter(|(tag, _)| signatures::is_list(tag));
        let attached: BTreeSet<_> = attached.map(|(_, digest)| digest).collect();
        let warnings = self.upload.commit(ledger, &self.placed, &|digest| attached.contains(digest)).await?;
        let ledger = &mut self.site.ledger;
        if let Some(import) = ledger.imports.last_mut() {
            let ended = ledger.marks.end(&format!("{UNFINISHED}{}", import.tag)).await;
            ended.or_explain(CANNOT_STORE).map_err(|failure| failure.hint("run the same command again"))?;
            import.unfinished = false;
        }
        Ok(warnings)
    }

    async fn store_record(&mut self, record: Record, signed: SignedLock) -> Result<(), Failure> {
        let import = self.site.next_import(record.clone());
        let (number, tag) = (import.number, import.tag.clone());
        let earlier = self.site.ledger.imports.last().filter(|last| {
            last.record.content == record.content
                && last.record.carried == record.carried
                && last.record.stand_ins == record.stand_ins
        });
        let earlier = earlier.and_then(|last| last.image.clone());
        self.site.add(import, &self.content.lock, &self.placed);

        let (content, placed) = (self.content.clone(), std::mem::take(&mut self.placed));
        let (inventory, destination) = (std::mem::take(&mut self.site.inventory), self.site.ledger.destination.clone());
        let packed;
        (packed, self.placed, self.site.inventory) = blocking(move || {
            let encoded = inventory.encode(&destination).or_fail(Exit::Failed, CANNOT_STORE);
            (encoded.and_then(|encoded| record.pack(number, &signed, &content, &placed, &encoded)), placed, inventory)
        })
        .await;
        let (image, store) = packed?;

        let ledger = &mut self.site.ledger;
        ledger.marks.set(&format!("{UNFINISHED}{tag}"), "").await.or_explain(CANNOT_STORE)?;
        // Importing the same again sends no blob: the earlier inventory lacks only this record.
        let again = earlier.and_then(|earlier| crate::record::with_layers_of(&image, &earlier));
        let image = match again {
            Some(again) if ledger.put(&tag, &again, &MemoryStore::new()).await.is_ok() => again,
            _ => ledger.put(&tag, &image, &store).await.or_explain(CANNOT_STORE).map(|()| image)?,
        };
        ledger.imports.last_mut().into_iter().for_each(|import| import.image = Some(image.clone()));
        Ok(())
    }
}
