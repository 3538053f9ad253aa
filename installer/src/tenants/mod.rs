//! The tenant controller: shows each Extension in the namespaces that may use it, and keeps it from the others.

mod audience;
mod available;
mod policy;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use kube::ResourceExt;
use kube::runtime::watcher::Event;
use serde_json::{Value, json};

use crate::api::{Extension, ExtensionSpec, FINALIZER, ObjectId, Problem, Record};
use crate::cluster::watch::Metadata;
use crate::cluster::{Cluster, Error};
use crate::controller::Context;
use crate::derived::{Derived, Source, Wanted};
use crate::locked;
use crate::objects::guard::{self, Reason};
use crate::queue::Again;
use audience::Audience;
pub use policy::policy_ids;

/// The labels of each namespace that is not being deleted.
type Namespaces = BTreeMap<String, BTreeMap<String, String>>;

pub struct Tenants {
    policies: Derived,
    bindings: Derived,
    available: Derived,
    turns: available::Turns,
    /// For changes of a few writes. One at a time bounds memory.
    quick_turns: tokio::sync::Mutex<()>,
    /// Held while a policy is worked out and written, so that an older one never follows a newer.
    drawing: tokio::sync::Mutex<()>,
    namespaces: Mutex<Namespaces>,
    /// The listing of namespaces that is under way.
    listing: Mutex<Namespaces>,
    /// By Extension, why its tenants are not as its spec says.
    problems: Mutex<BTreeMap<String, Problem>>,
}

impl Default for Tenants {
    fn default() -> Self {
        let [policies, bindings] = policy_ids("").map(Derived::new);
        Self {
            policies,
            bindings,
            available: Derived::new(ObjectId::ferry("AvailableExtension", "")),
            turns: available::Turns::default(),
            quick_turns: tokio::sync::Mutex::default(),
            drawing: tokio::sync::Mutex::default(),
            namespaces: Mutex::default(),
            listing: Mutex::default(),
            problems: Mutex::default(),
        }
    }
}

impl Tenants {
    pub const KINDS: [fn(&Context) -> &Derived; 3] =
        [|it| &it.tenants.policies, |it| &it.tenants.bindings, |it| &it.tenants.available];

    pub fn problem(&self, extension: &str) -> Option<Problem> {
        locked(&self.problems).get(extension).cloned()
    }

    /// Says whether an audience may have changed.
    pub fn note_namespace(&self, event: Event<Metadata>) -> bool {
        let set = |namespaces: &Mutex<Namespaces>, it: Metadata| match it.metadata.deletion_timestamp {
            None => locked(namespaces).insert(it.name_any(), it.labels().clone()).as_ref() != Some(it.labels()),
            Some(_) => locked(namespaces).remove(&it.name_any()).is_some(),
        };
        match event {
            Event::Apply(namespace) => return set(&self.namespaces, namespace),
            Event::Delete(namespace) => return locked(&self.namespaces).remove(&namespace.name_any()).is_some(),
            Event::Init => locked(&self.listing).clear(),
            Event::InitApply(namespace) => _ = set(&self.listing, namespace),
            Event::InitDone => {
                *locked(&self.namespaces) = std::mem::take(&mut *locked(&self.listing));
                return true;
            }
        }
        false
    }

    fn namespaces_in(&self, audience: &Audience) -> Vec<String> {
        let namespaces = locked(&self.namespaces);
        namespaces.iter().filter(|(_, labels)| audience.includes(labels)).map(|(name, _)| name.clone()).collect()
    }
}

/// Refuses a `visibleIn` that is no label selector.
pub fn check(spec: &ExtensionSpec) -> Result<(), Problem> {
    spec.visible_in.iter().try_for_each(|selector| Audience::selected(selector).map(drop))
}

