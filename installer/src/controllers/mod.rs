//! The controllers. Each owns its state, and [`manager`] hands it what it reads of the others.

pub mod catalog;
mod extension;
pub mod manager;
pub mod metrics;
mod package;
mod peers;
mod platform;
mod runner;
mod subscriptions;
mod tenant;
