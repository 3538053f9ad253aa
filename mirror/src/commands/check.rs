//! `ferry check`: what a registry will take, found out before a transfer is made for it.

use std::fmt;

use bytes::Bytes;
use ferry_oci::{Descriptor, Manifest, build, media_type};
use ferry_registry::{Client, Error, ErrorKind, Repository, Result};
use ferry_report::{Exit, Failure, next, print, print_json};
use ferry_site::{Destination, LEDGER_PATH, OrExplain, import::preflight};
use serde::Serialize;
use serde_json::json;

use crate::options::RegistryArgs;

/// Paths below the prefix are tried up to this depth, which is more than real images have.
const DEEPEST: usize = 6;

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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Abilities {
    destination: String,
    /// It was reached by plain HTTP or unverified TLS.
    insecure: bool,
    push: bool,
    /// The value for `--max-nested-paths`, if the registry needs one.
    max_nested_paths: Option<usize>,
    docker_media_types: bool,
    referrers: bool,
    sparse_indexes: bool,
    delete: bool,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let (client, destination) = (args.registry.destination()?, &args.destination);
    let repository = destination.open(&client, LEDGER_PATH)?.for_push();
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
        max_nested_paths: max_depth(&client, destination).await?,
        docker_media_types: docker.is_some(),
        referrers: repository.has_referrers_api(&image.digest()).await.or_explain(&what)?,
        sparse_indexes: preflight::takes_sparse_indexes(&repository).await.or_explain(&what)?,
        delete: true,
    };
    for probe in docker.into_iter().chain([image]) {
        abilities.delete &= allowed(repository.delete_manifest(&probe.digest()).await).or_explain(&what)?.is_some();
    }
    if args.json { print_json(&abilities) } else { print(&abilities) }?;
    let depth = abilities.max_nested_paths.map(|depth| format!(" --max-nested-paths {depth}")).unwrap_or_default();
    next(format_args!("ferry import DIR docker://{destination} --key ferry.pub{depth}{}", args.registry.flags()));
    Ok(Exit::Done)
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
    let config = build::canonical_json(json!({"architecture": "amd64", "os": "linux", "config": {}, "rootfs": rootfs}));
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

impl fmt::Display for Abilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let depth = self
            .max_nested_paths
            .map(|depth| format!("at most {depth} components; import with --max-nested-paths {depth}"));
        let sparse = format!("no; {}", preflight::SPARSE_HINT);
        let rows = [
            ("verified TLS", !self.insecure, "no; the cluster must be told that this registry is insecure"),
            ("push", self.push, "no"),
            ("deep paths", depth.is_none(), depth.as_deref().unwrap_or_default()),
            (
                "Docker images",
                self.docker_media_types,
                "no; most operators need them. For zot, add `docker2s2` to http.compat",
            ),
            ("referrers API", self.referrers, "no; ferry keeps the fallback tags, which cosign and oras read"),
            ("sparse indexes", self.sparse_indexes, &sparse),
            ("delete", self.delete, "no; only `ferry prune` needs it"),
        ];
        writeln!(f, "{}", self.destination)?;
        rows.into_iter()
            .try_for_each(|(what, yes, otherwise)| writeln!(f, "  {what:<16}{}", if yes { "yes" } else { otherwise }))
    }
}
