//! Keeps the users of a named port working when its name goes.
//!
//! A container may list one port under two names. Server-side apply refuses that, so only the last entry stays.

use serde_json::Value;

use super::kinds;
use crate::bundle::scalar_text;
use crate::json::{self, entries, list, text};

const PROBES: [&str; 5] =
    ["livenessProbe", "readinessProbe", "startupProbe", "lifecycle/postStart", "lifecycle/preStop"];

pub(super) struct LostName {
    pod_labels: Value,
    name: Value,
    number: Value,
    /// The name that the port keeps, if any.
    kept: Value,
}

/// The names that a workload is about to lose. Its own probes and hooks get the numbers in their place.
pub(super) fn lost_names(workload: &mut Value) -> Vec<LostName> {
    let Some(template) = kinds::pod_template(workload).and_then(|at| workload.pointer_mut(at)) else { return vec![] };
    let labels = template["metadata"]["labels"].clone();
    let mut all = Vec::new();
    for containers in ["/spec/containers", "/spec/initContainers"] {
        for container in json::items_mut(template, containers) {
            let lost: Vec<_> = repeated_ports(container, &labels).collect();
            for (probe, action) in PROBES.iter().flat_map(|probe| [(probe, "httpGet"), (probe, "tcpSocket")]) {
                renumber(container.pointer_mut(&format!("/{probe}/{action}/port")), &lost);
            }
            all.extend(lost);
        }
    }
    all
}

fn repeated_ports(container: &Value, pod_labels: &Value) -> impl Iterator<Item = LostName> {
    let mut last = std::collections::HashMap::new();
    let protocol = |port| Some(text(port)).filter(|name| !name.is_empty()).unwrap_or("TCP");
    list(&container["ports"]).iter().rev().filter_map(move |port| {
        let (name, number) = (&port["name"], &port["containerPort"]);
        let kept = *last.entry((number.as_i64(), protocol(&port["protocol"]))).or_insert(name);
        (name.is_string() && name != kept).then(|| LostName {
            pod_labels: pod_labels.clone(),
            name: name.clone(),
            number: number.clone(),
            kept: kept.clone(),
        })
    })
}

/// Gives a Service, a NetworkPolicy or a monitor another way to the ports that its pods no longer name.
pub(super) fn follow(object: &mut Value, lost: &[LostName]) {
    let selected = |selector: &Value| -> Vec<&LostName> {
        let has = |it: &LostName, (key, value): (&String, _)| scalar_text(&it.pod_labels[key]) == scalar_text(value);
        lost.iter().filter(|it| entries(selector).all(|label| has(it, label))).collect()
    };
    match kinds::of(object).map(|kind| kind.name) {
        Some("Service") => {
            let lost = selected(&object["spec"]["selector"]);
            for port in json::items_mut(object, "/spec/ports") {
                renumber(port.get_mut("targetPort"), lost.iter().copied());
            }
        }
        Some("NetworkPolicy") => {
            let lost = selected(&object["spec"]["podSelector"]["matchLabels"]);
            for port in json::items_mut(object, "/spec/ingress").flat_map(|rule| json::items_mut(rule, "/ports")) {
                renumber(port.get_mut("port"), lost.iter().copied());
            }
        }
        Some("PodMonitor") => {
            let lost = selected(&object["spec"]["selector"]["matchLabels"]);
            for endpoint in json::items_mut(object, "/spec/podMetricsEndpoints") {
                renumber(endpoint.get_mut("targetPort"), lost.iter().copied());
                let Some(lost) = lost.iter().find(|lost| lost.name == endpoint["port"]) else { continue };
                // `port` takes only a name, and `portNumber` is too new for many clusters.
                json::take(endpoint, "port");
                let (key, port) =
                    if lost.kept.is_string() { ("port", &lost.kept) } else { ("targetPort", &lost.number) };
                *json::slot(endpoint, &[key]) = port.clone();
            }
        }
        // Its selector is for Services, so it does not tell the pods.
        Some("ServiceMonitor") => {
            for endpoint in json::items_mut(object, "/spec/endpoints") {
                renumber(endpoint.get_mut("targetPort"), lost);
            }
        }
        _ => {}
    }
}

fn renumber<'a>(port: Option<&mut Value>, lost: impl IntoIterator<Item = &'a LostName>) {
    if let Some(port) = port
        && let Some(lost) = lost.into_iter().find(|lost| lost.name == *port)
    {
        *port = lost.number.clone();
    }
}
