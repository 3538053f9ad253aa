//! `ferry import`: from archives into a registry.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ferry_archive::lock::ArchiveSettings;
use ferry_archive::{Archive, OriginalLock, Transfer, folder_near};
use ferry_oci::Digest;
use ferry_registry::{Client, blocking};
use ferry_report::{Code, Exit, Failure, Finding, Observer, OrFail, count, emit, note, print, print_json};
use ferry_site::import::{Options, Publication, in_order, mend};
use ferry_site::{Destination, Origin, SignedLock, Site, queries};
use ferry_verify::{Checks, ClusterArgs, Depth, Report, TrustArgs, judge, place_parser};
use ferry_volumes::ChainSource;

use super::next_steps;
use crate::options::RegistryArgs;
use crate::progress::Terminal;
use crate::publish::{self, Published, Publishing};

#[derive(clap::Args)]
#[group(id = "import")]
#[command(after_help = "Example:\n  ferry import /media/march docker://registry.inside/mirror --key ferry.pub")]
pub struct Args {
    /// Folders that hold volumes, or the volumes themselves; several archives can come in any order
    #[arg(value_name = "DIR", required = true, value_parser = place_parser())]
    pub places: Vec<PathBuf>,

    /// The registry, and the path below which images land
    #[arg(value_name = "docker://HOST/PREFIX", value_parser = parse_destination)]
    pub destination: Destination,

    #[command(flatten)]
    pub trust: TrustArgs,

    /// Import even if some bundles would not install, and exit 3
    #[arg(long)]
    pub allow_uninstallable: bool,

    #[command(flatten)]
    pub publishing: Publishing,

    #[command(flatten)]
    pub cluster: ClusterArgs,

    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    pub registry: RegistryArgs,
}

/// clap takes a folder that a flag follows for the destination.
fn parse_destination(text: &str) -> Result<Destination, String> {
    text.parse().map_err(|fault| match Path::new(text).exists() {
        true => format!("{fault}; if that is the archive, put the registry right after it, and flags after both"),
        false => fault,
    })
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let (places, publishing) = (args.places.clone(), &args.publishing);
    keep_out_of_archive(&places, &publishing.out)?;
    let client = args.registry.destination()?;
    let mut checks = Checks::new(args.trust.load()?);
    checks.cluster = args.cluster.cluster();

    let archives = match blocking(move || open(places)).await {
        Ok(archives) => archives,
        Err(mut failure) => {
            let unusable = async { publish::ledger(&client, &args.destination)?.for_push().open().await }.await.err();
            failure.findings.extend(unusable.into_iter().flat_map(|unusable| unusable.findings));
            return Err(failure);
        }
    };
    client.keep_uploads_in(&publishing.out);
    let job = Job { args: &args, client, checks: Arc::new(checks), archives };
    // Nothing is written unless every archive is accepted.
    let (mut reports, mut published, mut exit) = (Vec::new(), None, Exit::Done);
    for archive in &job.archives {
        reports.push(job.judge(archive).await?);
    }
    for (at, (archive, (report, own_exit))) in job.archives.iter().zip(reports).enumerate() {
        if job.is_left_behind(at).await? {
            let site = publish::site_to_fill(&job.client, &args.destination).await?;
            let layers = job.layers(archive, &site).await?;
            let mended = count(mend(site, archive.clone().into(), layers).await?, "lost image");
            note(format_args!("set {} gives layers and {mended}, as its stream has gone on since", archive.set()));
            continue;
        }
        published = Some(job.import(archive, &report).await?.after(published));
        exit = if own_exit == Exit::Done { exit } else { own_exit };
    }
    if let Some(published) = published {
        if args.json { print_json(&published) } else { print(&published) }?;
        next_steps::after_import(&published, publishing, &args.registry);
    }
    Ok(exit)
}

/// Every set, in the order of importing.
fn open(places: Vec<PathBuf>) -> Result<Vec<Arc<Archive>>, Failure> {
    Ok(in_order(Archive::open_all(&places)?, Archive::lock).into_iter().map(Arc::new).collect())
}

struct Job<'a> {
    args: &'a Args,
    client: Client,
    checks: Arc<Checks>,
    archives: Vec<Arc<Archive>>,
}

