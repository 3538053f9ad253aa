//! The objects that offer a mirrored catalog: ferry's own, OLM v0's and OLM v1's.

use std::collections::{BTreeMap, BTreeSet};

use ferry_olm::catalog::CONFIGS;
use ferry_olm::json::slot;
use serde_json::{Map, Value, json};

use crate::mirror_rules::Mirrors;

pub fn ferry_catalog(
    name: &str,
    image: &str,
    mirrors: &BTreeMap<&str, Mirrors>,
    replaces: &BTreeSet<String>,
    insecure: bool,
) -> Value {
    let rules = mirrors.iter().map(|(source, mirrors)| json!({"source": source, "mirror": mirrors.places.first()}));
    let mut spec = json!({"image": image, "mirrors": rules.collect::<Vec<_>>()});
    if !replaces.is_empty() {
        spec["replaces"] = json!(replaces);
    }
    if insecure {
        spec["insecure"] = true.into();
    }
    json!({"apiVersion": "ferry.airgap/v1", "kind": "Catalog", "metadata": {"name": name}, "spec": spec})
}

pub fn catalog_source(name: &str, image: &str, template: &Map<String, Value>, has_only_files: bool) -> Value {
    let section = |key| template.get(key).and_then(Value::as_object).cloned().unwrap_or_default();
    let (mut metadata, mut spec) = (section("metadata"), Value::Object(section("spec")));
    // A template that was saved from a cluster has fields that only the server may set.
    metadata.retain(|key, _| key == "labels" || key == "annotations");
    metadata.insert("name".to_owned(), format!("cs-{name}").into());
    metadata.insert("namespace".to_owned(), "openshift-marketplace".into());
    spec["sourceType"] = "grpc".into();
    spec["image"] = image.into();
    if has_only_files {
        // Otherwise its pod fails, and OLM then resolves nothing from any catalog.
        *slot(&mut spec, &["grpcPodConfig", "extractContent", "catalogDir"]) = format!("/{CONFIGS}").into();
    }
    // The publisher's cache describes other content, and opm would refuse to start with it.
    if let Some(Value::Object(extract)) = spec.pointer_mut("/grpcPodConfig/extractContent") {
        extract.remove("cacheDir");
    }
    json!({"apiVersion": "operators.coreos.com/v1alpha1", "kind": "CatalogSource", "metadata": metadata, "spec": spec})
}

pub fn cluster_catalog(name: &str, image: &str) -> Value {
    json!({
        "apiVersion": "olm.operatorframework.io/v1",
        "kind": "ClusterCatalog",
        "metadata": {"name": format!("cc-{name}")},
        "spec": {"priority": 0, "source": {"type": "Image", "image": {"ref": image}}},
    })
}
