//! `ferry-installer`: installs and manages mirrored operators in a cluster.

mod api;
mod catalog;
mod cluster;
mod commands;
mod conditions;
mod controller;
mod extension;
mod mirrors;
mod objects;
mod queue;
mod settings;
mod signatures;

use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use clap::Parser;
use ferry_report::{Exit, OrFail};

fn main() -> ExitCode {
    let cli = commands::Cli::parse();
    ferry_report::finish(tokio::runtime::Runtime::new().or_fail(Exit::Failed, "cannot start").and_then(|runtime| {
        let result = runtime.block_on(cli.run());
        // Blocking work that a signal abandoned must not hold up the exit.
        runtime.shutdown_background();
        result
    }))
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
