//! `ferry catalog validate`.

use ferry_olm::catalog::{Fault, Keep};
use ferry_report::{Exit, Failure, count, emit, next, print, print_json};
use serde_json::json;

use super::source::CatalogArg;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry catalog validate ./catalog")]
pub struct Args {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    source: CatalogArg,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let catalog = args.source.load(Keep::Nothing).await?;
    let (packages, bundles) = (catalog.packages.len(), catalog.bundles().count());
    let channels = catalog.packages.values().map(|package| package.channels.len()).sum();
    if args.json {
        let describe = |fault: &Fault| {
            let mut finding = json!(fault.finding());
            finding["file"] = json!(fault.location.file);
            finding["line"] = json!(fault.location.line);
            finding["package"] = json!(fault.package);
            finding
        };
        let findings: Vec<_> = catalog.faults.iter().map(describe).collect();
        let valid = catalog.is_valid();
        print_json(
            &json!({"valid": valid, "packages": packages, "channels": channels, "bundles": bundles, "findings": findings}),
        )?;
    } else {
        emit(&catalog.faults.iter().map(Fault::finding).collect::<Vec<_>>());
        let content = [count(packages, "package"), count(channels, "channel"), count(bundles, "bundle")].join(", ");
        print(match catalog.faults.iter().filter(|fault| fault.is_error()).count() {
            0 => format!("{} is valid: {content}", args.source.name()),
            errors => format!("{} is not valid: {} in {content}", args.source.name(), count(errors, "error")),
        })?;
    }
    if !catalog.is_valid() {
        return Ok(Exit::Invalid);
    }
    next(args.source.how_to_mirror("PACKAGE"));
    Ok(Exit::Done)
}
