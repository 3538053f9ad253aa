//! One seed's steps, and the checks that follow each.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use ferry_testkit::condition;
use serde_json::{Value, json};

use super::cluster::{CRDS, Cluster, FERRY, NAMESPACE, POLL, Seen, items, variable};
use super::operator::Operator;
use super::policy::{Choice, Course, Intent, Wanted};
use super::random::Random;
use super::users::{Users, served};
use super::{Counts, kubelet};
use crate::site::{catalog, catalog_spec, object, text};

/// A step is stuck once nothing of its seed has changed for so long, and the installer has had time for it.
const PATIENCE: Duration = Duration::from_secs(180);
/// The installer retries every 20 s.
const IDLE: Duration = Duration::from_secs(30);
const LONGEST_STEP: Duration = Duration::from_secs(900);
const LOSS: &str = "UnsafeCRDChange";
const NO_CONVERTER: &str = "StorageNotMigrated";

type Outcome = Result<(), String>;

/// Where a step has ended.
enum Rest {
    NotYet(String),
    Done,
    Held(Hold),
}

struct Hold {
    reason: String,
    /// The release that is held, unless it is a removal.
    target: Option<usize>,
    /// Whether values at risk are all that is in its way.
    is_for_values: bool,
}

/// What is still to happen during a step.
struct Meddling {
    /// After how many changes the installer is killed.
    kill_at: Option<usize>,
    /// The same for the loss of the record.
    loss_at: Option<usize>,
    /// Whether a user writes every field just after the installer has checked the resources.
    slips_in: bool,
    writes: usize,
}

pub struct History<'a> {
    pub seed: u64,
    pub has_failed: bool,
    pub counts: Counts,
    cluster: &'a Cluster,
    operator: Arc<Operator>,
    users: Users<'a>,
    /// Chooses the steps.
    random: Random,
    /// Chooses what happens during them.
    timing: Random,
    intent: Intent,
    /// The intent of the step before, if that was held.
    held_intent: Option<Intent>,
    hold: Option<Hold>,
    course: Course,
    /// The Extension as it was last written.
    written: Value,
    is_removed: bool,
    editions: usize,
    /// How many of the Deployment's releases have been judged.
    judged: usize,
    pushed: BTreeSet<String>,
    started: Instant,
    log: Vec<String>,
}

impl<'a> History<'a> {
    pub fn new(cluster: &'a Cluster, seed: u64) -> Self {
        let mut random = Random(seed);
        let operator = Arc::new(Operator::new(seed, &mut random));
        Self {
            seed,
            has_failed: false,
            counts: Counts::new(),
            cluster,
            users: Users::new(&cluster.shared.api, operator.clone(), random.fork()),
            operator,
            timing: random.fork(),
            random,
            intent: Intent::default(),
            held_intent: None,
            hold: None,
            course: Course::default(),
            written: Value::Null,
            is_removed: true,
            editions: 0,
            judged: 0,
            pushed: BTreeSet::new(),
            started: Instant::now(),
            log: Vec::new(),
        }
    }

    pub fn fail(&mut self, fault: &str) {
        self.has_failed = true;
        let Seen { extension, crd, .. } = self.seen();
        let (status, log) = (&extension["status"], self.log.join("\n"));
        eprintln!(
            "\n=== SEED {} FAILED: {fault}\n{}{log}\nspec: {}\nReady: {}\nproblems: {}\nCRD: {}\n{}\n",
            self.seed,
            self.operator,
            extension["spec"],
            condition(&extension, "Ready"),
            status["problems"],
            describe(&crd),
            self.cluster.log(&self.operator.name),
        );
    }

    pub fn begin(&mut self) -> Outcome {
        self.set_mended(false);
        let first = self.random.pick(&[0, 0, 0, 0, 1, 2]).unwrap();
        self.intent.newest = if self.random.percent(70) { self.last() } else { first };
        self.publish()?;
        self.install(first)?;
        (0..2).try_for_each(|_| self.write(&[]))
    }

    pub fn go_on(&mut self, steps: usize) -> Outcome {
        (0..steps).try_for_each(|_| self.step())?;
        self.be_patient()
    }

