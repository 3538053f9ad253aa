//! `ferry-installer uninstall`. It is safe to stop and to repeat.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ferry_olm::json::{list, text};
use ferry_report::{Exit, Failure, OrFail, count, note, print, print_json, printable, some_of};
use kube::api::ListParams;
use serde_json::{Value, json};

use super::bootstrap::manifests::own_objects;
use super::bootstrap::ownership::{self, binding_id, is_ours};
use super::common::{UNREADABLE, connect};
use crate::api::{self, FINALIZER, ObjectId};
use crate::apply::guard::{self, Cause};
use crate::apply::update_guard;
use crate::cluster::{self, Cluster, Error};
use crate::decide::tenants::policy::policy_ids;
use crate::observe;
use crate::registry::settings::DEFAULT_NAMESPACE;
use crate::sync::each;

const POLL: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry-installer uninstall --dry-run")]
pub struct Args {
    /// The installer's namespace. Default: the one that `bootstrap` used
    #[arg(long)]
    namespace: Option<String>,
    /// List what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Plan {
    /// What exists of ferry, in the order of removal, but for its namespace.
    objects: Vec<ObjectId>,
    /// What each of them was when it was found to be ferry's.
    uids: BTreeMap<ObjectId, String>,
    /// The namespace, if it is ferry's own and so may go.
    namespace: Option<ObjectId>,
    /// What has one of ferry's names, and is someone else's.
    namesakes: Vec<String>,
    /// The Extensions that have installed something.
    operators: Vec<String>,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let cluster = connect().await?;
    let Plan { mut objects, uids, namespace, namesakes, operators } =
        plan(&cluster, args.namespace).await.or_fail(Exit::Failed, UNREADABLE)?;
    let remove = async |id: &ObjectId| {
        if args.dry_run {
            return Ok(());
        }
        let late = |_| Error::Failed("it is still there after 5 minutes".to_owned());
        let removed = tokio::time::timeout(PATIENCE, remove(&cluster, id, uids.get(id).map_or("", String::as_str)))
            .await
            .map_err(late)
            .flatten();
        let removed = removed.or_fail(Exit::Failed, format!("cannot remove {id}"));
        removed.map_err(|failure| failure.hint("see to that, and run `ferry-installer uninstall` again"))
    };
    for id in &objects {
        remove(id).await?;
    }
    let mut kept_by = Vec::new();
    if let Some(namespace) = &namespace {
        kept_by = ownership::foreign_in(&cluster, &namespace.name, &objects).await.or_fail(Exit::Failed, UNREADABLE)?;
        if kept_by.is_empty() {
            remove(namespace).await?;
            objects.push(namespace.clone());
        }
    }
    let policies = tenant_policies(&cluster).await.or_fail(Exit::Failed, UNREADABLE)?;
    let kinds = BTreeSet::from_iter(policies.iter().map(|policy| ObjectId::of(policy).kind.to_lowercase()));
    let kinds = Vec::from_iter(kinds.into_iter().rev()).join(",");
    let policies = BTreeSet::from_iter(policies.iter().map(|policy| ObjectId::of(policy).name));
    let names = Vec::from_iter(objects.iter().map(ObjectId::to_string));
    if args.json {
        return print_json(&json!({
            "removed": names, "leftRunning": operators, "keptPolicies": policies, "notFerrys": namesakes,
            "namespaceKeptBy": kept_by, "dryRun": args.dry_run,
        }));
    }
    let verb = if args.dry_run { "would remove" } else { "removed" };
    let lines = Vec::from_iter(names.iter().map(|name| format!("{verb} {}", printable(name))));
    print(if lines.is_empty() { "ferry is not in this cluster".to_owned() } else { lines.join("\n") })?;
    for name in &namesakes {
        note(format_args!("{} stays: ferry did not make it", printable(name)));
    }
    if let Some(namespace) = namespace.filter(|_| !kept_by.is_empty()) {
        note(format_args!("{namespace} stays, for what is not ferry's: {}", printable(&some_of(&kept_by, 20))));
    }
    if !operators.is_empty() {
        note(format_args!(
            "{} left running, with nobody to update them or renew their certificates: {}",
            count(operators.len(), "operator"),
            printable(&operators.join(", "))
        ));
    }
    if !policies.is_empty() {
        note("These admission policies stay, so that no tenant gains an API. Delete each once its operator is gone:");
    }
    for name in &policies {
        let name = ferry_report::shell_word(name);
        note(format_args!("  kubectl delete {kinds} {name}"));
    }
    if !names.is_empty() {
        ferry_report::next(if args.dry_run {
            "ferry-installer uninstall"
        } else {
            "kubectl get deployments -A -l ferry.airgap/extension"
        });
    }
    Ok(())
}

