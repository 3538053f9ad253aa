//! Putting a transfer into a registry, from an archive or straight from upstream.
//!
//! The steps are [`Outlook::new`], which only reads; [`Publication::prepare`], which refuses what can be foreseen;
//! [`Publication::upload`], which sends blobs that nothing names yet; and [`Publication::commit`], the only one that a
//! cluster can see.

mod commit;
mod destination;
mod explain;
pub mod ledger;
mod outlook;
pub mod placement;
pub mod preflight;
mod published;
pub mod record;
mod rounds;
mod source;
pub mod survey;
mod untouched;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use ferry_registry::{Blob, Client, Copied, Source, copy};
use ferry_report::{Failure, count, emit};

use self::{
    commit::Committer, ledger::Ledger, placement::Placed, record::Record, source::ContentSource, untouched::Untouched,
};
pub use self::{
    destination::Destination,
    explain::{OrExplain, grouped, is_absent_or_damaged},
    ledger::stored,
    outlook::Outlook,
    published::Published,
    record::{Origin, SignedLock},
};
use crate::{blocking, cluster_resources, content::Content, progress::Progress};

/// How many things are in hand at once. The client decides how many of their requests are under way.
pub const AT_ONCE: usize = 128;

pub const DEFAULT_OUT: &str = "ferry-out";

#[derive(clap::Args, Clone, Debug)]
#[group(id = "publish")]
pub struct Args {
    /// The folder in which `cluster-resources/` is written
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    pub out: PathBuf,

    /// Go on even if bundles would leave the registry's catalog
    #[arg(long)]
    pub allow_removal: bool,

    /// Join deeper paths with `-`, for a registry that limits their depth; the prefix counts
    #[arg(long, value_name = "N")]
    pub max_nested_paths: Option<u8>,

    /// The config, if the command has oc-mirror's form.
    #[arg(skip)]
    pub oc_mirror: Option<Arc<crate::config::Config>>,
}

/// All the steps, for content whose layers need no check beyond their digests.
pub async fn publish(
    client: &Client,
    destination: &Destination,
    args: &Args,
    content: Content,
    layers: Arc<dyn Source>,
    (signed, origin): (SignedLock, Origin),
) -> Result<Published, Failure> {
    let ledger = Ledger::open(client, destination, true).await?;
    let publication = Publication::prepare(Outlook::new(ledger, args, content).await?, layers).await?;
    let uploaded = publication.upload().await?;
    publication.commit(uploaded, signed, origin).await
}

pub struct Publication {
    ledger: Ledger,
    args: Args,
    content: Arc<Content>,
    placed: Arc<[Placed]>,
    blobs: Vec<Blob>,
    source: Arc<dyn Source>,
    untouched: Arc<Untouched>,
}

impl Publication {
    /// `layers` gives the blobs that the content's store does not have.
    pub async fn prepare(outlook: Outlook, layers: Arc<dyn Source>) -> Result<Self, Failure> {
        let Outlook { ledger, args, content, placed, mut blobs, mut untouched, objections } = outlook;
        emit(&objections?);

        let (checked, ()) = futures::join!(preflight::check_registry(&ledger, &placed), untouched.begin(&ledger));
        checked?;
        if let Some(last) = ledger.imports.last() {
            // This only saves uploads, so a damaged record must not stop the import.
            let _ = preflight::add_earlier_places(&ledger, last, &mut blobs).await;
        }
        let source = Arc::new(ContentSource::new(content.clone(), layers));
        Ok(Self { ledger, args, content, placed: placed.into(), blobs, source, untouched: Arc::new(untouched) })
    }

