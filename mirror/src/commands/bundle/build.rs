//! `ferry bundle build`.

use std::path::PathBuf;
use std::sync::Arc;

use ferry_oci::{Digest, DirStore, Reference};
use ferry_olm::author;
use ferry_olm::facts::Cluster;
use ferry_registry::Client;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, emit, print, print_json};
use serde_json::json;

use super::source::{Location, fetch};
use crate::options::RegistryArgs;

const FORCE_HINT: &str = "give another tag, or replace it with --force";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry bundle build ./bundle docker://registry.example/acme/demo-bundle:1.0.0")]
pub struct Args {
    /// A folder with manifests/ and metadata/
    #[arg(value_name = "BUNDLE")]
    folder: PathBuf,
    /// Where to push it; with no tag, its version is the tag
    #[arg(value_name = "docker://IMAGE")]
    destination: Location,
    /// Move the tag even if it names something other than a bundle of this package
    #[arg(long)]
    force: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(Args { folder, destination, force, json, registry }: Args) -> Result<Exit, Failure> {
    let Location::Image(destination) = destination else {
        return Err(Failure::message(Exit::Usage, "the destination is not an image")
            .hint("write it as docker://HOST/REPOSITORY[:TAG]"));
    };
    let bundle = super::source::read(&Location::Path(folder.clone()), &registry).await?;
    emit(&Failure::if_errors(Exit::Invalid, author::validate(&bundle, &Cluster::default()))?);
    let version = bundle.csv.as_ref().map_or("latest".to_owned(), |csv| csv.version().replace('+', "_"));
    let (destination, client) = (tagged(&destination, &version)?, registry.destination()?);
    if !force && let Some(existing) = existing(&client, &destination).await? {
        match fetch(&client, &existing).await {
            Ok((held, _)) if held.package == bundle.package => {}
            Ok((held, _)) => return Err(occupied(&destination, format!("it is the bundle `{}`", held.name()))),
            Err(Failure { exit: Exit::Invalid, .. }) => return Err(occupied(&destination, "it is no bundle")),
            Err(failure) => return Err(failure.hint(FORCE_HINT)),
        }
    }
    let pushed = push(&client, &destination, move |store| author::bundle_image(&folder, &bundle, store)).await?;
    if json { print_json(&json!({"image": pushed, "digest": pushed.digest()})) } else { print(&pushed) }?;
    ferry_report::next(format_args!(
        "ferry catalog build docker://{pushed} --out ./catalog{}",
        registry.flags_to_read_back()
    ));
    Ok(Exit::Done)
}

pub fn tagged(destination: &Reference, default_tag: &str) -> Result<Reference, Failure> {
    if destination.digest().is_some() {
        return Err(Failure::message(Exit::Usage, "an image cannot be pushed to a digest").hint("give a tag, or none"));
    }
    let tag = destination.tag().unwrap_or(default_tag);
    destination.with_tag(tag).or_fail(Exit::Usage, format_args!("`{tag}` cannot be a tag; give one"))
}

/// What a push to `destination` would replace, by digest.
pub async fn existing(client: &Client, destination: &Reference) -> Result<Option<Reference>, Failure> {
    // To a mere reader, some registries say "denied" of a repository that does not exist yet.
    let resolve = async || client.repository(destination)?.for_push().resolve_tag(&destination.selector()).await;
    let digest = resolve().await.map_err(|error| cannot_push(destination, &error))?;
    Ok(digest.map(|digest| destination.bare().with_digest(digest)))
}

pub fn occupied(destination: &Reference, why: impl Into<String>) -> Failure {
    let finding = Finding::error(Code::DestinationOccupied, format!("`{destination}` exists, and would be lost"));
    Failure::new(Exit::Usage, finding.cause(why).hint(FORCE_HINT))
}

fn cannot_push(destination: &Reference, error: &ferry_registry::Error) -> Failure {
    Failure::new(Exit::Failed, error.finding(format!("cannot push {destination}")))
}

/// Builds an image in a temporary folder and pushes it. The result has its tag and digest.
pub async fn push(
    client: &Client,
    destination: &Reference,
    build: impl FnOnce(&DirStore) -> Result<Digest, Finding> + Send + 'static,
) -> Result<Reference, Failure> {
    let scratch = tempfile::tempdir().or_fail(Exit::Failed, "cannot make a temporary folder")?;
    let store = Arc::new(DirStore::new(scratch.path()));
    let building = store.clone();
    let digest = ferry_registry::blocking(move || build(&building))
        .await
        .map_err(|finding| Failure::new(Exit::Failed, finding))?;
    client.push(store, &digest, destination).await.map_err(|error| cannot_push(destination, &error))?;
    Ok(destination.with_digest(digest))
}
