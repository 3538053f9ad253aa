//! The lock and the archive format: layout, writer and reader. Synchronous, and uses no network.
//!
//! `docs/archive.md` specifies the format. To write: [`Blueprint`], [`Survey`], [`Writer`]. To read: [`Archive`].

mod ancestors;
mod blob_reader;
mod blob_writer;
mod blueprint;
mod chain;
mod disk;
mod entry;
mod index;
mod label;
mod layout;
pub mod lock;
pub mod lock_file;
mod media;
mod open;
mod original;
mod piece;
mod reader;
mod receipt;
mod report;
mod scratch;
mod shelf;
mod survey;
mod table;
mod transfer;
mod writer;

pub use ancestors::ancestors;
pub use blob_reader::BlobReader;
pub use blob_writer::BlobWriter;
pub use blueprint::{Blueprint, Signer};
pub use chain::{Chain, on_a_core, rebuild_layer};
pub use index::annotation;
pub use label::SetId;
pub use layout::{DEFAULT_VOLUME_SIZE, LayoutError, MIN_VOLUME_SIZE};
pub use media::SET_FOLDER;
pub use original::{OriginalLock, names_lock};
pub use piece::Flaw;
pub use reader::{Archive, Signed};
pub use receipt::Receipt;
pub use report::{Damage, Report};
pub use scratch::{MAX_PACKED_BYTES, Scratch, ScratchStore, folder_near};
pub use shelf::OnBytes;
pub use survey::Survey;
pub use transfer::Transfer;
pub use writer::{WantedLayer, WriteError, Writer, write_all};
