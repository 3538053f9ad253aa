//! Service accounts, roles and bindings.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Objects, Scope, names};
use crate::bundle::Csv;
use crate::json::{self, list, text};

const GROUP: &str = "rbac.authorization.k8s.io";
const API_VERSION: &str = "rbac.authorization.k8s.io/v1";

/// The account of a permission entry.
pub(super) fn account(entry: &Value) -> &str {
    Some(text(&entry["serviceAccountName"])).filter(|name| !name.is_empty()).unwrap_or("default")
}

/// The account of a template's pods. The API server still honours the deprecated `serviceAccount`.
pub(super) fn pod_account(template: &Value) -> &str {
    let names = ["serviceAccountName", "serviceAccount"].map(|key| text(&template["spec"][key]));
    names.into_iter().find(|name| !name.is_empty()).unwrap_or("default")
}

/// The accounts that an install creates for a CSV: those with permissions, and those that only its pods name.
pub(super) fn accounts(csv: &Csv) -> BTreeSet<&str> {
    let pods = csv.deployments().iter().map(|deployment| pod_account(&deployment["spec"]["template"]));
    let holders = csv.permissions().iter().chain(csv.cluster_permissions()).map(account);
    holders.chain(pods).filter(|&name| name != "default").collect()
}

pub(super) fn add_permissions(objects: &mut Objects, csv: &Csv, scope: &Scope) {
    for name in accounts(csv) {
        objects.offer(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": scope.namespace}}));
    }
    let mut grant = |entry: &Value, rules: &Value, namespace: Option<&str>| {
        let hash = names::permission_hash(&entry["serviceAccountName"], rules);
        let name = names::join(&format!("{}-{}", csv.name(), account(entry)), &hash);
        let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
        let mut rules = rules.clone();
        if namespace.is_some() {
            // Only a ClusterRole may hold URLs, and under OLM these break every mode but AllNamespaces.
            rules
                .as_array_mut()
                .into_iter()
                .for_each(|all| all.retain(|rule| list(&rule["nonResourceURLs"]).is_empty()));
        }
        objects.insert(json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "rules": rules}));
        objects.insert(binding(&name, namespace, (kind, &name), account(entry), scope));
    };
    for entry in csv.cluster_permissions() {
        grant(entry, &entry["rules"], None);
    }
    for entry in csv.permissions() {
        if scope.watched.is_empty() {
            let namespaces = json!({"verbs": ["get", "list", "watch"], "apiGroups": [""], "resources": ["namespaces"]});
            grant(entry, &list(&entry["rules"]).iter().cloned().chain([namespaces]).collect(), None);
        } else {
            // As under OLM v0, the operator's own namespace is included: its leader election happens there.
            scope
                .watched
                .iter()
                .chain([&scope.namespace])
                .for_each(|namespace| grant(entry, &entry["rules"], Some(namespace)));
        }
    }
}

/// Binds a role, given by kind and name, to an account of the install namespace.
pub(super) fn binding(name: &str, namespace: Option<&str>, role: (&str, &str), account: &str, scope: &Scope) -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" },
        "metadata": {"name": name, "namespace": namespace},
        "roleRef": {"apiGroup": GROUP, "kind": role.0, "name": role.1},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": scope.namespace}],
    })
}

/// The roles, named as in OLM v0, through which a namespace's admins, editors and viewers reach the new APIs.
pub(super) fn add_user_roles(objects: &mut Objects, csv: &Csv) {
    let mut add = |name: String, level: &str, rule: Value| {
        let labels = json!({format!("{GROUP}/aggregate-to-{level}"): "true"});
        objects.offer(json!({"apiVersion": API_VERSION, "kind": "ClusterRole", "metadata": {"name": name, "labels": labels}, "rules": [rule]}));
    };
    let crds = csv.owned_crds().iter().filter_map(|crd| Some((text(&crd["name"]).split_once('.')?, crd, true)));
    let services = csv.owned_api_services().iter().map(|api| ((text(&api["name"]), text(&api["group"])), api, false));
    for ((plural, group), api, is_crd) in crds.chain(services).filter(|((plural, _), ..)| !plural.is_empty()) {
        let prefix = format!("{plural}.{group}-{}", text(&api["version"]));
        let levels: [(_, &[_]); 3] = [
            ("admin", &["*"]),
            ("edit", &["create", "update", "patch", "delete"]),
            ("view", &["get", "list", "watch"]),
        ];
        for (level, verbs) in levels {
            add(
                format!("{prefix}-{level}"),
                level,
                json!({"apiGroups": [group], "resources": [plural], "verbs": verbs}),
            );
        }
        if is_crd {
            let rule = json!({
                "apiGroups": ["apiextensions.k8s.io"],
                "resources": ["customresourcedefinitions"],
                "resourceNames": [api["name"]],
                "verbs": ["get"],
            });
            add(format!("{prefix}-crdview"), "view", rule);
        }
    }
}

/// A shipped binding names the namespace that its author happened to use. The bundle's own accounts are in `namespace`.
/// `is_own` takes a subject's namespace and name.
pub(super) fn move_subjects(binding: &mut Value, is_own: impl Fn(&str, &str) -> bool, namespace: &str) {
    for subject in json::items_mut(binding, "/subjects").filter(|subject| subject["kind"] == "ServiceAccount") {
        let written = text(&subject["namespace"]);
        if written.is_empty() || is_own(written, text(&subject["name"])) {
            *json::slot(subject, &["namespace"]) = namespace.into();
        }
    }
}
