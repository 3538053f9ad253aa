//! Changes CRDs without harm to their resources.

mod harm;
mod migration;
pub mod options;
pub mod transition;
