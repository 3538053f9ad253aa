//! `ferry history`: the imports that a registry has seen.

use std::fmt;

use ferry_oci::{Digest, Reference};
use ferry_report::{Exit, Failure, count, next, print, print_json};
use serde::Serialize;

use crate::{
    options::RegistryArgs,
    publish::{Destination, ledger::Ledger, record::Record, survey},
};

#[derive(clap::Args)]
#[group(id = "history")]
#[command(after_help = "Example:\n  ferry history docker://registry.inside/mirror")]
pub struct Args {
    /// The registry and prefix that were imported into
    #[arg(value_name = "docker://HOST/PREFIX")]
    destination: Destination,

    /// List only the imports that carried this manifest, config or layer, such as a pod's imageID
    #[arg(long, value_name = "DIGEST", value_parser = digest_in)]
    image: Option<Digest>,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    registry: RegistryArgs,
}

fn digest_in(text: &str) -> Result<Digest, ferry_oci::DigestError> {
    text.rsplit('@').next().unwrap_or(text).parse()
}

#[derive(Serialize)]
struct Row<'a> {
    import: u32,
    #[serde(flatten)]
    record: &'a Record,
    pruned: bool,
    /// With `--image`: the original names of the images that hold the digest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    matches: Vec<Reference>,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let ledger = Ledger::read(&args.registry.destination()?, &args.destination).await?;
    let mut rows = Vec::new();
    for import in &ledger.imports {
        let mut row = Row { import: import.number, record: &import.record, pruned: import.pruned, matches: Vec::new() };
        if let Some(digest) = args.image {
            let placed = ledger.placed(import, &ledger.papers(import).await?)?;
            let holders = placed.into_iter().filter(|image| survey::parts(image).any(|(_, part)| part == digest));
            row.matches = holders.map(|image| image.reference).collect();
        }
        if args.image.is_none() || !row.matches.is_empty() {
            rows.push(row);
        }
    }
    if let Some(digest) = args.image.filter(|_| rows.is_empty()) {
        return Err(Failure::message(Exit::Failed, format!("no import into `{}` carried {digest}", args.destination)));
    }
    if args.json { print_json(&rows) } else { print(rows.iter().map(Row::to_string).collect::<Vec<_>>().join("\n")) }?;
    next(format_args!("ferry audit docker://{} --key ferry.pub{}", args.destination, args.registry.flags()));
    Ok(Exit::Done)
}

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Record { time, content, origin, images, catalogs, .. } = self.record;
        let from =
            origin.set.as_ref().map_or_else(|| "straight from upstream".to_owned(), |set| format!("from set {set}"));
        writeln!(f, "import {} at {time}, {from}{}", self.import, if self.pruned { " (pruned)" } else { "" })?;
        writeln!(f, "  content  {}, {}", content.short(), count(*images, "image"))?;
        writeln!(f, "  signer   {}", origin.signer.map_or_else(|| "none checked".to_owned(), |key| key.fingerprint()))?;
        writeln!(
            f,
            "  policy   {}",
            origin.policy.map_or_else(|| "none; no publisher was checked".to_owned(), |policy| policy.short())
        )?;
        origin.allowed.iter().try_for_each(|flag| writeln!(f, "  allowed  {flag}"))?;
        for catalog in catalogs {
            let tag = catalog.tag.as_ref().map(|tag| format!(":{tag}")).unwrap_or_default();
            writeln!(f, "  catalog  {}{tag}@{}, {}", catalog.path, catalog.digest, count(catalog.bundles, "bundle"))?;
        }
        self.matches.iter().try_for_each(|image| writeln!(f, "  carried  {image}"))
    }
}
