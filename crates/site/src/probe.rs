//! What a registry will take, found out before a transfer is made for it.

use bytes::Bytes;
use ferry_oci::{Descriptor, Manifest, build, media_type};
use ferry_registry::{Client, Error, ErrorKind, Repository, Result};
use ferry_report::Failure;
use serde::Serialize;
use serde_json::json;

use crate::import::preflight;
use crate::{Destination, LEDGER_PATH, OrExplain};

/// Paths below the prefix are tried up to this depth, which is more than real images have.
const DEEPEST: usize = 6;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Abilities {
    pub destination: String,
    /// It was reached by plain HTTP or unverified TLS.
    pub insecure: bool,
    pub push: bool,
    /// The value for `--max-nested-paths`, if the registry needs one.
    pub max_nested_paths: Option<usize>,
    pub docker_media_types: bool,
    pub referrers: bool,
    pub sparse_indexes: bool,
    pub delete: bool,
}

pub async fn probe(client: &Client, destination: &Destination) -> Result<Abilities, Failure> {
    let repository = destination.open(client, LEDGER_PATH)?.for_push();
    let insecure = repository.is_insecure().await.or_explain(format!("cannot reach `{}`", destination.host()))?;
    let cannot_push = format!("cannot push to `{destination}`");
    let image =
        put_probe(&repository, media_type::OCI_MANIFEST, media_type::OCI_CONFIG).await.or_explain(cannot_push)?;

    let what = format!("cannot probe `{destination}`");
    let docker = allowed(put_probe(&repository, media_type::DOCKER_MANIFEST, media_type::DOCKER_CONFIG).await)
        .or_explain(&what)?;
    let mut abilities = Abilities {
        destination: destination.to_string(),
        insecure,
        push: true,
        max_nested_paths: max_depth(client, destination).await?,
        docker_media_types: docker.is_some(),
        referrers: repository.has_referrers_api(&image.digest()).await.or_explain(&what)?,
        sparse_indexes: preflight::takes_sparse_indexes(&repository).await.or_explain(&what)?,
        delete: true,
    };
    for probe in docker.into_iter().chain([image]) {
        abilities.delete &= allowed(repository.delete_manifest(&probe.digest()).await).or_explain(&what)?.is_some();
    }
    Ok(abilities)
}

/// `None` if the registry says no. A failure to answer stays an error.
fn allowed<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::Refused | ErrorKind::Denied) => Ok(None),
        other => other.map(Some),
    }
}

/// Pushes an untagged image of one empty layer.
async fn put_probe(repository: &Repository, manifest_type: &str, config_type: &str) -> Result<Manifest> {
    let (layer, bytes) = build::LayerBuilder::new(Vec::new()).finish()?;
    let rootfs = json!({"type": "layers", "diff_ids": [layer.diff_id]});
    // Quay wants a history in a Docker image's config.
    let history = [json!({"created": "1970-01-01T00:00:00Z"})];
    let config = json!({"architecture": "amd64", "os": "linux", "config": {}, "rootfs": rootfs, "history": history});
    let config = build::canonical_json(config);
    let layer_type = if manifest_type == media_type::OCI_MANIFEST {
        media_type::OCI_LAYER_GZIP
    } else {
        media_type::DOCKER_LAYER_GZIP
    };
    let manifest = build::manifest(json!({
        "schemaVersion": 2,
        "mediaType": manifest_type,
        "config": Descriptor::of(config_type, &config),
        "layers": [Descriptor::of(layer_type, &bytes)],
    }));
    let manifest = manifest.map_err(|error| Error::new(ErrorKind::Refused, error.to_string()))?;
    futures::try_join!(repository.put_blob(config), repository.put_blob(Bytes::from(bytes)))?;
    repository.put_manifest(&manifest, None).await?;
    Ok(manifest)
}

async fn max_depth(client: &Client, destination: &Destination) -> Result<Option<usize>, Failure> {
    for depth in 2..=DEEPEST {
        let repository = destination.open(client, &format!("{LEDGER_PATH}{}", "/probe".repeat(depth - 1)))?;
        if allowed(repository.check_push().await).or_explain("cannot probe the depth of paths")?.is_none() {
            return Ok(Some(repository.name().repository().split('/').count() - 1));
        }
    }
    Ok(None)
}
