//! Whether workloads run, and if not, why.

use ferry_olm::json::{list, text};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::causes;
use crate::api::{ObjectId, Problem, Reason};

/// A container with no readiness probe counts as ready the moment it starts, even if it is about to crash. So it
/// must have run for this long, and for longer if it has crashed before.
const SETTLE: SignedDuration = SignedDuration::from_secs(3);
const SETTLE_AFTER_CRASH: SignedDuration = SignedDuration::from_secs(20);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// The workloads that are not ready, each with how far it is.
    pub unready: Vec<Problem>,
    /// What is wrong below them.
    pub problems: Vec<Problem>,
    /// Whether only time is lacking.
    pub settling: bool,
}

impl Health {
    pub fn is_ready(&self) -> bool {
        self.unready.is_empty()
    }
}

/// Returns the workload's own pods if it is not ready.
pub fn judge<'a>(
    health: &mut Health,
    id: &ObjectId,
    workload: &Value,
    pods: &'a [Value],
    now: Timestamp,
) -> Option<Vec<&'a Value>> {
    let pods = pods.iter().filter(|pod| belongs_to(pod, id) && pod["metadata"]["deletionTimestamp"].is_null());
    // An evicted pod lingers after it has been replaced.
    let pods: Vec<_> = pods.filter(|pod| id.kind == "Job" || pod["status"]["phase"] != "Failed").collect();
    let progress = rollout(id, workload).or_else(|| {
        let fresh = id.kind != "Job" && !pods.iter().all(|pod| has_settled(pod, now));
        health.settling |= fresh;
        fresh.then(|| "its containers have not stayed up yet.".to_owned())
    })?;
    health.unready.push(Problem::new(Reason::NotReady, progress).on(id));
    health.problems.extend(causes::of_workload(workload).chain(pods.iter().copied().flat_map(causes::of_pod)));
    Some(pods)
}

/// Operators that share a namespace often share their pods' labels too, so the selector does not decide.
fn belongs_to(pod: &Value, id: &ObjectId) -> bool {
    let owner = match id.kind.as_str() {
        "Deployment" => format!("{}-{}", id.name, text(&pod["metadata"]["labels"]["pod-template-hash"])),
        _ => id.name.clone(),
    };
    list(&pod["metadata"]["ownerReferences"]).iter().any(|reference| reference["name"] == owner.as_str())
}

/// How far the rollout is, unless it is complete.
fn rollout(id: &ObjectId, workload: &Value) -> Option<String> {
    let status = &workload["status"];
    if id.kind == "Job" {
        return (!is_true(workload, "Complete")).then(|| "it has not completed.".to_owned());
    }
    let count = |key: &str| status[key].as_i64().unwrap_or(0);
    let replicas = workload["spec"]["replicas"].as_i64().unwrap_or(1);
    let (wanted, updated, available, all) = match id.kind.as_str() {
        "DaemonSet" => {
            let wanted = count("desiredNumberScheduled");
            (wanted, count("updatedNumberScheduled"), count("numberAvailable"), wanted)
        }
        _ => (replicas, count("updatedReplicas"), count("availableReplicas"), count("replicas")),
    };
    let by_hand = workload["spec"]["updateStrategy"]["type"] == "OnDelete";
    if count("observedGeneration") < workload["metadata"]["generation"].as_i64().unwrap_or(0) {
        Some("its rollout has not begun.".to_owned())
    } else if !by_hand && (updated < wanted || all > updated) {
        Some("its new pods are not ready.".to_owned())
    } else {
        (available < wanted).then(|| format!("{available} of {wanted} pods are ready."))
    }
}

/// Whether `object` has the condition `kind` with status True.
pub fn is_true(object: &Value, kind: &str) -> bool {
    list(&object["status"]["conditions"])
        .iter()
        .any(|condition| condition["type"] == kind && condition["status"] == "True")
}

fn has_settled(pod: &Value, now: Timestamp) -> bool {
    list(&pod["status"]["containerStatuses"]).iter().all(|container| {
        let needed = if container["restartCount"].as_i64() > Some(0) { SETTLE_AFTER_CRASH } else { SETTLE };
        match text(&container["state"]["running"]["startedAt"]).parse::<Timestamp>().ok() {
            // A start in the future comes from a node whose clock is ahead, and waiting for it would fail the update.
            Some(started) => now.duration_since(started).abs() >= needed,
            None => container["ready"] == true,
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn health(status: Value, container: Value, seconds: i64) -> Health {
        let deployment = json!({"metadata": {"generation": 2}, "spec": {"replicas": 1}, "status": status});
        let pod = |owner: &str, container: Value| {
            json!({
                "metadata": {"namespace": "ops", "name": "op-1-x", "labels": {"pod-template-hash": "1"},
                    "ownerReferences": [{"name": owner}]},
                "status": {"containerStatuses": [container]},
            })
        };
        let pods = [pod("op-1", container), pod("neighbour-1", json!({"state": {"waiting": {"reason": "Broken"}}}))];
        let (mut health, id) = (Health::default(), ObjectId::new("apps/v1", "Deployment", Some("ops"), "op"));
        judge(&mut health, &id, &deployment, &pods, Timestamp::from_second(seconds).unwrap());
        health
    }

    fn rolled_out() -> Value {
        json!({"observedGeneration": 2, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1})
    }

    fn running(restarts: i64) -> Value {
        json!({"ready": true, "restartCount": restarts, "state": {"running": {"startedAt": "1970-01-01T00:00:00Z"}}})
    }

    #[test]
    fn a_container_must_stay_up() {
        assert!(!health(rolled_out(), running(0), 1).is_ready());
        assert!(health(rolled_out(), running(0), 5).is_ready());
        assert!(!health(rolled_out(), running(3), 5).is_ready(), "a crash loop is between two crashes");
        assert!(health(rolled_out(), running(3), 60).is_ready());
        assert!(health(rolled_out(), running(0), -3600).is_ready(), "the node's clock is an hour ahead");
        assert!(!health(rolled_out(), json!({"state": {"terminated": {"exitCode": 1}}}), 60).is_ready());
    }

    #[test]
    fn the_old_pods_do_not_make_an_update_ready() {
        for (key, value) in [("observedGeneration", 1), ("replicas", 2), ("updatedReplicas", 0)] {
            let mut status = rolled_out();
            status[key] = json!(value);
            assert!(!health(status, running(0), 60).is_ready(), "{key}");
        }
    }

    #[test]
    fn causes_come_from_the_workloads_own_pods() {
        let reasons = |container| -> Vec<_> {
            health(json!({}), container, 0).problems.into_iter().map(|problem| problem.reason).collect()
        };
        assert_eq!(reasons(json!({"state": {"waiting": {"reason": "ErrImagePull"}}})), [Reason::ImagePullBackOff]);
        assert_eq!(reasons(json!({"state": {"terminated": {"exitCode": 1}}})), [Reason::CrashLoopBackOff]);
        assert!(reasons(json!({"state": {"waiting": {"reason": "ContainerCreating"}}})).is_empty());
    }
}
