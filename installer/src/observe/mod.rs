//! Reads from the cluster what decisions need. Nothing here writes.

pub mod drift;
pub mod finalizers;
pub mod images;
pub mod olm;
pub mod operands;
pub mod platform;
pub mod resources;
pub mod subscriptions;
pub mod workloads;
