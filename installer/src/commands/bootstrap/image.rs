//! The running executable as an image.

use std::path::PathBuf;
use std::sync::Arc;

use ferry_oci::build::{ImageBuilder, executable_layer};
use ferry_oci::{Digest, MemoryStore, Platform, Reference};
use ferry_registry::{Client, ErrorKind, Options, Settings};
use ferry_report::{Code, Exit, Failure, Finding, OrFail, Silent};
use ferry_site::{Destination, INSTALLER_PATH, Ledger};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use super::manifests::{NAME, Setup, USER};
use crate::registry::push_logins::{self, Refusal};
use crate::sync::blocking;

/// Pushes with the cluster's login. That should only pull, so the machine's own may step in.
pub struct Pusher {
    /// Has this machine's CAs, and no login but the cluster's.
    with_pull_secret: Client,
    has_login: bool,
    machine: Client,
    /// Has nothing from this machine, like the installer's pod.
    pod: Client,
    /// Holds `--ca-file`, which may have been a pipe.
    certificates: Option<TempDir>,
    _logins: NamedTempFile,
}

impl Pusher {
    pub fn new(setup: &Setup, tls_verify: Option<bool>, authfile: Option<PathBuf>) -> Result<Self, Failure> {
        const UNWRITTEN: &str = "cannot write a temporary file";
        let client = |settings| {
            Client::new(Options { tls_verify, settings, ..Options::default() })
                .map_err(|error| Failure::new(Exit::Usage, error.finding("cannot use the registry's settings")))
        };
        let docker_config = setup.pull_secret.as_ref().map(|config| config.to_string().into_bytes());
        let folder =
            |pem| tempfile::tempdir().and_then(|it| std::fs::write(it.path().join("ca.crt"), pem).map(|()| it));
        let certificates = setup.ca_bundle.as_ref().map(folder).transpose().or_fail(Exit::Failed, UNWRITTEN)?;
        let file = |config| NamedTempFile::new().and_then(|it| std::fs::write(&it, config).map(|()| it));
        let logins = file(docker_config.as_deref().unwrap_or(b"{}")).or_fail(Exit::Failed, UNWRITTEN)?;
        let cert_dir = certificates.as_ref().map(|folder| folder.path().to_owned());
        let here = |authfile| client(Settings::Machine { authfile, cert_dir: cert_dir.clone() });
        Ok(Self {
            with_pull_secret: here(Some(logins.path().to_owned()))?,
            has_login: docker_config.is_some(),
            machine: here(authfile)?,
            pod: client(Settings::Explicit { docker_config, ca_pem: setup.ca_bundle.clone().map(String::into_bytes) })?,
            certificates,
            _logins: logins,
        })
    }

    /// Refuses the Docker `config` if one of its logins can push to `images`, as this machine reaches them.
    pub async fn check_logins(&self, config: &Value, images: &[Reference]) -> Result<(), Refusal> {
        let client = |_: &Reference, config: &Value| {
            // The client reads it at once.
            let file = NamedTempFile::new()?;
            std::fs::write(&file, config.to_string())?;
            let cert_dir = self.certificates.as_ref().map(|folder| folder.path().to_owned());
            let settings = Settings::Machine { authfile: Some(file.path().to_owned()), cert_dir };
            Client::new(Options { settings, retries: 2, ..self.machine.options().clone() })
        };
        push_logins::check(config, images, client).await
    }

    /// What this machine has, and the installer in the cluster will lack, to read `image`.
    pub async fn lacking_in_cluster(&self, setup: &Setup, image: &Reference) -> Vec<Finding> {
        let fails = async |client: &Client, kind| client.resolve(image).await.is_err_and(|error| error.kind() == kind);
        let lacking = |code, what, flag| {
            let message = format!("the cluster gets no {what} for {}, so it cannot read the mirror", image.host());
            Finding::warning(code, message).hint(format!("run bootstrap again with {flag}"))
        };
        let mut findings = Vec::new();
        if !setup.had_ca_bundle && fails(&self.pod, ErrorKind::Tls).await {
            findings.push(lacking(Code::NoCa, "CA", "--ca-file"));
        }
        if !setup.had_pull_secret && fails(&self.with_pull_secret, ErrorKind::Denied).await {
            findings.push(lacking(Code::NoLogin, "login", "--pull-secret"));
        }
        findings
    }

    /// With the limit on the depth of paths that the last import recorded. If no login can read that, the push says why.
    pub async fn laid_out(&self, site: Destination) -> Destination {
        for client in [&self.with_pull_secret, &self.machine] {
            if let Ok(laid_out) = async { Ledger::empty(client, &site, &Silent)?.open().await?.laid_out() }.await {
                return laid_out;
            }
        }
        site
    }

    /// Pushes the image to `destination`, and returns its name with its digest.
    pub async fn push(&self, destination: &Reference) -> Result<Reference, Failure> {
        let (store, digest) = blocking(pack).await?;
        let (store, image) = (Arc::new(store), destination.with_digest(digest));
        let failed = |what: &str, error: ferry_registry::Error| Failure::new(Exit::Failed, error.finding(what));
        let unpushed = |error: ferry_registry::Error| {
            // The client's own hints name flags of `ferry`.
            let hint = match error.kind() {
                ErrorKind::Tls => {
                    Some("give --ca-file the registry's CA, or allow plain HTTP with --dest-tls-verify=false")
                }
                ErrorKind::Denied => {
                    Some("log in as someone who may push, with `podman login`, `docker login` or --authfile")
                }
                _ => None,
            };
            hint.into_iter().fold(failed("cannot push the installer's image", error), Failure::hint)
        };
        if self.has_login {
            match self.with_pull_secret.push(store.clone(), &digest, destination).await {
                Ok(_) => return Ok(image),
                Err(error) if error.kind() == ErrorKind::Denied => {}
                Err(error) => return Err(unpushed(error)),
            }
        }
        self.machine.push(store, &digest, destination).await.map_err(unpushed)?;
        if self.has_login {
            self.with_pull_secret.resolve(&image).await.map_err(|error| {
                failed("--pull-secret cannot pull the installer's image", error)
                    .hint(format!("give it a login that may read {}", image.host()))
            })?;
        }
        Ok(image)
    }
}

pub fn name_in(site: &Destination) -> Result<Reference, Failure> {
    site.name(INSTALLER_PATH)?.with_tag(env!("CARGO_PKG_VERSION")).or_fail(Exit::Failed, "the version is no tag")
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
