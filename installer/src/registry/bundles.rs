//! Fetches bundles, and keeps a copy of each installed one so that a repair needs no registry.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use ferry_oci::{Digest, MAX_MANIFEST_BYTES, Pack, Reference, Store, StoreError};
use ferry_olm::bundle::Bundle;
use ferry_report::Code;
use tokio::sync::Semaphore;

use super::settings::{Registries, Settings};
use crate::api::{self, Access, Problem, Reason, Revision};
use crate::cluster::Cluster;
use crate::decide::{mirrors, record};
use crate::sync::{blocking, locked};

/// A larger bundle image is read as a stream, and not kept.
const MOST_BYTES: u64 = 16 << 20;

/// Copies a bundle image into a file that takes no memory and goes with the process. `None` if the image is too large,
/// or there is no room for it.
fn pack(source: &dyn Store, digest: &Digest) -> Result<Option<Pack>, StoreError> {
    let (top, image) = (source.manifest(digest)?, source.image(digest)?);
    let is_nested = top.is_index() && top.children().iter().all(|child| child.digest != image.digest());
    let size = image.blobs().fold(0_u64, |sum, blob| sum.saturating_add(blob.size));
    let (Ok(pack), false) = (Pack::within(&std::env::temp_dir()), is_nested || size > MOST_BYTES) else {
        return Ok(None);
    };
    let manifests = [(*digest, MAX_MANIFEST_BYTES), (image.digest(), MAX_MANIFEST_BYTES)];
    for (part, limit) in manifests.into_iter().chain(image.blobs().map(|blob| (blob.digest, blob.size))) {
        if !pack.contains(&part) && !pack.put(&part, &source.bytes(&part, limit)?).unwrap_or(false) {
            return Ok(None);
        }
    }
    Ok(Some(pack))
}

pub struct Fetched {
    /// What the image's name stands for.
    pub digest: Digest,
    pub bundle: Bundle,
    pub copy: Option<Arc<Pack>>,
}

async fn fetch(registries: &Registries, image: &Reference) -> Result<Fetched, Vec<Problem>> {
    let digest = match image.digest() {
        Some(digest) => digest,
        None => registries.offered(image).await?.digest,
    };
    let store = registries.store(&image.with_digest(digest)).await?;
    blocking(move || {
        // What keeps the copy from being made is met again, and put into words, by reading the source.
        let copy = pack(&store, &digest).ok().flatten().map(Arc::new);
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
type Cache = Mutex<HashMap<String, (Digest, Option<Arc<Pack>>)>>;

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

    pub fn keep(&self, extension: &str, digest: Digest, copy: Option<Arc<Pack>>) {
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
                blocking(move || pack(&store, &digest)).await.ok()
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
