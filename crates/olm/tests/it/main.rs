//! Tests of `ferry-olm` through its public interface.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod catalog;
mod made_up;
mod render_corpus;
mod yaml;
mod author;
mod bundles;
mod crd_safety;
mod images;
mod render;
