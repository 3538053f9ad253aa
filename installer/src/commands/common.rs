//! What several commands do.
use ferry_report::{Exit, Failure, OrFail};
use serde_json::Value;

use crate::api::ObjectId;
use crate::cluster::Cluster;

pub fn print_yaml(objects: &[Value]) -> Result<(), Failure> {
    ferry_report::print_data(ferry_olm::yaml::to_stream(objects).or_fail(Exit::Failed, "cannot write YAML")?.as_bytes())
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
