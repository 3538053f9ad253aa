//! Faults that keep a bundle from installing on any cluster.

use std::collections::{BTreeSet, HashSet};

use ferry_report::{Code, Finding};
use serde_json::Value;

use super::crd::{APPROVAL, lacks_approval};
use super::serving::{CONVERSION, MUTATING, VALIDATING, number, webhook_name};
use super::{kinds, names, rbac};
use crate::bundle::{Bundle, CRD, Csv};
use crate::json::{self, entries, list, text, texts};

const NAME_RULE: &str =
    "a name has lower-case letters, digits, `-` and `.`, and starts and ends with a letter or digit";

pub(super) fn bundle(bundle: &Bundle) -> Vec<Finding> {
    let mut faults = Vec::new();
    let crds: Vec<_> = bundle.crds().map(json::name).collect();
    faults.extend(repeated(crds.iter().copied()).map(|name| format!("the CRD `{name}` is shipped twice")));
    if let Some(csv) = &bundle.csv {
        let owned = csv.owned_crds().iter().map(|crd| text(&crd["name"]));
        let lacking = owned.filter(|name| !crds.contains(name));
        faults.extend(lacking.map(|name| format!("the CSV owns the CRD `{name}`, which is not in `manifests/`")));
        let shipped =
            bundle.objects.iter().map(|o| &o.value).filter(|o| o["kind"] == "Deployment" && json::group(o) == "apps");
        let deployments = csv.deployments().iter().map(|entry| text(&entry["name"])).chain(shipped.map(json::name));
        faults.extend(repeated(deployments).map(|name| format!("two deployments are named `{name}`")));
        if !matches!(text(&csv.spec()["install"]["strategy"]), "deployment" | "") || !csv.spec()["install"].is_object()
        {
            faults.push("the CSV needs `spec.install` with the strategy `deployment`".to_owned());
        }
        let permissions = csv.permissions().iter().chain(csv.cluster_permissions());
        let misshapen = permissions.filter(|entry| !entry["rules"].is_array() && !entry["rules"].is_null());
        faults.extend(misshapen.map(|entry| format!("the `rules` for `{}` are not a list", rbac::account(entry))));
        let ports = csv.webhooks().iter().chain(csv.owned_api_services()).map(|served| &served["containerPort"]);
        let wrong = ports.filter(|port| !port.is_null() && !matches!(number(port), Some(0..=65535)));
        faults.extend(wrong.map(|port| format!("the `containerPort` {port} is not a port's number")));
        webhooks(csv, &mut faults);
        api_services(csv, &mut faults);
        services(csv, &mut faults);
    }
    faults.into_iter().map(|fault| Finding::error(Code::BundleInvalid, fault)).collect()
}

fn repeated<T: std::hash::Hash + Eq + Copy>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    let mut seen = HashSet::new();
    items.filter(move |item| !seen.insert(*item))
}

fn unknown_deployment<'a>(csv: &Csv, served: &'a Value) -> Option<&'a str> {
    let name = text(&served["deploymentName"]);
    (!csv.deployments().iter().any(|entry| entry["name"] == name)).then_some(name)
}

fn webhooks(csv: &Csv, faults: &mut Vec<String>) {
    let identities = csv.webhooks().iter().map(|webhook| (text(&webhook["type"]), webhook_name(webhook)));
    faults.extend(repeated(identities).map(|(kind, name)| format!("two webhooks of type {kind} are named `{name}`")));
    let conversions = csv.webhooks().iter().filter(|webhook| webhook["type"] == CONVERSION);
    let converted = conversions.flat_map(|webhook| texts(&webhook["conversionCRDs"]).collect::<HashSet<_>>());
    faults.extend(repeated(converted).map(|crd| format!("two webhooks convert the CRD `{crd}`")));

    for webhook in csv.webhooks() {
        let name = webhook_name(webhook);
        let mut fault = |what: String| faults.push(format!("the webhook `{name}` {what}"));
        if let Some(deployment) = unknown_deployment(csv, webhook) {
            fault(format!("names the deployment `{deployment}`, which the CSV does not have"));
        }
        if list(&webhook["admissionReviewVersions"]).is_empty() {
            fault("has no `admissionReviewVersions`".to_owned());
        }
        match text(&webhook["type"]) {
            CONVERSION => {
                let is_owned = |crd: &&str| csv.owned_crds().iter().any(|owned| owned["name"] == *crd);
                for crd in texts(&webhook["conversionCRDs"]).filter(|crd| !is_owned(crd)) {
                    fault(format!("converts the CRD `{crd}`, which the CSV does not own"));
                }
            }
            VALIDATING | MUTATING => {
                if !matches!(text(&webhook["sideEffects"]), "None" | "NoneOnDryRun") {
                    fault("needs `sideEffects: None` or `NoneOnDryRun`".to_owned());
                }
                for target in list(&webhook["rules"]).iter().filter_map(forbidden_target) {
                    fault(format!("intercepts {target}, which could keep it from ever being removed"));
                }
            }
            other => fault(format!("has the type `{other}`, not {VALIDATING}, {MUTATING} or {CONVERSION}")),
        }
    }
}

fn forbidden_target(rule: &Value) -> Option<String> {
    let is_webhooks = |resource: &str| {
        let resource = resource.to_ascii_lowercase();
        matches!(
            resource.trim_end_matches('s'),
            "*" | "mutatingwebhookconfiguration" | "validatingwebhookconfiguration"
        )
    };
    texts(&rule["apiGroups"]).find_map(|group| match group {
        "*" | "olm.operatorframework.io" | "ferry.airgap" => Some(format!("the API group `{group}`")),
        "admissionregistration.k8s.io" if texts(&rule["resources"]).any(is_webhooks) => {
            Some("webhook configurations".into())
        }
        _ => None,
    })
}

