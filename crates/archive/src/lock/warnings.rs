//! Which warnings a transfer has, so that the next one can tell what is new.

use std::collections::{BTreeMap, BTreeSet};

use ferry_oci::Digest;
use ferry_report::{Code, Finding};
use serde::{Deserialize, Serialize};

use super::Lock;

/// A short hash for each line of a warning. They decide only how much is printed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Warnings {
    /// Those that a transfer before it had too.
    pub known: BTreeSet<String>,
    pub new: BTreeSet<String>,
}

impl Warnings {
    /// What is known to a transfer that follows these.
    pub fn after<'a>(earlier: impl IntoIterator<Item = &'a Lock>) -> Self {
        let said = earlier.into_iter().flat_map(|lock| lock.warnings.known.iter().chain(&lock.warnings.new));
        Self { known: said.cloned().collect(), new: BTreeSet::new() }
    }

    /// `findings`, sorted by what is known here.
    pub fn of(&self, findings: &[Finding]) -> Self {
        let lines = findings.iter().flat_map(|finding| lines(finding).map(|line| key(finding, line)));
        let (known, new) = lines.partition(|key| self.known.contains(key));
        Self { known, new }
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty() && self.new.is_empty()
    }

    /// One line for each kind of warning that is known, and then all else in full.
    pub fn abridge(&self, findings: impl IntoIterator<Item = Finding>) -> Vec<Finding> {
        let (mut known, mut news) = (BTreeMap::<Code, Vec<Finding>>::new(), Vec::new());
        for mut finding in findings {
            let is_known = |line: &str| self.known.contains(&key(&finding, line));
            if !finding.is_error() && lines(&finding).all(is_known) {
                known.entry(finding.code).or_default().push(finding);
                continue;
            }
            let (old, new): (Vec<_>, Vec<_>) = finding.causes.iter().cloned().partition(|line| is_known(line));
            if !finding.is_error() && old.len() > 1 {
                finding.causes = new;
                finding.causes.push(format!("and {} more, as before", old.len()));
            }
            news.push(finding);
        }
        let line = |(code, all): (Code, Vec<Finding>)| {
            let more = match (all.len(), all[0].causes.len()) {
                (1, 0) => String::new(),
                (1, _) if all[0].causes.concat().len() <= 80 => format!(": {}", all[0].causes.join("; ")),
                (1, _) => " (--json has the details)".to_owned(),
                (all, _) => format!(", and {} more in --json", all - 1),
            };
            Finding::warning(code, format!("as before ({code}): {}{more}", all[0].message.replace('\n', " ")))
        };
        known.into_iter().map(line).chain(news).collect()
    }
}

fn lines(finding: &Finding) -> impl Iterator<Item = &str> {
    finding.causes.iter().map(String::as_str).chain(finding.causes.is_empty().then_some(""))
}

/// Without the config's `FILE:LINE`, which changes with any edit above it.
fn key(finding: &Finding, line: &str) -> String {
    let is_place = |text: &str| text.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok());
    let located = finding.message.split_once(": ").filter(|(place, _)| is_place(place));
    let message = located.map_or(&*finding.message, |(_, message)| message);
    Digest::of(format!("{}\n{message}\n{line}", finding.code).as_bytes()).hex()[..12].to_owned()
}
