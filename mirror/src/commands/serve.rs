//! `ferry serve`: a read-only registry over archives or OCI layouts.

use std::path::PathBuf;
use std::sync::Arc;

use ferry_archive::Archive;
use ferry_registry::blocking;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, count, emit, note, print};
use ferry_serve::Site;
use ferry_verify::{Checks, Depth, TrustArgs, judge, place_parser};
use tokio::net::TcpListener;

const EXAMPLE: &str = "\
Example:
  ferry serve /media/january /media/february --listen 127.0.0.1:5000 --key ferry.pub";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// Folders with an archive and its deltas, or OCI image layouts
    #[arg(value_name = "DIR", required = true, value_parser = place_parser())]
    places: Vec<PathBuf>,
    /// HOST:PORT, or :PORT for every address; port 0 takes a free one. The address is printed
    #[arg(long, value_name = "ADDR")]
    listen: String,
    #[command(flatten)]
    trust: TrustArgs,
    /// Serve HTTPS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let Args { places, listen, trust, tls_cert, tls_key } = args;
    let tls = tls_cert
        .zip(tls_key)
        .map(|(certificate, key)| ferry_http::listener::acceptor_from_files(&certificate, &key))
        .transpose()?;
    let site = blocking(move || load(places, &trust)).await?;

    let address = if listen.starts_with(':') { format!("0.0.0.0{listen}") } else { listen };
    let what = format!("cannot listen on `{address}`");
    let listener = TcpListener::bind(&address).await;
    let is_misspelt = listener.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::InvalidInput);
    let listener = listener
        .or_fail(if is_misspelt { Exit::Usage } else { Exit::Failed }, &what)
        .map_err(|failure| failure.hint("give an address of this machine and a free port, such as 127.0.0.1:5000"))?;
    let address = listener.local_addr().or_fail(Exit::Failed, &what)?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    print(address)?;
    note(format_args!(
        "serving {} at {scheme}://{address}; Ctrl-C ends it",
        count(site.repository_count(), "repository")
    ));
    ferry_serve::run(site, listener, tls).await.or_fail(Exit::Failed, "cannot serve")?;
    Ok(Exit::Done)
}

/// Judges all but the layers, which are checked as they are served.
fn load(places: Vec<PathBuf>, trust: &TrustArgs) -> Result<Site, Failure> {
    let (layouts, folders): (Vec<_>, Vec<_>) = places.into_iter().partition(|place| ferry_serve::is_layout(place));
    let mut checks = Checks::new(trust.load()?);
    checks.installs = false;
    if let Some(layout) = layouts.first().filter(|_| !trust.allow_unsigned || checks.trust.policy().is_some()) {
        let message = format!("`{}` is a plain OCI layout, which no key or policy can vouch for", layout.display());
        let hint = "serve the archive's volumes instead, or pass --allow-unsigned and no --policy";
        return Err(Failure::new(Exit::Untrusted, Finding::error(Code::ArchiveUnsigned, message).hint(hint)));
    }

    let archives = if folders.is_empty() { Vec::new() } else { Archive::open_all(&folders)? };
    let archives = Vec::from_iter(archives.into_iter().map(Arc::new));
    let reports: Vec<_> = archives.iter().map(|archive| judge(archive, &checks, Depth::AllButLayers)).collect();
    // Whether a delta has its base is decided below, by what is really there.
    let findings = reports
        .iter()
        .flat_map(|report| report.findings())
        .filter(|it| !matches!(it.code, Code::BaseUnchecked | Code::PatchesUnchecked));
    if let Some(exit) =
        reports.iter().map(|report| report.exit()).filter(|exit| *exit != Exit::Done).min_by_key(|exit| exit.code())
    {
        return Err(Failure { exit, findings: findings.cloned().collect() });
    }
    emit(findings);

    let mut site = Site::default();
    for layout in &layouts {
        emit(&site.add_layout(layout)?);
    }
    site.add_archives(archives)?;
    Ok(site)
}
