//! `ferry bundle`: commands over one operator bundle, in a folder or in a registry.

pub mod build;
mod check_upgrade;
mod images;
mod render;
pub mod source;
mod validate;

use ferry_report::{Exit, Failure};

#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  ferry bundle validate ./bundle")]
pub enum Command {
    /// Report everything that is wrong with a bundle
    Validate(validate::Args),
    /// List the images that a bundle names, and where
    Images(images::Args),
    /// Print the objects that install a bundle
    Render(render::Args),
    /// Pack a bundle folder as an image, and push it
    Build(build::Args),
    /// Check that the CRDs of one version can safely replace those of another
    CheckUpgrade(check_upgrade::Args),
}

pub async fn run(command: Command) -> Result<Exit, Failure> {
    match command {
        Command::Validate(args) => validate::run(args).await,
        Command::Images(args) => images::run(args).await,
        Command::Render(args) => render::run(args).await,
        Command::Build(args) => build::run(args).await,
        Command::CheckUpgrade(args) => check_upgrade::run(args).await,
    }
}
