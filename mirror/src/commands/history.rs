//! `ferry history`: the imports that a registry has seen.

use std::fmt;

use ferry_oci::{Digest, Reference};
use ferry_report::{Exit, Failure, count, next, print, print_json, write_line};
use ferry_site::{Destination, Record, queries};
use serde::Serialize;

use crate::{options::RegistryArgs, publish};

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
    stream: &'a str,
    /// It is the newest of its stream.
    current: bool,
    pruned: bool,
    unfinished: bool,
    /// Its stream was ended with it.
    retired: bool,
    /// With `--image`: the original names of the images that hold the digest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    matches: Vec<Reference>,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let site = publish::existing_site(&args.registry.destination()?, &args.destination).await?;
    let (mut rows, heads) = (Vec::new(), site.heads());
    for (at, import) in site.ledger.imports.iter().enumerate() {
        let matches = match args.image {
            Some(digest) => queries::holders(&site.ledger, import, digest).await?,
            None => Vec::new(),
        };
        let row = Row {
            import: import.number,
            record: &import.record,
            stream: site.stream_of(at),
            current: heads.contains(&at),
            pruned: import.pruned,
            unfinished: import.unfinished,
            retired: site.is_retired(at),
            matches,
        };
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
        let states = [(self.unfinished, " (unfinished)"), (self.retired, " (retired)"), (self.pruned, " (pruned)")];
        let states: String = states.into_iter().filter_map(|(holds, state)| holds.then_some(state)).collect();
        write_line(f, format_args!("import {} at {time}, {from}{states}", self.import))?;
        write_line(f, format_args!("  stream   {}{}", self.stream, if self.current { ", its newest" } else { "" }))?;
        writeln!(f, "  content  {}, {}", content.short(), count(*images, "image"))?;
        writeln!(f, "  signer   {}", origin.signer.map_or_else(|| "none checked".to_owned(), |key| key.fingerprint()))?;
        writeln!(
            f,
            "  policy   {}",
            origin.policy.map_or_else(|| "none; no publisher was checked".to_owned(), |policy| policy.short())
        )?;
        origin.allowed.iter().try_for_each(|flag| write_line(f, format_args!("  allowed  {flag}")))?;
        for catalog in catalogs {
            let bundles = count(catalog.bundles, "bundle");
            write_line(f, format_args!("  catalog  {}@{}, {bundles}", catalog.place(), catalog.digest))?;
        }
        self.matches.iter().try_for_each(|image| writeln!(f, "  carried  {image}"))
    }
}
