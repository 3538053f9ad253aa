//! `ferry catalog build`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use ferry_oci::Reference;
use ferry_olm::author::{self, Entry, Template};
use ferry_olm::catalog::{Catalog, Keep};
use ferry_olm::facts::BundleFacts;
use ferry_registry::Client;
use ferry_report::{Code, Exit, Failure, Finding, OrFail};
use ferry_report::{count, emit, next, note, print, print_json, read_text, shell_word, some_of};
use futures::{StreamExt, stream};
use serde_json::json;

use super::source::CatalogArg;
use crate::commands::bundle::build::{existing, occupied, push, tagged};
use crate::commands::bundle::source::{Location, fetch};
use crate::options::RegistryArgs;

/// Each bundle that is being read is held in memory.
const BUNDLES_AT_ONCE: usize = 4;

const EXAMPLES: &str = "\
Examples:
  ferry catalog build docker://quay.io/acme/bundle:1.0.0 --out docker://quay.io/acme/catalog:v1
  ferry catalog build docker://quay.io/acme/bundle:1.1.0 --from ./catalog --out ./catalog";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Bundle images as docker://IMAGE, and files with opm's basic or semver template
    #[arg(value_name = "INPUT", required_unless_present = "from")]
    inputs: Vec<Location>,
    /// Where the catalog goes: a folder, or docker://IMAGE
    #[arg(long, short)]
    out: Location,
    /// A catalog to add to: a folder, a file or docker://IMAGE; it may be the same as --out
    #[arg(long, value_name = "SOURCE")]
    from: Option<String>,
    /// Put the bundles into this channel, not those that they name; can be repeated
    #[arg(long)]
    channel: Vec<String>,
    /// Replace the image at --out even if it holds something that the new catalog lacks
    #[arg(long)]
    force: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    if args.force && matches!(args.out, Location::Path(_)) {
        return Err(Failure::message(Exit::Usage, "--force replaces only an image").hint("empty the folder yourself"));
    }
    let base = match &args.from {
        Some(source) => CatalogArg::new(source, &args.registry).load(spool()?).await?,
        None => Catalog::default(),
    };
    let mut seen = contents(&base);
    let catalog = assemble(&args, base).await?;
    let kept = contents(&catalog);
    if !seen.is_subset(&kept) {
        let finding = Finding::warning(Code::PackageReplaced, "a template replaces a package that had more");
        emit([&finding.cause(format!("it drops {}", some_of(seen.difference(&kept), 8)))]);
    }
    seen.extend(kept);
    let (packages, bundles) = (catalog.packages.len(), catalog.bundles().count());
    let scheme = if matches!(args.out, Location::Image(_)) { "docker://" } else { "" };
    let written = match args.out {
        Location::Image(image) => {
            let (image, client) = (tagged(&image, "latest")?, args.registry.destination()?);
            let from = args.from.as_deref().and_then(|from| from.strip_prefix("docker://")?.parse().ok());
            if !args.force && from.map(Reference::or_latest).as_ref() != Some(&image) {
                check_nothing_is_lost(&client, &image, &args.registry, &seen).await?;
            }
            push(&client, &image, move |store| author::catalog_image(&catalog, store)).await?.to_string()
        }
        Location::Path(folder) => {
            let shown = folder.display().to_string();
            let from = args.from.map(ferry_report::local_path);
            ferry_registry::blocking(move || write_folder(&catalog, &folder, from.as_deref())).await?;
            shown
        }
    };
    note(format_args!("the catalog has {} of {}", count(bundles, "bundle"), count(packages, "package")));
    if args.json {
        print_json(&json!({"catalog": written, "packages": packages, "bundles": bundles}))
    } else {
        print(&written)
    }?;
    let flags = args.registry.flags_to_read_back();
    next(format_args!("ferry catalog list {}{flags}", shell_word(format_args!("{scheme}{written}"))));
    Ok(Exit::Done)
}

fn spool() -> Result<Keep, Failure> {
    Ok(Keep::InFile(tempfile::tempfile().or_fail(Exit::Failed, "cannot make a temporary file")?))
}

/// A name for each part of a catalog. Packages come first.
fn contents(catalog: &Catalog) -> BTreeSet<String> {
    let mut parts = BTreeSet::from_iter((!catalog.others.is_empty()).then(|| "the blobs of no package".to_owned()));
    for (name, package) in &catalog.packages {
        parts.insert(format!("`{name}`"));
        for channel in package.channels.values() {
            let entries = channel.entries.iter();
            parts.extend(entries.map(|entry| format!("bundle `{}` in `{name}:{}`", entry.name, channel.name)));
        }
        let deprecations = &package.deprecations;
        let deprecated = deprecations.channels.keys().chain(deprecations.bundles.keys());
        let deprecated = deprecated.chain(deprecations.package.as_ref().map(|_| name));
        parts.extend(deprecated.map(|what| format!("the deprecation of `{what}` in `{name}`")));
        parts.extend((!package.others.is_empty()).then(|| format!("the blobs of other schemas in `{name}`")));
    }
    parts
}

/// Refuses an image that holds anything but what was `seen`: the new catalog, and the one that it was made from.
async fn check_nothing_is_lost(
    client: &Client,
    image: &Reference,
    registry: &RegistryArgs,
    seen: &BTreeSet<String>,
) -> Result<(), Failure> {
    let Some(existing) = existing(client, image).await? else { return Ok(()) };
    let source = CatalogArg::new(&format!("docker://{existing}"), registry);
    let held = match source.load_with(|| Ok(client.clone()), spool()?).await {
        Ok(held) if held.is_valid() => contents(&held),
        Ok(_) | Err(Failure { exit: Exit::Invalid, .. }) => return Err(occupied(image, "it is no valid catalog")),
        Err(failure) => return Err(failure),
    };
    if held.is_subset(seen) {
        return Ok(());
    }
    let failure = occupied(image, format!("the new catalog lacks {}", some_of(held.difference(seen), 8)));
    Err(failure.hint(format!("add to it with --from docker://{image}, or replace it with --force")))
}

