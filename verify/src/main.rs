//! `ferry-verify`: judges a ferry archive with no network.

mod blob;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use ferry_archive::Archive;
use ferry_report::{Size, count, note};

const HELP: &str = "\
Examples:
  ferry-verify /media/march --key ferry.pub
  ferry-verify /media/april --key ferry.pub --base /media/march --report april.html

Exit codes:
   0  intact, trusted, and installs
   1  the report could not be written
   2  wrong usage, or an unreadable key, policy or lock
  10  damaged or incomplete
  11  not trusted
  12  would not install";

/// Checks that a ferry archive is intact and trusted, and that it installs. Uses no network.
#[derive(Parser)]
#[command(name = "ferry-verify", version, after_help = HELP)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    archive: ferry_verify::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Check one file against a sigstore bundle
    Blob(blob::Args),
}

fn main() -> ExitCode {
    ferry_cli::start(std::env::args_os(), |cli: Cli| match &cli.command {
        Some(Command::Blob(args)) => blob::run(args),
        None => ferry_verify::run(&cli.archive, |archive: &Archive| {
            note(format_args!(
                "checking {}, {}",
                count(archive.volume_count() as usize, "volume"),
                Size(archive.size())
            ));
            |_| ()
        }),
    })
}
