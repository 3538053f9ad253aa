//! How a command ends.

use std::error::Error;
use std::fmt;
use std::process::ExitCode;

use crate::{Code, Finding};

/// The exit codes of every ferry program. Scripts depend on the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    /// Wrong usage or config.
    Usage = 2,
    /// Done in part, with what was left out listed.
    Partial = 3,
    /// Content is damaged or incomplete.
    Damaged = 10,
    Untrusted = 11,
    /// Would not install, or is not valid.
    Invalid = 12,
    Interrupted = 130,
}

impl Exit {
    pub fn code(self) -> u8 {
        self as u8
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit.code())
    }
}

/// A command's failure: its exit code, and everything that is wrong.
///
/// It is no `std::error::Error`, because it is the end of a chain and never the cause of something else.
#[derive(Clone, Debug)]
pub struct Failure {
    pub exit: Exit,
    pub findings: Vec<Finding>,
}

impl Failure {
    pub fn new(exit: Exit, finding: Finding) -> Self {
        Self { exit, findings: vec![finding] }
    }

    /// A failure with nothing to say beyond one sentence.
    pub fn message(exit: Exit, message: impl Into<String>) -> Self {
        Self::new(exit, Finding::error(if exit == Exit::Usage { Code::Usage } else { Code::Failed }, message))
    }

    /// Gives the last finding a next step.
    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        if let Some(last) = self.findings.last_mut() {
            last.hint = Some(hint.into());
        }
        self
    }

    /// Fails if any finding is an error; otherwise hands the warnings back.
    pub fn if_errors(exit: Exit, findings: Vec<Finding>) -> Result<Vec<Finding>, Self> {
        if findings.iter().any(Finding::is_error) { Err(Self { exit, findings }) } else { Ok(findings) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding}"))
    }
}

/// Turns a library's error into a [`Failure`] that says what failed, with the error's chain as the causes.
pub trait OrFail<T> {
    fn or_fail(self, exit: Exit, what: impl fmt::Display) -> Result<T, Failure>;
}

impl<T, E: Error> OrFail<T> for Result<T, E> {
    fn or_fail(self, exit: Exit, what: impl fmt::Display) -> Result<T, Failure> {
        self.map_err(|error| {
            let mut failure = Failure::message(exit, what.to_string());
            failure.findings = failure.findings.into_iter().map(|finding| finding.caused_by(&error)).collect();
            failure
        })
    }
}
