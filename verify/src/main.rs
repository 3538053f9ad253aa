//! Judges a ferry archive with no network.

fn main() {}
