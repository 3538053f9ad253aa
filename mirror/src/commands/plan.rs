//! `ferry plan`, and the flags that `ferry mirror` shares with it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferry_archive::lock_file;
use ferry_oci::Platform;
use ferry_report::{Exit, Failure, emit, next, note, print, print_json, shell_word};
use ferry_verify::{ClusterArgs, PolicyArgs};
use serde_json::json;

use crate::blocking;
use crate::config::Config;
use crate::content::Content;
use crate::oc_mirror::without_effect;
use crate::options::RegistryArgs;
use crate::plan::{Planned, Request, Scratch, Setting, Summary};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry plan -c imageset.yaml --since march/ferry.lock")]
pub struct Args {
    /// The ImageSetConfiguration
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
    /// Where to write the lock; its small things go to FILE.d
    #[arg(long, value_name = "FILE", default_value = "ferry.lock")]
    lock: PathBuf,
    #[command(flatten)]
    planning: PlanningArgs,
    #[command(flatten)]
    registries: RegistryArgs,
}

#[derive(clap::Args)]
pub struct PlanningArgs {
    /// The lock or folder of an earlier transfer, whose bundles stay and get an upgrade path; can be repeated
    #[arg(long, value_name = "LOCK", value_parser = ferry_verify::place_parser())]
    pub since: Vec<PathBuf>,
    /// Take only this platform from multi-platform images; can be repeated
    #[arg(long = "platform", value_name = "OS/ARCH", value_delimiter = ',')]
    platforms: Vec<Platform>,
    /// Leave out what is missing upstream and all that needs it, and exit with 3
    #[arg(long)]
    skip_missing: bool,
    /// Do not mirror images that bundles only mention, as in arguments and examples
    #[arg(long)]
    declared_only: bool,
    /// Take the config's `platform.release` though it has no valid signature, as a nightly build has none
    #[arg(long)]
    ignore_release_signature: bool,
    #[command(flatten)]
    pub policy: PolicyArgs,
    #[command(flatten)]
    pub cluster: ClusterArgs,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let json = args.planning.json;
    let result = plan(args).await;
    if let Some(Failure { findings, .. }) = result.as_ref().err().filter(|_| json) {
        let (errors, warnings): (Vec<_>, Vec<_>) = findings.iter().partition(|finding| finding.is_error());
        print_json(&json!({"errors": errors, "warnings": warnings}))?;
    }
    result
}

async fn plan(Args { config, lock, planning, registries }: Args) -> Result<Exit, Failure> {
    let (request, setting) = (planning.request(&config)?, planning.setting(&registries)?);
    planning.refuse_to_overwrite(&lock)?;
    let scratch = Scratch::near(&lock)?;
    let Planned { content, summary } = crate::plan::plan(&request, &setting, &registries.source()?, &scratch).await?;
    save(content, &lock).await?;
    emit(&summary.warnings);
    if planning.json { print_json(&summary) } else { print(&summary) }?;
    let since: String = planning.since.iter().map(|path| format!(" --since {}", shell_word(path.display()))).collect();
    note(format_args!("wrote {}", lock.display()));
    let (lock, flags) = (shell_word(lock.display()), registries.flags());
    next(format_args!("ferry mirror --lock {lock}{since}{flags} --sign-key KEY file://DIR"));
    Ok(exit(&summary))
}

pub async fn save(Content { lock, store }: Content, path: &Path) -> Result<(), Failure> {
    let path = path.to_owned();
    blocking(move || lock_file::save(&path, &lock, &*store)).await
}

pub fn exit(summary: &Summary) -> Exit {
    if summary.is_partial() { Exit::Partial } else { Exit::Done }
}

impl PlanningArgs {
    pub fn request(&self, config: &Path) -> Result<Request, Failure> {
        let (mut config, warnings) = Config::load(config)?;
        emit(&warnings);
        match config.platform.as_mut().filter(|platform| platform.release.is_some()) {
            Some(platform) => platform.ignore_signature = self.ignore_release_signature,
            None if self.ignore_release_signature => {
                emit([&without_effect("ignore-release-signature", "it applies only to `platform.release`")]);
            }
            None => {}
        }
        let mut platforms = self.platforms.clone();
        platforms.sort();
        platforms.dedup();
        Ok(Request { config, platforms, declared_only: self.declared_only, skip_missing: self.skip_missing })
    }

    pub fn setting(&self, registries: &RegistryArgs) -> Result<Setting, Failure> {
        let policy = self.policy.load()?;
        emit(policy.iter().flat_map(|policy| policy.warnings()));
        let since = self.since.iter().map(|path| Content::load(path)).collect::<Result<_, _>>()?;
        let lookaside = Arc::new(crate::lookaside::Lookaside::load(registries.registries_d.as_deref())?);
        Ok(Setting { lookaside, policy: policy.map(Arc::new), cluster: self.cluster.cluster(), since })
    }

    /// The flags among these that choose content, which a lock has settled already.
    pub fn choosing_flags(&self) -> Vec<&'static str> {
        let flags = [
            ("--platform", !self.platforms.is_empty()),
            ("--skip-missing", self.skip_missing),
            ("--declared-only", self.declared_only),
            ("--ignore-release-signature", self.ignore_release_signature),
        ];
        flags.into_iter().filter_map(|(flag, is_given)| is_given.then_some(flag)).collect()
    }

    /// A `--since` lock is the only record of what a site has.
    pub fn refuse_to_overwrite(&self, lock: &Path) -> Result<(), Failure> {
        let Ok(target) = lock.canonicalize() else { return Ok(()) };
        let mut earlier = self.since.iter().flat_map(|path| [path.clone(), path.join("ferry.lock")]);
        if earlier.any(|path| path.canonicalize().is_ok_and(|path| path == target)) {
            let message = format!("the new lock would overwrite {}, which `--since` names", lock.display());
            return Err(Failure::message(Exit::Usage, message).hint("name another file with `--lock`"));
        }
        Ok(())
    }
}
