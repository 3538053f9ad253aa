//! Subscriptions, and who may have created them.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, Once};

use ferry_olm::json::{list, text};
use futures::StreamExt;
use kube::api::ListParams;
use kube::runtime::watcher::Event;
use serde_json::{Value, json};

use crate::api::{DESCRIBES_LABEL, EntryState, ObjectId, label};
use crate::apply::needs::role_of;
use crate::cluster::{Cluster, Error, present};
use crate::decide::olm::apis::{self, CSV, INSTALL_PLAN, OLM_CONFIG, OPERATOR_GROUP, SUBSCRIPTION};
use crate::decide::olm::{Namespace, Seen, subscription};
use crate::decide::snapshot::Snapshot;
use crate::sync::locked;
use ferry_olm::rights::{RBAC, Right};

/// Whether a real OLM has brought the Subscription API, if the cluster has it.
pub async fn has_olm(cluster: &Cluster) -> Result<Option<bool>, Error> {
    let Some(crd) = cluster.metadata(&SUBSCRIPTION.crd_id()).await? else { return Ok(None) };
    // An OLM that is applied later leaves the label on.
    Ok(Some(!apis::is_ferrys(&crd) || cluster.metadata(&OLM_CONFIG.crd_id()).await?.is_some()))
}

/// The Subscriptions of `own`, or with `everywhere` those of all namespaces.
pub async fn read(cluster: &Cluster, snapshot: &Snapshot, own: &str, everywhere: bool) -> Result<Option<Seen>, Error> {
    let Some(has_olm) = has_olm(cluster).await? else { return Ok(None) };
    let mut subscriptions = all(cluster, &SUBSCRIPTION.id(Some(own).filter(|_| !everywhere), "")).await?;
    subscriptions.retain(|it| it["metadata"]["deletionTimestamp"].is_null());
    let mut seen = Seen { has_olm, subscriptions, ..Seen::default() };
    let ours = seen.subscriptions.iter().filter(|it| !subscription::is_olms(snapshot, &seen, it));
    for name in BTreeSet::from_iter(ours.map(|it| text(&it["metadata"]["namespace"])).chain([own]).map(str::to_owned)) {
        let namespace = namespace(cluster, snapshot, &name).await?;
        seen.namespaces.insert(name, namespace);
    }
    Ok(Some(seen))
}

async fn all(cluster: &Cluster, like: &ObjectId) -> Result<Vec<Value>, Error> {
    Ok(present(cluster.list(like, &ListParams::default()).await)?.unwrap_or_default())
}

async fn namespace(cluster: &Cluster, snapshot: &Snapshot, name: &str) -> Result<Namespace, Error> {
    let (group, resource) = SUBSCRIPTION.resource();
    let (mut found, mut accounts) = (Namespace::default(), BTreeSet::new());
    for (extension, record) in snapshot.records.iter().filter(|(_, it)| it.about.olm.may_subscribe) {
        let Some(home) = snapshot.extensions.get(extension).map(|it| &*it.spec.namespace) else { continue };
        let own = record.objects(EntryState::Applied).into_iter().filter(|id| id.is_core("ServiceAccount"));
        for account in own.map(|id| &*id.name).chain(["default"]) {
            let what = json!({"namespace": name, "group": group, "resource": resource, "verb": "create"});
            let spec = json!({"user": format!("system:serviceaccount:{home}:{account}"), "resourceAttributes": what});
            let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
            if cluster.review(&review).await?["status"]["allowed"] == true {
                accounts.insert((home, account));
                found.authors.push(extension.clone());
            }
        }
    }
    found.authors.dedup();
    let is_writing = |right: Right| {
        // A right to one name is enough to change that Subscription.
        let (group, name) = (Some(group.to_owned()), right.name.clone());
        let wanted = |verb: &str| Right {
            namespace: None,
            group: group.clone(),
            resource: resource.clone(),
            name: name.clone(),
            verb: verb.to_owned(),
        };
        ["create", "update", "patch"].into_iter().any(|verb| right.covers(&wanted(verb)))
    };
    let bindings = ObjectId::new(&format!("{RBAC}/v1"), "RoleBinding", Some(name), "");
    for binding in all(cluster, &bindings).await? {
        let is_author = |it: &Value| {
            it["kind"] == "ServiceAccount"
                && accounts.contains(&(it["namespace"].as_str().unwrap_or(name), text(&it["name"])))
        };
        if found.open_binding.is_some() || list(&binding["subjects"]).iter().all(is_author) {
            continue;
        }
        let role = cluster.get::<Value>(&role_of(&binding)).await?.unwrap_or_default();
        found.open_binding = Right::all_of(&role["rules"], None)
            .into_iter()
            .any(is_writing)
            .then(|| ObjectId { name: ObjectId::of(&binding).name, ..bindings.clone() });
    }
    found.operator_group = all(cluster, &OPERATOR_GROUP.id(Some(name), "")).await?.into_iter().next();
    found.install_plans = all(cluster, &INSTALL_PLAN.id(Some(name), "")).await?;
    Ok(found)
}

type Wake = dyn Fn(Option<&str>) + Send + Sync;

/// Watches OLM's kinds from the first operator that uses them.
pub struct OlmWatch {
    started: [Once; 3],
    wake: Arc<Wake>,
}

impl OlmWatch {
    /// `wake` gets the Extension that a changed CSV describes, or `None` for a Subscription or an InstallPlan.
    pub fn new(wake: impl Fn(Option<&str>) + Send + Sync + 'static) -> Self {
        Self { started: [Once::new(), Once::new(), Once::new()], wake: Arc::new(wake) }
    }

    pub fn start(&self, cluster: &Cluster, with_subscriptions: bool) {
        let kinds = [(CSV, Some(DESCRIBES_LABEL)), (SUBSCRIPTION, None), (INSTALL_PLAN, Some(DESCRIBES_LABEL))];
        for ((api, labels), once) in
            kinds.into_iter().zip(&self.started).filter(|((api, _), _)| *api == CSV || with_subscriptions)
        {
            once.call_once(|| {
                let (wake, generations) = (self.wake.clone(), Mutex::new(HashMap::new()));
                tokio::spawn(cluster.watch_when_served(api.any(), labels).for_each(move |event| {
                    // A status is the installer's own, or OLM's, and answering that would start a fight.
                    let changed = match &event {
                        Event::Apply(it) | Event::InitApply(it) => {
                            let before = locked(&generations).insert(it.metadata.uid.clone(), it.metadata.generation);
                            (api == CSV || before != Some(it.metadata.generation)).then_some(it)
                        }
                        Event::Delete(it) => locked(&generations).remove(&it.metadata.uid).map(|_| it),
                        Event::Init | Event::InitDone => None,
                    };
                    changed.inspect(|it| wake(label(&it.metadata, DESCRIBES_LABEL).filter(|_| api == CSV)));
                    std::future::ready(())
                }));
            });
        }
    }
}
