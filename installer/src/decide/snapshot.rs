//! The cluster at one moment.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use ferry_olm::catalog::Bundle;
use ferry_olm::facts::Release;
use jiff::Timestamp;

use super::catalogs::{self, Catalogs};
use super::step::ExtensionState;
use crate::api::{Extension, ObjectId, Problem, Reason, Record};

#[derive(Clone, Default)]
pub struct Snapshot {
    pub extensions: BTreeMap<String, Arc<Extension>>,
    /// An Extension has none until its record has been read.
    pub records: BTreeMap<String, Arc<Record>>,
    /// Those that are [`catalogs::in_force`].
    pub catalogs: Catalogs,
    /// What the `spec.bundle` of an Extension holds, while that is not applied yet.
    pub next_bundles: BTreeMap<String, Arc<Bundle>>,
    pub olm: Arc<[Operator]>,
    pub kube: Option<Release>,
    /// Whether an Extension must name a `serviceAccount`.
    pub requires_account: bool,
    pub now: Timestamp,
}

/// An operator that OLM runs.
#[derive(Clone)]
pub struct Operator {
    /// Its ClusterServiceVersion or ClusterExtension.
    pub id: ObjectId,
    pub namespace: String,
    pub bundle: Arc<Bundle>,
}

impl Snapshot {
    /// An Extension by itself, whatever the others do.
    pub fn state<'a>(&'a self, name: &str, extension: &'a Extension) -> ExtensionState<'a> {
        static NOTHING: LazyLock<Record> = LazyLock::new(Record::default);
        let record = self.records.get(name).map_or(&*NOTHING, Arc::as_ref);
        let home =
            record.newest().and_then(|it| catalogs::find(&self.catalogs, it.catalog.as_ref()?)?.1.content.as_ref());
        ExtensionState {
            spec: &extension.spec,
            record,
            catalog_digest: home.map(|home| home.digest),
            offered: home.zip(record.newest()).and_then(|(home, it)| home.catalog.packages.get(&it.package)),
            joint: None,
        }
    }

    /// Whether the solution counts on a version of this Extension that is not applied in full yet.
    pub fn is_arriving(&self, name: &str) -> bool {
        let record = self.records.get(name);
        record.is_some_and(|it| it.target.is_some())
            || self.next_bundles.contains_key(name) && record.is_none_or(|it| it.installed.is_none())
    }

    pub fn too_old_for(&self, bundle: &Bundle) -> Option<Problem> {
        let (kube, least) = (self.kube?, bundle.summary.min_kube_version.parse::<Release>().ok()?);
        kube.is_below(least).then(|| {
            let message = format!(
                "`{}` will not install on Kubernetes {kube}: its minKubeVersion is {least}. Update the cluster to get it.",
                bundle.name
            );
            Problem::new(Reason::KubernetesTooOld, message)
        })
    }
}
