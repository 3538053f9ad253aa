//! A publisher's catalog image: reading it, and building the mirrored one from it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use ferry_archive::lock::{Attachment, Image};
use ferry_oci::layers::LayerError;
use ferry_oci::{Digest, DirStore, Platform, Store, StoreError};
use ferry_olm::catalog::{Catalog, CatalogImage, Keep, LoadError};
use ferry_registry::blocking;
use ferry_report::{Code, Exit, Failure, Finding, OrFail};
use ferry_trust::Policy;
use futures::future::join;

use crate::config::{Config, Operator};
use crate::gather::parse;
use crate::upstream::{REFETCHES, Unavailable, Upstream, is_in_layout, layouts};

pub struct UpstreamCatalog {
    pub digest: Digest,
    pub attachments: Vec<Attachment>,
    image: Arc<CatalogImage>,
    remote: Arc<dyn Store>,
}

pub struct Mirrored {
    pub image: Image,
    /// What it keeps of the publisher's layers.
    pub layers: BTreeMap<Digest, u64>,
}

impl UpstreamCatalog {
    /// A catalog that the policy refuses is not opened, so it cannot send ferry to the hosts that it names.
    /// `locked` is its digest, where a lock has settled that.
    pub async fn open(
        upstream: &Upstream,
        (config, operator): (&Config, &Operator),
        locked: Option<Digest>,
        policy: Option<&Policy>,
    ) -> Result<Self, Failure> {
        let (reference, what) = (&operator.catalog.value, format!("cannot read the catalog {}", operator.catalog));
        let unavailable = |fault: Unavailable| Failure::new(Exit::Failed, fault.finding(what.clone()));
        let misnamed = |fault: Unavailable| match fault.error.is_not_found() {
            true => Failure::new(Exit::Usage, fault.misnamed(what.clone())),
            false => unavailable(fault),
        };
        let digest = match (locked, &operator.catalog.layout) {
            (Some(digest), _) => digest,
            (None, Some(layout)) => layouts::resolve(config, layout).map_err(misnamed)?,
            (None, None) => upstream.resolve(reference).await.map_err(misnamed)?,
        };
        let manifest = upstream.manifest(reference, digest).await.map_err(misnamed)?;
        let remote: Arc<dyn Store> = match is_in_layout(reference) {
            true => Arc::new(upstream.layouts.store()),
            false => Arc::new(upstream.client.store(reference).with_manifest(manifest)),
        };
        let read = async {
            let (remote, scratch) = (remote.clone(), upstream.scratch.files.clone());
            blocking(move || rereading(|| CatalogImage::read(&*remote, &digest, spool(&scratch)?)))
                .await
                .map_err(|error| unreadable(&what, &error))
        };
        let (attachments, image) = match policy {
            None => join(upstream.whole_attachments(reference, digest), read).await,
            Some(policy) => {
                let attachments = upstream.whole_attachments(reference, digest).await.map_err(unavailable)?;
                let signatures = attachments.iter().map(|attachment| attachment.digest).collect();
                let signed = ferry_trust::Image { reference: reference.clone(), digest, attachments: signatures };
                if let Some(refusal) = policy.check(&signed, &*upstream.store()).refusal() {
                    return Err(Failure::new(Exit::Untrusted, refusal));
                }
                (Ok(attachments), read.await)
            }
        };
        Ok(Self { digest, image: Arc::new(image?), attachments: attachments.map_err(unavailable)?, remote })
    }

    pub fn catalog(&self) -> &Catalog {
        &self.image.catalog
    }

    /// The hosts of the images that the catalog declares.
    pub fn hosts(&self) -> HashSet<String> {
        let images = self.catalog().bundles().flat_map(|bundle| bundle.declared_images());
        images.filter_map(|image| Some(parse(image).ok()?.host().to_owned())).collect()
    }

    /// Builds the image that holds `pinned`, with its metadata blobs in `scratch`.
    pub async fn mirror(
        &self,
        operator: &Operator,
        mut pinned: Catalog,
        platforms: &[Platform],
        scratch: &DirStore,
        lock_version: u32,
    ) -> Result<Mirrored, Failure> {
        for bundle in pinned.packages.values_mut().flat_map(|package| package.bundles.values_mut()) {
            Arc::make_mut(bundle).has_operands = operator.operands(&bundle.package).is_some();
        }
        let platforms = if operator.platforms.is_empty() { platforms } else { &operator.platforms };
        let (source, remote, platforms, scratch) =
            (self.image.clone(), self.remote.clone(), platforms.to_vec(), scratch.clone());
        let what = format!("cannot build the mirrored catalog of {}", operator.catalog.value);
        let (built, content_bytes) = blocking(move || {
            let (layer, file) =
                scratch.stage().and_then(|file| pinned.write_layer(file)).or_fail(Exit::Failed, &what)?;
            scratch.commit(file, &layer.descriptor.digest).or_fail(Exit::Failed, &what)?;
            let built = rereading(|| source.rebuild(&*remote, &layer, &platforms, lock_version < 3))
                .map_err(|error| unreadable(&what, &error))?;
            built
                .documents
                .iter()
                .try_for_each(|(digest, bytes)| scratch.put(digest, bytes))
                .or_fail(Exit::Failed, &what)?;
            Ok::<_, Failure>((built, layer.descriptor.size))
        })
        .await?;
        let documents = built.documents.values().map(|document| document.len() as u64);
        let image = Image {
            reference: operator.catalog.value.clone(),
            digest: built.manifest.digest(),
            size: documents.chain(built.source_layers.values().copied()).sum::<u64>() + content_bytes,
            reasons: vec!["catalog named in the config".to_owned()],
            needed_by: Default::default(),
            path: operator.path().to_owned(),
            tag: operator.tag().map(str::to_owned),
            absent: Default::default(),
            attachments: Vec::new(),
        };
        Ok(Mirrored { image, layers: built.source_layers })
    }
}

/// The mirrored catalog of an earlier transfer. Its content is its top layer, which is a metadata blob.
pub async fn read_mirrored(store: Arc<dyn Store>, digest: Digest, scratch: &DirStore) -> Result<Catalog, Failure> {
    let scratch = scratch.clone();
    let read = blocking(move || CatalogImage::read(&*store, &digest, spool(&scratch)?)).await;
    Ok(read.or_fail(Exit::Failed, "cannot read the catalog of an earlier transfer")?.catalog)
}

/// Layers are parsed as they stream, so wrong bytes can show as any fault of reading.
fn rereading<T>(read: impl Fn() -> Result<T, LoadError>) -> Result<T, LoadError> {
    let mut refetches = 0..REFETCHES;
    loop {
        match read() {
            // The client has tried again already.
            outcome @ Err(LoadError::Layer(LayerError::Store(_))) => return outcome,
            Err(
                LoadError::Layer(_)
                | LoadError::Unreadable(..)
                | LoadError::Store(StoreError::Mismatch(_) | StoreError::TooLarge(..)),
            ) if refetches.next().is_some() => {}
            outcome => return outcome,
        }
    }
}

fn spool(scratch: &DirStore) -> Result<Keep, LoadError> {
    tempfile::tempfile_in(scratch.root()).map(Keep::InFile).map_err(LoadError::Spool)
}

fn unreadable(what: &str, error: &LoadError) -> Failure {
    let exit = match error {
        LoadError::Sqlite | LoadError::BundleImage(_) | LoadError::OrdinaryImage | LoadError::NoPlatform => Exit::Usage,
        _ => Exit::Failed,
    };
    Failure::new(exit, Finding::error(Code::CatalogUnreadable, what).caused_by(error))
}
