//! Judges a whole change before any of it is made, and lists every fault.

use ferry_olm::claims;
use ferry_olm::json::{slot, text};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::adoption::Adopter;
use super::defaulted;
use super::guard::{self, Overwrite};
use super::needs::role_of;
use super::write::Write;
use crate::api::{EntryState, OWNER_LABEL, ObjectId, PACKAGE_ANNOTATION, Problem, Reason, annotation, label, owner_of};
use crate::cluster::{Cluster, Error};
use crate::decide::objects::operator_condition;
use crate::decide::objects::owner::Owner;
use crate::decide::objects::phase::{self, Phase};
use crate::observe::{olm, resources};
use crate::sync::each;

/// Places and labels `objects`, and refuses those that the cluster cannot hold.
pub async fn plan(
    cluster: &Cluster,
    owner: Owner<'_>,
    objects: Vec<Value>,
    operator_is_ready: bool,
) -> Result<Vec<Write>, Vec<Problem>> {
    let (mut writes, mut problems) = (Vec::<Write>::new(), Vec::new());
    let crds: Vec<_> = objects.iter().filter(|object| ObjectId::of(object).is_crd()).map(summary).collect();
    let own_groups: Vec<_> = crds.iter().map(|crd| crd.group.as_str()).collect();
    for mut object in objects {
        let id = ObjectId::of(&object);
        let own = crds.iter().find(|crd| crd.group == id.group() && crd.kind == id.kind).map(|crd| crd.namespaced);
        // The installer brings this API when it starts, which `permissions` need not wait for.
        let own = own.or(operator_condition::is_one(&id).then_some(true));
        let served = cluster.served(&id).await.map_err(|error| vec![error.on(&id)])?.map(|served| served.namespaced);
        let state = match served.or(own) {
            Some(namespaced) => {
                place(&mut object, owner, namespaced);
                EntryState::Claimed
            }
            None if claims::is_optional(id.group()) => EntryState::Skipped,
            None => {
                let message = format!(
                    "the cluster does not serve {} in {}. Install what provides it, or choose a version of the \
                     operator that is made for this cluster.",
                    id.kind, id.api_version
                );
                problems.push(Problem::new(Reason::APINotServed, message).on(id));
                continue;
            }
        };
        let (live, trial, recreate, excludes, sharing) = Default::default();
        writes.push(Write { id: ObjectId::of(&object), object, state, live, trial, recreate, excludes, sharing });
    }

    let ids: Vec<_> = writes.iter().map(|write| &write.id).collect();
    let live = cluster.look_up(&ids).await.map_err(|error| vec![error.into()])?;
    for (write, live) in writes.iter_mut().zip(live) {
        let is_new = live.is_none() && write.state == EntryState::Claimed;
        if is_new && !operator_is_ready && phase::waits_for_operator(&write.object, &own_groups) {
            write.state = EntryState::Waiting;
        }
        write.live = live;
    }
    writes.sort_by(|a, b| (Phase::of(&a.id), &a.id).cmp(&(Phase::of(&b.id), &b.id)));
    if problems.is_empty() { Ok(writes) } else { Err(problems) }
}

/// Gives a webhook configuration a suffix if someone else has its name.
pub async fn rename_taken_webhooks(
    cluster: &Cluster,
    owner: Owner<'_>,
    adopter: Option<&Adopter<'_>>,
    objects: &mut [Value],
    is_listed_by_another: impl Fn(&ObjectId) -> bool,
) -> Result<(), Error> {
    let has = |id: &ObjectId| owner.applied.iter().any(|applied| applied.key() == id.key());
    for object in objects {
        let id = ObjectId::of(object);
        if !claims::is_renamed_if_taken(object) || has(&id) {
            continue;
        }
        let suffixed = ObjectId { name: format!("{}-{}", id.name, owner.extension), ..id.clone() };
        let live = cluster.metadata(&id).await?;
        let is_anothers = live.is_some_and(|live| {
            owner_of(&live) != Some(owner.extension) && !adopter.is_some_and(|adopter| adopter.may_take(&live))
        });
        if has(&suffixed) || is_anothers || is_listed_by_another(&id) {
            *slot(object, &["metadata", "name"]) = json!(suffixed.name);
        }
    }
    Ok(())
}

