//! The catalog, package and channel that a command line names.

use std::path::Path;

use ferry_archive::{Archive, Transfer};
use ferry_oci::Reference;
use ferry_oci::layers::LayerError;
use ferry_olm::catalog::{Catalog, CatalogImage, Channel, Keep, LoadError, Package};
use ferry_registry::Client;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, count, emit, nearest, note, printable, shell_word, some_of};

use crate::options::RegistryArgs;

#[derive(clap::Args)]
pub struct CatalogArg {
    /// A folder, a file, docker://IMAGE, or an archive or its lock
    source: String,

    #[command(flatten)]
    registries: RegistryArgs,
}

/// A package, given with or without its flag.
#[derive(clap::Args)]
pub struct PackageName {
    /// The package
    #[arg(value_name = "PACKAGE", required_unless_present = "package", conflicts_with = "package")]
    name: Option<String>,

    #[arg(long, hide = true)]
    package: Option<String>,
}

impl PackageName {
    pub fn get(&self) -> &str {
        self.name.as_deref().or(self.package.as_deref()).unwrap_or_default()
    }
}

impl CatalogArg {
    pub fn new(source: &str, registries: &RegistryArgs) -> Self {
        Self { source: source.to_owned(), registries: registries.clone() }
    }

    pub fn name(&self) -> &str {
        &self.source
    }

    /// The command that lists all of this catalog.
    pub fn how_to_list(&self) -> String {
        format!("ferry catalog list {}{}", shell_word(&self.source), self.registries.flags())
    }

    /// The command that describes a package of this catalog.
    pub fn how_to_show(&self, package: &str) -> String {
        format!("ferry catalog show {} {}{}", shell_word(&self.source), shell_word(package), self.registries.flags())
    }

    /// The command that takes a package of this catalog towards the gap.
    pub fn how_to_mirror(&self, package: &str) -> String {
        match self.source.strip_prefix("docker://") {
            Some(image) => {
                format!("ferry init {} {}{}", shell_word(image), shell_word(package), self.registries.flags())
            }
            None if matches!(transfer_at(&ferry_report::local_path(&self.source)), Ok(Some(_))) => {
                format!("{} --extension", self.how_to_show(package))
            }
            None => format!("ferry catalog build --from {} --out docker://IMAGE", shell_word(&self.source)),
        }
    }

    pub async fn load(&self, keep: Keep) -> Result<Catalog, Failure> {
        self.load_with(|| self.registries.source(), keep).await
    }

    /// Only an image needs the client.
    pub async fn load_with(
        &self,
        client: impl FnOnce() -> Result<Client, Failure>,
        keep: Keep,
    ) -> Result<Catalog, Failure> {
        let what = format!("cannot read the catalog `{}`", self.source);
        let loaded = match self.source.strip_prefix("docker://") {
            Some(image) => {
                let reference: Reference = image.parse().or_fail(Exit::Usage, &what)?;
                let client = client()?;
                let manifest = match client.manifest(&reference).await {
                    Ok(manifest) => manifest,
                    Err(error) => {
                        let failure = Failure::new(Exit::Failed, error.finding(&what));
                        let tags = if error.is_not_found() { client.tags(&reference).await.ok() } else { None };
                        return Err(match tags.and_then(tags_hint) {
                            Some(hint) => failure.hint(hint),
                            None => failure,
                        });
                    }
                };
                let (digest, store) = (manifest.digest(), client.store(&reference).with_manifest(manifest));
                ferry_registry::blocking(move || CatalogImage::read(&store, &digest, keep).map(|image| image.catalog))
                    .await
            }
            None => {
                let path = ferry_report::local_path(&self.source);
                if let Ok(false) = path.try_exists() {
                    let failure =
                        Failure::message(Exit::Usage, format!("there is no folder or file `{}`", self.source));
                    return Err(failure.hint(format!("if it is an image, write docker://{}", self.source)));
                }
                match transfer_at(&path)? {
                    Some(transfer) => ferry_registry::blocking(move || catalogs_of(&transfer, &keep)).await,
                    None => ferry_registry::blocking(move || Catalog::from_path(&path, keep)).await,
                }
            }
        };
        let exit = match loaded {
            Err(LoadError::Unreadable(..) | LoadError::Store(_)) => Exit::Failed,
            Err(LoadError::Layer(LayerError::Store(_) | LayerError::Unreadable(..))) => Exit::Failed,
            _ => Exit::Invalid,
        };
        loaded.or_fail(exit, what)
    }

