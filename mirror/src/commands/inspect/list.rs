//! `ferry list`: what a transfer holds.

use std::fmt;

use ferry_archive::lock::Lock;
use ferry_report::{Exit, Failure, Size};
use serde::Serialize;

use crate::table::Table;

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
    super::show(args.json, &Listing(args.subject.load()?))
}

#[derive(Serialize)]
struct Listing(Lock);

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Lock { catalogs, images, gaps, .. } = &self.0;
        for catalog in catalogs {
            let mut table = Table::new(["PACKAGE", "VERSION", "CHANNELS", "WHY"]);
            for bundle in &catalog.bundles {
                table.row([&bundle.package, &bundle.version, &bundle.channels.join(", "), &bundle.reasons.join("; ")]);
            }
            writeln!(f, "catalog {} ({})\n{table}", catalog.reference, catalog.digest.short())?;
        }
        let mut table = Table::new(["DIGEST", "SIZE", "ATTACHED", "IMAGE"]);
        for image in images {
            table.row([&image.digest.short(), &Size(image.size), &image.attachments.len(), &image.reference]);
        }
        write!(f, "images\n{table}")?;
        if !gaps.is_empty() {
            writeln!(f, "\nleft out")?;
        }
        gaps.iter().try_for_each(|gap| writeln!(f, "  {}: {}", gap.name, gap.reason))
    }
}
