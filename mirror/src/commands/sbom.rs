//! `ferry sbom`: writes out the SBOMs that have crossed.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use ferry_archive::{Archive, Transfer};
use ferry_oci::{Descriptor, Digest, Overlay, Reference, Store};
use ferry_registry::{Blob, Source, blocking};
use ferry_report::{
    Code, Exit, Failure, Finding, OrFail, count, emit, error_line, local_path, next, print_json, print_lines,
    shell_word,
};
use ferry_site::{Destination, export};
use ferry_trust::{AttachmentKind, MAX_SBOM, SbomFormat, sbom_in};
use ferry_verify::{attached, has_software};
use futures::TryStreamExt;
use serde::Serialize;

use crate::options::RegistryArgs;
use crate::publish;

const INDEX: &str = "index.json";
const EXAMPLES: &str = "\
Examples:
  ferry sbom /media/march /media/april --out sboms
  ferry sbom docker://registry.inside/mirror --out sboms";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Folders with an archive and its deltas, or the registry and prefix that were imported into
    #[arg(value_name = "DIR | docker://HOST/PREFIX", required = true)]
    places: Vec<String>,
    /// A new or empty folder to write them to, with their index
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Print the index as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    registry: RegistryArgs,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Index {
    images: Vec<Described>,
    /// Bundles and charts hold no software, and are not listed.
    without_sbom: Vec<Described>,
}

#[derive(Serialize)]
struct Described {
    image: Reference,
    digest: Digest,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sboms: Vec<Sbom>,
}

#[derive(Serialize)]
struct Sbom {
    file: String,
    format: SbomFormat,
    /// The image, or the one of its platforms that it describes.
    subject: Option<Digest>,
}

/// A transfer, and where its layers are if its store lacks them.
type Content = (Transfer, Option<Arc<dyn Source>>);

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let contents = open(&args).await?;
    let cannot_write = format!("cannot write to `{}`", args.out.display());
    fs::create_dir_all(&args.out).or_fail(Exit::Failed, &cannot_write)?;
    if fs::read_dir(&args.out).or_fail(Exit::Failed, &cannot_write)?.next().is_some() {
        return Err(Failure::message(Exit::Usage, format!("`{}` is not empty; give a new folder", args.out.display())));
    }
    // A delta leaves out a large SBOM that an earlier archive has.
    let store: Arc<dyn Store> = Arc::new(Overlay(contents.iter().map(|(it, _)| it.store.clone()).collect()));
    let (mut index, mut seen, mut files, mut unread) = (Index::default(), BTreeSet::new(), BTreeMap::new(), Vec::new());
    for (Transfer { lock, .. }, layers) in contents.iter().rev() {
        for image in lock.images.iter().filter(|image| seen.insert((image.reference.to_string(), image.digest))) {
            let (own, lock, store_) = (image.clone(), lock.clone(), store.clone());
            let (found, has_software) =
                blocking(move || (attached(&own, &*store_), has_software(&lock, &own, &*store_))).await;
            let mut described = Described { image: image.reference.clone(), digest: image.digest, sboms: Vec::new() };
            unread.extend(found.is_none().then(|| format!("{}: its manifests cannot be read", image.reference)));
            for it in found.into_iter().flatten() {
                let AttachmentKind::Sbom(format) = it.kind else { continue };
                if let Entry::Vacant(free) = files.entry(it.layer.digest) {
                    let document = match read(&store, layers.as_deref(), &it.layer).await {
                        Ok(document) => document,
                        Err(why) => {
                            unread.push(format!("{}: {why}", image.reference));
                            continue;
                        }
                    };
                    let file = file_name(&document, format);
                    ferry_report::replace_file(&args.out.join(&file), &document)
                        .or_fail(Exit::Failed, &cannot_write)?;
                    free.insert(file);
                }
                described.sboms.extend(files.get(&it.layer.digest).map(|file| Sbom {
                    file: file.clone(),
                    format,
                    subject: it.subject,
                }));
            }
            match described.sboms.is_empty() {
                false => index.images.push(described),
                true => index.without_sbom.extend(has_software.then_some(described)),
            }
        }
    }
    [&mut index.images, &mut index.without_sbom]
        .into_iter()
        .for_each(|all| all.sort_by_key(|it| (it.image.to_string(), it.digest)));
    let path = args.out.join(INDEX);
    let written = serde_json::to_vec_pretty(&index).or_fail(Exit::Failed, &cannot_write)?;
    ferry_report::replace_file(&path, &written).or_fail(Exit::Failed, &cannot_write)?;
    if args.json {
        print_json(&index)?;
    } else {
        let lacking = index.without_sbom.iter().map(|it| format!("no SBOM: {}", it.image.with_digest(it.digest)));
        let written = count(BTreeSet::from_iter(files.values()).len(), "SBOM");
        let (with, without) = (count(index.images.len(), "image"), index.without_sbom.len());
        print_lines(
            lacking.chain([format!("wrote {written} for {with} to {}; {without} have none", args.out.display())]),
        )?;
    }
    if unread.is_empty() {
        next(format_args!("cat {}", shell_word(path.display())));
        return Ok(Exit::Done);
    }
    let finding = Finding::warning(Code::ContentUnreadable, "some SBOMs cannot be read").some_causes(unread, 20);
    emit([&finding.hint("for a delta, give the folders of the earlier archives too")]);
    Ok(Exit::Partial)
}

