//! An object that several bundles ship alike is applied by each, and goes with the last of them.

use ferry_olm::json::slot;
use serde_json::json;

use super::executor::Executor;
use super::preflight;
use super::record::copies::COPY;
use super::record::store::Records;
use super::write::Write;
use crate::api::{Entry, EntryState, OWNER_LABEL, Problem, Reason, owner_of};

/// Leaves the label of each object that `name` shares to the Extension that has it.
pub fn borrow(records: &Records, name: &str, writes: &mut [Write]) {
    for write in writes.iter_mut().filter(|write| write.state != EntryState::Skipped) {
        let others = records.others(name, &write.id);
        let lenders = others.iter().filter(|(_, theirs)| write.sharing.is_same(&theirs.sharing));
        let mut lenders = lenders.map(|(other, theirs)| (other, theirs.sharing.is_borrowed));
        let lender = match write.live.as_ref().map(owner_of) {
            Some(Some(owner)) => lenders.find(|(other, _)| *other == owner),
            Some(None) | None => lenders.find(|(_, is_borrowed)| !is_borrowed),
        };
        if let Some((lender, _)) = lender {
            *slot(&mut write.object, &["metadata", "labels", OWNER_LABEL]) = json!(lender);
            write.sharing.is_borrowed = true;
        }
    }
}

/// Why an Extension cannot list `entry` beside the `others` that list its object.
pub fn refusal(entry: &Entry, others: &[(String, Entry)]) -> Option<Problem> {
    let id = &entry.id;
    if let Some((other, theirs)) = others.iter().find(|(_, theirs)| !entry.sharing.is_same(&theirs.sharing)) {
        let mut problem = preflight::taken(id, other);
        if theirs.sharing.content.is_some() {
            problem.message += " The two would share it if their bundles had the very same.";
        }
        return Some(problem);
    }
    // Both found it missing, and only one may label it.
    let is_second = entry.state == EntryState::Claimed && !entry.sharing.is_borrowed;
    let (other, _) = others.iter().find(|(_, theirs)| is_second && !theirs.sharing.is_borrowed)?;
    Some(Problem::new(Reason::DependencyPending, format!("Extension {other} is just creating it.")).on(id))
}

/// Leaves to the others that have them those objects of the record that are `leaving`, and takes them off the record.
pub async fn let_go(executor: &mut Executor<'_>, leaving: impl Fn(&Entry) -> bool) -> Result<(), Vec<Problem>> {
    let (cluster, records, name) = (executor.planner.cluster, executor.planner.records, executor.name);
    let may_be_shared = |entry: &Entry| leaving(entry) && entry.sharing.content.is_some();
    if !executor.record.inventory.iter().any(may_be_shared) {
        return Ok(());
    }
    let (_turn, mut left) = (records.1.lock().await, Vec::new());
    for Entry { id, .. } in executor.record.inventory.iter().filter(|entry| may_be_shared(entry)) {
        let Some((heir, _)) = records.others(name, id).into_iter().next() else { continue };
        if cluster.metadata(id).await.map_err(|error| error.on(id))?.as_ref().and_then(owner_of) == Some(name) {
            let marks = json!({"labels": {OWNER_LABEL: heir}, "annotations": {COPY: null}});
            cluster.merge(id, &json!({"metadata": marks})).await.map_err(|error| error.on(id))?;
        }
        left.push(id.clone());
    }
    executor.record.inventory.retain(|entry| !left.contains(&entry.id));
    if left.is_empty() { Ok(()) } else { executor.save().await }
}
