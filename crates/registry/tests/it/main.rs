//! The client against the real distribution registry, with a proxy before it where a test needs faults.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod attachments;
mod copy;
mod faults;
mod login;

use std::{sync::Arc, time::Duration};

use ferry_oci::{MemoryStore, Reference};
use ferry_registry::{Blob, Client, Options, Result, Settings};
use ferry_testkit::Image;

/// Reads nothing of this machine's configuration, and does not wait long.
fn options() -> Options {
    let settings = Settings::Explicit { docker_config: None, ca_pem: None };
    Options { settings, retry_delay: Duration::from_millis(2), ..Options::default() }
}

fn client() -> Client {
    Client::new(options()).unwrap()
}

fn name(host: &str, name: &str) -> Reference {
    format!("{host}/{name}").parse().unwrap()
}

fn store(image: &Image) -> Arc<MemoryStore> {
    let store = MemoryStore::new();
    image.add_to(&store);
    Arc::new(store)
}

async fn push(client: &Client, image: &Image, destination: &Reference) -> Result<()> {
    client.push(store(image), &image.digest(), destination).await
}

/// The image's last layer.
fn layer(image: &Image, sources: &[Reference], destinations: &[Reference]) -> Blob {
    let layer = image.manifest.layers().last().unwrap();
    Blob { digest: layer.digest, size: layer.size, sources: sources.to_vec(), destinations: destinations.to_vec() }
}