    /// Applies the same manifests after ferry was uninstalled, at times with another catalog.
    pub fn come_back(&mut self) -> Outcome {
        self.announce("uninstall ferry and bring it back");
        if self.course.at.is_some() && self.random.percent(40) {
            self.intent.newest = self.random.below(self.last() + 1);
        }
        self.publish()?;
        if !self.is_removed {
            self.create()?;
        }
        self.settle()
    }

    /// With every release able to run, all has to be readable in the end.
    pub fn end(&mut self) -> Outcome {
        self.announce("mend the broken releases");
        self.set_mended(true);
        self.settle()
    }

    // The steps.

    fn step(&mut self) -> Outcome {
        // While a step is held, a write may let it go, and then the next would begin on the move.
        if self.hold.is_none() {
            (0..self.random.below(3)).try_for_each(|_| self.write(&[]))?;
        }
        let for_values = self.hold.as_ref().filter(|hold| hold.is_for_values).and_then(|hold| hold.target);
        match (for_values, self.random.below(100)) {
            (Some(target), 0..35) => return self.accept(target),
            (Some(target), 35..70) => return self.clear(target),
            _ => self.be_patient()?,
        }
        let Some(at) = self.course.at else {
            // Mostly one that can read what was kept.
            let (crd, mut releases) = (self.seen().crd, Vec::from_iter(0..=self.intent.newest));
            let reads =
                |it: &usize| served(&crd).iter().any(|kept| self.operator.releases[*it].shape.served.contains(kept));
            if self.random.percent(70) && releases.iter().any(reads) {
                releases.retain(reads);
            }
            let release = self.random.pick(&releases).unwrap();
            return self.install(release);
        };
        if self.intent.is_paused && self.random.percent(50) {
            return self.ask("resume", Intent { is_paused: false, ..self.intent });
        }
        if !self.intent.is_paused && self.course.is_on_trial(&self.operator, &self.intent) && self.random.percent(65) {
            let rolls_back = self.random.percent(85);
            return self.ask("let the update time out", Intent { is_impatient: true, rolls_back, ..self.intent });
        }
        match self.random.below(100) {
            0..30 => self.update(at),
            30..51 => self.roll_back(at),
            51..58 => self.change_catalog(),
            58..63 => self.ask_anything(),
            63..68 if !self.intent.is_paused => self.ask("pause", Intent { is_paused: true, ..self.intent }),
            68..77 => self.lose_record(),
            77..80 => self.orphan(),
            80..89 if !self.intent.is_paused => self.remove(),
            89.. if !self.intent.is_paused && !self.operator.is_broken(at) => self.outage(at),
            _ => self.update(at),
        }
    }

    fn install(&mut self, release: usize) -> Outcome {
        let version = if self.random.percent(50) { Wanted::Exactly(release) } else { Wanted::UpTo(release) };
        let version = if release == self.intent.newest { Wanted::Newest } else { version };
        let (choice, is_manual) = (Choice { version, approved: None }, self.random.percent(40));
        let intent = Intent { choice, is_manual, newest: self.intent.newest, ..Intent::default() };
        let kind = if self.judged == 0 { "install" } else { "reinstall" };
        if !self.is_removed {
            return self.ask(kind, intent);
        }
        self.announce(kind);
        self.intent = intent;
        self.create()?;
        self.settle()
    }

    fn update(&mut self, at: usize) -> Outcome {
        if at == self.last() {
            return self.roll_back(at);
        }
        let to = self.last().min(at + self.random.pick(&[1, 1, 1, 2, 2, 3]).unwrap());
        let mut intent = Intent { is_manual: false, ..self.intent };
        intent.choice.version = match self.random.below(4) {
            _ if to > intent.newest && self.random.percent(50) => Wanted::Newest,
            0 => Wanted::Exactly(to),
            1 => Wanted::UpTo(to),
            _ => {
                (intent.is_manual, intent.choice.approved) = (true, Some(to));
                Wanted::Newest
            }
        };
        self.ask("ask for an update", intent)?;
        if to > self.intent.newest {
            self.offer(to)?;
        }
        Ok(())
    }

