//! Carries actions out: checks a change whole, writes objects and records, and removes them.

pub mod account;
mod adoption;
pub mod certificates;
pub mod change;
mod crds;
mod defaulted;
pub mod derived;
mod desired;
pub mod executor;
pub mod guard;
pub mod namespace;
pub mod needs;
pub mod objects;
pub mod olm;
pub mod orphaning;
mod preflight;
pub mod record;
mod removal;
pub mod rollout;
pub mod sharing;
pub mod tenant_policies;
pub mod uninstall;
pub mod update_guard;
mod write;
