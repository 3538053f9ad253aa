#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a test fails")]

mod cosign;
mod images;
mod keyless;
mod keys;
mod openpgp;
mod policy;
mod support;
