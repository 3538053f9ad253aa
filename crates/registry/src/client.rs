//! The client for all hosts, and reading by original name.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use ferry_http::{Certificates, Leniency, lock};
use ferry_oci::{Digest, Manifest, Reference};
use ferry_report::Finding;

use crate::bookmarks::Bookmarks;
use crate::credentials::Credentials;
use crate::gate::Bandwidth;
use crate::host::Host;
use crate::registries_conf::{Pull, RegistriesConf};
use crate::{Attachment, ByteStream, Error, Options, RemoteStore, Repository, Result, Settings, user_containers_path};

/// Talks to any number of registries. Clones share connections, tokens and limits.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    options: Arc<Options>,
    credentials: Arc<Credentials>,
    conf: RegistriesConf,
    bandwidth: Option<Arc<Bandwidth>>,
    bookmarks: Arc<Bookmarks>,
    hosts: Mutex<HashMap<(String, Leniency), Arc<Host>>>,
    /// The repositories of which a tag has been asked for.
    read_by_tag: Mutex<HashSet<Reference>>,
}

/// What a read names, which decides the mirrors that it may use.
#[derive(Clone, Copy)]
enum By {
    Tag,
    Digest,
    Blob,
}

impl Client {
    /// Reads the settings. Nothing is contacted until it is needed.
    pub fn new(options: Options) -> Result<Self> {
        let conf = match &options.settings {
            Settings::Machine { .. } => RegistriesConf::load()?,
            Settings::Explicit { ca_pem, .. } => {
                ca_pem.as_deref().map(ca_bundle).transpose()?;
                RegistriesConf::default()
            }
        };
        let credentials = match &options.login {
            Some(login) => Credentials::given(login),
            None => Credentials::load(&options.settings, conf.credential_helpers.as_deref())?,
        };
        Ok(Self(Arc::new(Shared {
            credentials: Arc::new(credentials),
            conf,
            bandwidth: options.max_bandwidth.map(|rate| Arc::new(Bandwidth::new(rate))),
            options: Arc::new(options),
            bookmarks: Arc::default(),
            hosts: Mutex::default(),
            read_by_tag: Mutex::default(),
        })))
    }

    pub fn options(&self) -> &Options {
        &self.0.options
    }

    /// What the settings hold that this client does not follow.
    pub fn warnings(&self) -> Vec<Finding> {
        self.0.conf.warnings()
    }

    /// Notes in `folder` where each large upload is, for as long as it is unfinished. A later client with the same
    /// folder goes on with those uploads. Only the first call chooses a folder.
    pub fn keep_uploads_in(&self, folder: &Path) {
        self.0.bookmarks.keep_in(folder);
    }

    /// The repository of `reference` itself, whatever mirrors it has.
    pub fn repository(&self, reference: &Reference) -> Result<Repository> {
        let name = reference.name();
        if self.0.conf.is_blocked(&name) {
            return Err(blocked(reference));
        }
        self.open(reference.bare(), self.0.conf.is_insecure(&name))
    }

    /// The manifest that `reference` names: by its digest if it has one, else by its tag, else `latest`.
    pub async fn manifest(&self, reference: &Reference) -> Result<Manifest> {
        match (reference.digest(), reference.tag().unwrap_or("latest")) {
            (Some(digest), _) => self.read(reference, By::Digest, |at| async move { at.manifest(&digest).await }).await,
            (None, tag) => self.read(reference, By::Tag, |at| async move { at.tagged_manifest(tag).await }).await,
        }
    }

    /// The digest that `reference` names, if it exists, without fetching the manifest where the registry allows.
    pub async fn resolve(&self, reference: &Reference) -> Result<Digest> {
        let selector = &reference.selector();
        let by = if reference.digest().is_some() { By::Digest } else { By::Tag };
        self.read(reference, by, |at| async move { Ok(at.head(selector).await?.digest) }).await
    }

    /// A whole blob of at most `limit` bytes, checked against its digest.
    pub async fn read_blob(&self, repository: &Reference, digest: &Digest, limit: u64) -> Result<Bytes> {
        self.read(repository, By::Blob, |at| async move { at.read_blob(digest, limit).await }).await
    }

    /// See [`Repository::blob`].
    pub async fn blob(
        &self,
        repository: &Reference,
        digest: &Digest,
        size: Option<u64>,
        offset: u64,
    ) -> Result<ByteStream> {
        self.read(repository, By::Blob, |at| async move { at.blob(digest, size, offset).await }).await
    }

