//! `ferry-installer status`.

use std::collections::BTreeSet;

use ferry_report::{Code, Exit, Failure, Finding, OrFail, count, emit, printable, some_of};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::bootstrap::manifests::NAME;
use super::common::{UNREADABLE, connect, list_all, print_objects, require_crds};
use crate::api::{
    API_VERSION, Catalog, Dependencies, Extension, ExtensionSpec, Force, ObjectId, Reason, Revision, conditions,
};
use crate::apply::record::store::Records;
use crate::cluster::Cluster;
use crate::observe::{images, workloads};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry-installer status --pin")]
pub struct Args {
    /// Show only the Catalogs and Extensions of these names
    #[arg(value_name = "NAME", conflicts_with_all = ["images", "pin"])]
    names: Vec<String>,
    /// List the images that the cluster needs: for its operators and their rollbacks, its Catalogs, its OpenShift
    /// release and its workloads
    #[arg(long)]
    images: bool,
    /// Print Extensions with exact versions, dependencies included, that reproduce this cluster on another
    #[arg(long, conflicts_with = "images")]
    pin: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let cluster = connect().await?;
    require_crds(&cluster).await?;
    let records = Records::default();
    if args.images || args.pin {
        records.load_all(&cluster).await.or_fail(Exit::Failed, UNREADABLE)?;
    }
    let mut catalogs = list_all::<Catalog>(&cluster, "Catalog").await?;
    let mut extensions = list_all::<Extension>(&cluster, "Extension").await?;
    if args.images {
        let releases = images::releases(&cluster).await.or_fail(Exit::Failed, UNREADABLE)?;
        let workloads = images::workloads(&cluster).await.or_fail(Exit::Failed, UNREADABLE)?;
        return print_images(&records, &catalogs, releases, workloads, args.json);
    }
    if args.pin {
        return print_objects(&pinned_extensions(&extensions, &records, &catalogs), args.json);
    }
    if !args.names.is_empty() {
        let known =
            Vec::from_iter(catalogs.iter().map(Catalog::name_any).chain(extensions.iter().map(Extension::name_any)));
        if let Some(name) = args.names.iter().find(|name| !known.contains(name)) {
            let meant = ferry_report::nearest(name, known.iter().map(String::as_str));
            let failure = Failure::message(Exit::Failed, format!("there is no Catalog or Extension `{name}`"));
            return Err(meant.into_iter().fold(failure, |it, meant| it.hint(format!("did you mean `{meant}`?"))));
        }
        catalogs.retain(|it| args.names.contains(&it.name_any()));
        extensions.retain(|it| args.names.contains(&it.name_any()));
    }
    emit(&outage(&cluster).await);
    if args.json {
        let catalogs = catalogs.iter().map(|it| json!({"name": it.name_any(), "spec": it.spec, "status": it.status}));
        let extensions =
            extensions.iter().map(|it| json!({"name": it.name_any(), "spec": it.spec, "status": it.status}));
        return ferry_report::print_json(
            &json!({"catalogs": Vec::from_iter(catalogs), "extensions": Vec::from_iter(extensions)}),
        );
    }
    let trees: Vec<_> = catalogs.iter().map(catalog_tree).chain(extensions.iter().map(extension_tree)).collect();
    if trees.is_empty() {
        return ferry_report::print(
            "No Catalogs and no Extensions. Apply the catalogs.yaml that `ferry import` wrote.",
        );
    }
    ferry_report::print(trees.join("\n"))?;
    let is_ready = |extension: &&Extension| {
        let ready = extension.status.as_ref().and_then(|status| conditions::find(&status.conditions, "Ready"));
        ready.is_some_and(|ready| ready.status == "True")
    };
    if let Some(extension) = extensions.iter().min_by_key(is_ready) {
        ferry_report::next(format_args!("kubectl describe extension {}", extension.name_any()));
    }
    Ok(())
}

