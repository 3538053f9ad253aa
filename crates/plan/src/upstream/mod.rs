//! Pins images: resolves each tag once, and fetches manifests, signatures and other metadata blobs, but no layer.

mod attachments;
pub mod layouts;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Write;
use std::sync::Arc;

use ferry_archive::lock::{Attachment, is_made_up};
use ferry_archive::{MAX_PACKED_BYTES, ScratchStore, Transfer};
use ferry_http::Web;
use ferry_oci::{Descriptor, Digest, Hasher, MAX_INDEX_DEPTH, Manifest, Overlay, Platform, Reference, Store};
use ferry_registry::{Client, Error, ErrorKind};
use ferry_report::{Observer, Size, some_of};
use futures::future::{BoxFuture, join, join_all, try_join_all};
use futures::{FutureExt, TryStreamExt};

use self::layouts::Layouts;
use super::memo::Memo;

use crate::config::LAYOUT_HOST;
use crate::lookaside::Lookaside;

/// A larger blob of a bundle or a signature is refused.
const MAX_METADATA_BLOB_BYTES: u64 = 256 << 20;
/// Wrong bytes are fetched again this often.
pub const REFETCHES: usize = 2;

/// Why an image cannot cross.
#[derive(Clone, Debug)]
pub struct Unavailable {
    /// The part of it that failed, such as "its image for linux/arm64".
    pub part: Option<String>,
    pub error: Error,
}

impl From<Error> for Unavailable {
    fn from(error: Error) -> Self {
        Self { part: None, error }
    }
}

impl Unavailable {
    fn in_part(self, part: impl Into<String>) -> Self {
        Self { part: self.part.or(Some(part.into())), ..self }
    }
}

pub type Fetched<T> = Result<T, Unavailable>;

/// A manifest with all that hangs from it.
#[derive(Clone, Debug, Default)]
pub struct Tree {
    /// The sizes of its manifests, without those of attachments.
    pub manifests: BTreeMap<Digest, u64>,
    /// The sizes of its configs and layers, which are not fetched.
    pub blobs: BTreeMap<Digest, u64>,
    pub absent: BTreeSet<Digest>,
    pub attachments: BTreeSet<Attachment>,
    /// The blobs of attachments that are no metadata blobs.
    pub attached_layers: BTreeMap<Digest, u64>,
}

impl Tree {
    pub fn size(&self) -> u64 {
        self.manifests.values().chain(self.blobs.values()).sum()
    }

    /// A child that one of the two leaves out is absent only if the other does not take it.
    pub fn merge(&mut self, other: &Self) {
        self.manifests.extend(&other.manifests);
        self.blobs.extend(&other.blobs);
        self.absent.extend(&other.absent);
        self.absent.retain(|child| !self.manifests.contains_key(child));
        self.attachments.extend(other.attachments.iter().cloned());
        self.attached_layers.extend(&other.attached_layers);
    }
}

#[derive(Clone, Debug)]
pub struct Pinned {
    pub digest: Digest,
    pub tree: Arc<Tree>,
}

impl Pinned {
    /// An artifact that ferry has packed.
    pub fn of(manifest: &Manifest) -> Self {
        let tree = Tree {
            manifests: [(manifest.digest(), manifest.size())].into(),
            blobs: manifest.blobs().map(|blob| (blob.digest, blob.size)).collect(),
            ..Tree::default()
        };
        Self { digest: manifest.digest(), tree: Arc::new(tree) }
    }
}

/// Every answer is remembered, so one plan sees one state of upstream however often it asks.
pub struct Upstream {
    pub client: Client,
    pub web: Web,
    pub observer: &'static dyn Observer,
    /// Where fetched metadata blobs go.
    pub scratch: ScratchStore,
    /// The metadata blobs of earlier transfers, which are never fetched again.
    earlier: Overlay,
    earlier_attachments: HashMap<(String, Digest), Vec<Attachment>>,
    pub layouts: Layouts,
    /// Layers that could not be downloaded before. An image that has one is pinned only if it is there now.
    pub lost_layers: BTreeSet<Digest>,
    lookaside: Arc<Lookaside>,
    tags: Memo<Reference, Fetched<Digest>>,
    manifests: Memo<Reference, Fetched<()>>,
    trees: Memo<(Reference, Vec<Platform>), Fetched<Arc<Tree>>>,
    blobs: Memo<Reference, Fetched<()>>,
}

