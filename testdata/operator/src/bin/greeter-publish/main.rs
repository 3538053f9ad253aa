//! Plays the operator's publisher: builds its images, bundles and catalog without a container engine, and signs them.

mod release;

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use ferry_oci::{DirStore, Store, build};
use ferry_registry::{Client, Options};
use ferry_report::{Exit, Failure, OrFail};
use ferry_trust::SigningKey;

use release::{Release, VERSIONS};

type Result<T, E = Box<dyn Error + Send + Sync>> = std::result::Result<T, E>;

/// Publishes the greeter operator as HOST/greeter/{catalog:v1,bundle:VERSION,operator:VERSION,greeter:VERSION}.
#[derive(Parser)]
struct Args {
    /// docker://HOST for a registry, or oci:DIR for an image layout
    destination: String,
    /// The newest version to publish
    #[arg(long, value_parser = VERSIONS, default_value = VERSIONS[VERSIONS.len() - 1])]
    newest: String,
    /// The registry that bundles and signatures name [default: the destination's]
    #[arg(long)]
    host: Option<String>,
    /// Signs every image with this key; its password is in COSIGN_PASSWORD
    #[arg(long)]
    key: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> ExitCode {
    ferry_report::finish(run(Args::parse()).await)
}

async fn run(args: Args) -> Result<Exit, Failure> {
    let (registry, layout) = (args.destination.strip_prefix("docker://"), args.destination.strip_prefix("oci:"));
    let host = args.host.as_deref().filter(|_| registry.or(layout).is_some()).or(registry);
    let host = host.ok_or_else(|| Failure::message(Exit::Usage, "give docker://HOST, or oci:DIR with --host"))?;
    let key = args.key.as_deref().map(SigningKey::load).transpose()?;
    let publish = async {
        let release = Release::build(host, &args.newest, key)?;
        match layout {
            Some(folder) => write_layout(&release, Path::new(folder)),
            None => push(&release, registry.unwrap_or(host)).await,
        }
    };
    publish.await.map_err(std::io::Error::other).or_fail(Exit::Failed, "cannot publish")?;
    println!("Published greeter up to {} in {host}/greeter/catalog:v1", args.newest);
    Ok(Exit::Done)
}

async fn push(release: &Release, registry: &str) -> Result<()> {
    let client = Client::new(Options::default())?;
    for (name, manifest) in &release.images {
        let destination = format!("{registry}/{}:{}", name.repository(), name.selector()).parse()?;
        client.push(Arc::clone(&release.store) as _, &manifest.digest(), &destination).await?;
    }
    Ok(())
}

fn write_layout(release: &Release, folder: &Path) -> Result<()> {
    let blobs = DirStore::new(folder);
    let mut entries = Vec::new();
    for (name, manifest) in &release.images {
        let mut entry = manifest.descriptor();
        for part in manifest.blobs().chain([&entry]).filter(|part| !blobs.contains(&part.digest)) {
            blobs.put(&part.digest, &release.store.bytes(&part.digest, part.size)?)?;
        }
        entry.annotations.insert("org.opencontainers.image.ref.name".into(), name.to_string());
        entries.push(entry);
    }
    fs::write(folder.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#)?;
    Ok(fs::write(folder.join("index.json"), build::index(&entries, &Default::default())?.bytes())?)
}
