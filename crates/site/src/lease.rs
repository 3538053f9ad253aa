//! One writer at a time. A registry has no compare-and-swap, so a writer sets a mark of its own and then lists the
//! marks: of two that do so at once, at least one sees the other and steps back.
//!
//! No clock is compared with another. A writer proves that it lives by setting further marks, and counts as dead once
//! a waiting one has seen none for as long as the mark itself says.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use ferry_oci::Digest;
use ferry_report::{Code, Exit, Failure, Finding, Observer};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until};

use crate::marks::Marks;
use crate::{Ledger, OrExplain};

/// Before a writer's id. Each renewal is that tag, a dot and a number.
pub const WRITER: &str = "writer.";
const RENEW_EVERY: Duration = Duration::from_secs(15);
/// A writer that cannot renew stops well before another takes it for dead.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
const DEAD_AFTER_SECONDS: u64 = 90;
const CACHED_PAUSE: Duration = Duration::from_secs(3);
/// Whatever a mark asks for.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);
const CANNOT: &str = "cannot keep other writers out of the registry";

#[derive(Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Writer {
    command: String,
    dead_after_seconds: u64,
}

impl Default for Writer {
    fn default() -> Self {
        Self { command: "writer".to_owned(), dead_after_seconds: DEAD_AFTER_SECONDS }
    }
}

/// Lets a later run on the same machine see at once that this one was killed. It stands in the writer's tag, which a
/// registry lists even where it withholds the mark.
#[derive(PartialEq)]
struct Process {
    /// Equal for those that see the same processes: one boot, PID namespace and user.
    view: String,
    pid: u32,
    /// In ticks since the boot, as a PID is used again.
    started: u64,
}

impl Process {
    /// `None` for one that has ended.
    fn read(pid: &str) -> Option<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let (namespace, own) = (fs::read_link("/proc/self/ns/pid").ok()?, fs::metadata("/proc/self").ok()?);
        let view = Digest::of(format!("{boot} {} {} {}", namespace.display(), own.dev(), own.uid()).as_bytes());
        let view = view.hex()[..16].to_owned();
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        fields.next().filter(|state| !["Z", "X"].contains(state))?;
        Some(Self { view, pid: stat.split(' ').next()?.parse().ok()?, started: fields.nth(18)?.parse().ok()? })
    }

    fn as_suffix(&self) -> String {
        format!("-{}-{}-{}", self.view, self.pid, self.started)
    }

    fn of_tag(tag: &str) -> Option<Self> {
        let [_, view, pid, started] = Vec::from_iter(tag.split('-'))[..] else { return None };
        Some(Self { view: view.to_owned(), pid: pid.parse().ok()?, started: started.parse().ok()? })
    }

    fn has_ended(&self) -> bool {
        Self::read("self").is_some_and(|own| own.view == self.view)
            && Self::read(&self.pid.to_string()).as_ref() != Some(self)
    }
}

pub struct Lease {
    marks: Marks,
    observer: &'static dyn Observer,
    tag: String,
    taken: Instant,
}

impl Lease {
    /// Waits for as long as another writer lives. The ledger may have changed by then.
    pub async fn take(ledger: &Ledger, command: &str) -> Result<Self, Failure> {
        let writer = Writer { command: command.to_owned(), ..Writer::default() };
        let process = Process::read("self").as_ref().map(Process::as_suffix).unwrap_or_default();
        let note = serde_json::to_string(&writer).unwrap_or_default();
        let is_cached = ledger.repository.caches_tags().await.or_explain(CANNOT)?;
        let mut others = Others { ledger, seen: HashMap::new() };
        let mut has_said = false;
        loop {
            let random = RandomState::new().hash_one(std::process::id());
            let (tag, taken) = (format!("{WRITER}{random:016x}{process}"), Instant::now());
            ledger.marks.set(&tag, &note).await.or_explain(CANNOT)?;
            ledger.marks.expect(Some(&tag)).await;
            // Reading the mark back shows whether the registry withholds manifests, before any record is stored.
            let (living, _) = futures::try_join!(others.living(&tag), ledger.marks.note(&tag)).or_explain(CANNOT)?;
            let Some(command) = living else {
                return Ok(Self { marks: ledger.marks.clone(), observer: ledger.observer, tag, taken });
            };
            ledger.marks.end(&tag).await.or_explain(CANNOT)?;
            if !std::mem::replace(&mut has_said, true) {
                let rule = format!("one that is silent for {DEAD_AFTER_SECONDS} s counts as dead");
                ledger.observer.note(&format!("waiting for another {command} in {}; {rule}", ledger.destination));
            }
            // By chance, so that two who stepped back do not meet again.
            let pause = Duration::from_millis(100 + random % 900);
            // A cached list would hide the other's renewals. Only a new mark tells a new list, and Quay has few.
            sleep(if is_cached { pause + CACHED_PAUSE } else { pause }).await;
            while !is_cached && others.living(&tag).await.or_explain(CANNOT)?.is_some() {
                sleep(pause).await;
            }
        }
    }

