#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod authoring;
mod bastion;
mod catalog;
mod end_to_end;
mod import;
mod keygen;
mod later_transfers;
mod plan;
mod publisher;
mod real_operators;
mod resume;
mod serve;
mod trust;
mod trust_root;
mod volumes;
