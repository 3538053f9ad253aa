//! The Subscription of an Extension's own package: it tells how far that is, and a dependency follows it.

use ferry_olm::json::text;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::apis::{INSTALL_PLAN, SUBSCRIPTION, operator_label};
use super::{Answer, Deed, Namespace, Seen, requests, sources};
use crate::api::{
    Config, DESCRIBES_LABEL, ExtensionSpec, ObjectId, Problem, Reason, SUBSCRIPTION_ANNOTATION, UpdatePolicy,
    annotation, label_of, short_hash,
};
use crate::decide::objects::operator_condition::name_of;
use crate::decide::snapshot::Snapshot;
use crate::decide::solution::Solution;
use crate::decide::spec::followed_channels;
use crate::decide::takeover::is_automatic;
use crate::decide::view::View;
use crate::decide::{approval, dependencies};

pub fn is_manual(subscription: &Value) -> bool {
    subscription["spec"]["installPlanApproval"] == "Manual"
}

/// Whether a real OLM would answer it, or has.
pub fn is_olms(snapshot: &Snapshot, seen: &Seen, subscription: &Value) -> bool {
    seen.has_olm && !sources::is_ferrys(subscription)
        || snapshot.olm.iter().any(|it| subscription["spec"]["name"] == it.bundle.package)
}

pub fn tend(view: &View, solution: &Solution, seen: &Seen, answer: &mut Answer) {
    let (View { snapshot, extension, .. }, spec, record) = (view, view.state.spec, view.state.record);
    let (Some(package), Some(place)) =
        (spec.package.as_ref().or(record.newest().map(|it| &it.package)), seen.namespaces.get(&spec.namespace))
    else {
        return;
    };
    let is_own = |it: &&Value| it["spec"]["name"] == **package && it["metadata"]["namespace"] == *spec.namespace;
    let Some(object) = seen.subscriptions.iter().find(is_own) else {
        return add_own(view, seen, place, answer);
    };
    if is_olms(snapshot, seen, object) {
        return;
    }
    let (id, is_made) = (ObjectId::of(object), label_of(object, DESCRIBES_LABEL).is_some());
    let follows = is_automatic(extension)
        && requests::is_trusted(snapshot, place, &spec.namespace, package)
        && requests::is_within_rights(snapshot, place, spec);
    let installed = record.installed.as_ref().map(|it| record.about.csv.as_deref().unwrap_or(&it.bundle));
    let update = next_update(view);
    let first = solution.choice(view.name).map(|it| &*it.candidate.bundle).filter(|_| record.installed.is_none());
    let needs_approval =
        update.is_some_and(|next| approval::is_awaited(spec, solution.carried.get(view.name), &next.version));
    if follows {
        let mut next = spec.clone();
        if let Err(problem) = follow(object, &mut next) {
            answer.notices.push(problem.on(&id));
        }
        // Its first version was pinned, as a `startingCSV` does.
        next.version = next.version.filter(|_| record.installed.is_none());
        let dependants = dependencies::written_dependants(snapshot, solution, package);
        let is_free = !is_manual(object) && dependants.values().all(|it| it.updates.policy != UpdatePolicy::Manual);
        if let Some(update) = update.filter(|it| needs_approval && (is_free || is_approved(place, object, &it.name))) {
            next.updates.approved = Some(update.version.to_string());
        }
        if next != *spec {
            let mut changed = json!(extension);
            changed["spec"] = json!(next);
            answer.deeds.push(Deed::Replace(changed));
        }
    } else if is_made && record.about.olm.subscribes && !is_automatic(extension) {
        answer.deeds.extend(refreshed(object, view).map(Deed::Replace));
    } else if let Some(channel) = object["spec"]["channel"].as_str().filter(|it| !it.is_empty() && installed.is_some())
        && !followed_channels(spec, record.installed.as_ref()).iter().any(|it| it == channel)
    {
        let message = format!("it asks for the channel `{channel}`, but this Extension decides. Set spec.channels.");
        answer.notices.push(Problem::new(Reason::SubscriptionUnanswered, message).on(&id));
    }
    let progress =
        Progress { installed, next: update.or(first).map(|it| &*it.name), needs_approval, is_written: !follows };
    report(object, &progress, (seen, place), snapshot.now, answer);
}

