#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod damage;
mod fixture;
mod media;
mod other_tools;
mod samples;
mod writing;
