//! What the cluster around the operators gives them, and what they say through their OperatorConditions.
use std::collections::BTreeMap;

use ferry_olm::json::text;
use serde_json::{Value, json};

use crate::api::{EntryState, ObjectId, Problem, Reason, Record, short_hash};
use crate::cluster::{Cluster, Error};
use crate::decide::nodes::Node;
use crate::decide::objects::egress::{self, Authorities, Egress};
use crate::decide::objects::operator_condition;
use crate::decide::olm::apis::{self, CONDITION, ON_DEMAND};
use crate::decide::platform::{OPENSHIFT, Platform};
use crate::registry::settings::CA_BUNDLE;

/// `namespace` is the installer's.
pub async fn read(cluster: &Cluster, namespace: &str) -> Result<Platform, Error> {
    let version = cluster.get::<Value>(&ObjectId::new(OPENSHIFT, "ClusterVersion", None, "version")).await?;
    let openshift = version.and_then(|version| {
        let status = &version["status"];
        [&status["desired"], &status["history"][0]].into_iter().find_map(|it| text(&it["version"]).parse().ok())
    });
    Ok(Platform {
        kube: cluster.version().await?,
        openshift,
        egress: egress(cluster, namespace).await?,
        has_operator_conditions: cluster.served(&CONDITION.any()).await?.is_some()
            // An installer brings it when it starts.
            || cluster.metadata(&CONDITION.crd_id()).await?.is_none(),
    })
}

/// The nodes that `selector` allows.
pub async fn nodes(cluster: &Cluster, selector: &BTreeMap<String, String>) -> Result<Vec<Node>, Error> {
    let (like, mut nodes) = (ObjectId::new("v1", "Node", None, ""), Vec::new());
    let mut pages = cluster.pages(&like);
    while let Some(page) = pages.next().await? {
        nodes.extend(page.iter().filter_map(|node| Node::of(node, selector)));
    }
    Ok(nodes)
}

async fn egress(cluster: &Cluster, namespace: &str) -> Result<Egress, Error> {
    let proxy = cluster.get::<Value>(&ObjectId::new(OPENSHIFT, "Proxy", None, "cluster")).await?;
    let value = |(name, field): (&'static str, &str)| {
        let value = match &proxy {
            // Unlike the spec, the status is validated and exempts the cluster's own networks.
            Some(proxy) => text(&proxy["status"][field]).to_owned(),
            None => std::env::var(name).or_else(|_| std::env::var(name.to_lowercase())).ok()?,
        };
        (!value.is_empty()).then_some((name, value))
    };
    let mut sources = vec![(namespace, CA_BUNDLE, false)];
    if let Some(name) = proxy.as_ref().map(|it| text(&it["spec"]["trustedCA"]["name"])).filter(|it| !it.is_empty()) {
        sources
            .splice(..0, [("openshift-config-managed", "trusted-ca-bundle", true), ("openshift-config", name, false)]);
    }
    Ok(Egress {
        variables: egress::VARIABLES.into_iter().filter_map(value).collect(),
        authorities: first_of(cluster, &sources).await?,
    })
}

/// The certificates of the first ConfigMap that has any.
async fn first_of(cluster: &Cluster, sources: &[(&str, &str, bool)]) -> Result<Option<Authorities>, Error> {
    for &(namespace, name, are_complete) in sources {
        let found = cluster.get::<Value>(&ObjectId::new("v1", "ConfigMap", Some(namespace), name)).await?;
        let files = found.iter().filter_map(|found| found["data"].as_object()).flat_map(|data| data.values());
        let pem = Vec::from_iter(files.map(text)).join("\n");
        if !pem.trim().is_empty() {
            return Ok(Some(Authorities { fingerprint: short_hash(&json!(pem)), pem, are_complete }));
        }
    }
    Ok(None)
}

/// Why the installed operator must not be updated now, if it says so.
pub async fn hold(cluster: &Cluster, record: &Record) -> Result<Option<Problem>, Problem> {
    let applied = record.objects(EntryState::Applied);
    let Some(id) = applied.into_iter().find(|id| operator_condition::is_one(id)) else { return Ok(None) };
    let live = cluster.get::<Value>(id).await.map_err(|error| error.on(id))?;
    Ok(live.as_ref().and_then(operator_condition::objection).map(|why| Problem::new(Reason::UpdateHeld, why).on(id)))
}

/// The CRDs of OLM's kinds that the installer has brought, and that have no object.
pub async fn unused_apis(cluster: &Cluster) -> Result<Vec<ObjectId>, Error> {
    let mut unused = Vec::new();
    for api in ON_DEMAND.into_iter().chain([CONDITION]) {
        let is_ours = cluster.metadata(&api.crd_id()).await?.is_some_and(|live| apis::is_ferrys(&live));
        if is_ours && cluster.pages(&api.any()).next_metadata().await?.is_none_or(|first| first.is_empty()) {
            unused.push(api.crd_id());
        }
    }
    Ok(unused)
}
