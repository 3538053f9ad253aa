//! The `ferry.airgap/v1` API. Doc comments on these types are the texts of `kubectl explain`.

// Clippy takes the repeated keys of the printer columns for a mistake.
#![allow(clippy::duplicated_attributes)]

mod about;
mod available;
mod catalog;
pub mod conditions;
mod crds;
mod extension;
mod installation;
mod metadata;
mod object_id;
mod package;
mod problem;
mod schema;

pub use about::*;
pub use available::*;
pub use catalog::*;
pub use conditions::{Conditions, cut};
pub use crds::crds;
pub use extension::*;
pub use installation::*;
pub use metadata::*;
pub use object_id::ObjectId;
pub use package::*;
pub use problem::*;
