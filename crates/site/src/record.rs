//! What a registry keeps of one import. It is an ordinary image, since every registry takes those.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use ferry_archive::Transfer;
use ferry_archive::lock::{Bundle, Lock, MAX_LOCK_BYTES, Place};
use ferry_oci::build::{self, ImageBuilder, Layer, LayerBuilder};
use ferry_oci::layers::{self, LayerError, Wanted};
use ferry_oci::{Descriptor, Digest, ImageConfig, Manifest, MemoryStore, Platform, Reference, Store, carrier};
use ferry_report::{Exit, Failure, OrFail};
use ferry_trust::{PublicKey, SigningKey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::artifacts::Forms;
use crate::mirror_rules::{self, Rule};
use crate::placement::Placed;
use crate::releases::Releases;
use crate::{Destination, stand_ins};

/// A ferry that reads only version 1 knows no streams and keeps no other writer out, so it must leave the site alone.
const RECORD_VERSION: u32 = 2;
pub const LOCK_FILE: &str = "lock.json";
pub const INVENTORY_FILE: &str = "inventory.jsonl.gz";
pub const ALLOW_REMOVAL: &str = "--allow-removal";
const ANNOTATION: &str = "airgap.ferry.import";
const NUMBER_ANNOTATION: &str = "airgap.ferry.import.number";
/// For the lock, the table and every manifest of an import together.
pub const MAX_RECORD_BYTES: u64 = 2 << 30;
const EVERY_FILE: Wanted<'static> =
    Wanted { folders: &[""], beside: &[], max_file_bytes: MAX_LOCK_BYTES, max_total_bytes: MAX_RECORD_BYTES };

/// The summary of an import. It is not signed: only the lock that it names is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: u32,
    pub time: jiff::Timestamp,
    /// [`Lock::content_id`].
    pub content: Digest,
    #[serde(flatten)]
    pub origin: Origin,
    pub images: usize,
    pub catalogs: Vec<RecordedCatalog>,
    pub mirrors: BTreeSet<Rule>,
    #[serde(default, skip_serializing_if = "Releases::is_empty")]
    pub releases: Releases,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_nested_paths: Option<u8>,
    /// The tags of its lock that it did not set, since they had a newer image.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub tags_left: BTreeSet<Place>,
    /// The registry refused these, so referrers that have one are in carriers.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub carried: Forms,
    /// The registry refused sparse indexes, so each has a stand-in.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stand_ins: bool,
}

/// Where an import came from, and what was checked on the way in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// The archive's set. A direct mirror has none.
    pub set: Option<String>,
    /// The digest of the key that the lock's signature was checked against, or made with.
    pub signer: Option<Digest>,
    /// The digest of the policy that judged the publishers' signatures.
    pub policy: Option<Digest>,
    /// Each `--allow-` flag that was given.
    pub allowed: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordedCatalog {
    /// The publisher's catalog.
    pub source: Reference,
    /// Below the prefix.
    pub path: String,
    pub tag: Option<String>,
    pub digest: Digest,
    pub bundles: usize,
    /// Its image has no command, so OLM must bring its own server.
    #[serde(default, rename = "filesOnly", skip_serializing_if = "std::ops::Not::not")]
    pub has_only_files: bool,
    /// An image of its bundles has a stand-in, which OLM would not find.
    #[serde(default, rename = "standIns", skip_serializing_if = "std::ops::Not::not")]
    pub has_stand_ins: bool,
}

impl RecordedCatalog {
    pub fn place(&self) -> Place {
        Place { path: self.path.clone(), tag: self.tag.clone() }
    }
}

/// A lock as it was signed.
#[derive(Clone, Debug, Default)]
pub struct SignedLock {
    pub lock: Bytes,
    /// An archive's signature is over its table, which names the lock. Without a table it is over the lock itself.
    pub table: Option<Bytes>,
    pub signature: Option<Bytes>,
}

impl SignedLock {
    pub fn new(lock: &Lock, key: Option<&SigningKey>) -> Self {
        let lock = Bytes::from(lock.to_json());
        Self { signature: key.map(|key| key.sign(&lock).into()), lock, table: None }
    }

    /// The key, of these, that signed the lock.
    pub fn signer<'a>(&self, keys: &'a [PublicKey]) -> Option<&'a PublicKey> {
        let signed = match &self.table {
            Some(table) => Some(table).filter(|table| ferry_archive::names_lock(table, &self.lock))?,
            None => &self.lock,
        };
        keys.iter().find(|key| self.signature.as_ref().is_some_and(|signature| key.verify(signed, signature)))
    }
}

/// What is stored with a record.
pub struct StoredTransfer {
    pub signed: SignedLock,
    pub lock: Arc<Lock>,
    /// Every manifest of the lock, and the publishers' catalog signatures, which no mirrored repository holds.
    pub store: Arc<MemoryStore>,
}

