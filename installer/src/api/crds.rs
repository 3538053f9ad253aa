//! The CRDs of all kinds.

use ferry_olm::facts::Release;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{AvailableExtension, Catalog, Extension, Installation, Package};

/// Kubernetes 1.29 refuses a CRD with `selectableFields`, and 1.30 drops them.
const SELECTS_FIELDS: Release = Release { major: 1, minor: 31, patch: None };

/// The CustomResourceDefinitions of this API, for a version of Kubernetes or else the newest.
pub fn crds(kube: Option<Release>) -> Vec<Value> {
    let mut extension = json!(Extension::crd());
    extension["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = json!([{
        "rule": "self.metadata.name.size() <= 63",
        "message": "the name labels what the Extension owns, so it can have at most 63 characters",
    }]);
    let mut catalog = json!(Catalog::crd());
    // Flux takes an object with no status for healthy.
    for crd in [&mut catalog, &mut extension] {
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["default"] =
            json!({"observedGeneration": -1});
    }
    let mut available = json!(AvailableExtension::crd());
    // With no status subresource, one write sets the whole object.
    available["spec"]["versions"][0]["subresources"] = json!({});
    let mut package = Package::crd();
    if kube.is_some_and(|kube| kube.is_below(SELECTS_FIELDS)) {
        package.spec.versions.iter_mut().for_each(|version| version.selectable_fields = None);
    }
    vec![catalog, extension, json!(Installation::crd()), json!(package), available]
}
