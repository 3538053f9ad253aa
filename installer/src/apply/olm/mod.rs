//! Writes the objects of OLM's kinds that tell what ferry runs.
//!
//! The installer writes them with its own rights. Where a real OLM runs, an account that may create a CSV or a
//! Subscription could install anything.

pub mod csv;
pub mod subscriptions;

use super::guard::{self, Cause};
use super::objects;
use crate::api::{DESCRIBES_LABEL, ObjectId, OlmUse, Problem, Record};
use crate::cluster::{Cluster, Error};
use crate::decide::olm::apis::{Api, CATALOG_SOURCE, CSV, ON_DEMAND, PACKAGE_MANIFEST, SUBSCRIPTION};

/// Brings the kinds that an operator uses, where the cluster lacks them.
pub async fn provide_apis(cluster: &Cluster, used: &OlmUse, has_csv: bool) -> Result<(), Problem> {
    for api in ON_DEMAND.into_iter().filter(|api| used.kinds.iter().any(|it| it == api.kind) || *api == CSV && has_csv)
    {
        // A real OLM serves PackageManifests with no CRD, and may be down.
        let has_olm = api == PACKAGE_MANIFEST && crate::observe::subscriptions::has_olm(cluster).await? == Some(true);
        if !has_olm {
            objects::provide(cluster, &api.crd()).await?;
        }
    }
    Ok(())
}

/// The objects of a kind that describe `extension`.
async fn describing(
    cluster: &Cluster,
    api: Api,
    namespace: &str,
    extension: &str,
) -> Result<Vec<(ObjectId, kube::api::ObjectMeta)>, Error> {
    // Not through discovery, which waits for a server of PackageManifests that is down.
    if cluster.metadata(&api.crd_id()).await?.is_none() {
        return Ok(Vec::new());
    }
    cluster.labelled(&api.id(Some(namespace), ""), &format!("{DESCRIBES_LABEL}={extension}")).await
}

/// Takes away what stood for an operator that is removed, and the Subscriptions that it has left behind.
pub async fn withdraw(cluster: &Cluster, namespace: &str, extension: &str, record: &Record) -> Result<(), Error> {
    csv::prune(cluster, namespace, extension, None, record).await?;
    for api in [SUBSCRIPTION, PACKAGE_MANIFEST, CATALOG_SOURCE] {
        for (id, _) in describing(cluster, api, namespace, extension).await? {
            guard::delete(cluster, &id, Cause::Own).await?;
        }
    }
    for it in &record.subscriptions {
        guard::delete(cluster, &SUBSCRIPTION.id(Some(&it.namespace), &it.name), Cause::Unanswered).await?;
    }
    Ok(())
}
