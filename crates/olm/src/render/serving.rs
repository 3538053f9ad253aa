//! Webhooks and API services: what the API server calls, and the Service and certificate through which it does.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::kinds::{CONTAINERS, containers};
use super::{Certificate, Objects, Scope, names, rbac};
use crate::bundle::{CRD, Csv};
use crate::json::{self, edit_list, list, slot, text, texts};

pub(super) const VALIDATING: &str = "ValidatingAdmissionWebhook";
pub(super) const MUTATING: &str = "MutatingAdmissionWebhook";
pub(super) const CONVERSION: &str = "ConversionWebhook";

const COPIED_FIELDS: [&str; 7] = [
    "rules",
    "failurePolicy",
    "matchPolicy",
    "objectSelector",
    "sideEffects",
    "timeoutSeconds",
    "admissionReviewVersions",
];
/// Where controller-runtime and the aggregated API server library look: volume, folder and file stem.
const MOUNTS: [(&str, &str, &str); 2] = [
    ("webhook-cert", "/tmp/k8s-webhook-server/serving-certs", "tls"),
    ("apiservice-cert", "/apiserver.local.config/certificates", "apiserver"),
];

pub(super) fn add(objects: &mut Objects, csv: &Csv, scope: &Scope) -> Vec<Certificate> {
    for webhook in csv.webhooks() {
        match text(&webhook["type"]) {
            CONVERSION => convert_through(objects, webhook, scope),
            _ => drop(objects.insert(admission(webhook, scope))),
        }
    }
    for api in csv.owned_api_services() {
        add_api_service(objects, api, scope);
    }
    let mut ports = BTreeMap::<&str, BTreeMap<i64, Value>>::new();
    for served in csv.webhooks().iter().chain(csv.owned_api_services()) {
        let target = number(&served["targetPort"]).map_or_else(|| served["targetPort"].clone(), Value::from);
        let of_deployment = ports.entry(text(&served["deploymentName"])).or_default();
        let entry = of_deployment.entry(port(served)).or_default();
        if entry.is_null() && target != 0 {
            *entry = target;
        }
    }
    for deployment in csv.deployments().iter().filter(|entry| ports.contains_key(text(&entry["name"]))) {
        delegate_auth(objects, csv, deployment, scope);
    }
    ports.into_iter().filter_map(|(deployment, ports)| expose(objects, deployment, ports, scope)).collect()
}

pub(super) fn webhook_name(webhook: &Value) -> &str {
    let name = text(&webhook["generateName"]);
    name.strip_suffix('-').unwrap_or(name)
}

/// A port's number, quoted or not.
pub(super) fn number(port: &Value) -> Option<i64> {
    port.as_i64().or_else(|| text(port).parse().ok())
}

fn port(served: &Value) -> i64 {
    number(&served["containerPort"]).filter(|&port| port > 0).unwrap_or(443)
}

fn service_reference(served: &Value, scope: &Scope) -> Value {
    json!({"namespace": scope.namespace, "name": names::service(text(&served["deploymentName"])), "port": port(served)})
}

fn admission(definition: &Value, scope: &Scope) -> Value {
    let name = webhook_name(definition);
    // The API server wants three parts in a webhook's name, though not in its configuration's.
    let qualified = if name.matches('.').count() < 2 { format!("{name}.webhook.local") } else { name.to_owned() };
    let mut webhook = json!({"name": qualified, "clientConfig": {"service": service_reference(definition, scope)}});
    webhook["clientConfig"]["service"]["path"] = definition["webhookPath"].clone();
    let mutates = definition["type"] == MUTATING;
    for field in COPIED_FIELDS.into_iter().chain(mutates.then_some("reinvocationPolicy")) {
        webhook[field] = definition[field].clone();
    }
    if !scope.watched.is_empty() {
        let watched = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": scope.watched});
        webhook["namespaceSelector"] = json!({"matchExpressions": [watched]});
    }
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": if mutates { "MutatingWebhookConfiguration" } else { "ValidatingWebhookConfiguration" },
        "metadata": {"name": name},
        "webhooks": [webhook],
    })
}

fn convert_through(objects: &mut Objects, definition: &Value, scope: &Scope) {
    let mut service = service_reference(definition, scope);
    service["path"] = definition["webhookPath"].as_str().unwrap_or("/").into();
    for name in texts(&definition["conversionCRDs"]) {
        if let Some(crd) = objects.get_mut(CRD, "apiextensions.k8s.io", "", name) {
            *slot(crd, &["spec", "conversion"]) = json!({
                "strategy": "Webhook",
                "webhook": {"clientConfig": {"service": service}, "conversionReviewVersions": definition["admissionReviewVersions"]},
            });
        }
    }
}