/// Lets those who may view a namespace read its AvailableExtensions.
pub fn view_role() -> Value {
    let labels =
        ["view", "edit", "admin"].map(|role| (format!("rbac.authorization.k8s.io/aggregate-to-{role}"), "true"));
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
        "metadata": {"name": "ferry-tenant-view", "labels": BTreeMap::from(labels)},
        "rules": [{"apiGroups": ["ferry.airgap"], "resources": ["availableextensions"], "verbs": ["get", "list", "watch"]}],
    })
}

/// For an installer that was started without `bootstrap`.
pub async fn provide_view_role(cluster: &Cluster) -> Result<(), Error> {
    let role = view_role();
    if cluster.metadata(&ObjectId::of(&role)).await?.is_none() {
        cluster.apply(&role).await?;
    }
    Ok(())
}

pub async fn reconcile(context: &Context, name: &str) -> Again {
    let outcome = draw_the_line(context, name).await.and(show(context, name).await);
    let problem = outcome.as_ref().err().map(|error| {
        tracing::warn!(extension = name, %error, "cannot set up its tenants");
        Problem::new("TenantsNotSetUp", format!("who sees it and may use it is not as spec.visibleIn says: {error}"))
    });
    if context.tenants.problem(name) != problem {
        let mut problems = locked(&context.tenants.problems);
        problems.remove(name);
        problems.extend(problem.map(|problem| (name.to_owned(), problem)));
        context.wake_extension(name);
    }
    Again::unless(outcome)
}

fn find(context: &Context, name: &str) -> Option<(Arc<Extension>, Arc<Record>)> {
    context
        .extension(name)
        .zip(context.records.all().remove(name))
        .filter(|(it, record)| !record.is_of_another(&it.spec))
}

/// Writes the admission policy for the CRDs that are on record, whether or not they exist yet.
async fn draw_the_line(context: &Context, name: &str) -> Result<(), Error> {
    let (cluster, tenants) = (&context.cluster, &context.tenants);
    let _drawing = tenants.drawing.lock().await;
    // An operator can outlive its Extension and its record, and its roles with it.
    let is_in_charge = |(extension, record): &(Arc<Extension>, Arc<Record>)| {
        extension.finalizers().iter().any(|it| it == FINALIZER) && !record.inventory.is_empty()
    };
    let Some((extension, record)) = find(context, name).filter(is_in_charge) else {
        return Ok(());
    };
    let source = Source { kind: "Extension", name, uid: &extension.uid().unwrap_or_default() };
    let objects = policy_on_record(context, name, &extension.spec, &record);
    let [policy, binding] = objects.map(|both| both.map(|it| Some(Wanted::in_cluster(it)))).unwrap_or_default();
    tenants.policies.sync(cluster, &source, policy.into_iter()).await?;
    tenants.bindings.sync(cluster, &source, binding.into_iter()).await
}

fn policy_on_record(context: &Context, name: &str, spec: &ExtensionSpec, record: &Record) -> Option<[Value; 2]> {
    let ids = record.inventory.iter().map(|entry| &entry.id);
    policy::objects(name, &audience(spec, &record.watched), ids, &operators(context, name))
}

/// Refuses the new CRDs among `ids` if the API server would not take the policy that keeps tenants from them.
pub async fn preflight(
    cluster: &Cluster,
    name: &str,
    spec: &ExtensionSpec,
    watched: &[String],
    ids: impl Iterator<Item = &ObjectId>,
) -> Result<(), Problem> {
    for object in policy::objects(name, &audience(spec, watched), ids, &BTreeSet::new()).into_iter().flatten() {
        required(spec, &object, cluster.dry_run(&object).await.map(drop))?;
    }
    Ok(())
}

/// Writes the policy for `record`, which has been saved. It has to succeed before roles let tenants at a new CRD.
pub async fn close_gate(context: &Context, extension: &Extension, record: &Record) -> Result<(), Problem> {
    let (name, uid, tenants) = (&extension.name_any(), &extension.uid().unwrap_or_default(), &context.tenants);
    let _drawing = tenants.drawing.lock().await;
    let objects = policy_on_record(context, name, &extension.spec, record).into_iter().flatten();
    for (kind, object) in [&tenants.policies, &tenants.bindings].into_iter().zip(objects) {
        let written = kind.put(&context.cluster, &Source { kind: "Extension", name, uid }, object.clone()).await;
        required(&extension.spec, &object, written)?;
    }
    Ok(())
}

