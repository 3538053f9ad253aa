//! `ferry mirror`: plans, or takes a lock, and copies its content to volumes or to a registry.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use ferry_archive::{MIN_VOLUME_SIZE, Scratch, Transfer};
use ferry_plan::config::Config;
use ferry_plan::{Planned, Request, Setting, layer_source, sign_catalogs, take_lost_signatures};
use ferry_registry::Client;
use ferry_report::{Code, Exit, Failure, Finding, Size, count, emit, next, note, print, print_json};
use ferry_site::{Destination, Origin, SignedLock};
use ferry_trust::SigningKey;
use ferry_volumes::{Delta, Download, Outcome, Tools};
use serde_json::json;

use super::next_steps;
use super::plan::{PlanningArgs, exit, save};
use crate::options::{RegistryArgs, parse_size};
use crate::progress::Terminal;
use crate::publish::{self, Publishing};

const EXAMPLES: &str = "\
Examples:
  ferry mirror -c imageset.yaml --sign-key ferry.key file://march
  ferry mirror -c imageset.yaml --sign-key ferry.key --since march file://april
  ferry mirror -c imageset.yaml --sign-key ferry.key --since april --patch file://may
  ferry mirror --since april --only loki-operator --sign-key ferry.key file://fix
  ferry mirror --lock april/ferry.lock --sign-key ferry.key --volume 7 file://repair
  ferry mirror -c imageset.yaml docker://registry.example/mirror";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// file://DIR for an archive, or docker://HOST/PREFIX for a registry
    pub destination: Target,
    /// The ImageSetConfiguration to plan from; several are read as one. `ferry mirror` defaults to imageset.yaml
    #[arg(short, long, value_name = "FILE")]
    pub config: Vec<PathBuf>,
    /// The lock to mirror; with --config, where to write a copy of the new lock
    #[arg(long, value_name = "FILE")]
    lock: Option<PathBuf>,
    /// The key that signs the archive and the mirrored catalogs; its password is COSIGN_PASSWORD
    #[arg(long, value_name = "KEY")]
    pub sign_key: Option<PathBuf>,
    #[command(flatten)]
    pub planning: PlanningArgs,
    #[command(flatten, next_help_heading = "To an archive")]
    archive: ArchiveArgs,
    #[command(flatten, next_help_heading = "To a registry")]
    pub publishing: Publishing,
    #[command(flatten)]
    pub registries: RegistryArgs,
}

#[derive(clap::Args, Default, PartialEq)]
struct ArchiveArgs {
    /// No volume is larger [default: the config's archiveSize, else 4GB, which fits FAT32]
    #[arg(long, value_name = "SIZE", value_parser = parse_volume_size)]
    volume_size: Option<u64>,
    /// Make only this volume, to replace a damaged one; can be repeated
    #[arg(long = "volume", value_name = "N", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    volumes: Vec<u32>,
    /// Carry every layer, even with --since or --have
    #[arg(long)]
    full: bool,
    /// With --since or --have, carry new layers as patches against old ones; it takes time on both sides
    #[arg(long, conflicts_with = "full")]
    patch: bool,
    /// Carry ferry, ferry-verify and ferry-installer under tools/, where the archive's signature covers them
    #[arg(long)]
    include_tools: bool,
}

pub fn parse_volume_size(text: &str) -> Result<u64, String> {
    Some(parse_size(text)?)
        .filter(|size| *size >= MIN_VOLUME_SIZE)
        .ok_or_else(|| format!("a volume has at least {}; give a unit, as in 4GB", Size(MIN_VOLUME_SIZE)))
}

#[derive(Clone)]
pub enum Target {
    Folder(PathBuf),
    Registry(Destination),
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_prefix("file://") {
            Some("") => Err("file:// needs a folder, as in file://archive".to_owned()),
            Some(_) => Ok(Self::Folder(ferry_report::local_path(text))),
            None if text.starts_with("docker://") => text.parse().map(Self::Registry),
            None => Err("write file://DIR for an archive, or docker://HOST/PREFIX for a registry".to_owned()),
        }
    }
}

