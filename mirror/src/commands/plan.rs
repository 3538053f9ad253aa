//! `ferry plan`, and the flags that `ferry mirror` shares with it.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferry_archive::{Receipt, Scratch, Transfer, lock_file};
use ferry_oci::Platform;
use ferry_plan::config::Config;
use ferry_plan::{Planned, Request, Setting, Summary};
use ferry_registry::blocking;
use ferry_report::{Code, Exit, Failure, Finding, emit, next, note, print, print_json, shell_word};
use ferry_verify::{ClusterArgs, PolicyArgs};
use serde_json::json;

use super::next_steps;
use crate::options::{RegistryArgs, without_effect};
use crate::progress::Terminal;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry plan -c imageset.yaml --since march/ferry.lock")]
pub struct Args {
    /// The ImageSetConfiguration; several are read as one [default: imageset.yaml]
    #[arg(short, long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Where to write the lock; its metadata blobs go to FILE.d
    #[arg(long, value_name = "FILE", default_value = lock_file::NAME)]
    lock: PathBuf,
    /// Go on even if packages would leave a catalog, or a tag would go to another source's image
    #[arg(long)]
    allow_removal: bool,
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
    /// Go on from this output of `ferry receipt`, and leave out exactly its layers
    #[arg(long, value_name = "RECEIPT")]
    pub have: Option<PathBuf>,
    /// The name of this config's line of transfers; later transfers inherit it
    #[arg(long, value_name = "NAME", value_parser = parse_stream)]
    stream: Option<String>,
    /// Move only these packages and what they need, and leave all else as the earlier transfer has it
    #[arg(long, value_name = "PACKAGE", num_args = 1.., value_delimiter = ',')]
    only: Vec<String>,
    /// Let earlier bundles go, but for the N newest of each channel and the steps that they need
    #[arg(long, value_name = "N")]
    keep_versions: Option<NonZeroUsize>,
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
    pub ignore_release_signature: bool,
    #[command(flatten)]
    pub policy: PolicyArgs,
    #[command(flatten)]
    pub cluster: ClusterArgs,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

fn parse_stream(name: &str) -> Result<String, String> {
    let rule = "write at most 128 letters, digits, `_`, `.` and `-`, and start with a letter or a digit";
    if ferry_oci::is_tag(name) { Ok(name.to_owned()) } else { Err(rule.to_owned()) }
}

/// Gives each package after `--only` a flag of its own, so that the list ends at a destination.
pub fn repeat_only(line: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let is_package =
        |word: &OsString| word.to_str().is_some_and(|word| !word.starts_with('-') && !word.contains("://"));
    let (mut line, mut words) = (line.peekable(), Vec::new());
    while let Some(word) = line.next() {
        if word != "--only" || !line.peek().is_some_and(is_package) {
            words.push(word);
            continue;
        }
        while let Some(package) = line.next_if(is_package) {
            words.push(format!("--only={}", package.display()).into());
        }
    }
    words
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

async fn plan(Args { config, lock, allow_removal, planning, registries }: Args) -> Result<Exit, Failure> {
    let (setting, _) = planning.setting(&registries, allow_removal)?;
    let request = planning.request(&config, &setting)?;
    planning.refuse_to_overwrite(&lock)?;
    let scratch = Scratch::near(&lock)?;
    let Planned { content, summary } = ferry_plan::plan(&request, &setting, &registries.source()?, &scratch).await?;
    save(content, &lock).await?;
    emit(&summary.news());
    if planning.json { print_json(&summary) } else { print(&summary) }?;
    let bases =
        planning.since.iter().map(|path| ("--since", path)).chain(planning.have.iter().map(|it| ("--have", it)));
    let since: String = bases.map(|(flag, path)| format!(" {flag} {}", shell_word(path.display()))).collect();
    note(format_args!("wrote {}", lock.display()));
    if since.is_empty() {
        note("this is a first transfer; for an update, plan with --since and the last one");
    }
    next(next_steps::mirror_lock(&lock, &format!("{since}{}", registries.flags())));
    Ok(exit(&summary))
}

pub async fn save(Transfer { lock, store }: Transfer, path: &Path) -> Result<(), Failure> {
    let path = path.to_owned();
    blocking(move || lock_file::save(&path, &lock, &*store)).await
}

pub fn exit(summary: &Summary) -> Exit {
    if summary.is_partial() { Exit::Partial } else { Exit::Done }
}

impl PlanningArgs {
    /// With `--only` and no config, it takes that of the earlier transfer.
    pub fn request(&self, configs: &[PathBuf], setting: &Setting) -> Result<Request, Failure> {
        let (mut config, warnings) =
            match (configs, setting.since.iter().rev().max_by_key(|base| base.lock.stream.number)) {
                ([], _) if self.only.is_empty() => Config::load_all(&["imageset.yaml".into()])?,
                ([], Some(base)) => (Request::of(&base.lock)?.config, Vec::new()),
                ([], None) => {
                    let failure = Failure::message(Exit::Usage, "`--only` needs an earlier transfer");
                    return Err(failure.hint("name its lock or its folder with `--since`"));
                }
                (configs, _) => Config::load_all(configs)?,
            };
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
        let Self { declared_only, skip_missing, keep_versions, .. } = *self;
        Ok(Request {
            config,
            platforms,
            declared_only,
            skip_missing,
            keep_versions,
            only: self.only.iter().cloned().collect(),
        })
    }

    pub fn setting(
        &self,
        registries: &RegistryArgs,
        allow_removal: bool,
    ) -> Result<(Setting, Option<Receipt>), Failure> {
        let policy = self.policy.load()?;
        emit(policy.iter().flat_map(|policy| policy.warnings()));
        let since = self.since.iter().map(|path| Transfer::open_earlier(path)).collect::<Result<_, _>>()?;
        let receipt = self.have.as_deref().map(Receipt::load).transpose()?;
        let lookaside = Arc::new(ferry_plan::Lookaside::load(registries.registries_d.as_deref())?);
        if self.since.is_empty() && receipt.as_ref().is_some_and(|it| it.streams.is_empty() && !it.layers.is_empty()) {
            let finding = Finding::warning(Code::ReceiptOld, "the receipt does not tell which bundles the site has");
            emit([&finding.hint("make it again with this ferry, or add `--since` with the last transfer")]);
        }
        let setting = Setting {
            policy: policy.map(Arc::new),
            cluster: self.cluster.cluster(),
            stream: self.stream.clone(),
            since,
            in_receipt: receipt.iter().flat_map(|receipt| &receipt.streams).cloned().collect(),
            allow_removal,
            lookaside,
            observer: &Terminal,
            in_folder: Vec::new(),
            at_site: Vec::new(),
            lost_layers: Default::default(),
            downloads: Arc::default(),
        };
        Ok((setting, receipt))
    }

    /// The flags among these that choose content, which a lock has settled already.
    pub fn choosing_flags(&self) -> Vec<&'static str> {
        let flags = [
            ("--stream", self.stream.is_some()),
            ("--only", !self.only.is_empty()),
            ("--keep-versions", self.keep_versions.is_some()),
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
        let mut earlier = self.since.iter().flat_map(|path| [path.clone(), path.join(lock_file::NAME)]);
        if earlier.any(|path| path.canonicalize().is_ok_and(|path| path == target)) {
            let message = format!("the new lock would overwrite {}, which `--since` names", lock.display());
            return Err(Failure::message(Exit::Usage, message).hint("name another file with `--lock`"));
        }
        Ok(())
    }
}
