//! The signed lock of the transfer that an archive was exported from.
//!
//! A signature covers a table, and a full archive of a delta's content has another. But the signed lock pins all
//! content by digest, so it proves any archive that has the same content and nothing else.

use bytes::Bytes;
use ferry_oci::{Digest, Store};

use crate::lock::{Lock, MAX_LOCK_BYTES};
use crate::{Archive, Signed};

pub struct OriginalLock {
    pub lock: Bytes,
    /// A direct mirror has none, and signs the lock itself.
    pub table: Option<Bytes>,
    pub signature: Bytes,
}

impl OriginalLock {
    /// Its lock, table and signature under `tools/`.
    pub const FILES: [&str; 3] = ["original.lock", "original.table", "original.sig"];

    /// `None` unless it has the archive's very content, and the archive carries no other tool, which it would not cover.
    pub fn of(archive: &Archive) -> Option<Self> {
        let tools = &archive.lock().archive.as_ref()?.tools;
        if !tools.keys().all(|name| Self::FILES.contains(&name.as_str())) {
            return None;
        }
        let read = |name| tools.get(name).map(|tool| archive.bytes(&tool.digest, MAX_LOCK_BYTES)).transpose().ok();
        let [lock, table, signature] = Self::FILES.map(read);
        let original = Self { lock: lock??, table: table?, signature: signature?? };
        let is_same = Lock::parse(&original.lock).ok()?.content_id() == archive.lock().content_id();
        (is_same && original.table.as_ref().is_none_or(|table| names_lock(table, &original.lock))).then_some(original)
    }

    pub fn signed(&self) -> Signed<'_> {
        Signed { bytes: self.table.as_ref().unwrap_or(&self.lock), signature: &self.signature }
    }
}

/// Whether `table` is that of a set with this lock.
pub fn names_lock(table: &[u8], lock: &[u8]) -> bool {
    let entry = format!("file {} {} ferry/lock.json", Digest::of(lock), lock.len());
    table.split(|byte| *byte == b'\n').any(|line| line == entry.as_bytes())
}
