//! One object to be written.

use kube::api::ObjectMeta;
use serde_json::Value;

use super::defaulted::FieldPath;
use super::guard::Replacement;
use crate::api::{Entry, EntryState, ObjectId, Sharing};

/// One object of a change.
pub struct Write {
    pub id: ObjectId,
    pub object: Value,
    /// `Claimed` if it is to be applied now, else `Waiting` or `Skipped`.
    pub state: EntryState,
    pub live: Option<ObjectMeta>,
    /// What the dry run tries, where `object` needs steps before it.
    pub trial: Option<Value>,
    /// Set if it differs from the live object in a field that cannot be changed.
    pub recreate: Option<Replacement>,
    /// The live object's defaults that it excludes.
    pub excludes: Vec<FieldPath>,
    pub sharing: Sharing,
}

impl Write {
    /// The entry that says, before the write, that this object is ours.
    pub fn claim(&self) -> Entry {
        Entry { id: self.id.clone(), state: self.state, fields: None, sharing: self.sharing.clone() }
    }
}
