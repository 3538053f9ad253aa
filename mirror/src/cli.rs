//! The command tree.

use clap::{Parser, Subcommand};
use ferry_report::{Exit, Failure};

use crate::{commands, compat};

const HELP: &str = "\
Example:
  ferry init registry.redhat.io/redhat/redhat-operator-index:v4.18 loki-operator
  ferry mirror -c imageset.yaml --sign-key ferry.key file://march
  ferry import march docker://registry.inside/mirror --key ferry.pub

Exit codes:
    0  done
    1  failed
    2  wrong usage or config
    3  done in part; what was left out is listed
   10  content is damaged or incomplete
   11  not trusted
   12  would not install, or not valid
  130  interrupted";

/// Carries Kubernetes operators across an air gap.
///
/// Outside: plan, then mirror. Inside: verify, then import.
#[derive(Parser)]
#[command(name = "ferry", version, after_help = HELP)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a commented config for a catalog and some of its packages
    Init(commands::init::Args),
    /// Work out what must cross, and pin it in a lock
    Plan(commands::plan::Args),
    /// Copy catalogs, bundles and images to an archive or a registry
    Mirror(commands::mirror::Args),
    /// List the bundles and images of a lock or an archive
    List(commands::inspect::list::Args),
    /// Say why an image is in a lock or an archive
    Why(commands::inspect::why::Args),
    /// Review what a transfer changes: versions, rights, webhooks, CRDs and sources
    Diff(commands::inspect::diff::Args),
    /// Write out the SBOMs of archives or of a registry
    Sbom(commands::sbom::Args),
    /// Check archives and load them into a registry
    Import(commands::import::Args),
    /// Take files and manifests out of archives or a registry
    Extract(commands::extract::Args),
    /// Point the images in manifests at the mirror, from stdin to stdout; it is also a Helm post-renderer
    Rewrite(commands::rewrite::Args),
    /// Find out what a registry will take
    Check(commands::check::Args),
    /// List what a registry has, for `ferry mirror --have`
    Receipt(commands::receipt::Args),
    /// List the imports that a registry has seen
    History(commands::history::Args),
    /// Check a registry against the locks that were imported into it
    Audit(commands::audit::Args),
    /// Delete what ferry imported and nothing needs any more
    Prune(commands::prune::Args),
    /// Delete what a DeleteImageSetConfiguration names, as oc-mirror does
    Delete(compat::delete::Args),
    /// Make an archive of what a registry has, or fill another registry, with no upstream
    Export(commands::export::Args),
    /// Write the cluster resources of a registry again
    Resources(commands::resources::Args),
    /// Run a command line of oc-mirror v2
    #[command(after_help = compat::HELP)]
    OcMirror(Box<compat::Args>),
    /// Run oc-mirror's `list operators` or `list releases`
    #[command(hide = true)]
    OcMirrorList(compat::list::Args),
    /// Validate, explore and build catalogs
    #[command(subcommand)]
    Catalog(commands::catalog::Command),
    /// Check, render and pack one operator bundle
    #[command(subcommand)]
    Bundle(commands::bundle::Command),
    /// Make a key pair for signing archives
    Keygen(commands::keygen::Args),
    /// Check that an archive is intact and trusted, and that it installs
    Verify(commands::verify::Args),
    /// Be a read-only registry over archives or OCI layouts
    Serve(commands::serve::Args),
    /// Fetch Sigstore's trusted root, for checking keyless signatures inside
    TrustRoot(commands::trust_root::Args),
}

impl Cli {
    /// Whether a signal is its usual end.
    pub fn runs_until_stopped(&self) -> bool {
        matches!(self.command, Command::Serve(_))
    }

    pub async fn run(self) -> Result<Exit, Failure> {
        match self.command {
            Command::Init(args) => commands::init::run(args).await,
            Command::Plan(args) => commands::plan::run(args).await,
            Command::Mirror(args) => commands::mirror::run(args).await,
            Command::List(args) => commands::inspect::list::run(args),
            Command::Why(args) => commands::inspect::why::run(args),
            Command::Diff(args) => commands::inspect::diff::run(args),
            Command::Sbom(args) => commands::sbom::run(args).await,
            Command::Import(args) => commands::import::run(args).await,
            Command::Extract(args) => commands::extract::run(args).await,
            Command::Rewrite(args) => commands::rewrite::run(args).await,
            Command::Check(args) => commands::check::run(args).await,
            Command::Receipt(args) => commands::receipt::run(args).await,
            Command::History(args) => commands::history::run(args).await,
            Command::Audit(args) => commands::audit::run(args).await,
            Command::Prune(args) => commands::prune::run(args).await,
            Command::Delete(args) => compat::delete::run(args).await,
            Command::Export(args) => commands::export::run(args).await,
            Command::Resources(args) => commands::resources::run(args).await,
            Command::OcMirror(args) => compat::run(*args).await,
            Command::OcMirrorList(args) => compat::list::run(args).await,
            Command::Bundle(command) => commands::bundle::run(command).await,
            Command::Catalog(command) => commands::catalog::run(command).await,
            Command::Keygen(args) => commands::keygen::run(&args),
            Command::Verify(args) => commands::verify::run(args).await,
            Command::Serve(args) => commands::serve::run(args).await,
            Command::TrustRoot(args) => commands::trust_root::run(args).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn only_oc_mirrors_lines_change() {
        for (line, expected) in [
            ("-c delete file://d --v2", "oc-mirror -c delete file://d --v2"),
            ("file://d --dry-run=false --v2=true -c=f", "oc-mirror file://d --v2 -c=f"),
            ("--v2 -c f --dest-tls-verify delete --generate=1", "delete --v2 -c f --dest-tls-verify --generate"),
            ("mirror -c f --from file://d docker://r", "oc-mirror -c f --from file://d docker://r"),
            ("mirror delete --src-tls-verify=false", "delete --src-tls-verify=false"),
            ("delete --force-cache-delete true --delete-id true", "delete --force-cache-delete --delete-id true"),
            ("--v2 version", "--version"),
            ("list operators --catalog list", "oc-mirror-list operators --catalog list"),
            ("list operators --json", "list operators --json"),
            ("mirror -c f file://d", "mirror -c f file://d"),
            ("improt d docker://r", "improt d docker://r"),
            ("--help", "--help"),
        ] {
            let line = ["ferry"].into_iter().chain(line.split(' ')).map(Into::into).collect();
            let translated = crate::compat::translate(&super::Cli::command(), line);
            assert_eq!(translated[1..].join(" ".as_ref()), expected);
        }
    }
}
