//! `ferry resources`: writes `cluster-resources/` again, from the registry alone.

use std::path::PathBuf;

use ferry_report::{Exit, Failure, next, print, print_json, shell_word};
use ferry_site::Destination;
use ferry_site::resources::{Audience, OWN_CATALOGS};
use serde_json::json;

use crate::options::RegistryArgs;
use crate::publish;

#[derive(clap::Args)]
#[group(id = "resources")]
#[command(after_help = "Example:\n  ferry resources docker://registry.inside/mirror --out gitops")]
pub struct Args {
    /// The registry and prefix that were imported into, under the name by which clusters reach it
    #[arg(value_name = "docker://HOST/PREFIX")]
    destination: Destination,

    /// The folder in which `cluster-resources/` is written
    #[arg(long, value_name = "DIR", default_value = publish::DEFAULT_OUT)]
    out: PathBuf,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let site = publish::existing_site(&args.registry.destination()?, &args.destination).await?;
    let folder = publish::write_resources(&site, publish::is_insecure(&site).await?, &args.out, &Audience::Any)?;
    match args.json {
        true => print_json(&json!({"clusterResources": folder})),
        false => print(format_args!("cluster resources are in {}", folder.display())),
    }?;
    next(format_args!("kubectl apply -f {}", shell_word(folder.join(OWN_CATALOGS).display())));
    Ok(Exit::Done)
}
