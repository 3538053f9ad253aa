//! What the commands that fill a registry share: their flags, their output, and the files that they leave.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use ferry_archive::Transfer;
use ferry_archive::lock::Lock;
use ferry_registry::{Client, Source};
use ferry_report::{Code, Exit, Failure, Finding, Size, count, shell_word, write_line};
use ferry_site::import::{Imported, Options, Publication};
use ferry_site::resources::{self, Audience, OWN_CATALOGS};
use ferry_site::{Destination, Ledger, OrExplain, Origin, SignedLock, Site, queries};
use serde::Serialize;

use crate::progress::Terminal;

pub const DEFAULT_OUT: &str = "ferry-out";
const RESOURCES: &str = "cluster-resources";

#[derive(clap::Args, Clone, Debug)]
#[group(id = "publish")]
pub struct Publishing {
    /// The folder in which `cluster-resources/` is written
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    pub out: PathBuf,

    /// Go on even if packages would leave a catalog, or tags would go back in time or to another source's image
    #[arg(long)]
    pub allow_removal: bool,

    /// Join deeper paths with `-`, for a registry that limits their depth; the prefix counts
    #[arg(long, value_name = "N")]
    pub max_nested_paths: Option<u8>,

    #[arg(skip)]
    pub audience: Audience,

    #[arg(skip)]
    pub is_one_of_several: bool,
}

impl Publishing {
    pub fn options(&self) -> Options {
        let Self { allow_removal, max_nested_paths, is_one_of_several, .. } = *self;
        let is_for_olm = matches!(self.audience, Audience::Olm(_));
        Options { allow_removal, max_nested_paths, is_for_olm, is_one_of_several }
    }

    /// Finds out before a long upload, and leaves nothing behind.
    pub fn unwritable(&self) -> Option<Finding> {
        let folder = self.out.join(RESOURCES);
        let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
        tempfile::tempfile_in(nearest).err().map(|error| unwritable(&folder, &error))
    }
}

/// Nothing has been read yet.
pub fn ledger(client: &Client, destination: &Destination) -> Result<Ledger, Failure> {
    Ledger::empty(client, destination, &Terminal)
}

pub async fn site(client: &Client, destination: &Destination) -> Result<Site, Failure> {
    Site::open(ledger(client, destination)?.open().await?).await
}

/// For a command that looks after a registry. One with no import is an error.
pub async fn existing_site(client: &Client, destination: &Destination) -> Result<Site, Failure> {
    Site::open(ledger(client, destination)?.open_existing().await?).await
}

pub async fn site_to_fill(client: &Client, destination: &Destination) -> Result<Site, Failure> {
    Site::open(ledger(client, destination)?.for_push().open().await?).await
}

/// The newest lock of each of the destination's streams, newest first, with its metadata blobs.
pub async fn stored(client: &Client, destination: &Destination) -> Result<Vec<Transfer>, Failure> {
    queries::newest_locks(&site_to_fill(client, destination).await?).await
}

/// All the steps, for content whose layers need no check beyond their digests.
pub async fn publish(
    client: &Client,
    destination: &Destination,
    args: &Publishing,
    content: Transfer,
    layers: Arc<dyn Source>,
    (signed, origin): (SignedLock, Origin),
) -> Result<Published, Failure> {
    let site = site_to_fill(client, destination).await?;
    let mut publication = Publication::plan(site, args.options(), content.clone(), layers, &BTreeSet::new()).await?;
    publication.objections(args.unwritable())?;
    client.keep_uploads_in(&args.out);
    let uploaded = publication.upload().await?;
    let (site, imported) = publication.commit(uploaded, signed, origin).await?;
    Published::new(&site, imported, args, &content).await
}

/// What an import reports. This is its `--json` output.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Published {
    #[serde(flatten)]
    pub imported: Imported,
    pub cluster_resources: PathBuf,
    /// The imports that the same command made before this one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Self>,
    /// The commands that put the import to use.
    #[serde(skip)]
    pub next: Vec<String>,
}

