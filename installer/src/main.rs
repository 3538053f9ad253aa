//! `ferry-installer`: installs and manages mirrored operators in a cluster.

mod api;
mod catalog;
mod cluster;
mod commands;
mod conditions;
mod controller;
mod derived;
mod extension;
#[cfg(test)]
mod formats;
mod metrics;
mod mirrors;
mod objects;
mod packages;
mod platform;
mod push_logins;
mod queue;
mod serve;
mod settings;
mod signatures;
mod tenants;

use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ferry_report::{Exit, OrFail};

/// The work is mostly waiting, and each further thread keeps memory of its own.
const THREADS: usize = 2;

fn main() -> ExitCode {
    ferry_cli::start(std::env::args_os(), |cli: commands::Cli| {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(THREADS).enable_all().build();
        let runtime = runtime.or_fail(Exit::Failed, "cannot start")?;
        let result = runtime.block_on(cli.run());
        // Blocking work that a signal abandoned must not hold up the exit.
        runtime.shutdown_background();
        result
    })
}

/// Runs synchronous work without holding up the watches.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // Cancelled: the runtime is shutting down, and drops this future next.
        Err(_) => std::future::pending().await,
    }
}

/// What the installer keeps behind a lock is valid after each single change, so a panic elsewhere leaves it usable.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
