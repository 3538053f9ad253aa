//! The running executable as an image.

use std::sync::Arc;

use ferry_oci::build::{ImageBuilder, executable_layer};
use ferry_oci::{Digest, MemoryStore, Platform, Reference};
use ferry_registry::Client;
use ferry_report::{Exit, Failure, OrFail};
use serde_json::json;

use super::manifests::{NAME, USER};

/// Pushes the image to `destination`, and returns its name with its digest.
pub async fn push(client: &Client, destination: &Reference) -> Result<Reference, Failure> {
    let (store, digest) = crate::blocking(pack).await?;
    let failed =
        |error: ferry_registry::Error| Failure::new(Exit::Failed, error.finding("cannot push the installer's image"));
    client.push(Arc::new(store), &digest, destination).await.map_err(failed)?;
    Ok(destination.with_digest(digest))
}

fn pack() -> Result<(MemoryStore, Digest), Failure> {
    const FAILED: &str = "cannot pack the installer as an image";
    let program = std::env::current_exe().or_fail(Exit::Failed, FAILED)?;
    let packed = executable_layer(&program, NAME, Vec::new()).or_fail(Exit::Failed, FAILED)?;
    let store = MemoryStore::new();
    store.insert(packed.layer.descriptor.digest, packed.out.into());
    let image = ImageBuilder::new(Platform::host())
        .set("Entrypoint", json!([format!("/{NAME}")]))
        .set("Env", packed.env)
        .set("User", format!("{USER}:{USER}"))
        .label("org.opencontainers.image.version", env!("CARGO_PKG_VERSION"))
        .layer(packed.layer)
        .build()
        .or_fail(Exit::Failed, FAILED)?;
    store.add(image.config);
    let digest = store.add(image.manifest.bytes().clone());
    Ok((store, digest))
}
