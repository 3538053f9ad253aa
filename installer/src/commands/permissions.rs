//! `ferry-installer permissions`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use ferry_olm::rights::{self, RBAC, Right, Rule};
use ferry_report::{Code, Exit, Failure, Finding};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::common::print_objects;
use super::survey::{self, Survey, validated};
use crate::api::{API_VERSION, Extension, Problem, Record};
use crate::apply::change::{Planner, Purpose, Target};
use crate::cluster::Cluster;
use crate::decide::forecast;
use crate::decide::snapshot::Snapshot;
use crate::registry::bundles;
use crate::registry::settings::DEFAULT_NAMESPACE;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("what").required(true).args(["extension", "file", "package", "bundle"])))]
#[command(after_help = "Examples:
  ferry-installer permissions -f etcd.yaml
  ferry-installer permissions --package etcd --namespace operators --service-account etcd-installer")]
pub struct Args {
    /// The name of an Extension in the cluster
    extension: Option<String>,
    /// A file with Extensions, and any Catalogs that the cluster lacks; - is standard input
    #[arg(short, long, visible_alias = "filename")]
    file: Option<PathBuf>,
    /// A package of the cluster's Catalogs
    #[arg(long, requires = "namespace")]
    package: Option<String>,
    /// A bundle image
    #[arg(long, value_name = "IMAGE", requires = "namespace")]
    bundle: Option<String>,
    /// With --package or --bundle: where the operator runs
    #[arg(short, long, conflicts_with_all = ["extension", "file"])]
    namespace: Option<String>,
    /// With --package or --bundle: the Extension's name, which some objects carry [default: the package's]
    #[arg(long, conflicts_with_all = ["extension", "file"])]
    name: Option<String>,
    /// With --package or --bundle: a namespace to watch. Can be repeated
    #[arg(long, value_name = "NAMESPACE", conflicts_with_all = ["extension", "file"])]
    watch: Vec<String>,
    /// With --package: an exact version or a range
    #[arg(long, conflicts_with_all = ["extension", "file", "bundle"])]
    version: Option<String>,
    /// With --package: a channel to follow. Can be repeated
    #[arg(long, conflicts_with_all = ["extension", "file", "bundle"])]
    channel: Vec<String>,
    /// The account to grant the rights to [default: spec.serviceAccount, else NAME-installer]
    #[arg(long, value_name = "ACCOUNT")]
    service_account: Option<String>,
    /// Cover today's later versions too, which spec.version or a missing approval keeps away
    #[arg(long)]
    updates: bool,
    /// The installer's namespace, which holds its pull secrets and CA bundles
    #[arg(long, value_name = "NAMESPACE", default_value = DEFAULT_NAMESPACE)]
    installer_namespace: String,
    /// Print a JSON List
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let mut documents = args.file.as_deref().map(survey::read).transpose()?.unwrap_or_default();
    documents.retain(survey::is_ferrys);
    let survey = Survey::take(&args.installer_namespace, &documents).await?;
    let (planner, mut snapshot) = (survey.planner(), survey.snapshot.clone());
    let asked = asked_for(&survey.cluster, &args, &snapshot, &documents).await?;
    snapshot.extensions.extend(asked.iter().map(|it| (it.name_any(), Arc::new(it.clone()))));
    let (mut objects, mut faults) = (Vec::new(), Vec::new());
    for extension in &asked {
        let (rights, problems) = Box::pin(rights_of(&planner, snapshot.clone(), extension, args.updates)).await;
        faults.extend(
            problems.iter().map(|it| Finding::error(Code::Permissions, format!("{}: {it}", extension.name_any()))),
        );
        for object in (!rights.is_empty()).then(|| manifests(extension, &rights::rules(rights))).into_iter().flatten() {
            if !objects.contains(&object) {
                objects.push(object);
            }
        }
    }
    if objects.is_empty() {
        return Failure::if_errors(Exit::Invalid, faults).map(drop);
    }
    print_objects(&objects, args.json)?;
    Failure::if_errors(Exit::Partial, faults)?;
    ferry_report::next("kubectl apply -f on this output, and name its account in the Extension's spec.serviceAccount");
    Ok(())
}

