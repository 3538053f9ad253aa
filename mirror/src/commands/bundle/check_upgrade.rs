//! `ferry bundle check-upgrade`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ferry_olm::crd_safety::{self, storage};
use ferry_report::{Code, Exit, Failure, Finding, OrFail, count, emit, print, print_json, read_text};
use serde_json::{Value, json};

use super::source::Location;
use crate::options::RegistryArgs;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry bundle check-upgrade ./bundle-1.0 ./bundle-1.1 --resources existing.yaml")]
pub struct Args {
    /// What is installed: a bundle folder, docker://IMAGE, or a file of CRDs such as `kubectl get crd -o yaml` writes
    old: Location,
    /// What is to replace it, in any of these forms
    new: Location,
    /// Existing custom resources to validate against the new schemas, as `kubectl get KIND -A -o yaml` writes them
    #[arg(long, value_name = "FILE")]
    resources: Vec<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let (old, new) = (crds(&args.old, &args.registry).await?, crds(&args.new, &args.registry).await?);
    let shared = old.keys().filter(|name| new.contains_key(*name)).count();
    let is_file = |source: &Location| matches!(source, Location::Path(path) if !path.is_dir());
    if shared == 0 && is_file(&args.old) && is_file(&args.new) {
        return Err(Failure::message(Exit::Usage, "the two files have no CRD in common"));
    }
    let resources = resources(&args.resources, &old)?;
    let check = |(name, old): (&String, &Value)| match new.get(name) {
        Some(new) => [crd_safety::check(old, new), check_resources(old, new, &resources)].concat(),
        None if is_file(&args.old) => Vec::new(),
        None => vec![
            Finding::warning(Code::CrdDropped, format!("the new version has no CRD `{name}`"))
                .cause("an upgrade keeps it, with its objects"),
        ],
    };
    let findings: Vec<_> = old.iter().flat_map(check).collect();
    let safe = !findings.iter().any(Finding::is_error);
    if args.json {
        print_json(&json!({"safe": safe, "compared": shared, "resources": resources.len(), "findings": findings}))?;
    } else {
        emit(&findings);
        let verdict = if safe { "safe" } else { "unsafe" };
        let validated = match args.resources.is_empty() {
            true => String::new(),
            false => format!(", {} validated", count(resources.len(), "resource")),
        };
        print(format_args!("the upgrade is {verdict}: {} compared{validated}", count(shared, "CRD")))?;
    }
    if safe && !is_file(&args.new) {
        ferry_report::next(format_args!("ferry bundle validate {}{}", args.new.word(), args.registry.flags()));
    } else if safe {
        ferry_report::next("ferry bundle validate BUNDLE");
    }
    Ok(if safe { Exit::Done } else { Exit::Invalid })
}

/// The served version of `crd` that `resource` is in.
fn version_in<'a>(crd: &Value, resource: &'a Value) -> Option<&'a str> {
    let (spec, (group, version)) = (&crd["spec"], resource["apiVersion"].as_str()?.split_once('/')?);
    let is_served = spec["versions"].as_array()?.iter().any(|it| it["name"] == version && it["served"] == true);
    (is_served && spec["group"] == group && spec["names"]["kind"] == resource["kind"]).then_some(version)
}

fn label(resource: &Value) -> String {
    let parts = [&resource["kind"], &resource["metadata"]["namespace"], &resource["metadata"]["name"]];
    Vec::from_iter(parts.into_iter().filter_map(Value::as_str)).join("/")
}

fn check_resources(old: &Value, new: &Value, resources: &[Value]) -> Vec<Finding> {
    let checks = storage::readings(old, new);
    let hint = "edit or delete it first; ferry's installer holds the upgrade until then, unless \
                `updates.acceptCRDChanges` names the new version";
    let judge = |resource: &Value| {
        let checks = checks.iter().filter(|it| version_in(old, resource) == Some(it.check.version));
        let causes: Vec<_> = checks.flat_map(|check| check.faults(resource)).collect();
        let finding = Finding::error(Code::CrdResource, format!("`{}` does not fit the new schema", label(resource)));
        (!causes.is_empty()).then(|| Finding { causes, ..finding }.hint(hint))
    };
    resources.iter().filter_map(judge).collect()
}

/// An object that none of the `old` CRDs defines could not be judged, so it is refused.
fn resources(files: &[PathBuf], old: &BTreeMap<String, Value>) -> Result<Vec<Value>, Failure> {
    let mut resources = Vec::new();
    for path in files {
        let what = format!("cannot read `{}`", path.display());
        let text = read_text(path).or_fail(Exit::Usage, &what)?;
        let objects = crd_safety::objects_of_file(&text).or_fail(Exit::Usage, &what)?;
        if let Some(stranger) = objects.iter().find(|it| !old.values().any(|crd| version_in(crd, it).is_some())) {
            let message = format!("`{}` holds `{}`, which no old CRD serves", path.display(), label(stranger));
            return Err(Failure::message(Exit::Usage, message).hint("give only resources of the installed version"));
        }
        resources.extend(objects);
    }
    Ok(resources)
}

async fn crds(source: &Location, registry: &RegistryArgs) -> Result<BTreeMap<String, Value>, Failure> {
    let crds = match source {
        Location::Path(path) if !path.is_dir() => of_file(path)?,
        // Exit 12 means an unsafe upgrade here, and nothing else.
        _ => crd_safety::of_bundle(&super::source::read(source, registry).await.map_err(as_usage)?),
    };
    Ok(crds.into_iter().map(|crd| (crd["metadata"]["name"].as_str().unwrap_or_default().to_owned(), crd)).collect())
}

fn as_usage(failure: Failure) -> Failure {
    Failure { exit: if failure.exit == Exit::Invalid { Exit::Usage } else { failure.exit }, ..failure }
}

fn of_file(path: &Path) -> Result<Vec<Value>, Failure> {
    let what = format!("cannot read `{}`", path.display());
    let text = read_text(path).or_fail(Exit::Usage, &what)?;
    let crds = crd_safety::of_file(&text).or_fail(Exit::Usage, &what)?;
    if crds.is_empty() {
        return Err(Failure::message(Exit::Usage, format!("`{}` holds no CustomResourceDefinition", path.display())));
    }
    Ok(crds)
}
