//! Carries Kubernetes operators across an air gap.

fn main() {}
