//! A plan, as text and as JSON.

use std::fmt;

use ferry_olm::powers::Power;
use ferry_report::{Exit, count, shell_word, write_line};
use serde::Serialize;

use crate::api::{NewestUpdate, Problem};

#[derive(Default, Serialize)]
pub struct Plan {
    /// What is wrong with Catalogs.
    pub problems: Vec<Problem>,
    pub operators: Vec<Operator>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Operator {
    pub extension: String,
    /// For a dependency that the installer creates.
    pub dependency_of: Option<String>,
    pub from: Option<String>,
    /// Where it ends, given the holds.
    pub to: Option<String>,
    /// Each version on its way, those behind a hold too.
    pub path: Vec<Step>,
    /// Whether the version that runs is applied again with other settings.
    pub is_reconfigured: bool,
    /// Whether it is gone in the end, like a dependency that nothing needs and that has no resources.
    pub is_removed: bool,
    /// Whether it can go another way, if one of the operators that it is tied to is faster or slower.
    pub depends_on_timing: bool,
    /// The Extensions that it needs in the end.
    pub needs: Vec<String>,
    /// By any version of `path`.
    pub gained: Vec<Power>,
    pub lost: Vec<Power>,
    /// What else keeps it from its spec.
    pub problems: Vec<Problem>,
    /// What keeps further updates away.
    pub warnings: Vec<Problem>,
    /// What it could be updated to in the end.
    pub update: Option<NewestUpdate>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub version: String,
    pub is_taken: bool,
    pub holds: Vec<Problem>,
    /// What holds it today, and an earlier step may cure.
    pub doubts: Vec<Problem>,
}

impl Operator {
    pub fn changes(&self) -> bool {
        self.path.iter().any(|step| step.is_taken) || self.is_reconfigured || self.is_removed
    }

    fn is_held(&self) -> bool {
        !self.problems.is_empty() || self.path.iter().any(|step| !step.is_taken)
    }

    fn awaits_approval(&self) -> Option<&str> {
        self.update.as_ref().filter(|it| it.approval.is_some()).map(|it| &*it.version)
    }
}

impl Plan {
    pub fn exit(&self) -> Exit {
        if self.problems.is_empty() && !self.operators.iter().any(Operator::is_held) {
            Exit::Done
        } else {
            Exit::Partial
        }
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps =
            self.path.iter().map(|step| format!(" -> {}{}", step.version, if step.is_taken { "" } else { " (held)" }));
        let role = self.dependency_of.as_ref().map(|it| format!(" (for {it})")).unwrap_or_default();
        let fate = match () {
            () if self.is_removed => ", removed",
            () if self.is_reconfigured => ", with other settings",
            () => "",
        };
        let from = self.from.as_deref().unwrap_or("not installed");
        write_line(f, format_args!("{}{role}: {from}{}{fate}", self.extension, String::from_iter(steps)))?;
        let mut line = |label: &str, text: &dyn fmt::Display| write_line(f, format_args!("  {label:9}{text}"));
        for step in &self.path {
            step.holds
                .iter()
                .try_for_each(|it| line("hold", &format_args!("{}: {}: {it}", step.version, it.reason)))?;
            step.doubts
                .iter()
                .try_for_each(|it| line("unsure", &format_args!("{}: {}: {it}", step.version, it.reason)))?;
        }
        if self.depends_on_timing {
            line("unsure", &"its versions depend on which operator moves first. Set spec.version to go step by step")?;
        }
        self.problems.iter().try_for_each(|it| line("hold", &format_args!("{}: {it}", it.reason)))?;
        self.gained.iter().try_for_each(|power| line("gains", power))?;
        self.lost.iter().try_for_each(|power| line("loses", &power.text))?;
        self.warnings.iter().try_for_each(|it| line("warning", &format_args!("{}: {it}", it.reason)))?;
        self.awaits_approval().map_or(Ok(()), |version| {
            let name = shell_word(&self.extension);
            line("waits", &format_args!("for an approval, up to {version}: ferry-installer approve {name} --dry-run"))
        })
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problems.iter().try_for_each(|it| write_line(f, format_args!("{}: {it}", it.reason)))?;
        let is_news = |it: &&Operator| {
            it.changes()
                || it.depends_on_timing
                || it.is_held()
                || !it.warnings.is_empty()
                || it.awaits_approval().is_some()
        };
        self.operators.iter().filter(is_news).try_for_each(|operator| write!(f, "{operator}"))?;
        let number = |test: fn(&Operator) -> bool| self.operators.iter().filter(|it| test(it)).count();
        let all = count(self.operators.len(), "operator");
        write!(
            f,
            "{} of {all} would change, and {} would be held",
            number(Operator::changes),
            number(Operator::is_held)
        )
    }
}
