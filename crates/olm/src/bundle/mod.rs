//! An operator bundle: a ClusterServiceVersion (CSV) with its manifests and metadata, or plain manifests alone.

mod csv;
pub(crate) mod files;
mod parse;

use std::collections::BTreeMap;
use std::path::Path;

use ferry_oci::{Digest, Store};
use ferry_report::Finding;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use csv::{Csv, InstallMode};
pub(crate) use parse::{Parser, flatten, is_list, scalar_text};

/// The annotation, and image label, that names a bundle's package.
pub const PACKAGE_ANNOTATION: &str = "operators.operatorframework.io.bundle.package.v1";
pub(crate) const MEDIA_TYPE_ANNOTATION: &str = "operators.operatorframework.io.bundle.mediatype.v1";

pub(crate) const CRD: &str = "CustomResourceDefinition";

/// Whether an image with these labels is a bundle. Plain manifests have a media type, and may have no package.
pub fn is_labelled(labels: &BTreeMap<String, String>) -> bool {
    labels.contains_key(PACKAGE_ANNOTATION) || labels.contains_key(MEDIA_TYPE_ANNOTATION)
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Bundle {
    /// Empty only for plain manifests with no metadata.
    pub package: String,
    /// `metadata/annotations.yaml`, over the image's labels.
    pub annotations: BTreeMap<String, String>,
    /// Plain manifests have none.
    pub csv: Option<Csv>,
    /// Every manifest but the CSV, by file name and then in the file's order.
    pub objects: Vec<Object>,
    /// From `metadata/properties.yaml` and the CSV's `olm.properties` annotation.
    pub properties: Vec<Typed>,
    /// From `metadata/dependencies.yaml`.
    pub dependencies: Vec<Typed>,
    /// What was passed over while reading.
    pub warnings: Vec<Finding>,
}

/// One manifest, with a kind and a name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Object {
    /// From the bundle's root, such as `manifests/crd.yaml`.
    pub file: String,
    pub value: Value,
}

/// A property or a dependency.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Typed {
    #[serde(rename = "type")]
    pub kind: String,
    pub value: Value,
}

impl Bundle {
    /// Reads the folder that holds `manifests/` and `metadata/`. The error lists every fault.
    pub fn read_folder(folder: &Path) -> Result<Self, Vec<Finding>> {
        Parser::default().read_folder(folder)
    }

    /// Reads a bundle image, or the preferred child of an index. The store needs its config and layers.
    pub fn read_image(store: &dyn Store, digest: &Digest) -> Result<Self, Vec<Finding>> {
        Parser::default().read_image(store, digest)
    }

    /// Reads files given by their path from the bundle's root.
    pub fn from_files<'a>(files: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Result<Self, Vec<Finding>> {
        let mut parser = Parser::default();
        files.into_iter().for_each(|(path, content)| parser.add(path, content));
        parser.finish(BTreeMap::new())
    }

    /// The CSV's name, else the package's.
    pub fn name(&self) -> &str {
        self.csv.as_ref().map_or(&self.package, Csv::name)
    }

    /// The CRDs as they are shipped, which may be `v1beta1`.
    pub fn crds(&self) -> impl Iterator<Item = &Value> {
        self.objects.iter().map(|object| &object.value).filter(|value| value["kind"] == CRD)
    }

    /// The rules of the CSV's permissions and of the roles that it ships.
    pub(crate) fn rules(&self) -> impl Iterator<Item = &Value> {
        let entries = self.csv.iter().flat_map(|csv| csv.permissions().iter().chain(csv.cluster_permissions()));
        entries
            .chain(self.objects.iter().map(|object| &object.value))
            .flat_map(|role| crate::json::list(&role["rules"]))
    }

    /// Plain manifests say nothing of what they watch, and count as watching all namespaces.
    pub fn install_modes(&self) -> Vec<InstallMode> {
        self.csv.as_ref().map_or_else(|| vec![InstallMode::AllNamespaces], Csv::install_modes)
    }
}
