//! Reads workloads, their pods and their Events.
use ferry_olm::json::{entries, text};
use jiff::Timestamp;
use kube::api::ListParams;
use serde_json::Value;

use crate::api::{ObjectId, Problem, Reason};
use crate::cluster::{Cluster, Error};
use crate::decide::causes;
use crate::decide::health::{self, Health};

/// Looks at the workloads among `ids` and at their pods.
pub async fn check(cluster: &Cluster, ids: &[&ObjectId]) -> Result<Health, Error> {
    let mut health = Health::default();
    for id in ids.iter().filter(|id| id.is_workload()) {
        let Some(workload) = cluster.get::<Value>(id).await? else {
            health.unready.push(Problem::new(Reason::NotReady, "it does not exist.").on(id));
            continue;
        };
        let labels = entries(&workload["spec"]["selector"]["matchLabels"]);
        let selector: Vec<_> = labels.map(|(key, value)| format!("{key}={}", text(value))).collect();
        let like = ObjectId::new("v1", "Pod", id.namespace.as_deref(), "");
        let pods: Vec<Value> = cluster.list(&like, &ListParams::default().labels(&selector.join(","))).await?;
        let unready = health::judge(&mut health, id, &workload, &pods, Timestamp::now());
        if let Some(subject) = unready.and_then(|own| causes::subject_of_events(&workload, &own)) {
            let about = format!("type=Warning,involvedObject.uid={}", text(&subject["metadata"]["uid"]));
            let like = ObjectId::new("v1", "Event", id.namespace.as_deref(), "");
            let events = cluster.list(&like, &ListParams::default().fields(&about)).await?;
            if let Some(cause) = causes::latest_cause(events, &workload, subject) {
                causes::explain(&mut health.problems, cause);
            }
        }
    }
    Ok(health)
}