impl StoredTransfer {
    /// The lock with its manifests, but without its other metadata blobs.
    pub fn content(&self) -> Transfer {
        Transfer { lock: self.lock.clone(), store: self.store.clone() }
    }

    /// Reads the image in `store`.
    pub fn unpack(store: &dyn Store, image: &Manifest) -> Result<Self, Failure> {
        const WHAT: &str = "cannot read a stored lock";
        let (mut signed, kept) = (SignedLock::default(), MemoryStore::new());
        let visit = |file: layers::File<'_>| {
            let mut bytes = Vec::new();
            file.content
                .take(file.size)
                .read_to_end(&mut bytes)
                .map_err(|error| LayerError::Unreadable(image.digest(), error))?;
            match file.path {
                LOCK_FILE => signed.lock = bytes.into(),
                "table" => signed.table = Some(bytes.into()),
                "signature" => signed.signature = Some(bytes.into()),
                path => {
                    let digest = path.strip_prefix("blobs/").and_then(|name| name.replace('/', ":").parse().ok());
                    digest.into_iter().for_each(|digest| kept.insert(digest, std::mem::take(&mut bytes).into()));
                }
            }
            Ok::<_, LayerError>(())
        };
        layers::walk(store, image, EVERY_FILE, visit).or_fail(Exit::Damaged, WHAT)?;
        let lock = Lock::parse(&signed.lock).or_fail(Exit::Damaged, WHAT)?;
        Ok(Self { signed, lock: Arc::new(lock), store: Arc::new(kept) })
    }
}

impl Record {
    pub fn new(
        Transfer { lock, store }: &Transfer,
        placed: &[Placed],
        destination: &Destination,
        origin: Origin,
    ) -> Self {
        let replaced = stand_ins::replaced(placed);
        let has_stand_ins = |bundle: &Bundle| {
            bundle.image.digest().iter().chain(bundle.images.values()).any(|it| replaced.contains(it))
        };
        let has_only_files = |digest| {
            let config = store.image(digest).and_then(|image| ImageConfig::read(&**store, &image));
            let is_empty = |command: &Value| command.as_array().is_none_or(Vec::is_empty);
            config.is_ok_and(|config| ["Entrypoint", "Cmd"].iter().all(|key| is_empty(&config.json["config"][key])))
        };
        let catalogs = lock.catalogs.iter().map(|catalog| RecordedCatalog {
            source: catalog.reference.with_digest(catalog.digest),
            path: destination.path(&catalog.mirrored.path),
            tag: catalog.mirrored.tag.clone(),
            digest: catalog.mirrored.digest,
            bundles: catalog.bundles.len(),
            has_only_files: has_only_files(&catalog.mirrored.digest),
            has_stand_ins: catalog.bundles.iter().any(has_stand_ins),
        });
        let now = jiff::Timestamp::now();
        Self {
            version: RECORD_VERSION,
            time: now.round(jiff::Unit::Second).unwrap_or(now),
            content: lock.content_id(),
            origin,
            images: lock.published_images().count(),
            catalogs: catalogs.collect(),
            mirrors: mirror_rules::rules(lock, destination),
            releases: Releases::of(lock, destination),
            max_nested_paths: destination.max_depth(),
            tags_left: BTreeSet::new(),
            carried: Forms::new(),
            stand_ins: !replaced.is_empty(),
        }
    }

    /// `Ok(None)` for an image that is no record.
    pub fn of(image: &Manifest) -> Result<Option<Self>, String> {
        let Some(record) = annotation::<Self>(image, ANNOTATION, RECORD_VERSION)? else { return Ok(None) };
        match record.mirrors.iter().find(|rule| !rule.is_valid()) {
            Some(rule) => Err(format!("its mirror rule for `{}` is not valid", rule.source)),
            None => Ok(Some(record)),
        }
    }

