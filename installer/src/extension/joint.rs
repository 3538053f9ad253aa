//! Steps that several Extensions can only take together. Nothing here does I/O.
//!
//! Each member still applies its own objects. None begins before all have passed their preflight, none goes on before
//! all are ready, and when one is rolled back the others follow. All of that is read from the records, so it outlives
//! a restart.

use std::collections::BTreeMap;
use std::time::Duration;

use ferry_olm::range::parse_lenient_version;
use jiff::Timestamp;

use super::offer::View;
use super::solution::{Solution, World};
use super::step::Step;
use crate::api::{ObjectId, Problem, Revision};

/// What the other members of its last step mean for an Extension. Each variant names one of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Joint {
    /// That one has yet to become ready, or to go back.
    Awaits(String),
    /// That one failed and has gone back.
    Follows(String),
}

/// The versions that the members of a step go to, by Extension.
type Members = BTreeMap<String, String>;

/// Another member of a step, with the version that it goes to.
pub struct Companion {
    pub name: String,
    pub revision: Revision,
}

impl World {
    pub(super) fn find_joints(&self) -> BTreeMap<String, Joint> {
        let mut joints = BTreeMap::new();
        for (name, extension) in &self.extensions {
            let Some(newest) = self.records.get(name).and_then(|record| record.newest()) else { continue };
            let members = &newest.together;
            if members.is_empty() {
                continue;
            }
            let facts = self.facts(name, extension);
            let culprit = self.culprit(members).filter(|culprit| *culprit != name);
            let must_follow = culprit.filter(|_| facts.way_back().is_some());
            if must_follow.is_some() || facts.record.target.is_some() || facts.is_on_trial() {
                for other in members.keys().filter(|other| *other != name) {
                    joints.entry(other.clone()).or_insert_with(|| Joint::Awaits(name.clone()));
                }
            }
            if let Some(culprit) = must_follow {
                joints.insert(name.clone(), Joint::Follows(culprit.clone()));
            }
        }
        // One that has not begun yet is what the others wait for.
        joints.retain(|name, joint| match joint {
            Joint::Awaits(other) => !self.is_behind(name, other),
            Joint::Follows(_) => true,
        });
        joints
    }

    fn members_of(&self, name: &str) -> Option<&Members> {
        Some(&self.records.get(name)?.newest()?.together)
    }

    /// Whether `name` still has to take the step that `other` has taken.
    fn is_behind(&self, name: &str, other: &str) -> bool {
        self.members_of(other).is_some_and(|step| self.members_of(name) != Some(step) && self.culprit(step).is_none())
    }

    /// The member that failed in this step and went back.
    fn culprit<'a>(&self, members: &'a Members) -> Option<&'a String> {
        let went_back = |(name, version): &(&String, &String)| {
            let facts = self.facts(name, self.extensions.get(*name)?);
            let is_older = parse_lenient_version(&facts.record.newest()?.version).ok()? < version.parse().ok()?;
            Some(is_older && facts.failed()?.covers(version))
        };
        members.iter().find(|member| went_back(member) == Some(true)).map(|(name, _)| name)
    }

    /// The members of a step that others have begun, and that takes `name` to `version`.
    pub(super) fn begun_step(&self, name: &str, version: &str) -> Option<Members> {
        let steps = self.records.keys().filter(|other| *other != name).filter_map(|other| self.members_of(other));
        steps.into_iter().find(|step| step.get(name).is_some_and(|it| it == version)).cloned()
    }

    /// The others that have to pass their preflight before `name` takes `step`, or why one of them cannot move.
    pub fn companions(&self, solution: &Solution, name: &str, step: &Step) -> Result<Vec<Companion>, Vec<Problem>> {
        let Some(facts) = self.extensions.get(name).map(|it| self.facts(name, it)) else { return Ok(Vec::new()) };
        let current = self.members_of(name);
        let others: Vec<&String> = match step {
            Step::Apply(next) if facts.record.target.as_ref() == Some(next) => Vec::new(),
            Step::Apply(_) if facts.wanted_from_history().is_some() => {
                solution.ties.go_back_with.get(name).into_iter().flatten().collect()
            }
            Step::Apply(next) => {
                next.together.keys().filter(|it| self.members_of(it) != Some(&next.together)).collect()
            }
            Step::RollBack(_, Some(_)) => {
                current.into_iter().flat_map(Members::keys).filter(|it| self.members_of(it) == current).collect()
            }
            _ => Vec::new(),
        };
        let (mut companions, mut problems) = (Vec::new(), Vec::new());
        for (other, extension) in others.into_iter().filter_map(|it| self.extensions.get_key_value(it)) {
            if other == name || extension.metadata.deletion_timestamp.is_some() {
                continue;
            }
            let view = View::new(self, other, extension);
            let theirs = match step {
                _ if extension.spec.paused => Step::Blocked(vec![Problem::new("Paused", "spec.paused is set.")]),
                Step::RollBack(..) => view.facts.way_back().map_or(Step::Keep(Vec::new()), Step::Apply),
                _ => match self.refusal(&extension.spec) {
                    Some(refusal) => Step::Blocked(vec![refusal]),
                    None => view.facts.next(view.offer(solution), Duration::MAX, Timestamp::now()),
                },
            };
            match theirs {
                Step::Apply(revision) | Step::RollBack(revision, _) => {
                    companions.push(Companion { name: other.clone(), revision: *revision });
                }
                Step::Blocked(theirs) => problems.extend(held_by(other, theirs)),
                Step::Keep(_) => {}
            }
        }
        if problems.is_empty() { Ok(companions) } else { Err(problems) }
    }
}

/// A companion's problems, as those of an Extension that they hold up.
pub fn held_by(companion: &str, problems: Vec<Problem>) -> impl Iterator<Item = Problem> {
    let id = ObjectId::ferry("Extension", companion);
    problems.into_iter().map(move |problem| {
        Problem::new(&problem.reason, format!("the two can only move together, and it cannot. {problem}")).on(&id)
    })
}
