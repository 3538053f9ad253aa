//! Which namespaces see an Extension and may create its resources.

pub mod audience;
pub mod available;
pub mod policy;
