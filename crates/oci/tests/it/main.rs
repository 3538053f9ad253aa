#![allow(clippy::unwrap_used, clippy::panic)]

mod layers;
mod manifests;
mod references;
