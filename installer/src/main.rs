//! Installs and manages mirrored operators in a cluster.

fn main() {}
