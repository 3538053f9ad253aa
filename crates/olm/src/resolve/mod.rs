//! The resolver.

mod rule;

pub(crate) use rule::Rule;
