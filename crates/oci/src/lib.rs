//! OCI references, digests, manifests, layers and image building. Synchronous, and uses no network.

pub mod build;
pub mod carrier;
mod config;
mod digest;
pub mod files;
mod hash;
pub mod layers;
mod manifest;
pub mod media_type;
mod pack;
mod platform;
mod reference;
pub mod stand_in;
mod store;

pub use config::{ImageConfig, QUAY_EXPIRY_LABEL};
pub use digest::{Algorithm, Digest, DigestError};
pub use hash::{Hasher, Mismatch, VerifyingReader, VerifyingWriter, hash};
pub use manifest::{Descriptor, MAX_MANIFEST_BYTES, Manifest, ManifestError};
pub use pack::Pack;
pub use platform::{Platform, PlatformError};
pub use reference::{Reference, ReferenceError, is_host, is_repository, is_tag, repository_part};
pub use store::{DirStore, MAX_INDEX_DEPTH, MemoryStore, Overlay, Store, StoreError};