    fn roll_back(&mut self, at: usize) -> Outcome {
        let mut older = self.status_history(&self.seen());
        older.retain(|release| *release < at && !self.operator.is_broken(*release));
        // Mostly to the one before.
        older.truncate(if self.random.percent(60) { 1 } else { usize::MAX });
        let Some(to) = self.random.pick(&older) else {
            return if at < self.last() { self.update(at) } else { self.ask_anything() };
        };
        let choice = Choice { version: Wanted::Exactly(to), ..self.intent.choice };
        self.ask("ask for a rollback", Intent { choice, ..self.intent })
    }

    /// Often for what cannot be had, such as a version below the installed one.
    fn ask_anything(&mut self) -> Outcome {
        let [release, approved] = [(); 2].map(|()| self.random.below(self.operator.releases.len()));
        let version = self.random.pick(&[Wanted::Newest, Wanted::UpTo(release), Wanted::Exactly(release)]).unwrap();
        let choice = Choice { version, approved: self.random.percent(50).then_some(approved) };
        let is_manual = self.random.percent(60);
        self.ask("ask for any version and policy", Intent { choice, is_manual, ..self.intent })
    }

    fn change_catalog(&mut self) -> Outcome {
        let newest = self.random.below(self.last() + 1);
        self.offer(newest)
    }

    fn offer(&mut self, newest: usize) -> Outcome {
        self.announce(if newest < self.intent.newest { "apply an older catalog" } else { "apply a newer catalog" });
        self.intent.newest = newest;
        self.publish()?;
        self.patch()?;
        self.settle()
    }

    fn be_patient(&mut self) -> Outcome {
        if !self.intent.is_impatient {
            return Ok(());
        }
        self.ask("restore the timeout", Intent { is_impatient: false, ..self.intent })
    }

    fn accept(&mut self, target: usize) -> Outcome {
        // Users write on, so this is all that the release has no place for, and not only what is at risk now.
        self.users.given_up = self.users.no_place_in(&self.operator.releases[target]);
        self.ask("accept the loss", Intent { accepted: Some(target), ..self.intent })?;
        self.ask("accept no more", Intent { accepted: None, ..self.intent })?;
        self.users.given_up.clear();
        Ok(())
    }

    fn clear(&mut self, target: usize) -> Outcome {
        self.announce("clear the values at risk");
        for (id, field) in self.users.at_risk(&self.operator.releases[target]) {
            let write = self.users.clear(&self.seen().crd, &id, field)?;
            self.note_write(Some(write));
        }
        self.patch()?;
        self.settle()
    }

    fn lose_record(&mut self) -> Outcome {
        let (before, was_held) = (self.status_history(&self.seen()), self.hold.is_some());
        let judged = self.judged;
        self.announce("lose the record");
        self.delete(&self.path("installations"), &Value::Null)?;
        self.patch()?;
        self.settle()?;
        let after = self.status_history(&self.seen());
        if after != before && !was_held && judged == self.judged {
            return Err(format!("the history had the releases {before:?}, and now has {after:?}"));
        }
        Ok(())
    }

    fn orphan(&mut self) -> Outcome {
        self.announce("delete the Extension with --cascade=orphan, and apply it again");
        self.delete(&self.path("extensions"), &json!({"propagationPolicy": "Orphan"}))?;
        self.wait("the Extension to go", |history| Ok(history.seen().extension.is_null()))?;
        self.create()?;
        self.settle()
    }

    fn remove(&mut self) -> Outcome {
        self.announce("remove");
        self.is_removed = true;
        self.delete(&self.path("extensions"), &Value::Null)?;
        self.settle()?;
        if self.hold.is_some() {
            self.announce("let the operator run, so that it can be removed");
            self.set_mended(true);
            self.settle()?;
            self.set_mended(false);
        }
        Ok(())
    }

    fn outage(&mut self, at: usize) -> Outcome {
        self.announce("crash the operator");
        let (shared, operator) = (&self.cluster.shared, self.operator.clone());
        shared.set_down(&operator.name, &operator.releases[at].version, true);
        self.settle()?;
        match self.random.below(3) {
            0 => self.update(at)?,
            1 => self.roll_back(at)?,
            _ => self.remove()?,
        }
        self.announce("end the crash");
        shared.set_down(&operator.name, &operator.releases[at].version, false);
        self.settle()
    }

    // What steps are made of.

    fn last(&self) -> usize {
        self.operator.releases.len() - 1
    }

