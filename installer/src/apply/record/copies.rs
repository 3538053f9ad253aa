//! Keeps a copy of each record on the operator's own objects, so that losing the Installation loses nothing.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use serde_json::json;

use crate::api::{About, Entry, EntryState, ObjectId, Problem, Record, annotation, owner_of};
use crate::cluster::{Cluster, Error};
use crate::decide::record;

pub const COPY: &str = "ferry.airgap/record";
/// Kubernetes gives all annotations of an object 256 KiB.
const MOST_BYTES: usize = 192 << 10;

const RBAC_V1: &str = "rbac.authorization.k8s.io/v1";
/// Only a cluster's admins can write one, so its copy is believed.
pub const CLUSTER_HOLDER: (&str, &str) = (RBAC_V1, "ClusterRole");
/// By preference. Workloads come last, since they take a new annotation for a new generation.
pub const NAMESPACE_HOLDERS: [(&str, &str); 6] = [
    ("v1", "ServiceAccount"),
    (RBAC_V1, "Role"),
    ("v1", "Service"),
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
];

/// One object of the cluster's and one of the namespace's, where the operator has them.
fn holders<'a>(record: &'a Record, namespace: &str) -> Vec<&'a ObjectId> {
    let own = record.inventory.iter().filter(|entry| entry.state == EntryState::Applied && !entry.sharing.is_borrowed);
    let applied = Vec::from_iter(own.map(|entry| &entry.id));
    let first = |(api_version, kind): (&str, &str), namespace: Option<&str>| {
        let is_it = |id: &&ObjectId| id.api_version == api_version && id.kind == kind;
        applied.iter().copied().filter(is_it).find(|id| id.namespace.as_deref() == namespace)
    };
    let own = NAMESPACE_HOLDERS.into_iter().find_map(|kind| first(kind, Some(namespace)));
    first(CLUSTER_HOLDER, None).into_iter().chain(own).collect()
}

/// The record without what applying it again brings back. The history, then the digests of images, give way to the limit.
fn to_text(record: &Record) -> String {
    let inventory = record.inventory.iter().map(|entry| Entry { fields: None, ..entry.clone() }).collect();
    let (about, warnings) = (About::default(), Vec::new());
    let mut copy = Record { inventory, about, warnings, inputs: None, renew_at: None, hold: None, ..record.clone() };
    while json!(copy).to_string().len() > MOST_BYTES {
        if copy.history.pop().is_none() {
            copy.installed
                .iter_mut()
                .chain(&mut copy.target)
                .for_each(|it| (it.images, it.stand_ins) = Default::default());
            break;
        }
    }
    json!(copy).to_string()
}

/// The copy that an object holds.
pub fn on(id: &ObjectId, live: &ObjectMeta) -> Option<Result<Record, Problem>> {
    Some(record::open_spec(id, &serde_json::from_str(annotation(live, COPY)?).unwrap_or_default()))
}

/// What the holders of one Extension were last seen to be. `None` is one that is missing, or not the Extension's.
#[derive(Default)]
pub struct Copies(BTreeMap<ObjectId, Option<ObjectMeta>>);

impl Copies {
    async fn look(&mut self, cluster: &Cluster, name: &str, ids: &[&ObjectId]) -> Result<(), Error> {
        let unknown = Vec::from_iter(ids.iter().copied().filter(|id| self.0.get(id).is_none_or(Option::is_none)));
        for (id, live) in unknown.iter().zip(cluster.look_up(&unknown).await?) {
            self.0.insert((*id).clone(), live.filter(|live| owner_of(live) == Some(name)));
        }
        Ok(())
    }

    /// Whether the operator has moved on since `record` was written, as after a restore from an old backup.
    pub async fn are_ahead(
        &mut self,
        cluster: &Cluster,
        name: &str,
        namespace: &str,
        record: &Record,
    ) -> Result<bool, Error> {
        self.look(cluster, name, &holders(record, namespace)).await?;
        let copies = self.0.iter().filter_map(|(id, live)| on(id, live.as_ref()?)?.ok());
        let known = || record.installed.iter().chain(&record.target).chain(&record.history);
        let mut installed = copies.filter_map(|copy| copy.installed);
        Ok(installed.any(|it| known().all(|own| own.begun_at < it.begun_at)))
    }

    pub async fn write(
        &mut self,
        cluster: &Cluster,
        name: &str,
        namespace: &str,
        record: &Record,
    ) -> Result<(), Error> {
        let (ids, text) = (holders(record, namespace), to_text(record));
        self.look(cluster, name, &ids).await?;
        for id in ids {
            let Some(Some(live)) = self.0.get_mut(id) else { continue };
            if annotation(live, COPY) != Some(&text) {
                cluster.merge(id, &json!({"metadata": {"annotations": {COPY: text}}})).await?;
                live.annotations.get_or_insert_default().insert(COPY.to_owned(), text.clone());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Revision;

    #[test]
    fn a_large_record_keeps_its_version_and_its_newest_history() {
        let revision = |version: usize, images: usize| Revision {
            version: version.to_string(),
            images: (0..images).map(|n| (format!("{n:0>120}"), "d".repeat(71))).collect(),
            ..Revision::default()
        };
        let copied = |images| {
            let history = (1..6).rev().map(|version| revision(version, images)).collect();
            let text = to_text(&Record { installed: Some(revision(6, images)), history, ..Record::default() });
            assert!(text.len() <= MOST_BYTES);
            let copy: Record = serde_json::from_str(&text).unwrap();
            let versions = String::from_iter(copy.installed.iter().chain(&copy.history).map(|it| it.version.as_str()));
            (versions, copy.installed.unwrap().images.len())
        };
        assert_eq!(copied(10), ("654321".to_owned(), 10));
        assert_eq!(copied(300), ("654".to_owned(), 300));
        assert_eq!(copied(3000), ("6".to_owned(), 0));
    }
}