impl Job<'_> {
    async fn layers(&self, archive: &Arc<Archive>, site: &Site) -> Result<Arc<ChainSource>, Failure> {
        let patches = self.archives.iter().flat_map(|any| any.lock().patches());
        let patches = patches.filter(|(layer, _)| archive.lock().layers.contains_key(layer));
        let bases = patches.flat_map(|(_, patch)| &patch.bases).map(|base| base.digest).collect();
        let (at_site, archives) = (queries::layers(site, &bases).await?, [archive].into_iter().chain(&self.archives));
        Ok(Arc::new(ChainSource::new(archives.cloned().collect(), at_site, folder_near(&self.args.publishing.out))))
    }

    /// With the exit code that its import will have. One archive alone is refused with all that stands against it.
    async fn judge(&self, archive: &Arc<Archive>) -> Result<(Report, Exit), Failure> {
        let is_alone = self.archives.len() == 1;
        if !is_alone {
            note(format_args!("checking set {}", archive.set()));
        }
        let (judged, checks) = (archive.clone(), self.checks.clone());
        let report = blocking(move || judge(&judged, &checks, Depth::AllButLayers)).await;
        match accept(&report, self.args.allow_uninstallable) {
            Err(mut refusal) if is_alone => {
                refusal.findings.extend(self.checks.trust.signer(archive).is_ok().then(layers_unchecked));
                refusal.findings.extend(objections(self.plan(archive), refusal.exit).await);
                Err(refusal)
            }
            accepted => Ok((report, accepted?)),
        }
    }

    /// Whether an archive is older than what the registry has, and is given only for the sake of a later one.
    async fn is_left_behind(&self, at: usize) -> Result<bool, Failure> {
        let lock = self.archives[at].lock();
        let mut later = self.archives[at + 1..].iter().map(|later| &later.lock().stream);
        Ok(later.any(|later| later.includes(lock.stream.id) || later.follows.contains(&lock.content_id()))
            && publish::site_to_fill(&self.client, &self.args.destination).await?.has_superseded(lock))
    }

    async fn plan(&self, archive: &Arc<Archive>) -> Result<Publication, Failure> {
        let ledger = publish::ledger(&self.client, &self.args.destination)?.for_push().open().await?;
        // An archive that anyone may have made does not decide what the registry is asked.
        if self.checks.trust.signer(archive).is_err() {
            return Err(Failure { exit: Exit::Untrusted, findings: Vec::new() });
        }
        let site = Site::open(ledger).await?;
        let layers = self.layers(archive, &site).await?;
        let omitted = archive.lock().archive.iter().flat_map(ArchiveSettings::not_whole);
        let omitted = omitted.filter(|layer| !layers.chain.has(layer)).copied().collect();
        let options = Options { is_one_of_several: self.archives.len() > 1, ..self.args.publishing.options() };
        let publication = Publication::plan(site, options, archive.clone().into(), layers, &omitted).await?;
        publication.objections(self.args.publishing.unwritable()).map(|_| publication)
    }

    async fn import(&self, archive: &Arc<Archive>, report: &Report) -> Result<Published, Failure> {
        let (args, mut publication) = (self.args, self.plan(archive).await?);
        let uploaded = match publication.upload().await {
            Err(failure) if failure.exit != Exit::Damaged => return Err(failure),
            uploaded => uploaded,
        };
        // Layers that the registry already had were not read. This also says which volumes a damaged layer is in.
        let sent = uploaded.as_ref().map_or(0, |sent| sent.bytes);
        let (rest, unread) = (archive.clone(), archive.size().saturating_sub(sent));
        blocking(move || {
            let progress = Terminal.bytes("checking the rest of the archive".to_owned(), unread);
            rest.check_unread_layers(&|bytes| progress.advance(bytes)).into_result()
        })
        .await?;

        let flags =
            [(args.trust.allow_unsigned, "--allow-unsigned"), (args.allow_uninstallable, "--allow-uninstallable")];
        let signer = report.signer.as_ref().map(|signer| signer.digest);
        let (signed, set) = signed_lock(archive, signer)?;
        let allowed = flags.into_iter().filter(|(given, _)| *given).map(|(_, flag)| flag.to_owned()).collect();
        let origin = Origin { set, signer, policy: report.policy, allowed };
        let (site, mut imported) = publication.commit(uploaded?, signed, origin).await?;
        imported.warnings.extend(warnings(report));
        Published::new(&site, imported, &args.publishing, &Transfer::from(archive.clone())).await
    }
}

