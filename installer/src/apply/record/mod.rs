//! Where the record of an Extension is kept, and how it is found again.

pub mod copies;
pub mod recovery;
pub mod store;