impl Published {
    /// Writes the files that go with the import.
    pub async fn new(site: &Site, imported: Imported, args: &Publishing, content: &Transfer) -> Result<Self, Failure> {
        let (destination, lock) = (&site.ledger.destination, &content.lock);
        let cluster_resources = write_resources(site, is_insecure(site).await?, &args.out, &args.audience)?;
        resources::lookaside::export(&args.out, content, destination)?;
        Ok(Self { imported, cluster_resources, earlier: Vec::new(), next: next_steps(args, lock, destination) })
    }

    /// Makes it the last of several.
    pub fn after(mut self, earlier: Option<Self>) -> Self {
        if let Some(mut earlier) = earlier {
            self.earlier = std::mem::take(&mut earlier.earlier);
            self.next.extend(earlier.next.drain(..).filter(|step| !self.next.contains(step)).collect::<Vec<_>>());
            self.earlier.push(earlier);
        }
        self
    }
}

impl fmt::Display for Published {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Self { imported, .. } in self.earlier.iter().chain([self]) {
            let (images, catalogs) = (count(imported.images, "image"), count(imported.catalogs.len(), "catalog"));
            let images = match imported.file_sets {
                0 => images,
                sets => format!("{images}, {}", count(sets, "file set")),
            };
            writeln!(f, "imported {images} and {catalogs} into {} (import {})", imported.destination, imported.import)?;
            let (blobs, bytes) = (count(imported.blobs_uploaded, "blob"), Size(imported.bytes_uploaded));
            writeln!(f, "uploaded {blobs} ({bytes}); the registry already had {}", imported.blobs_present)?;
            write_line(f, format_args!("stream {}", imported.stream))?;
            imported.catalogs.iter().try_for_each(|catalog| writeln!(f, "catalog {catalog}"))?;
        }
        write!(f, "cluster resources are in {}", self.cluster_resources.display())
    }
}

fn next_steps(args: &Publishing, lock: &Lock, destination: &Destination) -> Vec<String> {
    let folder = args.out.join(RESOURCES);
    let apply = match args.audience {
        Audience::Olm(_) => Some(folder),
        Audience::Any => (!lock.catalogs.is_empty()).then(|| folder.join(OWN_CATALOGS)),
    };
    let install = lock.charts.iter().filter_map(|chart| {
        let image = lock.images.iter().find(|image| image.reference == chart.reference)?;
        let (name, version) = (shell_word(&chart.name), shell_word(&chart.version));
        Some(format!("helm install {name} oci://{} --version {version}", destination.name(&image.path).ok()?))
    });
    let apply = apply.map(|path| format!("kubectl apply -f {}", shell_word(path.display())));
    let extract =
        lock.file_sets().next().map(|_| format!("ferry extract docker://{destination} --out DIR --key ferry.pub"));
    apply.into_iter().chain(install.take(3)).chain(extract).collect()
}

pub async fn is_insecure(site: &Site) -> Result<bool, Failure> {
    site.ledger.repository.is_insecure().await.or_explain(format!("cannot reach `{}`", site.ledger.destination))
}

/// Writes each file whole or not at all, and returns the folder.
pub fn write_resources(site: &Site, insecure: bool, out: &Path, audience: &Audience) -> Result<PathBuf, Failure> {
    let folder = out.join(RESOURCES);
    let failure = |path: &Path, error| Failure::new(Exit::Failed, unwritable(path, &error));
    for path in resources::obsolete(site).iter().map(|name| folder.join(name)).filter(|path| path.exists()) {
        std::fs::remove_file(&path).map_err(|error| failure(&path, error))?;
    }
    for (name, text) in resources::render(site, insecure, audience)? {
        let path = folder.join(name);
        ferry_report::replace_file(&path, text.as_bytes()).map_err(|error| failure(&path, error))?;
    }
    Ok(folder)
}

fn unwritable(path: &Path, error: &io::Error) -> Finding {
    Finding::error(Code::Failed, format!("cannot write `{}`: {}", path.display(), error.kind()))
        .hint("name a writable folder with --out")
}
