//! `ferry plan`.

use ferry_report::{Exit, Failure};

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_args: Args) -> Result<Exit, Failure> {
    Ok(Exit::Failed)
}
