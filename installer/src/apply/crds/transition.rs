//! Takes a CRD from what it is to what it should be, by the rule of [`ferry_olm::crd_safety::storage`].

use std::collections::BTreeSet;

use ferry_olm::crd_safety::{self, storage};
use ferry_olm::json::{slot, text};
use ferry_report::some_of;
use serde_json::{Value, json};

use super::harm;
use super::migration::{self, Migration};
use super::options::CrdOptions;
use crate::api::{ObjectId, Problem, Reason, owner_of};
use crate::apply::write::Write;
use crate::cluster::Cluster;
use crate::decide::objects::managed;
use crate::observe::resources;

/// What has to be done to one CRD before it can be applied or given up, all of it checked against its resources.
pub struct Transition {
    id: ObjectId,
    migration: Option<Migration>,
    /// Changes versions and conversion in one write, so that no version is ever served unconverted.
    switch: Option<Value>,
    /// The resources as they are read afterwards, and the API versions that go.
    retired: Option<(ObjectId, Vec<String>)>,
    /// What the CRD becomes, if a resource could be harmed by that.
    next: Option<Value>,
    /// What changes, for an Event.
    pub news: Option<String>,
}

/// Works out how the live CRD becomes that of `write`, which a rollback adjusts to what the resources may use.
pub async fn plan(
    cluster: &Cluster,
    write: &mut Write,
    options: CrdOptions<'_>,
) -> Result<Option<Transition>, Vec<Problem>> {
    let Some(live) = read(cluster, &write.id).await? else { return Ok(None) };
    let mut next = write.object.clone();
    // Some operators set their conversion up by themselves, and applying leaves that alone.
    let is_operators = write.live.as_ref().and_then(owner_of).is_some()
        && !managed::is_applied(&live, &["spec", "conversion", "strategy"]);
    if is_operators && next["spec"]["conversion"].is_null() {
        *slot(&mut next, &["spec", "conversion"]) = live["spec"]["conversion"].clone();
    }
    let identity = |crd: &Value| format!("{} {}", text(&crd["spec"]["scope"]), text(&crd["spec"]["names"]["kind"]));
    if identity(&live) != identity(&next) {
        return replace(cluster, &live, [identity(&live), identity(&next)]).await.map(Some);
    }
    if options.goes_back {
        *slot(&mut next, &["spec", "versions"]) = storage::for_rollback(&live, &next).into();
        *slot(&mut next, &["spec", "names"]) = live["spec"]["names"].clone();
    }
    if let Some(versions) = storage::keeping_newer_storage(&live, &next) {
        *slot(&mut next, &["spec", "versions"]) = versions.into();
    }
    for key in ["versions", "names"] {
        *slot(&mut write.object, &["spec", key]) = next["spec"][key].clone();
    }
    let transition = between(cluster, &live, &next, options).await?;
    if transition.switch.is_some() {
        let mut trial = write.object.clone();
        *slot(&mut trial, &["spec", "versions"]) = storage::before_migrating(&live, &next).into();
        if !storage::converts(&next) {
            *slot(&mut trial, &["spec", "conversion"]) = live["spec"]["conversion"].clone();
        }
        write.trial = Some(trial);
    }
    Ok(Some(transition))
}

/// Works out how the resources of a CRD stay whole without its operator. `None` if nothing can or need be done.
pub async fn plan_keeping(
    cluster: &Cluster,
    id: &ObjectId,
    options: CrdOptions<'_>,
) -> Result<Option<Transition>, Vec<Problem>> {
    let Some(live) = read(cluster, id).await?.filter(storage::converts) else { return Ok(None) };
    // With the converter down, the version that they all happen to be stored in will do.
    let (stored, mut first) = (storage::stored(&live), None);
    let served = storage::served(&live).into_iter().filter(|version| stored.contains(version));
    for kept in served.chain(stored.iter().copied()) {
        match between(cluster, &live, &storage::without_converter(&live, kept), options).await {
            Ok(transition) => return Ok(Some(transition)),
            Err(problems) => _ = first.get_or_insert(problems),
        }
    }
    // A webhook that stays in place makes reads fail, and so loses nothing.
    first.filter(|_| !options.accepts_harm).map_or(Ok(None), Err)
}

async fn read(cluster: &Cluster, id: &ObjectId) -> Result<Option<Value>, Problem> {
    cluster.get(id).await.map_err(|error| error.on(id))
}