struct Defined {
    group: String,
    kind: String,
    namespaced: bool,
}

fn summary(crd: &Value) -> Defined {
    let spec = &crd["spec"];
    Defined {
        group: text(&spec["group"]).to_owned(),
        kind: text(&spec["names"]["kind"]).to_owned(),
        namespaced: spec["scope"] == "Namespaced",
    }
}

fn place(object: &mut Value, owner: Owner<'_>, namespaced: bool) {
    let id = ObjectId::of(object);
    let namespace = namespaced.then(|| id.namespace.as_deref().unwrap_or(owner.namespace));
    let mut metadata = json!({"name": id.name});
    for key in ["labels", "annotations"] {
        if object["metadata"][key].is_object() {
            metadata[key] = object["metadata"][key].take();
        }
    }
    if let Some(namespace) = namespace {
        metadata["namespace"] = json!(namespace);
    }
    metadata["labels"][OWNER_LABEL] = json!(owner.extension);
    if id.holds_data() {
        metadata["annotations"][PACKAGE_ANNOTATION] = json!(owner.package);
    }
    *slot(object, &["metadata"]) = metadata;
    // The cluster writes the rules of an aggregated role. Owning them would start a fight.
    let aggregated = id.kind == "ClusterRole" && object["aggregationRule"].is_object();
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|key, _| key != "status" && !(aggregated && key == "rules"));
    }
}

/// Refuses each object that exists and is someone else's.
pub async fn clashes(
    cluster: &Cluster,
    owner: Owner<'_>,
    adopter: Option<&Adopter<'_>>,
    writes: &[Write],
) -> Result<Vec<Problem>, Error> {
    let mut problems = Vec::new();
    for (write, live) in writes.iter().filter_map(|write| Some((write, write.live.as_ref()?))) {
        let may_have = write.sharing.is_borrowed || adopter.is_some_and(|adopter| adopter.may_take(live));
        if live.deletion_timestamp.is_some() || !may_have {
            problems.extend(clash(cluster, owner, &write.id, live).await?);
        }
    }
    Ok(problems)
}

/// Why the existing object `id` cannot be `owner`'s.
async fn clash(
    cluster: &Cluster,
    owner: Owner<'_>,
    id: &ObjectId,
    live: &ObjectMeta,
) -> Result<Option<Problem>, Error> {
    let problem = |reason, message: String| Ok(Some(Problem::new(reason, message).on(id)));
    let hand_over = format!("To hand it to this Extension, label it {OWNER_LABEL}={}.", owner.extension);
    if live.deletion_timestamp.is_some() {
        return problem(Reason::Terminating, "it is being deleted, and is applied again once it is gone.".to_owned());
    }
    let was_applied = owner.applied.iter().any(|applied| applied.key() == id.key());
    match (owner_of(live), annotation(live, PACKAGE_ANNOTATION)) {
        (Some(other), _) if other == owner.extension => Ok(None),
        (Some(other), _) => Ok(Some(taken(id, other))),
        (None, Some(package)) if package == owner.package || id.is_crd() && is_unused(cluster, id).await => Ok(None),
        (None, Some(package)) => {
            problem(Reason::Clash, format!("it holds data that was kept from {package}. {hand_over}"))
        }
        // A real OLM makes it anew for ferry's CSV.
        (None, None) if id.kind == "OperatorCondition" && was_applied => Ok(None),
        (None, None) => match foreign_owner(live) {
            Some(other) => problem(
                Reason::Clash,
                format!("it belongs to {other}. Remove that first, or if it is this operator, set spec.adopt."),
            ),
            // Someone took the label off, or replaced the object.
            None if was_applied => Ok(None),
            None => {
                let manager = live.managed_fields.iter().flatten().find_map(|entry| entry.manager.as_deref());
                let manager = manager.unwrap_or("someone else");
                problem(Reason::Clash, format!("it exists already, written by {manager}. {hand_over}"))
            }
        },
    }
}

/// The problem of an object that another Extension owns.
pub fn taken(id: &ObjectId, other: &str) -> Problem {
    let remedy = if id.namespace.is_some() { "Use another namespace, or remove that" } else { "Remove that" };
    Problem::new(Reason::Clash, format!("it belongs to Extension {other}. {remedy} first.")).on(id)
}

