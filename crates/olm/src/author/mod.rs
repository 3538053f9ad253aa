//! For those who publish operators: checking a bundle, packing it as an image, and putting bundles into a catalog.

mod entry;
mod image;
mod insert;
mod lint;
mod template;

pub use entry::Entry;
pub(crate) use entry::properties;
pub use image::{bundle_image, catalog_image};
pub use insert::extend;
pub use lint::validate;
pub use template::Template;