/// What is read before anything is fetched, so that a slip in any flag shows at once.
pub struct Job<'a> {
    args: &'a Args,
    /// None where a lock is replayed.
    request: Option<Request>,
    pub setting: Setting,
    pub publishing: Publishing,
    delta: Delta,
    key: Option<SigningKey>,
    source: Client,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let job = Job::new(&args, args.sign_key.as_deref())?;
    match &args.destination {
        Target::Folder(folder) => {
            let write =
                async |content, options, download| ferry_volumes::write(content, folder, options, download).await;
            job.write_archive(folder, write).await
        }
        Target::Registry(destination) => job.publish(destination).await,
    }
}

impl Args {
    /// The flags that were given and that say how an archive is made.
    pub fn making_flags(&self) -> Vec<&'static str> {
        let ArchiveArgs { volume_size, volumes, full, patch, include_tools } = &self.archive;
        let flags = [
            ("--lock", self.lock.is_some()),
            ("--sign-key", self.sign_key.is_some()),
            ("--since", !self.planning.since.is_empty()),
            ("--volume-size", volume_size.is_some()),
            ("--volume", !volumes.is_empty()),
            ("--full", *full),
            ("--patch", *patch),
            ("--have", self.planning.have.is_some()),
            ("--include-tools", *include_tools),
        ];
        let given = flags.into_iter().filter_map(|(flag, is_given)| is_given.then_some(flag));
        given.chain(self.planning.choosing_flags()).collect()
    }

    /// With `--only`, the earlier transfer stands in for a config.
    fn plans(&self) -> bool {
        !self.config.is_empty() || self.lock.is_none()
    }

    fn check(&self) -> Result<(), Failure> {
        let refuse = |message: String, hint| Err(Failure::message(Exit::Usage, message).hint(hint));
        match (&self.destination, self.plans(), &self.lock, self.planning.choosing_flags().join(" and ")) {
            (Target::Registry(_), ..) if self.archive != ArchiveArgs::default() || self.planning.have.is_some() => {
                refuse(
                    "--volume-size, --volume, --full, --patch, --have and --include-tools apply to an archive".into(),
                    "leave them out, or mirror to file://DIR",
                )
            }
            (Target::Folder(_), ..) if self.publishing.max_nested_paths.is_some() => {
                refuse("--max-nested-paths applies to a registry".into(), "give it to `ferry import`")
            }
            _ if self.archive.patch && self.planning.since.is_empty() && self.planning.have.is_none() => refuse(
                "--patch needs to know which layers the site has".into(),
                "give the earlier transfer with --since, or a receipt with --have",
            ),
            (_, true, ..) if !self.archive.volumes.is_empty() => refuse(
                "--volume remakes a part of an archive, so it cannot plan anew".into(),
                "give `--lock DIR/ferry.lock` in place of the config",
            ),
            (_, false, _, flags) if !flags.is_empty() => {
                refuse(format!("{flags} cannot change what a lock holds"), "plan again with `-c`")
            }
            (_, true, Some(lock), _) => self.planning.refuse_to_overwrite(lock),
            _ => Ok(()),
        }
    }
}

impl<'a> Job<'a> {
    pub fn new(args: &'a Args, sign_key: Option<&Path>) -> Result<Self, Failure> {
        args.check()?;
        let (setting, receipt) = args.planning.setting(&args.registries, args.publishing.allow_removal)?;
        let request = args.plans().then(|| args.planning.request(&args.config, &setting)).transpose()?;
        Ok(Self {
            delta: match receipt {
                _ if args.archive.full => Delta::Full,
                Some(receipt) => Delta::Have(receipt),
                None if setting.since.is_empty() => Delta::AsLocked,
                None => Delta::Since(setting.since.clone()),
            },
            key: sign_key.map(SigningKey::load).transpose()?,
            source: args.registries.source()?,
            publishing: args.publishing.clone(),
            args,
            request,
            setting,
        })
    }