/// The Extensions to print rights for, each with its account.
async fn asked_for(
    cluster: &Cluster,
    args: &Args,
    snapshot: &Snapshot,
    documents: &[Value],
) -> Result<Vec<Extension>, Failure> {
    let mut asked = Vec::<Extension>::new();
    if let Some(name) = &args.extension {
        let unknown = || Failure::message(Exit::Usage, format!("the cluster has no Extension `{name}`"));
        let hint = "give a file with -f, or a package with --package and --namespace";
        asked.push(snapshot.extensions.get(name).map(|it| (**it).clone()).ok_or_else(|| unknown().hint(hint))?);
    } else if let Some(file) = &args.file {
        for document in documents.iter().filter(|it| it["kind"] == "Extension") {
            asked.push(survey::applied(cluster, snapshot, document).await?);
        }
        if asked.is_empty() {
            return Err(Failure::message(Exit::Usage, format!("{} has no Extension of {API_VERSION}", file.display())));
        }
    } else {
        let name = match (args.name.as_ref().or(args.package.as_ref()), &args.bundle) {
            (None, Some(image)) => {
                let revision = bundles::revision_of_image(cluster, &args.installer_namespace, "bundle", image).await;
                let message =
                    |problems: Vec<Problem>| Vec::from_iter(problems.iter().map(Problem::to_string)).join(" ");
                revision.map_err(|problems| Failure::message(Exit::Invalid, message(problems)))?.package
            }
            (name, _) => name.cloned().unwrap_or_default(),
        };
        let mut spec = json!({
            "package": args.package, "bundle": args.bundle, "namespace": args.namespace, "version": args.version,
            "channels": args.channel, "watchNamespaces": args.watch, "serviceAccount": args.service_account,
        });
        spec.as_object_mut().into_iter().for_each(|spec| spec.retain(|_, it| !it.is_null() && *it != json!([])));
        asked.push(validated(cluster, &json!({"kind": "Extension", "metadata": {"name": name}, "spec": spec})).await?);
    }
    for extension in &mut asked {
        let named = args.service_account.clone().or(extension.spec.service_account.take());
        extension.spec.service_account = Some(named.unwrap_or_else(|| format!("{}-installer", extension.name_any())));
    }
    Ok(asked)
}

/// The rights for each version on the Extension's way, and why any are left out.
async fn rights_of(
    planner: &Planner<'_>,
    mut snapshot: Snapshot,
    extension: &Extension,
    updates: bool,
) -> (BTreeSet<Right>, Vec<Problem>) {
    let (name, stored, nothing) = (extension.name_any(), snapshot.records.clone(), Record::default());
    if let Some(image) = &extension.spec.bundle {
        match bundles::revision_of_image(planner.cluster, planner.namespace, &name, image).await {
            Ok(revision) => forecast::with_bundle(&mut snapshot, extension, revision),
            Err(problems) => return (BTreeSet::new(), problems),
        }
    }
    let forecast = forecast::forecast(snapshot, &name, updates);
    let (mut rights, mut problems, mut shipped) = (BTreeSet::new(), forecast.obstacles, BTreeSet::new());
    for stage in forecast.stages {
        let record = stored.get(&stage.extension).map_or(&nothing, Arc::as_ref);
        let target = Target { name: &stage.extension, spec: &stage.spec, record };
        // A version that was applied has its images pinned.
        let purpose = match stage.revision.applied_at {
            Some(_) => Purpose::Repair { is_ready: true },
            None => Purpose::Move(None),
        };
        let needs = async {
            let change = planner.draft(target, stage.revision, &purpose).await?;
            shipped.extend(change.writes.iter().filter(|it| it.id.kind == "Namespace").map(|it| it.id.name.clone()));
            Ok::<_, Vec<Problem>>(planner.needs(target, &change).await?)
        };
        match needs.await {
            Ok(needs) => rights.extend(needs.into_iter().flat_map(|need| need.least)),
            Err(more) => problems.extend(more),
        }
    }
    // No Role can wait in a namespace that the bundle has yet to create.
    let placed = |right: Right| Right { namespace: right.namespace.filter(|it| !shipped.contains(it)), ..right };
    (rights.into_iter().map(placed).collect(), problems)
}

/// The account with its namespace, and a role and a binding for each place in which it needs `rules`.
fn manifests(extension: &Extension, rules: &[Rule]) -> Vec<Value> {
    let (home, account) = (&extension.spec.namespace, &extension.spec.service_account);
    let mut objects = vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account, "namespace": home}}),
    ];
    let (api_version, name) = (format!("{RBAC}/v1"), format!("ferry:extension:{}", extension.name_any()));
    for rules in rules.chunk_by(|a, b| a.namespace == b.namespace) {
        let (kind, metadata) = match &rules[0].namespace {
            Some(namespace) => ("Role", json!({"name": name, "namespace": namespace})),
            None => ("ClusterRole", json!({"name": name})),
        };
        let rules = Vec::from_iter(rules.iter().map(Rule::to_json));
        objects.push(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules}));
        objects.push(json!({
            "apiVersion": api_version, "kind": format!("{kind}Binding"), "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": home}],
        }));
    }
    objects
}
