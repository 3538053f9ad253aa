//! `ferry-installer`: installs and manages mirrored operators in a cluster.

mod api;
mod apply;
mod cluster;
mod commands;
mod controllers;
mod decide;
#[cfg(test)]
mod formats;
mod observe;
mod registry;
mod serve;
mod sync;

use std::process::ExitCode;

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