    /// Empty where a lock is replayed.
    pub fn config(&self) -> Config {
        self.request.as_ref().map(|request| request.config.clone()).unwrap_or_default()
    }

    pub async fn write_archive(
        mut self,
        folder: &Path,
        write: impl AsyncFnOnce(Transfer, ferry_volumes::Options, Download) -> Result<Outcome, Failure>,
    ) -> Result<Exit, Failure> {
        let tools = if self.args.archive.include_tools {
            ferry_registry::blocking(crate::tools::find).await?
        } else {
            Tools::default()
        };
        self.setting.lost_layers = ferry_volumes::lost_layers(folder);
        let is_same_request =
            |content: &Transfer| self.request.as_ref().is_some_and(|new| self.setting.could_give(new, content));
        let unfinished = match ferry_volumes::unfinished(folder)?.filter(is_same_request) {
            Some(content) if ferry_volumes::are_back(&self.setting.lost_layers, &content, &self.source).await => {
                Some(content)
            }
            _ => None,
        };
        if unfinished.is_some() {
            note(format_args!("continuing the unfinished archive in {}, with its own lock", folder.display()));
        }
        let scratch = Scratch::near(folder)?;
        let Planned { content, summary } = self.content(unfinished, &scratch).await?;
        let ArchiveArgs { volume_size, volumes, .. } = &self.args.archive;
        if !volumes.is_empty() && content.lock.archive.is_none() {
            let message = "this lock is a plan's, so the volume may not fit an archive that was made earlier";
            let hint = "to replace a damaged volume, give the lock in that archive's folder: `--lock DIR/ferry.lock`";
            emit([&Finding::warning(Code::LockOfAPlan, message).hint(hint)]);
        }
        let is_signed = self.key.is_some();
        let layers = layer_source(&content, &self.setting, &self.config(), &self.source);
        let earlier = self.bases_of_patches(&content, folder);
        let options = ferry_volumes::Options {
            patch: self.args.archive.patch,
            earlier,
            volume_size: volume_size.or(self.request.and_then(|request| request.config.archive_size)),
            delta: self.delta,
            key: self.key,
            only: volumes.iter().copied().collect(),
            scratch: Some(scratch),
            tools,
        };
        let download = Download { layers, client: self.source, observer: &Terminal };
        let outcome = write(content, options, download).await?;
        let (archive, verb) = match outcome {
            Outcome::Written(archive) => (Some(archive), "wrote"),
            Outcome::AlreadyThere(archive) => (Some(archive), "found, intact,"),
            Outcome::NothingNew => (None, ""),
        };
        match &archive {
            _ if self.args.planning.json => print_json(&json!({"plan": summary, "archive": archive})),
            Some(archive) => print(format_args!("{}\n{verb} {}", summary.totals(), describe(archive, folder))),
            None => print("nothing new since the earlier transfer, so nothing was written"),
        }?;
        if let Some(archive) = &archive {
            if !is_signed {
                let message = "the archive is not signed, so anyone on the way can change it";
                let hint = "make a key with `ferry keygen`, and give it with `--sign-key`";
                emit([&Finding::warning(Code::ArchiveUnsigned, message).hint(hint)]);
            }
            next_steps::after_archive(archive, folder, self.args.sign_key.as_deref(), &self.args.planning.since);
        } else if self.args.plans() {
            next("run this again when upstream has changed");
        } else {
            next("a lock never changes, so look for updates with `-c imageset.yaml` in place of `--lock`");
        }
        Ok(exit(&summary))
    }