    fn seen(&self) -> Seen {
        self.cluster.shared.seen(&self.operator.name)
    }

    fn path(&self, plural: &str) -> String {
        format!("{FERRY}/{plural}/{}", self.operator.name)
    }

    fn status_history(&self, seen: &Seen) -> Vec<usize> {
        items(&seen.extension["status"]["history"]).filter_map(|it| self.operator.find(&it["version"])).collect()
    }

    fn note(&mut self, line: String) {
        self.log.push(format!("{:7.1} {line}", self.started.elapsed().as_secs_f32()));
    }

    fn count(&mut self, what: String) {
        *self.counts.entry(what).or_default() += 1;
    }

    fn announce(&mut self, step: &str) {
        self.held_intent = self.hold.take().map(|_| self.intent);
        self.note(format!("STEP {step}"));
        self.count(format!("step: {step}"));
    }

    fn set_mended(&self, is_mended: bool) {
        self.operator.is_mended.store(is_mended, Ordering::Relaxed);
        for (index, release) in self.operator.releases.iter().enumerate() {
            self.cluster.shared.set_down(&self.operator.name, &release.version, self.operator.is_broken(index));
        }
    }

    fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value, String> {
        self.cluster.shared.api.call(method, path, body).map_err(|refusal| format!("{method} {path}: {refusal:?}"))
    }

    fn delete(&self, path: &str, options: &Value) -> Outcome {
        match self.cluster.shared.api.call("DELETE", path, options) {
            Ok(_) | Err((404, _)) => Ok(()),
            Err(refusal) => Err(format!("DELETE {path}: {refusal:?}")),
        }
    }

    fn ask(&mut self, step: &str, intent: Intent) -> Outcome {
        self.announce(step);
        if intent.choice != self.intent.choice {
            self.course.ask_anew();
        }
        self.intent = intent;
        self.patch()?;
        self.settle()
    }

    /// Each is a new generation, so the status tells when the installer has looked again.
    fn next_spec(&mut self) -> Value {
        self.editions += 1;
        self.intent.spec(&self.operator, self.editions)
    }

    fn create(&mut self) -> Outcome {
        let spec = self.next_spec();
        let extension = object("Extension", &self.operator.name, spec);
        (self.written, self.is_removed) = (self.call("POST", &format!("{FERRY}/extensions"), &extension)?, false);
        self.note_spec();
        Ok(())
    }

    fn patch(&mut self) -> Outcome {
        let patch = json!({"spec": self.next_spec()});
        self.written = self.call("PATCH", &self.path("extensions"), &patch)?;
        self.note_spec();
        Ok(())
    }

    fn note_spec(&mut self) {
        let spec = &self.written["spec"];
        self.note(format!("  version {}, paused {}, {}", spec["version"], spec["paused"], spec["updates"]));
    }

    /// Applies the catalog of the intent, and waits until it is loaded.
    fn publish(&mut self) -> Outcome {
        let (cluster, name) = (self.cluster, self.operator.name.clone());
        self.note(format!("  the catalog ends at {}", self.operator.releases[self.intent.newest].version));
        let mut upstream = catalog(&name, (0..=self.intent.newest).map(|it| self.operator.bundle(it, &cluster.image)));
        upstream.images.retain(|image, _| *image == upstream.catalog || self.pushed.insert(image.clone()));
        upstream.push(&cluster.mirror);
        let (catalog, path) = (object("Catalog", &name, catalog_spec(&cluster.mirror, &name)), self.path("catalogs"));
        self.call("PATCH", &path, &catalog).or_else(|_| self.call("POST", &format!("{FERRY}/catalogs"), &catalog))?;
        self.wait("the Catalog to be loaded", |history| {
            let catalog = history.call("GET", &path, &Value::Null)?;
            let ready = condition(&catalog, "Ready");
            Ok(ready["status"] == "True" && ready["observedGeneration"] == catalog["metadata"]["generation"])
        })
    }

    fn is_stuck(&self, started: Instant, changed: Instant) -> bool {
        changed.elapsed() > PATIENCE && self.cluster.shared.quiet_for() > IDLE || started.elapsed() > LONGEST_STEP
    }

