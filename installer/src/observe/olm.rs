//! The operators that OLM runs. They provide dependencies, and can be adopted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferry_olm::catalog::Bundle;
use ferry_olm::json::{entries, list, text};
use ferry_olm::range::parse_lenient_version;
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{DESCRIBES_LABEL, ObjectId};
use crate::cluster::{Cluster, Error};
use crate::decide::snapshot::Operator;

pub const V0: &str = "operators.coreos.com/v1alpha1";
pub const V1: &str = "olm.operatorframework.io/v1";
pub const V0_OWNER: &str = "olm.owner";
pub const V1_OWNER: &str = "olm.operatorframework.io/owner-name";
/// OLM v0 labels an operator's objects with this, followed by `PACKAGE.NAMESPACE`.
pub const V0_OPERATOR: &str = "operators.coreos.com/";

#[derive(Default)]
struct Seen {
    at: Option<Instant>,
    /// With the resource version that each was read at.
    read: BTreeMap<ObjectId, (Option<String>, Option<Operator>)>,
    operators: Arc<[Operator]>,
}

/// The last look at OLM, which serves every Extension for a while.
#[derive(Default)]
pub struct OlmCache(tokio::sync::Mutex<Seen>);

impl OlmCache {
    /// While OLM's objects cannot be read, the last answer stands. Without one it is an error, never "none".
    pub async fn operators(&self, cluster: &Cluster, max_age: Duration) -> Result<Arc<[Operator]>, Error> {
        let mut seen = self.0.lock().await;
        if seen.at.is_none_or(|at| at.elapsed() >= max_age) {
            match seen.refresh(cluster).await {
                Ok(()) => {}
                Err(error) if seen.at.is_none() => return Err(error),
                Err(error) => tracing::warn!(%error, "cannot list the operators that OLM runs"),
            }
            seen.at = Some(Instant::now());
        }
        Ok(seen.operators.clone())
    }
}

impl Seen {
    async fn refresh(&mut self, cluster: &Cluster) -> Result<(), Error> {
        let mut read = BTreeMap::new();
        for (api_version, kind) in [(V0, "ClusterServiceVersion"), (V1, "ClusterExtension")] {
            // OLM v0 copies a CSV into every namespace that it watches.
            for (id, live) in cluster
                .labelled(&ObjectId::new(api_version, kind, None, ""), &format!("!olm.copiedFrom,!{DESCRIBES_LABEL}"))
                .await?
            {
                let operator = match self.read.get(&id).filter(|(version, _)| *version == live.resource_version) {
                    Some((_, known)) => known.clone(),
                    None if live.deletion_timestamp.is_some() => None,
                    None => operator(cluster, &id).await?,
                };
                read.insert(id, (live.resource_version, operator));
            }
        }
        self.operators = read.values().filter_map(|(_, operator)| operator.clone()).collect();
        self.read = read;
        Ok(())
    }
}

async fn operator(cluster: &Cluster, id: &ObjectId) -> Result<Option<Operator>, Error> {
    let Some(object) = cluster.get::<Value>(id).await? else { return Ok(None) };
    if id.api_version == V0 {
        return Ok(of_csv(id, &object));
    }
    let (spec, installed) = (&object["spec"], &object["status"]["install"]["bundle"]);
    let like = ObjectId::crd("");
    let crds: Vec<Crd> = cluster.list(&like, &ListParams::default().labels(&format!("{V1_OWNER}={}", id.name))).await?;
    let apis = crds.iter().flat_map(|Crd { spec }| {
        spec.versions.iter().map(|version| api(&spec.group, &version.name, &spec.names["kind"]))
    });
    let package = text(&spec["source"]["catalog"]["packageName"]);
    let bundle = bundle(package, text(&installed["name"]), text(&installed["version"]), apis.collect());
    Ok(bundle.map(|bundle| Operator { id: id.clone(), namespace: text(&spec["namespace"]).to_owned(), bundle }))
}

