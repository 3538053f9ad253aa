#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod authoring;
mod bastion;
mod catalog;
mod charts;
mod end_to_end;
mod first_use;
mod formats;
mod import;
mod keygen;
mod later_transfers;
mod layouts;
mod lookaside;
mod manual;
mod packages;
mod plan;
mod publisher;
mod real_operators;
mod releases;
mod resume;
mod serve;
mod streams;
mod text;
mod trust;
mod trust_root;
mod update_service;
mod volumes;