/// The priorities are those of OLM v0; v1 has no API services.
fn add_api_service(objects: &mut Objects, api: &Value, scope: &Scope) {
    objects.insert(json!({
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": format!("{}.{}", text(&api["version"]), text(&api["group"]))},
        "spec": {
            "group": api["group"],
            "version": api["version"],
            "groupPriorityMinimum": 2000,
            "versionPriority": 15,
            "service": service_reference(api, scope),
        },
    }));
}

/// As under OLM v0, a server may ask the API server who calls it.
fn delegate_auth(objects: &mut Objects, csv: &Csv, deployment: &Value, scope: &Scope) {
    let account = rbac::pod_account(&deployment["spec"]["template"]);
    let mut stem = names::service(text(&deployment["name"]));
    // These names are the cluster's, and many operators call their webhook's Deployment `controller-manager`.
    if !csv.owned_api_services().iter().any(|api| api["deploymentName"] == deployment["name"]) {
        stem = format!("{}-{stem}", csv.name());
    }
    let delegator = ("ClusterRole", "system:auth-delegator");
    objects.insert(rbac::binding(&format!("{stem}-system:auth-delegator"), None, delegator, account, scope));
    let reader = ("Role", "extension-apiserver-authentication-reader");
    objects.insert(rbac::binding(&format!("{stem}-auth-reader"), Some("kube-system"), reader, account, scope));
}

/// Gives a deployment its Service and mounts its certificate. `ports` maps each port to its target, or to null.
fn expose(objects: &mut Objects, deployment: &str, ports: BTreeMap<i64, Value>, scope: &Scope) -> Option<Certificate> {
    let namespace = &scope.namespace;
    let name = names::service(deployment);
    let secret = names::join(&name, "cert");
    let spec = slot(objects.get_mut("Deployment", "apps", namespace, deployment)?, &["spec"]);
    let selector = match &spec["selector"]["matchLabels"] {
        Value::Object(labels) if !labels.is_empty() => spec["selector"]["matchLabels"].clone(),
        _ => spec["template"]["metadata"]["labels"].clone(),
    };
    mount(slot(spec, &["template", "spec"]), &secret);

    // A shipped Service of this name keeps its metadata and its other ports.
    let service = objects
        .offer(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": namespace}}));
    let spec = slot(service, &["spec"]);
    *slot(spec, &["selector"]) = selector;
    edit_list(spec, "ports", |all| {
        all.retain(|shipped| shipped["port"].as_i64().is_some_and(|port| !ports.contains_key(&port)));
        for shipped in all.iter_mut().filter(|shipped| text(&shipped["name"]).is_empty()) {
            shipped["name"] = shipped["port"].to_string().into();
        }
        all.extend(ports.iter().map(|(&port, target)| {
            json!({"name": port.to_string(), "port": port, "targetPort": if target.is_null() { port.into() } else { target.clone() }})
        }));
    });
    let dns_names = ["", ".svc", ".svc.cluster.local"].map(|suffix| format!("{name}.{namespace}{suffix}")).to_vec();
    Some(Certificate {
        namespace: namespace.clone(),
        secret,
        service: name,
        deployment: deployment.to_owned(),
        dns_names,
    })
}

/// Whatever the bundle mounts in the certificate's places gives way.
fn mount(pod: &mut Value, secret: &str) {
    let mounts = containers(pod).flat_map(|container| list(&container["volumeMounts"]));
    let in_the_way = mounts.filter(|mount| is_in_the_way(mount));
    let displaced: Vec<Value> =
        in_the_way.map(|mount| mount["name"].clone()).chain(MOUNTS.map(|(name, ..)| name.into())).collect();
    let stays = |item: &Value| !displaced.contains(&item["name"]);

    edit_list(pod, "volumes", |volumes| {
        volumes.retain(stays);
        volumes.extend(MOUNTS.map(|(name, _, stem)| {
            let items =
                ["crt", "key"].map(|part| json!({"key": format!("tls.{part}"), "path": format!("{stem}.{part}")}));
            json!({"name": name, "secret": {"secretName": secret, "items": items}})
        }));
    });
    for key in CONTAINERS {
        for container in json::items_mut(pod, &format!("/{key}")) {
            edit_list(container, "volumeMounts", |mounts| {
                // A displaced volume that is mounted elsewhere too has the certificate there.
                for mount in mounts.iter_mut().filter(|mount| !stays(mount) && mount["name"] != MOUNTS[1].0) {
                    *slot(mount, &["name"]) = MOUNTS[0].0.into();
                }
                mounts.retain(|mount| !is_in_the_way(mount));
                mounts.extend(MOUNTS.map(|(name, path, _)| json!({"name": name, "mountPath": path})));
            });
        }
    }
}

fn is_in_the_way(mount: &Value) -> bool {
    MOUNTS.iter().any(|(_, path, _)| text(&mount["mountPath"]).trim_end_matches('/') == *path)
}
