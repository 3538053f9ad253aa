//! Patches between layers, which rebuild the same compressed bytes. Synchronous, and uses no network.
//!
//! A patch describes a blob's unpacked content as copies from older blobs, and its deflate streams as corrections to
//! a prediction. `docs/patch-format.md` is the specification.

mod base;
mod content;
mod corrections;
mod deflate;
mod error;
mod frame;
mod huffman;
mod index;
mod inflate;
mod limits;
mod make;
mod matcher;
mod predict;
mod rebuild;
mod record;
mod sketch;
mod wire;

pub use base::Base;
pub use error::{MakeError, PatchError};
pub use limits::*;
pub use make::make;
pub use rebuild::{Summary, inspect, rebuild};
pub use sketch::Sketch;
