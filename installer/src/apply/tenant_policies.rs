//! Writes the admission policies that keep tenants from an operator's resources.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::ResourceExt;
use kube::runtime::reflector::{ObjectRef, Store};
use serde_json::Value;

use super::derived::{Derived, Parent, Template};
use super::guard::{self, Cause};
use super::record::store::Records;
use crate::api::{Extension, ExtensionSpec, ObjectId, Problem, Reason, Record};
use crate::cluster::{Cluster, Error};
use crate::decide::tenants::audience::Audience;
use crate::decide::tenants::policy::{self, policy_ids};

pub struct TenantPolicies {
    cluster: Cluster,
    extensions: Store<Extension>,
    records: Arc<Records>,
    /// The policies, and their bindings.
    pub kinds: [Arc<Derived>; 2],
    /// Held while a policy is worked out and written, so that an older one never follows a newer.
    writing: tokio::sync::Mutex<()>,
}

impl TenantPolicies {
    pub fn new(cluster: Cluster, extensions: Store<Extension>, records: Arc<Records>) -> Self {
        let kinds = policy_ids("").map(|like| Arc::new(Derived::new(like)));
        Self { cluster, extensions, records, kinds, writing: tokio::sync::Mutex::default() }
    }

    /// An Extension with its own record.
    pub fn find(&self, name: &str) -> Option<(Arc<Extension>, Arc<Record>)> {
        let found = self.extensions.get(&ObjectRef::new(name)).zip(self.records.all().remove(name));
        found.filter(|(extension, record)| !record.is_of_another(&extension.spec))
    }

    /// For the CRDs that are on record, whether or not they exist yet.
    fn wanted(&self, name: &str, spec: &ExtensionSpec, record: &Record) -> Option<[Value; 2]> {
        let operators = policy::operators(name, &self.extensions.state(), &self.records.all());
        let ids = record.inventory.iter().map(|entry| &entry.id);
        policy::objects(name, &Audience::of(spec, &record.watched), ids, &operators)
    }

    /// Brings an Extension's policy up to date.
    pub async fn sync(&self, name: &str) -> Result<(), Error> {
        let _turn = self.writing.lock().await;
        // An operator can outlive its Extension and its record, and its roles with it.
        let found = self.find(name).filter(|(it, record)| it.has_finalizer() && !record.inventory.is_empty());
        let Some((extension, record)) = found else { return Ok(()) };
        let parent = Parent { kind: "Extension", name, uid: &extension.uid().unwrap_or_default() };
        let objects = self.wanted(name, &extension.spec, &record).map(|both| both.map(Some)).unwrap_or_default();
        for (kind, object) in self.kinds.iter().zip(objects) {
            kind.sync(&self.cluster, &parent, object.map(Template::in_cluster).into_iter()).await?;
        }
        Ok(())
    }

    /// Writes the policy for `record`, which has been saved. It has to succeed before roles let tenants at a new CRD.
    pub async fn enforce(&self, extension: &Extension, record: &Record) -> Result<(), Problem> {
        let _turn = self.writing.lock().await;
        let parent =
            Parent { kind: "Extension", name: &extension.name_any(), uid: &extension.uid().unwrap_or_default() };
        let objects = self.wanted(parent.name, &extension.spec, record).into_iter().flatten();
        for (kind, object) in self.kinds.iter().zip(objects) {
            required(&extension.spec, &object, kind.put(&self.cluster, &parent, object.clone()).await)?;
        }
        Ok(())
    }

    /// Deletes the policy of an operator whose roles have gone, and whose record has been forgotten.
    pub async fn remove(&self, name: &str) -> Result<(), Error> {
        let _turn = self.writing.lock().await;
        for id in policy_ids(name).iter().rev() {
            guard::delete(&self.cluster, id, Cause::Own).await?;
        }
        Ok(())
    }
}

/// Refuses the new CRDs among `ids` if the API server would not take the policy that keeps tenants from them.
pub async fn preflight(
    cluster: &Cluster,
    name: &str,
    spec: &ExtensionSpec,
    watched: &[String],
    ids: impl Iterator<Item = &ObjectId>,
) -> Result<(), Problem> {
    for object in policy::objects(name, &Audience::of(spec, watched), ids, &BTreeSet::new()).into_iter().flatten() {
        required(spec, &object, cluster.dry_run(&object).await.map(drop))?;
    }
    Ok(())
}

fn required(spec: &ExtensionSpec, object: &Value, written: Result<(), Error>) -> Result<(), Problem> {
    let Err(error) = written else { return Ok(()) };
    let cause = match Problem::from(error) {
        // Nobody asked for a line, and resources that the operator does not watch do nothing.
        cause if cause.reason == Reason::APINotServed && spec.visible_in.is_none() => return Ok(()),
        cause if cause.reason == Reason::APIError => return Err(cause.on(ObjectId::of(object))),
        cause => cause.message,
    };
    let message = format!(
        "it cannot be written, so tenants everywhere could create the operator's resources: {}. Let the installer \
         write it, which takes Kubernetes 1.30, or set spec.visibleIn to {{}} to allow them.",
        cause.trim_end_matches('.')
    );
    Err(Problem::new(Reason::TenantsNotSetUp, message).on(ObjectId::of(object)))
}
