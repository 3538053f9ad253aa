//! Blocking work, locks and futures side by side.

pub use ferry_http::lock as locked;
pub use ferry_registry::blocking;
use futures::{StreamExt, stream};

/// How many requests one Extension has under way.
const PARALLEL: usize = 8;

/// Awaits a few futures at a time, and keeps their order.
pub async fn each<F: Future>(futures: Vec<F>) -> Vec<F::Output> {
    stream::iter(futures).buffered(PARALLEL).collect().await
}
