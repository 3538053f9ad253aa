//! Everything about a set that is known before its first layer is fetched.

use std::io::Read;
use std::sync::Arc;

use ferry_oci::{Digest, Store, StoreError};

use crate::label::{SetId, Signature};
use crate::layout::{Layout, LayoutError};
use crate::lock::{Lock, MAX_LOCK_BYTES};
use crate::table::{Item, Kind, OCI_LAYOUT, Table};

/// A private key, as far as an archive needs one.
#[derive(Clone, Copy)]
pub struct Signer<'a> {
    /// The digest of the public key in DER, which the lock records.
    pub key: Digest,
    /// Signs bytes with ECDSA P-256 over SHA-256: RFC 6979, low S, DER.
    pub sign: &'a dyn Fn(&[u8]) -> Vec<u8>,
}

/// A pure function of the lock, its metadata blobs and the key.
pub struct Blueprint {
    pub(crate) layout: Arc<Layout>,
    lock: Vec<u8>,
    index: Vec<u8>,
}

impl Blueprint {
    /// The lock must have its `archive` section, and name this signer there.
    pub fn new(lock: &Lock, store: &dyn Store, signer: Option<Signer<'_>>) -> Result<Self, LayoutError> {
        let json = lock.to_json();
        if json.len() as u64 > MAX_LOCK_BYTES {
            return Err(LayoutError::TooLarge);
        }
        let (table, index) = Table::of(lock, Item::of(Kind::Lock, &json), store)?;
        if table.signer != signer.map(|signer| signer.key) {
            return Err(LayoutError::OtherSigner);
        }
        let bytes = table.to_bytes();
        let signature = signer.map(|signer| Signature::from_der((signer.sign)(&bytes)).ok_or(LayoutError::Signature));
        let layout = Arc::new(Layout::new(table, bytes, signature.transpose()?)?);
        Ok(Self { layout, lock: json, index })
    }

    pub fn set(&self) -> SetId {
        self.layout.set()
    }

    pub fn volume_count(&self) -> u32 {
        self.layout.volume_count()
    }

    /// The size of all its volumes.
    pub fn size(&self) -> u64 {
        self.layout.size()
    }

    /// The size of the lock and of the metadata blobs and tools that are kept beside it.
    pub fn lock_and_small_bytes(&self) -> u64 {
        let items =
            self.layout.items.iter().filter(|item| matches!(item.kind, Kind::Lock | Kind::Small | Kind::Tool(_)));
        items.fold(0, |total, item| total.saturating_add(item.size))
    }

    pub(crate) fn content<'a>(&'a self, item: &Item, store: &'a dyn Store) -> Result<Box<dyn Read + 'a>, StoreError> {
        Ok(match item.kind {
            Kind::Table | Kind::TableCopy => Box::new(self.layout.table.as_slice()),
            Kind::Lock | Kind::LockCopy => Box::new(self.lock.as_slice()),
            Kind::OciLayout => Box::new(OCI_LAYOUT),
            Kind::Index => Box::new(self.index.as_slice()),
            Kind::Signature => Box::new(std::io::Cursor::new(
                self.layout.signature.as_ref().map(Signature::to_file).unwrap_or_default(),
            )),
            Kind::Small | Kind::Tool(_) | Kind::Layer => store.open(&item.digest)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use ferry_oci::MemoryStore;
    use serde_json::json;

    use super::*;
    use crate::{Archive, Survey, Writer};

    /// What a check says of a well-formed set whose table was changed before it was written.
    fn judge_forged(forge: impl FnOnce(&mut Vec<Item>, &MemoryStore)) -> String {
        let (store, dir) = (MemoryStore::new(), tempfile::tempdir().unwrap());
        let layers = json!({Digest::of(b"layer").to_string(): 5});
        let lock = json!({"version": 1, "request": {}, "catalogs": [], "images": [], "layers": layers, "archive": {"volumeSize": 65536}});
        let lock: Lock = serde_json::from_value(lock).unwrap();
        let (mut table, index) = Table::of(&lock, Item::of(Kind::Lock, &lock.to_json()), &store).unwrap();
        forge(&mut table.items, &store);
        let bytes = table.to_bytes();
        let layout = Arc::new(Layout::new(table, bytes, None).unwrap());
        let blueprint = Blueprint { layout, lock: lock.to_json(), index };
        let survey = Survey::new(blueprint, dir.path(), &Default::default(), &|_| ()).unwrap();
        let writer = Writer::begin(survey, &store).unwrap();
        for layer in writer.wanted_layers() {
            let mut blob = writer.layer(&layer.digest, 0).unwrap();
            blob.write(b"layer").and_then(|()| blob.finish()).unwrap();
        }
        writer.finish(&store).unwrap();
        let report = Archive::open(&[dir.path().to_owned()]).unwrap().check_all_but_layers();
        report.findings.iter().flat_map(|finding| finding.causes.clone()).collect()
    }

    #[test]
    fn a_table_holds_what_its_lock_names_and_no_more() {
        assert_eq!(judge_forged(|_, _| ()), "");
        assert_eq!(judge_forged(|items, _| drop(items.pop())), format!("it lacks {}", Digest::of(b"layer")));
        let stowaway = |items: &mut Vec<Item>, store: &MemoryStore| {
            items.push(Item { kind: Kind::Small, digest: store.add("stowaway"), size: 8 });
        };
        assert_eq!(judge_forged(stowaway), "it holds other content");
    }
}
