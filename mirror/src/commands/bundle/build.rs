//! `ferry bundle build`.

use std::path::PathBuf;
use std::sync::Arc;

use ferry_oci::{Digest, DirStore, Reference};
use ferry_olm::author;
use ferry_olm::facts::Cluster;
use ferry_report::{Exit, Failure, Finding, OrFail, emit, print, print_json};
use serde_json::json;

use super::source::Location;
use crate::options::RegistryArgs;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry bundle build ./bundle docker://registry.example/acme/demo-bundle:1.0.0")]
pub struct Args {
    /// A folder with manifests/ and metadata/
    #[arg(value_name = "BUNDLE")]
    folder: PathBuf,
    /// Where to push it; with no tag, its version is the tag
    #[arg(value_name = "docker://IMAGE")]
    destination: Location,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(Args { folder, destination, json, registry }: Args) -> Result<Exit, Failure> {
    let Location::Image(destination) = destination else {
        return Err(Failure::message(Exit::Usage, "the destination is not an image")
            .hint("write it as docker://HOST/REPOSITORY[:TAG]"));
    };
    let bundle = super::source::read(&Location::Path(folder.clone()), &registry).await?;
    emit(&Failure::if_errors(Exit::Invalid, author::validate(&bundle, &Cluster::default()))?);
    let version = bundle.csv.as_ref().map_or("latest".to_owned(), |csv| csv.version().replace('+', "_"));
    let pushed =
        push(&destination, &version, &registry, move |store| author::bundle_image(&folder, &bundle, store)).await?;
    if json { print_json(&json!({"image": pushed, "digest": pushed.digest()})) } else { print(&pushed) }?;
    ferry_report::next(format_args!(
        "ferry catalog build docker://{pushed} --out ./catalog{}",
        registry.flags_to_read_back()
    ));
    Ok(Exit::Done)
}

/// Builds an image in a temporary folder and pushes it. The result has its tag and digest.
pub async fn push(
    destination: &Reference,
    default_tag: &str,
    registry: &RegistryArgs,
    build: impl FnOnce(&DirStore) -> Result<Digest, Finding> + Send + 'static,
) -> Result<Reference, Failure> {
    if destination.digest().is_some() {
        return Err(Failure::message(Exit::Usage, "an image cannot be pushed to a digest").hint("give a tag, or none"));
    }
    let tag = destination.tag().unwrap_or(default_tag);
    let destination =
        destination.with_tag(tag).or_fail(Exit::Usage, format_args!("`{tag}` cannot be a tag; give one"))?;
    let client = registry.destination()?;
    let scratch = tempfile::tempdir().or_fail(Exit::Failed, "cannot make a temporary folder")?;
    let store = Arc::new(DirStore::new(scratch.path()));
    let building = store.clone();
    let digest =
        crate::blocking(move || build(&building)).await.map_err(|finding| Failure::new(Exit::Failed, finding))?;
    let pushed = client.push(store, &digest, &destination).await;
    pushed.map_err(|error| Failure::new(Exit::Failed, error.finding(format!("cannot push {destination}"))))?;
    Ok(destination.with_digest(digest))
}
