//! `ferry-installer run`.

use std::net::SocketAddr;
use std::time::Duration;

use ferry_report::{Exit, Failure, OrFail};
use tokio::net::TcpListener;

use crate::controller;
use crate::settings::DEFAULT_NAMESPACE;

#[derive(clap::Args)]
pub struct Args {
    /// The namespace of the pull secrets, CA bundles and signature policies. It need not exist
    #[arg(long, default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    /// Accept connections here once the installer works, for a readiness probe
    #[arg(long, value_name = "ADDRESS")]
    ready_address: Option<SocketAddr>,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let cluster = super::connect().await?;
    // CRDs that were applied a moment ago are not served yet.
    for _ in 0..20 {
        if super::require_crds(&cluster).await.is_ok() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    super::require_crds(&cluster).await?;
    controller::start(cluster, args.namespace).await.or_fail(Exit::Failed, "cannot start")?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "the installer is running");

    let Some(address) = args.ready_address else { return std::future::pending().await };
    let listener = TcpListener::bind(address).await.or_fail(Exit::Failed, format!("cannot listen on {address}"))?;
    loop {
        if listener.accept().await.is_err() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
