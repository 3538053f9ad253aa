//! The images that a cluster needs beside its operators'.

use std::collections::BTreeSet;

use ferry_oci::Reference;
use ferry_olm::json::{list, text};
use serde_json::Value;

use crate::api::ObjectId;
use crate::cluster::{Cluster, Error};
use crate::decide::platform::OPENSHIFT;

/// With the path to the pod. A ReplicaSet without pods is what `kubectl rollout undo` goes back to.
const WORKLOADS: [(&str, &str, &str); 7] = [
    ("v1", "Pod", ""),
    ("apps/v1", "Deployment", "/spec/template"),
    ("apps/v1", "ReplicaSet", "/spec/template"),
    ("apps/v1", "StatefulSet", "/spec/template"),
    ("apps/v1", "DaemonSet", "/spec/template"),
    ("batch/v1", "Job", "/spec/template"),
    ("batch/v1", "CronJob", "/spec/jobTemplate/spec/template"),
];

/// The OpenShift release that it runs, and those that it has begun to update to.
pub async fn releases(cluster: &Cluster) -> Result<BTreeSet<String>, Error> {
    let version = cluster.get::<Value>(&ObjectId::new(OPENSHIFT, "ClusterVersion", None, "version")).await?;
    let version = version.unwrap_or_default();
    let mut images = BTreeSet::from_iter(
        [&version["spec"]["desiredUpdate"], &version["status"]["desired"]]
            .into_iter()
            .filter_map(|it| in_full(&it["image"])),
    );
    for release in list(&version["status"]["history"]) {
        images.extend(in_full(&release["image"]));
        if release["state"] == "Completed" {
            break;
        }
    }
    Ok(images)
}

/// What pods run, and what workloads would start.
pub async fn workloads(cluster: &Cluster) -> Result<BTreeSet<String>, Error> {
    let mut images = BTreeSet::new();
    let note = |_: &str, _: &Value, pod: &Value| {
        images.extend(named_by(pod));
        // A tag may have moved since the node pulled it. An ID without a name is the node's own.
        let pulled =
            ["containerStatuses", "initContainerStatuses"].into_iter().flat_map(|key| list(&pod["status"][key]));
        images.extend(pulled.map(|it| &it["imageID"]).filter(|id| text(id).contains('@')).filter_map(in_full));
    };
    each_workload(cluster, note).await?;
    Ok(images)
}

/// Gives `visit` the kind and metadata of each pod and workload, and the pod or its template.
pub async fn each_workload(cluster: &Cluster, mut visit: impl FnMut(&str, &Value, &Value)) -> Result<(), Error> {
    for (api_version, kind, path) in WORKLOADS {
        let like = ObjectId::new(api_version, kind, None, "");
        let mut pages = cluster.pages(&like);
        while let Some(page) = pages.next().await? {
            page.iter().for_each(|it| visit(kind, &it["metadata"], it.pointer(path).unwrap_or(&Value::Null)));
        }
    }
    Ok(())
}

/// The images that a pod's spec names.
pub fn named_by(pod: &Value) -> impl Iterator<Item = String> {
    let containers = ["containers", "initContainers"].into_iter().flat_map(|key| list(&pod["spec"][key]));
    let volumes = list(&pod["spec"]["volumes"]).iter().map(|volume| &volume["image"]["reference"]);
    containers.map(|container| &container["image"]).chain(volumes).filter_map(in_full)
}

/// With the host and the tag that a node assumes. `None` for what no node can pull.
fn in_full(image: &Value) -> Option<String> {
    let image: Reference = text(image).trim_start_matches("docker-pullable://").parse().ok()?;
    Some(if image.tag().is_none() && image.digest().is_none() { format!("{image}:latest") } else { image.to_string() })
}
