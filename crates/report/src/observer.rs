//! How long work tells of its progress, whoever shows it.

use std::sync::Arc;

use crate::Finding;

pub trait Observer: Sync {
    /// Begins a step that handles `total` things.
    fn items(&self, label: String, total: usize) -> Arc<dyn Step>;
    /// Begins a step that moves `total` bytes.
    fn bytes(&self, label: String, total: u64) -> Arc<dyn Step>;
    fn note(&self, line: &str);
    /// For warnings that must be seen even if the work fails later.
    fn warn(&self, warnings: &[Finding]);
}

/// It ends when it is dropped.
pub trait Step: Send + Sync {
    fn advance(&self, amount: u64);
    /// Takes back what has to be done again.
    fn go_back(&self, amount: u64);
}

/// Shows nothing.
pub struct Silent;

impl Observer for Silent {
    fn items(&self, _: String, _: usize) -> Arc<dyn Step> {
        Arc::new(Self)
    }

    fn bytes(&self, _: String, _: u64) -> Arc<dyn Step> {
        Arc::new(Self)
    }

    fn note(&self, _: &str) {}

    fn warn(&self, _: &[Finding]) {}
}

impl Step for Silent {
    fn advance(&self, _: u64) {}

    fn go_back(&self, _: u64) {}
}
