//! Reading a bundle from where an argument says that it is.

use std::path::PathBuf;
use std::str::FromStr;

use ferry_oci::{Digest, Reference, ReferenceError};
use ferry_olm::bundle::Bundle;
use ferry_registry::Client;
use ferry_report::{Code, Exit, Failure, Finding};

use crate::options::RegistryArgs;

/// A path, or `docker://IMAGE`.
#[derive(Clone)]
pub enum Location {
    Path(PathBuf),
    Image(Reference),
}

impl Location {
    /// As it would be typed in a shell.
    pub fn word(&self) -> String {
        match self {
            Self::Path(path) => ferry_report::shell_word(path.display()),
            Self::Image(image) => format!("docker://{image}"),
        }
    }

    pub fn how_to_render(&self, registry: &RegistryArgs) -> String {
        format!("ferry bundle render {} --namespace operators{}", self.word(), registry.flags())
    }
}

impl FromStr for Location {
    type Err = ReferenceError;

    fn from_str(text: &str) -> Result<Self, ReferenceError> {
        match text.strip_prefix("docker://") {
            Some(image) => image.parse().map(Self::Image),
            None => Ok(Self::Path(ferry_report::local_path(text))),
        }
    }
}

/// A bundle that is not valid fails with [`Exit::Invalid`].
pub async fn read(source: &Location, registry: &RegistryArgs) -> Result<Bundle, Failure> {
    match source.clone() {
        Location::Path(folder) => {
            ferry_registry::blocking(move || Bundle::read_folder(&folder)).await.map_err(|f| failure(f, Exit::Usage))
        }
        Location::Image(reference) => Ok(fetch(&registry.source()?, &reference).await?.0),
    }
}

pub async fn fetch(client: &Client, reference: &Reference) -> Result<(Bundle, Digest), Failure> {
    let manifest = client.manifest(reference).await;
    let manifest =
        manifest.map_err(|error| Failure::new(Exit::Failed, error.finding(format!("cannot read {reference}"))))?;
    let (digest, store) = (manifest.digest(), client.store(reference).with_manifest(manifest));
    let bundle = ferry_registry::blocking(move || Bundle::read_image(&store, &digest)).await;
    Ok((bundle.map_err(|findings| failure(findings, Exit::Failed))?, digest))
}

fn failure(findings: Vec<Finding>, if_unreadable: Exit) -> Failure {
    let exit = if findings.iter().any(|finding| finding.code == Code::BundleUnreadable) {
        if_unreadable
    } else {
        Exit::Invalid
    };
    Failure { exit, findings }
}
