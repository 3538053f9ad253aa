//! oc-mirror v2's command forms, translated into `ferry mirror` and `ferry import`. Only `cli` imports this.

pub mod delete;
mod dry_run;
mod foreign;
mod history;
pub mod list;
mod narrower;
mod words;

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::builder::{BoolishValueParser, TypedValueParser};
use ferry_archive::{Archive, Scratch, Transfer};
use ferry_plan::config::{Config, Operator};
use ferry_plan::{Planned, podman_paths};
use ferry_registry::blocking;
use ferry_report::{Exit, Failure, emit};
use ferry_site::Destination;
use ferry_site::resources::Audience;
use ferry_verify::{Checks, Depth, TrustArgs, judge, place_parser};
use jiff::civil::Date;

use self::dry_run::DryRun;
use self::foreign::ForeignFlags;
use self::history::{History, WORKING_DIR};
use crate::commands::mirror::{self, Job, Target};
use crate::commands::{import, plan};
use crate::options::without_effect;
use crate::publish::{self, DEFAULT_OUT, Publishing};

pub use self::words::translate;

const KEY_VARIABLE: &str = "FERRY_KEY";
const SIGN_KEY_VARIABLE: &str = "FERRY_SIGN_KEY";
const REMOVAL_VARIABLE: &str = "FERRY_ALLOW_REMOVAL";
const UNSIGNED_VARIABLE: &str = "FERRY_ALLOW_UNSIGNED";

pub const HELP: &str = "\
The word `oc-mirror` can be left out. --since also takes a date, as 2026-03-01.

Environment, for scripts that cannot be given flags:
  FERRY_SIGN_KEY        as --sign-key
  FERRY_KEY             as --key; several are joined by `:`
  FERRY_ALLOW_UNSIGNED  `true` is as --allow-unsigned
  FERRY_ALLOW_REMOVAL   `true` is as --allow-removal

Examples:
  ferry oc-mirror --v2 -c isc.yaml file://archive
  ferry oc-mirror --v2 -c isc.yaml --from file://archive docker://reg.inside/m --key ferry.pub
  ferry oc-mirror --v2 -c isc.yaml --workspace file://work docker://registry.example/mirror";

#[derive(clap::Args)]
#[group(id = "oc-mirror")]
pub struct Args {
    /// Import the archive in this folder; results go to its working-dir/
    #[arg(long, value_name = "file://DIR", value_parser = place_parser(), conflicts_with = "workspace")]
    from: Option<PathBuf>,
    /// Mirror straight to the registry; results go to this folder's working-dir/
    #[arg(long, value_name = "file://DIR", value_parser = place_parser())]
    workspace: Option<PathBuf>,
    /// With --from: a public key that may have signed the archive; can be repeated
    #[arg(long = "key", value_name = "PUB", requires = "from")]
    keys: Vec<PathBuf>,
    /// With --from: do not check who made the archive
    #[arg(long, requires = "from", conflicts_with = "keys")]
    allow_unsigned: bool,
    /// With --from: import even if some bundles would not install, and exit 3
    #[arg(long, requires = "from")]
    allow_uninstallable: bool,
    /// Copy nothing, and write working-dir/dry-run/mapping.txt
    #[arg(long)]
    dry_run: bool,
    /// The same, with a line for each platform of an image
    #[arg(long)]
    dry_run_manifest_lists: bool,
    /// Check publishers' signatures against --policy, or else against this machine's policy.json
    #[arg(long)]
    secure_policy: bool,
    /// The port that stands for the archive in mapping.txt; nothing listens on it
    #[arg(short, long, value_name = "N", default_value_t = 55000, hide = true)]
    port: u16,
    #[command(flatten)]
    foreign: ForeignFlags,
    #[command(flatten)]
    mirror: mirror::Args,
}

