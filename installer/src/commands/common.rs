//! What several commands do.
use ferry_report::{Exit, Failure, OrFail};
use kube::api::ListParams;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::ObjectId;
use crate::cluster::Cluster;

pub const UNREADABLE: &str = "cannot read the cluster";

pub fn print_yaml(objects: &[Value]) -> Result<(), Failure> {
    ferry_report::print_data(ferry_olm::yaml::to_stream(objects).or_fail(Exit::Failed, "cannot write YAML")?.as_bytes())
}

/// Prints objects for kubectl to apply.
pub fn print_objects(objects: &[Value], as_json: bool) -> Result<(), Failure> {
    if as_json {
        return ferry_report::print_json(&json!({"apiVersion": "v1", "kind": "List", "items": objects}));
    }
    print_yaml(objects)
}

/// All objects of one of ferry's own kinds.
pub async fn list_all<K: DeserializeOwned>(cluster: &Cluster, kind: &str) -> Result<Vec<K>, Failure> {
    cluster.list(&ObjectId::ferry(kind, ""), &ListParams::default()).await.or_fail(Exit::Failed, UNREADABLE)
}

pub async fn connect() -> Result<Cluster, Failure> {
    let cluster = Cluster::connect().await.or_fail(Exit::Usage, "found no cluster");
    cluster.map_err(|failure| failure.hint("set KUBECONFIG to a cluster admin's kubeconfig"))
}

/// Fails unless the cluster serves ferry's API.
pub async fn require_crds(cluster: &Cluster) -> Result<(), Failure> {
    for kind in ["Catalog", "Extension", "Installation"] {
        let served = cluster.served(&ObjectId::ferry(kind, "")).await;
        if served.or_fail(Exit::Failed, "cannot ask the cluster for its APIs")?.is_none() {
            return Err(Failure::message(Exit::Failed, format!("the cluster does not serve ferry's {kind} API")).hint(
                "run `ferry-installer bootstrap`, or `ferry-installer crds | kubectl apply --server-side -f -`",
            ));
        }
    }
    Ok(())
}
