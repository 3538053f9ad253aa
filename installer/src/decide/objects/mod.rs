//! Rules about an operator's objects, and what the installer adds to those that a bundle ships.

pub mod edits;
pub mod egress;
pub mod managed;
pub mod namespace;
pub mod operator_condition;
pub mod owner;
pub mod phase;
pub mod pods;
pub mod pull_secret;
