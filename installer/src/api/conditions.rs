//! Conditions and problems, within the sizes that the API server takes.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::{Problem, Reason};

/// Kubernetes allows a condition 32 KiB, but nobody reads that much.
const MAX_MESSAGE: usize = 4096;
const MAX_PROBLEMS: usize = 50;

/// Builds the conditions of one status. One whose value stays keeps its time, so that an unchanged status is equal.
pub struct Conditions<'a> {
    pub before: &'a [Condition],
    pub generation: Option<i64>,
    pub now: Timestamp,
}

impl Conditions<'_> {
    pub fn set(&self, kind: &str, value: bool, reason: &Reason, message: &str) -> Condition {
        let status = if value { "True" } else { "False" };
        let same = self.before.iter().find(|before| before.type_ == kind && before.status == status);
        Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_string(),
            message: cut(message, MAX_MESSAGE),
            observed_generation: self.generation,
            last_transition_time: same.map_or(Time(self.now), |same| same.last_transition_time.clone()),
        }
    }

    /// Whether the operator and the cluster may be updated, given all that speaks `against` it.
    pub fn upgradeable(&self, against: &[Problem]) -> Condition {
        let Some(first) = against.first() else { return self.set("Upgradeable", true, &Reason::Upgradeable, "") };
        self.set(
            "Upgradeable",
            false,
            &first.reason,
            &Vec::from_iter(against.iter().map(Problem::to_string)).join("\n"),
        )
    }
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

/// The start of `text`, of at most `limit` bytes.
pub fn cut(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit.saturating_sub('…'.len_utf8()))])
}

/// `problems` without repeats, and short enough for a status.
pub fn bounded(problems: impl IntoIterator<Item = Problem>) -> Vec<Problem> {
    let mut kept = Vec::new();
    let mut left_out = 0;
    for mut problem in problems {
        problem.message = cut(&problem.message, MAX_MESSAGE);
        if kept.len() == MAX_PROBLEMS {
            left_out += 1;
        } else if !kept.contains(&problem) {
            kept.push(problem);
        }
    }
    if left_out > 0 {
        kept.push(Problem::new(Reason::MoreProblems, format!("{left_out} more are not shown.")));
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let conditions = Conditions { before: &[], generation: None, now: Timestamp::UNIX_EPOCH };
        let message = conditions.set("Ready", false, &Reason::Clash, &"é".repeat(40_000)).message;
        assert!(message.len() <= MAX_MESSAGE && message.ends_with("é…"));
    }

    #[test]
    fn the_time_moves_only_with_the_value() {
        let first = Conditions { before: &[], generation: None, now: Timestamp::UNIX_EPOCH };
        let before = [first.set("Ready", false, &Reason::Installing, "")];
        let later = Conditions { before: &before, generation: None, now: Timestamp::MAX };
        assert_eq!(later.set("Ready", false, &Reason::Clash, "").last_transition_time.0, Timestamp::UNIX_EPOCH);
        assert_eq!(later.set("Ready", true, &Reason::Installed, "").last_transition_time.0, Timestamp::MAX);
    }

    #[test]
    fn many_problems_are_counted() {
        let problems = bounded((0..60).map(|n| Problem::new(Reason::Clash, n.to_string())));
        assert_eq!(problems.last().unwrap().message, "10 more are not shown.");
    }
}