    fn wait(&mut self, what: &str, holds: impl Fn(&Self) -> Result<bool, String>) -> Outcome {
        let started = Instant::now();
        while !holds(self)? {
            if self.is_stuck(started, started) {
                return Err(format!("STUCK: gave up waiting for {what}"));
            }
            std::thread::sleep((started.elapsed() / 4).clamp(POLL * 4, Duration::from_secs(1)));
        }
        Ok(())
    }

    fn write(&mut self, spared: &[&str]) -> Outcome {
        let write = self.users.write(&self.seen().crd, spared)?;
        self.note_write(write);
        Ok(())
    }

    fn note_write(&mut self, write: Option<(bool, String)>) {
        if let Some((has_worked, what)) = write {
            self.note(format!("  user: {what}"));
            self.count(format!("user's write: {}", if has_worked { "taken" } else { "refused" }));
        }
    }

    // The checks.

    /// Waits for the end of a step.
    fn settle(&mut self) -> Outcome {
        let (started, mut changed, mut judged_at) = (Instant::now(), Instant::now(), None::<Instant>);
        let mut before = self.seen();
        let mut after_changes =
            |chance| self.timing.percent(chance).then(|| before.changes + 1 + self.timing.below(12));
        let (kill_at, loss_at) = (after_changes(40), after_changes(5));
        let mut meddling = Meddling { kill_at, loss_at, slips_in: self.timing.percent(25), writes: 6 };
        loop {
            let seen = self.seen();
            self.judge_moves(&seen)?;
            if seen.changes != before.changes {
                (changed, judged_at) = (Instant::now(), None);
                self.meddle(&mut meddling, &before, &seen)?;
                before = seen;
                continue;
            }
            if judged_at.is_none_or(|at| at.elapsed() > Duration::from_secs(1)) {
                match self.rest(&seen)? {
                    Rest::NotYet(why) if self.is_stuck(started, changed) => return Err(format!("STUCK: {why}")),
                    Rest::NotYet(_) => judged_at = Some(Instant::now()),
                    Rest::Done => return Ok(()),
                    Rest::Held(hold) => return self.stay_held(hold),
                }
            }
            std::thread::sleep(POLL);
        }
    }

    /// Each change to the seed's objects is a chance for a user or a mishap.
    fn meddle(&mut self, meddling: &mut Meddling, before: &Seen, seen: &Seen) -> Outcome {
        let spared = self.fields_that_may_go(seen);
        if seen.is_announced && std::mem::take(&mut meddling.slips_in) {
            let write = self.users.write_in_full(&seen.crd, &spared)?;
            self.note_write(write);
        }
        if meddling.kill_at.take_if(|at| seen.changes >= *at).is_some() && self.cluster.kill() {
            self.note("  the installer is killed".to_owned());
            self.count("during a step: kill".to_owned());
        }
        if meddling.loss_at.take_if(|at| seen.changes >= *at).is_some() {
            self.delete(&self.path("installations"), &Value::Null)?;
            self.note("  the record is deleted".to_owned());
            self.count("during a step: lost record".to_owned());
        }
        let is_new_crd = describe(&seen.crd) != describe(&before.crd);
        if is_new_crd {
            self.note(format!("  CRD: {}", describe(&seen.crd)));
        }
        if meddling.writes > 0 && self.timing.percent(if is_new_crd { 60 } else { 15 }) {
            meddling.writes -= 1;
            self.write(&spared)?;
        }
        if is_new_crd {
            self.users.read(&seen.crd, false)?;
        }
        Ok(())
    }

