//! The cluster that is there to be played with: its mark, and clearing it after a rehearsal.

use std::time::Duration;

use ferry_olm::json::slot;
use ferry_report::{Exit, Failure, OrFail};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::api::{Extension, ObjectId, REHEARSAL_LABEL, label};
use crate::apply::guard::{self, Cause};
use crate::apply::record::store::Records;
use crate::cluster::{Cluster, Error};
use crate::commands::common::UNREADABLE;
use crate::observe::resources;

/// On the one namespace that every cluster has for good.
const SCRATCH_LABEL: &str = "ferry.airgap/scratch";
/// An operator whose operands never started may never finalize its resources.
const FINALIZE_WITHIN: Duration = Duration::from_secs(20);
const CLEAR_WITHIN: Duration = Duration::from_secs(180);
/// On a namespace: the resources that were created with it, which may be anywhere.
pub const CREATED: &str = "ferry.airgap/rehearsed";

pub fn namespace(name: &str) -> ObjectId {
    ObjectId::new("v1", "Namespace", None, name)
}

pub async fn require_mark(cluster: &Cluster) -> Result<(), Failure> {
    let marked = cluster.metadata(&namespace("kube-system")).await.or_fail(Exit::Failed, UNREADABLE)?;
    if marked.as_ref().and_then(|it| label(it, SCRATCH_LABEL)) == Some("true") {
        return Ok(());
    }
    let message =
        "this cluster is not marked as scratch, and a rehearsal runs operators and deletes all their resources";
    let hint = format!("if nothing on it matters: kubectl label namespace kube-system {SCRATCH_LABEL}=true");
    Err(Failure::message(Exit::Usage, message).hint(hint))
}

/// Creates an object that [`clear`] may delete.
pub async fn create(cluster: &Cluster, mut object: Value) -> Result<(), Error> {
    *slot(&mut object, &["metadata", "labels", REHEARSAL_LABEL]) = json!("true");
    cluster.create(&object).await.map(drop)
}

/// Removes all that a rehearsal has made, even one that was killed.
pub async fn clear(cluster: &Cluster) -> Result<(), Failure> {
    let (started, what) = (Instant::now(), "cannot clean up after the rehearsal");
    loop {
        let left = match sweep(cluster, started.elapsed() > FINALIZE_WITHIN).await {
            Ok(None) => return Ok(()),
            Ok(Some(left)) => format!("{left} is still there"),
            Err(error) => error.to_string(),
        };
        if started.elapsed() > CLEAR_WITHIN {
            let hint = "`ferry-installer status` may say why; the next rehearsal tries again";
            return Err(Failure::message(Exit::Failed, format!("{what}: {left}")).hint(hint));
        }
        sleep(Duration::from_millis(500)).await;
    }
}

/// Asks for the deletion of what is next, and returns one thing that is left.
async fn sweep(cluster: &Cluster, drops_finalizers: bool) -> Result<Option<ObjectId>, Error> {
    let namespaces = cluster.labelled(&namespace(""), REHEARSAL_LABEL).await?;
    let mut extensions: Vec<Extension> = cluster.list(&ObjectId::ferry("Extension", ""), &Default::default()).await?;
    // Dependencies are created in their dependant's namespace.
    extensions.retain(|it| namespaces.iter().any(|(id, _)| id.name == it.spec.namespace));
    let noted =
        namespaces.iter().filter_map(|(_, live)| serde_json::from_str(crate::api::annotation(live, CREATED)?).ok());
    let created: Vec<ObjectId> = noted.collect::<Vec<Vec<_>>>().concat();
    for id in &created {
        guard::delete(cluster, id, Cause::Rehearsal).await?;
    }
    let is_dependant_left = extensions.iter().any(|it| it.spec.created_for.is_none());
    for extension in &extensions {
        let id = ObjectId::ferry("Extension", &extension.name_any());
        let patch = json!({"metadata": {"labels": {REHEARSAL_LABEL: "true"}}, "spec": {"removal": "DeleteAll"}});
        cluster.merge(&id, &patch).await?;
        if drops_finalizers {
            drop_finalizers(cluster, &id.name).await?;
        }
    }
    for extension in extensions.iter().filter(|it| it.spec.created_for.is_none() || !is_dependant_left) {
        guard::delete(cluster, &ObjectId::ferry("Extension", &extension.name_any()), Cause::Rehearsal).await?;
    }
    if let Some(extension) = extensions.first() {
        return Ok(Some(ObjectId::ferry("Extension", &extension.name_any())));
    }
    for (id, _) in &namespaces {
        guard::delete(cluster, id, Cause::Rehearsal).await?;
    }
    Ok(namespaces.into_iter().next().map(|(id, _)| id))
}

/// Of the Extension's resources that are being deleted.
async fn drop_finalizers(cluster: &Cluster, extension: &str) -> Result<(), Error> {
    let Ok(stored) = Records::load(cluster, extension).await else { return Ok(()) };
    for crd in stored.record().crds() {
        let Some(kind) = cluster.get::<Value>(crd).await?.as_ref().and_then(resources::kind) else { continue };
        for live in
            cluster.list_metadata(&kind, &Default::default()).await?.iter().filter(|it| it.deletion_timestamp.is_some())
        {
            cluster.merge(&kind.named(live), &json!({"metadata": {"finalizers": null}})).await?;
        }
    }
    Ok(())
}