async fn all(cluster: &Cluster, like: &ObjectId) -> Result<Vec<Value>, Error> {
    let mut all = cluster::present(cluster.list::<Value>(like, &ListParams::default()).await)?.unwrap_or_default();
    // The items of a built-in kind do not say what they are.
    all.iter_mut().for_each(|it| (it["apiVersion"], it["kind"]) = (json!(like.api_version), json!(like.kind)));
    Ok(all)
}

async fn plan(cluster: &Cluster, namespace: Option<String>) -> Result<Plan, Error> {
    let installed_in = ownership::installed_in(cluster).await?;
    let namespace = namespace.as_deref().or(installed_in.as_deref()).unwrap_or(DEFAULT_NAMESPACE);
    let extensions = all(cluster, &ObjectId::ferry("Extension", "")).await?;
    let name = |extension: &Value| text(&extension["metadata"]["name"]).to_owned();

    let mut named = own_objects(namespace);
    named.extend(update_guard::ids());
    named.extend(api::crds(None).iter().map(ObjectId::of));
    let roles = ObjectId::new("rbac.authorization.k8s.io/v1", "ClusterRole", None, "");
    named.extend(cluster.labelled(&roles, api::WITNESS_LABEL).await?.into_iter().map(|(id, _)| id));
    named.extend(observe::platform::unused_apis(cluster).await?);
    // Any other namespace is the admin's choice, and so the admin's to delete.
    named.extend((namespace == DEFAULT_NAMESPACE).then(|| ObjectId::new("v1", "Namespace", None, namespace)));
    // Without its records an installer changes nothing, even if one still runs outside the cluster. The binding goes
    // last, since it tells a second run the namespace.
    named.sort_by_key(|id| (id.kind != "Deployment", !id.name.starts_with("installations."), *id == binding_id()));

    let operators = extensions.iter().filter(|it| it["status"]["installed"].is_object()).map(name).collect();
    let mut plan =
        Plan { objects: Vec::new(), uids: BTreeMap::new(), namespace: None, namesakes: Vec::new(), operators };
    let live = each(named.iter().map(|id| cluster.get::<Value>(id)).collect()).await;
    for (id, live) in named.into_iter().zip(live) {
        let live = live?;
        plan.uids.extend(live.iter().map(|live| (id.clone(), text(&live["metadata"]["uid"]).to_owned())));
        match live {
            None => {}
            Some(live) if !is_ours(&live, installed_in.as_deref()) => plan.namesakes.push(id.to_string()),
            Some(_) if id.kind == "Namespace" => plan.namespace = Some(id),
            Some(_) => plan.objects.push(id),
        }
    }
    Ok(plan)
}

/// The admission policies that keep tenants from operators' APIs, and their bindings.
async fn tenant_policies(cluster: &Cluster) -> Result<Vec<Value>, Error> {
    let mut found = Vec::new();
    for like in policy_ids("") {
        let all = all(cluster, &like).await?.into_iter();
        found.extend(all.filter(|it| text(&it["metadata"]["name"]).starts_with(&like.name)));
    }
    Ok(found)
}

/// Takes ferry's own items out of a list in the metadata of each object.
async fn let_go(cluster: &Cluster, objects: &[Value], key: &str, is_ours: fn(&Value) -> bool) -> Result<(), Error> {
    for object in objects {
        let (ours, others): (Vec<_>, Vec<_>) = list(&object["metadata"][key]).iter().partition(|it| is_ours(it));
        if !ours.is_empty() {
            cluster.merge(&ObjectId::of(object), &json!({"metadata": {key: others}})).await?;
        }
    }
    Ok(())
}

/// Returns when the object is gone, and a Deployment's pods with it.
async fn remove(cluster: &Cluster, id: &ObjectId, uid: &str) -> Result<(), Error> {
    let holds_extensions = id.is_crd() && id.name.starts_with("extensions.");
    if holds_extensions {
        // Else the garbage collector would delete the tenants' policies along with the Extensions.
        let policies = tenant_policies(cluster).await?;
        let_go(cluster, &policies, "ownerReferences", |it| it["apiVersion"] == api::API_VERSION).await?;
    }
    guard::delete(cluster, id, Cause::Uninstall(uid)).await?;
    loop {
        if holds_extensions {
            let extensions = all(cluster, &ObjectId::ferry("Extension", "")).await?;
            let_go(cluster, &extensions, "finalizers", |it| it == FINALIZER).await?;
        }
        let is_gone = match id.kind.as_str() {
            "Deployment" => {
                let pods = ObjectId::new("v1", "Pod", id.namespace.as_deref(), "");
                let own = ListParams::default().labels(&format!("app.kubernetes.io/name={}", id.name));
                cluster.list_metadata(&pods, &own).await?.is_empty()
            }
            _ => cluster.metadata(id).await?.is_none(),
        };
        if is_gone {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
}