    pub async fn tags(&self, repository: &Reference) -> Result<Vec<String>> {
        self.read(repository, By::Tag, |at| async move { at.tags().await }).await
    }

    /// See [`Repository::attachments`]. With mirrors, they come from the first place that has the manifest.
    pub async fn attachments(&self, repository: &Reference, digest: &Digest) -> Result<Vec<Attachment>> {
        let holder = match self.places(repository, By::Digest)?.as_slice() {
            [only] => only.clone(),
            _ => {
                self.read(repository, By::Digest, |at| async move { at.head(&digest.to_string()).await.map(|_| at) })
                    .await?
            }
        };
        holder.attachments(digest).await
    }

    /// A blocking view of a repository. Make it within a runtime, and use it on threads that may block.
    pub fn store(&self, repository: &Reference) -> RemoteStore {
        RemoteStore::new(self.clone(), repository.bare())
    }

    /// Tries the mirrors in order and the registry last, whose error is the one that counts.
    async fn read<T, F>(&self, reference: &Reference, by: By, read: impl Fn(Repository) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut places = self.places(reference, by)?.into_iter().peekable();
        while let Some(place) = places.next() {
            match read(place).await {
                Err(_) if places.peek().is_some() => {}
                result => return result,
            }
        }
        Err(blocked(reference))
    }

    fn places(&self, reference: &Reference, by: By) -> Result<Vec<Repository>> {
        let name = reference.name();
        let is_blocked = self.0.conf.is_blocked(&name);
        // A mirror for tags serves whole images, though all below a tag is read by digest. A run from a lock reads no
        // tag, and has nowhere else to go if the registry is blocked.
        let wanted = match by {
            By::Tag => {
                lock(&self.0.read_by_tag).insert(reference.bare());
                Pull::TagOnly
            }
            By::Blob if is_blocked => Pull::All,
            _ if lock(&self.0.read_by_tag).contains(&reference.bare()) => Pull::All,
            _ => Pull::DigestOnly,
        };
        let mut locations = self.0.conf.locations(&name, wanted);
        // A blocked registry's mirrors still serve.
        if is_blocked {
            locations.pop();
        }
        let open = |name: &str, insecure| {
            let invalid = |error| Error::config(format!("registries.conf turns `{reference}` into `{name}`: {error}"));
            self.open(name.parse().map_err(invalid)?, insecure)
        };
        locations.iter().map(|location| open(&location.name, location.insecure)).collect()
    }

    fn open(&self, name: Reference, insecure: bool) -> Result<Repository> {
        let Shared { options, credentials, bandwidth, bookmarks, hosts, .. } = &*self.0;
        let leniency = match options.tls_verify {
            Some(true) => Leniency::None,
            None if !insecure => Leniency::Loopback,
            _ => Leniency::All,
        };
        let host = match lock(hosts).entry((name.host().to_owned(), leniency)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let certificates = match &options.settings {
                    Settings::Machine { cert_dir: Some(dir), .. } => Certificates::from_dir(dir)?,
                    Settings::Machine { .. } => certs_d(name.host())?,
                    Settings::Explicit { ca_pem: Some(pem), .. } => ca_bundle(pem)?,
                    Settings::Explicit { .. } => Certificates::default(),
                };
                let host = Host::new(name.host(), leniency, certificates, credentials.clone(), options.clone())?;
                new.insert(Arc::new(host)).clone()
            }
        };
        Ok(Repository { name, host, bandwidth: bandwidth.clone(), bookmarks: bookmarks.clone(), pushing: false })
    }
}

fn blocked(reference: &Reference) -> Error {
    Error::config("registries.conf blocks this registry").about(reference.name())
}

fn ca_bundle(pem: &[u8]) -> Result<Certificates> {
    Certificates::from_ca_pem(pem, "the CA bundle")
}

/// Reads the first `certs.d/HOST` that exists.
fn certs_d(host: &str) -> Result<Certificates> {
    let name = Path::new("certs.d").join(host);
    let system = ["/etc/containers", "/etc/docker"].map(|root| Path::new(root).join(&name));
    let dir = user_containers_path(&name).into_iter().chain(system).find(|dir| dir.read_dir().is_ok());
    dir.map_or_else(|| Ok(Certificates::default()), |dir| Certificates::from_dir(&dir))
}