impl Upstream {
    pub fn new(
        client: Client,
        scratch: ScratchStore,
        earlier: &[Transfer],
        layouts: Layouts,
        lookaside: Arc<Lookaside>,
        observer: &'static dyn Observer,
    ) -> Self {
        Self {
            web: client.options().web(),
            observer,
            client,
            scratch,
            earlier: Overlay(earlier.iter().map(|content| content.store.clone()).collect()),
            earlier_attachments: earlier.iter().flat_map(|content| attachments::by_subject(&content.lock)).collect(),
            layouts,
            lost_layers: BTreeSet::new(),
            lookaside,
            tags: Memo::default(),
            manifests: Memo::default(),
            trees: Memo::default(),
            blobs: Memo::default(),
        }
    }

    /// All metadata blobs fetched so far, those of earlier transfers, and all that the layouts hold.
    pub fn store(&self) -> Arc<dyn Store> {
        Arc::new(Overlay(vec![
            Arc::new(self.scratch.clone()),
            Arc::new(self.earlier.clone()),
            Arc::new(self.layouts.store()),
        ]))
    }

    /// Of an index, only the children for `platforms` are taken; all, if there are none.
    pub async fn pin(&self, image: &Reference, platforms: &[Platform]) -> Fetched<Pinned> {
        let digest = self.resolve(image).await?;
        Ok(Pinned { digest, tree: self.tree(image.bare().with_digest(digest), platforms, 0).await? })
    }

    pub async fn resolve(&self, image: &Reference) -> Fetched<Digest> {
        if let Some(digest) = image.digest() {
            return Ok(digest);
        }
        let fetch = || async {
            let manifest = self.client.manifest(image).await?;
            self.keep_manifest(image, &manifest).await.map(|()| manifest.digest())
        };
        self.tags.get(image.clone().or_latest(), fetch).await
    }

    pub async fn manifest(&self, repository: &Reference, digest: Digest) -> Fetched<Manifest> {
        if let Ok(manifest) = self.earlier.manifest(&digest) {
            return Ok(manifest);
        }
        if is_in_layout(repository) {
            return self.layouts.manifest(&digest);
        }
        if is_made_up(repository.host()) {
            return self.scratch.manifest(&digest).map_err(|error| self.scratch_failed(error));
        }
        let name = repository.bare().with_digest(digest);
        let fetch = || async { self.write(&digest, self.client.manifest(&name).await?.bytes()) };
        self.manifests.get(name.clone(), fetch).await?;
        self.scratch.manifest(&digest).map_err(|error| self.scratch_failed(error))
    }

    async fn keep_manifest(&self, repository: &Reference, manifest: &Manifest) -> Fetched<()> {
        let name = repository.bare().with_digest(manifest.digest());
        self.manifests.get(name, || async { self.write(&manifest.digest(), manifest.bytes()) }).await
    }

    /// Fetches a blob as a metadata blob.
    pub async fn metadata_blob(&self, repository: &Reference, blob: &Descriptor) -> Fetched<()> {
        let Descriptor { digest, size, .. } = blob;
        if *size > MAX_METADATA_BLOB_BYTES {
            let cause =
                format!("{} has {}, over the limit of {}", digest.short(), Size(*size), Size(MAX_METADATA_BLOB_BYTES));
            return Err(Error::new(ErrorKind::Refused, cause).into());
        }
        let fetch = || async {
            if self.scratch.contains(digest) || self.earlier.bytes(digest, *size).is_ok() {
                return Ok(());
            }
            if is_in_layout(repository) {
                return self.layouts.check(blob);
            }
            let mut refetches = 0..REFETCHES;
            loop {
                match self.download(repository, digest, *size).await {
                    Err(fault) if fault.error.kind() == ErrorKind::Corrupt && refetches.next().is_some() => {}
                    outcome => return outcome,
                }
            }
        };
        self.blobs.get(repository.bare().with_digest(*digest), fetch).await
    }

