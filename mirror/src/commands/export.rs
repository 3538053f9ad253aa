//! `ferry export`: from a registry to an archive or to another registry, with no upstream.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferry_archive::lock::Tool;
use ferry_archive::{OriginalLock, SET_FOLDER};
use ferry_oci::{MemoryStore, Overlay};
use ferry_registry::Client;
use ferry_report::{
    Code, Exit, Failure, Finding, Size, count, emit, next, note, print, print_json, print_lines, shell_word,
};
use ferry_site::audit::{Checks, audit};
use ferry_site::export::{self, Exported};
use ferry_site::import::mend;
use ferry_site::resources::Audience;
use ferry_site::{Destination, Origin, SignedLock, Site};
use ferry_trust::SigningKey;
use ferry_volumes::{Delta, Download, Outcome};
use serde_json::json;

use super::mirror::{Target, parse_volume_size};
use super::next_steps;
use crate::options::RegistryArgs;
use crate::progress::Terminal;
use crate::publish::{self, Published, Publishing};

const EXAMPLES: &str = "\
Examples:
  ferry export docker://registry.inside/mirror file://backup
  ferry export docker://registry.inside/mirror docker://new.inside/mirror";

#[derive(clap::Args)]
#[group(id = "export")]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The registry and prefix that were imported into; the --src- flags apply to it
    #[arg(value_name = "docker://HOST/PREFIX")]
    source: Destination,

    /// file://DIR for an archive, or docker://HOST/PREFIX for a registry
    destination: Target,

    /// Export only this stream
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,

    /// Sign with this key too; needed only where an admin has removed a part of a transfer
    #[arg(long, value_name = "KEY")]
    sign_key: Option<PathBuf>,

    /// No volume is larger [default: 4GB, which fits FAT32]
    #[arg(long, value_name = "SIZE", value_parser = parse_volume_size)]
    volume_size: Option<u64>,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten, next_help_heading = "To a registry")]
    publishing: Publishing,

    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let Publishing { allow_removal, max_nested_paths, .. } = args.publishing;
    let slip = match &args.destination {
        Target::Folder(_) if allow_removal || max_nested_paths.is_some() => {
            Some("--allow-removal and --max-nested-paths apply to a registry; give them to `ferry import`")
        }
        Target::Registry(_) if args.volume_size.is_some() => Some("--volume-size applies to an archive"),
        Target::Registry(target) if *target == args.source => Some("a registry cannot be exported to itself"),
        _ => None,
    };
    if let Some(slip) = slip {
        return Err(Failure::message(Exit::Usage, slip));
    }
    let key = args.sign_key.as_deref().map(SigningKey::load).transpose()?;
    let site = publish::existing_site(&args.registry.source()?, &args.source).await?;
    match &args.destination {
        Target::Folder(folder) => to_archive(&args, &site, folder, key).await?,
        Target::Registry(target) => {
            let client = args.registry.destination()?;
            let ledger = publish::ledger(&client, target)?.for_push().open().await?;
            let is_whole = args.stream.is_none() && max_nested_paths.is_none() && key.is_none();
            match is_whole && export::can_copy(&site, &ledger) {
                true => copy(&args, &site, ledger).await?,
                false => import_again(&args, &site, (&client, target), key).await?,
            }
        }
    }
    Ok(Exit::Done)
}

fn unproven(transfer: &Exported) -> Finding {
    let message = format!("no signature proves import {} of the stream `{}`", transfer.number, transfer.stream);
    let cause = match transfer.original {
        Some(_) => "it was not signed when it came in",
        None => "an admin has retired or deleted a part of it, so the original signature no longer fits",
    };
    Finding::warning(Code::ExportUnsigned, message).cause(cause).hint("sign it with --sign-key")
}

