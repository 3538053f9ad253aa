//! Why a workload does not run, from its conditions, its pods and their Events, each with what to do.

use ferry_olm::json::{list, text};
use jiff::Timestamp;
use serde_json::Value;

use crate::api::{ObjectId, Problem, Reason};

/// What a workload's own conditions say.
pub fn of_workload(workload: &Value) -> impl Iterator<Item = Problem> {
    let failed = list(&workload["status"]["conditions"]).iter().filter(|condition| condition["status"] == "True");
    let problems = failed.filter_map(|condition| match text(&condition["type"]) {
        "ReplicaFailure" => Some(refused_pod(text(&condition["message"]))),
        "Failed" => {
            let message = format!("{}. Delete the Job to have it run again.", sentence(&condition["message"]));
            Some(Problem::new(Reason::Other(text(&condition["reason"]).to_owned()), message))
        }
        _ => None,
    });
    problems.map(|problem| problem.on(ObjectId::of(workload)))
}

/// The object whose Events may tell more: why a pod is not set up, or why a workload other than a Deployment has none.
pub fn subject_of_events<'a>(workload: &'a Value, pods: &[&'a Value]) -> Option<&'a Value> {
    newest_stuck(pods)
        .or_else(|| pods.iter().copied().find(|pod| was_stopped(pod)))
        .or((pods.is_empty() && workload["kind"] != "Deployment").then_some(workload))
}

/// Whether a container has ended as one does that is told to. Only an Event says why the kubelet did that.
fn was_stopped(pod: &Value) -> bool {
    let is_stop = |state: &Value| {
        matches!(state["terminated"]["exitCode"].as_i64(), Some(0 | 137 | 143))
            && state["terminated"]["reason"] != "OOMKilled"
    };
    let mut containers = list(&pod["status"]["containerStatuses"]).iter().filter(|it| it["ready"] != true);
    containers.any(|it| is_stop(&it["state"]) || is_stop(&it["lastState"]))
}

/// An older pod can be stuck on a fault that the workload no longer has.
fn newest_stuck<'a>(pods: &[&'a Value]) -> Option<&'a Value> {
    let is_stuck = |pod: &&Value| pod["status"]["phase"] == "Pending" && pod["spec"]["nodeName"].is_string();
    pods.iter()
        .copied()
        .filter(is_stuck)
        .max_by_key(|pod| text(&pod["metadata"]["creationTimestamp"]).parse::<Timestamp>().ok())
}

/// A fault that goes on updates its first Event, so one that has passed can come later in the list.
pub fn latest_cause(mut events: Vec<Value>, workload: &Value, subject: &Value) -> Option<Problem> {
    events.sort_by_cached_key(|event| {
        [&event["series"]["lastObservedTime"], &event["lastTimestamp"], &event["eventTime"]]
            .into_iter()
            .find_map(|time| text(time).parse::<Timestamp>().ok())
    });
    events.iter().rev().find_map(|event| {
        let (reason, said) = (text(&event["reason"]), sentence(&event["message"]));
        let advice = match reason {
            "FailedPostStartHook" => {
                "The kubelet stops a container whose postStart hook fails. Give the hook what it needs."
            }
            "Unhealthy" if !said.starts_with("Readiness") => "The kubelet stops a container that fails this probe.",
            _ if was_stopped(subject) => return None,
            "FailedCreate" => return Some(refused_pod(said).on(ObjectId::of(workload))),
            "FailedMount" | "FailedAttachVolume" => "Create what the volume names, or correct spec.config.volumes.",
            "FailedCreatePodSandBox" => "Check the node's network plugin and container runtime.",
            _ => return None,
        };
        Some(Problem::new(Reason::Other(reason.to_owned()), format!("{said}. {advice}")).on(pod_id(subject)))
    })
}

/// Puts an Event's cause in the place of the exit code of the same pod, which it explains.
pub fn explain(problems: &mut Vec<Problem>, cause: Problem) {
    let is_effect = |it: &Problem| {
        it.object == cause.object
            && (it.reason == Reason::CrashLoopBackOff || it.reason == Reason::Other("PostStartHookError".to_owned()))
    };
    let at = problems.iter().position(is_effect).unwrap_or(problems.len());
    problems.retain(|it| !is_effect(it));
    problems.insert(at, cause);
}

fn sentence(message: &Value) -> &str {
    text(message).trim().trim_end_matches('.')
}

fn pod_id(pod: &Value) -> ObjectId {
    ObjectId::new("v1", "Pod", pod["metadata"]["namespace"].as_str(), text(&pod["metadata"]["name"]))
}