    /// A base may have crossed long before the last transfer, or as a patch itself.
    fn bases_of_patches(&self, content: &Transfer, folder: &Path) -> Vec<Transfer> {
        let (args, since) = (self.args, &self.setting.since);
        if args.archive.patch && since.is_empty() {
            let message = "a receipt does not name the site's earlier images, so few layers will get a patch";
            emit([&Finding::warning(Code::PatchNotMade, message).hint("add `--since` with the last transfer")]);
        }
        if !args.archive.patch && content.lock.patches().next().is_none() {
            return Vec::new();
        }
        let places = args.planning.since.iter().chain(&args.lock).cloned().chain([folder.to_owned()]);
        let locks = since.iter().chain([content]).map(|transfer| &*transfer.lock);
        [since.clone(), ferry_archive::ancestors(locks, &Vec::from_iter(places))].concat()
    }

    pub async fn publish(mut self, destination: &Destination) -> Result<Exit, Failure> {
        let (Args { registries, planning, .. }, publishing) = (self.args, &self.publishing);
        let client = registries.destination()?;
        if self.request.is_some() {
            self.setting.at_site = publish::stored(&client, destination).await?;
        }
        let scratch = Scratch::near(&publishing.out)?;
        let Planned { mut content, summary } = self.content(None, &scratch).await?;
        Arc::make_mut(&mut content.lock).archive = None;
        let origin = Origin {
            signer: self.key.as_ref().map(|key| key.public_key().digest()),
            policy: self.setting.policy.as_ref().map(|policy| policy.digest()),
            ..Origin::default()
        };
        let provenance = (SignedLock::new(&content.lock, self.key.as_ref()), origin);
        let layers = layer_source(&content, &self.setting, &self.config(), &self.source);
        let published = publish::publish(&client, destination, publishing, content.clone(), layers, provenance).await?;
        let lock = publishing.out.join(ferry_archive::lock_file::NAME);
        if planning.refuse_to_overwrite(&lock).is_ok() {
            save(content, &lock).await?;
        }
        if planning.json {
            print_json(&json!({"plan": summary, "import": published}))?;
        } else {
            print(format_args!("{}\n{published}", summary.totals()))?;
        }
        next_steps::after_import(&published, publishing, registries);
        Ok(exit(&summary))
    }

    /// The content to copy, judged and with its catalogs signed.
    pub async fn content(&self, unfinished: Option<Transfer>, scratch: &Scratch) -> Result<Planned, Failure> {
        let Self { setting, source, .. } = self;
        let mut lost = Vec::new();
        let mut replay = |mut content: Transfer| {
            lost = take_lost_signatures(&mut content);
            ferry_plan::replay(content, setting, source, scratch)
        };
        let mut planned = match (unfinished, &self.request, &self.args.lock) {
            (Some(content), ..) => replay(content).await,
            (None, Some(request), _) => ferry_plan::plan(request, setting, source, scratch).await,
            (None, None, Some(lock)) => {
                let mut content = Transfer::open(lock)?;
                emit(&ferry_plan::adopt(&mut content, setting)?);
                replay(content).await
            }
            (None, None, None) => {
                Err(Failure::message(Exit::Usage, "give a config with `-c`, or a lock with `--lock`"))
            }
        }?;
        emit(&planned.summary.news());
        sign_catalogs(&mut planned.content, self.key.as_ref(), &lost)?;
        if let (Some(_), Some(copy)) = (&self.request, &self.args.lock) {
            save(planned.content.clone(), copy).await?;
        }
        Ok(planned)
    }
}

fn describe(archive: &ferry_volumes::Summary, folder: &Path) -> String {
    let volumes = match archive.volumes.len() {
        made if made == archive.volume_count as usize => count(made, "volume"),
        made => format!("{made} of the {} volumes", archive.volume_count),
    };
    let mut text = format!("{volumes} of set {} in {}: {}", archive.set, folder.display(), Size(archive.bytes));
    if archive.omitted_layers > 0 {
        let omitted = count(archive.omitted_layers, "layer");
        text += &format!(", a delta that leaves out {omitted} ({})", Size(archive.omitted_bytes));
    }
    if archive.patched_layers > 0 {
        let (layers, whole) = (count(archive.patched_layers, "layer"), Size(archive.patched_bytes));
        text += &format!(", with {} of patches for {layers} ({whole})", Size(archive.patch_bytes));
    }
    text
}
