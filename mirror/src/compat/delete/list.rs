//! oc-mirror's `DeleteImageList`: what the first phase writes and the second deletes.

use std::path::Path;

use ferry_oci::{Digest, Reference};
use ferry_report::{Code, Exit, Failure, Finding, OrFail, read_text};
use ferry_site::{Destination, Kind};
use serde::{Deserialize, Serialize};
use serde_json::json;

const KIND: &str = "DeleteImageList";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct List {
    #[serde(default)]
    api_version: String,
    kind: String,
    /// What later imports bring is not deleted. oc-mirror's own lists have no such key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_import: Option<u32>,
    pub items: Option<Vec<Item>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Item {
    /// `docker://` and its name in the registry.
    pub image_reference: String,
    #[serde(default)]
    pub image_name: String,
    #[serde(rename = "type", default)]
    pub role: String,
    /// What the tag led to, in case it moves. oc-mirror's own lists have no such key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
}

/// The `type` of a component's own image, and of those that it uses.
pub fn roles(kind: &Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::Bundle(..) => ("operatorBundle", "operatorRelatedImage"),
        Kind::Release(_) => ("ocpRelease", "ocpReleaseContent"),
        Kind::Chart(_) => ("helmChart", "helmImage"),
        Kind::Files(_) => ("generic", "helmImage"),
        Kind::Image(..) => ("generic", "operatorRelatedImage"),
        Kind::Graph => ("cincinnatiGraph", "cincinnatiGraph"),
        Kind::Catalog(_) => ("operatorCatalog", "operatorCatalog"),
    }
}

impl Item {
    /// It is listed only because something else that is listed uses it.
    pub fn is_only_used(&self) -> bool {
        ["operatorRelatedImage", "ocpReleaseContent", "helmImage"].contains(&self.role.as_str())
    }

    fn name(&self, destination: &Destination) -> Result<Reference, String> {
        let text = self.image_reference.trim();
        let name = text.strip_prefix("docker://").unwrap_or(text).parse::<Reference>();
        match name.map_err(|error| error.to_string())? {
            name if !destination.holds(&name) => Err(format!("it is not below `{destination}`")),
            name if name.tag().is_none() && name.digest().is_none() => Err("it has no tag or digest".to_owned()),
            name => Ok(self.digest.map_or(name.clone(), |digest| name.with_digest(digest))),
        }
    }
}

impl List {
    pub fn new(mut items: Vec<Item>, last_import: u32) -> Self {
        items.sort();
        let api_version = "mirror.openshift.io/v2alpha1".to_owned();
        Self { api_version, kind: KIND.to_owned(), last_import: Some(last_import), items: Some(items) }
    }

    pub fn load(path: &Path) -> Result<Self, Failure> {
        let what = format!("cannot read the list `{}`", path.display());
        let text = read_text(path).or_fail(Exit::Usage, &what)?;
        let mut documents = ferry_olm::yaml::parse_all(text.as_bytes()).or_fail(Exit::Usage, &what)?;
        documents.retain(|document| !document.is_null());
        match <[_; 1]>::try_from(documents) {
            Ok([list]) if list["kind"] == KIND => serde_json::from_value(list).or_fail(Exit::Usage, &what),
            _ => Err(Failure::message(Exit::Usage, format!("{what}: it is not one `{KIND}`"))
                .hint("give the delete-images.yaml that `ferry delete --generate` wrote")),
        }
    }

    pub fn save(&self, path: &Path) -> Result<(), Failure> {
        let what = format!("cannot write `{}`", path.display());
        let text = ferry_olm::yaml::to_string(&json!(self)).or_fail(Exit::Failed, &what)?;
        ferry_report::replace_file(path, text.as_bytes()).or_fail(Exit::Failed, what)
    }

    /// Each item with its name in the registry, or every item that has none there.
    pub fn named(&self, destination: &Destination) -> Result<Vec<(&Item, Reference)>, Failure> {
        let (mut named, mut faults) = (Vec::new(), Vec::new());
        for item in self.items.iter().flatten() {
            match item.name(destination) {
                Ok(name) => named.push((item, name)),
                Err(cause) => {
                    let fault = Finding::error(Code::DeleteList, format!("cannot delete `{}`", item.image_reference));
                    faults.push(fault.cause(cause).hint("give the registry that the list was made for"));
                }
            }
        }
        Failure::if_errors(Exit::Usage, faults).map(|_| named)
    }
}
