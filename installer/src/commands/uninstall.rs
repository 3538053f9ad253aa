//! `ferry-installer uninstall`. It is safe to stop and to repeat.

use std::time::Duration;

use ferry_report::{Exit, Failure, OrFail, count, note, print, print_json, printable};
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::api::{self, FINALIZER, ObjectId};
use crate::cluster::{Cluster, Error};
use crate::objects::{items, look_up, text};
use crate::platform::{operator_condition, update_guard};
use crate::settings::DEFAULT_NAMESPACE;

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
    /// What exists of ferry, in the order of removal.
    objects: Vec<ObjectId>,
    /// The Extensions that have installed something.
    operators: Vec<String>,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let cluster = super::connect().await?;
    let Plan { objects, operators } =
        plan(&cluster, args.namespace).await.or_fail(Exit::Failed, "cannot read the cluster")?;
    for id in objects.iter().filter(|_| !args.dry_run) {
        let late = |_| Error::Failed("it is still there after 5 minutes".to_owned());
        let removed = tokio::time::timeout(PATIENCE, remove(&cluster, id)).await.map_err(late).flatten();
        let removed = removed.or_fail(Exit::Failed, format!("cannot remove {id}"));
        removed.map_err(|failure| failure.hint("see to that, and run `ferry-installer uninstall` again"))?;
    }
    let names = Vec::from_iter(objects.iter().map(ObjectId::to_string));
    if args.json {
        return print_json(&json!({"removed": names, "leftRunning": operators, "dryRun": args.dry_run}));
    }
    if names.is_empty() {
        return print("ferry is not in this cluster");
    }
    let verb = if args.dry_run { "would remove" } else { "removed" };
    print(Vec::from_iter(names.iter().map(|name| format!("{verb} {}", printable(name)))).join("\n"))?;
    if !operators.is_empty() {
        note(format_args!(
            "{} left running, with nobody to update them or renew their certificates: {}",
            count(operators.len(), "operator"),
            printable(&operators.join(", "))
        ));
    }
    ferry_report::next(if args.dry_run {
        "ferry-installer uninstall"
    } else {
        "kubectl get deployments -A -l ferry.airgap/extension"
    });
    Ok(())
}

async fn all(cluster: &Cluster, kind: &str) -> Result<Vec<Value>, Error> {
    match cluster.list(&ObjectId::ferry(kind, ""), &ListParams::default()).await {
        Err(Error::NoSuchApi { .. } | Error::Refused { code: 404, .. }) => Ok(Vec::new()),
        listed => listed,
    }
}

async fn plan(cluster: &Cluster, namespace: Option<String>) -> Result<Plan, Error> {
    let binding = ObjectId::new("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", None, super::bootstrap::NAME);
    let bound = cluster.get::<Value>(&binding).await?.unwrap_or_default();
    let namespace = namespace.as_deref().or(bound["subjects"][0]["namespace"].as_str()).unwrap_or(DEFAULT_NAMESPACE);
    let extensions = all(cluster, "Extension").await?;
    let name = |extension: &Value| text(&extension["metadata"]["name"]).to_owned();

    let mut objects = super::bootstrap::own_objects(namespace);
    objects.extend(update_guard::ids());
    objects.extend(extensions.iter().flat_map(|extension| crate::tenants::policy_ids(&name(extension))));
    objects.extend(api::crds().iter().map(ObjectId::of));
    objects.extend(operator_condition::unused_api(cluster).await?);
    // Any other namespace may hold what is not ferry's.
    let deployments = ObjectId::new("apps/v1", "Deployment", Some(namespace), "");
    let deployments = cluster.list_metadata(&deployments, &ListParams::default()).await?;
    let is_shared = deployments.iter().any(|other| other.name.as_deref() != Some(super::bootstrap::NAME))
        || extensions.iter().any(|extension| extension["spec"]["namespace"] == namespace);
    if namespace == DEFAULT_NAMESPACE && !is_shared {
        objects.push(ObjectId::new("v1", "Namespace", None, namespace));
    }
    // An installer takes a deleted Extension for an order to remove its operator. Without the records it cannot, even
    // if one still runs outside the cluster. The binding goes last, since it tells a second run the namespace.
    objects.sort_by_key(|id| (id.kind != "Deployment", !id.name.starts_with("installations."), *id == binding));

    let live = look_up(cluster, &Vec::from_iter(&objects)).await?;
    Ok(Plan {
        objects: objects.into_iter().zip(live).filter_map(|(id, live)| live.map(|_| id)).collect(),
        operators: extensions.iter().filter(|it| it["status"]["installed"].is_object()).map(name).collect(),
    })
}

/// Returns when the object is gone, and a Deployment's pods with it.
async fn remove(cluster: &Cluster, id: &ObjectId) -> Result<(), Error> {
    cluster.delete(id).await?;
    loop {
        if id.is_crd() && id.name.starts_with("extensions.") {
            release_extensions(cluster).await?;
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

async fn release_extensions(cluster: &Cluster) -> Result<(), Error> {
    for extension in all(cluster, "Extension").await? {
        let (ours, others): (Vec<_>, Vec<_>) =
            items(&extension["metadata"]["finalizers"]).partition(|it| *it == FINALIZER);
        if !ours.is_empty() {
            cluster.merge(&ObjectId::of(&extension), &json!({"metadata": {"finalizers": others}})).await?;
        }
    }
    Ok(())
}
