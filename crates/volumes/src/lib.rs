//! Writing a planned transfer as an archive, and reading one back into the copy routine.

mod endpoints;
mod fetch;
mod folder;
mod patches;
mod salvage;
mod settings;
mod tools;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ferry_archive::{Blueprint, LayoutError, SetId, Signer, Survey, Transfer, Writer};
use ferry_oci::{Digest, Overlay};
use ferry_registry::blocking;
use ferry_report::{Code, Exit, Failure, Finding, Observer, OrFail};
use serde::Serialize;

use self::folder::Folder;

pub use endpoints::ChainSource;
pub use fetch::{Download, are_back};
pub use folder::unfinished;
pub use salvage::{lost_layers, set_aside};
pub use settings::{Delta, Options};
pub use tools::Tools;

pub enum Outcome {
    Written(Summary),
    /// The folder had every volume, intact, and was left alone.
    AlreadyThere(Summary),
    /// A delta would bring nothing, so nothing was written.
    NothingNew,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub set: SetId,
    /// How many volumes the set has. `volumes` lists fewer if only some were asked for.
    pub volume_count: u32,
    pub volumes: Vec<PathBuf>,
    /// The size of `volumes`.
    pub bytes: u64,
    pub omitted_layers: usize,
    pub omitted_bytes: u64,
    pub patched_layers: usize,
    /// The size of those layers, and of their patches.
    pub patched_bytes: u64,
    pub patch_bytes: u64,
    pub signer: Option<Digest>,
}

/// Writes `content` as volumes in `dir`, with `ferry.lock` last. It keeps whatever of them `dir` has intact, so it is
/// safe to cancel and to repeat. With `options.only` it writes those volumes and no lock.
pub async fn write(
    mut content: Transfer,
    dir: &Path,
    given: Options,
    mut download: Download,
) -> Result<Outcome, Failure> {
    let (observer, place, dir) = (download.observer, dir, dir.to_owned());
    // One volume of an archive must fit the others.
    let may_differ = given.only.is_empty() || content.lock.archive.is_none();
    if given.patch && !may_differ && content.lock.patches().next().is_none() {
        refuse_another_set(vec!["it has no patches, so leave out `--patch`".to_owned()])?;
    }
    let owned = dir.clone();
    let (claimed, mut content, mut options) =
        blocking(move || (claim(&mut content, &owned, &given), content, given)).await;
    let Some((folder, is_new)) = claimed? else { return Ok(Outcome::NothingNew) };
    if options.patch && is_new && content.lock.patches().next().is_none() {
        let patches = patches::make(&content, place, &options, &download).await?;
        Arc::make_mut(&mut content.lock).archive.iter_mut().for_each(|settings| settings.patches = patches.clone());
    }
    let begun;
    (begun, options) = blocking(move || (begin(content, folder, &dir, &mut options, observer), options)).await;
    let Job { folder, content, writer, summary, writes_lock } = match begun? {
        Start::Job(job) => *job,
        Start::Done(summary) => return Ok(Outcome::AlreadyThere(*summary)),
    };
    let mut lost = BTreeSet::new();
    download.layers = patches::provide(&content, &writer, place, &options, &download).await?;
    download.layers = salvage::before(download.layers, place);
    let dir = place.to_owned();
    let finished = async {
        fetch::fetch(&writer, &content, &download, &mut lost).await?;
        blocking(move || {
            writer.finish(&*content.store).or_fail(Exit::Failed, "cannot finish the archive")?;
            patches::clear(&dir).or_fail(Exit::Failed, "cannot finish the archive")?;
            if writes_lock { folder.finish() } else { Ok(()) }
        })
        .await
    };
    match finished.await {
        Ok(()) => Ok(Outcome::Written(summary)),
        Err(failure) if !lost.is_empty() && writes_lock && salvage::note_lost(place, &lost).is_ok() => {
            let hint = "with `-c`, run the same command again: if upstream still lacks them, it plans anew and \
                        reuses what was fetched; with `--lock`, plan again and mirror into this folder";
            Err(unfinished_archive(failure, hint))
        }
        Err(failure) => Err(resumable(failure)),
    }
}

enum Start {
    Job(Box<Job>),
    Done(Box<Summary>),
}

struct Job {
    folder: Folder,
    content: Arc<Transfer>,
    writer: Arc<Writer>,
    summary: Summary,
    writes_lock: bool,
}

