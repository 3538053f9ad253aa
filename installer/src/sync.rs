//! Blocking work, locks and futures side by side.

use std::sync::{Mutex, MutexGuard, PoisonError};

use futures::{StreamExt, stream};




/// How many requests one Extension has under way.
const PARALLEL: usize = 8;


/// Awaits a few futures at a time, and keeps their order.
pub async fn each<F: Future>(futures: Vec<F>) -> Vec<F::Output> {
    stream::iter(futures).buffered(PARALLEL).collect().await
}

/// Runs synchronous work without holding up the watches.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // Cancelled: the runtime is shutting down, and drops this future next.
        Err(_) => std::future::pending().await,
    }
}

/// What the installer keeps behind a lock is valid after each single change, so a panic elsewhere leaves it usable.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

