//! `ferry rewrite`: points the images in manifests at the mirror.

use std::collections::HashMap;
use std::io::{IsTerminal, Read};

use ferry_olm::images::{Found, Role, manifests};
use ferry_olm::yaml;
use ferry_registry::blocking;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, Size, count, emit, print_data};
use ferry_site::{Destination, lookup};

use crate::options::RegistryArgs;
use crate::publish;

const UNREADABLE: &str = "cannot read the manifests on standard input";
const EXAMPLES: &str = "\
Examples:
  ferry rewrite docker://registry.inside/mirror < app.yaml | kubectl apply -f -
  helm template app CHART | ferry rewrite docker://registry.inside/mirror";

#[derive(clap::Args)]
#[group(id = "rewrite")]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The registry and prefix that were imported into, under the name by which clusters reach it
    #[arg(value_name = "docker://HOST/PREFIX")]
    destination: Destination,
    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let client = args.registry.destination()?;
    let input = blocking(read_input).await?;
    let text = yaml::decode(&input).or_fail(Exit::Usage, UNREADABLE)?;
    let images = manifests::find(&yaml::parse_all(text.as_bytes()).or_fail(Exit::Usage, UNREADABLE)?);

    let site = publish::existing_site(&client, &args.destination).await?;
    let pinned = lookup::pin(&site, &Vec::from_iter(images.found.iter().map(|image| &image.reference))).await?;
    let (mut targets, mut lacking) = (HashMap::new(), Vec::new());
    for (image, here) in images.found.iter().zip(pinned) {
        match here {
            Some(here) => _ = targets.insert(image.spelling.clone(), here),
            None => lacking.extend((!image.is_only_shown()).then_some(image)),
        }
    }
    let mut findings = images.findings;
    findings.retain(|finding| finding.code != Code::ImageAssembled);
    findings.extend(missing(&lacking, &args.destination));
    emit(&Failure::if_errors(Exit::Invalid, findings)?);
    print_data(manifests::rewrite(&text, &targets).or_fail(Exit::Usage, UNREADABLE)?.as_bytes())?;
    Ok(Exit::Done)
}

fn read_input() -> Result<Vec<u8>, Failure> {
    let (stdin, mut input) = (std::io::stdin(), Vec::new());
    if stdin.is_terminal() {
        let failure = Failure::message(Exit::Usage, "`ferry rewrite` reads manifests from standard input");
        return Err(failure.hint("end the command with `< FILE`, or pipe them into it"));
    }
    if stdin.take(manifests::MAX_BYTES + 1).read_to_end(&mut input).or_fail(Exit::Usage, UNREADABLE)? as u64
        > manifests::MAX_BYTES
    {
        return Err(Failure::message(
            Exit::Usage,
            format!("{UNREADABLE}: they are over {}", Size(manifests::MAX_BYTES)),
        ));
    }
    Ok(input)
}

/// An error for the images of containers, and a warning for the others.
fn missing(lacking: &[&Found], destination: &Destination) -> Vec<Finding> {
    let (containers, others): (Vec<_>, Vec<_>) = lacking.iter().partition(|image| image.role == Role::Container);
    let list = |finding: Finding, images: &[&Found]| {
        let line = |image: &&Found| {
            image
                .places
                .first()
                .map_or_else(|| image.spelling.clone(), |place| format!("{}, in {place}", image.spelling))
        };
        (!images.is_empty()).then(|| finding.some_causes(images.iter().map(line), usize::MAX))
    };
    let error = format!("`{destination}` lacks {} that containers run", count(containers.len(), "image"));
    let error = Finding::error(Code::ImageMissing, error)
        .hint("list the manifests or the chart in the config, with the values that you use here, and mirror again");
    let warning =
        Finding::warning(Code::ImageLeftOut, "some settings name images that the mirror lacks, and stay as they are");
    list(warning, &others).into_iter().chain(list(error, &containers)).collect()
}
