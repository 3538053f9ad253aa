//! A transfer made in memory, which tests can spoil in ways that the planner never would.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use ferry_archive::Signer;
use ferry_archive::lock::{self, LOCK_VERSION, Lock};
use ferry_oci::{Digest, DirStore, MemoryStore, Overlay, Reference, Store};
use ferry_olm::author::catalog_image;
use ferry_olm::catalog::{self, CatalogImage, Keep};
use ferry_testkit::{Catalog, Program, binary};
use ferry_trust::SigningKey;
use tempfile::TempDir;

pub struct Transfer {
    pub lock: Lock,
    pub store: Overlay,
    pub work: TempDir,
}

fn image(store: &dyn Store, name: &str, digest: Digest) -> lock::Image {
    let reference: Reference = name.parse().unwrap();
    lock::Image {
        size: store.manifest(&digest).unwrap().blobs().map(|blob| blob.size).sum(),
        path: reference.repository().to_owned(),
        tag: reference.tag().map(str::to_owned),
        reference,
        digest,
        reasons: Vec::new(),
        needed_by: Default::default(),
        absent: Default::default(),
        attachments: Vec::new(),
    }
}

fn listed(bundle: &catalog::Bundle) -> lock::Bundle {
    lock::Bundle {
        package: bundle.package.clone(),
        name: bundle.name.clone(),
        version: bundle.version.to_string(),
        channels: Vec::new(),
        image: bundle.image.parse().unwrap(),
        images: bundle.images.clone().unwrap(),
        reasons: Vec::new(),
        earlier: false,
    }
}

impl Transfer {
    /// The whole catalog, with its bundles' images and the images that they run, and nothing else.
    pub fn of(upstream: Catalog) -> Self {
        Self::edited(upstream, |_| ())
    }

    pub fn edited(upstream: Catalog, edit: impl FnOnce(&mut catalog::Catalog)) -> Self {
        let (upstream, work) = (upstream.build("upstream.test", "catalog:v1"), TempDir::new().unwrap());
        let (memory, built) = (Arc::new(MemoryStore::new()), DirStore::new(work.path().join("built")));
        upstream.images.values().for_each(|image| image.add_to(&memory));
        let store = Overlay(vec![memory, Arc::new(built.clone())]);
        let digests: BTreeMap<_, _> =
            upstream.images.iter().map(|(name, image)| (name.clone(), image.digest())).collect();

        let digest = digests[&upstream.catalog];
        let mut catalog = CatalogImage::read(&store, &digest, Keep::InMemory).unwrap().catalog;
        catalog.pin(|bundle| {
            Some(bundle.declared_images().filter_map(|name| Some((name.to_owned(), *digests.get(name)?))).collect())
        });
        edit(&mut catalog);
        let entry = lock::Catalog {
            reference: upstream.catalog.parse().unwrap(),
            digest,
            attachments: Vec::new(),
            mirrored: image(&store, &upstream.catalog, catalog_image(&catalog, &built).unwrap()),
            bundles: catalog.bundles().map(|bundle| listed(bundle)).collect(),
            removed: Vec::new(),
            retired: Vec::new(),
            stranded: Vec::new(),
            replaces: Default::default(),
            superseded: Vec::new(),
            falls_back: false,
        };
        let operators = upstream.operators.values().filter_map(|name| digests.get(name));
        let layers = operators.flat_map(|digest| store.manifest(digest).unwrap().layers().to_vec());
        let others = digests.iter().filter(|(name, _)| **name != upstream.catalog);
        let lock = Lock {
            releases: Vec::new(),
            graph: None,
            charts: Vec::new(),
            files: Vec::new(),
            manifests: Vec::new(),
            version: LOCK_VERSION,
            stream: lock::Stream { number: 1, ..Default::default() },
            removals: Default::default(),
            request: serde_json::json!({}),
            catalogs: vec![entry],
            images: others.map(|(name, digest)| image(&store, name, *digest)).collect(),
            layers: layers.map(|layer| (layer.digest, layer.size)).collect(),
            gaps: Vec::new(),
            warnings: Default::default(),
            archive: None,
        };
        Self { lock, store, work }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.work.path().join(name)
    }

    /// Makes a key, and writes its public half as `NAME.pub`.
    pub fn key(&self, name: &str) -> SigningKey {
        let key = SigningKey::generate().unwrap();
        std::fs::write(self.path(&format!("{name}.pub")), key.public_key().to_pem()).unwrap();
        key
    }

    /// Writes the archive into the folder `name`, and gives its volumes.
    pub fn write(&self, name: &str, key: Option<&SigningKey>) -> Vec<PathBuf> {
        let sign = |bytes: &[u8]| key.unwrap().sign(bytes);
        let signer = key.map(|key| Signer { key: key.public_key().digest(), sign: &sign });
        ferry_archive::write_all(&self.path(name), &self.lock, &self.store, signer).unwrap()
    }

    pub fn verify(&self, line: &str) -> Program {
        binary("ferry-verify").line(line).dir(&self.work)
    }
}
