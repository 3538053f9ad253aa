//! The resources that outlive their operator, and still count on it to finalize them.

use ferry_olm::json::{list, text};
use ferry_report::{count, some_of};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::resources;
use crate::api::{ObjectId, Problem, Reason};
use crate::cluster::{Cluster, Error};

/// How long the operator stays for a resource that is being deleted. One that cannot finish must still be removable.
const FINALIZING: SignedDuration = SignedDuration::from_secs(30);
/// The garbage collector sees to these.
const BUILT_IN: [&str; 2] = ["foregroundDeletion", "orphan"];

/// The resources of one CRD that have finalizers.
pub struct Finalized {
    crd: String,
    number: usize,
    first: ObjectId,
    finalizers: String,
    /// One whose deletion began a moment ago.
    leaving: Option<ObjectId>,
}

impl Finalized {
    /// Why the operator should not go just yet.
    pub fn awaited(&self) -> Option<Problem> {
        let message = format!("it is being deleted, and the operator gets up to {FINALIZING:#} to finalize it.");
        self.leaving.as_ref().map(|id| Problem::new(Reason::RemovalBlocked, message).on(id))
    }

    /// What an admin has to know once the operator has gone.
    pub fn warning(&self) -> String {
        let Self { crd, number, first, finalizers, .. } = self;
        let namespace = first.namespace.as_ref().map(|it| format!(" -n {it}")).unwrap_or_default();
        format!(
            "Kept {} of {crd} with finalizers, such as {first} ({finalizers}). Deleting one, or its namespace, waits \
             until the operator is installed again. To do without its cleanup: kubectl patch {crd} {}{namespace} \
             --type merge -p '{{\"metadata\":{{\"finalizers\":null}}}}'",
            count(*number, "resource"),
            first.name,
        )
    }
}

/// Looks through the CRDs among `ids`. Resources that cannot be read do not hold up a removal.
pub async fn with_finalizers(cluster: &Cluster, ids: &[&ObjectId]) -> Vec<Finalized> {
    let mut all = Vec::new();
    for crd in ids.iter().filter(|id| id.is_crd()) {
        match look_through(cluster, crd).await {
            Ok(found) => all.extend(found),
            Err(error) => tracing::warn!(crd = crd.name, %error, "cannot tell which resources have finalizers"),
        }
    }
    all
}

async fn look_through(cluster: &Cluster, crd: &ObjectId) -> Result<Option<Finalized>, Error> {
    let Some(kind) = cluster.get::<Value>(crd).await?.as_ref().and_then(resources::kind) else { return Ok(None) };
    let (mut found, mut pages) = (None, cluster.pages(&kind));
    while let Some(resources) = pages.next().await? {
        for resource in &resources {
            let metadata = &resource["metadata"];
            let own =
                Vec::from_iter(list(&metadata["finalizers"]).iter().map(text).filter(|it| !BUILT_IN.contains(it)));
            if own.is_empty() {
                continue;
            }
            let found = found.get_or_insert_with(|| Finalized {
                crd: crd.name.clone(),
                number: 0,
                first: ObjectId::of(resource),
                finalizers: some_of(own, 3),
                leaving: None,
            });
            found.number += 1;
            let deleted = text(&metadata["deletionTimestamp"]).parse::<Timestamp>().ok();
            if deleted.is_some_and(|at| Timestamp::now().duration_since(at).abs() < FINALIZING) {
                found.leaving.get_or_insert_with(|| ObjectId::of(resource));
            }
        }
    }
    Ok(found)
}
