//! The images from which KubeVirt boots the nodes of a hosted cluster.

use std::collections::BTreeMap;

use ferry_oci::{Platform, Reference};
use serde_json::Value;

pub const FILE: &str = "release-manifests/0000_50_installer_coreos-bootimages.yaml";
const COMPONENT: &str = "kube-virt-container";

/// Each image, named as a component. `architectures` are spelled as in Go; none means all.
pub fn images(config_map: &[u8], architectures: &[String]) -> Result<BTreeMap<String, Reference>, String> {
    let documents = ferry_olm::yaml::parse_all(config_map).map_err(|error| format!("`{FILE}`: {error}"))?;
    let stream = documents.iter().find_map(|document| document["data"]["stream"].as_str());
    let stream: Value = serde_json::from_str(stream.unwrap_or_default())
        .map_err(|error| format!("`{FILE}` has no valid `data.stream`: {error}"))?;
    let mut found = BTreeMap::new();
    for (name, entry) in stream["architectures"].as_object().into_iter().flatten() {
        let is_asked = architectures.is_empty() || architectures.contains(&Platform::new("linux", name).architecture);
        if let Some(image) = entry["images"]["kubevirt"]["digest-ref"].as_str().filter(|_| is_asked) {
            found.insert(name, image.parse().map_err(|error| format!("its KubeVirt image for {name}: {error}"))?);
        }
    }
    if found.is_empty() {
        let asked = if architectures.is_empty() { "any architecture".to_owned() } else { architectures.join(" or ") };
        return Err(format!("it names no KubeVirt image for {asked}"));
    }
    let is_alone = architectures.len() <= 1 && found.len() == 1;
    let component = |name| if is_alone { COMPONENT.to_owned() } else { format!("{COMPONENT}-{name}") };
    Ok(found.into_iter().map(|(name, image)| (component(name), image)).collect())
}
