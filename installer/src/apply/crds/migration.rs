//! Writes each resource of a CRD again, so that all are stored in one version.

use std::time::Duration;

use ferry_olm::crd_safety::storage;
use ferry_report::count;
use serde_json::{Value, json};

use super::options::CrdOptions;
use crate::api::{ObjectId, Problem, Reason};
use crate::cluster::{Cluster, Error};
use crate::observe::resources;
use crate::sync::each;

const POLL: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(60);
/// For writes that are under way, and for the other API servers of the cluster.
const GRACE: Duration = Duration::from_secs(2);

pub struct Migration {
    crd: ObjectId,
    into: String,
    /// The resources, in that version.
    kind: ObjectId,
    /// The CRD's `spec.versions` meanwhile, unless they stay.
    versions: Option<Vec<Value>>,
    /// A write to the status stores the whole resource too, and passes by admission webhooks, which may be down or
    /// would change it.
    subresource: Option<&'static str>,
}

impl Migration {
    /// Fails if some resource cannot be converted just now.
    pub async fn plan(
        cluster: &Cluster,
        live: &Value,
        next: &Value,
        into: &str,
        options: CrdOptions<'_>,
    ) -> Result<Self, Problem> {
        let versions = storage::while_migrating(live, next, into);
        let has_status = versions.iter().any(|it| it["name"] == into && it["subresources"]["status"].is_object());
        let is_stored = |it: &Value| it["storage"] == true && it["served"] == true;
        let migration = Self {
            crd: ObjectId::of(live),
            into: into.to_owned(),
            kind: resources::kind_in(live, into),
            versions: Some(versions).filter(|_| !storage::entry(live, into).is_some_and(is_stored)),
            subresource: has_status.then_some("status"),
        };
        if !storage::converts(live) {
            return Ok(migration);
        }
        let way_out = match options.version {
            Some(_) => "Get the running version's conversion webhook to answer",
            None => "Get the operator to run, or remove it all the same with CRDSafety in spec.force",
        };
        let unreadable = |error| migration.failed(format!("they cannot be read: {error}. {way_out}"));
        if storage::served(live).contains(&into) {
            resources::first(cluster, &migration.kind, |_| false).await.map_err(unreadable)?;
        } else if let Some(resource) = resources::any(cluster, live, |_| true).await.map_err(unreadable)?
            && storage::entry(live, into).is_none()
        {
            let advice = "Go through a version of the operator that has both its API version and that one";
            return Err(migration.failed(format!("the running version cannot convert {resource} to it. {advice}")));
        }
        Ok(migration)
    }

    fn failed(&self, why: String) -> Problem {
        let message = format!("its resources have to be stored in {} first, but {why}.", self.into);
        Problem::new(Reason::StorageNotMigrated, message).on(&self.crd)
    }

    /// Returns once new writes are stored in the version, and says whether that is a change.
    pub async fn begin(&self, writer: &Cluster) -> Result<bool, Problem> {
        let on_crd = |error: Error| error.on(&self.crd);
        if let Some(versions) = &self.versions {
            writer.merge(&self.crd, &json!({"spec": {"versions": versions}})).await.map_err(on_crd)?;
        }
        self.wait_until_stored(writer).await.map_err(on_crd)?;
        Ok(self.versions.is_some())
    }

    /// The resources' content does not change, so they are written with the installer's own rights.
    pub async fn finish(&self, writer: &Cluster) -> Result<String, Problem> {
        let (cluster, on_crd) = (&writer.as_installer(), |error: Error| error.on(&self.crd));
        let (mut pages, mut written) = (cluster.pages(&self.kind), 0);
        let unreadable = |error| self.failed(format!("they cannot be read: {error}"));
        while let Some(page) = pages.next_metadata().await.map_err(unreadable)? {
            let outcomes = each(page.iter().map(|(id, _)| self.store(cluster, id)).collect()).await;
            written += outcomes.into_iter().collect::<Result<Vec<()>, _>>()?.len();
        }
        // The API server refuses this if the storage version has changed meanwhile.
        let trimmed = json!({"status": {"storedVersions": [self.into]}});
        cluster.merge_into(&self.crd, Some("status"), &trimmed).await.map_err(on_crd)?;
        Ok(format!("{}: stored {} in {}", self.crd, count(written, "resource"), self.into))
    }

    /// Until the API server has caught up with the CRD, a write would still be stored in the old version.
    async fn wait_until_stored(&self, cluster: &Cluster) -> Result<(), Error> {
        let started = tokio::time::Instant::now();
        while !cluster.stores(&self.kind).await? {
            if started.elapsed() > PATIENCE {
                return Err(Error::Failed(format!("the API server has not begun to store {} yet", self.into)));
            }
            tokio::time::sleep(POLL).await;
        }
        tokio::time::sleep(GRACE).await;
        Ok(())
    }

    /// An empty patch is enough: the API server stores whatever differs from the stored bytes.
    async fn store(&self, cluster: &Cluster, id: &ObjectId) -> Result<(), Problem> {
        let Err(error) = cluster.merge_into(id, self.subresource, &json!({})).await else { return Ok(()) };
        if error.code() == Some(404) && cluster.metadata(id).await.is_ok_and(|live| live.is_none()) {
            return Ok(());
        }
        Err(self.failed(format!("{id} cannot be written: {error}. Correct that cause, or delete the resource")))
    }
}

/// Server-side apply fails on a resource whose `managedFields` name an API version that its CRD no longer has.
pub async fn relabel_managers(cluster: &Cluster, kind: &ObjectId, retired: &[String]) -> Result<(), Error> {
    let (mut pages, mut outcome) = (cluster.pages(kind), Ok(()));
    while let Some(page) = pages.next_metadata().await? {
        let mut patches = Vec::new();
        for (id, live) in page {
            let mut managers = live.managed_fields.clone().unwrap_or_default();
            for version in
                managers.iter_mut().filter_map(|it| it.api_version.as_mut()).filter(|it| retired.contains(it))
            {
                version.clone_from(&kind.api_version);
            }
            if live.managed_fields.is_some_and(|before| before != managers) {
                let metadata = json!({"managedFields": managers, "resourceVersion": live.resource_version});
                patches.push((id, json!({"metadata": metadata})));
            }
        }
        let written = each(patches.iter().map(|(id, patch)| cluster.merge(id, patch)).collect()).await;
        outcome = written.into_iter().fold(outcome, Result::and);
    }
    outcome
}
