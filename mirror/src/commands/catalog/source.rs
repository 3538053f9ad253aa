//! The catalog, package and channel that a command line names.

use ferry_oci::Reference;
use ferry_oci::layers::LayerError;
use ferry_olm::catalog::{Catalog, CatalogImage, Channel, Keep, LoadError, Package};
use ferry_registry::Client;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, count, emit, nearest, shell_word, some_of};

use crate::options::RegistryArgs;

#[derive(clap::Args)]
pub struct CatalogArg {
    /// A folder, a file, or docker://IMAGE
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
                    return Err(failure.hint("an image is written as docker://HOST/REPOSITORY:TAG"));
                }
                ferry_registry::blocking(move || Catalog::from_path(&path, keep)).await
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
