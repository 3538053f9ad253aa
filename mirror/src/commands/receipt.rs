//! `ferry receipt`: what a registry has, for `ferry mirror --have`.

use ferry_report::{Exit, Failure, count, next, note, print_json};
use ferry_site::{Destination, queries};

use crate::{options::RegistryArgs, publish};

#[derive(clap::Args)]
#[group(id = "receipt")]
#[command(after_help = "Example:\n  ferry receipt docker://registry.inside/mirror > receipt.json")]
pub struct Args {
    /// The registry and prefix that were imported into
    #[arg(value_name = "docker://HOST/PREFIX")]
    destination: Destination,

    /// Changes nothing: a receipt is always JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let site = publish::site(&args.registry.destination()?, &args.destination).await?;
    let receipt = queries::receipt(&site).await?;
    let (layers, imports) = (count(receipt.layers.len(), "layer"), count(site.ledger.imports.len(), "import"));
    note(format!("{} has {layers} from {imports}", args.destination));
    print_json(&receipt)?;
    next("on the bastion, ferry mirror -c imageset.yaml --have receipt.json file://DIR");
    Ok(Exit::Done)
}
