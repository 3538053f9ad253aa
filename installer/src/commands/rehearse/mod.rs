//! `ferry-installer rehearse`: runs operators on a scratch cluster, to find the images that only their code names.

mod scratch;
mod stage;
mod verdict;
mod workloads;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ferry_olm::crd_safety::objects_of_file;
use ferry_report::{Exit, Failure, OrFail, nearest, note, print_data, print_json, read_text, some_of};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use self::stage::Stage;
use self::verdict::Rehearsed;
use super::common::{connect, list_all, require_crds};
use crate::api::{self, Extension, Package};
use crate::cluster::Cluster;
use crate::registry::settings::DEFAULT_NAMESPACE;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  kubectl label namespace kube-system ferry.airgap/scratch=true\n  ferry-installer rehearse prometheus"
)]
pub struct Args {
    /// Packages of the cluster's Catalogs
    #[arg(value_name = "PACKAGE", required = true)]
    packages: Vec<String>,
    /// Resources to create in place of the bundles' examples; can be repeated
    #[arg(short, long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Stop watching once nothing new has appeared for this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = time)]
    settle: Duration,
    /// How long an operator may take to become ready, and its workloads to settle
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = time)]
    timeout: Duration,
    /// The installer's own namespace, which has the mirror's login and CA
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn time(text: &str) -> Result<Duration, String> {
    api::duration("it", Some(text), Duration::ZERO).map_err(|problem| problem.message)
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let given = args.files.iter().map(|file| read_resources(file)).collect::<Result<Vec<_>, _>>()?.concat();
    let cluster = connect().await?;
    scratch::require_mark(&cluster).await?;
    require_crds(&cluster).await?;
    scratch::clear(&cluster).await?;
    require_offered(&cluster, &args.packages).await?;

    let listen = |kind| signal(kind).or_fail(Exit::Failed, "cannot listen for signals");
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let mut stop = async || {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        Failure::message(Exit::Interrupted, "interrupted")
    };
    let (mut results, mut untidy) = (Vec::<Rehearsed>::new(), Ok(()));
    for package in BTreeSet::from_iter(&args.packages) {
        let outcome = tokio::select! {
            rehearsed = Box::pin(Stage::new(&cluster, &args, package).play(&given)) => Ok(rehearsed),
            failure = stop() => Err(failure),
        };
        note(format_args!("{package}: cleaning up"));
        untidy = tokio::select! {
            cleared = scratch::clear(&cluster) => cleared,
            failure = stop() => Err(failure.hint("the next rehearsal removes what is left")),
        };
        let failure = outcome.map(|rehearsed| results.push(rehearsed)).err();
        untidy = failure.map_or(untidy, Err);
        if untidy.is_err() {
            break;
        }
    }
    results.iter().for_each(|result| note(result.line()));
    if args.json {
        print_json(&json!({"packages": results}))
    } else {
        print_data(verdict::config(&results).as_bytes())
    }?;
    untidy.map(|()| verdict::exit(&results))
}

fn read_resources(file: &Path) -> Result<Vec<Value>, Failure> {
    let what = format!("cannot read `{}`", file.display());
    let objects = objects_of_file(&read_text(file).or_fail(Exit::Usage, &what)?).or_fail(Exit::Usage, &what)?;
    let is_whole =
        |it: &Value| it["apiVersion"].is_string() && it["kind"].is_string() && it["metadata"]["name"].is_string();
    if objects.is_empty() || !objects.iter().all(is_whole) {
        return Err(
            Failure::message(Exit::Usage, what).hint("give resources that each have an apiVersion, a kind and a name")
        );
    }
    Ok(objects)
}

async fn require_offered(cluster: &Cluster, packages: &[String]) -> Result<(), Failure> {
    let offered =
        BTreeSet::from_iter(list_all::<Package>(cluster, "Package").await?.into_iter().map(|it| it.spec.package));
    if let Some(package) = packages.iter().find(|package| !offered.contains(*package)) {
        let meant = nearest(package, offered.iter().map(String::as_str)).map(|it| format!("did you mean `{it}`?"));
        let hint =
            meant.unwrap_or("apply the mirror's catalogs.yaml, and wait until its Catalogs are Ready".to_owned());
        return Err(Failure::message(Exit::Usage, format!("no Catalog offers `{package}`")).hint(hint));
    }
    let extensions = list_all::<Extension>(cluster, "Extension").await?;
    let running =
        Vec::from_iter(extensions.iter().filter_map(|it| it.spec.package.as_ref()).filter(|it| packages.contains(it)));
    if !running.is_empty() {
        let message = format!("the cluster has an Extension for {} already", some_of(running, 5));
        return Err(Failure::message(Exit::Usage, message).hint("delete that first; a cluster holds a package once"));
    }
    Ok(())
}
