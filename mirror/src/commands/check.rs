//! `ferry check`: what a registry will take, found out before a transfer is made for it.

use ferry_report::{Exit, Failure, next, print, print_json};
use ferry_site::Destination;
use ferry_site::import::preflight;
use ferry_site::probe::{Abilities, probe};

use crate::options::RegistryArgs;

#[derive(clap::Args)]
#[group(id = "check")]
#[command(after_help = "Example:\n  ferry check docker://registry.inside/mirror")]
pub struct Args {
    /// The registry, and the path below which images would land
    #[arg(value_name = "docker://HOST/PREFIX")]
    destination: Destination,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let (client, destination) = (args.registry.destination()?, &args.destination);
    let abilities = probe(&client, destination).await?;
    if args.json { print_json(&abilities) } else { print(describe(&abilities)) }?;
    let depth = abilities.max_nested_paths.map(|depth| format!(" --max-nested-paths {depth}")).unwrap_or_default();
    next(format_args!("ferry import DIR docker://{destination} --key ferry.pub{depth}{}", args.registry.flags()));
    Ok(Exit::Done)
}

fn describe(abilities: &Abilities) -> String {
    let depth = abilities
        .max_nested_paths
        .map(|depth| format!("at most {depth} components; import with --max-nested-paths {depth}"));
    let sparse = format!("no; {}", preflight::SPARSE_HINT);
    let rows = [
        ("verified TLS", !abilities.insecure, "no; the cluster must be told that this registry is insecure"),
        ("push", abilities.push, "no"),
        ("deep paths", depth.is_none(), depth.as_deref().unwrap_or_default()),
        (
            "Docker images",
            abilities.docker_media_types,
            "no; most operators need them. For zot, add `docker2s2` to http.compat",
        ),
        ("referrers API", abilities.referrers, "no; ferry keeps the fallback tags, which cosign and oras read"),
        ("sparse indexes", abilities.sparse_indexes, &sparse),
        ("delete", abilities.delete, "no; only `ferry prune` needs it"),
    ];
    let line = |(what, yes, otherwise)| format!("\n  {what:<16}{}", if yes { "yes" } else { otherwise });
    abilities.destination.clone() + &String::from_iter(rows.map(line))
}
