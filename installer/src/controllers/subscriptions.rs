//! The part of an Extension's pass that stands in for OLM's answers to Subscriptions.

use std::sync::Arc;

use super::extension::ExtensionController;
use crate::api::Problem;
use crate::apply::executor::Executor;
use crate::apply::olm::subscriptions::{carry_out, offer};

use crate::decide::olm::{self, Answer, requests, sources, subscription};
use crate::decide::snapshot::Snapshot;
use crate::decide::view::View;
use crate::observe;

pub async fn answer(
    controller: &ExtensionController,
    snapshot: &Arc<Snapshot>,
    executor: &mut Executor<'_>,
) -> Result<(), Problem> {
    let (cluster, name, extension, record) =
        (&controller.cluster, executor.name, executor.extension.clone(), &executor.record);
    let (spec, used) = (&extension.spec, record.about.olm.clone());
    let package = spec.package.as_deref().or(record.newest().map(|it| &*it.package)).unwrap_or_default();
    let is_involved = olm::is_involved(&snapshot.records, record, &spec.namespace, package);
    if is_involved || record.description.is_some() {
        controller.olm_watch.start(cluster, is_involved);
    }
    // A recovered record says nothing of its bundle until that is applied again.
    let is_known = record.installed.is_none() || record.inputs.is_some() || record.about.csv.is_some();
    if !is_involved || !is_known || spec.paused {
        return Ok(());
    }
    let Some(seen) = observe::subscriptions::read(cluster, snapshot, &spec.namespace, used.may_subscribe).await? else {
        return Ok(());
    };
    let (view, solution) = (View::new(snapshot, name, &extension), controller.solve(snapshot, name).await);
    let mut answer = Answer::default();
    let subscriptions = requests::answer(&view, &seen, &mut answer);
    subscription::tend(&view, &solution, &seen, &mut answer);
    // Before a dependency is created, so that it is never taken for one that nobody needs.
    if subscriptions != executor.record.subscriptions {
        executor.record.subscriptions = subscriptions;
        executor.save().await.or_else(|problems| problems.into_iter().next().map_or(Ok(()), Err))?;
        controller.peers.extension_queue.wake_all();
    }
    if !view.is_deleted() {
        executor.found.blockers.extend(answer.blockers);
    }
    executor.found.notices.extend(answer.notices);
    if used.subscribes && !seen.has_olm && !view.is_deleted() {
        offer(cluster, &spec.namespace, name, &sources::objects(&view)).await?;
    }
    for deed in answer.deeds {
        let outcome = carry_out(executor, deed).await;
        executor.found.warnings.extend(outcome.err());
    }
    Ok(())
}