/// Deletes the policy of an operator whose roles have gone, and whose record has been forgotten.
pub async fn remove_gate(context: &Context, name: &str) -> Result<(), Error> {
    let _drawing = context.tenants.drawing.lock().await;
    for id in policy_ids(name).iter().rev() {
        guard::delete(&context.cluster, id, Reason::Own).await?;
    }
    Ok(())
}

fn required(spec: &ExtensionSpec, object: &Value, written: Result<(), Error>) -> Result<(), Problem> {
    let Err(error) = written else { return Ok(()) };
    let cause = match Problem::from(error) {
        // Nobody asked for a line, and resources that the operator does not watch do nothing.
        cause if cause.reason == "APINotServed" && spec.visible_in.is_none() => return Ok(()),
        cause if cause.reason == "APIError" => return Err(cause.on(ObjectId::of(object))),
        cause => cause.message,
    };
    let message = format!(
        "it cannot be written, so tenants everywhere could create the operator's resources: {}. Let the installer \
         write it, which takes Kubernetes 1.30, or set spec.visibleIn to {{}} to allow them.",
        cause.trim_end_matches('.')
    );
    Err(Problem::new("TenantsNotSetUp", message).on(ObjectId::of(object)))
}

async fn show(context: &Context, name: &str) -> Result<(), Error> {
    let (cluster, tenants) = (&context.cluster, &context.tenants);
    let Some(_) = find(context, name) else { return tenants.available.clear(cluster, name).await };
    let quick_turn = tenants.quick_turns.lock().await;
    if show_within(context, name, available::FEW_WRITES).await? {
        return Ok(());
    }
    drop(quick_turn);
    // Looking again once it is its turn spares the copies the states that pass meanwhile.
    let _turn = tenants.turns.take(|| context.is_rolling_out()).await;
    show_within(context, name, usize::MAX).await.map(drop)
}

/// Brings the copies up to date unless that takes more than `most_writes`, and says whether it did.
async fn show_within(context: &Context, name: &str, most_writes: usize) -> Result<bool, Error> {
    let Some((extension, record)) = find(context, name) else { return Ok(true) };
    let (tenants, source) =
        (&context.tenants, Source { kind: "Extension", name, uid: &extension.uid().unwrap_or_default() });
    let namespaces = tenants.namespaces_in(&audience(&extension.spec, &record.watched));
    let wanted = available::object(&extension, &record).map(|object| Wanted { object, namespaces });
    if tenants.available.backlog(&source, wanted.as_ref()) > most_writes {
        return Ok(false);
    }
    tenants.available.sync(&context.cluster, &source, wanted.into_iter()).await.map(|()| true)
}

fn audience(spec: &ExtensionSpec, watched: &[String]) -> Audience {
    match &spec.visible_in {
        Some(selector) => Audience::selected(selector).unwrap_or_else(|_| Audience::nobody()),
        None if watched.is_empty() => Audience::watched(&spec.watch_namespaces),
        None => Audience::watched(watched),
    }
}

/// The service accounts of the operator, and of those that depend on it, as user names.
fn operators(context: &Context, name: &str) -> BTreeSet<String> {
    let (extensions, mut records) = (context.extensions(), context.records.all());
    let depends = |it: &Extension| it.status.iter().flat_map(|status| &status.dependencies).any(|other| other == name);
    records.retain(|other, _| other == name || extensions.get(other).is_some_and(|it| depends(it)));
    let ids = records.values().flat_map(|record| &record.inventory).map(|entry| &entry.id);
    let accounts = ids.filter(|id| id.kind == "ServiceAccount");
    accounts.filter_map(|id| Some(format!("system:serviceaccount:{}:{}", id.namespace.as_ref()?, id.name))).collect()
}