    async fn download(&self, repository: &Reference, digest: &Digest, size: u64) -> Fetched<()> {
        if size <= MAX_PACKED_BYTES {
            let mut content = Vec::new();
            self.receive(repository, digest, size, &mut content).await?;
            return self.write(digest, &content);
        }
        let mut file = self.scratch.files.stage().map_err(|error| self.scratch_failed(error.kind()))?;
        self.receive(repository, digest, size, &mut file).await?;
        self.scratch.files.commit(file, digest).map_err(|error| self.scratch_failed(error.kind()))
    }

    async fn receive(&self, repository: &Reference, digest: &Digest, size: u64, into: &mut impl Write) -> Fetched<()> {
        let mut body = self.client.blob(repository, digest, Some(size), 0).await?;
        let mut hasher = Hasher::new(digest.algorithm());
        while let Some(chunk) = body.try_next().await?.filter(|_| hasher.size() <= size) {
            hasher.update(&chunk);
            into.write_all(&chunk).map_err(|error| self.scratch_failed(error.kind()))?;
        }
        hasher.check(digest, size).map_err(|wrong| Error::new(ErrorKind::Corrupt, wrong.to_string()).into())
    }

    /// Fetches all the blobs of a pinned image as metadata blobs.
    pub async fn small_image(&self, repository: &Reference, image: &Pinned) -> Fetched<()> {
        let blobs = image.tree.blobs.iter().map(|(digest, size)| Descriptor::new("", *digest, *size));
        try_join_all(blobs.map(|blob| async move { self.metadata_blob(repository, &blob).await })).await.map(drop)
    }