    pub async fn upload(&self) -> Result<Copied, Failure> {
        let client = &self.ledger.client;
        client.keep_uploads_in(&self.args.out);
        let label = format!("uploading {}", count(self.blobs.len(), "blob"));
        let progress = Progress::bytes(label, self.blobs.iter().map(|blob| blob.size).sum());
        let options = progress.copy_options(client);
        let blobs = placement::in_upload_order(&self.blobs, options.parallel);
        let copied = copy(blobs, self.source.clone(), self.untouched.clone(), &options).await;
        if copied.failures.is_empty() {
            return Ok(copied);
        }
        let errors: BTreeMap<_, _> = copied.failures.iter().map(|(blob, error)| (blob.digest, error)).collect();
        let touched = self.placed.iter().flat_map(|image| {
            let blobs = image.manifests.iter().flat_map(|manifest| manifest.blobs());
            blobs.filter_map(|blob| Some((image.reference.to_string(), (*errors.get(&blob.digest)?).clone())))
        });
        Err(grouped(
            "cannot upload",
            touched,
            "no tag has changed; run the same command again to send only what is missing",
        ))
    }

    /// Images first, then the record, then the catalogs that offer those images.
    pub async fn commit(self, uploaded: Copied, signed: SignedLock, mut origin: Origin) -> Result<Published, Failure> {
        let (images, catalogs) = self.placed.split_at(self.placed.partition_point(|image| !image.is_catalog));
        let progress = Progress::items("committing manifests and tags", self.placed.len());
        let committer = Committer {
            ledger: &self.ledger,
            blobs: &self.blobs,
            source: self.source.clone(),
            untouched: &self.untouched,
        };
        let mut warnings = Vec::new();
        let mut commit = async |images, next_step| {
            let committed = committer.commit(images, &progress).await;
            warnings.extend(committed.warnings);
            if committed.failures.is_empty() {
                Ok(())
            } else {
                Err(grouped("cannot commit", committed.failures, next_step))
            }
        };
        origin.allowed.extend(self.args.allow_removal.then(|| "--allow-removal".to_owned()));
        let record = Record::new(&self.content.lock, &self.ledger.destination, origin);
        let (packed, content, placed) = (record.clone(), self.content.clone(), self.placed.clone());
        let next = self.ledger.next_number();
        let staged = async {
            let (image, store) = blocking(move || packed.pack(next, &signed, &content, &placed)).await?;
            self.ledger.stage(image, store).await
        };
        let number = async {
            let (committed, staged) =
                futures::join!(commit(images, "no catalog has changed; run the same command again"), staged);
            committed?;
            let number = self.ledger.append(&record, &staged?).await?;
            commit(catalogs, "run the same command again").await.map(|()| number)
        };
        let number = number.await;
        drop(progress);
        emit(&warnings);
        let number = number?;

        let Ledger { destination, repository, imports, .. } = &self.ledger;
        let insecure = repository.is_insecure().await.or_explain(format!("cannot reach `{destination}`"))?;
        let earlier: Vec<_> = imports.iter().map(|import| &import.record).collect();
        let files = cluster_resources::render(
            destination,
            &earlier,
            (&record, &self.content.lock),
            insecure,
            self.args.oc_mirror.as_deref(),
        )?;
        self.export_lookaside()?;
        Ok(Published {
            destination: destination.to_string(),
            import: number,
            content: record.content,
            images: images.len(),
            catalogs: catalogs.iter().map(|catalog| catalog.repository.with_digest(catalog.digest)).collect(),
            blobs_uploaded: uploaded.blobs,
            bytes_uploaded: uploaded.bytes,
            blobs_present: uploaded.present,
            next: cluster_resources::next_steps(&self.args, &self.content.lock, destination),
            cluster_resources: cluster_resources::write(&self.args.out, &files)?,
            origin: record.origin,
            warnings,
        })
    }

    fn export_lookaside(&self) -> Result<(), Failure> {
        let signed = self.content.lock.images.iter().filter(|image| !image.attachments.is_empty());
        let attached = signed.map(|image| {
            let digests = image.attachments.iter().map(|attachment| attachment.digest);
            Ok((self.ledger.destination.name(&image.path)?, digests.collect()))
        });
        crate::lookaside::export(&self.args.out, attached.collect::<Result<Vec<_>, Failure>>()?, &*self.content.store)
    }
}
