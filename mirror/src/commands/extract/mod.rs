//! `ferry extract`: takes files and manifests out of archives or a registry.

mod folder;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferry_archive::{Archive, Chain, Transfer, folder_near};
use ferry_oci::files::{self, Entry};
use ferry_oci::{Digest, StoreError};
use ferry_registry::blocking;
use ferry_report::{
    Code, Exit, Failure, Finding, Observer, OrFail, Size, count, local_path, nearest, print_json, print_lines, some_of,
};
use ferry_site::import::in_order;
use ferry_site::{Destination, queries};
use ferry_trust::PublicKey;
use ferry_verify::Trust;
use serde::Serialize;

use self::folder::Present;
use crate::options::RegistryArgs;
use crate::progress::Terminal;
use crate::publish;

const EXAMPLES: &str = "\
Examples:
  ferry extract /media/march --out files --key ferry.pub
  ferry extract docker://registry.inside/mirror --out files rhcos.iso --key ferry.pub";

#[derive(clap::Args)]
#[group(id = "extract")]
#[command(after_help = EXAMPLES, group(clap::ArgGroup::new("signer").args(["keys", "allow_unsigned"]).required(true)))]
pub struct Args {
    /// Folders with an archive and its deltas, or the registry and prefix; after them, the names to take [default: all]
    #[arg(value_name = "DIR | docker://HOST/PREFIX | NAME", required = true)]
    words: Vec<String>,
    /// The folder to write them to
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// A public key that may have signed the transfer; can be repeated
    #[arg(long = "key", value_name = "PUB")]
    keys: Vec<PathBuf>,
    /// Do not check who made the transfer
    #[arg(long)]
    allow_unsigned: bool,
    /// From a registry, take only the files of this stream
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,
    /// Replace files that have other content
    #[arg(long)]
    overwrite: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    registry: RegistryArgs,
}

#[derive(Serialize)]
struct Extracted {
    path: PathBuf,
    digest: Digest,
    size: u64,
    executable: bool,
    /// False if it was there already.
    written: bool,
}

pub async fn run(mut args: Args) -> Result<Exit, Failure> {
    // A shell completes the name of a folder with a slash.
    args.words
        .iter_mut()
        .skip(1)
        .for_each(|word| word.truncate(word.trim_end_matches('/').len().max(1).min(word.len())));
    let keys = if args.allow_unsigned { None } else { Some(PublicKey::load_all(&args.keys)?) };
    let ((entries, chain), if_lacking) = match args.words.split_first() {
        Some((registry, names)) if registry.starts_with("docker://") => {
            let hint = "import their archive again; `ferry audit` says what else is lost";
            (from_registry(&args, registry, names, keys).await?, hint)
        }
        _ if args.stream.is_some() => return Err(Failure::message(Exit::Usage, "--stream applies to a registry")),
        _ => {
            let (words, scratch) = (args.words.clone(), folder_near(&args.out).to_owned());
            let hint = "give the folders of the earlier transfers too, with all their volumes";
            (blocking(move || from_archives(&words, keys, &scratch)).await?, hint)
        }
    };
    let (out, overwrites) = (args.out.clone(), args.overwrite);
    let extracted = blocking(move || extract(&entries, &chain, &out, overwrites, if_lacking)).await?;
    if args.json {
        return print_json(&extracted).map(|()| Exit::Done);
    }
    let (files, bytes) = (count(extracted.len(), "file"), Size(extracted.iter().map(|file| file.size).sum()));
    let had = extracted.iter().filter(|file| !file.written).count();
    let had = if had > 0 { format!("; {had} were there already") } else { String::new() };
    print_lines([format!("extracted {files} ({bytes}) to {}{had}", args.out.display())]).map(|()| Exit::Done)
}

