//! `ferry bundle validate`.

use ferry_olm::author;
use ferry_report::{Exit, Failure, count, emit, print_json, print_lines};
use ferry_verify::ClusterArgs;
use serde_json::json;

use super::source::Location;
use crate::options::RegistryArgs;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry bundle validate ./bundle --kube-version 1.34")]
pub struct Args {
    /// A folder with manifests/ and metadata/, or docker://IMAGE
    bundle: Location,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let cluster = args.cluster.cluster();
    let (name, mut findings) = match super::source::read(&args.bundle, &args.registry).await {
        Ok(bundle) => (
            Some(bundle.name().to_owned()),
            ferry_registry::blocking(move || author::validate(&bundle, &cluster)).await,
        ),
        Err(Failure { exit: Exit::Invalid, findings }) => (None, findings),
        Err(failure) => return Err(failure),
    };
    findings.sort_by_key(|finding| finding.severity);
    let errors = findings.iter().filter(|finding| finding.is_error()).count();
    let valid = errors == 0 && (findings.is_empty() || !args.strict);
    if args.json {
        print_json(&json!({"name": name, "valid": valid, "findings": findings}))?;
    } else {
        emit(&findings);
        let name = name.filter(|name| !name.is_empty()).unwrap_or_else(|| "the bundle".to_owned());
        let verdict = if valid { "is valid" } else { "is not valid" };
        print_lines([format!(
            "{name} {verdict}: {}, {}",
            count(errors, "error"),
            count(findings.len() - errors, "warning")
        )])?;
    }
    if valid {
        ferry_report::next(args.bundle.how_to_render(&args.registry));
    }
    Ok(if valid { Exit::Done } else { Exit::Invalid })
}
