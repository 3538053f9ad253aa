//! The running executable as an image.

use std::sync::Arc;

use ferry_oci::build::{ImageBuilder, executable_layer};
use ferry_oci::{Digest, MemoryStore, Platform, Reference};
use ferry_registry::{Client, ErrorKind, Options, Settings};
use ferry_report::{Exit, Failure, OrFail};
use serde_json::json;
use tempfile::TempDir;

use super::manifests::{NAME, Setup, USER};

/// Pushes with what the cluster is given. A cluster's login should only pull, so the machine's own may step in.
pub struct Pusher {
    given: Option<Client>,
    has_login: bool,
    machine: Client,
    /// Holds `--ca-file` for `machine`.
    _certificates: Option<TempDir>,
}

impl Pusher {
    pub fn new(setup: &Setup, tls_verify: Option<bool>) -> Result<Self, Failure> {
        let client = |settings| {
            Client::new(Options { tls_verify, settings, ..Options::default() })
                .map_err(|error| Failure::new(Exit::Usage, error.finding("cannot use the registry's settings")))
        };
        let given = (setup.ca_bundle.is_some() || setup.pull_secret.is_some()).then(|| Settings::Explicit {
            docker_config: setup.pull_secret.as_ref().map(|config| config.to_string().into_bytes()),
            ca_pem: setup.ca_bundle.clone().map(String::into_bytes),
        });
        let folder =
            |pem| tempfile::tempdir().and_then(|it| std::fs::write(it.path().join("ca.crt"), pem).map(|()| it));
        let certificates = setup.ca_bundle.as_ref().map(folder).transpose();
        let certificates = certificates.or_fail(Exit::Failed, "cannot write a temporary file")?;
        let cert_dir = certificates.as_ref().map(|folder| folder.path().to_owned());
        Ok(Self {
            given: given.map(client).transpose()?,
            has_login: setup.pull_secret.is_some(),
            machine: client(Settings::Machine { authfile: None, cert_dir })?,
            _certificates: certificates,
        })
    }

    /// Pushes the image to `destination`, and returns its name with its digest.
    pub async fn push(&self, destination: &Reference) -> Result<Reference, Failure> {
        let (store, digest) = crate::blocking(pack).await?;
        let (store, image) = (Arc::new(store), destination.with_digest(digest));
        let failed = |what: &str, error: ferry_registry::Error| Failure::new(Exit::Failed, error.finding(what));
        let unpushed = |error: ferry_registry::Error| {
            // The client's own hints name flags of `ferry`.
            let hint = match error.kind() {
                ErrorKind::Tls => {
                    Some("give --ca-file the registry's CA, or allow plain HTTP with --dest-tls-verify=false")
                }
                ErrorKind::Denied => Some("log in as someone who may push, with `podman login` or `docker login`"),
                _ => None,
            };
            hint.into_iter().fold(failed("cannot push the installer's image", error), Failure::hint)
        };
        if let Some(given) = &self.given {
            match given.push(store.clone(), &digest, destination).await {
                Ok(_) => return Ok(image),
                Err(error) if error.kind() == ErrorKind::Denied => {}
                Err(error) => return Err(unpushed(error)),
            }
        }
        self.machine.push(store, &digest, destination).await.map_err(unpushed)?;
        if let Some(given) = self.given.as_ref().filter(|_| self.has_login) {
            given.resolve(&image).await.map_err(|error| {
                failed("--pull-secret cannot pull the installer's image", error)
                    .hint(format!("give it a login that may read {}", image.host()))
            })?;
        }
        Ok(image)
    }
}

pub fn pack() -> Result<(MemoryStore, Digest), Failure> {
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
