//! Finds out what runs when the record is lost or out of date. Where that cannot be told, nothing is touched.

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde_json::Value;

use super::copies::{self, CLUSTER_HOLDER, Copies, NAMESPACE_HOLDERS};
use crate::api::{Access, Entry, EntryState, Extension, OWNER_LABEL, ObjectId, Problem, Record, owner_of};
use crate::cluster::{Cluster, Error};
use crate::decide::catalogs::Catalogs;
use crate::decide::objects::managed::owned_fields;
use crate::decide::objects::operator_condition;
use crate::decide::recovery;
use crate::registry::settings::Settings;
use crate::sync::each;

/// With the holders, the kinds that a bundle's objects usually have.
const OTHER_KINDS: [(&str, &[&str]); 6] = [
    ("apiextensions.k8s.io/v1", &["CustomResourceDefinition"]),
    ("v1", &["ConfigMap", "Secret"]),
    ("rbac.authorization.k8s.io/v1", &["RoleBinding", "ClusterRoleBinding"]),
    ("operators.coreos.com/v2", &["OperatorCondition"]),
    ("admissionregistration.k8s.io/v1", &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"]),
    ("apiregistration.k8s.io/v1", &["APIService"]),
];

type Found = Vec<(ObjectId, ObjectMeta)>;

async fn labelled(cluster: &Cluster, name: &str, kinds: &[ObjectId]) -> Result<Found, Error> {
    let selector = format!("{OWNER_LABEL}={name}");
    let found = each(kinds.iter().map(|like| cluster.labelled(like, &selector)).collect()).await;
    Ok(found.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
}

/// The record that says what runs, if `stored` does not. `namespace` is the installer's own.
pub async fn recover(
    cluster: &Cluster,
    namespace: &str,
    catalogs: &Catalogs,
    extension: &Extension,
    stored: &Record,
    copies: &mut Copies,
) -> Result<Option<Record>, Problem> {
    let (name, spec) = (&extension.name_any(), &extension.spec);
    let is_others = stored.is_of_another(spec);
    let is_missing = is_others || stored.newest().is_none();
    if !is_missing && !copies.are_ahead(cluster, name, &spec.namespace, stored).await? {
        return Ok(None);
    }
    let in_namespace = NAMESPACE_HOLDERS.map(|(version, kind)| ObjectId::new(version, kind, Some(&spec.namespace), ""));
    let in_cluster = ObjectId::new(CLUSTER_HOLDER.0, CLUSTER_HOLDER.1, None, "");
    let found = labelled(cluster, name, &[&[in_cluster], &in_namespace[..]].concat()).await?;

    let mut copies = Vec::new();
    for (id, live) in &found {
        // Whoever may edit the namespace, or act as the Extension's account, could have written any other.
        let is_believed = id.namespace.is_none() && spec.service_account.is_none();
        copies.extend(copies::on(id, live).transpose()?.map(|copy| (is_believed, copy)));
    }
    let progress = |copy: &Record| (copy.newest().and_then(|it| it.begun_at.clone()), copy.target.is_none());
    let mut record = match copies.into_iter().max_by_key(|(is_believed, copy)| (*is_believed, progress(copy))) {
        Some((_, copy)) if copy.is_of_another(spec) => return Err(recovery::of_another_package(&copy)),
        Some((true, copy)) => copy,
        _ if !is_missing => {
            let advice = "If that was restored from a backup, delete it, and it is read from those objects";
            return Err(recovery::lost(format!("its objects are of a later version than its Installation. {advice}.")));
        }
        Some((false, copy)) => {
            let access = match spec.bundle {
                Some(_) => Settings::read(cluster, namespace, &Access::default()).await?.default_access(),
                None => Access::default(),
            };
            recovery::vetted(copy, spec, catalogs, &access)?
        }
        None if is_others && found.iter().any(|(id, _)| id.is_workload()) => {
            return Err(recovery::of_another_package(stored));
        }
        // What another package has left under this name stays listed, to be pruned.
        None if is_others => Record { inventory: stored.inventory.clone(), ..Record::empty() },
        None => match without_copy(cluster, catalogs, extension, &found).await? {
            Some(record) => record,
            None => return Ok(None),
        },
    };
    let mut live = cluster.look_up(&Vec::from_iter(record.inventory.iter().map(|entry| &entry.id))).await?.into_iter();
    record.inventory.retain(|entry| {
        live.next()
            .flatten()
            .as_ref()
            .and_then(owner_of)
            .is_some_and(|owner| owner == name || entry.sharing.is_borrowed)
    });
    Ok(Some(record))
}

/// The record of an operator that has no copy. `None` if nothing runs, or if the spec says which version does.
async fn without_copy(
    cluster: &Cluster,
    catalogs: &Catalogs,
    extension: &Extension,
    found: &Found,
) -> Result<Option<Record>, Problem> {
    // One that only has the label is being handed over.
    let running = found.iter().find(|(id, live)| id.is_workload() && owned_fields(live).is_some());
    let Some((workload, _)) = running.filter(|_| extension.spec.package.is_some()) else { return Ok(None) };
    let workload = cluster.get::<Value>(workload).await?.unwrap_or_default();
    let name = operator_condition::name_in(&workload);
    let Some(revision) = recovery::identified(name, &extension.spec, catalogs, Timestamp::now())? else {
        return Ok(None);
    };
    let others = OTHER_KINDS.iter().flat_map(|(version, kinds)| kinds.iter().map(move |kind| (*version, *kind)));
    let kinds = others.chain(NAMESPACE_HOLDERS).chain([CLUSTER_HOLDER]);
    let kinds = Vec::from_iter(kinds.map(|(version, kind)| ObjectId::new(version, kind, None, "")));
    let applied = labelled(cluster, &extension.name_any(), &kinds).await?.into_iter();
    let inventory = applied.filter_map(|(id, live)| {
        Some(Entry { fields: Some(owned_fields(&live)?), ..Entry::new(id, EntryState::Applied) })
    });
    Ok(Some(Record { installed: Some(revision), inventory: inventory.collect(), ..Record::empty() }))
}
