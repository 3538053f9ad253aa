//! From what was observed and the time, to actions and status. Nothing here does I/O or reads a clock.

pub mod approval;
pub mod arrivals;
pub mod catalog_status;
pub mod catalogs;
pub mod causes;
pub mod decision;
pub mod dependencies;
pub mod forecast;
pub mod health;
mod joint;
pub mod mirrors;
pub mod nodes;
pub mod objects;
mod offer;
pub mod olm;
pub mod operands;
pub mod packages;
pub mod platform;
mod prospects;
pub mod record;
pub mod recovery;
mod relations;
pub mod repair;

pub mod simulation;
pub mod snapshot;
pub mod solution;
pub mod spec;
pub mod status;
mod step;
pub mod takeover;
pub mod tenants;
#[cfg(test)]
mod tests;
pub mod timing;
mod updates;
pub mod view;
