//! The manifests that a bundle ships beside its CSV.

use std::collections::{BTreeSet, HashMap};

use ferry_report::{Code, Finding};
use serde_json::Value;

use super::{Objects, Scope, crd, kinds, rbac};
use crate::bundle::{Bundle, CRD, Object};
use crate::json::{self, entries, list, text};

/// Other metadata only means something in the cluster from which a manifest was exported.
const KEPT_METADATA: [&str; 4] = ["name", "namespace", "labels", "annotations"];

pub(super) fn add(objects: &mut Objects, bundle: &Bundle, scope: &Scope, findings: &mut Vec<Finding>) {
    let own_kinds: HashMap<_, _> = bundle
        .crds()
        .map(|crd| {
            ((text(&crd["spec"]["group"]), text(&crd["spec"]["names"]["kind"])), crd["spec"]["scope"] != "Cluster")
        })
        .collect();
    let shipped_accounts =
        bundle.objects.iter().map(|o| &o.value).filter(|o| o["kind"] == "ServiceAccount").map(json::name);
    let accounts: BTreeSet<_> = bundle.csv.iter().flat_map(rbac::accounts).chain(shipped_accounts).collect();
    // `default` is in every namespace, so it is the bundle's own only where a shipped workload runs as it.
    let in_use: BTreeSet<_> = bundle.objects.iter().filter_map(|object| workload_account(&object.value)).collect();
    let is_own = |namespace: &str, name: &str| accounts.contains(name) || in_use.contains(&(namespace, name));

    for Object { file, value } in &bundle.objects {
        let own_scope = own_kinds.get(&(json::group(value), json::kind(value))).copied();
        if own_scope.is_some()
            && bundle.csv.is_some()
            && kinds::named(json::kind(value)).is_some_and(|kind| kind.in_olm)
        {
            findings.push(
                Finding::warning(Code::SampleLeftOut, format!("{} in `{file}` is left out", json::label(value))).cause(
                    "it is a sample of the operator's own API, which packaging tools mistook for a built-in kind",
                ),
            );
            continue;
        }
        let mut object = modernise(value.clone());
        let namespaced = own_scope.or(kinds::of(&object).map(|kind| kind.namespaced)).unwrap_or(true);
        *json::slot(&mut object, &["metadata", "namespace"]) = namespaced.then_some(scope.namespace.as_str()).into();
        if matches!(kinds::of(&object).map(|kind| kind.name), Some("RoleBinding" | "ClusterRoleBinding")) {
            rbac::move_subjects(&mut object, is_own, &scope.namespace);
        }
        if bundle.csv.is_none() {
            move_services(&mut object, bundle, &scope.namespace);
        }
        let key = Objects::key(&object);
        if objects.insert(object).is_some_and(|earlier| value["kind"] != CRD && objects.0.get(&key) != Some(&earlier)) {
            let message = format!("{} is shipped twice, and the one in `{file}` is used", json::label(value));
            findings.push(Finding::warning(Code::ObjectRepeated, message));
        }
    }
}

/// The namespace and name of the account that a workload runs as, as its author wrote them.
fn workload_account(object: &Value) -> Option<(&str, &str)> {
    let template = object.pointer(kinds::pod_template(object)?)?;
    Some((text(&object["metadata"]["namespace"]), rbac::pod_account(template)))
}

/// Gives an object an API version that clusters serve, and takes away what a server would have written.
fn modernise(mut object: Value) -> Value {
    json::take(&mut object, "status");
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|key, value| KEPT_METADATA.contains(&key.as_str()) && !value.is_null());
    }
    if object["kind"] == CRD {
        return crd::to_v1(object);
    }
    if object["apiVersion"] == "policy/v1beta1" && object["kind"] == "PodDisruptionBudget" {
        keep_selecting_nothing(&mut object);
    }
    // OLM goes by the kind alone, so published bundles get away with a missing version or group.
    let is_vague = json::group(&object).is_empty() && kinds::of(&object).is_none();
    let is_outdated =
        text(&object["apiVersion"]).is_empty() || kinds::removal(&object).is_some_and(|(_, converts)| converts);
    if let Some(kind) = kinds::named(json::kind(&object)).filter(|_| is_vague || is_outdated) {
        object["apiVersion"] = kind.api_version.into();
    }
    object
}

/// An empty selector took no pod in `policy/v1beta1`. In `v1` it takes them all, and a missing one takes none.
fn keep_selecting_nothing(budget: &mut Value) {
    let Some(spec) = budget.get_mut("spec") else { return };
    let selector = &spec["selector"];
    if entries(&selector["matchLabels"]).next().is_none() && list(&selector["matchExpressions"]).is_empty() {
        json::take(spec, "selector");
    }
}

/// Plain manifests bring their own webhooks and API services, whose Services move with everything else.
fn move_services(object: &mut Value, bundle: &Bundle, namespace: &str) {
    let follow = |holder: &mut Value, pointer: &str| {
        let Some(service) = holder.pointer_mut(pointer) else { return };
        if bundle.objects.iter().any(|o| o.value["kind"] == "Service" && service["name"] == json::name(&o.value)) {
            service["namespace"] = namespace.into();
        }
    };
    match kinds::of(object).map(|kind| kind.name) {
        Some(CRD) => follow(object, "/spec/conversion/webhook/clientConfig/service"),
        Some("APIService") => follow(object, "/spec/service"),
        Some(_) => json::items_mut(object, "/webhooks").for_each(|webhook| follow(webhook, "/clientConfig/service")),
        None => {}
    }
}
