//! `ferry-installer plan`: what Catalogs and Extensions would do to this cluster. It changes nothing.

pub mod approve;
mod preview;
mod report;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferry_olm::json::text;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, emit, next, print, print_json, shell_word};
use kube::ResourceExt;
use serde_json::Value;

use super::survey::{self, Survey};
use crate::api::ObjectId;
use crate::registry::settings::DEFAULT_NAMESPACE;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry-installer plan -f ferry-out/cluster-resources/catalogs.yaml")]
pub struct Args {
    /// A file or a folder with Catalogs and Extensions; - is standard input. Can be repeated. Default: the cluster as it is
    #[arg(short, long, visible_alias = "filename", num_args = 1..)]
    file: Vec<PathBuf>,
    /// The installer's namespace, which holds its pull secrets and CA bundles
    #[arg(long, value_name = "NAMESPACE", default_value = DEFAULT_NAMESPACE)]
    installer_namespace: String,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let mut documents = Vec::new();
    for path in &args.file {
        for file in files_at(path)? {
            documents.extend(survey::read(&file)?);
        }
    }
    let is_planned = |it: &Value| survey::is_ferrys(it) && ["Catalog", "Extension"].contains(&text(&it["kind"]));
    let (documents, others): (Vec<_>, Vec<_>) =
        documents.into_iter().partition(|it| is_planned(it) || survey::is_namespace(it));
    if !documents.iter().any(is_planned) && !args.file.is_empty() {
        return Err(Failure::message(Exit::Usage, "the files have no Catalog and no Extension of ferry.airgap/v1"));
    }
    let passed_over =
        Finding::warning(Code::PassedOver, "only Catalogs, Extensions and Namespaces are planned, and not these");
    emit(
        (!others.is_empty())
            .then(|| passed_over.some_causes(others.iter().map(|it| ObjectId::of(it).to_string()), 5))
            .as_ref(),
    );

    let survey = Survey::take(&args.installer_namespace, &documents).await?;
    let mut snapshot = survey.snapshot.clone();
    for document in documents.iter().filter(|it| it["kind"] == "Extension") {
        let extension = survey::applied(&survey.cluster, &survey.snapshot, document).await?;
        snapshot.extensions.insert(extension.name_any(), Arc::new(extension));
    }
    let plan = Box::pin(preview::plan(&survey, snapshot)).await;
    if args.json { print_json(&plan) } else { print(&plan) }?;
    let files = String::from_iter(args.file.iter().map(|file| format!(" -f {}", shell_word(file.display()))));
    next(if files.is_empty() { "ferry-installer status".to_owned() } else { format!("kubectl apply{files}") });
    Ok(plan.exit())
}

/// As kubectl does, it takes the manifests of a folder, and none below it.
fn files_at(path: &Path) -> Result<Vec<PathBuf>, Failure> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = std::fs::read_dir(path).and_then(|all| all.map(|it| Ok(it?.path())).collect::<Result<Vec<_>, _>>());
    let mut files = entries.or_fail(Exit::Usage, format!("cannot read {}", path.display()))?;
    files.retain(|file| file.extension().is_some_and(|it| ["yaml", "yml", "json"].iter().any(|known| it == *known)));
    files.sort();
    Ok(files)
}
