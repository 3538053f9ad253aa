//! Building images without a container engine. The same input always gives the same digests.

mod empty;
mod executable;
mod image;
mod layer;
mod stored_gzip;

pub use empty::empty_image;
pub use executable::{ExecutableLayer, executable_layer};
pub use image::{Image, ImageBuilder, canonical_json, index, manifest};
pub use layer::{Layer, LayerBuilder};
