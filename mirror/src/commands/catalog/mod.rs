//! `ferry catalog`: looking into catalogs, on either side of the gap.

mod build;
mod graph;
pub mod list;
mod show;
pub mod source;
mod validate;

use ferry_report::{Exit, Failure};

#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  ferry catalog list docker://quay.io/operatorhubio/catalog:latest")]
pub enum Command {
    /// Report every fault of a catalog, with its file and line
    Validate(validate::Args),
    /// List packages with their channels and versions
    List(list::Args),
    /// Describe one package: channels, APIs, dependencies, install modes and examples
    Show(show::Args),
    /// Draw a package's upgrade graph
    Graph(graph::Args),
    /// Make a catalog from bundle images or opm's templates, or add them to one
    Build(build::Args),
}

pub async fn run(command: Command) -> Result<Exit, Failure> {
    match command {
        Command::Validate(args) => validate::run(args).await,
        Command::List(args) => list::run(args).await,
        Command::Show(args) => show::run(args).await,
        Command::Graph(args) => graph::run(args).await,
        Command::Build(args) => build::run(args).await,
    }
}