fn from_archives(
    words: &[String],
    keys: Option<Vec<PublicKey>>,
    scratch: &Path,
) -> Result<(Vec<Entry>, Chain), Failure> {
    // A name may also be a file or folder here, as on the bastion. So only what holds volumes counts as a place.
    let is_place = |word: &&String| word.contains('/') || Archive::open_all(&[local_path(word)]).is_ok();
    let (places, names) = words.split_at(1 + words[1..].iter().take_while(is_place).count());
    let archives = in_order(Archive::open_all(&Vec::from_iter(places.iter().map(local_path)))?, Archive::lock);
    let trust = keys.map_or_else(|| Trust::any_archive(None), |keys| Trust::signed_by(keys, None));
    Failure::if_errors(Exit::Untrusted, archives.iter().filter_map(|archive| trust.signer(archive).err()).collect())?;

    let all = Vec::from_iter(archives.into_iter().map(|archive| Transfer::from(Arc::new(archive))));
    let is_newest = |it: &&Transfer| {
        let own = &it.lock.stream;
        all.iter().all(|other| !other.lock.stream.includes(own.id) || other.lock.stream.number <= own.number)
    };
    let entries = select(all.iter().filter(is_newest), names, "give only the newer one, with those that it follows")?;
    Ok((entries, Chain::new(all, scratch)))
}

async fn from_registry(
    args: &Args,
    registry: &str,
    names: &[String],
    keys: Option<Vec<PublicKey>>,
) -> Result<(Vec<Entry>, Chain), Failure> {
    let destination: Destination = registry.parse().map_err(|fault: String| Failure::message(Exit::Usage, fault))?;
    let site = publish::existing_site(&args.registry.source()?, &destination).await?;
    let imports = queries::signed_locks(&site, args.stream.as_deref()).await?;
    let is_used = |it: &Transfer| it.lock.file_sets().any(|set| names.is_empty() || names.contains(&set.name));
    let unproven = imports
        .iter()
        .filter(|(_, signed, it)| is_used(it) && keys.as_ref().is_some_and(|keys| signed.signer(keys).is_none()));
    let refusal = |(number, ..): &(u32, _, _)| {
        Finding::error(Code::ImportUntrusted, format!("import {number} is not signed by a key that you gave"))
            .hint("give the key of its stream too, or choose with --stream or by name")
    };
    Failure::if_errors(Exit::Untrusted, unproven.map(refusal).collect())?;

    let entries = select(imports.iter().map(|(.., content)| content), names, "choose one with --stream")?;
    let mut chain = Chain::new(Vec::new(), folder_near(&args.out));
    chain.at_site = queries::layers(&site, &entries.iter().map(|entry| entry.digest).collect()).await?;

    Ok((entries, chain))
}

/// The files of the entries with these names, or of all.
fn select<'a>(
    transfers: impl Iterator<Item = &'a Transfer>,
    names: &[String],
    if_two: &str,
) -> Result<Vec<Entry>, Failure> {
    let (mut sets, mut findings) = (BTreeMap::new(), Vec::new());
    let is_wanted = |name: &String| names.is_empty() || names.contains(name);
    for (set, transfer) in transfers.flat_map(|transfer| transfer.lock.file_sets().map(move |set| (set, transfer))) {
        if sets.entry(&set.name).or_insert((set.digest, transfer)).0 != set.digest && is_wanted(&set.name) {
            let message = format!("two transfers have a different `{}`, and neither follows the other", set.name);
            findings.push(Finding::error(Code::StreamUnclear, message).hint(if_two));
        }
    }
    let known = || sets.keys().map(|name| name.as_str());
    findings.extend(names.iter().filter(|name| !sets.contains_key(name)).map(|name| {
        let hint = nearest(name, known()).map(|meant| format!("did you mean `{meant}`?"));
        let finding = Finding::error(Code::FileMissing, format!("the newest transfer has no file or folder `{name}`"));
        Finding {
            hint,
            ..finding.some_causes((!sets.is_empty()).then(|| format!("there are {}", some_of(known(), 20))), 1)
        }
    }));
    if sets.is_empty() && names.is_empty() {
        let finding = Finding::error(Code::FileMissing, "no files or manifests have crossed");
        findings.push(finding.hint("list them under `files` or `manifests` in the config"));
    }
    Failure::if_errors(Exit::Usage, findings)?;

    let mut entries = Vec::new();
    for (name, (digest, transfer)) in sets.into_iter().filter(|(name, _)| is_wanted(name)) {
        let what = format!("cannot read `{name}`");
        let listed = files::entries(&transfer.store.manifest(&digest).or_fail(Exit::Damaged, &what)?, name);
        entries.extend(listed.map_err(|fault| Failure::message(Exit::Invalid, format!("{what}: {fault}")))?);
    }
    Ok(entries)
}

