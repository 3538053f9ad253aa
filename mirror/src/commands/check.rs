//! `ferry check`: what a registry will take, found out before a transfer is made for it.

use std::path::PathBuf;

use ferry_archive::Transfer;
use ferry_report::{Exit, Failure, count, next, print, print_json};
use ferry_site::Destination;
use ferry_site::probe::{Abilities, probe};

use ferry_verify::place_parser;

use crate::options::RegistryArgs;
use crate::publish;

#[derive(clap::Args)]
#[group(id = "check")]
#[command(after_help = "Example:\n  ferry check docker://registry.inside/mirror")]
pub struct Args {
    /// The registry, and the path below which images would land
    #[arg(value_name = "docker://HOST/PREFIX")]
    destination: Destination,

    /// A lock or an archive's folder: list those of its repositories that have to be created first
    #[arg(value_name = "LOCK", value_parser = place_parser())]
    transfer: Option<PathBuf>,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let (client, destination) = (args.registry.destination()?, &args.destination);
    let lock = args.transfer.as_deref().map(Transfer::open).transpose()?.map(|transfer| transfer.lock);
    let abilities = probe(publish::ledger(&client, destination)?, lock.as_deref()).await?;
    if args.json { print_json(&abilities) } else { print(describe(&abilities)) }?;
    if !abilities.push || (lock.is_some() && !abilities.repositories_to_create.is_empty()) {
        let many = count(abilities.repositories_to_create.len(), "repository");
        return Err(Failure::message(Exit::Failed, format!("cannot push to {many} below `{destination}`"))
            .hint("create them, and run this again"));
    }
    if lock.is_none() && !abilities.creates_repositories {
        next(format_args!("ferry check docker://{destination} DIR{}", args.registry.flags()));
        return Ok(Exit::Done);
    }
    let depth = abilities.max_nested_paths.map(|depth| format!(" --max-nested-paths {depth}")).unwrap_or_default();
    next(format_args!("ferry import DIR docker://{destination} --key ferry.pub{depth}{}", args.registry.flags()));
    Ok(Exit::Done)
}

fn describe(abilities: &Abilities) -> String {
    let depth = abilities
        .max_nested_paths
        .map(|depth| format!("at most {depth} components; import with --max-nested-paths {depth}"));
    let rows = [
        ("verified TLS", !abilities.insecure, "no; the cluster must be told that this registry is insecure"),
        ("push", abilities.push, "no; create the repositories below, and run this again"),
        ("pull", abilities.pull, "no; its policy withholds an image until that is signed or scanned"),
        ("new repositories", abilities.creates_repositories, "no; each must be created before an import"),
        ("deep paths", abilities.creates_repositories && depth.is_none(), depth.as_deref().unwrap_or("not known")),
        (
            "Docker images",
            abilities.docker_media_types,
            "no; most operators need them. For zot, add `docker2s2` to http.compat",
        ),
        (
            "any artifact",
            abilities.artifacts,
            "no; ferry stores signatures as ordinary images. For Quay, see ALLOWED_OCI_ARTIFACT_TYPES",
        ),
        ("referrers API", abilities.referrers, "no; ferry keeps the fallback tags, which cosign and oras read"),
        (
            "sparse indexes",
            abilities.sparse_indexes,
            "no; --platform then works with ferry-installer and tags, but not with OLM",
        ),
        ("delete", abilities.delete, "no; only `ferry prune` needs it"),
    ];
    let line = |(what, yes, otherwise)| format!("\n  {what:<18}{}", if yes { "yes" } else { otherwise });
    let rows = rows.into_iter().take(if abilities.push { usize::MAX } else { 2 }).map(line);
    let missing = abilities.repositories_to_create.iter().map(|name| format!("\ncreate {name}"));
    abilities.destination.clone() + &String::from_iter(rows.chain(missing))
}
