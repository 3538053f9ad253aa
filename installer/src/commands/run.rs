//! `ferry-installer run`.

use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use ferry_report::{Exit, Failure, OrFail};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::common::{connect, require_crds};
use crate::cluster::Cluster;
use crate::cluster::election::Term;
use crate::controllers::manager::{self, Options, Standby};
use crate::registry::settings::DEFAULT_NAMESPACE;
use crate::serve;

/// How long the steps under way may take to end. One that is cut off is taken up again by the next leader.
const WIND_DOWN: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry-installer run --ready-address 127.0.0.1:8081")]
pub struct Args {
    /// The namespace of the pull secrets, CA bundles and signature policies. It need not exist
    #[arg(long, default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    /// Refuse each Extension that names no serviceAccount
    #[arg(long)]
    require_service_account: bool,
    /// Write only while holding a Lease in the namespace, so that several can run. POD_NAME names this one
    #[arg(long)]
    leader_elect: bool,
    /// Serve /healthz, /readyz and /metrics here once the installer works: IP:PORT, or :PORT for every address
    #[arg(long, value_name = "ADDRESS", value_parser = Address::parse)]
    ready_address: Option<Address>,
    /// Serve the catalogs' content over HTTPS here, in the shape of catalogd's API
    #[arg(long, value_name = "ADDRESS", value_parser = Address::parse)]
    catalog_address: Option<Address>,
    /// How clients reach --catalog-address, for each Catalog's status [default: https://ADDRESS]
    #[arg(long, value_name = "URL", requires = "catalog_address")]
    catalog_url: Option<String>,
    /// Serve the catalogs to anyone, and not only to a token that may list Packages
    #[arg(long, requires = "catalog_address")]
    anonymous_catalogs: bool,
    /// How to write the log on stderr [default: text on a terminal, else json]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Json,
    Text,
}

/// Socket addresses to try in turn.
#[derive(Clone)]
struct Address(Vec<SocketAddr>);

impl Address {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let all = |port| vec![(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
        let addresses = match text.strip_prefix(':') {
            Some(port) => port.parse::<u16>().ok().map(all),
            None => text.parse().ok().map(|address| vec![address]),
        };
        addresses.map(Self).ok_or("write it as 127.0.0.1:8081, [::1]:8081 or :8081")
    }

    async fn listen(&self) -> Result<TcpListener, Failure> {
        let listener = TcpListener::bind(&self.0[..]).await;
        listener.or_fail(Exit::Failed, format!("cannot listen on {}", ferry_report::some_of(&self.0, 2)))
    }
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let mut terminate = signal(SignalKind::terminate()).or_fail(Exit::Failed, "cannot listen for signals")?;
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false);
    match args.log_format.unwrap_or(if io::stderr().is_terminal() { LogFormat::Text } else { LogFormat::Json }) {
        LogFormat::Json => log.json().flatten_event(true).init(),
        LogFormat::Text => log.init(),
    }
    tokio::select! {
        started = Box::pin(start(args)) => {
            let (standby, term) = started?;
            lead(standby, term, terminate).await
        }
        _ = terminate.recv() => Ok(()),
    }
}

/// Returns once it may lead.
async fn start(args: Args) -> Result<(Standby, Option<Term>), Failure> {
    let cluster = connect().await?;
    wait_for_crds(&cluster, args.leader_elect).await?;
    let catalogs = match &args.catalog_address {
        Some(address) => Some(address.listen().await?),
        None => None,
    };
    let own_url = catalogs.as_ref().and_then(|it| it.local_addr().ok()).map(|address| format!("https://{address}"));
    let options = Options {
        namespace: args.namespace.clone(),
        require_service_account: args.require_service_account,
        catalog_url: args.catalog_url.map(|url| url.trim_end_matches('/').to_owned()).or(own_url),
        stands_by: args.leader_elect,
    };
    let standby = manager::start(cluster.clone(), options).await.or_fail(Exit::Failed, "cannot start")?;
    if let Some(listener) = catalogs {
        tracing::info!(address = listener.local_addr().ok().map(display), "serving catalogs");
        let content = standby.replica.catalogs.clone();
        serve::catalogs(&cluster, &args.namespace, content, listener, args.anonymous_catalogs)
            .await
            .or_fail(Exit::Failed, "cannot set up TLS")?;
    }
    if let Some(address) = args.ready_address {
        let listener = address.listen().await?;
        tracing::info!(address = listener.local_addr().ok().map(display), "serving probes and metrics");
        serve::probes_and_metrics(standby.replica.clone(), listener);
    }
    if !args.leader_elect {
        return Ok((standby, None));
    }
    let unique = |_| format!("ferry-{}-{:x}", std::process::id(), jiff::Timestamp::now().as_nanosecond());
    let identity = std::env::var("POD_NAME").unwrap_or_else(unique);
    tracing::info!(identity, "standing by");
    let term = Term::win(cluster, &args.namespace, identity).await;
    Ok((standby, Some(term)))
}

/// CRDs that were applied a moment ago are not served yet. A replica also outwaits an outage of the API server, since
/// the kubelet would restart it ever more slowly.
async fn wait_for_crds(cluster: &Cluster, is_replica: bool) -> Result<(), Failure> {
    let mut attempts = 0_u64;
    while let Err(failure) = require_crds(cluster).await {
        attempts += 1;
        if attempts.is_multiple_of(20) {
            if !is_replica {
                return Err(failure);
            }
            failure.findings.iter().for_each(|finding| tracing::warn!("{}", finding.one_line()));
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}

async fn lead(standby: Standby, term: Option<Term>, mut terminate: Signal) -> Result<(), Failure> {
    let work = async {
        let stop = tokio::select! {
            started = Box::pin(standby.lead()) => started.or_fail(Exit::Failed, "cannot start")?,
            _ = terminate.recv() => return Ok(true),
        };
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "the installer is running");
        terminate.recv().await;
        tracing::info!("stopping");
        Ok::<_, Failure>(tokio::time::timeout(WIND_DOWN, stop).await.is_ok())
    };
    let Some(term) = term else { return work.await.map(drop) };
    let is_idle = tokio::select! {
        is_idle = work => is_idle?,
        // Ending the process is the one sure way to stop every write.
        () = term.hold() => {
            let failure = Failure::message(Exit::Failed, "lost the lease, so another replica may lead");
            return Err(failure.hint("start it again to stand by; in a pod, the kubelet does"));
        }
    };
    if is_idle {
        term.release().await;
    }
    Ok(())
}
