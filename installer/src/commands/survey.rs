//! The cluster as the installer would see it with some files applied, for the commands that look ahead.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ferry_olm::json::{list, text};
use ferry_report::{Exit, Failure, OrFail};
use kube::ResourceExt;
use serde_json::{Value, json};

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
    platform: Platform,
    records: Records,
    bundles: Bundles,
}

impl Survey {
    pub async fn take(namespace: &str, documents: &[Value]) -> Result<Self, Failure> {
        let (cluster, records) = (connect().await?, Records::default());
        require_crds(&cluster).await?;
        records.load_all(&cluster).await.or_fail(Exit::Failed, UNREADABLE)?;
        let platform = observe::platform::read(&cluster, namespace).await.or_fail(Exit::Failed, UNREADABLE)?;
        let mut catalogs = list_all::<Catalog>(&cluster, "Catalog").await?;
        for document in documents.iter().filter(|it| it["kind"] == "Catalog") {
            let mut catalog: Catalog = validated(&cluster, document).await?;
            let live = catalogs.iter().find(|it| it.metadata.name == catalog.metadata.name);
            let now = k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(jiff::Timestamp::now());
            catalog.metadata.creation_timestamp = live.map_or(Some(now), ResourceExt::creation_timestamp);
            catalogs.push(catalog);
        }
        let extensions = list_all::<Extension>(&cluster, "Extension").await?.into_iter();
        let olm = OlmCache::default().operators(&cluster, Duration::ZERO).await;
        let installer = ObjectId::new("apps/v1", "Deployment", Some(namespace), manifests::NAME);
        let installer = cluster.get::<Value>(&installer).await.or_fail(Exit::Failed, UNREADABLE)?.unwrap_or_default();
        let mut snapshot = Snapshot {
            extensions: extensions.map(|it| (it.name_any(), Arc::new(it))).collect(),
            records: records.all(),
            olm: olm.or_fail(Exit::Failed, "cannot list the operators that OLM runs")?,
            kube: platform.kube,
            requires_account: manifests::has_flag(&installer["spec"], REQUIRE_SERVICE_ACCOUNT),
            ..Snapshot::default()
        };
        for (name, catalog) in BTreeMap::from_iter(catalogs.into_iter().map(|it| (it.name_any(), it))) {
            let (content, outcome) = catalog::refresh(&cluster, namespace, &catalog, None).await;
            snapshot.catalogs.insert(name, CatalogState::of(&catalog, content, outcome.err()));
        }
        snapshot.catalogs = catalogs::in_force(snapshot.catalogs);
        Ok(Self { cluster, snapshot, namespace: namespace.to_owned(), platform, records, bundles: Bundles::default() })
    }

    pub fn planner(&self) -> Planner<'_> {
        let Self { cluster, snapshot, namespace, platform, records, bundles } = self;
        Planner { cluster, namespace, platform, records, bundles, olm: &snapshot.olm }
    }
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