    /// A value that is written into such a field between the installer's last look and its write of the CRD is lost.
    /// docs/data.md states that limit, so users write these only between steps.
    fn fields_that_may_go(&self, seen: &Seen) -> Vec<&'static str> {
        let due = self.course.due(&self.operator, &self.intent, &self.status_history(seen));
        let is_open = self.held_intent.is_some() || self.is_removed;
        let may_come = |release: &usize| is_open || Some(*release) > self.course.at || Some(*release) == due;
        let releases = (0..=self.last()).filter(may_come).map(|release| &self.operator.releases[release]);
        releases.flat_map(|release| self.users.no_place_in(release)).collect()
    }

    fn judge_moves(&mut self, seen: &Seen) -> Outcome {
        for version in &seen.releases[self.judged..] {
            self.judged += 1;
            let kind = match self.operator.find(version) {
                Some(to) => self.course.follow(&self.operator, (&self.intent, self.held_intent.as_ref()), to),
                None => self.is_removed.then(|| self.course = Course::default()).map(|()| "removal"),
            };
            let kind = kind.ok_or(format!("FORBIDDEN MOVE: the Deployment's release became {version}"))?;
            self.note(format!("  {kind}: {version}"));
            self.count(format!("move: {kind}"));
        }
        Ok(())
    }

    /// The version that runs is looked after while a step is held.
    fn stay_held(&mut self, hold: Hold) -> Outcome {
        let step = match (hold.target, self.course.at) {
            (None, _) => "removal",
            (_, None) => "reinstall",
            (target, at) if target < at => "rollback",
            _ => "update",
        };
        self.note(format!("  held: {}", condition(&self.seen().extension, "Ready")["message"]));
        self.count(format!("hold: {step}, {}", hold.reason));
        self.hold = Some(hold);
        // The installer puts off a seventh repair in a minute.
        if self.course.at.is_none() || self.counts.get("repair during a hold").is_some_and(|count| *count >= 3) {
            return Ok(());
        }
        let path = format!("/api/v1/namespaces/{NAMESPACE}/configmaps/{}", self.operator.name);
        self.delete(&path, &Value::Null)?;
        self.count("repair during a hold".to_owned());
        self.wait("a repair during the hold", |history| Ok(history.cluster.shared.api.get(&path).is_ok()))
    }

    fn is_running(&self) -> bool {
        let is_down = |at: usize| self.cluster.shared.is_down(&self.operator.name, &self.operator.releases[at].version);
        self.course.at.is_some_and(|at| !is_down(at))
    }

    /// Whether the step has ended as it should. An `Err` is a loss.
    fn rest(&mut self, seen: &Seen) -> Result<Rest, String> {
        let due = self.course.due(&self.operator, &self.intent, &self.status_history(seen));
        let due = due.filter(|_| !self.is_removed);
        if let Err(why) = self.has_come_to_rest(seen, due) {
            return Ok(Rest::NotYet(why));
        }
        let crd = self.call("GET", &format!("{CRDS}/{}", self.operator.crd_name()), &Value::Null);
        let crd = crd.map_err(|why| format!("LOST: {why}"))?;
        let unreadable = self.users.read(&crd, true)?;
        let may_fail =
            self.course.at.is_some() && !self.is_running() && crd["spec"]["conversion"]["webhook"].is_object();
        if !unreadable.is_empty() && !may_fail {
            return Ok(Rest::NotYet(format!("the Greetings cannot be read: {unreadable:?}")));
        }
        let readable = served(&crd).into_iter().filter(|version| !unreadable.contains_key(*version));
        let readable = Vec::from_iter(readable);
        if let Some(at) = self.course.at.filter(|_| self.is_running()).map(|at| &self.operator.releases[at])
            && !readable.contains(&at.shape.storage)
        {
            return Ok(Rest::NotYet(format!("{} runs, and its {} is not served", at.version, at.shape.storage)));
        }
        if due.is_none() && (!self.is_removed || seen.extension.is_null()) {
            return Ok(Rest::Done);
        }
        Ok(self.justify(condition(&seen.extension, "Ready"), due, &crd, &readable))
    }

    /// Whether the status is current and true, the pods are those of the release, and nothing is under way.
    fn has_come_to_rest(&self, seen: &Seen, due: Option<usize>) -> Outcome {
        let require = |holds: bool, what: &str| if holds { Ok(()) } else { Err(format!("expected that {what}")) };
        let (extension, status) = (&*seen.extension, &seen.extension["status"]);
        if self.is_removed && extension.is_null() {
            return require(self.course.at.is_none() && seen.pods.is_empty(), "the operator goes with its Extension");
        }
        let (metadata, written) = (&extension["metadata"], &self.written["metadata"]);
        let is_current = metadata["uid"] == written["uid"]
            && metadata["generation"].as_i64() >= written["generation"].as_i64()
            && metadata["deletionTimestamp"].is_string() == self.is_removed
            && status["observedGeneration"] == metadata["generation"];
        require(is_current, "the status is that of the current spec")?;
        let version = json!(self.course.at.map(|at| &self.operator.releases[at].version));
        require(status["installed"]["version"] == version, &format!("status.installed is {version}"))?;
        let is_own = |pod: &&Arc<Value>| *variable(pod, "RELEASE") == version;
        let own = Vec::from_iter(seen.pods.values().filter(is_own).map(|pod| kubelet::is_ready(pod)));
        let is_rolled_out = own == [self.is_running()] && (seen.pods.len() == 1 || !self.is_running());
        require(is_rolled_out || version.is_null(), &format!("the pods are those of {version}"))?;

        let ready = condition(extension, "Ready");
        if due.is_some() || self.is_removed {
            let due = due.map_or("its removal", |due| &self.operator.releases[due].version);
            let is_held = [LOSS, NO_CONVERTER].contains(&text(&ready["reason"]));
            require(is_held, &format!("it goes on from {version} to {due}, or is held"))?;
        } else if self.intent.is_paused {
            require(condition(extension, "Progressing")["reason"] == "Paused", "it is paused")?;
        } else if self.is_running() && self.course.at.is_some_and(|at| self.intent.allows(at)) {
            require(ready["status"] == "True" || self.may_be_unresolvable(ready), "it is Ready")?;
        } else {
            require(ready["status"] == "False" && ready["reason"] != "Updating", "it is not Ready")?;
            let is_overdue = !self.intent.is_impatient || self.is_running() || ready["reason"] == "TimedOut";
            require(is_overdue, "it times out")?;
        }
        let is_healthy = condition(extension, "Healthy")["status"] == "True";
        require(is_healthy == self.is_running() || self.is_removed, "Healthy tells whether the operator runs")
    }

    /// An older catalog may have nothing to say of the release that runs.
    fn may_be_unresolvable(&self, ready: &Value) -> bool {
        ready["reason"] == "Unresolvable" && self.course.at > Some(self.intent.newest)
    }

    /// Whether there is a cause for the hold that the status shows.
    fn justify(&self, ready: &Value, target: Option<usize>, crd: &Value, readable: &[&str]) -> Rest {
        let (reason, message) = (text(&ready["reason"]).to_owned(), text(&ready["message"]));
        let held = |is_for_values| Rest::Held(Hold { reason: reason.clone(), target, is_for_values });
        let no_cause = || Rest::NotYet(format!("it is held for no cause; all can be read in {readable:?}"));
        if self.users.have_nothing() {
            return no_cause();
        }
        let Some(release) = target.map(|target| &self.operator.releases[target]) else {
            return if readable.is_empty() && reason == NO_CONVERTER { held(false) } else { no_cause() };
        };
        let knows = |version: &str| release.shape.served.contains(&version);
        let reads_as_stored = release.converts() && items(&crd["status"]["storedVersions"]).all(|it| knows(text(it)));
        if !reads_as_stored && !readable.iter().any(|version| knows(version)) {
            return held(false);
        }
        // Nobody can tell whether a resource has the field that goes.
        let drops_note = !release.has_note && self.course.at.is_some_and(|at| self.operator.releases[at].has_note);
        if drops_note && readable.is_empty() {
            return held(false);
        }
        let at_risk = self.users.at_risk(release);
        if at_risk.is_empty() || self.intent.accepted == target {
            no_cause()
        } else if reason == NO_CONVERTER && !self.is_running() {
            // Only the converter could tell whether those values survive.
            held(false)
        } else if reason == LOSS && at_risk.iter().any(|(id, field)| message.contains(id) && message.contains(field)) {
            held(self.is_running() || self.course.at.is_none())
        } else {
            Rest::NotYet(format!("the hold names none of {at_risk:?}"))
        }
    }
}

fn describe(crd: &Value) -> String {
    let (spec, stored) = (&crd["spec"], &crd["status"]["storedVersions"]);
    let storage = items(&spec["versions"]).find(|it| it["storage"] == true).map_or("", |it| text(&it["name"]));
    let conversion = text(&spec["conversion"]["strategy"]);
    format!("serves {}, stores {storage}, storedVersions {stored}, conversion {conversion}", served(crd).join("+"))
}
