//! When to try again.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use crate::error::Retry;
use crate::{Error, Result};

/// A server that asks for a longer wait has cut us off, and the user should hear that now.
pub const LONGEST_WAIT: Duration = Duration::from_secs(120);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// Ends a loop of repeats that do not count, should a server keep giving cause for them.
const MAX_FREE_REPEATS: u32 = 40;

/// The tries of one operation.
#[derive(Clone)]
pub struct Backoff {
    retries: u32,
    delay: Duration,
    failures: u32,
    free_repeats: u32,
}

impl Backoff {
    pub fn new(retries: u32, delay: Duration) -> Self {
        Self { retries, delay, failures: 0, free_repeats: 0 }
    }

    /// Starts counting anew, after progress.
    pub fn reset(&mut self) {
        (self.failures, self.free_repeats) = (0, 0);
    }

    /// Waits until the next try, or returns `error` as final so that no outer loop repeats it.
    pub async fn after(&mut self, error: Error) -> Result<()> {
        match error.retry() {
            Retry::Now if self.free_repeats < MAX_FREE_REPEATS => self.free_repeats += 1,
            Retry::After(wait) if self.failures < self.retries && wait <= LONGEST_WAIT => {
                let delay = self.delay.saturating_mul(1 << self.failures.min(16)).min(LONGEST_DELAY.max(self.delay));
                // Requests that failed together should not come back together.
                let jitter = 0.75 + (RandomState::new().hash_one(()) % 500) as f64 / 1000.0;
                self.failures += 1;
                tokio::time::sleep(wait.max(delay.mul_f64(jitter))).await;
            }
            _ => return Err(error.with_retry(Retry::Never)),
        }
        Ok(())
    }

    pub async fn run<T, F: Future<Output = Result<T>>>(mut self, mut attempt: impl FnMut() -> F) -> Result<T> {
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => self.after(error).await?,
            }
        }
    }
}
