//! Whose an object is.

use crate::api::ObjectId;

/// The Extension that objects are applied for.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub extension: &'a str,
    pub package: &'a str,
    pub namespace: &'a str,
    /// What it has applied before.
    pub applied: &'a [&'a ObjectId],
}