    /// Loads the catalog for reading: its faults are a warning, unless they leave nothing to show.
    pub async fn browse(&self, keep: Keep) -> Result<Catalog, Failure> {
        let catalog = self.load(keep).await?;
        if let Some(first) = catalog.faults.first() {
            let message = format!("the catalog has {}", count(catalog.faults.len(), "fault"));
            let finding = Finding::error(Code::CatalogFaults, message).cause(first.to_string());
            let finding = finding.hint("`ferry catalog validate` lists them all");
            if catalog.packages.is_empty() {
                return Err(Failure::new(Exit::Invalid, finding));
            }
            emit([&finding.into_warning()]);
        }
        Ok(catalog)
    }
}

/// The archive or the lock at `path`. Any other folder is a catalog's.
fn transfer_at(path: &Path) -> Result<Option<Transfer>, Failure> {
    let has_no_volumes = |failure: Failure| failure.findings.iter().any(|it| it.code == Code::NoVolumes);
    if !Transfer::is_named_by(path) || path.is_dir() && Archive::open(&[path.to_owned()]).is_err_and(has_no_volumes) {
        return Ok(None);
    }
    Transfer::open(path).map(Some)
}

/// The mirrored catalogs of a transfer as one. Of a package that several have, the first counts.
fn catalogs_of(transfer: &Transfer, keep: &Keep) -> Result<Catalog, LoadError> {
    let keep = || if let Keep::Package(name) = keep { Keep::Package(name.clone()) } else { Keep::Nothing };
    let mut all = Catalog::default();
    for entry in &transfer.lock.catalogs {
        let Catalog { packages, faults, .. } =
            CatalogImage::read(&*transfer.store, &entry.mirrored.digest, keep())?.catalog;
        all.faults.extend(faults);
        for (name, package) in packages {
            if all.packages.contains_key(&name) {
                note(format_args!("`{}` is in {} too, which is not shown", printable(&name), entry.reference));
            }
            all.packages.entry(name).or_insert(package);
        }
    }
    Ok(all)
}

/// Catalogs seldom have a `latest`. The tags of signatures are left out.
fn tags_hint(mut tags: Vec<String>) -> Option<String> {
    tags.retain(|tag| !tag.starts_with("sha256-"));
    tags.sort();
    (!tags.is_empty()).then(|| format!("its tags are {}", some_of(tags.iter().rev(), 20)))
}

pub fn package<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a Package, Failure> {
    catalog.packages.get(name).ok_or_else(|| {
        let finding = Finding::error(Code::PackageMissing, format!("the catalog has no package `{name}`"));
        unknown(finding, name, catalog.packages.keys())
    })
}

pub fn channel<'a>(package: &'a Package, name: &str) -> Result<&'a Channel, Failure> {
    package.channels.get(name).ok_or_else(|| {
        let finding = Finding::error(Code::ChannelMissing, format!("`{}` has no channel `{name}`", package.name));
        unknown(finding, name, package.channels.keys())
    })
}

fn unknown<'a>(finding: Finding, name: &str, known: impl Iterator<Item = &'a String> + Clone) -> Failure {
    let hint = match nearest(name, known.clone().map(String::as_str)) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("it has {}", some_of(known, 12)),
    };
    Failure::new(Exit::Usage, finding.hint(hint))
}