/// The API server's refusal of a pod, without the pod's name, which differs with each try.
fn refused_pod(message: &str) -> Problem {
    let why = message.split_once("is forbidden: ").map_or(message, |(_, why)| why).trim_end_matches('.');
    let has = |words: &[&str]| words.iter().any(|word| why.contains(word));
    let (reason, advice) = if has(&["exceeded quota", "failed quota"]) {
        (Reason::QuotaExceeded, "Raise the namespace's ResourceQuota, or set spec.config.resources.")
    } else if has(&["violates PodSecurity"]) {
        (Reason::AdmissionDenied, "Relax the namespace's label pod-security.kubernetes.io/enforce.")
    } else if has(&["denied", "security context constraint"]) {
        (Reason::AdmissionDenied, "Exempt the operator from that policy, or meet it with spec.config.")
    } else {
        (Reason::FailedCreate, "Remove that cause; the pods are then created by themselves.")
    };
    Problem::new(reason, format!("its pods are refused: {why}. {advice}"))
}

pub fn of_pod(pod: &Value) -> Vec<Problem> {
    let (namespace, name) = (text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
    let status = &pod["status"];
    let unscheduled =
        list(&status["conditions"]).iter().filter(|it| it["type"] == "PodScheduled" && it["status"] == "False");
    let unscheduled = unscheduled.map(|condition| {
        let advice = "Free a node, or set spec.config.nodeSelector, tolerations or resources.";
        Problem::new(Reason::Unschedulable, format!("{} {advice}", text(&condition["message"])))
    });
    let containers = list(&status["initContainerStatuses"]).iter().chain(list(&status["containerStatuses"]).iter());
    let containers = containers.filter_map(|container| container_problem(container, namespace, name));
    unscheduled.chain(containers).map(|problem| problem.on(pod_id(pod))).collect()
}

pub fn cannot_pull(container: &Value) -> bool {
    matches!(text(&container["state"]["waiting"]["reason"]), "ErrImagePull" | "ImagePullBackOff")
}

/// The kubelet alternates between two reasons for one fault. Each pair gives one text, so that the status is steady.
fn container_problem(container: &Value, namespace: &str, pod: &str) -> Option<Problem> {
    let (name, state) = (text(&container["name"]), &container["state"]);
    let reason = text(&state["waiting"]["reason"]);
    if cannot_pull(container) {
        let message = format!(
            "the node cannot pull {}. Check that nodes reach the mirror and trust it, and that `bootstrap` had a \
             --pull-secret if it needs a login; `kubectl describe pod -n {namespace} {pod}` shows the node's error.",
            text(&container["image"])
        );
        return Some(Problem::new(Reason::ImagePullBackOff, message));
    }
    if !matches!(reason, "" | "ContainerCreating" | "PodInitializing" | "CrashLoopBackOff") {
        let advice = "Create what it lacks, or correct spec.config.";
        return Some(Problem::new(
            Reason::Other(reason.to_owned()),
            format!("container {name}: {}. {advice}", sentence(&state["waiting"]["message"])),
        ));
    }
    if state["terminated"]["exitCode"] == 0 && container["restartCount"] == 0 || container["ready"] == true {
        return None;
    }
    let exit =
        [state, &container["lastState"]].into_iter().map(|state| &state["terminated"]).find(|it| it.is_object())?;
    let advice = match text(&exit["reason"]) {
        "OOMKilled" => "It ran out of memory: raise the limit with spec.config.resources.".to_owned(),
        _ => format!("See `kubectl logs -n {namespace} {pod} -c {name} --previous`."),
    };
    Some(Problem::new(
        Reason::CrashLoopBackOff,
        format!("container {name} exits with code {}. {advice}", exit["exitCode"]),
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const EARLY: &str = "2026-01-01T00:00:01Z";
    const LATE: &str = "2026-01-01T00:04:00.000001Z";

    #[test]
    fn a_fault_that_goes_on_is_named_before_one_that_has_passed() {
        let passed = json!({"reason": "FailedMount", "message": "cache timed out", "lastTimestamp": EARLY});
        let unknown = json!({"reason": "DNSConfigForming", "lastTimestamp": "2026-01-02T00:00:00Z"});
        for mut lasting in [
            json!({"lastTimestamp": LATE, "eventTime": null}),
            json!({"lastTimestamp": null, "eventTime": LATE}),
            json!({"eventTime": "2026-01-01T00:00:00.000000Z", "series": {"lastObservedTime": LATE}}),
        ] {
            (lasting["reason"], lasting["message"]) = (json!("FailedMount"), json!("no such configmap"));
            for events in [[&lasting, &passed, &unknown], [&unknown, &passed, &lasting]] {
                let cause = latest_cause(events.map(Value::clone).into(), &Value::Null, &Value::Null).unwrap();
                assert!(cause.message.starts_with("no such configmap."), "{lasting}: {}", cause.message);
            }
        }
    }

    #[test]
    fn the_newest_pod_that_is_stuck_on_a_node_is_asked_about() {
        let pod = |created, node: Option<&str>| {
            let status = json!({"phase": "Pending"});
            json!({"metadata": {"creationTimestamp": created}, "spec": {"nodeName": node}, "status": status})
        };
        let (old, new, unscheduled) = (pod(EARLY, Some("a")), pod(LATE, Some("a")), pod("2026-01-02T00:00:00Z", None));
        for pods in [[&old, &new, &unscheduled], [&unscheduled, &new, &old]] {
            assert_eq!(newest_stuck(&pods), Some(&new));
        }
    }
}
