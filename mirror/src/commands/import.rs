//! `ferry import`: from an archive into a registry.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use ferry_archive::Archive;
use ferry_report::{Exit, Failure, Finding, OrFail, emit, note, print, print_json};
use ferry_verify::{Checks, ClusterArgs, Depth, Report, TrustArgs, judge, place_parser};
use futures::{
    FutureExt,
    future::{Either, ready, select},
};

use super::next_steps;
use crate::{
    blocking,
    content::Content,
    options::RegistryArgs,
    progress::Progress,
    publish::{self, Destination, Origin, Outlook, Publication, SignedLock, ledger::Ledger},
    volumes::ArchiveSource,
};

#[derive(clap::Args)]
#[group(id = "import")]
#[command(after_help = "Example:\n  ferry import /media/march docker://registry.inside/mirror --key ferry.pub")]
pub struct Args {
    /// Folders that hold the volumes of one archive, or the volumes themselves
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
    pub publish: publish::Args,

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
    let places = args.places.clone();
    keep_out_of_archive(&places, &args.publish.out)?;
    let client = args.registry.destination()?;
    let mut checks = Checks::new(args.trust.load()?);
    checks.cluster = args.cluster.cluster();

    let ledger = Ledger::open(&client, &args.destination, true);
    let archive = match blocking(move || Archive::open(&places)).await {
        Ok(archive) => Arc::new(archive),
        Err(mut failure) => {
            failure.findings.extend(ledger.await.err().into_iter().flat_map(|unusable| unusable.findings));
            return Err(failure);
        }
    };
    let (is_trusted, judged) = (checks.trust.signer(&archive).is_ok(), archive.clone());
    let report = blocking(move || judge(&judged, &checks, Depth::AllButLayers));
    let outlook = async {
        let ledger = ledger.await?;
        // An archive that anyone may have made does not decide what the registry is asked.
        if !is_trusted {
            return Err(Failure { exit: Exit::Untrusted, findings: Vec::new() });
        }
        Outlook::new(ledger, &args.publish, Content::of(archive.clone())).await
    };
    let (report, outlook) = match select(Box::pin(report), Box::pin(outlook)).await {
        Either::Left((report, outlook)) => (report, outlook.left_future()),
        Either::Right((outlook, report)) => (report.await, ready(outlook).right_future()),
    };
    let exit = match accept(&report, args.allow_uninstallable) {
        Ok(exit) => exit,
        Err(mut refusal) => {
            refusal.findings.extend(is_trusted.then(layers_unchecked));
            refusal.findings.extend(objections(outlook, refusal.exit).await);
            return Err(refusal);
        }
    };

    let signed = signed_lock(&archive)?;
    let publication = Publication::prepare(outlook.await?, Arc::new(ArchiveSource(archive.clone()))).await?;
    let uploaded = match publication.upload().await {
        Err(failure) if failure.exit != Exit::Damaged => return Err(failure),
        uploaded => uploaded,
    };
    // Layers that the registry already had were not read. This also says which volumes a damaged layer is in.
    let (rest, unread) =
        (archive.clone(), archive.size().saturating_sub(uploaded.as_ref().map_or(0, |sent| sent.bytes)));
    blocking(move || {
        let progress = Progress::bytes("checking the rest of the archive", unread);
        rest.check_unread_layers(&|bytes| progress.advance(bytes)).into_result()
    })
    .await?;

    let flags = [(args.trust.allow_unsigned, "--allow-unsigned"), (args.allow_uninstallable, "--allow-uninstallable")];
    let origin = Origin {
        set: Some(archive.set().to_string()),
        signer: report.signer.as_ref().map(|signer| signer.digest),
        policy: report.policy,
        allowed: BTreeSet::from_iter(flags.into_iter().filter(|(given, _)| *given).map(|(_, flag)| flag.to_owned())),
    };
    let mut published = publication.commit(uploaded?, signed, origin).await?;
    published.warnings.extend(warnings(&report));
    if args.json { print_json(&published) } else { print(&published) }?;
    next_steps::after_import(&published, &args.publish, &args.registry);
    Ok(exit)
}

/// What else stands against an import that is refused already, as far as the registry says so soon.
async fn objections(outlook: impl Future<Output = Result<Outlook, Failure>>, refused: Exit) -> Vec<Finding> {
    const PATIENCE: Duration = Duration::from_secs(10);
    match tokio::time::timeout(PATIENCE, outlook).await {
        Ok(Ok(outlook)) => outlook.objections.err().map(|failure| failure.findings).unwrap_or_default(),
        // The refusal has the damage that kept a manifest from being read.
        Ok(Err(unread)) if unread.exit == Exit::Damaged && refused == Exit::Damaged => Vec::new(),
        Ok(Err(failure)) => failure.findings,
        Err(_) => vec![
            Finding::warning("registry-unchecked", "the registry is slow to answer, so there may be more faults")
                .hint("`ferry check` tests the registry, and `ferry verify --base LOCK` a delta's base"),
        ],
    }
}

fn layers_unchecked() -> Finding {
    Finding::warning("layers-unchecked", "the content of layers was not read")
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
            let refusal = Finding::error("not-imported", "nothing was imported, because not everything would install");
            failure.findings.push(refusal.hint("to import it all the same, pass --allow-uninstallable"));
            return Err(failure);
        }
    };
    emit(&warnings(report));
    report.trusted.summary.iter().for_each(note);
    Ok(exit)
}

/// A delta's base is checked against the registry, so the verifier's warning about it does not apply.
fn applies(finding: &Finding) -> bool {
    finding.code != "base-unchecked"
}

fn warnings(report: &Report) -> Vec<Finding> {
    report.findings().filter(|finding| applies(finding)).cloned().map(Finding::into_warning).collect()
}

fn signed_lock(archive: &Archive) -> Result<SignedLock, Failure> {
    let signed = archive.signed();
    Ok(SignedLock {
        lock: archive.lock_bytes().or_fail(Exit::Damaged, "cannot read the archive's lock")?.into(),
        table: signed.map(|signed| Bytes::copy_from_slice(signed.bytes)),
        signature: signed.map(|signed| Bytes::copy_from_slice(signed.signature)),
    })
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