fn api_services(csv: &Csv, faults: &mut Vec<String>) {
    for api in csv.owned_api_services() {
        let name = format!("{}.{}", text(&api["version"]), text(&api["group"]));
        if let Some(deployment) = unknown_deployment(csv, api) {
            faults.push(format!(
                "the API service `{name}` names the deployment `{deployment}`, which the CSV does not have"
            ));
        }
    }
}

/// A Service is named after its deployment, but with no dots and fewer characters.
fn services(csv: &Csv, faults: &mut Vec<String>) {
    let served = csv.webhooks().iter().chain(csv.owned_api_services());
    let deployments: BTreeSet<_> = served.map(|served| text(&served["deploymentName"])).collect();
    let services = Vec::from_iter(deployments.into_iter().map(names::service));
    let shared = repeated(services.iter());
    faults.extend(shared.map(|name| format!("two deployments would share the Service `{name}`; rename one")));
}

/// The commonest reasons for which an API server refuses a rendered object.
pub(super) fn object(object: &Value) -> Option<Finding> {
    let mut causes = Vec::new();
    let name = json::name(object);
    if text(&object["apiVersion"]).is_empty() {
        causes.push("it has no `apiVersion`".to_owned());
    }
    // RBAC names, and some others, may hold more than a subdomain does.
    let is_strict = kinds::of(object).is_some() && json::group(object) != "rbac.authorization.k8s.io";
    if if is_strict { !names::is_subdomain(name) } else { name.contains(['/', '%']) || matches!(name, "." | "..") } {
        causes.push(NAME_RULE.to_owned());
    }
    match kinds::of(object).map(|kind| kind.name) {
        Some(CRD) => crd(object, &mut causes),
        Some("Deployment" | "DaemonSet" | "StatefulSet") => {
            selector(&object["spec"], &mut causes);
            pod(&object["spec"], &mut causes);
        }
        Some("Service") if !names::is_label(name) || name.starts_with(|first: char| first.is_ascii_digit()) => {
            causes.push("a Service's name starts with a letter, and has no `.` and at most 63 characters".to_owned());
        }
        Some("Job") => pod(&object["spec"], &mut causes),
        Some("CronJob") => pod(&object["spec"]["jobTemplate"]["spec"], &mut causes),
        Some("Role" | "ClusterRole") if list(&object["rules"]).iter().any(|rule| list(&rule["verbs"]).is_empty()) => {
            causes.push("a rule has no `verbs`".to_owned());
        }
        _ => {}
    }
    let finding = Finding::error(Code::ObjectInvalid, format!("{} is not valid", json::label(object)));
    (!causes.is_empty()).then_some(Finding { causes, ..finding })
}

fn crd(crd: &Value, causes: &mut Vec<String>) {
    let (name, spec) = (json::name(crd), &crd["spec"]);
    let expected = format!("{}.{}", text(&spec["names"]["plural"]), text(&spec["group"]));
    if name != expected {
        causes.push(format!("its plural and group make its name `{expected}`"));
    }
    if lacks_approval(crd) {
        causes.push(format!(
            "its group is Kubernetes' own, so it needs the annotation `{APPROVAL}`: a URL, or `unapproved`"
        ));
    }
    if !matches!(text(&spec["scope"]), "Namespaced" | "Cluster") {
        causes.push("`spec.scope` must be Namespaced or Cluster".to_owned());
    }
    let versions = list(&spec["versions"]);
    if versions.iter().filter(|version| version["storage"] == true).count() != 1 {
        causes.push("exactly one version must have `storage: true`".to_owned());
    }
    let bare = versions.iter().filter(|version| !version["schema"]["openAPIV3Schema"].is_object());
    causes.extend(bare.map(|version| format!("version `{}` has no `schema.openAPIV3Schema`", text(&version["name"]))));
}

fn selector(spec: &Value, causes: &mut Vec<String>) {
    let (selector, labels) = (&spec["selector"], &spec["template"]["metadata"]["labels"]);
    if entries(&selector["matchLabels"]).next().is_none() && list(&selector["matchExpressions"]).is_empty() {
        causes.push("it has no `spec.selector`".to_owned());
    }
    let unmatched = entries(&selector["matchLabels"]).filter(|(key, value)| labels[key] != **value);
    causes.extend(
        unmatched.map(|(key, value)| format!("its pods lack the label `{key}: {}` that it selects", text(value))),
    );
}

fn pod(workload: &Value, causes: &mut Vec<String>) {
    let pod = &workload["template"]["spec"];
    if list(&pod["containers"]).is_empty() {
        causes.push("its pods have no containers".to_owned());
    }
    let claims = list(&workload["volumeClaimTemplates"]).iter().map(json::name);
    let volumes: HashSet<_> = list(&pod["volumes"]).iter().map(|volume| text(&volume["name"])).chain(claims).collect();
    for container in super::kinds::containers(pod) {
        let name = text(&container["name"]);
        if !names::is_label(name) {
            causes.push(format!("`{name}` is not a valid name for a container"));
        }
        if text(&container["image"]).is_empty() {
            causes.push(format!("the container `{name}` has no image"));
        }
        let mounted = list(&container["volumeMounts"]).iter().map(|mount| text(&mount["name"]));
        let unknown = mounted.filter(|volume| !volumes.contains(volume));
        causes.extend(unknown.map(|volume| format!("the container `{name}` mounts `{volume}`, which is not a volume")));
    }
}
