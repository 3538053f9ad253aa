//! A small real operator for the demo and the tests.

fn main() {}
