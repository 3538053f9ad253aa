//! One module a command: its arguments, and `run`.

pub mod keygen;
pub mod plan;
pub mod trust_root;
