//! `ferry-installer status`.

use std::collections::BTreeSet;

use ferry_report::{Exit, Failure, OrFail, count, printable};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

use crate::api::{Catalog, Extension, ObjectId, Revision};
use crate::conditions;
use crate::extension::record::Records;

#[derive(clap::Args)]
pub struct Args {
    /// List the images in the mirror that the operators use, and those that a rollback needs
    #[arg(long)]
    images: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    const UNREADABLE: &str = "cannot read the cluster";
    let cluster = super::connect().await?;
    super::require_crds(&cluster).await?;
    if args.images {
        let records = Records::default();
        records.load_all(&cluster).await.or_fail(Exit::Failed, UNREADABLE)?;
        return print_images(&records, args.json);
    }
    let all = ListParams::default();
    let catalogs = cluster.list::<Catalog>(&ObjectId::ferry("Catalog", ""), &all).await;
    let extensions = cluster.list::<Extension>(&ObjectId::ferry("Extension", ""), &all).await;
    let (catalogs, extensions) =
        (catalogs.or_fail(Exit::Failed, UNREADABLE)?, extensions.or_fail(Exit::Failed, UNREADABLE)?);
    if args.json {
        let catalogs = catalogs.iter().map(|it| json!({"name": it.name_any(), "spec": it.spec, "status": it.status}));
        let extensions =
            extensions.iter().map(|it| json!({"name": it.name_any(), "spec": it.spec, "status": it.status}));
        return ferry_report::print_json(
            &json!({"catalogs": Vec::from_iter(catalogs), "extensions": Vec::from_iter(extensions)}),
        );
    }
    let trees: Vec<_> = catalogs.iter().map(catalog_tree).chain(extensions.iter().map(extension_tree)).collect();
    match trees.is_empty() {
        true => {
            ferry_report::print("No Catalogs and no Extensions. Apply the catalogs.yaml that `ferry import` wrote.")
        }
        false => ferry_report::print(trees.join("\n")),
    }
}

fn print_images(records: &Records, as_json: bool) -> Result<(), Failure> {
    let records = records.all();
    let in_use = records.values().flat_map(|record| record.installed.iter().chain(&record.target));
    let in_use: BTreeSet<_> = in_use.flat_map(Revision::mirrored_images).collect();
    let earlier = records.values().flat_map(|record| &record.history).flat_map(Revision::mirrored_images);
    let earlier: BTreeSet<_> = earlier.filter(|image| !in_use.contains(image)).collect();
    if as_json {
        return ferry_report::print_json(&json!({"installed": in_use, "rollback": earlier}));
    }
    let lines = in_use.iter().map(|image| format!("installed  {image}"));
    ferry_report::print(
        Vec::from_iter(lines.chain(earlier.iter().map(|image| format!("rollback   {image}")))).join("\n"),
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
    branches.extend(status.dependencies.iter().map(|name| format!("needs: Extension {name}")));
    branches.extend(status.history.iter().map(|earlier| format!("before: {}", earlier.version)));
    let deprecated = conditions::find(&status.conditions, "Deprecated").filter(|it| it.status == "True");
    branches.extend(deprecated.map(|condition| format!("deprecated: {}", condition.message)));
    branches.extend(status.problems.iter().map(|problem| format!("{}: {problem}", problem.reason)));
    tree(&format!("Extension {}", extension.name_any()), &status.conditions, branches)
}

fn tree(title: &str, conditions: &[Condition], branches: Vec<String>) -> String {
    let state = match conditions::find(conditions, "Ready") {
        Some(ready) if ready.status == "True" => "ready".to_owned(),
        Some(ready) => format!("not ready ({}): {}", ready.reason, printable(&ready.message)),
        None => "no status yet. Is the installer running?".to_owned(),
    };
    let last = branches.len().saturating_sub(1);
    let line = |(at, text): (usize, &String)| format!("\n{}─ {}", if at == last { '└' } else { '├' }, printable(text));
    format!("{title}: {state}{}", String::from_iter(branches.iter().enumerate().map(line)))
}
