//! Fetches bundles, and keeps a copy of each installed one so that a repair needs no registry.

use std::collections::{HashMap};
use std::fs::{File};
use std::io::{self, Cursor, Read, Write};
use std::os::unix::fs::{FileExt};
use std::sync::{Arc, Mutex};

use ferry_oci::{Digest, MAX_MANIFEST_BYTES, Reference, Store, StoreError};
use ferry_olm::bundle::{self, Bundle};
use ferry_report::{Code};
use tokio::sync::{Semaphore};

use crate::api::{self, Access, Problem, Reason, Revision};
use crate::cluster::{Cluster};
use crate::decide::{mirrors, record};
use crate::sync::{blocking, locked};
use super::settings::{Registries, Settings, registry_problem};







/// A larger bundle image is read as a stream, and not kept.
const MOST_BYTES: u64 = 16 << 20;

/// A bundle image in a file with no name, which takes no memory and goes with the process.
pub struct CachedImage {
    file: File,
    /// The offset and the length of each manifest and blob.
    places: HashMap<Digest, (u64, usize)>,
}

impl Store for CachedImage {
    fn open(&self, digest: &Digest) -> Result<Box<dyn Read + Send + '_>, StoreError> {
        let (offset, length) = *self.places.get(digest).ok_or(StoreError::Missing(*digest))?;
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset).map_err(|error| StoreError::Unreadable(*digest, error))?;
        Ok(Box::new(Cursor::new(bytes)))
    }
}

impl CachedImage {
    /// `None` if the image is too large, or there is no room for it.
    fn copy(source: &dyn Store, digest: &Digest) -> Result<Option<Self>, StoreError> {
        let (top, image) = (source.manifest(digest)?, source.image(digest)?);
        let is_nested = top.preferred_child().is_some_and(|child| child.digest != image.digest());
        let size = image.blobs().fold(0_u64, |sum, blob| sum.saturating_add(blob.size));
        let (Ok(file), false) = (tempfile::tempfile(), is_nested || size > MOST_BYTES) else { return Ok(None) };
        let mut kept = Self { file, places: HashMap::new() };
        let manifests = [(*digest, MAX_MANIFEST_BYTES), (image.digest(), MAX_MANIFEST_BYTES)];
        for (part, limit) in manifests.into_iter().chain(image.blobs().map(|blob| (blob.digest, blob.size))) {
            if !kept.places.contains_key(&part) && kept.append(part, &source.bytes(&part, limit)?).is_err() {
                return Ok(None);
            }
        }
        Ok(Some(kept))
    }

    fn append(&mut self, digest: Digest, bytes: &[u8]) -> io::Result<()> {
        self.places.insert(digest, (self.file.metadata()?.len(), bytes.len()));
        self.file.write_all(bytes)
    }
}

pub struct Fetched {
    /// What the image's name stands for.
    pub digest: Digest,
    pub bundle: Bundle,
    pub copy: Option<Arc<CachedImage>>,
}

async fn fetch(registries: &Registries, image: &Reference) -> Result<Fetched, Vec<Problem>> {
    let digest = match image.digest() {
        Some(digest) => digest,
        None => registries.client(image).resolve(image).await.map_err(|error| registry_problem(image, &error))?,
    };
    let store = registries.store(&image.with_digest(digest)).await?;
    blocking(move || {
        // What keeps the copy from being made is met again, and put into words, by reading the source.
        let copy = CachedImage::copy(&store, &digest).ok().flatten().map(Arc::new);
        let bundle = copy.as_ref().map_or_else(|| read(&store, &digest), |copy| read(&**copy, &digest))?;
        Ok(Fetched { digest, bundle, copy })
    })
    .await
}

/// The version that `spec.bundle` stands for. `namespace` is the installer's own.
pub async fn revision_of_image(
    cluster: &Cluster,
    namespace: &str,
    extension: &str,
    image: &str,
) -> Result<Revision, Vec<Problem>> {
    let settings = Settings::read(cluster, namespace, &Access::default()).await?;
    let access = settings.default_access();
    let image = mirrors::parse(image)?;
    let fetched = fetch(&settings.registries()?, &mirrors::require(&access.mirrors, &image)?).await?;
    let revision = record::of_bundle(extension, &fetched.bundle, &image.with_digest(fetched.digest).to_string());
    Ok(Revision { access, ..revision.map_err(|faults| api::problems(&Reason::BundleInvalid, &faults))? })
}

fn read(store: &dyn Store, digest: &Digest) -> Result<Bundle, Vec<Problem>> {
    Bundle::read_image(store, digest).map_err(|faults| {
        let is_unread = faults.iter().any(|fault| fault.code == Code::BundleUnreadable);
        api::problems(if is_unread { &Reason::RegistryError } else { &Reason::BundleInvalid }, &faults)
    })
}

/// The bundle that each Extension has installed. `None` while it is being copied, or if it cannot be kept.
type Cache = Mutex<HashMap<String, (Digest, Option<Arc<CachedImage>>)>>;

#[derive(Default)]
pub struct Bundles(Arc<Cache>);

impl Bundles {
    pub async fn read(
        &self,
        extension: &str,
        registries: &Registries,
        image: &Reference,
    ) -> Result<Fetched, Vec<Problem>> {
        let kept = locked(&self.0).get(extension).filter(|(digest, _)| image.digest() == Some(*digest)).cloned();
        if let Some((digest, Some(copy))) = kept {
            let source = copy.clone();
            if let Ok(bundle) = blocking(move || read(&*source, &digest)).await {
                return Ok(Fetched { digest, bundle, copy: Some(copy) });
            }
        }
        fetch(registries, image).await
    }

    pub fn keep(&self, extension: &str, digest: Digest, copy: Option<Arc<CachedImage>>) {
        locked(&self.0).insert(extension.to_owned(), (digest, copy));
    }

    pub fn forget(&self, extension: &str) {
        locked(&self.0).remove(extension);
    }

    /// Makes the copy again that a restart has lost, in the background.
    pub fn restore(&self, extension: &str, settings: Settings, image: Reference) {
        static ONE_AT_A_TIME: Semaphore = Semaphore::const_new(1);
        let Some(digest) = image.digest().filter(|_| !locked(&self.0).contains_key(extension)) else { return };
        self.keep(extension, digest, None);
        let (copies, extension) = (self.0.clone(), extension.to_owned());
        tokio::spawn(async move {
            let _turn = ONE_AT_A_TIME.acquire().await;
            let copy = async {
                let store = settings.registries().ok()?.store(&image).await.ok()?;
                blocking(move || CachedImage::copy(&store, &digest)).await.ok()
            };
            let copy = copy.await;
            let mut copies = locked(&copies);
            if copies.get(&extension).is_some_and(|(kept, copy)| *kept == digest && copy.is_none()) {
                match copy {
                    Some(copy) => copies.insert(extension, (digest, copy.map(Arc::new))),
                    // The next pass tries again.
                    None => copies.remove(&extension),
                };
            }
        });
    }
}