/// The newest version that is one step on, in a channel that it follows.
fn next_update<'a>(view: &View<'a>) -> Option<&'a ferry_olm::catalog::Bundle> {
    let installed = view.state.record.installed.as_ref()?.catalog_entry()?;
    approval::steps(view, &installed).into_iter().max_by(|a, b| a.cmp_version(b)).map(|it| &**it)
}

/// Under OLM an operator has a Subscription, and so has each of its dependencies.
fn add_own(view: &View, seen: &Seen, place: &Namespace, answer: &mut Answer) {
    let (extension, about) = (view.extension, &view.state.record.about.olm);
    // One that was subscribed to goes with its Subscription.
    let was_subscribed = annotation(&extension.metadata, SUBSCRIPTION_ANNOTATION).is_some() && is_automatic(extension);
    let Some(installed) = view.state.record.installed.as_ref().filter(|_| !was_subscribed && !view.is_deleted()) else {
        return;
    };
    let is_looked_for = super::is_looked_for(&view.snapshot.records, &extension.spec.namespace, &installed.package);
    if !(about.subscribes || is_automatic(extension) && is_looked_for) {
        return;
    }
    if let Some(group) = place.operator_group.as_ref().filter(|_| seen.has_olm) {
        let message = "OLM serves this namespace, and a Subscription that it cannot resolve would stop it there. So the operator \
                       has none of its own. If it needs one, delete the OperatorGroup or use another namespace.";
        let problem = Problem::new(Reason::LeftToOLM, message).on(ObjectId::of(group));
        return if about.packages.is_empty() { answer.notices.push(problem) } else { answer.blockers.push(problem) };
    }
    let mut object = SUBSCRIPTION.object(&extension.spec.namespace, &name_of(&installed.package));
    object["metadata"]["labels"] =
        json!({DESCRIBES_LABEL: view.name, operator_label(&installed.package, &extension.spec.namespace): ""});
    answer.deeds.extend(refreshed(&object, view).map(Deed::Create));
}

/// `object` with the spec that the Extension gives it, unless it has that.
fn refreshed(object: &Value, view: &View) -> Option<Value> {
    let (spec, installed) = (view.state.spec, view.state.record.installed.as_ref()?);
    let mut next = object.clone();
    next["spec"] = json!({
        "name": installed.package,
        "channel": followed_channels(spec, Some(installed)).first().map_or("", String::as_str),
        "source": sources::name(installed.catalog.as_deref().unwrap_or("none")),
        "sourceNamespace": spec.namespace,
        "installPlanApproval": spec.updates.policy,
        "config": spec.config,
    });
    // Go's encoder writes some empty fields, and OLM's schema drops others.
    let differs = |key: &str| next["spec"][key] != object["spec"][key];
    let is_stale = ["name", "channel", "source", "installPlanApproval"].into_iter().any(differs)
        || config_of(object).ok().as_ref() != Some(&spec.config);
    is_stale.then_some(next)
}

fn config_of(subscription: &Value) -> Result<Config, Problem> {
    let unanswered = |why: String| Problem::new(Reason::SubscriptionUnanswered, why);
    let mut given = subscription["spec"]["config"].as_object().cloned().unwrap_or_default();
    // OLM has never used the selector.
    given.retain(|key, value| !value.is_null() && key != "selector" && (key != "resources" || *value != json!({})));
    let unreadable = |error: serde_json::Error| unanswered(format!("its `config` cannot be followed: {error}."));
    serde_json::from_value::<ferry_olm::render::Config>(json!(given)).map_err(unreadable)?;
    serde_json::from_value(json!(given)).map_err(unreadable)
}

/// Gives a dependency the channel, the approval and the config of its Subscription.
pub fn follow(subscription: &Value, spec: &mut ExtensionSpec) -> Result<(), Problem> {
    spec.config = config_of(subscription)?;
    match text(&subscription["spec"]["channel"]) {
        "" => {}
        channel => spec.channels = vec![channel.to_owned()],
    }
    if is_manual(subscription) {
        spec.updates.policy = UpdatePolicy::Manual;
    }
    Ok(())
}