    fn tree<'a>(
        &'a self,
        name: Reference,
        platforms: &'a [Platform],
        depth: usize,
    ) -> BoxFuture<'a, Fetched<Arc<Tree>>> {
        async move {
            let Some(digest) = name.digest().filter(|_| depth <= MAX_INDEX_DEPTH) else {
                return Err(too_deep());
            };
            let fetch = || async {
                // Where both fail, the missing image is the cause and the signatures' error only its echo.
                let (own, attached) =
                    join(self.own_tree(&name, digest, platforms, depth), self.attachments(&name, digest)).await;
                let mut tree = own?;
                tree.merge(&attached?);
                Ok(Arc::new(tree))
            };
            self.trees.get((name.clone(), platforms.to_vec()), fetch).await
        }
        .boxed()
    }

    async fn own_tree(&self, name: &Reference, digest: Digest, platforms: &[Platform], depth: usize) -> Fetched<Tree> {
        let manifest = self.manifest(name, digest).await?;
        let mut tree = Tree::default();
        tree.manifests.insert(digest, manifest.size());
        tree.blobs.extend(manifest.blobs().map(|blob| (blob.digest, blob.size)));
        if is_in_layout(name) {
            manifest.blobs().try_for_each(|blob| self.layouts.check(blob))?;
        } else {
            self.check_foreign_layers(name, &manifest).await?;
            self.check_lost_layers(name, &manifest).await?;
        }

        let mut wanted = wanted_children(&manifest, platforms)?;
        if platforms.is_empty() {
            let lost = self.windows_out_of_reach(name, &manifest).await;
            wanted.retain(|child, _| !lost.contains(child));
        }
        let all = manifest.children().iter().map(|child| child.digest);
        tree.absent.extend(all.filter(|digest| !wanted.contains_key(digest)));
        let below =
            join_all(wanted.keys().map(|child| self.tree(name.with_digest(*child), platforms, depth + 1))).await;
        let (mut failed, mut first_fault) = (BTreeSet::new(), None);
        for (child, below) in wanted.values().zip(below) {
            match below {
                Ok(below) => tree.merge(&below),
                Err(fault) => {
                    failed.insert(child.platform.as_ref().map_or_else(|| child.digest.short(), Platform::to_string));
                    first_fault.get_or_insert(fault);
                }
            }
        }
        first_fault.map_or(Ok(tree), |fault| Err(fault.in_part(format!("its image for {}", some_of(failed, 8)))))
    }

    /// The Windows images of an index that cannot cross for their foreign layers, if it has a Linux image too.
    async fn windows_out_of_reach(&self, name: &Reference, index: &Manifest) -> BTreeSet<Digest> {
        let of = |os: &'static str| {
            index.children().iter().filter(move |child| child.platform.as_ref().is_some_and(|it| it.os == os))
        };
        let look = async |child: &Descriptor| {
            let manifest = self.manifest(name, child.digest).await.ok()?;
            let checked = self.check_foreign_layers(name, &manifest).await;
            checked.is_err_and(|fault| fault.error.is_not_found()).then_some(child.digest)
        };
        let has_others = !is_in_layout(name) && of("linux").next().is_some();
        let looks = Vec::from_iter(of("windows").filter(|_| has_others).map(look));
        join_all(looks).await.into_iter().flatten().collect()
    }

    /// Nodes would fetch such a layer from its URL, which they cannot reach. So the registry must have it.
    async fn check_foreign_layers(&self, name: &Reference, manifest: &Manifest) -> Fetched<()> {
        for layer in manifest.layers().iter().filter(|layer| !layer.urls.is_empty()) {
            match self.client.blob(name, &layer.digest, Some(layer.size), 0).await {
                Err(error) if error.is_not_found() => {
                    let cause = format!("its layer {} is foreign: the registry does not have it", layer.digest.short());
                    return Err(Error::new(ErrorKind::NotFound, cause).with_hint("leave Windows out").into());
                }
                opened => drop(opened?),
            }
        }
        Ok(())
    }

    async fn check_lost_layers(&self, name: &Reference, manifest: &Manifest) -> Fetched<()> {
        for layer in manifest.blobs().filter(|blob| self.lost_layers.contains(&blob.digest)) {
            let opened = self.client.blob(name, &layer.digest, Some(layer.size), 0).await;
            opened
                .map(drop)
                .map_err(|error| Unavailable::from(error).in_part(format!("its layer {}", layer.digest.short())))?;
        }
        Ok(())
    }

    pub fn write(&self, digest: &Digest, content: &[u8]) -> Fetched<()> {
        self.scratch.put(digest, content).map_err(|error| self.scratch_failed(error.kind()))
    }

    /// A cause that names no file is the same for every image, so a full disk is reported once.
    fn scratch_failed(&self, cause: impl std::fmt::Display) -> Unavailable {
        let root = self.scratch.files.root();
        let folder = root.parent().unwrap_or(root);
        Error::new(ErrorKind::Storage, format!("cannot write in {}: {cause}", folder.display())).into()
    }
}

/// Whether `store` has an image that ferry built, and the manifest of the one that it was built from.
pub fn is_whole(store: &dyn Store, original: Digest, built: &ferry_archive::lock::Image) -> bool {
    let top_layer = store.image(&built.digest).ok().and_then(|image| image.layers().last().cloned());
    store.manifest(&original).is_ok() && top_layer.is_some_and(|layer| store.open(&layer.digest).is_ok())
}

pub fn is_in_layout(image: &Reference) -> bool {
    image.host() == LAYOUT_HOST
}

fn too_deep() -> Unavailable {
    Error::new(ErrorKind::Refused, format!("indexes nest over {MAX_INDEX_DEPTH} deep")).into()
}

fn wanted_children<'a>(index: &'a Manifest, platforms: &[Platform]) -> Fetched<BTreeMap<Digest, &'a Descriptor>> {
    let wanted = index.children_for(platforms);
    if wanted.is_empty() && !index.children().is_empty() {
        let offered = index.children().iter().filter_map(|child| child.platform.as_ref()).filter(|p| !p.is_unknown());
        let cause = format!("it has no image for {}, only for {}", some_of(platforms, 8), some_of(offered, 8));
        return Err(Error::new(ErrorKind::NotFound, cause)
            .with_hint("add one of those to `platforms`, or with `--platform`")
            .into());
    }
    Ok(wanted)
}