    /// Builds the image: a layer with the lock and its manifests, and one with the site's inventory.
    pub(crate) fn pack(
        &self,
        number: u32,
        signed: &SignedLock,
        content: &Transfer,
        placed: &[Placed],
        inventory: &[u8],
    ) -> Result<(Manifest, MemoryStore), Failure> {
        const WHAT: &str = "cannot build the record of this import";
        // A lock can name a carrier too, if someone has copied one to its source by hand.
        let original = |stored: &Manifest| {
            carrier::open(stored)
                .filter(|_| content.store.manifest(&stored.digest()).is_err())
                .map_or(stored.digest(), |it| it.digest())
        };
        let mut kept: BTreeSet<Digest> = placed.iter().flat_map(|image| &image.manifests).map(original).collect();
        // An index that stands in for another follows from that one.
        let made = placed.iter().filter(|it| it.stands_for.is_some() && content.store.manifest(&it.digest).is_err());
        made.for_each(|image| _ = kept.remove(&image.digest));
        for original in content.lock.originals() {
            let manifests = original.attachment_manifests(&*content.store).or_fail(Exit::Damaged, WHAT)?;
            let blobs = manifests.iter().flat_map(Manifest::blobs).map(|blob| blob.digest);
            kept.extend(blobs.filter(|digest| !content.lock.layers.contains_key(digest)));
            kept.extend(manifests.iter().map(Manifest::digest).chain([original.digest]));
        }

        // Room for the usual case, as growing would copy tens of megabytes. What stays unused is never resident.
        let room = 2 * signed.lock.len() + signed.table.as_ref().map_or(0, Bytes::len) + 4096 * kept.len();
        let mut layer = LayerBuilder::new(Vec::with_capacity(room));
        let files = [
            (LOCK_FILE, Some(&signed.lock)),
            ("table", signed.table.as_ref()),
            ("signature", signed.signature.as_ref()),
        ];
        for (path, bytes) in files.into_iter().filter_map(|(path, bytes)| Some((path, bytes?))) {
            layer.file(path, 0o644, bytes).or_fail(Exit::Failed, WHAT)?;
        }
        for digest in kept {
            let bytes = content.store.bytes(&digest, MAX_LOCK_BYTES).or_fail(Exit::Damaged, WHAT)?;
            let path = format!("blobs/{}/{}", digest.algorithm().name(), digest.hex());
            layer.file(&path, 0o644, &bytes).or_fail(Exit::Failed, WHAT)?;
        }
        let (layer, bytes) = layer.finish().or_fail(Exit::Failed, WHAT)?;

        let json = serde_json::to_string(self).or_fail(Exit::Failed, WHAT)?;
        let store = MemoryStore::new();
        store.insert(layer.descriptor.digest, bytes.into());
        let inventory = layer_of(INVENTORY_FILE, inventory, &store).or_fail(Exit::Failed, WHAT)?;
        let image = ImageBuilder::new(Platform::new("linux", "amd64")).layer(layer).layer(inventory);
        let image = image.annotation(ANNOTATION, &json);
        // Two imports within one second must not share a manifest, or deleting one record would delete both.
        let image = image.annotation(NUMBER_ANNOTATION, &number.to_string());
        let image = image.build().or_fail(Exit::Failed, WHAT)?;
        store.add(image.config);
        Ok((image.manifest, store))
    }
}

/// The JSON in an annotation, which has a `version`. `Ok(None)` for an image without it.
pub fn annotation<T: DeserializeOwned>(image: &Manifest, key: &str, newest: u32) -> Result<Option<T>, String> {
    let Some(json) = image.annotations().get(key) else { return Ok(None) };
    let value: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
    if value["version"].as_u64().is_some_and(|version| version > newest.into()) {
        return Err(format!("it has version {}; use a newer ferry", value["version"]));
    }
    serde_json::from_value(value).map_err(|error| error.to_string())
}

/// A layer of one file, which is added to `store`.
pub fn layer_of(name: &str, content: &[u8], store: &MemoryStore) -> std::io::Result<Layer> {
    let mut layer = LayerBuilder::new(Vec::with_capacity(content.len() + content.len() / 100 + 4096));
    layer.file(name, 0o644, content)?;
    let (layer, bytes) = layer.finish()?;
    store.insert(layer.descriptor.digest, bytes.into());
    Ok(layer)
}

pub fn file_of(store: &dyn Store, image: &Manifest, name: &str) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let visit = |file: layers::File<'_>| {
        if file.path == name {
            let read = file.content.take(file.size).read_to_end(&mut bytes);
            read.map_err(|error| LayerError::Unreadable(image.digest(), error))?;
        }
        Ok::<_, LayerError>(())
    };
    layers::walk(store, image, EVERY_FILE, visit).or_fail(Exit::Damaged, format!("cannot read a stored `{name}`"))?;
    Ok(bytes)
}

/// One layer of an image, and an image that has no other.
pub fn only_layer(image: &Manifest, position: usize) -> Option<(&Descriptor, Manifest)> {
    let layer = image.layers().get(position)?;
    Some((layer, build::manifest(json!({"schemaVersion": 2, "config": image.config()?, "layers": [layer]})).ok()?))
}

/// The record `image` with the blobs of `earlier`, if that has the same lock and an inventory.
pub fn with_layers_of(image: &Manifest, earlier: &Manifest) -> Option<Manifest> {
    let mut json: Value = serde_json::from_slice(earlier.bytes()).ok()?;
    json["annotations"] = json!(image.annotations());
    let is_alike = earlier.layers().len() == image.layers().len() && earlier.layers().first() == image.layers().first();
    build::manifest(json).ok().filter(|_| is_alike)
}
