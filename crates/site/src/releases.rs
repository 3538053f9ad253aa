//! What OpenShift needs to find and trust mirrored releases.

use std::collections::{BTreeMap, BTreeSet};

use ferry_archive::lock::Lock;
use ferry_oci::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Destination;

/// What an import's record keeps of its releases, so that later files cover them too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Releases {
    /// In base64, by payload.
    signatures: BTreeMap<Digest, BTreeSet<String>>,
    /// Below the prefix, as is `graph_image`.
    #[serde(skip_serializing_if = "Option::is_none")]
    payloads: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    graph_image: Option<String>,
}

impl Releases {
    pub fn of(lock: &Lock, destination: &Destination) -> Self {
        let signed = lock.releases.iter().filter(|release| !release.signatures.is_empty());
        let graph = lock.graph.as_ref().map(|graph| &graph.mirrored);
        Self {
            signatures: signed.map(|release| (release.digest, release.signatures.iter().cloned().collect())).collect(),
            payloads: graph.map(|_| destination.path(&lock.release_paths().releases)),
            graph_image: graph
                .map(|image| format!("{}:{}", destination.path(&image.path), image.tag.as_deref().unwrap_or("latest"))),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The cluster finds it by its label, and a release's signatures by the start of their keys.
pub fn signature_config_map<'a>(imports: impl Iterator<Item = &'a Releases>) -> Option<Value> {
    let mut by_payload = BTreeMap::<_, BTreeSet<_>>::new();
    for (payload, signatures) in imports.flat_map(|releases| &releases.signatures) {
        by_payload.entry(payload).or_default().extend(signatures);
    }
    let mut data = BTreeMap::new();
    for (payload, signatures) in by_payload {
        data.extend((1..).map(|number| format!("{}-{number}", payload.as_tag())).zip(signatures));
    }
    (!data.is_empty()).then(|| {
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "name": "mirrored-release-signatures",
                "namespace": "openshift-config-managed",
                "labels": {"release.openshift.io/verification-signatures": ""},
            },
            "binaryData": data,
        })
    })
}

pub fn update_service<'a>(
    mut newest_first: impl Iterator<Item = &'a Releases>,
    destination: &Destination,
) -> Option<Value> {
    let (payloads, graph) = newest_first.find_map(|each| each.payloads.as_ref().zip(each.graph_image.as_ref()))?;
    Some(json!({
        "apiVersion": "updateservice.operator.openshift.io/v1",
        "kind": "UpdateService",
        "metadata": {"name": "update-service-oc-mirror", "namespace": "openshift-update-service"},
        "spec": {
            "replicas": 2,
            "releases": format!("{destination}/{payloads}"),
            "graphDataImage": format!("{destination}/{graph}"),
        },
    }))
}
