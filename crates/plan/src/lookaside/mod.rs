//! Lookaside stores: the folders and web servers where podman looks for an image's OpenPGP signatures.

mod stores;

use std::collections::HashSet;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use ferry_http::{Url, Web, web};
use ferry_oci::{Digest, Reference};
use ferry_openpgp::MAX_MESSAGE_BYTES;
use ferry_report::{Code, Failure, Finding, Observer};
use ferry_trust::lookaside_path;
use tokio::sync::Semaphore;

use self::stores::Stores;

/// podman's limit for one image.
const MAX_SIGNATURES: usize = 128;
const PARALLEL_IMAGES: usize = 32;
/// The administrator's files, then those that the system ships.
const SYSTEM_FOLDERS: [&str; 2] = ["/etc/containers", "/usr/share/containers"];

/// What podman would read under `name`, by precedence. The user's own hides the system's.
pub fn podman_paths(name: &str) -> Vec<PathBuf> {
    match ferry_registry::user_containers_path(name) {
        Some(own) => vec![own],
        None => SYSTEM_FOLDERS.iter().map(|folder| Path::new(folder).join(name)).filter(|path| path.exists()).collect(),
    }
}

pub struct Lookaside {
    stores: Stores,
    turns: Semaphore,
    /// Stores that have failed, and are not asked again.
    failed: Mutex<HashSet<Url>>,
}

impl Default for Lookaside {
    fn default() -> Self {
        Self { stores: Stores::default(), turns: Semaphore::new(PARALLEL_IMAGES), failed: Mutex::default() }
    }
}

impl Lookaside {
    /// The stores that `folder` names, or else the machine's registries.d.
    pub fn load(folder: Option<&Path>) -> Result<Self, Failure> {
        Ok(Self { stores: Stores::load(folder)?, ..Self::default() })
    }

    /// A store that fails is a warning, since few runs depend on it. Where a policy does, it refuses the image.
    pub async fn signatures(
        &self,
        image: &Reference,
        digest: Digest,
        web: &Web,
        observer: &dyn Observer,
    ) -> Vec<Vec<u8>> {
        let Some(store) = self.stores.of(image, digest) else { return Vec::new() };
        let _turn = self.turns.acquire().await;
        let failed = || self.failed.lock().unwrap_or_else(PoisonError::into_inner);
        let mut signatures = Vec::new();
        while signatures.len() < MAX_SIGNATURES && !failed().contains(store) {
            match read(web, &web::below(store, &lookaside_path(image, digest, signatures.len() + 1))).await {
                Ok(Some(signature)) => signatures.push(signature),
                Ok(None) => break,
                Err(cause) if failed().insert(store.clone()) => {
                    let message = format!("OpenPGP signatures from {} do not cross", web::shown(store));
                    let hint = "make that store reachable, or correct its `lookaside` in registries.d";
                    observer.warn(&[Finding::warning(Code::LookasideUnavailable, message).cause(cause).hint(hint)]);
                }
                Err(_) => {}
            }
        }
        signatures
    }
}

async fn read(web: &Web, url: &Url) -> Result<Option<Vec<u8>>, String> {
    if url.scheme() != "file" {
        return match web.get(url, "*/*", MAX_MESSAGE_BYTES).await {
            // A portal may answer with a page of its own where it should say 404.
            Ok(body) => Ok(Some(body).filter(|body| !body.trim_ascii_start().starts_with(b"<"))),
            Err(error) if web::is_absent(&error) => Ok(None),
            Err(error) => Err(error.to_string()),
        };
    }
    let (path, mut signature) = (url.to_file_path().or(Err("it is no absolute path"))?, Vec::new());
    match std::fs::File::open(path).and_then(|file| file.take(MAX_MESSAGE_BYTES).read_to_end(&mut signature)) {
        Ok(_) => Ok(Some(signature)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.kind().to_string()),
    }
}