/// Takes the folder, and gives the lock its settings. Says whether the archive is a new one there, unless it would
/// bring nothing.
fn claim(content: &mut Transfer, dir: &Path, options: &Options) -> Result<Option<(Folder, bool)>, Failure> {
    if options.has_nothing_new(&content.lock) {
        return Ok(None);
    }
    let mut settings = options.settings(&content.lock);
    if let Some(locked) = content.lock.archive.as_ref().filter(|_| !options.only.is_empty()) {
        refuse_another_set(settings::differences(locked, &settings))?;
    }
    let (folder, held) = Folder::claim(dir)?;
    let begun = held.as_ref().filter(|held| held.content_id() == content.lock.content_id());
    let begun = begun.and_then(|held| held.archive.as_ref()).filter(|begun| settings::is_same_delta(begun, &settings));
    let is_new = begun.is_none();
    if let Some(begun) = begun.filter(|_| settings.patches.is_empty()) {
        settings.patches.clone_from(&begun.patches);
    }
    Arc::make_mut(&mut content.lock).archive = Some(settings);
    if let Some(Err(refusal)) = held.map(|held| folder.admit(&held, &content.lock))
        && !folder.abandon()?
    {
        return Err(refusal);
    }
    Ok(Some((folder, is_new)))
}

/// All else that comes before the first download. Where no lock is written, the scratch stays in `options`, since the
/// metadata blobs may be nowhere else.
fn begin(
    mut content: Transfer,
    folder: Folder,
    dir: &Path,
    options: &mut Options,
    observer: &dyn Observer,
) -> Result<Start, Failure> {
    let settings = content.lock.archive.clone().ok_or_else(|| cannot_lay_out(LayoutError::NoSettings))?;
    content.store =
        Arc::new(Overlay(vec![content.store, Arc::new(folder::metadata_blobs(dir)), Arc::new(options.tools.clone())]));
    let sign = |bytes: &[u8]| options.key.as_ref().map(|key| key.sign(bytes)).unwrap_or_default();
    let signer = settings.signer.map(|key| Signer { key, sign: &sign });
    let blueprint = Blueprint::new(&content.lock, &*content.store, signer).map_err(cannot_lay_out)?;

    let (set, volume_count) = (blueprint.set(), blueprint.volume_count());
    let writes_lock = options.only.is_empty() && !folder.is_finished();
    let lock_bytes = if writes_lock && !folder.is_begun() { blueprint.lock_and_small_bytes() } else { 0 };
    let survey = survey(blueprint, dir, &options.only, observer)?;
    let (volumes, sizes): (Vec<_>, Vec<_>) = survey.volumes().into_iter().unzip();
    let summary = Summary {
        set,
        volume_count,
        volumes,
        bytes: sizes.iter().sum(),
        omitted_layers: settings.omitted.len(),
        omitted_bytes: settings.omitted.iter().filter_map(|layer| content.lock.layers.get(layer)).sum(),
        patched_layers: settings.patches.len(),
        patched_bytes: settings.patches.keys().filter_map(|layer| content.lock.layers.get(layer)).sum(),
        patch_bytes: settings.patches.values().map(|patch| patch.size).sum(),
        signer: settings.signer,
    };
    if survey.is_complete() && !writes_lock {
        return Ok(Start::Done(Box::new(summary)));
    }
    folder.check_room(survey.needed_bytes().saturating_add(lock_bytes), sizes.into_iter().max().unwrap_or(0))?;
    if writes_lock {
        folder.begin(&mut content, options.scratch.take())?;
    }
    let writer = Writer::begin(survey, &*content.store).or_fail(Exit::Failed, "cannot begin the archive");
    let writer = Arc::new(writer.map_err(resumable)?);
    let content = Arc::new(content);
    Ok(Start::Job(Box::new(Job { folder, content, writer, summary, writes_lock })))
}

fn survey(blueprint: Blueprint, dir: &Path, only: &BTreeSet<u32>, observer: &dyn Observer) -> Result<Survey, Failure> {
    // An empty folder has nothing to check, and shows no step.
    let (total, progress) = (blueprint.size(), OnceLock::new());
    let step = || observer.bytes(format!("checking what `{}` already holds", dir.display()), total);
    Survey::new(blueprint, dir, only, &|bytes| progress.get_or_init(step).advance(bytes))
}

fn cannot_lay_out(error: LayoutError) -> Failure {
    let exit = if matches!(error, LayoutError::Store(_)) { Exit::Failed } else { Exit::Usage };
    Failure::new(exit, Finding::error(Code::ArchiveLayout, "cannot lay out the archive").caused_by(&error))
}

fn refuse_another_set(differences: Vec<String>) -> Result<(), Failure> {
    if differences.is_empty() {
        return Ok(());
    }
    let finding = Finding::error(Code::AnotherSet, "this volume would not fit the set of its lock")
        .hint("`--volume` needs only `--lock`, and the `--sign-key` of the first run");
    Err(Failure::new(Exit::Usage, differences.into_iter().fold(finding, Finding::cause)))
}

fn resumable(failure: Failure) -> Failure {
    unfinished_archive(failure, "run the same command again; it continues where this one stopped")
}

fn unfinished_archive(mut failure: Failure, hint: &str) -> Failure {
    failure.findings.push(Finding::error(Code::ArchiveUnfinished, "the archive is unfinished").hint(hint));
    failure
}
