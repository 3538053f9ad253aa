//! How long work tells of its progress, whoever shows it.

use ferry_registry::{Client, CopyOptions};
use ferry_report::Finding;

pub trait Observer: Sync {
    /// Begins a step that handles `total` things.
    fn items(&self, label: String, total: usize) -> Box<dyn Step>;
    /// Begins a step that moves `total` bytes.
    fn bytes(&self, label: String, total: u64) -> Box<dyn Step>;
    fn note(&self, line: &str);
    /// For warnings that must be seen even if the work fails later.
    fn warn(&self, warnings: &[Finding]);
}

/// It ends when it is dropped.
pub trait Step: Send + Sync {
    fn advance(&self, amount: u64);
    /// Options for a copy that reports here.
    fn copy_options(&self, client: &Client) -> CopyOptions;
}
