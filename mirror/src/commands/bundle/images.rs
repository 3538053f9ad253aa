//! `ferry bundle images`.

use ferry_olm::images::{self, Found, Role};
use ferry_report::{Exit, Failure, emit, print, print_json, printable, some_of};

use super::source::Location;
use crate::options::RegistryArgs;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry bundle images ./bundle")]
pub struct Args {
    /// A folder with manifests/ and metadata/, or docker://IMAGE
    bundle: Location,
    /// Leave out strings that only look like images
    #[arg(long)]
    declared_only: bool,
    /// Print the result as JSON, with every place
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let bundle = super::source::read(&args.bundle, &args.registry).await?;
    let mut images = images::find(&bundle);
    images.found.retain(|image| image.role.is_declared() || !args.declared_only);
    images.found.sort_by_key(|image| image.role);
    emit(bundle.warnings.iter().chain(&images.findings));
    if args.json { print_json(&images.found) } else { print(images.found.iter().map(line).collect::<String>()) }?;
    if images.findings.iter().any(|finding| finding.is_error()) {
        return Ok(Exit::Invalid);
    }
    ferry_report::next(args.bundle.how_to_render(&args.registry));
    Ok(Exit::Done)
}

/// Separated by tabs, so that `cut -f1` gives the images.
fn line(image: &Found) -> String {
    let role = match image.role {
        Role::Container => "container",
        Role::RelatedImage => "relatedImage",
        Role::Variable => "variable",
        Role::Candidate => "candidate",
    };
    let place = some_of(&image.places, 1);
    format!("{}\t{role}\t{place}\n", printable(&image.spelling))
}
