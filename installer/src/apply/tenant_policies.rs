//! Writes the admission policies that keep tenants from an operator's resources.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferry_olm::json::text;
use kube::ResourceExt;
use kube::runtime::reflector::{ObjectRef, Store};
use serde_json::{Value, json};

use super::certificates::{OWN_SECRET, OWN_SERVICE};
use super::derived::{Derived, Parent, Template};
use super::guard::{self, Cause};
use super::record::store::Records;
use crate::api::{Extension, ExtensionSpec, ObjectId, Problem, Reason, Record};
use crate::cluster::{Cluster, Error};
use crate::decide::tenants::audience::Audience;
use crate::decide::tenants::policy::{self, Means, REFUSAL_PATH, policy_ids};

/// Before this, an API server takes the `matchConditions` of a webhook and drops them.
const MATCH_CONDITIONS_SINCE: u64 = 28;

pub struct TenantPolicies {
    cluster: Cluster,
    extensions: Store<Extension>,
    records: Arc<Records>,
    /// The installer's own.
    namespace: String,
    /// Those of [`policy_ids`].
    pub kinds: [Arc<Derived>; 3],
    /// Held while a policy is worked out and written, so that an older one never follows a newer.
    writing: tokio::sync::Mutex<()>,
}

impl TenantPolicies {
    pub fn new(cluster: Cluster, namespace: String, extensions: Store<Extension>, records: Arc<Records>) -> Self {
        let kinds = policy_ids("").map(|like| Arc::new(Derived::new(like)));
        Self { cluster, namespace, extensions, records, kinds, writing: tokio::sync::Mutex::default() }
    }

    /// An Extension with its own record.
    pub fn find(&self, name: &str) -> Option<(Arc<Extension>, Arc<Record>)> {
        let found = self.extensions.get(&ObjectRef::new(name)).zip(self.records.all().remove(name));
        found.filter(|(extension, record)| !record.is_of_another(&extension.spec))
    }

    /// For the CRDs that are on record, whether or not they exist yet.
    async fn wanted(&self, name: &str, spec: &ExtensionSpec, record: &Record) -> Result<[Option<Value>; 3], Error> {
        let operators = policy::operators(name, &self.extensions.state(), &self.records.all());
        let ids = Vec::from_iter(record.inventory.iter().map(|entry| &entry.id));
        objects((&self.cluster, &self.namespace), name, &Audience::of(spec, &record.watched), &ids, &operators).await
    }

    /// Brings an Extension's policy up to date.
    pub async fn sync(&self, name: &str) -> Result<(), Error> {
        let _turn = self.writing.lock().await;
        // An operator can outlive its Extension and its record, and its roles with it.
        let found = self.find(name).filter(|(it, record)| it.has_finalizer() && !record.inventory.is_empty());
        let Some((extension, record)) = found else { return Ok(()) };
        let parent = Parent { kind: "Extension", name, uid: &extension.uid().unwrap_or_default() };
        let objects = self.wanted(name, &extension.spec, &record).await?;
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
        let objects = self.wanted(parent.name, &extension.spec, record).await?;
        for (kind, object) in self.kinds.iter().zip(objects).filter_map(|(kind, object)| Some((kind, object?))) {
            required(&object, kind.put(&self.cluster, &parent, object.clone()).await)?;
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

/// By the means that the cluster has. With none, they are a policy, which cannot be written.
async fn objects(
    (cluster, namespace): (&Cluster, &str),
    name: &str,
    audience: &Audience,
    ids: &[&ObjectId],
    operators: &BTreeSet<String>,
) -> Result<[Option<Value>; 3], Error> {
    let by = |means| policy::objects(name, audience, ids.iter().copied(), operators, &means);
    let usual = by(Means::Policy);
    let Some(policy) = &usual[0] else { return Ok(usual) };
    if cluster.served(&ObjectId::of(policy)).await?.is_some()
        || cluster.version().await?.is_none_or(|kube| kube.is_before_minor(MATCH_CONDITIONS_SINCE))
    {
        return Ok(usual);
    }
    let authority = cluster.get::<Value>(&ObjectId::new("v1", "Secret", Some(namespace), OWN_SECRET)).await?;
    let service = json!({"namespace": namespace, "name": OWN_SERVICE, "path": format!("{REFUSAL_PATH}/{name}")});
    let authority = authority.as_ref().map_or("", |secret| text(&secret["data"]["ca.crt"]));
    Ok(by(Means::Webhook(json!({"service": service, "caBundle": authority}))))
}

/// Refuses the new CRDs among `ids` if the API server would not take what keeps tenants from them.
pub async fn preflight(
    (cluster, namespace): (&Cluster, &str),
    name: &str,
    audience: &Audience,
    ids: &[&ObjectId],
) -> Result<(), Problem> {
    for object in objects((cluster, namespace), name, audience, ids, &BTreeSet::new()).await?.into_iter().flatten() {
        required(&object, cluster.dry_run(&object).await.map(drop))?;
    }
    Ok(())
}

fn required(object: &Value, written: Result<(), Error>) -> Result<(), Problem> {
    let Err(error) = written else { return Ok(()) };
    let cause = match Problem::from(error) {
        cause if cause.reason == Reason::APIError => return Err(cause.on(ObjectId::of(object))),
        cause => cause.message,
    };
    let message = format!(
        "it cannot be written, so tenants everywhere could create the operator's resources: {}. Let the installer \
         write it, which takes Kubernetes 1.{MATCH_CONDITIONS_SINCE}, or set spec.visibleIn to {{}} to allow them.",
        cause.trim_end_matches('.')
    );
    Err(Problem::new(Reason::TenantsNotSetUp, message).on(ObjectId::of(object)))
}
