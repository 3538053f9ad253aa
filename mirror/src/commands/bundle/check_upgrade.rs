//! `ferry bundle check-upgrade`.

use std::collections::BTreeMap;
use std::path::Path;

use ferry_olm::crd_safety;
use ferry_report::{Exit, Failure, Finding, OrFail, count, emit, print, print_json, read_text};
use serde_json::{Value, json};

use super::source::Location;
use crate::options::RegistryArgs;

#[derive(clap::Args)]
pub struct Args {
    /// What is installed: a bundle folder, docker://IMAGE, or a file of CRDs such as `kubectl get crd -o yaml` writes
    old: Location,
    /// What is to replace it, in any of these forms
    new: Location,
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
    let check = |(name, old): (&String, &Value)| match new.get(name) {
        Some(new) => crd_safety::check(old, new),
        None if is_file(&args.old) => Vec::new(),
        None => vec![
            Finding::warning("crd-dropped", format!("the new version has no CRD `{name}`"))
                .cause("an upgrade keeps it, with its objects"),
        ],
    };
    let findings: Vec<_> = old.iter().flat_map(check).collect();
    let safe = !findings.iter().any(Finding::is_error);
    if args.json {
        print_json(&json!({"safe": safe, "compared": shared, "findings": findings}))?;
    } else {
        emit(&findings);
        print(format_args!(
            "the upgrade is {}: {} compared",
            if safe { "safe" } else { "unsafe" },
            count(shared, "CRD")
        ))?;
    }
    Ok(if safe { Exit::Done } else { Exit::Invalid })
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
