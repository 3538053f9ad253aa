//! What a registry will take, found out before a transfer is made for it.

use ferry_archive::lock::Lock;
use ferry_oci::{Manifest, build, media_type};
use ferry_registry::{Repository, Result};
use ferry_report::Failure;
use futures::future::try_join_all;
use serde::Serialize;

use crate::artifacts::{self, Form};
use crate::import::preflight;
use crate::repositories::{self, INSTALLER_PATH, is_refusal};
use crate::{Ledger, OrExplain};

/// Paths below the prefix are tried up to this depth, which is more than real images have.
const DEEPEST: usize = 6;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Abilities {
    pub destination: String,
    /// It was reached by plain HTTP or unverified TLS.
    pub insecure: bool,
    /// If not, the ledger's repository has to be created first, and nothing else is known.
    pub push: bool,
    /// Whether it serves an image that is neither signed nor scanned.
    pub pull: bool,
    pub creates_repositories: bool,
    /// Of those that ferry needs, the ones that refuse a push.
    pub repositories_to_create: Vec<String>,
    /// The value for `--max-nested-paths`, if the registry needs one.
    pub max_nested_paths: Option<usize>,
    pub docker_media_types: bool,
    /// Whether it takes artifacts of types that it does not know, such as sigstore bundles.
    pub artifacts: bool,
    pub referrers: bool,
    pub sparse_indexes: bool,
    pub delete: bool,
}

/// With a `lock`, the repositories of its images are tried too.
pub async fn probe(ledger: Ledger, lock: Option<&Lock>) -> Result<Abilities, Failure> {
    let destination = ledger.destination.clone();
    let insecure =
        ledger.repository.is_insecure().await.or_explain(format!("cannot reach `{}`", destination.host()))?;
    let (cannot_push, what) = (format!("cannot push to `{destination}`"), format!("cannot probe `{destination}`"));
    let mut ledger = ledger.for_push().located().await.or_explain(&cannot_push)?;
    let repository = &ledger.repository.clone();
    let mut abilities = Abilities { destination: destination.to_string(), insecure, ..Abilities::default() };
    match put_probe(repository, false).await {
        Err(error) if error.has_code("NAME_UNKNOWN") => {}
        pushed => {
            abilities = try_content(repository, pushed.or_explain(cannot_push)?, abilities).await.or_explain(&what)?;
            // Where no new repository takes a push, a deep one tells nothing.
            let depth = max_depth(&ledger).await.or_explain(&what)?;
            abilities.creates_repositories =
                depth.is_none() || !repositories::must_exist_first(&ledger).await.or_explain(&what)?;
            abilities.max_nested_paths = depth.filter(|_| abilities.creates_repositories);
        }
    }
    if lock.is_some() || !abilities.creates_repositories {
        let layout = match ledger.refresh().await.is_ok() && !ledger.imports.is_empty() {
            true => ledger.laid_out()?,
            false => destination.with_max_depth(abilities.max_nested_paths.and_then(|depth| depth.try_into().ok()))?,
        };
        let paths = lock.iter().flat_map(|lock| lock.all_images()).map(|image| image.path.as_str());
        let names = paths.chain([INSTALLER_PATH]).map(|path| layout.name(path));
        let names = names.chain([Ok(repository.name().clone())]).collect::<Result<_, _>>()?;
        let refusing = repositories::refusing(&ledger, names).await.or_explain(&what)?;
        abilities.repositories_to_create = refusing.iter().map(|(name, _)| name.repository().to_owned()).collect();
    }
    Ok(abilities)
}

async fn try_content(repository: &Repository, image: Manifest, abilities: Abilities) -> Result<Abilities> {
    let docker = allowed(put_probe(repository, true).await)?;
    let bundle = Form { config: media_type::OCI_EMPTY.to_owned(), layer: ferry_trust::BUNDLE_LAYER.to_owned() };
    let mut abilities = Abilities {
        push: true,
        pull: allowed(repository.manifest(&image.digest()).await)?.is_some(),
        docker_media_types: docker.is_some(),
        artifacts: artifacts::refused(repository, [bundle].into()).await?.is_empty(),
        referrers: repository.has_referrers_api(&image.digest()).await?,
        sparse_indexes: preflight::takes_sparse_indexes(repository).await?,
        delete: true,
        ..abilities
    };
    for probe in docker.into_iter().chain([image]) {
        abilities.delete &= allowed(repository.delete_manifest(&probe.digest()).await)?.is_some();
    }
    Ok(abilities)
}

fn allowed<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if is_refusal(&error) => Ok(None),
        other => other.map(Some),
    }
}

/// Pushes an untagged, empty image.
async fn put_probe(repository: &Repository, is_docker: bool) -> Result<Manifest> {
    let (manifest, blobs) = build::empty_image(is_docker)?;
    try_join_all(blobs.map(|blob| repository.put_blob(blob))).await?;
    repository.put_manifest(&manifest, None).await?;
    Ok(manifest)
}

async fn max_depth(ledger: &Ledger) -> Result<Option<usize>> {
    let own = ledger.repository.name();
    for deeper in 1..DEEPEST {
        let Ok(name) = format!("{own}{}", "/probe".repeat(deeper)).parse() else { break };
        if !repositories::refusing(ledger, [name].into()).await?.is_empty() {
            return Ok(Some(own.repository().split('/').count() + deeper - 1));
        }
    }
    Ok(None)
}
