//! Keeps the ClusterServiceVersion that describes an operator.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::{DESCRIBES_LABEL, ExtensionStatus, ObjectId, Problem, Reason, Record, label_of};
use crate::apply::guard::{self, Cause};
use crate::apply::write::Write;
use crate::cluster::{Cluster, Error};
use crate::decide::objects::operator_condition::name_of;
use crate::decide::olm::apis::CSV;
use crate::decide::olm::csv;

fn id_in(record: &Record, namespace: &str) -> Option<ObjectId> {
    Some(CSV.id(Some(namespace), &name_of(record.about.csv.as_ref().filter(|_| record.description.is_some())?)))
}

/// Refuses a name that someone else's CSV has.
pub async fn clash(cluster: &Cluster, made: &Value) -> Result<Option<Problem>, Error> {
    let (id, live) = (ObjectId::of(made), cluster.get::<Value>(&ObjectId::of(made)).await?);
    let is_anothers = live.is_some_and(|live| label_of(&live, DESCRIBES_LABEL) != label_of(made, DESCRIBES_LABEL));
    Ok(is_anothers
        .then(|| Problem::new(Reason::Clash, "it is not ferry's. Remove it first, or set spec.adopt.").on(id)))
}

/// Writes `made`, and has the Deployments among `writes` follow it. Returns its [`csv::fingerprint`].
pub async fn put(cluster: &Cluster, made: &Value, record: &Record, writes: &mut [Write]) -> Result<String, Problem> {
    let id = ObjectId::of(made);
    let (namespace, failed) = (id.namespace.as_deref().unwrap_or_default(), |error: Error| error.on(&id));
    if clash(cluster, made).await.map_err(failed)?.is_some() {
        return Err(Problem::new(Reason::Terminating, "OLM has yet to let go of it.").on(&id));
    }
    let write = || async {
        match cluster.get::<Value>(&id).await? {
            Some(live) => match csv::renewed(made, &live) {
                Some(next) => cluster.replace(&next).await.map(drop),
                None => Ok(()),
            },
            None => {
                // An operator's webhook finds the replicas of the version before through this.
                let (mut new, before) = (made.clone(), id_in(record, namespace).filter(|before| *before != id));
                before.inspect(|before| new["spec"]["replaces"] = json!(before.name));
                cluster.create(&new).await.map(drop)
            }
        }
    };
    guard::again_on_conflict(write).await.map_err(failed)?;
    let live =
        cluster.get::<Value>(&id).await.map_err(failed)?.filter(|it| it["metadata"]["deletionTimestamp"].is_null());
    let home = cluster.metadata(&ObjectId::new("v1", "Namespace", None, namespace)).await.map_err(failed)?;
    let Some((live, home)) = live.zip(home) else {
        return Err(
            Problem::new(Reason::Terminating, "it is being deleted, and is made again once it is gone.").on(&id)
        );
    };
    // The garbage collector spares an object while one of its owners is there. So the CSV can go, and the operator stays.
    let owners = json!([
        {"apiVersion": id.api_version, "kind": id.kind, "name": id.name, "uid": live["metadata"]["uid"]},
        {"apiVersion": "v1", "kind": "Namespace", "name": namespace, "uid": home.uid},
    ]);
    let replicas = csv::edited_replicas(&live);
    for write in writes.iter_mut().filter(|write| csv::has_deployment(made, &write.id)) {
        write.object["metadata"]["ownerReferences"] = owners.clone();
        replicas.get(&write.id.name).inspect(|count| write.object["spec"]["replicas"] = (*count).clone());
    }
    Ok(csv::fingerprint(&live))
}

/// The CSV, if it is gone or asks for something else than when the Deployments were applied.
pub async fn drifted(cluster: &Cluster, namespace: &str, record: &Record) -> Result<Option<ObjectId>, Error> {
    let Some(id) = id_in(record, namespace) else { return Ok(None) };
    let live = cluster.get::<Value>(&id).await?;
    Ok((live.map(|it| csv::fingerprint(&it)) != record.description).then_some(id))
}

/// Deletes the Extension's CSVs but `kept`. Data that an operator has tied to one stays.
pub async fn prune(
    cluster: &Cluster,
    namespace: &str,
    extension: &str,
    kept: Option<&Value>,
    record: &Record,
) -> Result<(), Error> {
    for (id, _) in super::describing(cluster, CSV, namespace, extension).await? {
        if kept.is_none_or(|kept| ObjectId::of(kept) != id) {
            guard::detach_data(cluster, &[&id], &record.crds()).await?;
            guard::delete(cluster, &id, Cause::Own).await?;
        }
    }
    Ok(())
}

/// What there is to say of others' edits.
pub async fn notices(cluster: &Cluster, namespace: &str, record: &Record) -> Result<Vec<Problem>, Error> {
    let Some(id) = id_in(record, namespace).filter(|_| record.target.is_none()) else { return Ok(Vec::new()) };
    let Some(live) = cluster.get::<Value>(&id).await? else { return Ok(Vec::new()) };
    let mut running = Vec::new();
    for entry in record.inventory.iter().filter(|entry| csv::has_deployment(&live, &entry.id)) {
        running.extend(cluster.get::<Value>(&entry.id).await?);
    }
    Ok(csv::notices(&live, &running))
}

/// Gives it the phase that follows from the Extension's status.
pub async fn report(
    cluster: &Cluster,
    namespace: &str,
    record: &Record,
    status: &ExtensionStatus,
) -> Result<(), Error> {
    let Some(id) = id_in(record, namespace) else { return Ok(()) };
    match cluster.get::<Value>(&id).await?.and_then(|live| csv::status(&live, status, Timestamp::now())) {
        Some(status) => {
            crate::cluster::present(cluster.merge_into(&id, Some("status"), &json!({"status": status})).await).map(drop)
        }
        None => Ok(()),
    }
}
