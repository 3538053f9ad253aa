//! One `file://DIR` for every run, as oc-mirror scripts have it: each archive replaces the last, and is a delta of it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferry_archive::{Archive, Transfer, lock_file};
use ferry_registry::blocking;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, note};
use ferry_volumes::{Delta, Download, Options, Outcome};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime};

/// Below the archive's folder or the workspace.
pub const WORKING_DIR: &str = "working-dir";
/// No colon, which FAT does not allow.
const FILE_NAME: &str = "ferry-%Y%m%dT%H%M%S%.fZ.lock";

/// The lock of every archive that was made in a folder. Only the newest of each stream keeps its metadata blobs.
pub struct History {
    dir: PathBuf,
    /// Oldest first.
    runs: Vec<(DateTime, PathBuf)>,
    /// The run that the next archive builds on.
    base: Option<usize>,
    _in_use: File,
}

impl History {
    /// With `since`, the base is the last run before that day, in UTC.
    pub fn open(dir: &Path, since: Option<Date>) -> Result<Self, Failure> {
        let (folder, what) = (folder(dir), format!("cannot write to `{}`", dir.display()));
        let in_use = fs::create_dir_all(&folder).and_then(|()| File::open(&folder)).or_fail(Exit::Failed, &what)?;
        if let Err(TryLockError::WouldBlock) = in_use.try_lock() {
            let finding = Finding::error(Code::FolderBusy, format!("another run is writing to `{}`", dir.display()));
            return Err(Failure::new(Exit::Failed, finding.hint("wait for it to end, or write to another folder")));
        }
        let dated = |(name, path): (String, PathBuf)| Some((DateTime::strptime(FILE_NAME, name).ok()?, path));
        let mut runs: Vec<_> = entries(&folder).or_fail(Exit::Failed, &what)?.into_iter().filter_map(dated).collect();
        runs.sort();
        let base = runs.iter().rposition(|(time, _)| since.is_none_or(|since| time.date() < since));
        Ok(Self { dir: dir.to_owned(), runs, base, _in_use: in_use })
    }

    /// The newest run of each stream, newest first. Its bundles stay and get an upgrade path, whatever the base is.
    pub fn newest(&self) -> Result<Vec<Transfer>, Failure> {
        let is_newest = |(age, (_, path)): &(usize, &(_, PathBuf))| *age == 0 || lock_file::store(path).root().exists();
        self.runs.iter().rev().enumerate().filter(is_newest).map(|(_, (_, path))| Transfer::open(path)).collect()
    }

    pub fn base(&self) -> Result<Option<Transfer>, Failure> {
        self.base.map(|run| Transfer::open(&self.runs[run].1)).transpose()
    }

    /// As [`ferry_volumes::write`], in place of what the folder holds.
    pub async fn write(
        self,
        mut content: Transfer,
        mut options: Options,
        download: Download,
    ) -> Result<Outcome, Failure> {
        let is_resumed = content.lock.archive.is_some();
        if !is_resumed {
            let is_own_delta = matches!(options.delta, Delta::AsLocked);
            if let Some(base) = self.base()?.filter(|_| is_own_delta) {
                options.delta = Delta::Since(vec![base]);
            }
            if is_own_delta && options.has_nothing_new(&content.lock) && self.holds_base() {
                return Ok(Outcome::NothingNew);
            }
            // A script goes on to copy the volumes, so even a delta with no layers is written.
            Arc::make_mut(&mut content.lock).archive = Some(options.settings(&content.lock));
            options.delta = Delta::AsLocked;
            ferry_volumes::set_aside(&self.dir)
                .and_then(|_| self.clear())
                .or_fail(Exit::Failed, format!("cannot remove the last archive in `{}`", self.dir.display()))?;
        }
        let is_delta = content.lock.archive.as_ref().is_some_and(|archive| archive.is_delta());
        let (Outcome::Written(mut summary) | Outcome::AlreadyThere(mut summary)) =
            ferry_volumes::write(content, &self.dir, options, download).await?
        else {
            return Ok(Outcome::NothingNew);
        };
        for (number, volume) in (1..).zip(&mut summary.volumes) {
            let renamed = volume.with_file_name(format!("mirror_{number:06}.tar"));
            fs::rename(&volume, &renamed).or_fail(Exit::Failed, format!("cannot write `{}`", renamed.display()))?;
            *volume = renamed;
        }
        blocking(move || self.record()).await?;
        if is_delta {
            note("this archive needs the earlier ones imported first; `--full` makes one that does not");
        }
        Ok(Outcome::Written(summary))
    }

    /// Whether the base's archive is still in the folder, whole.
    fn holds_base(&self) -> bool {
        let Ok(Some(base)) = self.base() else { return false };
        Archive::open(std::slice::from_ref(&self.dir)).is_ok_and(|archive| {
            archive.lock().content_id() == base.lock.content_id()
                && archive.check_all_but_layers().into_result().is_ok()
        })
    }

    /// Removes volumes, finished or not, and their locks. oc-mirror's own volumes go too, as at each of its runs.
    /// What `ferry plan` or `ferry mirror` left is no script's to replace: it stays, and writing refuses the folder.
    fn clear(&self) -> io::Result<()> {
        let entries = entries(&self.dir)?;
        let has_own_names = entries.iter().any(|(name, _)| name.starts_with("ferry-") && is_volume_name(name));
        if lock_file::load(&self.dir.join(lock_file::NAME)).is_ok_and(|lock| lock.archive.is_none() || has_own_names) {
            return Ok(());
        }
        for (name, path) in entries {
            let name = name.replace(".partial", "");
            if name == "ferry.lock.d" {
                fs::remove_dir_all(path)?;
            } else if name == lock_file::NAME || is_volume_name(&name) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn record(&self) -> Result<(), Failure> {
        let Transfer { lock, store } = Transfer::open(&self.dir.join(lock_file::NAME))?;
        // A clock that was set back must not change the order.
        let after_last = self.runs.last().map(|(time, _)| time.saturating_add(jiff::SignedDuration::from_millis(1)));
        let now = jiff::tz::Offset::UTC.to_datetime(Timestamp::now());
        let time = after_last.map_or(now, |after_last| after_last.max(now));
        lock_file::save(&folder(&self.dir).join(time.strftime(FILE_NAME).to_string()), &lock, &*store)?;
        for (_, earlier) in self.runs.iter().filter(|(_, earlier)| lock_file::store(earlier).root().exists()) {
            if lock_file::load(earlier).is_ok_and(|earlier| lock.stream.includes(earlier.stream.id)) {
                // What is left only takes room.
                let _ = fs::remove_dir_all(lock_file::store(earlier).root());
            }
        }
        Ok(())
    }
}

fn folder(dir: &Path) -> PathBuf {
    dir.join(WORKING_DIR).join(".history")
}

fn entries(folder: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let named = |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into_owned(), entry.path());
    fs::read_dir(folder)?.map(|entry| entry.map(named)).collect()
}

/// `mirror_000001.tar`, or `ferry-3fa2c1-001.tar` until the archive is complete.
fn is_volume_name(name: &str) -> bool {
    let is_number = |text: &str, radix| !text.is_empty() && text.chars().all(|digit| digit.is_digit(radix));
    match name.strip_suffix(".tar").unwrap_or_default().split(['_', '-']).collect::<Vec<_>>()[..] {
        ["mirror", number] => is_number(number, 10),
        ["ferry", set, number] => set.len() >= 6 && is_number(set, 16) && is_number(number, 10),
        _ => false,
    }
}