pub async fn run(mut args: Args) -> Result<Exit, Failure> {
    args.foreign.report()?;
    let since = take_date(&mut args.mirror.planning.since)?;
    let policy = &mut args.mirror.planning.policy.policy;
    if args.secure_policy && policy.is_none() {
        *policy = Some(machine_policy()?);
    }
    let usage = |message, hint| Err(Failure::message(Exit::Usage, message).hint(hint));
    args.mirror.publishing.allow_removal |= is_set(REMOVAL_VARIABLE);
    if args.mirror.config.is_empty() {
        return usage("the config is missing", "give it with `-c`; a lock is mirrored by `ferry mirror --lock`");
    }
    let (folder, destination) = match (args.mirror.destination.clone(), args.from.clone().or(args.workspace.clone())) {
        (Target::Folder(folder), None) => return to_archive(args, &folder, since).await,
        (Target::Registry(destination), Some(folder)) => (folder, destination),
        (Target::Folder(_), Some(_)) => {
            return usage(
                "`--from` and `--workspace` go with a registry",
                "write docker://HOST/PREFIX, or leave them out",
            );
        }
        (Target::Registry(_), None) => {
            let hint = "add `--from file://DIR` to import an archive, or `--workspace file://DIR` to mirror directly";
            return usage("a registry needs `--from` or `--workspace`", hint);
        }
    };
    emit(since.map(|_| without_effect("since", "a registry is always sent just what it lacks")).as_ref());
    if args.mirror.publishing.out == Path::new(DEFAULT_OUT) {
        args.mirror.publishing.out = folder.join(WORKING_DIR);
    }
    match args.from {
        Some(_) => from_archive(args, folder, destination).await,
        None => to_registry(args, &destination).await,
    }
}

async fn to_archive(mut args: Args, folder: &Path, since: Option<Date>) -> Result<Exit, Failure> {
    if args.mirror.publishing.max_nested_paths.take().is_some() {
        emit([&without_effect("max-nested-paths", "paths are chosen on the inside, so give it with `--from`")]);
    }
    let mut job = args.job()?;
    let history = History::open(folder, since)?;
    job.setting.in_folder = history.newest()?;
    if !args.is_dry() {
        return job
            .write_archive(folder, async |content, options, download| history.write(content, options, download).await)
            .await;
    }
    let (working_dir, scratch) = (folder.join(WORKING_DIR), Scratch::near(folder)?);
    let Planned { content, summary } = job.content(None, &scratch).await?;
    args.dry_run(&job.config(), &content, &working_dir)?
        .to_archive(history.base()?.as_ref().map(|base| &*base.lock))?;
    Ok(plan::exit(&summary))
}

async fn to_registry(args: Args, destination: &Destination) -> Result<Exit, Failure> {
    let mut job = args.job()?;
    let config = job.config();
    job.publishing.audience = audience(&config);
    if !args.is_dry() {
        return job.publish(destination).await;
    }
    let (client, scratch) = (args.mirror.registries.destination()?, Scratch::near(&job.publishing.out)?);
    // A registry that cannot be read gets its warning below.
    job.setting.at_site = publish::stored(&client, destination).await.unwrap_or_default();
    let Planned { content, summary } = job.content(None, &scratch).await?;
    args.dry_run(&config, &content, &job.publishing.out)?.to_registry(&client, destination, &job.publishing).await?;
    Ok(plan::exit(&summary))
}

async fn from_archive(args: Args, folder: PathBuf, destination: Destination) -> Result<Exit, Failure> {
    let trust = TrustArgs::new(
        args.trusted_keys()?,
        args.mirror.planning.policy.clone(),
        args.mirror.planning.ignore_release_signature,
    );
    let (config, warnings) = Config::load_all(&args.mirror.config)?;
    emit(&warnings);
    let settled = args.mirror.making_flags().into_iter().filter(|flag| *flag != "--ignore-release-signature");
    emit(&Vec::from_iter(settled.map(|flag| without_effect(&flag[2..], "the archive is made already"))));
    let places = vec![folder.clone()];
    let opened = blocking(move || Archive::open(&places)).await;
    let archive = Arc::new(opened.map_err(|failure| explain_foreign_archive(failure, &folder))?);
    emit(narrower::check(&config, archive.lock())?.as_ref());

    let publishing = Publishing { audience: audience(&config), ..args.mirror.publishing.clone() };
    let (registry, cluster, json) =
        (args.mirror.registries.clone(), args.mirror.planning.cluster, args.mirror.planning.json);
    if !args.is_dry() {
        drop(archive);
        let (places, allow_uninstallable) = (vec![folder], args.allow_uninstallable);
        let args =
            import::Args { places, destination, trust, allow_uninstallable, publishing, cluster, json, registry };
        return import::run(args).await;
    }
    let (mut checks, judged) = (Checks::new(trust.load()?), archive.clone());
    checks.cluster = cluster.cluster();
    let report = blocking(move || judge(&judged, &checks, Depth::AllButLayers)).await;
    let exit = import::accept(&report, args.allow_uninstallable)?;
    let content = Transfer::from(archive);
    args.dry_run(&config, &content, &publishing.out)?
        .to_registry(&registry.destination()?, &destination, &publishing)
        .await?;
    Ok(exit)
}