async fn open(args: &Args) -> Result<Vec<Content>, Failure> {
    match &args.places[..] {
        [only] if only.starts_with("docker://") => {
            let destination: Destination =
                only.parse().map_err(|fault: String| Failure::message(Exit::Usage, fault))?;
            let (site, mut contents) =
                (publish::existing_site(&args.registry.source()?, &destination).await?, Vec::new());
            for at in export::current(&site, None).await? {
                contents.extend(export::transfer(&site, at).await?.map(|it| (it.content, Some(it.layers))));
            }
            Ok(contents)
        }
        places if places.iter().any(|place| place.starts_with("docker://")) => {
            Err(Failure::message(Exit::Usage, "give either folders or one registry"))
        }
        places => {
            let mut archives = Archive::open_all(&Vec::from_iter(places.iter().map(local_path)))?;
            archives.sort_by_key(|archive| archive.lock().stream.number);
            Ok(archives.into_iter().map(|archive| (Arc::new(archive).into(), None)).collect())
        }
    }
}

async fn read(store: &Arc<dyn Store>, layers: Option<&dyn Source>, layer: &Descriptor) -> Result<Vec<u8>, String> {
    if layer.size > MAX_SBOM {
        return Err(format!("its SBOM is over the limit of {}", ferry_report::Size(MAX_SBOM)));
    }
    let (store, digest, size) = (store.clone(), layer.digest, layer.size);
    let content = match (blocking(move || store.bytes(&digest, size)).await, layers) {
        (Ok(content), _) => content.to_vec(),
        (Err(error), None) => return Err(error_line(&error)),
        (Err(_), Some(layers)) => {
            let blob = Blob { digest, size, sources: Vec::new(), destinations: Vec::new() };
            let (mut parts, mut content) =
                (layers.open(&blob, 0).await.map_err(|error| error_line(&error))?, Vec::new());
            while let Some(part) =
                parts.try_next().await.map_err(|error| error_line(&error))?.filter(|_| content.len() as u64 <= size)
            {
                content.extend_from_slice(&part);
            }
            if !digest.matches(&content) {
                return Err(format!("the registry gives other bytes for {digest}"));
            }
            content
        }
    };
    sbom_in(layer, &content)
}

/// By content, so that no name from a transfer becomes a path.
fn file_name(document: &[u8], format: SbomFormat) -> String {
    let syntax = match document.trim_ascii_start().first() {
        Some(b'{') => ".json",
        Some(b'<') => ".xml",
        _ => "",
    };
    let format = match format {
        SbomFormat::Spdx => "spdx",
        SbomFormat::CycloneDx => "cdx",
        SbomFormat::Syft => "syft",
    };
    format!("{}.{format}{syntax}", Digest::of(document).as_tag())
}
