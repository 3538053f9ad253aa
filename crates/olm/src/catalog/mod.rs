//! File-based catalogs: the model, and reading, validating and writing it.
//!
//! A [`Catalog`] holds what selection and resolution need, a few kilobytes a bundle. The blobs themselves, with their
//! bulky properties, go where [`Keep`] says. Loading fails only when the source cannot be read; whatever is wrong
//! inside it becomes a [`Fault`] of the package concerned, and the other packages stay usable.

mod assemble;
mod blob;
mod bundle;
mod dependency;
mod fault;
mod folder;
mod graph;
mod image;
mod json;
mod load;
mod metadata;
mod model;
mod query;
mod rebuild;
mod spool;
mod stream;
mod validate;
mod write;

pub use bundle::{Bundle, BundleId, Property, RelatedImage};
pub use dependency::{Dependency, Gvk};
pub use fault::{Fault, FaultKind, Location};
pub use graph::{Edge, Graph};
pub use image::{CONFIGS_LABEL, CatalogImage};
pub use load::LoadError;
pub use metadata::Summary;
pub use model::{Catalog, Channel, Deprecations, Entry, Package};
pub use query::Query;
pub use rebuild::{MirroredImage, SOURCE_DIGEST_ANNOTATION};
pub use spool::{Keep, Raw};
pub use write::{CONFIGS, Images, without_scheme};

pub(crate) use metadata::csv_metadata;
pub(crate) use validate::graph_faults;

/// The schema of the blob that maps each image reference of a bundle to its digest.
pub const IMAGES_SCHEMA: &str = "ferry.images";
