//! Carries out a change that has passed its preflight. It is safe to cancel and to repeat.

use std::time::Duration;

use ferry_olm::json::{list, text};
use serde_json::{Value, json};

use super::defaulted;
use super::guard::{self, Overwrite};
use super::write::Write;
use crate::api::{Entry, EntryState, ObjectId, Problem, Reason};
use crate::cluster::{Cluster, Error};
use crate::decide::health;
use crate::decide::objects::managed::owned_fields;
use crate::decide::objects::phase::Phase;
use crate::sync::each;

const POLL: Duration = Duration::from_millis(50);
/// The API server takes in CRDs one at a time. Giving up early would only add to its backlog.
const ESTABLISH_WITHIN: Duration = Duration::from_secs(120);

/// Creates an object that the installer relies on, if the cluster has none. One that exists is never changed.
pub async fn provide(cluster: &Cluster, object: &Value) -> Result<(), Problem> {
    let id = ObjectId::of(object);
    if cluster.metadata(&id).await.map_err(|error| error.on(&id))?.is_some() {
        return Ok(());
    }
    cluster.apply(object).await.map_err(|error| error.on(&id))?;
    if id.is_crd() { wait_until_established(cluster, &id).await } else { Ok(()) }
}

/// Refuses namespaces to watch that do not exist. They are their tenants', so the installer creates none.
pub async fn require_watched(cluster: &Cluster, watched: &[String], own: &str) -> Result<(), Vec<Problem>> {
    let ids =
        Vec::from_iter(watched.iter().filter(|it| *it != own).map(|it| ObjectId::new("v1", "Namespace", None, it)));
    let live = cluster.look_up(&Vec::from_iter(&ids)).await.map_err(Problem::from)?;
    let message = "it does not exist. Create it, or take it out of spec.watchNamespaces.";
    let missing = ids.iter().zip(live).filter(|(_, live)| live.is_none());
    let problems = Vec::from_iter(missing.map(|(id, _)| Problem::new(Reason::NamespaceMissing, message).on(id)));
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

pub struct Applied {
    pub entry: Entry,
    /// The edited fields that the publisher has changed too.
    pub replaced_edits: Option<String>,
}

/// Applies `writes`, which are in the order of their phases. A failure stops the phases after its own.
pub async fn apply(cluster: &Cluster, writes: &[Write], is_update: bool) -> Result<Vec<Applied>, Vec<Problem>> {
    let replaced = Vec::from_iter(writes.iter().filter(|write| write.recreate.is_some()).map(|write| &write.id));
    let crds = writes.iter().filter(|write| write.id.is_crd() && write.live.is_some());
    guard::detach_data(cluster, &replaced, &Vec::from_iter(crds.map(|write| &write.id)))
        .await
        .map_err(Problem::from)?;
    let mut entries = Vec::new();
    for phase in writes.chunk_by(|a, b| Phase::of(&a.id) == Phase::of(&b.id)) {
        let mut problems = Vec::new();
        for outcome in each(phase.iter().map(|write| apply_one(cluster, write, is_update)).collect()).await {
            match outcome {
                Ok(applied) => {
                    // One by one, as the API server takes them in: each look makes it decode a whole CRD.
                    if applied.entry.id.is_crd() && problems.is_empty() {
                        problems.extend(wait_until_established(cluster, &applied.entry.id).await.err());
                    }
                    entries.push(applied);
                }
                Err(problem) => problems.push(problem),
            }
        }
        if !problems.is_empty() {
            return Err(problems);
        }
    }
    Ok(entries)
}

async fn apply_one(cluster: &Cluster, write: &Write, is_update: bool) -> Result<Applied, Problem> {
    if write.state != EntryState::Claimed {
        return Ok(Applied { entry: write.claim(), replaced_edits: None });
    }
    let failed = |error: Error| error.on(&write.id);
    if let Some(replacement) = &write.recreate {
        guard::make_way(cluster, &write.id, replacement).await.map_err(failed)?;
    }
    if !write.excludes.is_empty() {
        guard::again_on_conflict(|| defaulted::take_over(cluster, &write.id, &write.excludes)).await.map_err(failed)?;
    }
    let how = Overwrite { is_dry_run: false, is_update };
    let (applied, replaced_edits) = guard::overwrite(cluster, &write.object, how).await.map_err(failed)?;
    let entry = Entry { state: EntryState::Applied, fields: owned_fields(&applied), ..write.claim() };
    Ok(Applied { entry, replaced_edits })
}

/// Spares building a CRD's schema, which can have megabytes.
#[derive(serde::Deserialize)]
struct StatusOnly {
    #[serde(default)]
    status: Value,
}

pub async fn wait_until_established(cluster: &Cluster, id: &ObjectId) -> Result<(), Problem> {
    let (mut pause, started) = (POLL, tokio::time::Instant::now());
    loop {
        let crd = cluster.get::<StatusOnly>(id).await.map_err(|error| error.on(id))?;
        let crd = json!({"status": crd.map(|crd| crd.status)});
        if health::is_true(&crd, "Established") {
            return Ok(());
        }
        let is_refusal =
            |it: &&Value| it["type"] == "NamesAccepted" && it["status"] == "False" || it["reason"] == "InvalidCABundle";
        if let Some(refusal) = list(&crd["status"]["conditions"]).iter().find(is_refusal) {
            let message = format!("the API server will not serve it: {}", text(&refusal["message"]));
            return Err(Problem::new(Reason::ObjectRefused, message).on(id));
        }
        if started.elapsed() > ESTABLISH_WITHIN {
            return Err(Problem::new(Reason::APIError, "the API server has not begun to serve it yet.").on(id));
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(2));
    }
}
