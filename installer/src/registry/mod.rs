//! Reads catalogs, bundles, digests and signatures from the mirror.

pub mod bundles;
pub mod catalog;
pub mod pins;
mod platforms;
pub mod push_logins;
pub mod settings;
pub mod signatures;
