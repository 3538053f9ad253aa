//! The cluster as the installer would see it with some files applied, for the commands that look ahead.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ferry_olm::json::{list, text};
use ferry_report::{Exit, Failure, OrFail, note};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::applying;
use super::bootstrap::manifests::{self, REQUIRE_SERVICE_ACCOUNT};
use super::common::{UNREADABLE, connect, list_all, require_crds};
use crate::api::{API_VERSION, Catalog, Extension, ObjectId};
use crate::apply::change::Planner;
use crate::apply::record::store::Records;
use crate::cluster::Cluster;
use crate::decide::catalogs::{self, CatalogState};
use crate::decide::platform::Platform;
use crate::decide::snapshot::Snapshot;
use crate::observe;
use crate::observe::olm::OlmCache;
use crate::registry::bundles::Bundles;
use crate::registry::catalog;

pub struct Survey {
    pub cluster: Cluster,
    /// With the Catalogs of the files.
    pub snapshot: Snapshot,
    /// The installer's own.
    namespace: String,
    /// Those of the files that the cluster lacks.
    new_namespaces: Vec<String>,
    platform: Platform,
    records: Records,
    bundles: Bundles,
}

impl Survey {
    pub async fn take(namespace: &str, documents: &[Value]) -> Result<Self, Failure> {
        refuse_twins(documents)?;
        let (cluster, records) = (connect().await?, Records::default());
        require_crds(&cluster).await?;
        records.load_all(&cluster).await.or_fail(Exit::Failed, UNREADABLE)?;
        let platform = observe::platform::read(&cluster, namespace).await.or_fail(Exit::Failed, UNREADABLE)?;
        let mut catalogs = list_all::<Catalog>(&cluster, "Catalog").await?;
        for document in documents.iter().filter(|it| it["kind"] == "Catalog") {
            let mut catalog: Catalog = validated(&cluster, document).await?;
            let live = catalogs.iter().find(|it| it.metadata.name == catalog.metadata.name);
            if let Some(live) = live {
                let spec = applying::spec(&live.metadata, json!(live.spec), &document["spec"]);
                let invalid = format!("{} would not be valid", ObjectId::of(document));
                catalog.spec = serde_json::from_value(spec).or_fail(Exit::Usage, invalid)?;
            }
            let now = k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(jiff::Timestamp::now());
            catalog.metadata.creation_timestamp = live.map_or(Some(now), ResourceExt::creation_timestamp);
            catalogs.push(catalog);
        }
        let extensions = list_all::<Extension>(&cluster, "Extension").await?.into_iter();
        let olm = OlmCache::default().operators(&cluster, Duration::ZERO).await;
        let mut new_namespaces = Vec::new();
        for id in documents.iter().filter(|it| is_namespace(it)).map(ObjectId::of) {
            let live = cluster.metadata(&id).await.or_fail(Exit::Failed, format!("cannot read {id}"))?;
            new_namespaces.extend(live.is_none().then_some(id.name));
        }
        let mut snapshot = Snapshot {
            extensions: extensions.map(|it| (it.name_any(), Arc::new(it))).collect(),
            records: records.all(),
            olm: olm.or_fail(Exit::Failed, "cannot list the operators that OLM runs")?,
            kube: platform.kube,
            requires_account: requires_account(&cluster, namespace).await?,
            ..Snapshot::default()
        };
        for (name, catalog) in BTreeMap::from_iter(catalogs.into_iter().map(|it| (it.name_any(), it))) {
            let (content, outcome) = catalog::refresh(&cluster, namespace, &catalog, None).await;
            snapshot.catalogs.insert(name, CatalogState::of(&catalog, content, outcome.err()));
        }
        snapshot.catalogs = catalogs::in_force(snapshot.catalogs);
        Ok(Self {
            cluster,
            snapshot,
            namespace: namespace.to_owned(),
            new_namespaces,
            platform,
            records,
            bundles: Bundles::default(),
        })
    }

