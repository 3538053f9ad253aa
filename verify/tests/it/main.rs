#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod alone;
mod archive;
mod blob;
mod installs;
mod samples;
mod transfer;
