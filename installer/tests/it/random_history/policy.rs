//! Which moves the manual allows, and which it promises. It shares no code with the installer.

use serde_json::{Value, json};

use super::cluster::NAMESPACE;
use super::operator::Operator;

/// `spec.version`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Wanted {
    #[default]
    Newest,
    UpTo(usize),
    Exactly(usize),
}

/// The fields with which an admin asks anew.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Choice {
    pub version: Wanted,
    pub approved: Option<usize>,
}

/// All that the admin has applied.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Intent {
    pub choice: Choice,
    pub is_manual: bool,
    pub is_paused: bool,
    pub rolls_back: bool,
    /// Whether `updates.timeout` is short. It is so only for a broken release, or load would fail sound ones.
    pub is_impatient: bool,
    pub accepted: Option<usize>,
    /// The last release that the catalog has.
    pub newest: usize,
}

impl Intent {
    /// The Extension's spec, as a merge patch. `edition` changes it in a way that means nothing.
    pub fn spec(&self, operator: &Operator, edition: usize) -> Value {
        let version = |index: usize| operator.releases[index].version.clone();
        let wanted = match self.choice.version {
            Wanted::Newest => None,
            Wanted::UpTo(last) => Some(format!("<={}", version(last))),
            Wanted::Exactly(only) => Some(version(only)),
        };
        json!({
            "package": operator.name, "namespace": NAMESPACE, "version": wanted, "paused": self.is_paused,
            "updates": {
                "policy": if self.is_manual { "Manual" } else { "Automatic" },
                "approved": self.choice.approved.map(version),
                "onFailure": if self.rolls_back { "RollBack" } else { "Hold" },
                "timeout": format!("{}s", if self.is_impatient { 1 + edition % 2 } else { 3600 + edition }),
                "acceptCRDChanges": self.accepted.map(|accepted| [version(accepted)]),
            },
        })
    }

    pub fn allows(&self, release: usize) -> bool {
        match self.choice.version {
            Wanted::Newest => true,
            Wanted::UpTo(last) => release <= last,
            Wanted::Exactly(only) => release == only,
        }
    }

    /// The furthest that an update may go.
    fn limit(&self) -> usize {
        let approved = if self.is_manual { self.choice.approved.unwrap_or(0) } else { usize::MAX };
        self.newest.min(match self.choice.version {
            Wanted::Newest => approved,
            Wanted::UpTo(last) => last.min(approved),
            Wanted::Exactly(only) => only,
        })
    }

    fn first_install(&self) -> Option<usize> {
        (0..=self.newest).rfind(|release| self.allows(*release))
    }
}

/// The way that an Extension has come.
#[derive(Default)]
pub struct Course {
    /// The release in the Deployment.
    pub at: Option<usize>,
    earlier: Vec<usize>,
    last_sound: Option<usize>,
    /// What asked for the update to `at`, if that can be told.
    updated_for: Option<(Choice, usize)>,
    /// The releases that were rolled back since the admin last asked anew.
    failed: Vec<usize>,
    /// The same for every earlier choice. The manual does not say what a return to one of those does.
    ever_failed: Vec<(Choice, usize)>,
}

impl Course {
    pub fn ask_anew(&mut self) {
        self.failed.clear();
    }

    /// Whether a broken release has to become ready before the next step.
    pub fn is_on_trial(&self, operator: &Operator, intent: &Intent) -> bool {
        self.at.is_some_and(|at| operator.is_broken(at))
            && self.last_sound.is_some()
            && self.updated_for == Some((intent.choice, intent.newest))
    }

    fn way_back(&self, operator: &Operator, intent: &Intent) -> Option<usize> {
        self.last_sound.filter(|_| intent.rolls_back && intent.is_impatient && self.is_on_trial(operator, intent))
    }

    /// The kind of a move that `intent` allows.
    fn kind_of(&self, operator: &Operator, intent: &Intent, to: usize) -> Option<&'static str> {
        let Some(at) = self.at else { return (intent.first_install() == Some(to)).then_some("install") };
        let is_recalled = intent.choice.version == Wanted::Exactly(to) && self.earlier.contains(&to);
        let is_next = operator.has_edge(at, to) && to <= intent.limit() && !self.is_on_trial(operator, intent);
        match () {
            () if intent.is_paused || self.failed.contains(&to) => None,
            () if self.way_back(operator, intent) == Some(to) => Some("rollback by onFailure"),
            () if is_recalled && to < at => Some("rollback by hand"),
            () if is_recalled && to > intent.newest => Some("return to a release that the catalog has dropped"),
            () => is_next.then_some(if operator.is_broken(to) { "update to a broken release" } else { "update" }),
        }
    }

    /// Notes a move, unless it is against the graph or the policy. `before` is an intent whose step was held, and
    /// may have been let go just before `intent` replaced it.
    pub fn follow(
        &mut self,
        operator: &Operator,
        (intent, before): (&Intent, Option<&Intent>),
        to: usize,
    ) -> Option<&'static str> {
        let late = before.and_then(|before| self.kind_of(operator, before, to));
        let kind = self.kind_of(operator, intent, to).or(late)?;
        if let Some(at) = self.at.replace(to) {
            self.earlier.push(at);
            self.last_sound = Some(at).filter(|at| !operator.is_broken(*at)).or(self.last_sound);
            if kind == "rollback by onFailure" {
                self.failed.push(at);
                self.ever_failed.push((intent.choice, at));
            }
        }
        let is_clear =
            late.is_none() || before.is_some_and(|it| (it.choice, it.newest) == (intent.choice, intent.newest));
        self.updated_for = (kind.starts_with("update") && is_clear).then_some((intent.choice, intent.newest));
        Some(kind)
    }

    /// The move that has to come, unless it is held. `history` is that of the status.
    pub fn due(&self, operator: &Operator, intent: &Intent, history: &[usize]) -> Option<usize> {
        let Some(at) = self.at else { return intent.first_install() };
        let may_try = |to: &usize| !self.ever_failed.contains(&(intent.choice, *to));
        match intent.choice.version {
            _ if intent.is_paused => None,
            _ if self.is_on_trial(operator, intent) => self.way_back(operator, intent),
            Wanted::Exactly(to) if to < at || to > intent.newest => {
                Some(to).filter(|to| *to != at && history.contains(to) && may_try(to))
            }
            // It may be on trial for a choice that it is not known to have been updated for.
            _ if operator.is_broken(at) && self.updated_for.is_none() && self.last_sound.is_some() => None,
            _ => (at..=intent.limit()).rfind(|to| operator.has_edge(at, *to) && may_try(to)),
        }
    }
}
