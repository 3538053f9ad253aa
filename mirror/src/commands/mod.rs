//! One module a command: its arguments, and `run`.

pub mod audit;
pub mod bundle;
pub mod catalog;
pub mod check;
pub mod export;
pub mod extract;
pub mod history;
pub mod import;
pub mod init;
pub mod inspect;
pub mod keygen;
pub mod mirror;
mod next_steps;
pub mod plan;
pub mod prune;
pub mod receipt;
pub mod resources;
pub mod rewrite;
pub mod sbom;
pub mod serve;
pub mod trust_root;
pub mod verify;