fn refuse_lacking<'a>(entries: impl Iterator<Item = &'a Entry>, chain: &Chain, hint: &str) -> Result<(), Failure> {
    let lacking = Vec::from_iter(entries.filter(|entry| !chain.has(&entry.digest)).map(|entry| &entry.path));
    let finding =
        Finding::error(Code::BaseMissing, format!("the content of {} is missing", count(lacking.len(), "file")));
    if lacking.is_empty() {
        Ok(())
    } else {
        Err(Failure::new(Exit::Damaged, finding.some_causes(lacking, 20).hint(hint)))
    }
}

/// Nothing is written if anything is in the way.
fn extract(
    entries: &[Entry],
    chain: &Chain,
    out: &Path,
    overwrites: bool,
    if_lacking: &str,
) -> Result<Vec<Extracted>, Failure> {
    let cannot_write = |entry: &Entry| format!("cannot write `{}`", out.join(&entry.path).display());
    let present = entries.iter().map(|entry| folder::look(out, entry).or_fail(Exit::Failed, cannot_write(entry)));
    let present = present.collect::<Result<Vec<_>, _>>()?;
    let wanted = entries.iter().zip(&present).filter(|(_, present)| **present != Present::Same);
    refuse_lacking(wanted.map(|(entry, _)| entry), chain, if_lacking)?;
    let (mut obstacles, mut others) = (BTreeSet::new(), BTreeSet::new());
    for (entry, present) in entries.iter().zip(&present) {
        match present {
            Present::Obstacle(path) => _ = obstacles.insert(path),
            Present::Other if !overwrites => _ = others.insert(&entry.path),
            _ => {}
        }
    }
    let refusal = |paths: BTreeSet<&String>, what: &str, hint: &str| {
        let finding = Finding::error(Code::FileExists, format!("`{}` has {what}", out.display()));
        (!paths.is_empty()).then(|| finding.some_causes(paths, 20).hint(hint))
    };
    let refusals = [
        refusal(obstacles, "links or other things in the way", "move them away, or extract to another folder"),
        refusal(others, "files of these names with other content", "pass --overwrite, or extract to another folder"),
    ];
    Failure::if_errors(Exit::Failed, refusals.into_iter().flatten().collect())?;

    let step =
        Terminal.bytes(format!("extracting {}", count(entries.len(), "file")), entries.iter().map(|it| it.size).sum());
    let write = |(entry, present): (&Entry, Present)| {
        let written = present != Present::Same;
        let done = if written { copy(chain, entry, out) } else { folder::set_executable(out, entry) };
        let is_damage = done.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidData);
        done.or_fail(if is_damage { Exit::Damaged } else { Exit::Failed }, cannot_write(entry))?;
        step.advance(entry.size);
        let Entry { path, digest, size, is_executable } = entry;
        Ok(Extracted { path: out.join(path), digest: *digest, size: *size, executable: *is_executable, written })
    };
    entries.iter().zip(present).map(write).collect()
}

/// Only a patch, or a first copy that is damaged, needs a file on the way.
fn copy(chain: &Chain, entry: &Entry, out: &Path) -> io::Result<()> {
    let write = |opened: Result<Box<dyn Read + Send + '_>, StoreError>| match opened {
        Ok(content) => folder::write(out, entry, content),
        Err(StoreError::Unreadable(_, error)) => Err(error),
        Err(error) => Err(io::Error::other(error)),
    };
    match (chain.whole(&entry.digest).next(), chain.at_site.get(&entry.digest)) {
        (Some(whole), _) => match write(Ok(whole)) {
            Err(error) if error.kind() == ErrorKind::InvalidData => {}
            done => return done,
        },
        (None, Some(store)) => return write(store.open(&entry.digest)),
        (None, None) => {}
    }
    write(chain.file(&entry.digest, entry.size).map(|file| Box::new(file) as _))
}
