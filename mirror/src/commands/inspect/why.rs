//! `ferry why`: from an image back to the line of the config that brought it.

use std::fmt;

use ferry_archive::lock::{Bundle, Gap, Image, Lock, Release};
use ferry_oci::{Digest, Reference};
use ferry_report::{Code, Exit, Failure, Finding, nearest, shell_word, write_line};
use serde::Serialize;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry why quay.io/coreos/etcd ferry.lock")]
pub struct Args {
    /// A reference, a digest, or a part of one
    image: String,
    #[command(flatten)]
    subject: super::Subject,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Exit, Failure> {
    let lock = args.subject.load()?;
    let asked = args.image.trim_start_matches("docker://");
    let answer = answer(&lock, asked);
    if answer.images.is_empty() && answer.left_out.is_empty() {
        let names: Vec<_> = lock.all_images().map(|image| image.reference.to_string()).collect();
        let hint = nearest(asked, names.iter().map(String::as_str))
            .map_or_else(|| "`ferry list` shows those that are".to_owned(), |name| format!("did you mean {name}?"));
        let finding = Finding::error(Code::ImageMissing, format!("{asked} is not among the images")).hint(hint);
        return Err(Failure::new(Exit::Failed, finding));
    }
    super::show(args.json, &answer, &format!("ferry list {}", shell_word(args.subject.path().display())))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer<'a> {
    images: Vec<Explained<'a>>,
    left_out: Vec<&'a Gap>,
}

#[derive(Serialize)]
struct Explained<'a> {
    reference: &'a Reference,
    digest: Digest,
    reasons: &'a [String],
    bundles: Vec<Holder<'a>>,
    releases: Vec<HoldingRelease<'a>>,
}

/// A release that the image is part of, and why that release crosses.
#[derive(Serialize)]
struct HoldingRelease<'a> {
    version: &'a str,
    architecture: &'a str,
    reasons: &'a [String],
}

/// A bundle that needs the image, and why that bundle crosses.
#[derive(Serialize)]
struct Holder<'a> {
    package: &'a str,
    name: &'a str,
    version: &'a str,
    reasons: &'a [String],
}

fn answer<'a>(lock: &'a Lock, asked: &str) -> Answer<'a> {
    let exact = asked.parse::<Reference>().ok();
    // A digest names one image under any host, such as the mirror's in a running pod.
    let is_exact = |image: &&Image| match (&exact, exact.as_ref().and_then(Reference::digest)) {
        (_, Some(digest)) => image.digest == digest,
        (Some(exact), None) => {
            image.reference.name() == exact.name() && exact.tag().is_none_or(|tag| image.reference.tag() == Some(tag))
        }
        (None, None) => false,
    };
    // Only its tag at the destination names a release's component.
    let is_part = |image: &&Image| {
        let place = format!("{}:{}", image.path, image.tag.as_deref().unwrap_or_default());
        format!("{}@{}", image.reference, image.digest).contains(asked)
            || (image.path != image.reference.repository() && place.contains(asked))
    };
    // Its name in a mirror, under any host and prefix.
    let is_mirrored = |image: &&Image| {
        exact.as_ref().filter(|name| name.digest().is_none()).is_some_and(|name| {
            format!("/{}", name.repository()).ends_with(&format!("/{}", image.path))
                && name.tag().is_none_or(|tag| image.tag.as_deref() == Some(tag))
        })
    };
    let tests: [&dyn Fn(&&Image) -> bool; 3] = [&is_exact, &is_part, &is_mirrored];
    let mut matches = tests.into_iter().map(|test| lock.all_images().filter(test).collect::<Vec<_>>());
    let images = matches.find(|images| !images.is_empty()).unwrap_or_default();
    let explain = |image: &'a Image| {
        let needs = |bundle: &&Bundle| {
            bundle.image.digest().iter().chain(bundle.images.values()).any(|digest| *digest == image.digest)
        };
        let holder =
            |Bundle { package, name, version, reasons, .. }: &'a Bundle| Holder { package, name, version, reasons };
        let bundles = lock.catalogs.iter().flat_map(|catalog| &catalog.bundles).filter(needs).map(holder).collect();
        let holds = |release: &&Release| release.digest == image.digest || release.images.contains(&image.digest);
        let holder = |Release { version, architecture, reasons, .. }: &'a Release| HoldingRelease {
            version,
            architecture,
            reasons,
        };
        let releases = lock.releases.iter().filter(holds).map(holder).collect();
        Explained { reference: &image.reference, digest: image.digest, reasons: &image.reasons, bundles, releases }
    };
    Answer {
        images: images.into_iter().map(explain).collect(),
        left_out: lock.gaps.iter().filter(|gap| gap.name.contains(asked)).collect(),
    }
}

impl fmt::Display for Answer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Explained { reference, digest, reasons, bundles, releases } in &self.images {
            writeln!(f, "{}", reference.with_digest(*digest))?;
            reasons.iter().try_for_each(|reason| write_line(f, format_args!("  {reason}")))?;
            for Holder { package, version, reasons, .. } in bundles {
                write_line(f, format_args!("  {package} {version}: {}", reasons.join("; ")))?;
            }
            for HoldingRelease { version, architecture, reasons } in releases {
                write_line(f, format_args!("  release {version} ({architecture}): {}", reasons.join("; ")))?;
            }
        }
        self.left_out.iter().try_for_each(|gap| write_line(f, format_args!("{} is left out: {}", gap.name, gap.reason)))
    }
}
