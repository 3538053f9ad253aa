//! One thing that is wrong or worth knowing: what, why, and what to do.

use std::error::Error;
use std::fmt;

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::{Code, printable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Warning,
    Error,
}

/// The text fields may hold anything that came from a catalog or a registry: printing escapes them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub code: Code,
    pub message: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl Finding {
    pub fn error(code: Code, message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, code, message: message.into(), causes: Vec::new(), hint: None }
    }

    pub fn warning(code: Code, message: impl Into<String>) -> Self {
        Self::error(code, message).into_warning()
    }

    #[must_use]
    pub fn into_warning(mut self) -> Self {
        self.severity = Severity::Warning;
        self
    }

    #[must_use]
    pub fn into_error(self) -> Self {
        Self { severity: Severity::Error, ..self }
    }

    /// Adds one line of explanation.
    #[must_use]
    pub fn cause(mut self, cause: impl Into<String>) -> Self {
        self.causes.push(cause.into());
        self
    }

    /// Adds an error and its sources, less those that only repeat the one before.
    #[must_use]
    pub fn caused_by(mut self, error: &dyn Error) -> Self {
        push_chain(&mut self.causes, error);
        self
    }

    /// Adds the first `most` lines of explanation, and says how many more there are.
    #[must_use]
    pub fn some_causes(mut self, causes: impl IntoIterator<Item = impl Into<String>>, most: usize) -> Self {
        let mut causes = causes.into_iter();
        self.causes.extend(causes.by_ref().take(most).map(Into::into));
        match causes.count() {
            0 => self,
            more => self.cause(format!("and {more} more")),
        }
    }

    /// Makes the message the first cause of `heading`.
    #[must_use]
    pub fn under(mut self, heading: impl Into<String>) -> Self {
        self.causes.insert(0, std::mem::replace(&mut self.message, heading.into()));
        self
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Message, causes and hint as one line, for a status condition or a log.
    pub fn one_line(&self) -> String {
        let what =
            std::iter::once(&self.message).chain(&self.causes).map(String::as_str).collect::<Vec<_>>().join(": ");
        match &self.hint {
            Some(hint) => format!("{what}; {hint}"),
            None => what,
        }
    }
}

/// An error and its sources as one line, less those that only repeat the one before.
pub fn error_line(error: &dyn Error) -> String {
    let mut texts = Vec::new();
    push_chain(&mut texts, error);
    texts.join(": ")
}

fn push_chain(texts: &mut Vec<String>, error: &dyn Error) {
    for text in std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string) {
        if !texts.last().is_some_and(|last| last.ends_with(&text)) {
            texts.push(text);
        }
    }
}

/// The alternate form (`{:#}`) has colour.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let coloured = f.alternate();
        let paint = |colour: AnsiColor| if coloured { colour.on_default().bold() } else { Style::new() };
        let (label, style) = match self.severity {
            Severity::Error => ("error", paint(AnsiColor::Red)),
            Severity::Warning => ("warning", paint(AnsiColor::Yellow)),
        };
        write!(f, "{style}{label}:{style:#} {}", Indented(&self.message))?;
        for cause in &self.causes {
            write!(f, "\n  {}", Indented(cause))?;
        }
        if let Some(hint) = &self.hint {
            let style = paint(AnsiColor::Cyan);
            write!(f, "\n  {style}hint:{style:#} {}", Indented(hint))?;
        }
        Ok(())
    }
}

/// Indents further lines, so that quoted text cannot pass for a line of ferry's own. A name in backticks stays on
/// one line.
struct Indented<'a>(&'a str);

impl fmt::Display for Indented<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut separator, mut in_name) = ("", false);
        for line in self.0.trim_end().lines() {
            write!(f, "{separator}{}", printable(line))?;
            in_name ^= line.matches('`').count() % 2 == 1;
            separator = if in_name { "\\n" } else { "\n    " };
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct Wrapped(&'static str, #[source] std::io::Error);

    #[test]
    fn a_chain_names_each_source_once() {
        let line = |text| error_line(&Wrapped(text, std::io::Error::other("disk full")));
        assert_eq!([line("cannot write"), line("cannot write: disk full")], ["cannot write: disk full"; 2]);
    }

    #[test]
    fn a_long_list_of_causes_is_cut() {
        let line =
            |most| Finding::error(Code::Failed, "inner").some_causes(["a", "b", "c"], most).under("outer").one_line();
        assert_eq!([line(1), line(3)], ["outer: inner: a: and 2 more", "outer: inner: a: b: c"]);
    }

    #[test]
    fn quoted_text_cannot_forge_a_line_or_move_the_cursor() {
        let finding = Finding::warning(Code::Deprecated, "old\nerror: forged\x1b[2J").cause("why").hint("do this");
        assert_eq!(finding.to_string(), "warning: old\n    error: forged\\u{1b}[2J\n  why\n  hint: do this");
        assert_eq!(Finding::error(Code::Failed, "no `a\nb`\nhere").to_string(), "error: no `a\\nb`\n    here");
    }
}