fn foreign_owner(live: &ObjectMeta) -> Option<String> {
    let mut labels = live.labels.iter().flatten();
    // OLM v1 applies through Helm, so its objects name a release too.
    if let Some(name) = label(live, olm::V1_OWNER) {
        Some(format!("OLM's ClusterExtension {name}"))
    } else if let Some(release) = annotation(live, "meta.helm.sh/release-name") {
        Some(format!("the Helm release {release}"))
    } else if let Some(name) = label(live, olm::V0_OWNER) {
        Some(format!("OLM's {name}"))
    } else if let Some(name) = labels.find_map(|(key, _)| key.strip_prefix(olm::V0_OPERATOR)) {
        Some(format!("OLM's operator {name}"))
    } else {
        live.owner_references.iter().flatten().next().map(|parent| format!("{} {}", parent.kind, parent.name))
    }
}

async fn is_unused(cluster: &Cluster, crd: &ObjectId) -> bool {
    resources::any_of(cluster, crd, |_| true).await.is_ok_and(|any| any.is_none())
}

/// Has the API server try each write, and marks those that need their object recreated.
///
/// They are tried as `writer`, but for a binding to a role of this same change: the API server would judge a limited
/// account's right to bind it by a role that is not there yet.
pub async fn dry_run(
    cluster: &Cluster,
    writer: &Cluster,
    writes: &mut [Write],
    is_update: bool,
    absent_namespaces: &[String],
) -> Result<(), Vec<Problem>> {
    let own: Vec<_> = writes.iter().map(|write| write.id.clone()).collect();
    let client = |write: &Write| match Phase::of(&write.id) {
        Phase::Bindings if own.contains(&role_of(&write.object)) => cluster,
        _ => writer,
    };
    let own_apis: Vec<_> =
        writes.iter().filter(|write| write.id.is_crd()).map(|write| summary(&write.object)).collect();
    let new_namespaces: Vec<_> = writes
        .iter()
        .filter(|write| write.id.kind == "Namespace" && write.live.is_none())
        .map(|write| write.id.name.clone())
        .chain(absent_namespaces.iter().cloned())
        .collect();
    // What needs a CRD or a namespace of this same change cannot be tried before it.
    let can_try = |write: &&mut Write| {
        write.state != EntryState::Skipped
            && !own_apis.iter().any(|api| api.group == write.id.group() && api.kind == write.id.kind)
            && !write.id.namespace.as_ref().is_some_and(|namespace| new_namespaces.contains(namespace))
    };
    let tries = writes.iter_mut().filter(can_try).map(|write| try_write(client(write), write, is_update)).collect();
    let problems: Vec<_> = each(tries).await.into_iter().flatten().collect();
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

async fn try_write(writer: &Cluster, write: &mut Write, is_update: bool) -> Option<Problem> {
    let how = Overwrite { is_dry_run: true, is_update };
    let error = guard::overwrite(writer, write.trial.as_ref().unwrap_or(&write.object), how).await.err()?;
    let message = error.to_string();
    let immutable =
        ["immutable", "cannot change roleRef", "may not change once set", "may not be changed in an update"];
    let immutable = immutable.iter().chain(&["updates to statefulset spec"]).any(|words| message.contains(words));
    let (Some(live), Error::Refused { code: 422, fields, .. }) = (&write.live, &error) else {
        return Some(error.on(&write.id));
    };
    if !immutable {
        write.excludes = defaulted::in_the_way(writer, &write.object, fields).await.unwrap_or_default();
        return write.excludes.is_empty().then(|| error.on(&write.id));
    }
    // An account's right to create is by name, which a plain create does not have.
    match guard::try_replacing(&writer.as_installer(), &write.object, live).await {
        Ok(Some(replacement)) => write.recreate = Some(replacement),
        Ok(None) => {
            let advice = "It holds data or edits, so it is not replaced. Save those, and delete it";
            return Some(Problem::new(Reason::ObjectRefused, format!("{message}. {advice}.")).on(&write.id));
        }
        Err(error) => return Some(error.on(&write.id)),
    }
    None
}