async fn to_archive(args: &Args, site: &Site, folder: &Path, key: Option<SigningKey>) -> Result<(), Failure> {
    let imports = export::current(site, args.stream.as_deref()).await?;
    let (mut archives, mut lines, mut are_signed) = (Vec::new(), Vec::new(), true);
    // Folders are imported in the order of their numbers.
    let numbers = BTreeSet::from_iter(imports.iter().map(|at| site.ledger.imports[*at].number));
    for (&at, position) in imports.iter().zip(numbers) {
        let Some(transfer) = export::transfer(site, at).await? else { continue };
        let mut content = transfer.content.clone();
        let mut options = ferry_volumes::Options {
            volume_size: args.volume_size,
            delta: Delta::Full,
            key: key.clone(),
            ..Default::default()
        };
        if let Some((SignedLock { lock, table, signature: Some(signature) }, _)) = &transfer.original {
            let files = MemoryStore::new();
            for (name, bytes) in OriginalLock::FILES.into_iter().zip([Some(lock), table.as_ref(), Some(signature)]) {
                let tool = bytes.map(|bytes| Tool { size: bytes.len() as u64, digest: files.add(bytes.clone()) });
                options.tools.by_name.extend(tool.map(|tool| (name.to_owned(), tool)));
            }
            content.store = Arc::new(Overlay(vec![content.store, Arc::new(files)]));
        } else if key.is_none() {
            emit([&unproven(&transfer)]);
            are_signed = false;
        }
        let folder = match imports.len() {
            1 => folder.to_owned(),
            _ => folder.join(format!("{SET_FOLDER}{position:06}")),
        };
        let download = Download { layers: transfer.layers, client: site.ledger.client.clone(), observer: &Terminal };
        let outcome = ferry_volumes::write(content, &folder, options, download).await?;
        if let Outcome::Written(archive) | Outcome::AlreadyThere(archive) = outcome {
            let (number, stream, volumes) = (transfer.number, transfer.stream, count(archive.volumes.len(), "volume"));
            let set = format!("{volumes} of set {} in {}: {}", archive.set, folder.display(), Size(archive.bytes));
            lines.push(format!("exported import {number} of the stream `{stream}` as {set}"));
            archives.push(json!({"import": number, "stream": stream, "folder": folder, "archive": archive}));
        }
    }
    if args.json { print_json(&json!({"archives": archives})) } else { print_lines(lines) }?;
    let trust = if are_signed { "--key ferry.pub" } else { "--allow-unsigned" };
    next(format_args!("ferry import {} docker://HOST/PREFIX {trust}", shell_word(folder.display())));
    Ok(())
}

async fn copy(args: &Args, site: &Site, mut target: ferry_site::Ledger) -> Result<(), Failure> {
    Failure::if_errors(Exit::Failed, args.publishing.unwritable().into_iter().collect())?;
    let (client, destination) = (target.client.clone(), target.destination.clone());
    client.keep_uploads_in(&args.publishing.out);
    let export::Copied { images, blobs } = export::copy(site, &mut target).await?;
    let audited = audit(publish::ledger(&client, &destination)?.open_existing().await?, &Checks::default()).await?;
    Failure::if_errors(Exit::Damaged, audited.damage)?;
    let copy = publish::existing_site(&client, &destination).await?;
    let folder =
        publish::write_resources(&copy, publish::is_insecure(&copy).await?, &args.publishing.out, &Audience::Any)?;
    let imports = copy.ledger.imports.len();
    match args.json {
        true => print_json(&json!({
            "destination": destination.to_string(), "images": images, "imports": imports,
            "blobsUploaded": blobs.blobs, "bytesUploaded": blobs.bytes, "clusterResources": folder,
        })),
        false => print(format_args!(
            "copied {} and the records of {} to {destination}\nuploaded {} ({})\ncluster resources are in {}",
            count(images, "image"),
            count(imports, "import"),
            count(blobs.blobs, "blob"),
            Size(blobs.bytes),
            folder.display(),
        )),
    }?;
    next(format_args!("kubectl apply -f {}", shell_word(folder.join(ferry_site::resources::OWN_CATALOGS).display())));
    Ok(())
}

/// For a part of a site, or a destination with a history of its own.
async fn import_again(
    args: &Args,
    site: &Site,
    (client, target): (&Client, &Destination),
    key: Option<SigningKey>,
) -> Result<(), Failure> {
    let (imports, heads) = (export::current(site, args.stream.as_deref()).await?, site.heads());
    let publishing = Publishing { is_one_of_several: imports.len() > 1, ..args.publishing.clone() };
    let mut published = None::<Published>;
    for at in imports {
        let Some(transfer) = export::transfer(site, at).await? else { continue };
        let theirs = publish::site_to_fill(client, target).await?;
        if !heads.contains(&at) && theirs.has_superseded(&transfer.content.lock) {
            let mended = count(mend(theirs, transfer.content, transfer.layers).await?, "lost image");
            note(format_args!(
                "import {} gives only {mended}: the destination has a newer one of its stream",
                transfer.number
            ));
            continue;
        }
        let provenance = match (&transfer.original, &key) {
            (Some(original), _) if original.0.signature.is_some() || key.is_none() => original.clone(),
            _ => {
                emit(key.is_none().then(|| unproven(&transfer)).as_ref());
                let signer = key.as_ref().map(|key| key.public_key().digest());
                (SignedLock::new(&transfer.content.lock, key.as_ref()), Origin { signer, ..Origin::default() })
            }
        };
        let done = publish::publish(client, target, &publishing, transfer.content, transfer.layers, provenance);
        published = Some(done.await?.after(published));
    }
    let Some(published) = published else { return Ok(()) };
    if args.json { print_json(&published) } else { print(&published) }?;
    next_steps::after_import(&published, &publishing, &args.registry);
    Ok(())
}