/// Spares building the schemas.
#[derive(Deserialize)]
struct Crd {
    spec: CrdSpec,
}

#[derive(Deserialize)]
struct CrdSpec {
    group: String,
    names: Value,
    versions: Vec<CrdVersion>,
}

#[derive(Deserialize)]
struct CrdVersion {
    name: String,
}

fn api(group: &str, version: &str, kind: &Value) -> Value {
    json!({"type": "olm.gvk", "value": {"group": group, "version": version, "kind": kind}})
}

fn of_csv(id: &ObjectId, csv: &Value) -> Option<Operator> {
    let (metadata, spec, namespace) = (&csv["metadata"], &csv["spec"], id.namespace.as_deref()?);
    if matches!(text(&csv["status"]["phase"]), "Replacing" | "Deleting") {
        return None;
    }
    let listed = text(&metadata["annotations"][ferry_olm::render::PROPERTIES_ANNOTATION]);
    let listed: Value = serde_json::from_str(listed).unwrap_or_default();
    let (identity, others): (Vec<_>, Vec<_>) =
        list(&listed["properties"]).iter().partition(|it| it["type"] == "olm.package");
    let mut labels = entries(&metadata["labels"]);
    let labelled =
        labels.find_map(|(key, _)| key.strip_prefix(V0_OPERATOR)?.strip_suffix(namespace)?.strip_suffix('.'));
    // A CSV that was applied by hand has only its name, which by custom is PACKAGE.vVERSION.
    let package = identity.first().and_then(|it| it["value"]["packageName"].as_str()).or(labelled);
    let package = package.or_else(|| id.name.split('.').next())?;

    let crds = list(&spec["customresourcedefinitions"]["owned"]).iter().map(|crd| {
        let group = text(&crd["name"]).split_once('.').map_or("", |(_, group)| group);
        api(group, text(&crd["version"]), &crd["kind"])
    });
    let services = list(&spec["apiservicedefinitions"]["owned"])
        .iter()
        .map(|service| api(text(&service["group"]), text(&service["version"]), &service["kind"]));
    let properties = others.into_iter().cloned().chain(crds).chain(services).collect();
    let bundle = bundle(package, &id.name, text(&spec["version"]), properties)?;
    Some(Operator { id: id.clone(), namespace: namespace.to_owned(), bundle })
}

fn bundle(package: &str, name: &str, version: &str, mut properties: Vec<Value>) -> Option<Arc<Bundle>> {
    let version = parse_lenient_version(version).ok()?.to_string();
    properties.push(json!({"type": "olm.package", "value": {"packageName": package, "version": version}}));
    serde_json::from_value(json!({"package": package, "name": name, "properties": properties})).ok().map(Arc::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_csv_names_its_package_in_one_of_three_ways() {
        let id = ObjectId::new(V0, "ClusterServiceVersion", Some("ops"), "named.v1.2.0");
        let read = |metadata: Value| {
            let owned = json!([{"name": "disks.acme.io", "version": "v1", "kind": "Disk"}]);
            let spec = json!({"version": "1.2.0", "customresourcedefinitions": {"owned": owned}});
            let bundle = of_csv(&id, &json!({"metadata": metadata, "spec": spec})).unwrap().bundle;
            assert_eq!((&*bundle.provides[0].group, &*bundle.provides[0].kind), ("acme.io", "Disk"));
            bundle.to_string()
        };
        let listed = json!({"properties": [{"type": "olm.package", "value": {"packageName": "listed"}}]});
        assert_eq!(
            read(json!({"annotations": {"operatorframework.io/properties": listed.to_string()}})),
            "listed 1.2.0"
        );
        assert_eq!(read(json!({"labels": {"operators.coreos.com/la.belled.ops": ""}})), "la.belled 1.2.0");
        assert_eq!(read(json!({})), "named 1.2.0");
    }
}
