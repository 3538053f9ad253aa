//! The rights that writing and removing objects takes. The installer reads with its own.

use ferry_olm::json::text;
use serde_json::Value;

use super::guard;
use super::write::Write;
use crate::api::{EntryState, ObjectId, Removal, owner_of};
use crate::cluster::{Cluster, Error};
use ferry_olm::rights::{RBAC, Right};

pub struct Need {
    /// The narrowest way to meet it.
    pub least: Vec<Right>,
    /// Another way that the API server accepts.
    pub or: Option<Vec<Right>>,
}

impl Need {
    fn on(id: &ObjectId, resource: &str, verbs: &[&str]) -> Self {
        Self { least: verbs.iter().map(|verb| right(id, resource, verb)).collect(), or: None }
    }
}

fn right(id: &ObjectId, resource: &str, verb: &str) -> Right {
    Right {
        namespace: id.namespace.clone(),
        group: Some(id.group().to_owned()),
        resource: resource.to_owned(),
        name: Some(id.name.clone()),
        verb: verb.to_owned(),
    }
}

/// `verbs` on an object, unless its API has gone and the object with it.
pub async fn to_use(cluster: &Cluster, id: &ObjectId, verbs: &[&str]) -> Result<Option<Need>, Error> {
    Ok(cluster.served(id).await?.map(|served| Need::on(id, &served.plural, verbs)))
}

/// What it takes to apply `writes`, to repair them, and in the end to remove them.
pub async fn to_manage(cluster: &Cluster, writes: &[Write], removal: Removal) -> Result<Vec<Need>, Error> {
    let mut needs = Vec::new();
    for Write { id, object, .. } in writes.iter().filter(|write| write.state != EntryState::Skipped) {
        let defines_it = |crd: &&Write| {
            let spec = &crd.object["spec"];
            crd.id.is_crd() && spec["group"] == id.group() && spec["names"]["kind"] == id.kind.as_str()
        };
        let resource = match (cluster.served(id).await?, writes.iter().find(defines_it)) {
            (Some(served), _) => served.plural,
            (None, Some(crd)) => text(&crd.object["spec"]["names"]["plural"]).to_owned(),
            // Only the OperatorCondition is planned before its API is there.
            (None, None) => format!("{}s", id.kind.to_lowercase()),
        };
        // An apply that creates is authorized by name, as both verbs.
        needs.push(Need::on(id, &resource, &["create", "patch"]));
        needs.push(removing(id, &resource, removal));
        needs.extend(to_grant(cluster, object, &resource, writes).await?);
    }
    Ok(needs)
}

/// What any write to a role or a binding takes, even of a label. Its role may be among `writes`.
pub async fn to_grant(
    cluster: &Cluster,
    object: &Value,
    resource: &str,
    writes: &[Write],
) -> Result<Option<Need>, Error> {
    let id = ObjectId::of(object);
    Ok(match (id.group(), id.kind.as_str()) {
        (RBAC, "Role" | "ClusterRole") => {
            Some(granting(object, right(&id, resource, "escalate"), id.namespace.as_deref()))
        }
        (RBAC, "RoleBinding" | "ClusterRoleBinding") => Some(binding(cluster, object, writes).await?),
        _ => None,
    })
}

/// What it takes to remove those of `ids` that `extension` still owns.
pub async fn to_remove(
    cluster: &Cluster,
    extension: &str,
    ids: &[&ObjectId],
    removal: Removal,
) -> Result<Vec<Need>, Error> {
    let mut needs = Vec::new();
    for (id, live) in ids.iter().zip(cluster.look_up(ids).await?) {
        if live.as_ref().and_then(owner_of) == Some(extension) {
            needs.extend(cluster.served(id).await?.map(|served| removing(id, &served.plural, removal)));
        }
    }
    Ok(needs)
}

fn removing(id: &ObjectId, resource: &str, removal: Removal) -> Need {
    if guard::keeps(id, removal) {
        return Need::on(id, resource, &["patch"]);
    }
    let mut need = Need::on(id, resource, &["delete"]);
    if let Some((plural, group)) = id.name.split_once('.').filter(|_| id.is_crd()) {
        let resources = Right { group: Some(group.to_owned()), name: None, ..right(id, plural, "delete") };
        need.least.extend([right(id, resource, "patch"), resources]);
    }
    need
}

/// Whoever writes or binds a role must hold its rules, or else have `shortcut` on it. The rules are the narrower way:
/// `escalate` would let the account put anything into the role. An aggregated role has no rules of its own to hold.
fn granting(role: &Value, shortcut: Right, namespace: Option<&str>) -> Need {
    match role["aggregationRule"].is_object() {
        true => Need { least: vec![shortcut], or: None },
        false => Need { least: Right::all_of(&role["rules"], namespace), or: Some(vec![shortcut]) },
    }
}

async fn binding(cluster: &Cluster, binding: &Value, writes: &[Write]) -> Result<Need, Error> {
    let (namespace, role) = (ObjectId::of(binding).namespace, role_of(binding));
    let resource = if role.kind == "Role" { "roles" } else { "clusterroles" };
    let bind = Right { namespace: namespace.clone(), ..right(&role, resource, "bind") };
    if let Some(own) = writes.iter().find(|write| write.id.key() == role.key()) {
        return Ok(granting(&own.object, bind, namespace.as_deref()));
    }
    // The rules of someone else's role can change, and `bind` goes on working.
    let rules = cluster.get::<Value>(&role).await?.map(|live| Right::all_of(&live["rules"], namespace.as_deref()));
    Ok(Need { least: vec![bind], or: rules })
}

/// The role that a binding refers to.
pub fn role_of(binding: &Value) -> ObjectId {
    let (kind, name) = (text(&binding["roleRef"]["kind"]), text(&binding["roleRef"]["name"]));
    let namespace = binding["metadata"]["namespace"].as_str().filter(|_| kind == "Role");
    ObjectId::new(&format!("{RBAC}/v1"), kind, namespace, name)
}
