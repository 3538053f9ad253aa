//! `ferry list`: what a transfer holds.

use std::collections::BTreeSet;
use std::fmt;

use ferry_archive::Transfer;
use ferry_archive::lock::{Chart, Graph, Image, Lock, Release};
use ferry_report::{Exit, Failure, Size, Table, shell_word, write_line};
use ferry_verify::attached;
use serde::Serialize;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry list /media/transfer")]
pub struct Args {
    #[command(flatten)]
    subject: super::Subject,
    /// Print the lock as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Exit, Failure> {
    let next = format!("ferry why IMAGE {}", shell_word(args.subject.path().display()));
    super::show(args.json, &Listing(Transfer::open(args.subject.path())?), &next)
}

struct Listing(Transfer);

impl Serialize for Listing {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.lock.as_ref().serialize(serializer)
    }
}

impl Listing {
    /// Without the manifests, only their number is known.
    fn attached_to(&self, image: &Image) -> String {
        let Some(all) = attached(image, &*self.0.store) else { return image.attachments.len().to_string() };
        let kinds = Vec::from_iter(BTreeSet::from_iter(all.iter().map(|it| &it.kind)).iter().map(ToString::to_string));
        if kinds.is_empty() { "nothing".to_owned() } else { kinds.join(", ") }
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Lock { releases, graph, catalogs, charts, gaps, .. } = &*self.0.lock;
        if !releases.is_empty() {
            let mut table = Table::new(["VERSION", "ARCHITECTURE", "DIGEST", "IMAGES", "SIGNATURES", "WHY"]);
            for Release { version, architecture, digest, images, signatures, reasons, .. } in releases {
                table.row([
                    version,
                    architecture,
                    &digest.short(),
                    &(images.len() + 1),
                    &signatures.len(),
                    &reasons.join("; "),
                ]);
            }
            writeln!(f, "releases\n{table}")?;
        }
        if let Some(Graph { reference, mirrored, .. }) = graph {
            writeln!(f, "graph image {} ({}), built on {reference}\n", mirrored.path, mirrored.digest.short())?;
        }
        for catalog in catalogs {
            let mut table = Table::new(["PACKAGE", "VERSION", "CHANNELS", "WHY"]);
            for bundle in &catalog.bundles {
                table.row([&bundle.package, &bundle.version, &bundle.channels.join(", "), &bundle.reasons.join("; ")]);
            }
            writeln!(f, "catalog {} ({})\n{table}", catalog.reference, catalog.digest.short())?;
        }
        if !charts.is_empty() {
            let mut table = Table::new(["NAME", "VERSION", "DIGEST", "IMAGES"]);
            for Chart { name, version, digest, images, .. } in charts {
                table.row([name, version, &digest.short(), &images.len()]);
            }
            writeln!(f, "charts\n{table}")?;
        }
        for (title, sets) in [("files", &self.0.lock.files), ("manifests", &self.0.lock.manifests)] {
            let mut table = Table::new(["NAME", "DIGEST", "IMAGES", "FROM"]);
            sets.iter().for_each(|set| table.row([&set.name, &set.digest.short(), &set.images.len(), &set.source]));
            if !sets.is_empty() {
                writeln!(f, "{title}\n{table}")?;
            }
        }
        let mut table = Table::new(["DIGEST", "SIZE", "IMAGE", "ATTACHED"]);
        for image in self.0.lock.published_images() {
            table.row([&image.digest.short(), &Size(image.size), &image.reference, &self.attached_to(image)]);
        }
        write!(f, "images\n{table}")?;
        if !gaps.is_empty() {
            writeln!(f, "\nleft out")?;
        }
        gaps.iter().try_for_each(|gap| write_line(f, format_args!("  {}: {}", gap.name, gap.reason)))
    }
}