/// Statuses stay as they were while no installer runs. One that runs outside the cluster has no Deployment to ask.
async fn outage(cluster: &Cluster) -> Option<Finding> {
    let (like, own) = (ObjectId::new("apps/v1", "Deployment", None, ""), format!("metadata.name={NAME}"));
    let all: Vec<Value> = cluster.list(&like, &ListParams::default().fields(&own)).await.ok()?;
    let listed =
        ObjectId::of(all.first().filter(|_| all.iter().all(|it| it["status"]["readyReplicas"].as_i64() < Some(1)))?);
    // The items of a list name no kind.
    let id = ObjectId { namespace: listed.namespace, name: listed.name, ..like };
    let message = format!("no pod of {id} is ready, so nothing is installed or updated, and statuses may be old");
    let causes = workloads::check(cluster, &[&id]).await.unwrap_or_default().problems;
    let causes = Vec::from_iter(causes.iter().map(ToString::to_string));
    let finding = Finding { causes, ..Finding::warning(Code::InstallerDown, message) };
    Some(finding.hint(format!("kubectl describe deployment {NAME} -n {}", id.namespace?)))
}

fn pinned_extensions(extensions: &[Extension], records: &Records, catalogs: &[Catalog]) -> Vec<Value> {
    let (records, mut objects) = (records.all(), Vec::new());
    // One that was deleted runs for as long as others need it, and the other cluster needs it as much.
    let stays = |it: &&Extension| {
        let mut problems = it.status.iter().flat_map(|status| &status.problems);
        it.metadata.deletion_timestamp.is_none() || problems.any(|problem| problem.reason == Reason::StillNeeded)
    };
    for extension in extensions.iter().filter(stays) {
        let name = extension.name_any();
        match records.get(&name).and_then(|record| record.installed.as_ref()) {
            Some(installed) => objects.push(json!({
                "apiVersion": API_VERSION, "kind": "Extension", "metadata": {"name": name},
                "spec": pinned(&extension.spec, installed, catalogs),
            })),
            None => {
                emit([&Finding::warning(Code::NotInstalled, format!("`{name}` is left out: it has installed nothing"))])
            }
        }
    }
    objects
}

/// A spec that installs exactly `installed`, from a Catalog of the same name if that still exists.
fn pinned(spec: &ExtensionSpec, installed: &Revision, catalogs: &[Catalog]) -> ExtensionSpec {
    let mut spec = ExtensionSpec { paused: false, created_for: None, ..spec.clone() };
    spec.updates.approved = None;
    // The others concern only updates.
    spec.force.retain(|force| *force == Force::Dependencies);
    // Else a dependant that is applied first would bring the newest provider, which is never downgraded.
    if installed.catalog_entry().is_some_and(|bundle| !bundle.requires.is_empty()) {
        spec.dependencies = Dependencies::Require;
    }
    if spec.bundle.is_some() {
        return ExtensionSpec { bundle: Some(installed.image.clone()), ..spec };
    }
    if spec.channels.is_empty() {
        spec.channels.extend(installed.default_channel.clone());
    }
    ExtensionSpec {
        version: Some(installed.version.clone()),
        catalogs: Vec::from_iter(
            installed.catalog.clone().filter(|name| catalogs.iter().any(|it| it.name_any() == *name)),
        ),
        ..spec
    }
}

