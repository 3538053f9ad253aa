//! Tests of `ferry-olm` through its public interface.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod author;
mod bundles;
mod catalog;
mod crd_safety;
mod images;
mod made_up;
mod manifests;
mod patches;
mod powers;
mod render;
mod render_corpus;
mod yaml;
