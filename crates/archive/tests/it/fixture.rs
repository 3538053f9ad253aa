//! A lock with all its content, in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use ferry_archive::lock::{self, ArchiveSettings, LOCK_VERSION, Lock};
use ferry_archive::{Archive, Signer, write_all};
use ferry_oci::{Digest, MemoryStore, Reference};
use ferry_report::Finding;
use ferry_testkit::Image;
use ferry_trust::SigningKey;
use tempfile::TempDir;

pub const SMALL_VOLUMES: u64 = 20_000;
pub const ONE_VOLUME: u64 = 1 << 30;
pub const BIG: &str = "quay.io/acme/big:1";

pub struct Transfer {
    pub lock: Lock,
    pub store: MemoryStore,
    pub key: Option<SigningKey>,
}

/// An archive in a folder of its own.
pub struct Written {
    pub dir: TempDir,
    pub volumes: Vec<PathBuf>,
}

impl Transfer {
    pub fn empty(volume_size: u64) -> Self {
        let lock = Lock {
            warnings: Default::default(),
            version: LOCK_VERSION,
            stream: lock::Stream { number: 1, ..Default::default() },
            removals: Default::default(),
            request: serde_json::json!({}),
            catalogs: Vec::new(),
            releases: Vec::new(),
            graph: None,
            charts: Vec::new(),
            files: Vec::new(),
            manifests: Vec::new(),
            images: Vec::new(),
            layers: BTreeMap::new(),
            gaps: Vec::new(),
            archive: Some(ArchiveSettings::new(volume_size)),
        };
        Self { lock, store: MemoryStore::new(), key: None }
    }

    /// Three images. With [`SMALL_VOLUMES`], the layer of [`BIG`] is split.
    pub fn usual(volume_size: u64) -> Self {
        Self::empty(volume_size)
            .with("quay.io/acme/app:1", &Image::made_up("app"))
            .with(BIG, &Image::sized("big", 50_000))
            .with("quay.io/acme/multi:1", &Image::multi_arch("multi", &["linux/amd64", "linux/arm64"]))
    }

    pub fn with(mut self, reference: &str, image: &Image) -> Self {
        image.add_to(&self.store);
        let images = image.children.iter().chain([image]);
        self.lock.layers.extend(images.flat_map(|image| image.manifest.blobs()).map(|blob| (blob.digest, blob.size)));
        let reference: Reference = reference.parse().unwrap();
        self.lock.images.push(lock::Image {
            digest: image.digest(),
            size: 0,
            reasons: Vec::new(),
            needed_by: [lock::NeededBy::AdditionalImages].into(),
            path: reference.repository().to_owned(),
            tag: reference.tag().map(str::to_owned),
            absent: BTreeSet::new(),
            attachments: Vec::new(),
            reference,
        });
        self
    }

    pub fn signed(self) -> Self {
        Self { key: Some(SigningKey::generate().unwrap()), ..self }
    }

    pub fn settings(&mut self) -> &mut ArchiveSettings {
        self.lock.archive.as_mut().unwrap()
    }

    pub fn largest_layer(&self) -> Digest {
        *self.lock.layers.iter().max_by_key(|(_, size)| **size).unwrap().0
    }

    pub fn write(&self) -> Written {
        let dir = tempfile::tempdir().unwrap();
        let volumes = self.write_to(dir.path());
        Written { dir, volumes }
    }

    pub fn write_to(&self, dir: &Path) -> Vec<PathBuf> {
        let sign = |bytes: &[u8]| self.key.as_ref().unwrap().sign(bytes);
        let signer = self.key.as_ref().map(|key| Signer { key: key.public_key().digest(), sign: &sign });
        write_all(dir, &self.lock, &self.store, signer).unwrap()
    }
}

impl Written {
    pub fn open(&self) -> Archive {
        Archive::open(&[self.dir.path().to_owned()]).unwrap()
    }

    pub fn findings(&self) -> Vec<Finding> {
        findings(&[self.dir.path().to_owned()])
    }
}

/// All that opening and checking says.
pub fn findings(places: &[PathBuf]) -> Vec<Finding> {
    Archive::open(places).map_or_else(|failure| failure.findings, |archive| archive.check(&|_| ()).findings)
}

pub fn codes(findings: &[Finding]) -> Vec<&str> {
    findings.iter().map(|finding| finding.code.as_ref()).collect()
}

pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

pub fn position(haystack: &[u8], needle: &[u8]) -> Option<usize> {
    haystack.windows(needle.len()).position(|window| window == needle)
}

/// Flips a bit where the volumes hold these bytes, and gives that volume's number.
pub fn spoil(volumes: &[PathBuf], bytes: &[u8]) -> u32 {
    let holds = |(number, path): (u32, &PathBuf)| Some((number, position(&fs::read(path).unwrap(), bytes)?));
    let (number, at) = (1..).zip(volumes).find_map(holds).unwrap();
    edit(&volumes[number as usize - 1], |bytes| bytes[at] ^= 1);
    number
}

/// Every file of a folder, by name.
pub fn snapshot(dir: &Path) -> BTreeMap<PathBuf, Digest> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.strip_prefix(dir).unwrap().to_owned(), Digest::of(&fs::read(&path).unwrap()))).collect()
}

/// Changes the text of both labels of a volume and makes their checksums fit, as damage never would.
pub fn relabel(path: &Path, change: impl Fn(&str) -> String) {
    edit(path, |bytes| {
        for start in [512, bytes.len() - 2048] {
            let slot = &mut bytes[start..start + 1024];
            let json = change(str::from_utf8(slot).unwrap().lines().next().unwrap());
            slot.copy_from_slice(
                format!("{:\n<1024}", format!("{json}\n{}", Digest::of(json.as_bytes()).hex())).as_bytes(),
            );
        }
    });
}
