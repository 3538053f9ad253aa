//! `ferry-installer convert`: from OLM's objects to Catalogs and Extensions. It changes nothing.
//!
//! Each converter takes the fields that it maps out of an object. Whatever is left is then named to the user.

mod catalogs;
mod cluster_extension;
mod conversion;
mod input;
mod mirror_sets;
mod object;
mod subscription;

use std::io::IsTerminal;
use std::path::PathBuf;

use ferry_report::{Exit, Failure, count};

use self::conversion::Conversion;
use crate::commands::common::{connect, print_objects};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry-installer convert --from-cluster --adopt > ferry.yaml")]
pub struct Args {
    /// YAML or JSON files, folders of them, or - for standard input. Default: what is piped in, or else the cluster
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The same as FILE, as kubectl spells it
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Read the cluster's objects. Files add to them, and replace those of the same name
    #[arg(long)]
    from_cluster: bool,
    /// Let each Extension take over the operator that OLM runs, with its data
    #[arg(long)]
    adopt: bool,
    /// The namespace of objects that name none
    #[arg(short, long)]
    namespace: Option<String>,
    /// Print a JSON List, which kubectl applies too
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let mut files = [args.files, args.filename].concat();
    let is_unsaid = files.is_empty() && !args.from_cluster;
    if is_unsaid && !std::io::stdin().is_terminal() {
        files.push(input::STANDARD_INPUT.into());
    }
    let from_files = input::from_files(files).await?;
    let mut objects = Vec::new();
    if args.from_cluster || is_unsaid && from_files.is_empty() {
        let cluster = connect().await.map_err(|it| it.hint("name the files to convert, or set KUBECONFIG"))?;
        objects = input::from_cluster(&cluster).await?;
    }
    objects.extend(from_files);

    let Conversion { catalogs, extensions, findings } = Conversion::of(objects, args.namespace, args.adopt)?;
    let summary =
        format!("converted to {} and {}", count(catalogs.len(), "Catalog"), count(extensions.len(), "Extension"));
    print_objects(&[catalogs, extensions].concat(), args.json)?;
    ferry_report::emit(&Failure::if_errors(Exit::Partial, findings)?);
    ferry_report::note(summary);
    ferry_report::next("kubectl apply -f FILE, with this output as FILE");
    Ok(())
}