/// An oc-mirror script applies the whole folder.
fn audience(config: &Config) -> Audience {
    let template = |operator: &Operator| Some((operator.place(), operator.target_catalog_source_template.clone()?));
    Audience::Olm(config.operators.iter().rev().filter_map(template).collect())
}

impl Args {
    fn is_dry(&self) -> bool {
        self.dry_run || self.dry_run_manifest_lists
    }

    fn job(&self) -> Result<Job<'_>, Failure> {
        let from_environment = env::var_os(SIGN_KEY_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
        Job::new(&self.mirror, self.mirror.sign_key.as_deref().or(from_environment.as_deref()))
    }

    fn dry_run<'a>(&self, config: &'a Config, content: &'a Transfer, out: &'a Path) -> Result<DryRun<'a>, Failure> {
        let cache = format!("docker://localhost:{}", self.port).parse();
        let cache = cache.map_err(|error: String| Failure::message(Exit::Usage, error))?;
        let (with_children, json) = (self.dry_run_manifest_lists, self.mirror.planning.json);
        Ok(DryRun { config, content, working_dir: out, cache, with_children, json })
    }

    /// None where any archive is allowed. A flag comes before the environment, and there a key comes first.
    fn trusted_keys(&self) -> Result<Vec<PathBuf>, Failure> {
        if self.allow_unsigned || !self.keys.is_empty() {
            return Ok(self.keys.clone());
        }
        let keys = env::var_os(KEY_VARIABLE).unwrap_or_default();
        let keys: Vec<_> = env::split_paths(&keys).filter(|key| !key.as_os_str().is_empty()).collect();
        if !keys.is_empty() || is_set(UNSIGNED_VARIABLE) {
            return Ok(keys);
        }
        let hint = format!(
            "give its public key with `--key` or {KEY_VARIABLE}; `--allow-unsigned` or {UNSIGNED_VARIABLE}=true \
             takes any archive"
        );
        Err(Failure::message(Exit::Usage, "`--from` needs to know who may have made the archive").hint(hint))
    }
}

fn is_set(variable: &str) -> bool {
    let value = env::var_os(variable).unwrap_or_default();
    BoolishValueParser::new().parse_ref(&clap::Command::default(), None, &value).is_ok_and(|is_set| is_set)
}

/// Takes the date out of the values of `--since`, and leaves the locks.
fn take_date(since: &mut Vec<PathBuf>) -> Result<Option<Date>, Failure> {
    let mut date = None;
    for value in std::mem::take(since) {
        match Date::strptime("%Y-%m-%d", value.as_os_str().as_encoded_bytes()) {
            Ok(day) if value.as_os_str().len() == "2026-03-01".len() => date = Some(day),
            _ if value.exists() => since.push(value),
            _ => {
                let message = format!("`--since {}` is neither a date nor a lock", value.display());
                return Err(Failure::message(Exit::Usage, message).hint("write a date as 2026-03-01"));
            }
        }
    }
    Ok(date)
}

/// The file that podman and oc-mirror would use.
fn machine_policy() -> Result<PathBuf, Failure> {
    podman_paths("policy.json").into_iter().next().ok_or_else(|| {
        let places = "~/.config/containers, /etc/containers or /usr/share/containers";
        Failure::message(Exit::Usage, format!("`--secure-policy` finds no policy.json in {places}"))
            .hint("name a policy with `--policy`")
    })
}

/// Both tools give their volumes the same names.
fn explain_foreign_archive(failure: Failure, folder: &Path) -> Failure {
    let first_path = || {
        let mut archive = tar::Archive::new(std::fs::File::open(folder.join("mirror_000001.tar")).ok()?);
        archive.entries().ok()?.next()?.ok()?.path().ok().map(|path| path.into_owned())
    };
    match first_path().is_some_and(|path| path.starts_with("docker") || path.starts_with(WORKING_DIR)) {
        true => failure.hint("oc-mirror made this archive: load it with oc-mirror, or make it again with ferry"),
        false => failure,
    }
}