/// Kubernetes cannot change a CRD's scope or kind, so only one with no resources can make way.
async fn replace(cluster: &Cluster, live: &Value, [from, to]: [String; 2]) -> Result<Transition, Vec<Problem>> {
    let id = ObjectId::of(live);
    if let Some(resource) = resources::any(cluster, live, |_| true).await.map_err(|error| error.on(&id))? {
        let message = format!(
            "its CRD changes `spec.scope` or `spec.names.kind`, from {from} to {to}, which takes deleting all its \
             resources. Back them up, and delete them."
        );
        return Err(vec![Problem::new(Reason::UnsafeCRDChange, message).on(resource)]);
    }
    let news = Some(format!("{id} changes from {from} to {to}. It has no resources."));
    Ok(Transition { id, migration: None, switch: None, retired: None, next: None, news })
}

async fn between(
    cluster: &Cluster,
    live: &Value,
    next: &Value,
    options: CrdOptions<'_>,
) -> Result<Transition, Vec<Problem>> {
    let id = ObjectId::of(live);
    let findings = crd_safety::check(live, next).into_iter();
    let mut changes = Vec::from_iter(findings.flat_map(|finding| finding.causes));
    let mut harms = harm::of_schemas(cluster, live, next, !changes.is_empty(), options).await;
    let migration = match storage::migration(live, next) {
        Some(into) => Some(Migration::plan(cluster, live, next, into, options).await?),
        None => None,
    };
    let converted_to =
        BTreeSet::from_iter(storage::migration(live, next).into_iter().chain(storage::new_storage(live, next)));
    for into in &converted_to {
        harms.extend(harm::of_conversion(cluster, live, into, options).await);
    }
    if !harms.is_empty() && !options.accepts_harm {
        return Err(harms);
    }

    let dropped = storage::dropped(live, next);
    let stops_converting = storage::converts(live) && !storage::converts(next);
    let switch = (stops_converting || !dropped.is_empty()).then(|| {
        let mut spec = json!({"versions": next["spec"]["versions"]});
        if stops_converting {
            spec["conversion"] = json!({"strategy": "None", "webhook": null});
        } else if !storage::converts(live) && storage::converts(next) {
            spec["conversion"] = next["spec"]["conversion"].clone();
        }
        json!({"spec": spec})
    });
    let retired = Vec::from_iter(dropped.iter().map(|version| resources::kind_in(live, version).api_version));
    let retired = resources::kind(next).zip(Some(retired).filter(|retired| !retired.is_empty()));

    let ended = storage::served(live).into_iter().filter(|version| !storage::served(next).contains(version));
    changes.splice(..0, ended.map(|version| format!("{version} is no longer served")));
    let outcome = match harms.is_empty() {
        true => "No existing resource is harmed".to_owned(),
        false => format!("Harm was accepted for {}", some_of(harms.iter().filter_map(|it| it.object.as_ref()), 3)),
    };
    let news = (!changes.is_empty() || !harms.is_empty())
        .then(|| format!("{id} changes. {outcome}. {}", changes.join("; ")).trim_end().to_owned());
    let can_harm = !options.accepts_harm && (!converted_to.is_empty() || !storage::readings(live, next).is_empty());
    Ok(Transition { id, migration, switch, retired, next: can_harm.then(|| next.clone()), news })
}

impl Transition {
    /// Moves the resources while the operator that runs still converts. It is safe to cancel and to repeat, and to go no
    /// further. Returns what it has done.
    pub async fn migrate(&self, writer: &Cluster, options: CrdOptions<'_>) -> Result<Option<String>, Vec<Problem>> {
        let Some(migration) = &self.migration else { return Ok(None) };
        if migration.begin(writer).await? {
            self.check_again(writer, options).await?;
        }
        Ok(Some(migration.finish(writer).await?))
    }

    /// Judges what users have written since the plan was made. Call it right before the write that could harm that.
    pub async fn check_again(&self, cluster: &Cluster, options: CrdOptions<'_>) -> Result<(), Vec<Problem>> {
        let Some(next) = &self.next else { return Ok(()) };
        let Some(live) = read(cluster, &self.id).await? else { return Ok(()) };
        Box::pin(between(cluster, &live, next, options)).await.map(drop)
    }

    /// Gives the CRD its new versions and conversion. Call [`Self::migrate`] first.
    pub async fn switch(&self, writer: &Cluster) -> Result<(), Problem> {
        let Some(patch) = &self.switch else { return Ok(()) };
        // Before, in case it is cut short, and after, since the old operator writes until its version has gone.
        self.retire_versions(writer).await;
        writer.merge(&self.id, patch).await.map_err(|error| error.on(&self.id))?;
        self.retire_versions(writer).await;
        Ok(())
    }

    async fn retire_versions(&self, writer: &Cluster) {
        let Some((kind, retired)) = &self.retired else { return };
        if let Err(error) = migration::relabel_managers(&writer.as_installer(), kind, retired).await {
            tracing::warn!(crd = self.id.name, %error, "some managedFields still name a version that has gone");
        }
    }
}
