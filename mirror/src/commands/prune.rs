//! `ferry prune`: deletes what ferry imported and nothing needs any more.

use ferry_report::{Code, Exit, Failure, Finding, Size, count, emit, next, note, print_json, print_lines, shell_word};
use ferry_site::prune::{Kept, Pruned, prune};

use crate::{keep::KeepArgs, options::RegistryArgs, publish};

const EXAMPLES: &str = "\
Examples:
  ferry prune docker://registry.inside/mirror --keep east.txt west.txt --yes
  ferry prune docker://registry.inside/mirror --keep east.txt --retire redhat-operator-index-v4-18";

#[derive(clap::Args)]
#[group(id = "prune")]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    site: KeepArgs,

    /// No cluster pulls from this registry, so there is no list to give
    #[arg(long, conflicts_with = "keep")]
    no_clusters: bool,

    /// End a stream, or a catalog given as PATH:TAG or by its Catalog's name; can be repeated
    #[arg(long, value_name = "STREAM|CATALOG")]
    retire: Vec<String>,

    /// Delete; without this, only show what would go
    #[arg(long)]
    yes: bool,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let (destination, keep) = (args.site.destination()?, args.site.load().await?);
    if keep.is_empty() && !args.no_clusters {
        let finding = Finding::error(Code::KeepMissing, "prune needs to know what your clusters use").hint(
            "run `ferry-installer status --images > NAME.txt` on each cluster, and give the files with --keep; if no \
             cluster pulls from this registry, pass --no-clusters",
        );
        return Err(Failure::new(Exit::Usage, finding));
    }
    let mut site = publish::existing_site(&args.registry.destination()?, &destination).await?;
    let pruned = prune(&mut site, &keep, &args.retire, args.yes).await?;
    emit(&pruned.warnings);
    if args.json { print_json(&pruned) } else { print_lines(lines(&pruned)) }?;

    if site.ledger.imports.iter().filter(|import| !import.record.catalogs.is_empty()).count() > 1 {
        note("the operator versions that a catalog offers stay; `ferry mirror --keep-versions N` lets old ones go");
    }
    let registry = format!("docker://{destination}{}", args.registry.flags());
    let clusters = if args.no_clusters { " --no-clusters".to_owned() } else { args.site.flags() };
    let retire: String = args.retire.iter().map(|name| format!(" --retire {}", shell_word(name))).collect();
    if args.yes && !pruned.retired.is_empty() {
        next(format_args!("ferry resources {registry}"));
    }
    match () {
        () if pruned.manifests == 0 && (args.yes || pruned.retired.is_empty()) => {
            next(format_args!("ferry history {registry}"))
        }
        () if args.yes => next("run the registry's garbage collection, which frees the space"),
        () => next(format_args!("ferry prune {registry}{clusters}{retire} --yes")),
    }
    Ok(Exit::Done)
}

fn lines(pruned: &Pruned) -> Vec<String> {
    let (delete, retire) = if pruned.deleted { ("deleted", "retired") } else { ("would delete", "would retire") };
    let kept = |Kept { import, why, images, bytes }: &Kept| match (import, images.first()) {
        (None, Some(image)) => format!("keeping {image} ({}): {why}", Size(*bytes)),
        _ => format!(
            "keeping import {} ({}, {}): {why}",
            import.unwrap_or(0),
            count(images.len(), "image"),
            Size(*bytes)
        ),
    };
    let mut lines: Vec<_> = pruned.images.iter().map(|image| format!("{delete} {image}")).collect();
    lines.extend(pruned.spared.iter().map(|image| format!("leaving {image}: a tag that is not ferry's leads to it")));
    lines.extend(pruned.kept.iter().map(kept));
    lines.extend(pruned.retired.iter().map(|what| format!("{retire} {what}")));
    let (images, manifests) = (count(pruned.images.len(), "image"), count(pruned.manifests, "manifest"));
    lines.push(match pruned.manifests {
        0 => "nothing to prune".to_owned(),
        _ if pruned.warnings.iter().any(|warning| warning.code == Code::NotDeleted) => {
            format!("{delete} {images} ({manifests}), but the registry keeps some of that")
        }
        _ => format!(
            "{delete} {images} ({manifests}); the registry's garbage collection can then free {}",
            Size(pruned.bytes)
        ),
    });
    lines
}