fn print_images(
    records: &Records,
    catalogs: &[Catalog],
    releases: BTreeSet<String>,
    mut workloads: BTreeSet<String>,
    as_json: bool,
) -> Result<(), Failure> {
    let records = records.all();
    let in_use = records.values().flat_map(|record| record.installed.iter().chain(&record.target));
    let in_use: BTreeSet<_> = in_use.flat_map(Revision::mirrored_images).collect();
    let earlier = records.values().flat_map(|record| &record.history).flat_map(Revision::mirrored_images);
    let earlier: BTreeSet<_> = earlier.filter(|image| !in_use.contains(image)).collect();
    // The one that is asked for, and the one that is loaded, which differ for a tag and during an outage.
    let loaded = catalogs.iter().filter_map(|it| it.status.as_ref()?.image.clone());
    let catalogs: BTreeSet<_> = catalogs.iter().map(|it| it.spec.image.clone()).chain(loaded).collect();
    workloads.retain(|image| !in_use.contains(image) && !earlier.contains(image));
    if as_json {
        return ferry_report::print_json(&json!({
            "installed": in_use, "rollback": earlier, "catalogs": catalogs, "releases": releases, "workloads": workloads,
        }));
    }
    let lists = [
        ("installed", in_use),
        ("rollback", earlier),
        ("catalog", catalogs),
        ("release", releases),
        ("workload", workloads),
    ];
    ferry_report::print_lines(
        lists.iter().flat_map(|(why, images)| images.iter().map(move |it| format!("{why:<11}{it}"))),
    )
}

fn catalog_tree(catalog: &Catalog) -> String {
    let status = catalog.status.clone().unwrap_or_default();
    let packages = status.packages.map(|packages| count(packages.try_into().unwrap_or(0), "package"));
    let content = packages.zip(status.image).map(|(packages, image)| format!("{packages} from {image}"));
    let branches = content.into_iter().chain(status.problems.iter().map(ToString::to_string));
    tree(&format!("Catalog {}", catalog.name_any()), &status.conditions, branches.collect())
}

fn extension_tree(extension: &Extension) -> String {
    let status = extension.status.clone().unwrap_or_default();
    let mut branches = Vec::from_iter(status.installed.map(|installed| {
        let source = installed.catalog.map_or(installed.image, |catalog| format!("catalog {catalog}"));
        format!("installed: {} in namespace {}, from {source}", installed.version, extension.spec.namespace)
    }));
    let updates = status.available_updates.iter();
    branches.extend(updates.map(|update| format!("update: {} in {}", update.version, update.channels.join(", "))));
    let shown = &status.presentation;
    let lists = [
        ("provides", &status.provided_apis),
        ("features", &shown.infrastructure_features),
        ("subscriptions", &shown.valid_subscriptions),
    ];
    branches.extend(shown.display_name.iter().map(|name| format!("name: {name}")));
    let lists = lists.into_iter().filter(|(_, list)| !list.is_empty());
    branches.extend(lists.map(|(what, list)| format!("{what}: {}", some_of(list, 8))));
    let kinds = Vec::from_iter(shown.examples.iter().filter_map(|example| example["kind"].as_str()));
    branches.extend((!kinds.is_empty()).then(|| format!("examples in status.examples: {}", some_of(kinds, 8))));
    branches.extend(status.dependencies.iter().map(|name| format!("needs: Extension {name}")));
    branches.extend(status.history.iter().map(|earlier| format!("before: {}", earlier.version)));
    let deprecated = conditions::find(&status.conditions, "Deprecated").filter(|it| it.status == "True");
    branches.extend(deprecated.map(|condition| format!("deprecated: {}", condition.message)));
    let held = conditions::find(&status.conditions, "Upgradeable").filter(|it| it.status == "False");
    branches.extend(held.iter().flat_map(|it| it.message.lines()).map(|line| format!("not upgradeable: {line}")));
    branches.extend(status.problems.iter().map(|problem| format!("{}: {problem}", problem.reason)));
    tree(&format!("Extension {}", extension.name_any()), &status.conditions, branches)
}

fn tree(title: &str, conditions: &[Condition], branches: Vec<String>) -> String {
    let state = match conditions::find(conditions, "Ready") {
        Some(ready) if ready.status == "True" => "ready".to_owned(),
        Some(ready) => format!("not ready ({}): {}", ready.reason, ready.message),
        None => "no status yet. Is the installer running?".to_owned(),
    };
    let last = branches.len().saturating_sub(1);
    let line = |(at, text): (usize, &String)| format!("\n{}─ {}", if at == last { '└' } else { '├' }, printable(text));
    format!("{title}: {}{}", printable(&state), String::from_iter(branches.iter().enumerate().map(line)))
}
