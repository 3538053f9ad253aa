//! `ferry`: carries Kubernetes operators across an air gap.

mod cli;
mod commands;
mod compat;
mod keep;
mod logins;
mod options;
mod progress;
mod publish;
mod tools;

use std::process::ExitCode;

use clap::CommandFactory;
use ferry_report::{Exit, Failure, OrFail};
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::Cli;

fn main() -> ExitCode {
    let line = commands::plan::repeat_only(std::env::args_os());
    ferry_cli::start(compat::translate(&Cli::command(), line), run)
}

fn run(cli: Cli) -> Result<Exit, Failure> {
    let runtime = tokio::runtime::Runtime::new().or_fail(Exit::Failed, "cannot start")?;
    let result = runtime.block_on(until_interrupted(cli));
    // Blocking work that an interrupt abandoned must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// Dropping the command lets it clean up. It must leave the waiting to tokio, with `spawn_blocking` for long work.
async fn until_interrupted(cli: Cli) -> Result<Exit, Failure> {
    let listen = |kind| signal(kind).or_fail(Exit::Failed, "cannot listen for signals");
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let is_usual_end = cli.runs_until_stopped();
    tokio::select! {
        result = Box::pin(cli.run()) => return result,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    if is_usual_end { Ok(Exit::Interrupted) } else { Err(Failure::message(Exit::Interrupted, "interrupted")) }
}