/// What else stands against an import that is refused already, as far as the registry says so soon.
async fn objections(plan: impl Future<Output = Result<Publication, Failure>>, refused: Exit) -> Vec<Finding> {
    const PATIENCE: Duration = Duration::from_secs(10);
    let is_unread = |failure: &Failure| {
        failure.exit == Exit::Damaged && failure.findings.iter().all(|it| it.code != Code::BaseMissing)
    };
    match tokio::time::timeout(PATIENCE, plan).await {
        Ok(Ok(_)) => Vec::new(),
        // The refusal has the damage that kept a manifest from being read.
        Ok(Err(unread)) if refused == Exit::Damaged && is_unread(&unread) => Vec::new(),
        Ok(Err(failure)) => failure.findings,
        Err(_) => vec![
            Finding::warning(Code::RegistryUnchecked, "the registry is slow to answer, so there may be more faults")
                .hint("`ferry check` tests the registry, and `ferry verify --base DIR` a delta's base"),
        ],
    }
}

fn layers_unchecked() -> Finding {
    Finding::warning(Code::LayersUnchecked, "the content of layers was not read")
        .hint("before you ask for new volumes, run `ferry verify`: it names every damaged one")
}

/// Shows what was found, and returns the exit code that the import will have if it may go on.
pub fn accept(report: &Report, allow_uninstallable: bool) -> Result<Exit, Failure> {
    let failure = report.failure().map(|mut failure| {
        failure.findings.retain(applies);
        failure
    });
    let exit = match failure {
        None => Exit::Done,
        Some(failure) if failure.exit != Exit::Invalid => return Err(failure),
        Some(_) if allow_uninstallable => Exit::Partial,
        Some(mut failure) => {
            let refusal =
                Finding::error(Code::NotImported, "nothing was imported, because not everything would install");
            failure.findings.push(refusal.hint("to import it all the same, pass --allow-uninstallable"));
            return Err(failure);
        }
    };
    emit(&report.known.abridge(warnings(report)));
    report.trusted.summary.iter().for_each(note);
    Ok(exit)
}

/// Bases, patches and sparse indexes are checked against the registry, so the verifier's warnings about them do not
/// apply. The import lists removals itself.
fn applies(finding: &Finding) -> bool {
    !matches!(finding.code, Code::BaseUnchecked | Code::PatchesUnchecked | Code::SparseIndex | Code::RemovalAllowed)
}

fn warnings(report: &Report) -> Vec<Finding> {
    report.findings().filter(|finding| applies(finding)).cloned().map(Finding::into_warning).collect()
}

/// The lock that an audit will prove, and its set: for an export, the original, unless another key vouched.
fn signed_lock(archive: &Archive, signer: Option<Digest>) -> Result<(SignedLock, Option<String>), Failure> {
    let own_signer = archive.lock().archive.as_ref().and_then(|settings| settings.signer);
    if let Some(OriginalLock { lock, table, signature }) = OriginalLock::of(archive)
        && (signer.is_none() || signer != own_signer)
    {
        let set = table.as_deref().map(|table| ferry_archive::SetId(Digest::of(table)).to_string());
        return Ok((SignedLock { lock, table, signature: Some(signature) }, set));
    }
    let signed = archive.signed();
    let lock = SignedLock {
        lock: archive.lock_bytes().or_fail(Exit::Damaged, "cannot read the archive's lock")?.into(),
        table: signed.map(|signed| Bytes::copy_from_slice(signed.bytes)),
        signature: signed.map(|signed| Bytes::copy_from_slice(signed.signature)),
    };
    Ok((lock, Some(archive.set().to_string())))
}

/// The default `--out` is in the working folder, which may be the archive's own.
fn keep_out_of_archive(places: &[PathBuf], out: &Path) -> Result<(), Failure> {
    let Ok(here) = Path::new(".").canonicalize() else { return Ok(()) };
    let is_here = |place: PathBuf| place == here || (place.is_file() && place.parent() == Some(&here));
    if out == Path::new(publish::DEFAULT_OUT)
        && places.iter().filter_map(|place| place.canonicalize().ok()).any(is_here)
    {
        let message = format!("`{}` would be written into the archive's own folder", out.display());
        return Err(Failure::message(Exit::Usage, message).hint("name another folder with --out"));
    }
    Ok(())
}