    /// Does `work`, which is dropped as soon as another writer may have taken over.
    pub async fn hold<T>(self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let mut renewals = 0;
        let outcome = tokio::select! {
            // After a pause of this process, the lease is looked at before the work goes on.
            biased;
            lost = self.renew(&mut renewals) => Err(lost),
            outcome = Box::pin(work) => outcome,
        };
        let outcome = match outcome {
            Ok(_) if !self.marks.stands(&self.tag).await.or_explain(CANNOT)? => Err(lost("another took over")),
            outcome => outcome,
        };
        self.marks.expect(None).await;
        for renewal in (renewals.max(2) - 1)..=renewals {
            let _ = self.marks.delete(&format!("{}.{renewal}", self.tag)).await;
        }
        if let (Err(error), Ok(_)) = (self.marks.end(&self.tag).await, &outcome) {
            let message = format!("the next writer on another machine will wait {DEAD_AFTER_SECONDS} s");
            self.observer.warn(&[error.finding(message).into_warning()]);
        }
        outcome
    }

    /// Returns only when the lease is lost.
    async fn renew(&self, renewals: &mut u32) -> Failure {
        let mut renewed = self.taken;
        loop {
            let renew = async {
                sleep_until(renewed + RENEW_EVERY).await;
                *renewals += 1;
                loop {
                    let began = Instant::now();
                    match self.renew_once(*renewals).await {
                        Ok(stands) => return stands.then_some(began),
                        Err(_) => sleep(Duration::from_secs(1)).await,
                    }
                }
            };
            renewed = tokio::select! {
                biased;
                () = sleep_until(renewed + GIVE_UP_AFTER) => return lost("its mark could not be renewed in time"),
                began = renew => match began {
                    Some(began) => began,
                    None => return lost("another took over"),
                },
            };
        }
    }

    async fn renew_once(&self, number: u32) -> ferry_registry::Result<bool> {
        self.marks.set(&format!("{}.{number}", self.tag), "").await?;
        self.marks.delete(&format!("{}.{}", self.tag, number - 1)).await?;
        self.marks.stands(&self.tag).await
    }
}

fn lost(cause: &str) -> Failure {
    let finding = Finding::error(Code::LeaseLost, "this run is no longer sure to be the registry's only writer");
    Failure::new(Exit::Failed, finding.cause(cause).hint("run the same command again"))
}

struct Others<'a> {
    ledger: &'a Ledger,
    /// Each writer's renewals, and since when they have been so.
    seen: HashMap<String, (BTreeSet<String>, Instant)>,
}

impl Others<'_> {
    /// The command of a writer that may be at work. The marks of the dead are ended.
    async fn living(&mut self, own: &str) -> ferry_registry::Result<Option<String>> {
        let (asked, tags) = (Instant::now(), self.ledger.marks.tags(&self.ledger.repository).await?);
        let mut living = None;
        for tag in Marks::listed(&tags, WRITER).filter(|tag| *tag != own && !tag[WRITER.len()..].contains('.')) {
            // A cached list may be older than the last record of a writer that it shows, so only another list will do.
            let is_outdated = tags.contains(own) && self.ledger.repository.caches_tags().await?;
            let Some(note) = self.ledger.marks.note(tag).await? else {
                living = living.or(is_outdated.then(|| "writer".to_owned()));
                continue;
            };
            let writer: Writer = serde_json::from_str(&note).unwrap_or_default();
            let prefix = format!("{tag}.");
            let renewals: BTreeSet<_> = Marks::listed(&tags, &prefix).cloned().collect();
            let seen = self.seen.entry(tag.clone()).or_insert_with(|| (renewals.clone(), Instant::now()));
            if seen.0 != renewals {
                *seen = (renewals.clone(), Instant::now());
            }
            let patience = Duration::from_secs(writer.dead_after_seconds).min(LONGEST_SILENCE);
            if asked.duration_since(seen.1) <= patience && !Process::of_tag(tag).is_some_and(|it| it.has_ended()) {
                living = Some(writer.command);
                continue;
            }
            for renewal in &renewals {
                self.ledger.marks.delete(renewal).await?;
            }
            self.ledger.marks.end(tag).await?;
            living = living.or(is_outdated.then_some(writer.command));
        }
        Ok(living)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_that_could_be_seen_from_here_is_known_to_have_ended() {
        let own = || Process::read("self").unwrap();
        assert!(!own().has_ended());
        assert!(Process::of_tag(&format!("{WRITER}0123{}", own().as_suffix())) == Some(own()));
        assert!(Process { started: own().started + 1, ..own() }.has_ended());
        assert!(!Process { started: own().started + 1, view: "elsewhere".to_owned(), ..own() }.has_ended());
    }
}