async fn assemble(args: &Args, base: Catalog) -> Result<Catalog, Failure> {
    let (mut templates, mut bundles) = (Vec::new(), Vec::new());
    for input in &args.inputs {
        match input {
            Location::Path(path) => templates.push(template(path)?),
            Location::Image(image) => bundles.push(image.to_string()),
        }
    }
    if bundles.is_empty() && !args.channel.is_empty() {
        return Err(Failure::message(Exit::Usage, "--channel is for bundle images; a template names its own channels"));
    }
    let images = templates.iter().flat_map(Template::images).map(str::to_owned).chain(bundles.iter().cloned());
    let entries = entries(&args.registry.source()?, images.collect()).await?;
    let mut blobs = Vec::new();
    for template in &templates {
        blobs.extend(template.expand(&entries).map_err(|finding| Failure::new(Exit::Invalid, finding))?);
    }
    let mut added: Vec<_> = bundles.iter().filter_map(|image| entries.get(image).cloned()).collect();
    if !args.channel.is_empty() {
        added.iter_mut().for_each(|entry| entry.channels.clone_from(&args.channel));
    }
    let catalog = ferry_registry::blocking(move || author::extend(base, &blobs, added)).await;
    let catalog = catalog.map_err(|findings| Failure { exit: Exit::Invalid, findings })?;
    emit(&catalog.faults.iter().map(|fault| fault.finding()).collect::<Vec<_>>());
    Ok(catalog)
}

fn template(path: &Path) -> Result<Template, Failure> {
    if path.is_dir() {
        return Err(Failure::message(
            Exit::Usage,
            format!("`{}` is a folder, and a catalog lists images", path.display()),
        )
        .hint("push a bundle folder with `ferry bundle build`; name a catalog folder with --from"));
    }
    let what = format!("cannot use the template `{}`", path.display());
    Template::parse(&read_text(path).or_fail(Exit::Usage, &what)?)
        .map_err(|finding| Failure::new(Exit::Usage, finding.under(what)))
}

/// Reads every bundle, and reports all that cannot be listed at once.
async fn entries(client: &Client, images: BTreeSet<String>) -> Result<BTreeMap<String, Entry>, Failure> {
    let mut read =
        stream::iter(images).map(async |image| (entry(client, &image).await, image)).buffered(BUNDLES_AT_ONCE);
    let (mut entries, mut failed) = (BTreeMap::new(), None);
    while let Some((entry, image)) = read.next().await {
        match entry {
            Ok(entry) => drop(entries.insert(image, entry)),
            Err(Failure { exit, findings }) => {
                let errors = findings.into_iter().filter(Finding::is_error);
                let all = failed.get_or_insert(Failure { exit, findings: Vec::new() });
                all.findings.extend(errors.map(|finding| finding.under(format!("cannot list the bundle `{image}`"))));
            }
        }
    }
    failed.map_or(Ok(entries), Err)
}

async fn entry(client: &Client, image: &str) -> Result<Entry, Failure> {
    let reference: Reference = image.parse().or_fail(Exit::Usage, "it is not an image name")?;
    let (bundle, digest) = fetch(client, &reference).await?;
    let pinned = reference.bare().with_digest(digest).to_string();
    let listed = ferry_registry::blocking(move || match BundleFacts::of(&bundle).faults {
        faults if faults.is_empty() => Entry::of(&bundle, &pinned),
        faults => Err(faults),
    });
    listed.await.map_err(|findings| Failure { exit: Exit::Invalid, findings })
}

/// Writes every file aside before any takes its place. A folder that has content is written only if that content was
/// read as `from`, and is laid out as it will be written, so that nothing is lost or listed twice.
fn write_folder(catalog: &Catalog, folder: &Path, from: Option<&Path>) -> Result<(), Failure> {
    let what = format!("cannot write the catalog to `{}`", folder.display());
    fs::create_dir_all(folder).or_fail(Exit::Failed, &what)?;
    let is_source = from.and_then(|from| from.canonicalize().ok()) == folder.canonicalize().ok();
    for file in files_below(folder).or_fail(Exit::Failed, &what)? {
        let package = file.parent().and_then(|parent| parent.strip_prefix(folder).ok()?.to_str());
        let is_ours = file == folder.join("others.json")
            || (file.ends_with("catalog.json") && package.is_some_and(|name| catalog.packages.contains_key(name)));
        if !(is_source && is_ours) {
            let hint = if is_source {
                "give another --out: ferry writes PACKAGE/catalog.json"
            } else {
                "give an empty folder, or add to this one with --from"
            };
            return Err(Failure::message(Exit::Usage, format!("{what}: it holds `{}`", file.display())).hint(hint));
        }
    }
    let write = || -> io::Result<()> {
        let staging = tempfile::tempdir_in(folder)?;
        let mut staged = Vec::new();
        catalog.write_files(|path, _, content| {
            let aside = staging.path().join(staged.len().to_string());
            io::copy(content, &mut File::create(&aside)?)?;
            staged.push((aside, folder.join(path)));
            Ok(())
        })?;
        staged.iter().try_for_each(|(aside, path)| {
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::rename(aside, path))
        })
    };
    write().or_fail(Exit::Failed, &what)
}

/// Less hidden ones, such as `.git` and `.indexignore`.
fn files_below(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            _ if entry.file_name().as_encoded_bytes().starts_with(b".") => {}
            true => files.extend(files_below(&entry.path())?),
            false => files.push(entry.path()),
        }
    }
    Ok(files)
}
