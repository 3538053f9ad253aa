#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod bastion;
mod crossing;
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