    pub fn planner(&self) -> Planner<'_> {
        let Self { cluster, snapshot, namespace, new_namespaces, platform, records, bundles } = self;
        Planner { cluster, namespace, platform, records, bundles, olm: &snapshot.olm, new_namespaces }
    }
}

/// Only the installer's Deployment says so. Someone who may not read that still gets an answer.
async fn requires_account(cluster: &Cluster, namespace: &str) -> Result<bool, Failure> {
    let id = ObjectId::new("apps/v1", "Deployment", Some(namespace), manifests::NAME);
    match cluster.get::<Value>(&id).await {
        Err(error) if error.code() == Some(403) => {
            note(format_args!("you may not read {id}, so this assumes that it requires no ServiceAccount"));
            Ok(false)
        }
        read => {
            let installer = read.or_fail(Exit::Failed, UNREADABLE)?.unwrap_or_default();
            Ok(manifests::has_flag(&installer["spec"], REQUIRE_SERVICE_ACCOUNT))
        }
    }
}

/// The cluster would get one spec and then the other, and may act on both.
fn refuse_twins(documents: &[Value]) -> Result<(), Failure> {
    let mut specs = BTreeMap::new();
    for document in documents.iter().filter(|it| is_ferrys(it)) {
        let id = ObjectId::ferry(text(&document["kind"]), text(&document["metadata"]["name"]));
        if specs.insert(id.clone(), &document["spec"]).is_some_and(|other| *other != document["spec"]) {
            let message = format!("the files have {id} twice, with different specs");
            return Err(Failure::message(Exit::Usage, message).hint("remove one of the two"));
        }
    }
    Ok(())
}

/// The objects of a YAML or JSON file, or of standard input.
pub fn read(file: &Path) -> Result<Vec<Value>, Failure> {
    let unreadable = format!("cannot read {}", file.display());
    let source = if file == Path::new("-") { Path::new("/dev/stdin") } else { file };
    let content = ferry_report::read_text(source).or_fail(Exit::Usage, &unreadable)?;
    let documents = ferry_olm::yaml::parse_all(content.as_bytes()).or_fail(Exit::Usage, &unreadable)?;
    let lists = documents.iter().flat_map(|document| list(&document["items"]));
    Ok(documents.iter().filter(|it| !it["items"].is_array()).chain(lists).cloned().collect())
}

pub fn is_ferrys(document: &Value) -> bool {
    document["apiVersion"] == API_VERSION
}

pub fn is_namespace(document: &Value) -> bool {
    document["apiVersion"] == "v1" && document["kind"] == "Namespace" && !text(&document["metadata"]["name"]).is_empty()
}

/// The Extension that the cluster has once `document` is applied.
pub async fn applied(cluster: &Cluster, snapshot: &Snapshot, document: &Value) -> Result<Extension, Failure> {
    let written: Extension = validated(cluster, document).await?;
    let Some(live) = snapshot.extensions.get(&written.name_any()) else { return Ok(written) };
    let invalid = format!("{} would not be valid", ObjectId::of(document));
    applying::extension(live, &document["spec"]).or_fail(Exit::Usage, invalid)
}

/// Has the API server judge a document, so that a misspelt field is not passed over. It stores nothing.
pub async fn validated<T: serde::de::DeserializeOwned>(cluster: &Cluster, document: &Value) -> Result<T, Failure> {
    let id = ObjectId::ferry(text(&document["kind"]), text(&document["metadata"]["name"]));
    let object =
        json!({"apiVersion": API_VERSION, "kind": id.kind, "metadata": {"name": id.name}, "spec": document["spec"]});
    match cluster.dry_run(&object).await {
        Err(error) if error.code() != Some(403) => Err(Failure::message(Exit::Usage, error.on(&id).to_string())),
        _ => serde_json::from_value(object).or_fail(Exit::Usage, format!("{id} is not valid")),
    }
}
