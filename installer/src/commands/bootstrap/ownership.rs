//! Tells the installer's own objects from an admin's, which may have the same names.

use ferry_olm::json::{list, text};
use kube::api::{ListParams, ObjectMeta};
use serde_json::Value;

use super::manifests::{NAME, NAME_LABEL, Setup};
use crate::api::{API_VERSION, MANAGER, OWNER_LABEL, ObjectId, annotation, label};
use crate::cluster::{Cluster, Error};
use crate::registry::settings::DEFAULTS;
use crate::sync::each;

/// The ServiceAccounts that Kubernetes and OpenShift put in every namespace.
const USUAL_ACCOUNTS: [&str; 3] = ["default", "builder", "deployer"];

pub fn binding_id() -> ObjectId {
    ObjectId::new("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", None, NAME)
}

/// The namespace that `bootstrap` has used, if it has run.
pub async fn installed_in(cluster: &Cluster) -> Result<Option<String>, Error> {
    let binding = cluster.get::<Value>(&binding_id()).await?.filter(|binding| is_ours(binding, None));
    Ok(binding.and_then(|binding| binding["subjects"][0]["namespace"].as_str().map(str::to_owned)))
}

/// Whether ferry wrote or printed `live`, which has the name of one of its objects.
pub fn is_ours(live: &Value, installed_in: Option<&str>) -> bool {
    let (id, metadata) = (ObjectId::of(live), &live["metadata"]);
    let is_marked = metadata["labels"][NAME_LABEL] == NAME
        || list(&metadata["managedFields"]).iter().any(|writer| writer["manager"] == MANAGER);
    // What was printed without the label, and applied by another tool, is known by its content.
    let is_as_printed = || {
        let namespace = text(&live["subjects"][0]["namespace"]).to_owned();
        let printed = Setup { namespace, ..Setup::default() }.objects();
        let same = |field: &str| printed.iter().any(|it| ObjectId::of(it) == id && it[field] == live[field]);
        match id.kind.as_str() {
            "ClusterRoleBinding" => same("subjects") && same("roleRef"),
            "ClusterRole" => same("rules"),
            "ServiceAccount" => id.namespace.as_deref() == installed_in,
            "ConfigMap" => id.name == DEFAULTS && id.namespace.as_deref() == installed_in,
            _ => false,
        }
    };
    // No one else has a use for ferry's API group.
    id.is_crd() || metadata["labels"][OWNER_LABEL].is_null() && (is_marked || is_as_printed())
}

/// What would be lost with `namespace`, apart from `ours`. What cannot be listed is named too.
pub async fn foreign_in(cluster: &Cluster, namespace: &str, ours: &[ObjectId]) -> Result<Vec<String>, Error> {
    let found = cluster.namespaced_kinds(namespace).await?;
    let is_disposable = |like: &ObjectId| {
        like.api_version == API_VERSION || like.kind == "Event" && ["", "events.k8s.io"].contains(&like.group())
    };
    let (kinds, all) = (Vec::from_iter(found.kinds.iter().filter(|like| !is_disposable(like))), ListParams::default());
    let listed = each(kinds.iter().map(|like| cluster.list_metadata(like, &all)).collect()).await;
    let mut foreign = Vec::new();
    for (like, listed) in kinds.into_iter().zip(listed) {
        match listed {
            Ok(objects) => foreign.extend(objects.iter().filter_map(|metadata| {
                let id = ObjectId { name: metadata.name.clone().unwrap_or_default(), ..like.clone() };
                (!ours.contains(&id) && !is_generated(&id, metadata)).then(|| format!("{}/{}", id.kind, id.name))
            })),
            Err(error) => foreign.push(format!("any {}, which cannot be listed ({error})", like.kind)),
        }
    }
    let unknown = found.unknown.iter();
    foreign.extend(unknown.map(|(version, error)| format!("anything of {version}, which cannot be listed ({error})")));
    Ok(foreign)
}

/// Whether the cluster made it, for every namespace or for one of the installer's objects.
fn is_generated(id: &ObjectId, metadata: &ObjectMeta) -> bool {
    let name = id.name.as_str();
    // An owner that only looks like the installer's keeps the namespace by itself.
    let owners = metadata.owner_references.as_deref().unwrap_or_default();
    let goes_with_installer = !owners.is_empty()
        && owners.iter().all(|owner| match (owner.api_version.as_str(), owner.kind.as_str()) {
            ("apps/v1", "Deployment" | "ReplicaSet") | ("v1", "Pod" | "Service") => owner.name.starts_with("ferry-"),
            _ => false,
        });
    let is_login_of = |account: &&str| {
        let keys = ["kubernetes.io/service-account.name", "openshift.io/internal-registry-auth-token.service-account"];
        keys.iter().any(|key| annotation(metadata, key) == Some(account))
            && ["dockercfg", "token"].iter().any(|kind| name.starts_with(&format!("{account}-{kind}-")))
    };
    goes_with_installer
        || match (id.group(), id.kind.as_str()) {
            ("", "ServiceAccount") => USUAL_ACCOUNTS.contains(&name),
            ("", "ConfigMap") => ["kube-root-ca.crt", "openshift-service-ca.crt"].contains(&name),
            ("", "Secret") => USUAL_ACCOUNTS.iter().chain([&NAME]).any(is_login_of),
            ("", "Endpoints") => label(metadata, NAME_LABEL) == Some(NAME),
            ("rbac.authorization.k8s.io" | "authorization.openshift.io", "RoleBinding") => {
                ["system:image-pullers", "system:image-builders", "system:deployers"].contains(&name)
            }
            ("operators.coreos.com", "ClusterServiceVersion") => label(metadata, "olm.copiedFrom").is_some(),
            _ => false,
        }
}