/// A Subscription that is made anew has new plans.
pub fn plan_id(subscription: &Value, bundle: &str) -> ObjectId {
    let hash = short_hash(&json!([subscription["metadata"]["uid"], name_of(bundle)]));
    INSTALL_PLAN.id(subscription["metadata"]["namespace"].as_str(), &format!("install-{}", &hash[..8]))
}

pub fn is_approved(place: &Namespace, subscription: &Value, bundle: &str) -> bool {
    let id = plan_id(subscription, bundle);
    place.install_plans.iter().any(|plan| plan["metadata"]["name"] == *id.name && plan["spec"]["approved"] == true)
}

/// How far a Subscription's package is, by the names of bundles.
pub struct Progress<'a> {
    pub installed: Option<&'a str>,
    pub next: Option<&'a str>,
    pub needs_approval: bool,
    /// Whether an admin decides on the next step, so that approving a plan would do nothing.
    pub is_written: bool,
}

/// Makes a Subscription's status and its InstallPlan say `progress`.
pub fn report(
    object: &Value,
    progress: &Progress,
    (seen, place): (&Seen, &Namespace),
    now: Timestamp,
    answer: &mut Answer,
) {
    let Progress { installed, next, needs_approval, is_written } = *progress;
    let pending = next.filter(|_| !is_written || installed.is_none());
    let Some(current) = pending.or(installed) else { return };
    let (id, plan) = (ObjectId::of(object), plan_id(object, current));
    let is_own = |it: &&Value| it["metadata"]["ownerReferences"][0]["uid"] == object["metadata"]["uid"];
    let (live, stale): (Vec<_>, Vec<_>) =
        place.install_plans.iter().filter(is_own).partition(|it| it["metadata"]["name"] == *plan.name);
    answer.deeds.extend(stale.into_iter().map(|it| Deed::Delete(ObjectId::of(it))));

    let waits = pending.is_some() && needs_approval;
    // A real OLM keeps only five plans in a namespace. It runs none that has no steps.
    let has_plan = waits || !seen.has_olm || !live.is_empty();
    let phase = match pending {
        Some(_) if waits && !is_approved(place, object, current) => "RequiresApproval",
        Some(_) => "Installing",
        None => "Complete",
    };
    if has_plan && live.is_empty() {
        let mut new = INSTALL_PLAN.object(text(&object["metadata"]["namespace"]), &plan.name);
        new["metadata"]["labels"] = json!({DESCRIBES_LABEL: ""});
        new["metadata"]["ownerReferences"] =
            json!([{"apiVersion": id.api_version, "kind": id.kind, "name": id.name, "uid": object["metadata"]["uid"]}]);
        let approval = if waits || is_manual(object) { "Manual" } else { "Automatic" };
        new["spec"] =
            json!({"clusterServiceVersionNames": [name_of(current)], "approval": approval, "approved": !waits});
        answer.deeds.push(Deed::Create(new));
    }
    if has_plan && live.first().is_none_or(|it| it["status"]["phase"] != phase) {
        answer
            .deeds
            .push(Deed::SetStatus(plan.clone(), json!({"phase": phase, "catalogSources": [object["spec"]["source"]]})));
    }

    let state = match (pending, next) {
        (Some(_), _) => "UpgradePending",
        // A real OLM corrects any other state, and sets `installedCSV` with it.
        (None, Some(_)) if !seen.has_olm => "UpgradeAvailable",
        (None, _) => "AtLatestKnown",
    };
    // A real OLM labels the CSV that this names and takes the label off a copy, without end.
    let installed = installed.filter(|_| !seen.has_olm);
    let mut status = json!({
        "state": state, "currentCSV": name_of(current), "installedCSV": installed.map(name_of),
        "installPlanRef": plan,
        // ODLM reads this older field.
        "installplan": {"apiVersion": plan.api_version, "kind": plan.kind, "name": plan.name, "uuid": ""},
    });
    if ferry_olm::json::entries(&status).any(|(key, value)| object["status"][key] != *value) {
        status["lastUpdated"] = json!(now.strftime("%FT%TZ").to_string());
        answer.deeds.push(Deed::SetStatus(id, status));
    }
}
