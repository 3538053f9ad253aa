//! The command line.

mod applying;
mod bootstrap;
mod common;
mod convert;
mod image;
mod permissions;
mod plan;
mod rehearse;
mod run;
mod status;
mod survey;
mod uninstall;

use clap::{Parser, Subcommand};
use ferry_olm::facts::Release;
use ferry_report::{Exit, Failure, OrFail};
use tokio::signal::unix::{SignalKind, signal};

use crate::api;
use crate::commands::common::print_yaml;

/// Installs and manages mirrored operators in a cluster.
///
/// The cluster is the one of KUBECONFIG or ~/.kube/config, or the one that the program runs in.
#[derive(Parser)]
#[command(
    name = "ferry-installer",
    version,
    after_help = "Example:\n  ferry-installer bootstrap docker://registry.inside/mirror"
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show what an update would do, and approve it with the dependencies that it needs
    Approve(plan::approve::Args),
    /// Put the installer into the cluster, or update it there
    Bootstrap(bootstrap::Args),
    /// Turn OLM's objects into Catalogs and Extensions
    Convert(convert::Args),
    /// Print the CustomResourceDefinitions
    #[command(after_help = "Example:\n  ferry-installer crds | kubectl apply --server-side -f -")]
    Crds {
        /// Leave out what this version of Kubernetes lacks, such as 1.29
        #[arg(long, value_name = "VERSION")]
        kube_version: Option<Release>,
    },
    /// Write this installer's image as an OCI archive
    Image(image::Args),
    /// Print the least RBAC with which a service account can install, update and remove an Extension
    Permissions(permissions::Args),
    /// Show what applying Catalogs and Extensions would do to this cluster, and change nothing
    Plan(plan::Args),
    /// Run operators on a scratch cluster, and print the operands that the mirror lacks
    Rehearse(rehearse::Args),
    /// Reconcile Catalogs and Extensions until stopped
    Run(run::Args),
    /// Show each Catalog and Extension, and what is wrong
    Status(status::Args),
    /// Remove ferry from the cluster, and leave the operators running
    Uninstall(uninstall::Args),
}

impl Cli {
    pub async fn run(self) -> Result<Exit, Failure> {
        // It cleans up when it is stopped, and listens for that itself.
        if matches!(self.command, Command::Rehearse(_)) {
            return Box::pin(self.command.run()).await;
        }
        let listen = |kind| signal(kind).or_fail(Exit::Failed, "cannot listen for signals");
        let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        let is_service = matches!(self.command, Command::Run(_));
        // Every command is safe to stop at any point. Only the service winds down, and listens for that itself.
        tokio::select! {
            result = Box::pin(self.command.run()) => return result,
            _ = terminate.recv(), if !is_service => {}
            _ = interrupt.recv() => {}
        }
        Err(Failure::message(Exit::Interrupted, "interrupted"))
    }
}

impl Command {
    async fn run(self) -> Result<Exit, Failure> {
        let outcome = match self {
            Self::Approve(args) => return plan::approve::run(args).await,
            Self::Plan(args) => return plan::run(args).await,
            Self::Bootstrap(args) => bootstrap::run(args).await,
            Self::Convert(args) => convert::run(args).await,
            Self::Crds { kube_version } => print_yaml(&api::crds(kube_version)),
            Self::Image(args) => image::run(args).await,
            Self::Permissions(args) => permissions::run(args).await,
            Self::Rehearse(args) => return rehearse::run(args).await,
            Self::Run(args) => run::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Uninstall(args) => uninstall::run(args).await,
        };
        outcome.map(|()| Exit::Done)
    }
}
