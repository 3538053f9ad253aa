//! The CRDs of all kinds.

use ferry_olm::facts::Release;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{AvailableExtension, Catalog, Extension, Installation, Package};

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
    let mut crds = vec![catalog, extension, json!(Installation::crd()), json!(Package::crd()), available];
    crds.iter_mut().for_each(|crd| drop(ferry_olm::render::fit(crd, kube)));
    crds
}
